"""A classifier's whole run: the loop, and then its report and its exported model."""

import dataclasses
import os
from collections.abc import Iterator, Mapping
from typing import Any, Self, TypedDict

import numpy as np

from ..data.rows import Rows
from ..data.steps import default_interval, next_multiple
from ..errors import InputError, require_whole
from ..metrics.scores import Scores
from ..modules.trainable import trained_variables
from ..quality.report import PAGE, Report
from ..runs.directory import stored_settings
from ..runs.logs import read_lines
from ..runs.run import Run
from ..training.trainer import Trainer
from ..utils.files import local_path, plain, write_text
from .export import Answers, Inputs, export, probabilities
from .stopping import EarlyStopping


class Options(TypedDict, total=False):
    """As the flags of these names, and a Trainer's `strategy`. Further `settings` must match on resuming."""

    init_from: str | os.PathLike[str] | None
    log_every: int | None
    eval_every: int | None
    checkpoint_every: int | None
    profile: bool
    strategy: Any
    settings: Mapping[str, Any]


class Job:
    """A context manager around a `Run`. `rows` has "train", "test" and perhaps "validation"."""

    # Weights of the right shapes would load into a net that differs in these, and score badly for no visible reason.
    SAME_NET: tuple[str, ...] = ("model", "preset", "hidden", "activation")

    def __init__(
        self,
        directory: str | os.PathLike[str] | None,
        recipe: Any,
        trainer: Trainer,
        rows: Mapping[str, Any],
        settings: Mapping[str, Any],
        options: Options,
    ) -> None:
        if unknown := options.keys() - Options.__annotations__.keys():
            raise InputError(f"A job takes no {min(unknown)}; put the training's choices in the recipe.")
        assert recipe.steps is not None
        self.recipe, self.trainer, self.rows, self.steps = recipe, trainer, rows, recipe.steps
        # The model that the run delivers, and what its logits are divided by.
        self.predictor, self.temperature = trainer, 1.0
        self.watched = "validation" if "validation" in rows else "test"
        self.log_every = options.get("log_every") or default_interval(self.steps)
        self.eval_every = options.get("eval_every") or next_multiple(max(0, self.steps // 10 - 1), self.log_every)
        require_whole("log_every", self.log_every)
        require_whole("eval_every", self.eval_every)
        self.init_from = local_path(source).resolve() if (source := options.get("init_from")) else None
        settings = {**recipe.settings(), "init_from": self.init_from, **settings, **options.get("settings", {})}
        self._refuse_other_net(settings)
        for group in ("validation", "test"):
            settings |= {
                f"{group}/{name}": text for name, text in (rows[group].digests if group in rows else {}).items()
            }
        chores: Any = {"checkpoint_every": options.get("checkpoint_every"), "profile": options.get("profile", False)}
        self.run = Run(directory, trainer, settings=settings, init_from=self.init_from, **chores)
        self.stopping: EarlyStopping | None = None
        self.warnings: list[str] = []
        self.notes: list[str] = []
        self._progress: Iterator[tuple[Scores, Scores]] | None = None

    def __enter__(self) -> Self:
        self.run.__enter__()
        # Once patience has run out, another total would change nothing but misstate how the weights came about.
        if self.stopping and self.stopping.is_done:
            self.steps = self.run.state["steps"]
            self.recipe = dataclasses.replace(self.recipe, steps=self.steps)
        self.run.state |= {"steps": self.steps} if self.stopping else {}
        return self

    def __exit__(self, *exception: Any) -> bool | None:
        return self.run.__exit__(*exception)

    @property
    def is_trained(self) -> bool:
        return self.trainer.step >= self.steps or bool(self.stopping and self.stopping.is_done)

    def train(self, progress_bar: bool = False) -> Iterator[tuple[Scores, Scores]]:
        """Checks and compiles, then returns an iterator of the training rows' and the `watched` rows' scores."""
        trainer = self.trainer
        if trainer.keeper is not self.run:
            raise InputError("The job is not open; train and finish it inside its `with` block.")
        if self.steps < trainer.step:
            where = f"{self.run.directory} is already at step {trainer.step}"
            raise InputError(f"{where}; ask for more --steps, or use a new one.")
        if self._progress is None:
            reports = trainer.train(
                self.rows["train"],
                batch_size=self.recipe.batch_size,
                steps=trainer.step if self.is_trained else self.steps,
                every=[self.log_every, self.eval_every, *([self.stopping.interval] if self.stopping else [])],
                progress_bar=progress_bar,
            )
            if self.run.is_chief:
                self._before_training()
            self._progress = self._watch(reports)
        return self._progress

    def finish(self) -> Report:
        """Does what training is left, and writes the report and the SavedModel."""
        for _ in self.train():
            pass
        run, groups = self.run, ("step", "train", self.watched)
        lines = read_lines(run.directory) if run.is_chief else []
        history = [{name: line[name] for name in groups if name in line} for line in lines]
        self._settle()
        run.record(test=self.predictor.evaluate(self.rows["test"]))
        report = self._assess()
        report.warnings, report.history = self.warnings, history
        report.kept_step = self._kept_step()
        report.notes = [*self.notes, self._training_note(), *report.notes]
        if run.is_chief:
            self._deliver(report)
        kept: dict[str, Any] = {"kept_step": report.kept_step}
        if self.stopping:  # The last record of these rows is of weights that were not kept.
            kept["validation"] = self._validation_figures()
        run.finish(report.summary() | kept)
        return report

    def _deliver(self, report: Report) -> None:
        directory, answers = (
            self.run.directory,
            Answers(report.classes, report.figures.get("threshold"), self.temperature),
        )
        if fault := export(directory, self.trainer.step, self.predictor, self._sample(), self._inputs(), answers):
            warning = f"There is no SavedModel, so `tfcore predict` cannot use this run: {fault}."
            report.warnings = [*report.warnings, warning]
        write_text(directory / PAGE, report.html())

    def _watch(self, reports: Iterator[Scores]) -> Iterator[tuple[Scores, Scores]]:
        stopping = self.stopping
        for scores in reports:
            is_last = scores.step == self.steps
            is_shown = is_last or scores.step % self.eval_every == 0
            is_check = stopping is not None and (is_last or scores.step % stopping.interval == 0)
            if not is_shown and not is_check:
                self.run.record(train=self._shown(scores))
                continue
            watched = self.trainer.evaluate(self.rows[self.watched])
            self.run.record(train=self._shown(scores), **{self.watched: self._shown(watched)})
            if stopping and is_check:
                stopping.check(self._stopping_losses(watched))
            if is_shown or self.is_trained:
                yield self._shown(scores), self._shown(watched)
            if stopping and stopping.is_done:
                return

    def _shown(self, scores: Scores) -> Scores:
        return scores

    def _stopping_losses(self, validation: Scores) -> Any:
        return validation["loss"]

    def _settle(self) -> None:
        """Makes `predictor` the model that the run delivers."""
        if self.stopping:
            self.stopping.keep_best()

    def _kept_step(self) -> int | None:
        steps = self.stopping.best_steps if self.stopping else []
        return steps[0] if len(steps) == 1 else None

    def _validation_figures(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in self.predictor.evaluate(self.rows["validation"]).items()
            if name != "auc_curves"
        }

    def _scores(self, inputs: Any) -> np.ndarray:
        return np.asarray(probabilities(self.predictor.predict(inputs), self.temperature))

    def _training_note(self) -> str:
        recipe, weights = (
            self.recipe,
            sum(own.variable.shape.num_elements() for own in trained_variables(self.trainer.model).values()),
        )
        layers = f"hidden layers of {', '.join(map(str, recipe.hidden))} ({recipe.activation})"
        net = "The net has " + (
            "" if recipe.unused_fields() else f"{layers if recipe.hidden else 'no hidden layer'} and "
        )
        best = self._kept_step()
        kept = f", and keeps the weights of step {best:,}, which had the lowest validation loss" if best else ""
        return (
            f"{net}{weights:,} weights. It trained for {self.trainer.step:,} steps of {recipe.batch_size:,} rows{kept}."
        )

    def _refuse_other_net(self, settings: Mapping[str, Any]) -> None:
        source = stored_settings(self.init_from) if self.init_from else {}
        for name in self.SAME_NET:
            if name in source and name in settings and source[name] != plain(settings[name]):
                raise InputError(
                    f"The run in --init_from has {name} {source[name] or 'unset'}, and this one "
                    f"{plain(settings[name]) or 'unset'}; pass the same, or start with that run's --flagfile."
                )

    def _before_training(self) -> None:
        """The run has accepted this job, so its directory may be written to."""

    def _sample(self) -> Rows:
        return self.rows["test"]

    def _assess(self) -> Report:
        raise NotImplementedError

    def _inputs(self) -> Inputs:
        raise NotImplementedError
