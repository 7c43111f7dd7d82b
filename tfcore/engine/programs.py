"""The traced loops and evaluations of one Trainer, kept for as long as the model stays as it was traced."""

import contextlib
from collections.abc import Iterator

import numpy as np

from ..errors import InputError
from .devices import Devices
from .evaluation import Evaluation
from .feeds import Block
from .loop import Loop
from .objective import Objective
from .rows import Rows
from .state import State
from .step import Method, Step
from .streams import located
from .variables import attributes, seeded

_MOST_SHAPES = 64


class Programs:
    def __init__(
        self,
        objective: Objective,
        method: Method,
        state: State,
        devices: Devices,
        mode: str,
        evaluation: type[Evaluation],
    ) -> None:
        self._objective, self._method, self._devices = objective, method, devices
        self._state, self._mode, self._make_evaluation = state, mode, evaluation
        # Whether the model's next call may make variables, and so must be seeded.
        self.makes_variables = True
        self._forget()

    def holds(self, loop: Loop) -> bool:
        """Whether `loop` is still of the model as it is."""
        return not self._are_stale() and loop in self._loops.values()

    def _are_stale(self) -> bool:
        """A trace holds on to the layers and the Python values that it saw, such as a flag that freezes a layer."""
        return self._mode != "eager" and attributes(self._objective.model) != self._traced_attributes

    def loop(self, sample: Rows, block: Block) -> Loop:
        """For blocks shaped like this one, of rows like `sample`."""
        with self._current():
            self._try_out(sample)
            if block.shapes not in self._loops or self._mode == "eager":
                self._loops[block.shapes] = self._make_loop(sample, block, self._mode)
            self._other_shapes = 0
            return self._loops[block.shapes]

    def stream_loop(self, block: Block, batches_before: int) -> Loop:
        """Checks the block's rows. A batch of another shape than the first, such as a short one, has its own loop."""
        rows = block.unchecked
        assert rows is not None
        with located(batches_before):
            self._check(rows)
        if block.shapes not in self._loops:
            self._other_shapes += 1
            if self._other_shapes > _MOST_SHAPES:
                raise InputError(f"The dataset's batches have over {_MOST_SHAPES} shapes; pad them to fewer.")
            # Few steps have such a shape, and they would not repay a compilation.
            mode = "graph" if self._mode == "auto" and not self._devices.is_tpu else self._mode
            with self._current():
                self._loops[block.shapes] = self._make_loop(rows, block, mode)
        return self._loops[block.shapes]

    @contextlib.contextmanager
    def evaluation(self, sample: Rows) -> Iterator[Evaluation]:
        with self._current():
            self.tried(sample)
            self._state.finish_restoring()
            with self._devices.workers.watched(), self._devices.holding():
                yield self._evaluation

    def tried(self, rows: Rows) -> Rows:
        if not self._objective.has_tried(rows):
            self._try_out(rows)
        return rows

    @contextlib.contextmanager
    def _current(self) -> Iterator[None]:
        if self._are_stale():
            self._forget()
        yield
        # Taken again, because a model may count its own calls.
        self._traced_attributes = attributes(self._objective.model)

    def _forget(self) -> None:
        self._loops: dict[str, Loop] = {}
        self._tried_bounds: dict[str, np.ndarray] = {}
        self._other_shapes = 0
        lanes = self._state.lanes.size
        self._evaluation = self._make_evaluation(self._objective, self._devices, lanes, eager=self._mode == "eager")
        self._objective.forget_trials()
        self._traced_attributes = attributes(self._objective.model)

    def _make_loop(self, sample: Rows, block: Block, mode: str) -> Loop:
        zeros = self._objective.zero_sums(sample)
        step = Step(self._objective, self._method, self._state, zeros, on_cpu=self._devices.kind == "CPU")
        self._devices.refuse_misplaced(step.variables)
        return Loop(step, self._devices, block, mode)

    def _check(self, rows: Rows) -> None:
        """Only rows that go beyond all the earlier ones can hold a new index that is out of range."""
        tried = self._tried_bounds.get(rows.layout)
        if tried is None or (rows.bounds > tried).any():
            with self._current():
                self._try_out(rows)
            self._tried_bounds[rows.layout] = rows.bounds if tried is None else np.maximum(tried, rows.bounds)
        else:
            self._objective.check_labels(rows, self._objective.sample_outputs(rows))

    def _try_out(self, rows: Rows) -> None:
        with seeded(self._objective.seed) if self.makes_variables else contextlib.nullcontext(), self._devices.scope():
            self._objective.try_out(rows)
        self._state.complete()
        self.makes_variables = False
