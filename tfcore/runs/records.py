"""Turning what a user records into log lines, TensorBoard values and the latest values of each group."""

import contextlib
import re
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from ..errors import InputError, shortened
from ..metrics.roc import Curves
from ..metrics.scores import StackedScores
from ..modules.variables import named_variables
from ..typing import JsonObject
from ..utils.files import plain
from . import checkpoints, events
from .logs import Logs
from .pace import Pace

# The graph and the weights go beside the training scores. Single numbers go apart, so that none hides a score.
MAIN_GROUP, _UNGROUPED = "train", "own"
_RESERVED = ("step", "steps", "steps_per_second", "compile_seconds", "mode", "status", _UNGROUPED, checkpoints.FOLDER)
_MAX_JSON_VALUES = 10_000


class Records:
    """Writes what `Run.record` is given.

    Attributes:
      latest: each group's newest values, for the run's summary.
    """

    def __init__(self, logs: Logs, model: tf.Module, latest: JsonObject) -> None:
        self.logs, self.latest, self._model = logs, latest, model
        self._pace, self._histogram_step = Pace(min_seconds=0.1), -1
        self._unwritten_curves: dict[tuple[str, str], tuple[int, Curves]] = {}

    def add(self, step: int, values: Mapping[str, object]) -> None:
        groups = {name: _arrays(name, value) for name, value in values.items() if isinstance(value, Mapping)}
        ungrouped = {name: _array(name, value) for name, value in values.items() if name not in groups}
        for name in values:
            # A group's name becomes a folder's.
            if name in _RESERVED or (name in groups and not re.fullmatch(r"[\w-]+", name)):
                raise InputError(
                    f"{name!r} cannot name a record; use letters, digits, _ and -, and none of {_RESERVED}."
                )
        line = self._write(_UNGROUPED, step, ungrouped)
        self.latest |= _for_summary(ungrouped)
        for group, metrics in groups.items():
            curves = {name: value for name, value in metrics.items() if isinstance(value, Curves)}
            self._unwritten_curves |= {(group, name): (step, value) for name, value in curves.items()}
            kept = {name: value for name, value in metrics.items() if not isinstance(value, Curves)}
            line[group] = self._write(group, step, kept)
            earlier = self.latest.get(group)
            earlier = earlier if isinstance(earlier, dict) and earlier["step"] == step else {}
            self.latest[group] = earlier | _for_summary(kept) | {"step": step}
        self.logs.write_line(step, line)
        if self._pace.is_due:
            self.add_histograms(step)

    def _write(self, group: str, step: int, arrays: Mapping[str, np.ndarray]) -> JsonObject:
        """Writes each for TensorBoard, and returns those that are small enough for a line of JSON."""
        self.logs.write_values(group, step, events.values(arrays))
        return {name: plain(array) for name, array in arrays.items() if array.size <= _MAX_JSON_VALUES}

    def add_histograms(self, step: int) -> None:
        """Writes weight histograms and the newest PR curves, which cost too much to write with every record."""
        with self._pace.timed():
            if step != self._histogram_step:
                variables = named_variables(self._model).items()
                histograms = [
                    events.histogram(f"weights/{name}", v.numpy()) for name, v in variables if v.dtype.is_floating
                ]
                self.logs.write_values(MAIN_GROUP, step, histograms)
                self._histogram_step = step
            self.add_curves()

    def add_curves(self) -> None:
        for (group, name), (step, curves) in self._unwritten_curves.items():
            self.logs.write_values(group, step, events.pr_curves(name, curves))
        self._unwritten_curves = {}


def _for_summary(arrays: Mapping[str, np.ndarray]) -> JsonObject:
    """Returns the arrays as JSON, without large images, which each checkpoint would write again as text."""
    return {name: plain(array) for name, array in arrays.items() if array.ndim < 3 or array.size <= _MAX_JSON_VALUES}


def _arrays(group: str, metrics: Mapping[str, object]) -> dict[str, np.ndarray | Curves]:
    metrics = {**metrics, **metrics.scalars()} if isinstance(metrics, StackedScores) else metrics
    return {
        str(name): value if isinstance(value, Curves) else _array(f"{group}/{name}", value)
        for name, value in metrics.items()
    }


def _array(name: str, value: object) -> np.ndarray:
    with contextlib.suppress(ValueError):  # Rows of different lengths.
        if (array := np.asarray(value)).dtype.kind in "biuf":
            return array
    raise InputError(f"{name} is {shortened(repr(value), 60)}; only numbers and arrays of numbers can be recorded.")
