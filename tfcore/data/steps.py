"""Arithmetic on steps: how many a run has, and at which it reports."""

import math

from ..errors import InputError, require_range, require_whole


def count_steps(rows: int, batch_size: int, steps: int | None, epochs: float | None) -> int:
    """Returns the length of a run that is given in steps or in epochs."""
    if epochs is None and steps is not None:
        return require_whole("steps", steps, least=0)
    if steps is None and epochs is not None:
        require_range("epochs", epochs)
        return math.ceil(round(epochs * rows / batch_size, 6))
    raise InputError("Give either steps or epochs, not both or neither.")


def default_interval(steps: int) -> int:
    """Returns a round number of steps, at least 100, that gives at most 100 reports."""
    power = 10 ** max(2, len(str(steps)) - 3)
    return next(power * digit for digit in (1, 2, 5, 10) if power * digit * 100 >= steps)


def next_multiple(step: int, interval: int) -> int:
    """Returns the first multiple of `interval` after `step`."""
    return (step // interval + 1) * interval
