"""Early stopping: ending training once the validation loss no longer falls, and keeping the best weights."""

import dataclasses
from collections.abc import Callable

import numpy as np

from ..members.member_trainer import MemberTrainer
from ..metrics.scores import Scores
from ..runs.checkpoints import weights_in
from ..runs.run import Run
from ..training.trainer import Trainer
from ..typing import JsonObject, NamedArrays

MIN_INTERVAL, MAX_INTERVAL, CHECKS_PER_EPOCH = 20, 2000, 2


def check_interval(rows: int, batch_size: int) -> int:
    """Returns the steps between validation checks. No logging flag has a part in it, as it decides the weights."""
    return min(MAX_INTERVAL, max(MIN_INTERVAL, rows // batch_size // CHECKS_PER_EPOCH // 10 * 10))


@dataclasses.dataclass
class MemoryStorage:
    """Holds the state of early stopping where there is no `Run` to checkpoint it."""

    state: JsonObject = dataclasses.field(default_factory=dict)
    arrays: NamedArrays = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class EarlyStopping:
    """Tracks the lowest validation loss and its weights, for one model or for each member of a `MemberTrainer`.

    Attributes:
      storage: Holds all the state. A `Run` saves it in its checkpoints.
      trainer: Whose weights to track.
      patience: How many checks without a lower loss stop a model.
      interval: The steps between calls of `update`.
      monitor: From validation metrics to the loss to track: a number, or `[members]`.
    """

    storage: Run | MemoryStorage
    trainer: Trainer
    patience: float
    interval: int
    monitor: Callable[[Scores], float | np.ndarray] = lambda validation: validation["loss"]

    @property
    def best_steps(self) -> list[int]:
        """The step of each model's lowest loss. Empty before the first check."""
        return self.storage.state.get("best_steps", [])

    @property
    def should_stop(self) -> bool:
        """Whether every model has run out of patience."""
        return bool(self.best_steps) and min(self.storage.state["checks_since_best"]) >= self.patience

    def update(self, validation: Scores) -> None:
        """Copies the weights of the models that improved, and stops the members that have run out of patience."""
        state, trainer = self.storage.state, self.trainer
        # The chief's losses, so that another machine's rounding cannot lead a worker to another decision.
        losses = np.array(trainer.devices.workers.from_chief(np.atleast_1d(self.monitor(validation)).tolist))
        waited = np.array(state.get("checks_since_best", [0] * len(losses)))
        best = np.array(state.get("best_losses", [np.inf] * len(losses)), float)
        improved = (losses < best) & (waited < self.patience)
        waited = np.where(improved, 0, waited + 1)
        state["best_steps"] = np.where(improved, trainer.step, self.best_steps or 0).tolist()
        state["best_losses"] = np.where(improved, losses, best).tolist()
        state["checks_since_best"] = waited.tolist()
        if isinstance(trainer, MemberTrainer):
            self.storage.arrays = trainer.updated_weights(improved, self.storage.arrays)
            trainer.stop(waited >= self.patience)
        elif improved.all():
            self.storage.arrays = weights_in(trainer.state())

    def restore_best_weights(self) -> None:
        if self.storage.arrays:
            self.trainer.restore_weights(self.storage.arrays)
