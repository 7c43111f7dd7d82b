"""Limiting a costly task, such as saving, to a small fraction of a run's time."""

import contextlib
import time
from collections.abc import Iterator

_PAUSE_PER_SECOND_SPENT = 50


class Pace:
    """A rate limit. The task is due at first, then after 50 times as long as it last took, or after `min_seconds`."""

    def __init__(self, min_seconds: float) -> None:
        self._min_seconds = min_seconds
        self._due_at = 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due_at

    @contextlib.contextmanager
    def timed(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        now = time.monotonic()
        self._due_at = now + max(self._min_seconds, _PAUSE_PER_SECOND_SPENT * (now - started))
