"""The default job for tables: three kinds of model, each on five folds, blended by their out-of-fold logits."""

import dataclasses
import functools
import math
from typing import NamedTuple, Self, Unpack

import numpy as np

from ..data.rows import Rows
from ..data.steps import count_steps
from ..errors import Diverged, InputError, require_whole
from ..jobs.export import to_probabilities
from ..jobs.job import Job, Options
from ..jobs.recipe import BaseRecipe
from ..jobs.stopping import EarlyStopping
from ..members.member import Member
from ..members.member_mlp import MemberMLP
from ..members.member_trainer import MemberTrainer
from ..metrics.classification import accuracy
from ..metrics.scores import Scores
from ..optimizers import adam, sgd
from ..quality.classification_metrics import log_loss
from ..quality.decision import Decision, predicted_classes
from ..quality.ranking import class_rankings, mean_auc
from ..quality.report import Report
from ..schedules import one_cycle
from ..training.trainer import Trainer
from ..typing import JsonObject, MetricValues, PathLike
from .blend import Blend, fit_blend
from .columns.encoding import Encoding
from .encoded_table import EncodedTable
from .split import folds
from .table import Part, Table


class BaseModel(NamedTuple):
    """One kind of model in the ensemble, which is trained once on each fold."""

    name: str
    uses_bins: bool
    hidden: tuple[int, ...]
    activation: str
    learning_rate: float
    weight_decay: float


# Stored runs resume with these models. A change needs a new VERSION, with these kept for the old one.
VERSION = 1
BASE_MODELS = (
    BaseModel("a linear model", False, (), "relu", 0.03, 0.03),
    BaseModel("a net on standardised numbers", False, (32, 32), "relu", 0.01, 0.03),
    BaseModel("a net on quantile bins", True, (64,), "tanh", 0.01, 0.3),
)
MAX_FOLDS, MIN_CHECKS, MIN_INTERVAL = 5, 15, 50
DEFAULT_EPOCHS, MIN_STEPS, MAX_STEPS, MIN_EPOCHS = 20, 1500, 20_000, 2
# Small tables have small batches and cheap steps, and need more of them to sharpen a clean boundary.
MIN_ROWS_SEEN = 128_000
# Weight decay acts per step, so it is scaled down where an epoch has more steps than this.
MAX_DECAY_STEPS_PER_EPOCH = 100


