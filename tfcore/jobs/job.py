"""The part that every classifier job shares: the resumable training loop, and writing the results."""

import abc
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Protocol, Self, TypedDict

import tensorflow as tf

from ..data.rows import Rows
from ..data.steps import default_interval, next_multiple
from ..errors import InputError, require_whole
from ..metrics.scores import Scores
from ..quality.report import PAGE, Report
from ..runs.directory import stored_settings
from ..runs.logs import read_lines
from ..runs.run import Run
from ..training.trainer import Trainer
from ..typing import JsonObject, MetricValues, PathLike
from ..utils.files import local_path, plain, write_json, write_text
from .export import Postprocessing, ServingInputs, export_saved_model
from .recipe import BaseRecipe
from .stopping import EarlyStopping


class Options(TypedDict, total=False):
    """The keyword arguments of every job.

    Attributes:
      init_from, log_every, eval_every, checkpoint_every, profile: As the flags of these names.
      strategy: A `tf.distribute` strategy, as a `Trainer` takes it.
      settings: Further JSON values that must be the same when the run resumes.
    """

    init_from: PathLike | None
    log_every: int | None
    eval_every: int | None
    checkpoint_every: int | None
    profile: bool
    strategy: tf.distribute.Strategy | None
    settings: Mapping[str, object]


class StreamedRows(Protocol):
    """Rows that stay on disk: a function from an epoch's number to its dataset."""

    @property
    def digests(self) -> dict[str, str]: ...
    def __call__(self, epoch: int) -> tf.data.Dataset: ...
    def __len__(self) -> int: ...


