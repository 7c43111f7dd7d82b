"""Learning-rate schedules: functions of `(step, steps)`, the steps done and the steps planned, as float32 tensors."""

import dataclasses
import math
from collections.abc import Callable

import tensorflow as tf

from .errors import require_range, require_whole


@dataclasses.dataclass(frozen=True)
class Schedule:
    rate: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
    name: str = "custom"
    # What the rate is proportional to, if that is known.
    peak: float = 0.0

    def __call__(self, step: tf.Tensor, steps: tf.Tensor) -> tf.Tensor:
        return tf.cast(self.rate(step, steps), tf.float32)


def constant(rate: float) -> Schedule:
    require_range("learning_rate", rate)
    return Schedule(lambda step, steps: rate, str(float(rate)), rate)


def one_cycle(peak: float, warmup: float = 0.1) -> Schedule:
    """Rises in a line from 0 to `peak` over the first `warmup` share of the steps, then falls in a line to 0."""
    return _warm_then("one_cycle", peak, warmup, lambda share: 1 - share)


def cosine_decay(peak: float, warmup: float = 0.0) -> Schedule:
    """Like `one_cycle`, but falls along half a cosine."""
    return _warm_then("cosine_decay", peak, warmup, lambda share: (1 + tf.cos(math.pi * share)) / 2)


def exponential_decay(start: float, factor: float, every: int) -> Schedule:
    """`start * factor ** (step / every)`, whatever the length of the run."""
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
