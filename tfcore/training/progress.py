"""What a Trainer remembers between compiled calls, besides its variables."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from ..metrics.metric_state import add_on_host
from ..utils.nests import by_path

# Calls are sized to about this long, so that a signal or a progress bar never waits much.
_SECONDS_PER_CALL = 0.25


class Progress:
    """The time spent training, and the sums of the steps that have not been reported yet.

    `carried` goes back into each call and moves to the host only at fixed steps. So the sums come out the same however
    the steps are cut into calls, and float32 never has to hold a long run's total.
    """

    def __init__(self) -> None:
        self.seconds = 0.0
        self.steps_per_call = 1
        self.carried: Any = None
        self._on_host: Any = None
        self._zeros: Any = None
        self._stored: dict[str, np.ndarray] = {}
        self._timed_steps, self._timed_seconds = 0, 0.0

    def begin(self, zeros: Any) -> None:
        self._zeros, self.steps_per_call = zeros, 1
        if self.carried is None:
            self.carried = zeros
        stored, self._stored = self._stored, {}
        expected = _by_name(zeros, zeros)
        # Stored sums are of no use if the metrics have changed since.
        if _layout(stored) == _layout(expected):
            carried, self._on_host = tf.nest.pack_sequence_as((zeros, zeros), [stored[name] for name in expected])
            self.carried = tf.nest.map_structure(tf.constant, carried)

    def add_call(self, sums: Any, steps: int, seconds: float) -> None:
        self.carried = sums
        self.seconds += seconds
        self._timed_steps += steps
        self._timed_seconds += seconds
        if steps >= self.steps_per_call or seconds > _SECONDS_PER_CALL:
            self.steps_per_call = max(1, int(steps * _SECONDS_PER_CALL / seconds))

    def move_to_host(self) -> None:
        self._on_host, self.carried = add_on_host(self._on_host, self.carried), self._zeros

    def report(self) -> tuple[Any, float]:
        """The totals and the steps per second since the last report. Call `move_to_host` first."""
        report = self._on_host, self._timed_steps / self._timed_seconds
        self._on_host, self._timed_steps, self._timed_seconds = None, 0, 0.0
        return report

    def state(self) -> dict[str, np.ndarray]:
        unreported = self._stored
        if self._on_host is not None or (self.carried is not None and self.carried is not self._zeros):
            unreported = _by_name(self.carried, self._on_host or add_on_host(None, self._zeros))
        return {"seconds": np.array(self.seconds)} | {name: np.asarray(value) for name, value in unreported.items()}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self.seconds = float(state["seconds"])
        self.carried = self._on_host = None
        self._stored = {name: value for name, value in state.items() if name.startswith("unreported/")}


def _by_name(carried: Any, on_host: Any) -> dict[str, Any]:
    return by_path({"carried": carried, "on_host": on_host}, "unreported/")


def _layout(sums: Mapping[str, Any]) -> dict[str, Any]:
    return {name: (np.shape(part), np.asarray(part).dtype.kind) for name, part in sums.items()}
