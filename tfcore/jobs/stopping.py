"""Stopping once the validation loss no longer falls, and keeping the best weights."""

import dataclasses
from typing import Any

import numpy as np

from ..members.member_trainer import MemberTrainer
from ..runs.checkpoints import weights_in
from ..runs.run import Run
from ..training.trainer import Trainer

_MIN_INTERVAL, _MAX_INTERVAL, _CHECKS_PER_EPOCH = 20, 2000, 2


def check_interval(rows: int, batch_size: int) -> int:
    """A function of the data alone, so that no logging flag can change the weights."""
    return min(_MAX_INTERVAL, max(_MIN_INTERVAL, rows // batch_size // _CHECKS_PER_EPOCH // 10 * 10))


@dataclasses.dataclass
class Memory:
    """Stands in for a run where there is none."""

    state: dict[str, Any] = dataclasses.field(default_factory=dict)
    arrays: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)


class EarlyStopping:
    """For one model or for each member. All that it remembers is in `memory`, which a run keeps in its checkpoints."""

    def __init__(self, memory: Run | Memory, trainer: Trainer, patience: float, interval: int) -> None:
        self._memory, self._trainer, self._patience, self.interval = memory, trainer, patience, interval

    @property
    def best_steps(self) -> list[int]:
        return self._memory.state.get("best_steps", [])

    @property
    def is_done(self) -> bool:
        return bool(self.best_steps) and min(self._memory.state["checks_since_best"]) >= self._patience

    def check(self, losses: Any) -> None:
        state, trainer, own = self._memory.state, self._trainer, np.atleast_1d(losses)
        # Another machine's rounding must not lead a worker to another decision.
        losses = np.array(trainer.devices.workers.from_chief(own.tolist))
        waited = np.array(state.get("checks_since_best", [0] * len(losses)))
        best = np.array(state.get("best_losses", [np.inf] * len(losses)), float)
        is_better = (losses < best) & (waited < self._patience)
        state["best_steps"] = np.where(is_better, trainer.step, self.best_steps or 0).tolist()
        state["best_losses"] = np.where(is_better, losses, best).tolist()
        state["checks_since_best"] = (waited := np.where(is_better, 0, waited + 1)).tolist()
        if isinstance(trainer, MemberTrainer):
            self._memory.arrays = trainer.merged(is_better, self._memory.arrays)
            trainer.stop(waited >= self._patience)
        elif is_better.all():
            self._memory.arrays = weights_in(trainer.state())

    def keep_best(self) -> None:
        if self._memory.arrays:
            self._trainer.restore_weights(self._memory.arrays)
