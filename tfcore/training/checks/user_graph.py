"""The user's own code, traced apart from the training loop so that its graph can be checked and compared."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import tensorflow as tf

from ...data.rows import Batch
from ...graphs import fingerprint
from ...graphs.analysis import assignments, nodes, skip_identities
from ...graphs.rewriting import inlined
from ...graphs.tracing import trace
from ...losses import wrapped_losses
from ...schedules import Schedule
from ...tf_internals import has_custom_gradient
from ...typing import Tensors
from ..objective import Objective
from .mistakes import refuse_broadcast, refuse_probabilities

# The size of the batch that the checks use. A prime, so that the axis of rows is seldom as long as another.
PROBE_ROWS = 13


class UserResults(NamedTuple):
    """What the user's code computes from a batch."""

    outputs: Tensors
    losses: Tensors
    sums: Tensors  # Of the metrics that are not built in.
    updates: Tensors  # The results of the user's schedule, constraints and regularizers.


class UserGraph:
    """The model, the loss and the user's metrics as one graph, with every `tf.function` inlined.

    Args:
      specs: of a batch.
      schedule: the learning rate's, to trace them as in training; or None, as in an evaluation.

    Attributes:
      function: from `(batch, mask, seed)` to `UserResults`.
      batch, results: those, as tensors of its `graph`.
    """

    def __init__(self, objective: Objective, specs: Batch, schedule: Schedule | None) -> None:
        self._objective = objective
        self._digests: dict[str, str] | None = None
        signature = specs, tf.TensorSpec([specs.size], tf.bool), tf.TensorSpec([2], tf.int64)
        self.function = inlined(trace(lambda *inputs: run_user_code(objective, schedule, *inputs), *signature))
        self.graph, self.results = self.function.graph, self.function.structured_outputs
        arguments = self.graph.inputs[: len(tf.nest.flatten(signature))]
        self.batch, self._mask, _ = tf.nest.pack_sequence_as(signature, arguments)

    def refuse_mistakes(self) -> None:
        objective, outputs = self._objective, tf.nest.map_structure(skip_identities, self.results.outputs)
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
        sources = {"labels": self.batch.labels, "outputs": outputs, "weights": (self.batch.weights, self._mask)}
        refuse_broadcast(self.graph, sources, self.batch.size)

    def digests(self, variables: Mapping[str, tf.Variable]) -> dict[str, str]:
        """Returns digests of the user's code that decides the weights. Built-in losses and schedules have names."""
        if self._digests is None:
            self._digests = self._make_digests(variables)
        return self._digests

    def _make_digests(self, variables: Mapping[str, tf.Variable]) -> dict[str, str]:
        results, is_custom = self.results, self._objective.loss.name == "custom"
        parts = {"model": results.outputs, "loss": results.losses if is_custom else ()}
        parts["update"] = results.updates, assignments(self.graph)
        return fingerprint.digests(self.function, variables, parts)

    def is_same(self, other: "UserGraph") -> bool:
        """Whether the two are sure to compute the same, gradients included, from the same variables and tensors."""
        return self.identity is not None and self.identity == other.identity

    @functools.cached_property
    def identity(self) -> tuple[str | int, ...] | None:
        # The graph does not hold the Python inside a py_function or a custom gradient.
        if any("PyFunc" in node.op or has_custom_gradient(node) for node in nodes(self.graph.as_graph_def())):
            return None
        return fingerprint.program_digest(self.function), *map(id, self.function.captured_inputs)


def run_user_code(
    objective: Objective, schedule: Schedule | None, batch: Batch, mask: tf.Tensor, seed: tf.Tensor
) -> UserResults:
    """Runs all the user's code on a batch: as in training if there is a `schedule`, or else as in an evaluation."""
    training = schedule is not None
    outputs = objective.call_model(batch.inputs, training, seed)
    if not tf.nest.flatten(batch.labels):
        return UserResults(outputs, (), (), ())
    losses = objective.call_loss(batch.labels, outputs, training)
    custom = [metric for metric in objective.metrics.values() if not metric.is_built_in]
    weights = objective.masked_weights(batch, mask) if custom and batch.is_weighted else None
    sums = [metric.batch_sums(batch.labels, outputs, mask, weights) for metric in custom]
    return UserResults(outputs, losses, sums, _updates(objective, schedule, seed) if schedule else ())


def _updates(objective: Objective, schedule: Schedule, seed: tf.Tensor) -> list[tf.Tensor]:
    trainable = objective.trainable_variables().values()
    updates = [each.constraint(each.variable.read_value()) for each in trainable if each.constraint]
    updates += [each.regularizer(each.variable) for each in trainable if each.regularizer]
    if schedule.name == "custom":
        updates.append(schedule(*tf.unstack(tf.cast(seed, tf.float32))))
    return [tf.convert_to_tensor(update) for update in updates]