@dataclasses.dataclass(frozen=True)
class EnsembleRecipe(BaseRecipe):
    """The hyperparameters of an `EnsembleJob`, each as the flag of that name.

    `batch_size` is for each member, and by default 32 to 256 by the size of the table. The default length is 20 epochs,
    within limits.
    """

    def for_rows(self, rows: int) -> Self:
        """Returns a copy with `batch_size` and `steps` filled in, for members that each train on `rows` rows."""
        batch = min(256, max(32, 2 ** round(math.log2(rows / 32)))) if self.batch_size is None else self.batch_size
        require_whole("batch_size", batch)
        if self.steps is None and self.epochs is None:
            default, minimum = (count_steps(rows, batch, None, epochs) for epochs in (DEFAULT_EPOCHS, MIN_EPOCHS))
            steps = max(MIN_STEPS, MIN_ROWS_SEEN // max(32, batch), minimum, min(default, MAX_STEPS))
        else:
            steps = count_steps(rows, batch, self.steps, self.epochs)
        return dataclasses.replace(self, batch_size=batch, steps=steps, epochs=None)

    def settings(self) -> JsonObject:
        return {"ensemble": VERSION, "batch_size": self.batch_size, "seed": self.seed, "hidden": None}


class EnsembleJob(Job[EnsembleRecipe]):
    """Trains the default ensemble on a table, as `tfcore table` does. It is used like a `TableJob`.

    Member `i` is base model `i // folds`, trained on all the folds but `i % folds`.

    Args:
      table: From `load_table`.
      directory: The run directory, which is resumed if it holds this run. None makes a new one under `runs/`.
      recipe: The hyperparameters.
      decision: How to choose the threshold.
      **options: `log_every`, `eval_every`, `checkpoint_every`, `profile`, `strategy` and `settings`.
    """

    trainer: MemberTrainer
    stopping: EarlyStopping

    def __init__(
        self,
        table: Table,
        directory: PathLike | None = None,
        recipe: EnsembleRecipe | None = None,
        decision: Decision | None = None,
        **options: Unpack[Options],
    ) -> None:
        recipe, self._decision, train = recipe or EnsembleRecipe(), decision or Decision(), table.train
        if not isinstance(recipe, EnsembleRecipe):
            raise InputError(f"EnsembleJob takes a tfcore.EnsembleRecipe, not {type(recipe).__name__}.")
        self._decision.check(len(table.classes), probabilities=True)
        if options.get("init_from"):
            raise InputError("An ensemble cannot start from other weights, which may have seen its held-out rows.")

        # The same rows train and validate: a column of example weights for each fold says which do what.
        self._data = data = EncodedTable(table, train, "quantile", directory)
        self.encoding, self._is_held_out = data.encoding, _held_out_mask(train)
        inputs, fold_count = self.encoding.rows_of(train.cells), self._is_held_out.shape[1]
        rows = {"train": Rows(inputs, train.labels, ~self._is_held_out), "test": data.test}
        rows["validation"] = self._validation = Rows(inputs, train.labels, self._is_held_out)

        rows_per_member = int((~self._is_held_out).sum(axis=0).max())
        recipe = recipe.for_rows(rows_per_member)
        assert recipe.batch_size
        decay_scale = min(1.0, MAX_DECAY_STEPS_PER_EPOCH * recipe.batch_size / rows_per_member)
        members = _members(self.encoding, len(table.classes), fold_count, decay_scale, recipe.seed)
        choices = recipe.trainer_options(options.get("strategy")) | {"metrics": {"accuracy": accuracy()}}
        trainer = MemberTrainer(None, adam(one_cycle(1.0)), members, **choices)
        files = data.json_files
        super().__init__(directory, recipe, trainer, rows, table.settings, options, json_files=files, summarize=_mean)
        # Each base model keeps its best weights, but none stops: the falling rate often brings a late gain.
        interval = _check_interval(self.steps, len(inputs) // recipe.batch_size)
        self.stopping = EarlyStopping(self.run, trainer, math.inf, interval, _base_model_losses)
        self.notes = data.notes(f"{len(inputs):,} train, in {fold_count} folds, {len(data.test):,} test")
        self.warnings = data.warnings

    def finish(self) -> Report:
        """Does what training is left, blends the members, and writes the report and the SavedModel."""
        list(self.train())
        blend, out_of_fold = self.blend_members()
        predictor = Trainer(blend, sgd(0.0), strategy=self.trainer.devices.strategy)  # It only evaluates.
        labels = self._data.table.train.labels
        report = self._data.report("the ensemble", predictor, self._decision, (labels, out_of_fold))
        report.notes.insert(0, self._describe())
        self._write_results(report, predictor, self._data.serving_inputs(), _metrics(labels, out_of_fold))
        return report

    def blend_members(self) -> tuple[Blend, np.ndarray]:
        """Restores the best weights and fits the blend. Returns it, and its out-of-fold probabilities."""
        self.stopping.restore_best_weights()
        table, fold_count = self._data.table, self._is_held_out.shape[1]
        logits = np.zeros((len(BASE_MODELS), len(table.train.labels), len(table.classes)), np.float32)
        for member, outputs in enumerate(self.trainer.own_outputs(self._validation)):
            model, fold = divmod(member, fold_count)
            # Of two classes a member has one logit, which is the second class's.
            logits[model, self._is_held_out[:, fold], -outputs.shape[1] :] = outputs
        if not np.isfinite(logits).all():
            raise Diverged("A member diverged before its first check; name one net with --hidden.", self.trainer.step)
        self._weights, self._offsets = fit_blend(logits, table.train.labels)
        blend = Blend(self.trainer.model, np.repeat(self._weights, fold_count) / fold_count, self._offsets)
        return blend, np.asarray(to_probabilities(np.tensordot(self._weights, logits, 1) + self._offsets))

    def _describe(self) -> str:
        parts = [f"{base.name} (weight {weight:.2f})" for base, weight in zip(BASE_MODELS, self._weights, strict=True)]
        return (
            f"The ensemble blends {', '.join(parts[:-1])} and {parts[-1]}. Each was trained on "
            f"{self._is_held_out.shape[1]} folds for {self.trainer.step:,} steps of {self.recipe.batch_size:,} rows, "
            "and keeps the step that did best on the rows held out. Those rows also set the blend and the "
            "threshold. The learning curves are means over the members."
        )


def _held_out_mask(train: Part) -> np.ndarray:
    """Returns bools `[rows, folds]`, true in the fold that holds each row out. A tiny table has fewer folds."""
    distinct_rows = np.unique(train.groups, return_index=True)[1]
    count = int(np.clip(np.bincount(train.labels[distinct_rows]).max(), 2, MAX_FOLDS))
    return folds(train.labels, count, train.groups)[:, None] == np.arange(count)


def _members(encoding: Encoding, classes: int, fold_count: int, decay_scale: float, seed: int) -> list[Member]:
    """Returns a member for each base model and fold."""
    members, shape = [], (len(BASE_MODELS), fold_count)
    seeds = np.random.RandomState(seed % 2**31).randint(2**31, size=shape, dtype=np.int64).tolist()
    without_bins = encoding.without_bins()
    for base, fold_seeds in zip(BASE_MODELS, seeds, strict=True):
        features = encoding if base.uses_bins else without_bins
        build = functools.partial(MemberMLP, [features.width, *base.hidden, classes], base.activation, features.expand)
        weight_decay = base.weight_decay * decay_scale
        members += [Member(fold_seed, base.learning_rate, weight_decay, model=build) for fold_seed in fold_seeds]
    return members


def _check_interval(steps: int, steps_per_epoch: int) -> int:
    """Returns the steps between validation checks: a round number, so that printed scores can share a check."""
    interval = min(steps // MIN_CHECKS, max(MIN_INTERVAL, steps_per_epoch))
    multiple = 100 if interval >= 100 else 10
    return max(10, interval // multiple * multiple)


def _mean(scores: Scores) -> Scores:
    """Returns each metric's mean over the members."""
    return Scores(scores.step, lambda: {name: np.mean(scores[name]) for name in scores})


def _base_model_losses(validation: Scores) -> np.ndarray:
    """Returns `[members]`, the mean loss over the folds of each member's base model.

    So those folds keep the same step. Each one's own best step would fit the noise of its few held-out rows.
    """
    losses = validation["loss"].reshape(len(BASE_MODELS), -1)
    return np.repeat(losses.mean(axis=1), losses.shape[1])


def _metrics(labels: np.ndarray, scores: np.ndarray) -> MetricValues:
    correct, auc = np.mean(predicted_classes(scores, 0.5) == labels), mean_auc(class_rankings(labels, scores))
    return {"rows": len(labels), "loss": log_loss(labels, scores), "accuracy": correct, "auc": auc}
