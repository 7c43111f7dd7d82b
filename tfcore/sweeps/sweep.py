"""The Sweep: a resumable grid search that trains and ranks many nets on one table."""

import contextlib
import dataclasses
import gc
import os
import threading
from concurrent import futures
from pathlib import Path
from typing import Self

import tensorflow as tf
import tqdm

from ..distribute.devices import Devices
from ..errors import InputError, count_of, require_whole
from ..jobs.job import Options
from ..members.member_trainer import MemberTrainer
from ..quality.decision import Decision
from ..quality.report import PAGE
from ..runs.compatibility import refuse_other_values
from ..runs.directory import claimed, directory_for, stored_manifest, stored_settings, write_manifest
from ..tables.checks.leaks import leak_warnings
from ..tables.encoded_table import column_notes
from ..tables.table import Table
from ..tables.table_job import TableJob
from ..tables.table_recipe import TableRecipe
from ..typing import JsonObject, PathLike
from ..utils.files import SUMMARY, plain, rename, replacing_path, write_json, write_text
from .folds import Folds
from .grid import Grid, Trial
from .groups import GroupTrainer, Replicate, ValidationOutput
from .leaderboard import TrialResult, rank_trials
from .results import Results
from .store import OutputStore
from .stored_columns import with_stored_columns

FORMAT, DEFAULT_VALIDATION_SHARE, MAX_THREADS = 1, 0.2, 8
BEST = "best"  # The folder of the winner's run.


