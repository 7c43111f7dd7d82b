"""Where a Trainer's variables live and its steps run: one device, or the replicas of a `tf.distribute` strategy."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping

import tensorflow as tf

from ..errors import InputError, count_of
from ..modules.variables import replica_copies
from ..tf_internals import disable_packed_variables, is_packed, local_variables
from ..typing import Tensors
from .workers import Workers

_LET_IT_BUILD = "pass the model's class, or a function that builds it"
_TPU_STRATEGIES = (tf.distribute.TPUStrategy, tf.distribute.experimental.TPUStrategy)


class Devices:
    """The devices of a strategy, with the few operations that differ between one device and several replicas.

    Attributes:
      loop_device: holds the rows and runs the loop. It is the first device, or a TPU's host.
      replicas, local_replicas: how many there are on all workers, and on this one.
      is_replicated: whether steps run through `strategy.run`.
    """

    def __init__(self, strategy: tf.distribute.Strategy | None) -> None:
        self.strategy = strategy = _checked(strategy)
        self.workers, self.replicas = Workers(strategy), strategy.num_replicas_in_sync
        self.local_replicas = self.replicas // self.workers.count
        self.is_tpu = isinstance(strategy, _TPU_STRATEGIES)
        if self.is_tpu:
            disable_packed_variables(strategy)
        # One device needs no `strategy.run`, so its whole loop can be compiled.
        self.is_replicated = self.replicas > 1 or self.is_tpu
        first = _first_device(strategy)
        self.device_type = first.device_type
        self.loop_device = (first.replace(device_type="CPU", device_index=0) if self.is_tpu else first).to_string()
        self._aggregations: dict[object, tf.VariableAggregation] = {}

    def __str__(self) -> str:
        is_one_cpu = (self.device_type, self.replicas) == ("CPU", 1)
        name = "the CPU" if is_one_cpu else count_of(self.replicas, self.device_type)
        return name + (f" in {self.workers.count} workers" if self.workers.count > 1 else "")

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Returns a scope in which new variables are made on every replica."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.workers.reporting_lost_workers())
            if self.is_replicated:
                stack.enter_context(self.strategy.scope())
                stack.enter_context(tf.variable_creator_scope(self._create_mirrored))
            else:
                stack.enter_context(tf.device(self.loop_device))
                stack.enter_context(local_variables())
            yield

    def aggregation(self, variable: tf.Variable) -> tf.VariableAggregation:
        """Returns the aggregation that the model asked for when it made the variable."""
        return self._aggregations.get(variable.ref(), variable.aggregation)

    def refuse_misplaced(self, variables: Mapping[str, tf.Variable]) -> None:
        """Raises an `InputError` for a variable that was made outside this strategy's scope."""
        for name, variable in variables.items():
            owner = getattr(variable, "distribute_strategy", None)
            is_foreign = owner is not self.strategy and (self.is_replicated or len(replica_copies(variable)) > 1)
            if is_foreign or is_packed(variable):
                raise InputError(f"{name} was not made as the Trainer's strategy needs; {_LET_IT_BUILD}.")

    def refuse_unmergeable(self, assigned: Mapping[str, tf.Variable]) -> None:
        """Raises an `InputError` unless each replica can assign to its own copy of these, without waiting."""
        for name, variable in assigned.items():
            if variable.dtype == tf.string:
                raise InputError(
                    f"The model assigns text to {name}, which cannot be merged; use one device and accumulate=1."
                )
            if self.is_replicated and len(replica_copies(variable)) < self.local_replicas:
                raise InputError(f"The model assigns to {name}, which these replicas share; use a MirroredStrategy.")
            if self.is_replicated and variable.aggregation != tf.VariableAggregation.NONE:
                raise InputError(f"{name} has an aggregation, which only the Trainer can arrange; {_LET_IT_BUILD}.")

    def to_loop_device[Structure](self, tensors: Structure) -> Structure:
        """Returns the tensors on the `loop_device`, except text, which cannot leave the host."""
        if "CPU" in self.loop_device:
            return tensors
        with tf.device(self.loop_device):
            return tf.nest.map_structure(lambda t: t if t.dtype == tf.string else tf.identity(t), tensors)

    def on_first_replica[Result](self, mirrored: tf.Variable, function: Callable[[], Result]) -> Result:
        """Returns `function()`, called where each variable like `mirrored` stands for its first copy."""
        if not hasattr(mirrored, "values"):
            return function()
        once = functools.cache(function)
        mirrored.distribute_strategy.extended.update(mirrored, lambda _: once() and None, group=False)
        return once()

    def run[Result](
        self, function: Callable[..., Result], arguments: Callable[[int], tuple[Tensors, ...]]
    ) -> list[Result]:
        """Returns `function(*arguments(replica))` for each of this worker's replicas."""
        if not self.is_replicated:
            return [function(*arguments(0))]
        strategy = self.strategy
        each = strategy.experimental_distribute_values_from_function(lambda at: arguments(at.replica_id_in_sync_group))
        # A TPU would otherwise treat every shape as unknown.
        options = tf.distribute.RunOptions(experimental_enable_dynamic_batch_size=False)
        return list(strategy.experimental_local_results(strategy.run(function, each, options=options)))

    def all_reduce_and_update[Values, Result](
        self, mirrored: tf.Variable, function: Callable[[Values], Result], values: Values
    ) -> Result:
        """Inside `run`: sums `values` over the replicas, and calls `function` on that for each copy of the model."""
        if not self.is_replicated:
            return function(values)
        flat = tf.nest.flatten(values)
        groups = [[at for at, t in enumerate(flat) if t.dtype == kind] for kind in dict.fromkeys(t.dtype for t in flat)]

        def unpack_and_call(_: tf.Variable, *vectors: tf.Tensor) -> Result:
            parts: dict[int, tf.Tensor] = {}
            for group, vector in zip(groups, vectors, strict=True):
                pieces = tf.split(vector, [flat[at].shape.num_elements() for at in group])
                parts |= {at: tf.reshape(piece, flat[at].shape) for at, piece in zip(group, pieces, strict=True)}
            return function(tf.nest.pack_sequence_as(values, [parts[at] for at in range(len(flat))]))

        def merge(strategy: tf.distribute.Strategy, *vectors: tf.Tensor) -> Result:
            totals = [strategy.extended.reduce_to("SUM", vector, mirrored) for vector in vectors]
            return strategy.extended.update(mirrored, unpack_and_call, totals)

        # One vector for each type, because every all-reduce costs a round trip.
        vectors = [tf.concat([tf.reshape(flat[at], [-1]) for at in group], 0) for group in groups]
        return tf.distribute.get_replica_context().merge_call(merge, vectors)

    def _create_mirrored(self, create: Callable[..., tf.Variable], **options: object) -> tf.Variable:
        """Makes a variable without its aggregation, with which compiled code could not assign to it."""
        plain = {"aggregation": tf.VariableAggregation.NONE, "synchronization": tf.VariableSynchronization.ON_WRITE}
        is_state = options.get("synchronization") == tf.VariableSynchronization.ON_READ
        variable = create(**options | plain | ({"trainable": False} if is_state else {}))
        self._aggregations[variable.ref()] = options.get("aggregation") or tf.VariableAggregation.NONE
        return variable


def _checked(strategy: tf.distribute.Strategy | None) -> tf.distribute.Strategy:
    """Returns the strategy, or for None that of the enclosing scope."""
    strategy = tf.distribute.get_strategy() if strategy is None else strategy
    if not isinstance(strategy, tf.distribute.Strategy) and strategy is not tf.distribute.get_strategy():
        raise InputError(f"strategy must be a tf.distribute strategy, such as tfcore.strategy(), not {strategy!r}.")
    if isinstance(strategy, tf.distribute.ParameterServerStrategy):
        raise InputError(
            "Parameter servers train out of step, so no run could repeat; use MultiWorkerMirroredStrategy."
        )
    return strategy


def _first_device(strategy: tf.distribute.Strategy) -> tf.DeviceSpec:
    try:
        name = strategy.extended.worker_devices[0]
    except RuntimeError:  # The default strategy has none, and leaves it to TensorFlow.
        name = tf.identity(0.0).device
    spec = tf.DeviceSpec.from_string(name)
    if (spec.device_index or 0) >= len(tf.config.list_logical_devices(spec.device_type)):
        raise InputError(f"The strategy names {name}, which TensorFlow does not see; name another device.")
    return spec
