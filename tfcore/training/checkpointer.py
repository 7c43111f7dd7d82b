"""One call of `Trainer.train`: what it trains on, how far, and where it pauses."""

import contextlib
import dataclasses
import weakref
from typing import Protocol

from ..data.array_source import RowsFeed
from ..data.dataset_source import StreamFeed
from ..data.steps import next_multiple
from .loop import Loop


class Keeper(Protocol):
    """What a Trainer needs from the run directory that keeps it."""

    checkpoint_every: int | None

    def before_training(self, plan: "Plan", loop: Loop) -> None: ...

    def calling(self, step: int) -> contextlib.AbstractContextManager[bool]:
        """Encloses each call of the loop. It gives True if that call is to take a single step."""

    def after_training(self) -> None: ...

    def had_reached(self, steps: int) -> bool:
        """Whether a resumed run had finished training to this total before."""


@dataclasses.dataclass
class Plan:
    feed: RowsFeed | StreamFeed
    steps: int
    intervals: list[int]
    keeper: Keeper | None
    # Warns if the plan is dropped without being started.
    reminder: weakref.finalize | None = None

    def next_report(self, step: int) -> int:
        return min([self.steps, *(next_multiple(step, interval) for interval in self.intervals)])

    def next_checkpoint(self, step: int) -> int:
        every = self.keeper and self.keeper.checkpoint_every
        return next_multiple(step, every) if every else self.steps
