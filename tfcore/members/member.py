"""What one member may have of its own."""

import dataclasses
from collections.abc import Callable

import tensorflow as tf

from ..errors import require_range, require_whole


@dataclasses.dataclass(frozen=True)
class Member:
    """One of a `MemberTrainer`'s models. What is left out is the trainer's; the seed is then its seed plus the index.

    `learning_rate` replaces the schedule's peak. `steps` is where this member's schedule and its training end.
    """

    seed: int | None = None
    learning_rate: float | None = None
    weight_decay: float | None = None
    steps: int | None = None
    model: Callable[[], tf.Module] | None = None

    def __post_init__(self) -> None:
        for name in ("seed", "steps"):
            if getattr(self, name) is not None:
                require_whole(name, getattr(self, name), least=0)
        for name, below in [("learning_rate", float("inf")), ("weight_decay", float("inf")), ("seed", 2**31)]:
            if getattr(self, name) is not None:
                require_range(name, getattr(self, name), below)
