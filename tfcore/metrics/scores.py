"""The metrics of some training steps, or of one evaluation."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ..typing import MetricValues

_WIDE_BOUND = 1e-3
_NOT_SHOWN = ("rows", "learning_rate", "gradient_norm", "steps_per_second")


class Scores(Mapping[str, Any]):
    """A read-only dict from the names of metrics to their values, which are computed when first read.

    An undefined value is NaN. It prints as one line.

    Attributes:
      step: the Trainer's step when they were taken.
    """

    def __init__(self, step: int, finish: Callable[[], MetricValues]) -> None:
        self.step = step
        self._finish = finish

    @functools.cached_property
    def _values(self) -> MetricValues:
        values = self._finish()
        del self._finish  # It holds histograms or a whole evaluation's outputs.
        return {
            name: value.item() if isinstance(value, np.generic | np.ndarray) and value.ndim == 0 else value
            for name, value in values.items()
        }

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __str__(self) -> str:
        hidden = {*_NOT_SHOWN, *(f"{name}_bound" for name in self)}
        shown = [name for name, value in self.items() if isinstance(value, int | float) and name not in hidden]
        return "  ".join(f"{name} {self._text(name)}" for name in shown)

    def __repr__(self) -> str:
        return f"<Scores at step {self.step}: {self}>"

    def _text(self, name: str) -> str:
        value, bound = self[name], self.get(f"{name}_bound", 0)
        if math.isnan(value):
            return "undefined"
        text = f"{value:.4f}" if isinstance(value, float) and 1e-3 <= abs(value) < 1e6 else f"{value:.4g}"
        return f"{text} +-{bound:.4f}" if bound >= _WIDE_BOUND else text


class StackedScores(Scores):
    """The `Scores` of several models, each value an array `[models]`. It prints as their ranges."""

    def __str__(self) -> str:
        each = [(name, values[~np.isnan(values)]) for name, values in self._lists() if name not in _NOT_SHOWN]
        shown = [(name, values) for name, values in each if len(values) and not name.endswith("_bound")]
        return "  ".join(f"{name} {values.min():.4f} to {values.max():.4f}" for name, values in shown)

    def scalars(self) -> dict[str, float]:
        """Returns each model's values under names such as `loss/3`, for logs, which hold single numbers."""
        return {f"{name}/{index}": value for name, values in self._lists() for index, value in enumerate(values)}

    def _lists(self) -> list[tuple[str, np.ndarray]]:
        return [(name, values) for name, values in self.items() if np.ndim(values) == 1]
