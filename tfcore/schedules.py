"""Learning-rate schedules: functions of `(step, steps)`, the steps done and the steps planned, as float32 tensors."""

import dataclasses
import math
from collections.abc import Callable

import tensorflow as tf

from .errors import require_range, require_whole
from .typing import ScheduleFunction


@dataclasses.dataclass(frozen=True)
class Schedule:
    """A learning-rate schedule.

    Attributes:
      rate: from `(step, steps)` to the learning rate.
      name: identifies it and its constants. A stored run resumes only with the same name.
      peak: what the rate is proportional to, or 0 if that is unknown.
    """

    rate: ScheduleFunction
    name: str = "custom"
    peak: float = 0.0

    def __call__(self, step: tf.Tensor, steps: tf.Tensor) -> tf.Tensor:
        return tf.cast(self.rate(step, steps), tf.float32)


def constant(rate: float) -> Schedule:
    require_range("learning_rate", rate)
    return Schedule(lambda step, steps: rate, str(float(rate)), rate)


def one_cycle(peak: float, warmup: float = 0.1) -> Schedule:
    """A linear warm-up from 0 to `peak`, and then a linear decay to 0 at the run's last step.

    Args:
      peak: the highest learning rate.
      warmup: the fraction of the steps in which the rate rises.
    """
    return _warm_then("one_cycle", peak, warmup, lambda done: 1 - done)


def cosine_decay(peak: float, warmup: float = 0.0) -> Schedule:
    """A cosine decay, `peak * (1 + cos(pi * done)) / 2`, where `done` runs from 0 to 1 after the warm-up.

    Args:
      peak, warmup: as for `one_cycle`.
    """
    return _warm_then("cosine_decay", peak, warmup, lambda done: (1 + tf.cos(math.pi * done)) / 2)


def exponential_decay(start: float, factor: float, every: int) -> Schedule:
    """An exponential decay, `start * factor ** (step / every)`, whatever the length of the run.

    Args:
      start: the first learning rate.
      factor: what the rate is multiplied by over `every` steps.
    """
    require_range("learning_rate", start)
    require_range("factor", factor, zero=False)
    require_whole("every", every)
    name = f"exponential_decay({float(start)}, {float(factor)}, {every})"
    return Schedule(lambda step, steps: start * float(factor) ** (step / every), name, start)


def _warm_then(name: str, peak: float, warmup: float, fall: Callable[[tf.Tensor], tf.Tensor]) -> Schedule:
    require_range("learning_rate", peak)
    require_range("warmup", warmup, below=1)

    def rate(step: tf.Tensor, steps: tf.Tensor) -> tf.Tensor:
        done = (step + 0.5) / steps  # The middle of the step, so that neither the first nor the last has rate 0.
        falling = fall((done - warmup) / (1 - warmup))
        return peak * (tf.where(done < warmup, done / warmup, falling) if warmup else falling)

    return Schedule(rate, f"{name}({float(peak)}, {float(warmup)})", peak)
