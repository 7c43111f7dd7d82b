"""The calls that a Trainer makes to whatever saves it. `Run` implements them."""

import contextlib
from typing import Protocol

from ..data.chunks import BatchSource
from .loop import Loop


class Checkpointer(Protocol):
    """Saves a Trainer as it trains."""

    def before_training(self, source: BatchSource, steps: int, loop: Loop) -> None:
        """Called once the loop is compiled for a run of `steps`, and again if it has to be compiled anew."""

    def around_call(self, step: int, steps: int) -> contextlib.AbstractContextManager[int]:
        """Encloses each call of the compiled loop, and gives the latest step at which that call may stop."""

    def after_training(self) -> None:
        """Called after the last step, once the caller's loop body has run."""

    def had_reached(self, steps: int) -> bool:
        """Whether a resumed run had finished training to this total before."""
