"""What a Trainer remembers between calls of the compiled loop, besides its variables."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from ..metrics.metric import add_on_host
from ..typing import MetricState, NamedArrays
from ..utils.nests import flatten_with_paths

# Calls are sized to about this long, so that a signal or a progress bar never waits much.
_SECONDS_PER_CALL = 0.25


class Progress:
    """The time spent training, and the metric state of the steps that have not been reported yet.

    Attributes:
      on_device: the metric state that goes into the next call. It is flushed to the host only at fixed steps, so the
        sums are the same however the steps are cut into calls, and float32 never holds a long run's total.
      steps_per_call: how many steps took about a quarter of a second.
    """

    def __init__(self) -> None:
        self.seconds, self.steps_per_call = 0.0, 1
        self.on_device: MetricState = {}
        self._on_host: MetricState = {}
        self._zeros: MetricState = {}
        self._restored: NamedArrays = {}
        self._unreported_steps, self._unreported_seconds = 0, 0.0

    def begin(self, zeros: MetricState) -> None:
        """Prepares for a loop whose metric state starts as `zeros`."""
        self._zeros, self.steps_per_call, self.on_device = zeros, 1, self.on_device or zeros
        restored, self._restored = self._restored, {}
        expected = _named(zeros, zeros)
        # Restored sums are of no use if the metrics have changed since.
        if _layout(restored) == _layout(expected):
            on_device, self._on_host = tf.nest.pack_sequence_as((zeros, zeros), [restored[name] for name in expected])
            self.on_device = tf.nest.map_structure(tf.constant, on_device)

    def add_call(self, metric_state: MetricState, steps: int, seconds: float) -> None:
        self.on_device = metric_state
        self.seconds += seconds
        self._unreported_steps += steps
        self._unreported_seconds += seconds
        if steps >= self.steps_per_call or seconds > _SECONDS_PER_CALL:
            self.steps_per_call = max(1, int(steps * _SECONDS_PER_CALL / seconds))

    def flush_to_host(self) -> None:
        self._on_host, self.on_device = add_on_host(self._on_host, self.on_device), self._zeros

    def take_report(self) -> tuple[MetricState, float]:
        """Returns the flushed totals and the steps per second since the last report, and starts the next."""
        report = self._on_host, self._unreported_steps / self._unreported_seconds
        self._on_host, self._unreported_steps, self._unreported_seconds = {}, 0, 0.0
        return report

    def state(self) -> NamedArrays:
        unreported = self._restored
        if self._on_host or (self.on_device and self.on_device is not self._zeros):
            unreported = _named(self.on_device, self._on_host or add_on_host({}, self._zeros))
        return {"seconds": np.array(self.seconds)} | {name: np.asarray(value) for name, value in unreported.items()}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self.seconds, self.on_device, self._on_host = float(state["seconds"]), {}, {}
        self._restored = {name: value for name, value in state.items() if name.startswith("unreported/")}


def _named(on_device: MetricState, on_host: MetricState) -> NamedArrays:
    """Returns both under their names in a checkpoint."""
    return flatten_with_paths({"carried": on_device, "on_host": on_host}, "unreported/")


def _layout(sums: NamedArrays) -> dict[str, tuple[tuple[int, ...], str]]:
    return {name: (np.shape(part), np.asarray(part).dtype.kind) for name, part in sums.items()}
