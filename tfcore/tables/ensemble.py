"""The default for tables: three kinds of model on five folds, blended by how they do out of fold."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy as np

from ..data.rows import Rows
from ..data.steps import count_steps
from ..errors import Diverged, require_whole
from ..jobs.export import probabilities
from ..jobs.stopping import EarlyStopping
from ..layers import SlimMLP
from ..members.member import Member
from ..members.member_trainer import MemberTrainer
from ..metrics.metric import accuracy
from ..metrics.scores import Scores
from ..optimizers import adam, sgd
from ..quality.decision import answers
from ..quality.figures import log_loss
from ..quality.ranking import class_rankings, mean_auc
from ..schedules import one_cycle
from ..training.trainer import Trainer
from .blend import Blend, fit_blend
from .split import folds
from .table_job import Setup, TableJob


class Kind(NamedTuple):
    name: str
    sees_bins: bool
    hidden: tuple[int, ...]
    activation: str
    learning_rate: float
    weight_decay: float


# Stored runs resume with these. Other kinds need another `_VERSION`, and these kept for it.
_VERSION = 1
_KINDS = (
    Kind("a linear model", False, (), "relu", 0.03, 0.03),
    Kind("a net on standardised numbers", False, (32, 32), "relu", 0.01, 0.03),
    Kind("a net on quantile bins", True, (64,), "tanh", 0.01, 0.3),
)
_FOLDS, _MIN_CHECKS, _MIN_INTERVAL = 5, 15, 50
_EPOCHS, _MIN_STEPS, _MAX_STEPS, _MIN_EPOCHS = 20, 1500, 20_000, 2
# Small tables have small batches and cheap steps, and need more of them to sharpen a clean boundary.
_MIN_ROWS_SEEN = 128_000
# Weight decay acts per step, so it is eased where an epoch has more steps than this.
_SHORT_EPOCH = 100


@dataclasses.dataclass(frozen=True)
class EnsembleRecipe:
    """The few choices of an `EnsembleJob`. The batch size and the steps follow from the rows unless given."""

    batch_size: int | None = None
    steps: int | None = None
    epochs: float | None = None
    seed: int = 0
    mode: str = "auto"
    precision: str = "float32"
    accumulate: int = 1

    def for_rows(self, rows: int) -> "EnsembleRecipe":
        batch = min(256, max(32, 2 ** round(math.log2(rows / 32)))) if self.batch_size is None else self.batch_size
        require_whole("batch_size", batch)
        if self.steps is None and self.epochs is None:
            usual, least = (count_steps(rows, batch, None, epochs) for epochs in (_EPOCHS, _MIN_EPOCHS))
            steps = max(_MIN_STEPS, _MIN_ROWS_SEEN // max(32, batch), least, min(usual, _MAX_STEPS))
        else:
            steps = count_steps(rows, batch, self.steps, self.epochs)
        return dataclasses.replace(self, batch_size=batch, steps=steps, epochs=None)

    def unused_fields(self) -> list[str]:
        return []

    def settings(self) -> dict[str, Any]:
        return {"ensemble": _VERSION, "batch_size": self.batch_size, "seed": self.seed, "hidden": None}


class EnsembleJob(TableJob):
    """What `tfcore table` does when no flag names a net. It is used like a `TableJob`, with an `EnsembleRecipe`."""

    _RECIPE, _NAME = EnsembleRecipe, "the ensemble"
    trainer: MemberTrainer

    def _set_up(self, recipe: Any, strategy: Any) -> Setup:
        train, classes = self._table.train, len(self._table.classes)
        self._encode(train, "quantile")
        count = min(_FOLDS, int(np.bincount(train.labels[np.unique(train.groups, return_index=True)[1]]).max()))
        self._is_held_out = folds(train.labels, max(2, count), train.groups)[:, None] == np.arange(max(2, count))
        inputs, rows_each = self.encoding.rows_of(train.cells), int((~self._is_held_out).sum(axis=0).max())
        recipe = recipe.for_rows(rows_each)
        ease = min(1.0, _SHORT_EPOCH * recipe.batch_size / rows_each)

        encodings = {True: self.encoding, False: self.encoding.without_bins()}

        def member(kind: Kind) -> Member:
            own = encodings[kind.sees_bins]
            build = functools.partial(SlimMLP, [own.width, *kind.hidden, classes], kind.activation, own.expand)
            return Member(None, kind.learning_rate, kind.weight_decay * ease, None, build)

        members = [member(kind) for kind in _KINDS for _ in self._is_held_out.T]
        seeds = np.random.RandomState(recipe.seed % 2**31).randint(2**31, size=len(members), dtype=np.int64).tolist()
        trainer = MemberTrainer(
            None,
            adam(one_cycle(1.0)),
            [dataclasses.replace(each, seed=seed) for each, seed in zip(members, seeds, strict=True)],
            metrics={"accuracy": accuracy()},
            seed=recipe.seed,
            mode=recipe.mode,
            strategy=strategy,
            precision=recipe.precision,
            accumulate=recipe.accumulate,
        )
        rows = {"train": Rows(inputs, train.labels, ~self._is_held_out), "test": self._rows(self._table.test)}
        return Setup(recipe, trainer, rows | {"validation": Rows(inputs, train.labels, self._is_held_out)})

    def _early_stopping(self) -> EarlyStopping:
        """Each kind keeps its best weights, but none stops: the falling rate often brings a late gain."""
        interval = min(self.steps // _MIN_CHECKS, max(_MIN_INTERVAL, len(self.rows["train"]) // self.recipe.batch_size))
        round_to = 100 if interval >= 100 else 10  # So that the printed scores need no evaluation of their own.
        return EarlyStopping(self.run, self.trainer, math.inf, max(10, interval // round_to * round_to))

    def _shown(self, scores: Scores) -> Scores:
        """The mean over the members."""
        return Scores(scores.step, lambda: {name: np.mean(scores[name]) for name in scores})

    def _stopping_losses(self, validation: Scores) -> np.ndarray:
        """A kind's folds keep the same step. Each one's own best would fit the noise of its few held-out rows."""
        by_kind = validation["loss"].reshape(len(_KINDS), -1)
        return np.repeat(by_kind.mean(axis=1), by_kind.shape[1])

    def _settle(self) -> None:
        super()._settle()
        labels, fold_count = self._table.train.labels, self._is_held_out.shape[1]
        logits = np.zeros((len(_KINDS), len(labels), len(self._table.classes)), np.float32)
        for index, own in enumerate(self.trainer.own_outputs(self.rows["validation"])):
            logits[index // fold_count, self._is_held_out[:, index % fold_count], -own.shape[1] :] = own
        if not np.isfinite(logits).all():
            raise Diverged("A member diverged before its first check; name one net with --hidden.", self.trainer.step)
        self._weights, self._offsets = fit_blend(logits, labels)
        self._out_of_fold = np.asarray(probabilities(np.tensordot(self._weights, logits, 1) + self._offsets))
        blend = Blend(self.trainer.model, np.repeat(self._weights, fold_count) / fold_count, self._offsets)
        self.predictor = Trainer(blend, sgd(0.0), strategy=self.trainer.devices.strategy)

    def _validation_scores(self) -> tuple[np.ndarray, np.ndarray]:
        return self._table.train.labels, self._out_of_fold

    def _validation_figures(self) -> dict[str, Any]:
        labels, scores = self._validation_scores()
        right = np.mean(answers(scores, 0.5) == labels)
        figures = {"rows": len(labels), "loss": log_loss(labels, scores), "accuracy": right}
        return figures | {"auc": mean_auc(class_rankings(labels, scores))}

    def _training_note(self) -> str:
        parts = [f"{kind.name} (weight {weight:.2f})" for kind, weight in zip(_KINDS, self._weights, strict=True)]
        return (
            f"The ensemble blends {', '.join(parts[:-1])} and {parts[-1]}. Each was trained on "
            f"{self._is_held_out.shape[1]} folds for {self.trainer.step:,} steps of {self.recipe.batch_size:,} rows, "
            "and keeps the step that did best on the rows held out. Those rows also set the blend and the "
            "threshold. The learning curves are means over the members."
        )

    def _sizes(self) -> str:
        return (
            f"{len(self.rows['train']):,} train, in {self._is_held_out.shape[1]} folds, {len(self.rows['test']):,} test"
        )
