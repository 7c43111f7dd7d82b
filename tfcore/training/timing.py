"""How fast a Trainer runs at different batch sizes."""

import dataclasses
import time
from collections.abc import Callable, Sequence

from ..data.dataset_reader import is_dataset
from ..data.rows import Rows
from ..data.steps import default_interval
from ..errors import require_whole
from .trainer import Data, Trainer

_TRIAL_STEPS = 20


@dataclasses.dataclass(frozen=True)
class Timing:
    """The speed of training at one batch size."""

    batch_size: int
    steps: int
    steps_per_second: float
    examples_per_second: float
    compile_seconds: float
    mode: str


def bench(
    make_trainer: Callable[[], Trainer], data: Data, batch_sizes: Sequence[int], steps: int | None = None
) -> list[Timing]:
    """Times training at each batch size, with every report read.

    Args:
      make_trainer: returns a fresh Trainer.
      data: as for `Trainer.train`.
      steps: how many to time. The default takes about two seconds.
    """
    rows = data if is_dataset(data) else Rows.of(data)
    if steps is not None:
        require_whole("steps", steps)
    return [_time(make_trainer(), rows, batch_size, steps) for batch_size in batch_sizes]


def _time(trainer: Trainer, rows: Data, batch_size: int, steps: int | None) -> Timing:
    def seconds_for(steps: int) -> float:
        every = default_interval(steps)
        reports = trainer.train(rows, batch_size=batch_size, steps=trainer.step + steps, every=every)
        started = time.perf_counter_ns()
        for scores in reports:
            dict(scores)
        # The slowest worker's, so that all of them go on to time the same number of steps.
        return max(trainer.devices.workers.all_gather(time.perf_counter_ns() - started)) / 1e9

    seconds_for(1)  # A plain graph is optimized, and its memory allocated, in its first step.
    compile_seconds = trainer.compile_seconds
    if steps is None:
        steps = _TRIAL_STEPS
        while (seconds := seconds_for(steps)) < 0.1:
            steps *= 4
        steps = max(_TRIAL_STEPS, round(2 * steps / seconds))
    speed = steps / seconds_for(steps)
    return Timing(batch_size, steps, speed, speed * batch_size, compile_seconds, trainer.mode)