class Sweep:
    """Does what `tfcore sweep` does. Inside `with`, `finish()` trains what is left and returns the results.

    Args:
      table: From `load_table`.
      directory: The sweep's directory, which is resumed if it holds this sweep. None makes a new one under `runs/`.
      grid: The hyperparameters to search.
      recipe: The hyperparameters that the grid does not vary.
      decision: Sets the threshold. With costs, trials are ranked by cost in place of AUC.
      settings: Further JSON values that must be the same when the sweep resumes.
      strategy: A `tf.distribute` strategy, as a `Trainer` takes it.
      profile: Whether the winner's run records a trace for TensorBoard's profiler.
    """

    def __init__(
        self,
        table: Table,
        directory: PathLike | None = None,
        grid: Grid | None = None,
        recipe: TableRecipe | None = None,
        decision: Decision | None = None,
        *,
        settings: JsonObject | None = None,
        strategy: tf.distribute.Strategy | None = None,
        profile: bool = False,
    ) -> None:
        self.devices, self._profile = Devices(strategy), profile
        self._workers = self.devices.workers
        table = with_stored_columns(table, self._workers.from_chief(lambda: stored_manifest(directory)))
        self._table, self.grid, self._decision = table, grid or Grid(), decision or Decision()
        recipe, self._user_settings = recipe or TableRecipe(), settings or {}
        if not recipe.validation_share:  # The winner cannot stop early then, so the trials must not.
            recipe = dataclasses.replace(recipe, patience=0)
        recipe.check(self._decision, len(table.classes))
        require_whole("seed", recipe.seed, least=0, below=2**31 - self.grid.seeds)
        share = recipe.validation_share or DEFAULT_VALIDATION_SHARE
        self._folds = Folds(table.train, table.kinds, recipe.scaling, self.grid.folds, share)
        self.recipe = recipe.for_rows(self._folds.rows_per_member)
        require_whole("steps", self.recipe.steps)
        self.recipe.make_optimizer()  # So that a bad setting is refused before the directory is made.
        self._groups = GroupTrainer(self._folds, len(table.classes), self.recipe, self.devices)
        self.trials = self.grid.trials(self.recipe.learning_rate or 0.0)
        self.warnings = leak_warnings(table.train, table.kinds, len(table.classes)) + table.warnings
        self.notes = table.notes + column_notes(table, table.kinds)
        self.directory = directory_for(directory, self._workers)

    def __enter__(self) -> Self:
        self._workers.require_same(lambda: self._settings() | dataclasses.asdict(self.grid))
        with contextlib.ExitStack() as stack:
            self._done = set(self._workers.from_chief(lambda: self._claim(stack)))
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    @property
    def size(self) -> int:
        """The number of nets in the sweep: trials times seeds times folds."""
        return len(self.trials) * self.grid.seeds * self._folds.count

    @property
    def left(self) -> int:
        """The number of nets that are still to be trained."""
        return sum(replicate.name not in self._done for replicate in self._replicates(*self.trials)) * self._folds.count

    def train(self, progress_bar: bool = False) -> None:
        """Trains groups of nets side by side, one on each core, and stores each group as it ends."""
        if not self.left:
            return
        # Planned from the whole grid, so that a resumed sweep has the same groups, and so the same rounding.
        plan = self._groups.plan(self._replicates(*self.trials))
        untrained = ([replicate for replicate in group if replicate.name not in self._done] for group in plan)
        left = {index: group for index, group in enumerate(untrained) if group}
        cancel, running = threading.Event(), set[futures.Future[None]]()
        # One group waits, built, so that no core is idle; more would only take memory. Replicas must keep in step.
        threads, waiting = (1, 0) if self.devices.is_replicated else (min(MAX_THREADS, os.process_cpu_count() or 1), 1)
        layout = "{l_bar}{bar}| {n:.0f}/{total:.0f} nets [{elapsed}<{remaining}]"
        done, hidden = self.size - self.left, None if progress_bar else True
        bar = tqdm.tqdm(total=self.size + 1e-6, initial=done, leave=False, disable=hidden, bar_format=layout)

        def work(group: list[Replicate], trainer: MemberTrainer) -> None:
            outputs = list(self._groups.train(trainer, lambda share: bar.update(share * len(trainer.members)), cancel))
            if outputs and self._workers.is_chief:
                self._store.add(dict(zip(group, outputs, strict=True)))
            self._done.update(replicate.name for replicate in group if outputs)

        with bar, futures.ThreadPoolExecutor(threads) as pool:
            try:
                for index, group in left.items():
                    if len(running) >= threads + waiting:
                        running.remove(finished := next(futures.as_completed(running)))
                        finished.result()
                    if index > 2 * threads:
                        gc.collect()  # A finished trainer's tensors are held by reference cycles.
                    running.add(pool.submit(work, group, self._groups.make_trainer(group, index)))
                for finished in futures.as_completed(running):
                    finished.result()
            finally:
                cancel.set()
                pool.shutdown(cancel_futures=True)

    def rank(self) -> Results:
        """Trains what is left, and ranks the trials. It looks at no test row."""
        self.train()
        labels = self._folds.labels
        rows = self._workers.from_chief(lambda: rank_trials(self.trials, self._load_outputs, labels, self._decision))
        members = count_of(self.grid.seeds, "seed") + (f" on {len(labels)} folds" if self.grid.folds else "")
        method = (
            f"Ranked by {'cost' if self._decision.costs else 'AUC'}. Each figure is the mean and deviation over "
            f"{members}, on {'about ' * bool(self.grid.folds)}{len(labels[0]):,} validation rows."
        )
        method += " One seed cannot show how much of a gap is luck." if self.grid.seeds == 1 else ""
        title = f"A sweep to predict {self._table.label} from {Path(self._table.train.cells.source).name}"
        results = Results(rows, title, method, self.warnings, self.notes)
        self._workers.from_chief(lambda: results.save_csv(self.directory))  # Even if the winner's run fails.
        return results

    def winner(self, trial: Trial) -> TableJob:
        """Returns the job that trains `trial` as an ordinary run in `best`. An earlier winner's run is moved aside."""
        seed = self._workers.from_chief(lambda: self._prepare_best(trial))
        recipe = dataclasses.replace(
            self.recipe, hidden=trial.hidden, activation=trial.activation, learning_rate=trial.learning_rate, seed=seed
        )
        options = Options(settings=self._user_settings, strategy=self.devices.strategy, profile=self._profile)
        return TableJob(self._table, self.directory / BEST, recipe, self._decision, **options)

    def finish(self) -> Results:
        """Ranks the trials, trains the winner as an ordinary run, and writes the results."""
        results = self.rank()
        with self.winner(results.winner) as job:
            results.report = job.finish()
        self.save(results)
        return results

    def save(self, results: Results) -> None:
        """Writes `hparams/`, `report.html` and `summary.json`, which marks the sweep as finished."""
        self._workers.from_chief(lambda: self._save(results))

    def _save(self, results: Results) -> None:
        from .sweep_page import render_page  # Matplotlib is slow to import.

        with replacing_path(self.directory / "hparams") as folder:
            results.save_hparams(folder)
        write_text(self.directory / PAGE, render_page(results))
        test = {"test": results.report.figures} if results.report else {}
        write_json(self.directory / SUMMARY, {"status": "finished", "sweep": True, "best": results.rows[0], **test})

    def _claim(self, stack: contextlib.ExitStack) -> list[str]:
        """Locks and checks the directory. Returns the names of the replicates that are already trained."""
        manifest = stack.enter_context(claimed(self.directory))
        if "sweep" not in manifest and len(manifest) > 1:
            raise InputError(f"{self.directory} holds a run, not a sweep; use a new directory.")
        if manifest.get("tfcore_sweep", FORMAT) > FORMAT:
            raise InputError(f"{self.directory} is from a newer tfcore; upgrade tfcore.")
        refuse_other_values(self.directory, manifest.get("sweep"), settings := self._settings())
        entries = {"tfcore_sweep": FORMAT, "sweep": settings, "columns": list(self._table.kinds.items())}
        write_manifest(self.directory, manifest | entries)
        self._store = OutputStore(self.directory / "trials")
        write_json(self.directory / SUMMARY, {"status": "running", "sweep": True})
        return self._store.names()

    def _prepare_best(self, trial: Trial) -> int:
        """Returns the winner's seed, after moving another net's run out of `best`, and an earlier one of its own in."""
        result = TrialResult(self._load_outputs(trial), self._folds.labels, self._decision)
        winner, best = Replicate(trial, self.recipe.seed + result.most_stable_seed()), self.directory / BEST
        if stored := stored_settings(best):
            earlier = Trial(stored["activation"], stored["hidden"][0], len(stored["hidden"]), stored["learning_rate"])
            if (previous := Replicate(earlier, stored["seed"])) != winner:
                rename(best, best.with_name(f"{BEST}-{previous.name}"))
        if not best.exists() and (archived := best.with_name(f"{BEST}-{winner.name}")).exists():
            rename(archived, best)
        return winner.seed

    def _replicates(self, *trials: Trial) -> list[Replicate]:
        return [Replicate(trial, self.recipe.seed + index) for trial in trials for index in range(self.grid.seeds)]

    def _load_outputs(self, trial: Trial) -> list[ValidationOutput]:
        return [self._store[replicate] for replicate in self._replicates(trial)]

    def _settings(self) -> JsonObject:
        """Returns the values that must be the same on resuming: all but the grid's lists and seeds, which may grow."""
        varied = (*Trial._fields, "hidden")
        shared = {name: value for name, value in self.recipe.settings().items() if name not in varied}
        shared |= {"steps": self.recipe.steps, "folds": self.grid.folds, "reduction": self.recipe.reduction}
        shared["precision"] = None if self.recipe.precision == "float32" else self.recipe.precision
        return plain(self._table.settings | shared | self._user_settings | self._folds.digests(self._table.test))
