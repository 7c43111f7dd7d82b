"""The traced loops and evaluations of one Trainer, kept for as long as the model stays as it was traced."""

import contextlib
from collections.abc import Iterator

from .evaluation import Evaluation
from .loop import Loop
from .objective import Objective
from .optimizers import Optimizer
from .rows import Rows
from .state import State
from .step import Step
from .variables import attributes, seeded


class Programs:
    def __init__(
        self,
        objective: Objective,
        optimizer: Optimizer,
        reduction: str,
        state: State,
        mode: str,
        evaluation: type[Evaluation],
    ) -> None:
        self._objective, self._optimizer, self._reduction = objective, optimizer, reduction
        self._state, self._mode, self._make_evaluation = state, mode, evaluation
        # Whether the model's next call may make variables, and so must be seeded.
        self.makes_variables = True
        self._forget()

    def are_stale(self) -> bool:
        """A trace holds on to the layers and the Python values that it saw, such as a flag that freezes a layer."""
        return self._mode != "eager" and attributes(self._objective.model) != self._traced_attributes

    def loop(self, rows: Rows, batch_size: int) -> Loop:
        with self._current():
            self._try_out(rows)
            key = (rows.layout, len(rows), batch_size)
            if key not in self._loops or self._mode == "eager":
                step = Step(self._objective, self._optimizer, self._reduction, self._state)
                zeros = self._objective.zero_sums(rows)
                self._loops[key] = Loop(step, self._state.counter, rows, batch_size, zeros, self._mode)
            self._loops[key].compile(rows)
            return self._loops[key]

    @contextlib.contextmanager
    def evaluation(self, rows: Rows) -> Iterator[Evaluation]:
        with self._current():
            if not self._objective.has_tried(rows):
                self._try_out(rows)
            self._state.finish_restoring()
            yield self._evaluation

    @contextlib.contextmanager
    def _current(self) -> Iterator[None]:
        if self.are_stale():
            self._forget()
        yield
        # Taken again, because a model may count its own calls.
        self._traced_attributes = attributes(self._objective.model)

    def _forget(self) -> None:
        self._loops: dict[tuple[str, int, int], Loop] = {}
        self._evaluation = self._make_evaluation(self._objective, eager=self._mode == "eager")
        self._objective.forget_trials()
        self._traced_attributes = attributes(self._objective.model)

    def _try_out(self, rows: Rows) -> None:
        with seeded(self._objective.seed) if self.makes_variables else contextlib.nullcontext():
            self._objective.try_out(rows)
        self.makes_variables = False
