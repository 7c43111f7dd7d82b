"""Keeping a costly chore to a small share of a run's time."""

import contextlib
import time
from collections.abc import Iterator

_PAUSE_PER_SECOND_SPENT = 50


class Pace:
    """Due at first, and then after a pause of 50 times what the chore last took, or of `least_seconds`."""

    def __init__(self, least_seconds: float) -> None:
        self._least_seconds = least_seconds
        self._due_at = 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due_at

    @contextlib.contextmanager
    def timed(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        now = time.monotonic()
        self._due_at = now + max(self._least_seconds, _PAUSE_PER_SECOND_SPENT * (now - started))
