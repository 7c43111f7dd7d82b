"""The Sweep: a directory in which a grid of nets is trained, ranked and resumed."""

import collections
import concurrent.futures
import contextlib
import dataclasses
import gc
import os
import threading
from pathlib import Path
from typing import Any, Self

import tqdm

from ..distribute.devices import Devices
from ..errors import InputError, count_of, require_range, require_whole
from ..members.member_trainer import MemberTrainer
from ..quality.decision import Decision
from ..runs.compatibility import refuse_other_values
from ..runs.directory import claimed, directory_for, stored_manifest, stored_settings, write_manifest
from ..tables.checks.leaks import leak_warnings
from ..tables.table import Table
from ..tables.table_job import TableJob, column_notes
from ..tables.table_recipe import TableRecipe
from ..utils.files import SUMMARY, plain, rename, write_json
from .folds import Folds
from .grid import Grid, Trial
from .groups import Groups, Outcome, Unit
from .leaderboard import ranked, sound_seed
from .results import BEST, Results
from .store import Store
from .stored_columns import as_stored

_FORMAT, _VALIDATION_SHARE, _MAX_THREADS = 1, 0.2, 8


class Sweep:
    """What `tfcore sweep` does. Inside `with`, `finish()` trains what is left and returns the results.

    `recipe` has all that the grid does not vary. `settings` are further choices that must match on resuming.
    `strategy` is a Trainer's, and `profile` is for the winner's run.
    """

    def __init__(
        self,
        table: Table,
        directory: str | os.PathLike[str] | None = None,
        grid: Grid | None = None,
        recipe: TableRecipe | None = None,
        decision: Decision | None = None,
        *,
        settings: dict[str, Any] | None = None,
        strategy: Any = None,
        profile: bool = False,
    ) -> None:
        self.devices, self._profile = Devices(strategy), profile
        self._workers = self.devices.workers
        table = as_stored(table, self._workers.from_chief(lambda: stored_manifest(directory)))
        self._table, self.grid, self._decision = table, grid or Grid(), decision or Decision()
        recipe, self._own_settings = recipe or TableRecipe(), settings or {}
        if not recipe.validation_share:  # The winner cannot stop early then, so the trials must not.
            recipe = dataclasses.replace(recipe, patience=0)
        recipe.check(self._decision, len(table.classes))
        require_whole("seed", recipe.seed, least=0)
        require_range("seed", recipe.seed + self.grid.seeds, below=2**31)
        share = recipe.validation_share or _VALIDATION_SHARE
        self._folds = Folds(table.train, table.kinds, recipe.scaling, self.grid.folds, share)
        self.recipe = recipe.for_rows(self._folds.rows_each)
        require_whole("steps", self.recipe.steps)
        self.recipe.make_optimizer()
        self._groups = Groups(self._folds, len(table.classes), self.recipe, self.devices)
        self.trials = self.grid.trials(self.recipe.learning_rate or 0.0)
        self.warnings = leak_warnings(table.train, table.kinds, len(table.classes)) + table.warnings
        self.notes = table.notes + column_notes(table, table.kinds)
        self.directory = directory_for(directory, self._workers)

    def __enter__(self) -> Self:
        self._workers.require_alike(lambda: self._settings() | dataclasses.asdict(self.grid))
        with contextlib.ExitStack() as stack:
            self._done = set(self._workers.from_chief(lambda: self._claim(stack)))
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._cleanup.close()

    @property
    def size(self) -> int:
        """How many nets the grid has."""
        return len(self.trials) * self.grid.seeds * self._folds.count

    @property
    def left(self) -> int:
        """How many of them are still to be trained."""
        return (
            sum(unit.name not in self._done for trial in self.trials for unit in self._units(trial)) * self._folds.count
        )

    def train(self, progress_bar: bool = False) -> None:
        """Trains groups of nets side by side, one on each core, and stores each group as it ends."""
        if not self.left:
            return
        # Planned from the whole grid, so that a resumed sweep has the same groups, and so the same rounding.
        plan = self._groups.plan([unit for trial in self.trials for unit in self._units(trial)])
        left = [(place, [unit for unit in group if unit.name not in self._done]) for place, group in enumerate(plan)]
        groups = collections.deque((place, group) for place, group in left if group)
        halt, running = threading.Event(), set[concurrent.futures.Future[None]]()
        # One group waits, built, so that no core is idle; more would only take memory. Replicas must keep in step.
        threads, waiting = (1, 0) if self.devices.is_replicated else (_thread_count(), 1)
        layout = "{l_bar}{bar}| {n:.0f}/{total:.0f} nets [{elapsed}<{remaining}]"
        hidden = None if progress_bar else True
        bar = tqdm.tqdm(
            total=self.size + 1e-6, initial=self.size - self.left, leave=False, disable=hidden, bar_format=layout
        )

        def work(group: list[Unit], trainer: MemberTrainer) -> None:
            outcomes = list(self._groups.train(trainer, lambda share: bar.update(share * len(trainer.members)), halt))
            if outcomes and self._workers.is_chief:
                self._store.add(dict(zip(group, outcomes, strict=True)))
            self._done.update(unit.name for unit in group if outcomes)

        with bar, concurrent.futures.ThreadPoolExecutor(threads) as pool:
            try:
                while groups or running:
                    if groups and len(running) < threads + waiting:
                        place, group = groups.popleft()
                        if place > 2 * threads:
                            gc.collect()  # A finished trainer's tensors are held by reference cycles.
                        running.add(pool.submit(work, group, self._groups.trainer(group, place)))
                    else:
                        done, running = concurrent.futures.wait(running, return_when=concurrent.futures.FIRST_COMPLETED)
                        for future in done:
                            future.result()
            finally:
                halt.set()
                pool.shutdown(cancel_futures=True)

    def rank(self) -> Results:
        """Trains what is left, and ranks the trials. It looks at no test row."""
        self.train()
        labels = self._folds.labels
        rows = self._workers.from_chief(lambda: ranked(self.trials, self._outcomes, labels, self._decision))
        members = count_of(self.grid.seeds, "seed") + (f" on {len(labels)} folds" if self.grid.folds else "")
        method = (
            f"Ranked by {'cost' if self._decision.costs else 'AUC'}. Each figure is the mean and deviation over "
            f"{members}, on {'about ' * bool(self.grid.folds)}{len(labels[0]):,} validation rows."
        )
        method += " One seed cannot show how much of a gap is luck." if self.grid.seeds == 1 else ""
        title = f"A sweep to predict {self._table.label} from {Path(self._table.train.cells.source).name}"
        results = Results(rows, title, method, self.warnings, self.notes)
        self._workers.from_chief(lambda: results.save_table(self.directory))  # Whatever then becomes of the winner.
        return results

    def winner(self, trial: Trial) -> TableJob:
        """The ordinary run of that trial, in `best`. An earlier winner's run is kept beside it, under its name."""
        seed = self._workers.from_chief(lambda: self._make_room_for(trial))
        recipe = dataclasses.replace(
            self.recipe, hidden=trial.hidden, activation=trial.activation, learning_rate=trial.learning_rate, seed=seed
        )
        options: Any = {"settings": self._own_settings, "strategy": self.devices.strategy, "profile": self._profile}
        return TableJob(self._table, self.directory / BEST, recipe, self._decision, **options)

    def finish(self) -> Results:
        """Ranks the trials, trains the winner as an ordinary run, and writes the results."""
        results = self.rank()
        with self.winner(results.winner) as job:
            results.report = job.finish()
        self.save(results)
        return results

    def save(self, results: Results) -> None:
        self._workers.from_chief(lambda: self._save(results))

    def _save(self, results: Results) -> None:
        results.save_views(self.directory)
        test = {"test": results.report.figures} if results.report else {}
        write_json(self.directory / SUMMARY, {"status": "finished", "sweep": True, "best": results.rows[0], **test})

    def _claim(self, stack: contextlib.ExitStack) -> list[str]:
        """Returns the names of the units that are done."""
        manifest = stack.enter_context(claimed(self.directory))
        if "sweep" not in manifest and len(manifest) > 1:
            raise InputError(f"{self.directory} holds a run, not a sweep; use a new directory.")
        if manifest.get("tfcore_sweep", _FORMAT) > _FORMAT:
            raise InputError(f"{self.directory} is from a newer tfcore; upgrade tfcore.")
        refuse_other_values(self.directory, manifest.get("sweep"), settings := self._settings())
        own = {"tfcore_sweep": _FORMAT, "sweep": settings, "columns": list(self._table.kinds.items())}
        write_manifest(self.directory, manifest | own)
        self._store = Store(self.directory / "trials")
        write_json(self.directory / SUMMARY, {"status": "running", "sweep": True})
        return self._store.names()

    def _make_room_for(self, trial: Trial) -> int:
        """Returns the winner's seed."""
        seed = self.recipe.seed + sound_seed(self._outcomes(trial), self._folds.labels, self._decision)
        best, stored = self.directory / BEST, stored_settings(self.directory / BEST)
        if stored:
            hidden = stored["hidden"]
            earlier = Unit(Trial(stored["activation"], hidden[0], len(hidden), stored["learning_rate"]), stored["seed"])
            if earlier != Unit(trial, seed):
                rename(best, best.with_name(f"{BEST}-{earlier.name}"))
        if not best.exists() and (kept := best.with_name(f"{BEST}-{Unit(trial, seed).name}")).exists():
            rename(kept, best)
        return seed

    def _units(self, trial: Trial) -> list[Unit]:
        return [Unit(trial, self.recipe.seed + index) for index in range(self.grid.seeds)]

    def _outcomes(self, trial: Trial) -> list[Outcome]:
        return [self._store[unit] for unit in self._units(trial)]

    def _settings(self) -> dict[str, Any]:
        """All but the grid's lists and seeds, which may grow."""
        shared = {
            name: value for name, value in self.recipe.settings().items() if name not in (*Trial._fields, "hidden")
        }
        digests = self._folds.digests(self._table.test)
        lengths = {"steps": self.recipe.steps, "folds": self.grid.folds, "reduction": self.recipe.reduction}
        lengths["precision"] = None if self.recipe.precision == "float32" else self.recipe.precision
        return plain(self._table.settings | shared | lengths | self._own_settings | digests)


def _thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(_MAX_THREADS, cores or 1)
