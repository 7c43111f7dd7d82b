"""The user's own code, traced apart from the training loop so that its graph can be checked and compared."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from ...data.rows import Batch
from ...graphs import fingerprint
from ...graphs.rewriting import inlined, origin
from ...graphs.tracing import nodes, trace, writes_in
from ...losses import wrapped_losses
from ...schedules import Schedule
from ..objective import Objective
from .mistakes import refuse_broadcast, refuse_probabilities

# A prime, so that the axis of rows is seldom as long as another.
ROWS = 13


class Results(NamedTuple):
    """`sums` are of the user's own metrics. `updates` are the results of the user's schedule and constraints."""

    outputs: Any
    losses: Any
    sums: Any
    updates: Any


class Inspection:
    """The model, the loss and the user's metrics as one graph, with every `tf.function` inlined.

    Args:
      specs: of a batch.
      schedule: the learning rate's, to trace them as in training; or None, as in an evaluation.

    Attributes:
      function: from `(batch, counted, seed)` to `Results`.
      batch, results: those, as tensors of its `graph`.
    """

    def __init__(self, objective: Objective, specs: Batch, schedule: Schedule | None) -> None:
        self._objective = objective
        self._digests: dict[str, str] | None = None
        signature = specs, tf.TensorSpec([specs.size], tf.bool), tf.TensorSpec([2], tf.int64)
        self.function = inlined(trace(lambda *inputs: run_user_code(objective, schedule, *inputs), *signature))
        self.graph, self.results = self.function.graph, self.function.structured_outputs
        arguments = self.graph.inputs[: len(tf.nest.flatten(signature))]
        self.batch, self._counted, _ = tf.nest.pack_sequence_as(signature, arguments)

    def refuse_mistakes(self) -> None:
        objective, outputs = self._objective, tf.nest.map_structure(origin, self.results.outputs)
        if not tf.nest.flatten(self.batch.labels):
            return
        if objective.loss.takes_logits:
            refuse_probabilities(outputs, "the cross-entropy")
        for loss, _, logits in wrapped_losses(self.graph):
            if loss.takes_logits:
                refuse_probabilities(logits, "the cross-entropy")
        for name, metric in objective.metrics.items():
            if metric.needs_logits(outputs):
                refuse_probabilities(outputs, f"the metric {name}", "pass it from_logits=False")
        sources = {"labels": self.batch.labels, "outputs": outputs, "weights": (self.batch.weights, self._counted)}
        refuse_broadcast(self.graph, sources, self.batch.size)

    def digests(self, variables: Mapping[str, tf.Variable]) -> dict[str, str]:
        """Of the user's code that shapes the weights. A built-in loss or schedule is known by its name instead."""
        if self._digests is None:
            self._digests = self._make_digests(variables)
        return self._digests

    def _make_digests(self, variables: Mapping[str, tf.Variable]) -> dict[str, str]:
        results, is_custom = self.results, self._objective.loss.name == "custom"
        parts = {"model": results.outputs, "loss": results.losses if is_custom else ()}
        return fingerprint.digests(
            self.function, variables, parts | {"update": (results.updates, writes_in(self.graph))}
        )

    def is_same(self, other: "Inspection") -> bool:
        """Whether the two are sure to compute the same, gradients included, from the same variables and tensors."""
        return self._identity is not None and self._identity == other._identity

    @functools.cached_property
    def _identity(self) -> tuple[Any, ...] | None:
        graph = self.graph.as_graph_def()
        # The graph does not hold the Python inside a py_function or a custom gradient.
        if any("PyFunc" in node.op or "_gradient_op_type" in node.attr for node in nodes(graph)):
            return None
        program = fingerprint.program_digest(self.function.function_def, graph.library.function)
        return program, *map(id, self.function.captured_inputs)


def run_user_code(
    objective: Objective, schedule: Schedule | None, batch: Batch, counted: tf.Tensor, seed: tf.Tensor
) -> Results:
    """As in training if there is a `schedule`, and otherwise as in an evaluation."""
    training = schedule is not None
    outputs = objective.call_model(batch.inputs, training, seed)
    if not tf.nest.flatten(batch.labels):
        return Results(outputs, (), (), ())
    losses = objective.call_loss(batch.labels, outputs, training)
    own = [metric for metric in objective.metrics.values() if not metric.is_built_in]
    weights = objective.weights(batch, counted) if own and batch.is_weighted else None
    sums = [metric.batch_sums(batch.labels, outputs, counted, weights) for metric in own]
    return Results(outputs, losses, sums, _updates(objective, schedule, seed) if schedule else ())


def _updates(objective: Objective, schedule: Schedule, seed: tf.Tensor) -> list[tf.Tensor]:
    trained = objective.trained_variables().values()
    updates = [own.constraint(own.variable.read_value()) for own in trained if own.constraint]
    updates += [own.regularizer(own.variable) for own in trained if own.regularizer]
    if schedule.name == "custom":
        updates.append(schedule(*tf.unstack(tf.cast(seed, tf.float32))))
    return [tf.convert_to_tensor(update) for update in updates]
