"""The one entry to these checks, which keeps their results for as long as the user's code would trace the same."""

import contextlib
import functools
import traceback

from ...backends.choice import BackendChoice
from ...data.rows import Rows
from ...distribute.devices import Devices
from ...errors import InputError
from ...graphs.analysis import assigned_variables
from ...modules.snapshot import Snapshot
from ...modules.variables import named_variables, seeded
from ...schedules import Schedule
from ..objective import Objective
from ..sharded_step import MergeRule
from ..state import TrainState
from .merge_rules import merge_rule
from .row_checks import RowChecks, mixes_rows
from .user_graph import PROBE_ROWS, UserGraph, run_user_code


class CodeChecker:
    """Checks the user's model, loss and metrics against data, and notices when their Python values change.

    Attributes:
      may_create_variables: whether the model's next call may make variables, and so must be seeded.
    """

    def __init__(
        self, objective: Objective, schedule: Schedule, state: TrainState, devices: Devices, backends: BackendChoice
    ) -> None:
        self._objective, self._state, self._devices, self._backends = objective, state, devices, backends
        self.may_create_variables = True
        # A few rows of each layout that has been checked.
        self._samples: dict[str, Rows] = {}
        self.start_over(schedule)

    def start_over(self, schedule: Schedule) -> None:
        """Forgets every result, for an optimizer with this schedule."""
        self._schedule = schedule
        self._forget()
        self._values, self._variables = self._snapshot(), self._variable_ids()

    def check(self, rows: Rows, training: bool) -> Rows:
        """Returns the rows, or raises an `InputError` if the user's code would give wrong results on them."""
        objective, key = self._objective, (rows.layout, training)
        graph = self._graph(rows, training)
        if rows.has_labels:
            objective.check_labels(rows, objective.dry_runs[rows.layout].outputs)
        if graph:
            if key not in self._row_checks:
                # An evaluation runs as a plain graph, whose kernels check their own indices.
                retrace = functools.partial(self._trace, rows, training)
                self._row_checks[key] = RowChecks(graph, retrace, objective.sub_batches, with_indices=training)
            self._row_checks[key].check(rows, objective.model)
        return rows

    def code_has_changed(self) -> bool:
        """Whether a Python value has changed in a way that alters the traced ops. If so, forgets every result."""
        if (now := self._snapshot()) == self._values:
            return False
        now.clear_tf_functions()
        is_same = self._variable_ids() == self._variables and all(
            old and old.is_same(self._trace(self._dry_run(self._samples[layout]), training))
            for (layout, training), old in self._graphs.items()
        )
        if not is_same:
            self._forget()
        self.remember_values()
        return not is_same

    def remember_values(self) -> None:
        """Takes the Python values as they are now for those that the traces saw."""
        if (now := self._snapshot()) != self._values:
            self._values, self._variables = now, self._variable_ids()

    def digests(self, layout: str) -> dict[str, str]:
        """Returns `UserGraph.digests` for training rows of that layout, or nothing if the code cannot be traced."""
        graph = self._graph(self._samples[layout], training=True)
        return graph.digests(self._state.variables()) if graph else {}

    def merge_rules(self, rows: Rows) -> dict[str, MergeRule]:
        """Returns how to merge, over the shards of a batch, each variable that the model assigns to."""
        variables = self._state.variables().items()
        model_state = {name: each for name, each in variables if name.startswith("model/") and not each.trainable}
        small = self._graph(rows, training=True)
        assigned = assigned_variables(small.function, model_state) if small else model_state
        self._devices.refuse_unmergeable(assigned)
        large = self._trace(rows, True, 2 * PROBE_ROWS) if small and assigned else None
        aggregation = self._devices.aggregation
        return {name: merge_rule(name, each, aggregation(each), small, large) for name, each in assigned.items()}

    def mixes_rows(self, rows: Rows) -> bool:
        """Whether, outside training, a row's output, loss or metric depends on the other rows of its batch."""
        if rows.layout in self._mixes_rows:
            return self._mixes_rows[rows.layout]
        graph = self._graph(rows, training=False)
        run = graph.function if graph else functools.partial(run_user_code, self._objective, None)
        mixes = mixes_rows(run, self._objective.model, rows, self._objective.sub_batches)
        # A "no" is kept only later, since weights that start at zero can hide it, and so can data of a few rows.
        if mixes or (self._state.counter.value() > 0 and len(rows) >= PROBE_ROWS):
            self._mixes_rows[rows.layout] = mixes
        return mixes

    def _forget(self) -> None:
        # By layout, and by whether they are for training.
        self._graphs: dict[tuple[str, bool], UserGraph | None] = {}
        self._row_checks: dict[tuple[str, bool], RowChecks] = {}
        self._mixes_rows: dict[str, bool] = {}
        self._objective.dry_runs.clear()

    def _snapshot(self) -> Snapshot:
        return Snapshot(*self._objective.user_code(), self._schedule.rate)

    def _variable_ids(self) -> tuple[dict[str, int], list[str]]:
        ids = {name: id(variable) for name, variable in named_variables(self._objective.model).items()}
        return ids, list(self._objective.trainable_variables())

    def _graph(self, rows: Rows, training: bool) -> UserGraph | None:
        """Returns None for code that is being debugged and cannot be traced."""
        key = rows.layout, training
        if rows.layout not in self._objective.dry_runs:
            self._dry_run(rows)
        if key not in self._graphs:
            graph = self._backends.try_tracing(lambda: self._trace(rows, training))
            if graph:
                graph.refuse_mistakes()
            self._graphs[key] = graph
        return self._graphs[key]

    def _trace(self, rows: Rows, training: bool, batch_size: int = PROBE_ROWS) -> UserGraph:
        specs = rows.arrays.specs(batch_size * self._objective.sub_batches)
        trace = functools.partial(UserGraph, self._objective, specs, self._schedule if training else None)
        try:
            return self._devices.on_first_replica(self._state.counter, trace)
        except NotImplementedError as error:
            if not self._devices.is_replicated:
                raise
            method = traceback.extract_tb(error.__traceback__)[-1].name
            raise InputError(f"Mirrored variables lack {method}; use assign or scatter_add in the model.") from error

    def _dry_run(self, rows: Rows) -> Rows:
        seeding = seeded(self._objective.seed) if self.may_create_variables else contextlib.nullcontext()
        with seeding, self._devices.scope():
            self._objective.dry_run(rows)
        self._state.create_slots_together()
        self.may_create_variables = False
        self._samples[rows.layout] = rows.sample(PROBE_ROWS)
        return rows
