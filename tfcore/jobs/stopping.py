"""Stopping once the validation loss no longer falls, and keeping the best weights."""

from ..engine.scores import Scores
from ..engine.trainer import Trainer
from ..runs.checkpoints import weights_in
from ..runs.run import Run

_LEAST_INTERVAL, _MOST_INTERVAL, _CHECKS_PER_EPOCH = 20, 2000, 2


class EarlyStopping:
    """All that it remembers is in the run's checkpoints, so a resumed run stops where an undisturbed one would."""

    def __init__(self, run: Run, trainer: Trainer, patience: int, epoch_steps: int) -> None:
        self._run, self._trainer, self._patience = run, trainer, patience
        # A function of the data alone, so that no logging flag can change the weights.
        self.interval = min(_MOST_INTERVAL, max(_LEAST_INTERVAL, epoch_steps // _CHECKS_PER_EPOCH // 10 * 10))

    @property
    def best_step(self) -> int | None:
        return self._run.state.get("best_step")

    @property
    def is_done(self) -> bool:
        return self.best_step is not None and self._run.state["checks_since_best"] >= self._patience

    def check(self, validation: Scores) -> None:
        state = self._run.state
        if self.best_step is None or validation["loss"] < state["best_loss"]:
            state |= {"best_step": validation.step, "best_loss": validation["loss"], "checks_since_best": 0}
            self._run.arrays = weights_in(self._trainer.state())
        else:
            state["checks_since_best"] += 1

    def keep_best(self) -> None:
        if self._run.arrays:
            self._trainer.restore_weights(self._run.arrays)
