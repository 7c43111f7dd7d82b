"""Finding out why the loss or the weights stopped being finite."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
import tensorflow as tf

from ...data.chunks import Chunk
from ...data.rows import Batch
from ...modules.variables import named_variables
from ..objective import Objective

_UNSAFE_OPS = "a log, a square root or a division that can meet 0 or a negative number"
_HUGE = 1e15


def explain_divergence(
    loss_sum: float, objective: Objective, initial: Mapping[str, np.ndarray], chunk: Chunk, step: int
) -> str:
    """Returns the message for a run that diverged at `step`, counted from 1, after starting from `initial` weights."""
    what = "The weights were no longer finite by" if math.isfinite(loss_sum) else f"The loss became {loss_sum} at"
    cause = _cause_before_training(objective, initial, chunk, step)
    return f"{what} step {step}; {cause or 'start a new run with a lower learning rate or with clipping'}."


def _cause_before_training(
    objective: Objective, initial: Mapping[str, np.ndarray], chunk: Chunk, step: int
) -> str | None:
    """Returns the cause and its fix, if the last batches fail with the `initial` weights too."""
    variables = named_variables(objective.model)
    shapes = {name: np.shape(value) for name, value in initial.items()}
    if shapes != {name: variable.shape for name, variable in variables.items()}:
        return None
    for name, value in initial.items():
        if variables[name].trainable and not np.isfinite(value).all():
            return f"the initial values of {name} are not finite, so check how the model sets them"
    present = {name: variable.read_value() for name, variable in variables.items()}
    try:
        # A gradient that is not finite shows in the next step's loss.
        for done in range(max(step - 2, chunk.first), step):
            for name, value in initial.items():
                variables[name].assign(value)
            indices = chunk.order[done % chunk.order.shape[0]].numpy()
            for row, cause in _non_finite_stages(objective, chunk.rows.take(indices), done):
                where = f"row {indices[row]}" if chunk.has_all_rows and row is not None else f"step {done + 1}'s batch"
                return f"even with the initial weights, {cause.format(where)}"
    finally:
        for name, variable in variables.items():
            variable.assign(present[name])
    return None


def _non_finite_stages(objective: Objective, batch: Batch, step: int) -> Iterator[tuple[int | None, str]]:
    """Yields what is not finite, earliest first: its row in the batch, and a message with `{}` for that row's name."""
    seed = objective.seed_of(step)
    trained = {name: each.variable for name, each in objective.trainable_variables().items()}
    with tf.GradientTape() as tape:
        outputs = objective.call_model(batch.inputs, True, seed)
        losses = objective.weighted_losses(batch, outputs, None, training=True)
    inputs = objective.encoded(batch.inputs, True, seed)
    if (failed := ~np.isfinite(losses)).any():
        row = int(failed.argmax())
        if not np.isfinite(largest := abs(_values_of(inputs, row)).max(initial=0)):
            yield row, f"encode gives {largest} for {{}}, so check it for {_UNSAFE_OPS}"
        elif largest > _HUGE:
            yield row, f"the inputs of {{}} overflow, as they reach {largest:.3g}, so scale them"
        # Minus infinity is how a model rules a class out.
        elif wrong := [value for value in _values_of(outputs, row) if not value < np.inf]:
            yield row, f"the model gives {wrong[0]} for {{}}, so check it for {_UNSAFE_OPS}"
        elif np.isinf(_values_of(outputs, row)).any():
            yield row, "the model gives -inf for {}, so check that it rules out no class that the loss gives weight to"
        else:
            yield row, f"the loss function gives {losses[row]} for {{}}, so check it for {_UNSAFE_OPS}"
    for name, gradient in tape.gradient(losses, trained).items():
        if gradient is not None and not np.isfinite(tf.convert_to_tensor(gradient)).all():
            fix = "check the model and the loss for a square root or a norm of 0, or a tf.where with an unsafe branch"
            yield None, f"the gradient of {name.replace('{', '{{').replace('}', '}}')} is not finite on {{}}, so {fix}"


def _values_of(tensors: object, row: int) -> np.ndarray:
    floats = [np.ravel(tensor[row]) for tensor in tf.nest.flatten(tensors) if tensor.dtype.is_floating]
    return np.concatenate([np.zeros(0), *floats], dtype=np.float64, casting="unsafe")