class Job[R: BaseRecipe](abc.ABC):
    """Trains a classifier in a run directory. It is a context manager around a `Run`.

    A subclass builds the data and the trainer in `__init__`, and judges the trained model in `finish`. This class
    calls no method of the subclass, so those two read from top to bottom.

    Args:
      directory: The run directory. None makes a new one under `runs/`.
      recipe: The hyperparameters, with `steps` filled in.
      trainer: What to train.
      rows: The "train" and "test" rows, and optionally "validation".
      settings: JSON values, beside the recipe's, that must be the same when the run resumes.
      options: The user's keyword arguments.
      json_files: Files to add to the directory, by name, once the run has accepted the job.
      summarize: Turns the trainer's metrics into those that are logged and shown.

    Attributes:
      eval_split: The name of the rows that are evaluated during training: "validation" if there are any, else "test".
      stopping: The job's early stopping, if any.
      temperature: What the final model's logits are divided by. `finish` sets it, if it calibrates them that way.
      warnings, notes: Sentences about the data, for the terminal and the report.
    """

    # These must match the run in `init_from`: its weights might load into another net, and score badly with no error.
    MODEL_SETTINGS: tuple[str, ...] = ("model", "preset", "hidden", "activation")

    def __init__(
        self,
        directory: PathLike | None,
        recipe: R,
        trainer: Trainer,
        rows: Mapping[str, Rows | StreamedRows],
        settings: JsonObject,
        options: Options,
        *,
        json_files: Mapping[str, JsonObject] = {},
        summarize: Callable[[Scores], Scores] = lambda scores: scores,
    ) -> None:
        if unknown := options.keys() - Options.__annotations__.keys():
            raise InputError(f"A job takes no {min(unknown)}; put the training's choices in the recipe.")
        assert recipe.steps is not None
        self.recipe, self.trainer, self.rows, self.steps = recipe, trainer, rows, recipe.steps
        self._json_files, self._summarize = json_files, summarize
        self.eval_split = "validation" if "validation" in rows else "test"
        self.log_every = options.get("log_every") or default_interval(self.steps)
        self.eval_every = options.get("eval_every") or next_multiple(max(0, self.steps // 10 - 1), self.log_every)
        require_whole("log_every", self.log_every)
        require_whole("eval_every", self.eval_every)

        self.init_from = source = local_path(path).resolve() if (path := options.get("init_from")) else None
        settings = {**recipe.settings(), "init_from": source, **settings, **options.get("settings", {})}
        _require_same_model(stored_settings(source) if source else {}, settings, self.MODEL_SETTINGS)
        for split in ("validation", "test"):
            if split in rows:
                settings |= {f"{split}/{name}": digest for name, digest in rows[split].digests.items()}
        every, profile = options.get("checkpoint_every"), options.get("profile", False)
        self.run = Run(directory, trainer, settings=settings, checkpoint_every=every, init_from=source, profile=profile)
        self.temperature = 1.0
        self.stopping: EarlyStopping | None = None
        self.warnings: list[str] = []
        self.notes: list[str] = []
        self._progress: Iterator[tuple[Scores, Scores]] | None = None

    def __enter__(self) -> Self:
        self.run.__enter__()
        if self.stopping:
            # Once patience has run out, another total would train nothing, and misstate the schedule that was used.
            if self.stopping.should_stop:
                self.steps = self.run.state["steps"]
                self.recipe = dataclasses.replace(self.recipe, steps=self.steps)
            self.run.state["steps"] = self.steps
        return self

    def __exit__(self, *exception: object) -> bool | None:
        return self.run.__exit__(*exception)

    @property
    def is_trained(self) -> bool:
        """Whether training has reached its last step or stopped early."""
        return self.trainer.step >= self.steps or bool(self.stopping and self.stopping.should_stop)

    def train(self, progress_bar: bool = False) -> Iterator[tuple[Scores, Scores]]:
        """Checks and compiles the model, then returns an iterator that trains it.

        Args:
          progress_bar: Whether to show one on a terminal.

        Returns:
          An iterator of `(training metrics, metrics of the watched rows)`, every `eval_every` steps and at the end.
          A second call returns the same iterator.
        """
        trainer = self.trainer
        if trainer.checkpointer is not self.run:
            raise InputError("The job is not open; train and finish it inside its `with` block.")
        if self.steps < trainer.step:
            where = f"{self.run.directory} is already at step {trainer.step}"
            raise InputError(f"{where}; ask for more --steps, or use a new one.")
        if self._progress is None:
            training = trainer.train(
                self.rows["train"],
                batch_size=self.recipe.batch_size,
                steps=trainer.step if self.is_trained else self.steps,
                every=[self.log_every, self.eval_every, *([self.stopping.interval] if self.stopping else [])],
                progress_bar=progress_bar,
            )
            if self.run.is_chief:
                for name, content in self._json_files.items():
                    write_json(self.run.directory / name, content)
            self._progress = self._log_and_evaluate(training)
        return self._progress

    @abc.abstractmethod
    def finish(self) -> Report:
        """Does what training is left, writes the report and the SavedModel, and returns the report."""

    def _log_and_evaluate(self, training: Iterator[Scores]) -> Iterator[tuple[Scores, Scores]]:
        stopping = self.stopping
        for train in map(self._summarize, training):
            is_last = train.step == self.steps
            is_shown = is_last or train.step % self.eval_every == 0
            is_check = stopping is not None and (is_last or train.step % stopping.interval == 0)
            if not is_shown and not is_check:
                self.run.record(train=train)
                continue
            evaluation = self.trainer.evaluate(self.rows[self.eval_split])
            watched = self._summarize(evaluation)
            self.run.record(train=train, **{self.eval_split: watched})
            if stopping and is_check:
                stopping.update(evaluation)
            if is_shown or self.is_trained:
                yield train, watched
            if stopping and stopping.should_stop:
                return

    def _write_results(
        self, report: Report, predictor: Trainer, inputs: ServingInputs, validation: MetricValues | None = None
    ) -> None:
        """Logs the test metrics, exports the model, completes and writes `report`, and marks the run as finished.

        Args:
          report: The final model's report on the test rows.
          predictor: Holds the final model.
          inputs: What the SavedModel takes.
          validation: The final model's validation metrics, if the last ones in the log are of other weights.
        """
        run, logged = self.run, ("step", "train", self.eval_split)
        lines = read_lines(run.directory) if run.is_chief else []
        report.history = [{name: line[name] for name in logged if name in line} for line in lines]
        run.record(test=predictor.evaluate(self.rows["test"]))
        report.warnings, report.notes = list(self.warnings), self.notes + report.notes
        if run.is_chief:
            outputs = Postprocessing(report.classes, report.figures.get("threshold"), self.temperature)
            if error := export_saved_model(run.directory, self.trainer.step, predictor, inputs, outputs):
                report.warnings.append(f"There is no SavedModel, so `tfcore predict` cannot use this run: {error}.")
            write_text(run.directory / PAGE, report.html())
        summary = report.summary() | {"kept_step": report.best_step}
        run.finish(summary | ({"validation": validation} if validation else {}))


def _require_same_model(source: JsonObject, settings: JsonObject, names: tuple[str, ...]) -> None:
    """Refuses `settings` that differ in one of `names` from those of the `source` of the initial weights."""
    for name in names:
        if name in source and name in settings and source[name] != plain(settings[name]):
            raise InputError(
                f"The run in --init_from has {name} {source[name] or 'unset'}, and this one "
                f"{plain(settings[name]) or 'unset'}; pass the same, or start with that run's --flagfile."
            )
