"""The grid of hyperparameters that a sweep searches."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from ..errors import InputError, require_choice, require_range, require_whole

MAX_NETS, MAX_FOLDS, MAX_DEPTH = 100_000, 20, 20


class Trial(NamedTuple):
    """One point of the grid: an MLP with `depth` hidden layers of `width` units."""

    activation: str
    width: int
    depth: int
    learning_rate: float

    @property
    def name(self) -> str:
        return f"{self.activation}-{self.depth}x{self.width}-{self.learning_rate!r}"

    @property
    def hidden(self) -> tuple[int, ...]:
        return (self.width,) * self.depth


@dataclasses.dataclass(frozen=True)
class Grid:
    """The values to search. Every combination of the lists is a trial.

    Attributes:
      activations: Some of "relu", "tanh" and "sigmoid".
      widths: Units in each hidden layer.
      depths: Numbers of hidden layers.
      learning_rates: The schedule's peaks. None stands for the recipe's.
      seeds: How many times each trial is trained, with consecutive seeds.
      folds: The folds of cross-validation. None stands for one split.
    """

    activations: Sequence[str] = ("relu", "tanh")
    widths: Sequence[int] = (4, 16, 64)
    depths: Sequence[int] = (1, 2)
    learning_rates: Sequence[float] | None = None
    seeds: int = 3
    folds: int | None = None

    def __post_init__(self) -> None:
        lists = {name: getattr(self, name) for name in ("activations", "widths", "depths")}
        lists["learning_rates"] = [1] if self.learning_rates is None else self.learning_rates
        for name, values in lists.items():
            if isinstance(values, str) or not hasattr(values, "__len__") or not len(values):
                raise InputError(f"{name} must be a list of one value or more, not {values!r}.")
        for activation in self.activations:
            require_choice("An activation", activation, ("relu", "tanh", "sigmoid"))
        for width in self.widths:
            require_whole("A width", width)
        for depth in self.depths:
            require_whole("A depth", depth, below=MAX_DEPTH + 1)
        for rate in lists["learning_rates"]:
            require_range("A learning rate", rate, zero=False)
        require_whole("seeds", self.seeds)
        if self.folds is not None:
            require_whole("folds", self.folds, least=2, below=MAX_FOLDS + 1)
        if (count := math.prod(map(len, lists.values())) * self.seeds * (self.folds or 1)) > MAX_NETS:
            raise InputError(f"That is {count:,} nets, and a sweep takes at most {MAX_NETS:,}; use a smaller grid.")

    def trials(self, default_rate: float) -> list[Trial]:
        """Returns every distinct combination, at `default_rate` if there are no `learning_rates`."""
        rates = [default_rate] if self.learning_rates is None else self.learning_rates
        lists = self.activations, map(int, self.widths), map(int, self.depths), map(float, rates)
        return list(dict.fromkeys(itertools.starmap(Trial, itertools.product(*lists))))
