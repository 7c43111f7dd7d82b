"""One member's own settings."""

import dataclasses
from collections.abc import Callable

import tensorflow as tf

from ..errors import require_range, require_whole


@dataclasses.dataclass(frozen=True)
class Member:
    """The settings of one of a `MemberTrainer`'s models. Any that is None is the trainer's.

    Attributes:
      seed: for its initial weights, order of rows and random draws. The default is the trainer's plus its index.
      learning_rate: replaces the schedule's peak.
      weight_decay: replaces the optimizer's.
      steps: where its schedule and its training end.
      model: a class or function that builds it.
    """

    seed: int | None = None
    learning_rate: float | None = None
    weight_decay: float | None = None
    steps: int | None = None
    model: Callable[[], tf.Module] | None = None

    def __post_init__(self) -> None:
        for name, below in [("seed", 2**31), ("steps", 2**63)]:
            if getattr(self, name) is not None:
                require_whole(name, getattr(self, name), 0, below)
        for name in ("learning_rate", "weight_decay"):
            if getattr(self, name) is not None:
                require_range(name, getattr(self, name))
