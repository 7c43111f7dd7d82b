"""The traced loops and evaluations of one Trainer, kept for as long as the user's code would trace the same."""

import contextlib
import functools
import traceback
from collections.abc import Iterator

from ...data.array_source import Block
from ...data.dataset_reader import located
from ...data.rows import Rows
from ...distribute.devices import Devices
from ...errors import InputError
from ...graphs.tracing import written_variables
from ...modules.snapshot import Snapshot
from ...modules.variables import named_variables, seeded
from ..evaluation import Evaluation
from ..loop import Loop
from ..objective import Objective
from ..state import State
from ..state_merging import Merge, merge_rule
from ..step import Method, Step
from .independence import mixes_rows
from .row_checks import RowChecks
from .user_graph import ROWS, Inspection, run_user_code

_MAX_SHAPES = 64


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
        self._objective, self._devices = objective, devices
        self._state, self._mode, self._make_evaluation = state, mode, evaluation
        # Whether the model's next call may make variables, and so must be seeded.
        self.makes_variables = True
        # A few rows of each layout that has been tried.
        self._samples: dict[str, Rows] = {}
        self.use(method)

    def use(self, method: Method) -> None:
        self._method = method
        self._forget()
        self._values, self._variables = self._snapshot(), self._variable_ids()

    def is_current(self, loop: Loop) -> bool:
        """Whether the user's code would still trace to `loop`."""
        self._refresh()
        return loop in self._loops.values()

    def loop(self, sample: Rows, block: Block) -> Loop:
        """For blocks shaped like this one, of rows like `sample`."""
        with self._current():
            self._check(sample, training=True)
            if block.shapes not in self._loops or self._mode == "eager":
                self._loops[block.shapes] = self._make_loop(sample, block, self._mode)
            self._other_shapes = 0
            return self._loops[block.shapes]

    def stream_loop(self, block: Block, batches_before: int) -> Loop:
        """Checks the block's rows. A batch of another shape than the first, such as a short one, has its own loop."""
        rows = block.unchecked
        assert rows is not None
        is_new = block.shapes not in self._loops
        with self._current() if is_new else contextlib.nullcontext():
            with located(batches_before):
                self._check(rows, training=True)
            if is_new:
                self._other_shapes += 1
                if self._other_shapes > _MAX_SHAPES:
                    raise InputError(f"The dataset's batches have over {_MAX_SHAPES} shapes; pad them to fewer.")
                # Few steps have such a shape, and they would not repay a compilation.
                mode = "graph" if self._mode == "auto" and not self._devices.is_tpu else self._mode
                self._loops[block.shapes] = self._make_loop(rows, block, mode)
        return self._loops[block.shapes]

    @contextlib.contextmanager
    def evaluation(self, sample: Rows) -> Iterator[Evaluation]:
        with self._current():
            self.checked(sample)
            self._state.finish_restoring()
            with self._devices.workers.watched(), self._devices.holding():
                yield self._evaluation

    def checked(self, rows: Rows) -> Rows:
        """For an evaluation."""
        self._check(rows, training=False)
        return rows

    def digests(self, layout: str) -> dict[str, str]:
        """Of the user's code as it is now, on training rows of that layout. Empty if it cannot be traced."""
        with self._current():
            inspection = self._inspection(self._samples[layout], training=True)
            return inspection.digests(self._state.variables()) if inspection else {}

    @contextlib.contextmanager
    def _current(self) -> Iterator[None]:
        self._refresh()
        yield
        # Taken again, because a model may count its own calls.
        self._remember_values()

    def _refresh(self) -> None:
        """A trace holds on to the Python values that it saw. A change to one costs a compilation only if it matters."""
        if (now := self._snapshot()) == self._values:
            return
        now.clear_tf_functions()
        is_same = self._variable_ids() == self._variables and all(
            old and old.is_same(self._inspect(self._tried(self._samples[layout]), training))
            for (layout, training), old in self._inspections.items()
        )
        if not is_same:
            self._forget()
        self._remember_values()

    def _snapshot(self) -> Snapshot:
        return Snapshot(*self._objective.user_code(), self._method.optimizer.schedule.rate)

    def _remember_values(self) -> None:
        if (now := self._snapshot()) != self._values:
            self._values, self._variables = now, self._variable_ids()

    def _variable_ids(self) -> tuple[dict[str, int], list[str]]:
        model = self._objective.model
        return {name: id(own) for name, own in named_variables(model).items()}, list(
            self._objective.trained_variables()
        )

    def _forget(self) -> None:
        self._loops: dict[str, Loop] = {}
        # By layout, and whether they are for training.
        self._inspections: dict[tuple[str, bool], Inspection | None] = {}
        self._row_checks: dict[tuple[str, bool], RowChecks] = {}
        self._mixing: dict[str, bool] = {}
        self._other_shapes = 0
        lanes, eager = self._state.lanes.size, self._mode == "eager"
        self._evaluation = self._make_evaluation(self._objective, self._devices, lanes, eager, self._mixes_rows)
        self._objective.forget_trials()

    def _make_loop(self, sample: Rows, block: Block, mode: str) -> Loop:
        step = Step(self._objective, self._method, self._state, self._objective.zero_sums(sample))
        self._devices.refuse_misplaced(step.variables)
        is_split = self._method.accumulate > 1 or self._devices.is_replicated
        return Loop(step, self._devices, block, mode, self._merges(sample) if is_split else None)

    def _merges(self, sample: Rows) -> dict[str, Merge]:
        state = {n: v for n, v in self._state.variables().items() if n.startswith("model/") and not v.trainable}
        small = self._inspection(sample, training=True)
        written = written_variables(small.function, state) if small else state
        self._devices.refuse_unmergeable(written)
        large = self._inspect(sample, True, 2 * ROWS) if small and written else None
        aggregation = self._devices.aggregation
        return {name: merge_rule(name, own, aggregation(own), small, large) for name, own in written.items()}

    def _check(self, rows: Rows, training: bool) -> None:
        objective, key = self._objective, (rows.layout, training)
        inspection = self._inspection(rows, training)
        if rows.has_labels:
            objective.check_labels(rows, objective.sample_outputs(rows))
        if inspection:
            if key not in self._row_checks:
                # An evaluation runs as a plain graph, whose kernels check their own indices.
                retrace = functools.partial(self._inspect, rows, training)
                self._row_checks[key] = RowChecks(inspection, retrace, self._state.lanes.size, with_indices=training)
            self._row_checks[key].check(rows, objective.model)

    def _mixes_rows(self, rows: Rows) -> bool:
        if rows.layout in self._mixing:
            return self._mixing[rows.layout]
        inspection = self._inspection(rows, training=False)
        run = inspection.function if inspection else functools.partial(run_user_code, self._objective, None)
        mixes = mixes_rows(run, self._objective.model, rows, self._state.lanes.size)
        # Weights that start at zero can hide it, and so can data of a few rows.
        if mixes or (self._state.counter.value() > 0 and len(rows) >= ROWS):
            self._mixing[rows.layout] = mixes
        return mixes

    def _inspection(self, rows: Rows, training: bool) -> Inspection | None:
        """None for code that is being debugged, which may call .numpy() and so be impossible to trace."""
        key = rows.layout, training
        if not self._objective.has_tried(rows):
            self._tried(rows)
        if key not in self._inspections:
            try:
                inspection: Inspection | None = self._inspect(rows, training)
            except Exception as error:
                if self._mode != "eager" or isinstance(error, InputError):
                    raise
                inspection = None
            if inspection:
                inspection.refuse_mistakes()
            self._inspections[key] = inspection
        return self._inspections[key]

    def _inspect(self, rows: Rows, training: bool, size: int = ROWS) -> Inspection:
        specs = rows.host.specs(size * self._state.lanes.size)
        schedule = self._method.optimizer.schedule if training else None
        try:
            return self._devices.on_first(self._state.counter, lambda: Inspection(self._objective, specs, schedule))
        except NotImplementedError as error:
            if not self._devices.is_replicated:
                raise
            fault = traceback.extract_tb(error.__traceback__)[-1].name
            raise InputError(f"Mirrored variables lack {fault}; use assign or scatter_add in the model.") from error

    def _tried(self, rows: Rows) -> Rows:
        with seeded(self._objective.seed) if self.makes_variables else contextlib.nullcontext(), self._devices.scope():
            self._objective.try_out(rows)
        self._state.complete()
        self.makes_variables = False
        self._samples[rows.layout] = rows.sample(ROWS)
        return rows
