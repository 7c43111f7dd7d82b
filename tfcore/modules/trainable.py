"""Which of a model's variables are trained, and the constraints and penalties that come with them."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from ..errors import InputError
from .variables import keras_objects, keras_variables, named_variables


class Trainable(NamedTuple):
    """A variable that is trained, with its `tf.Variable` constraint and its Keras regularizer, if any."""

    variable: tf.Variable
    constraint: Callable[[tf.Tensor], tf.Tensor] | None
    regularizer: Callable[[tf.Variable], tf.Tensor] | None


def trainable_variables(model: tf.Module) -> dict[str, Trainable]:
    """Returns them by attribute path, without frozen Keras weights or any that a module's own property leaves out."""
    weights = {id(weight.value): weight for weight in keras_variables(model).values()}
    keras_values, frozen = {id(weight): weight.value for weight in weights.values()}, set()
    for module in (model, *model.submodules):
        if type(module).trainable_variables is not tf.Module.trainable_variables:
            held = {id(variable) for variable in tf.Module.trainable_variables.fget(module)}
            # Sonnet's property raises an error if there are none.
            frozen |= held and held - {id(keras_values.get(id(each), each)) for each in module.trainable_variables}
    found = {}
    for name, variable in named_variables(model).items():
        weight = weights.get(id(variable), variable)
        if variable.trainable and weight.trainable and id(variable) not in frozen:
            found[name] = Trainable(variable, weight.constraint, getattr(weight, "regularizer", None))
    return found


def refuse_keras_losses(model: tf.Module) -> None:
    """Raises an `InputError` if the model's last call added to a Keras layer's `losses`."""
    for path, layer in keras_objects(model).items():
        penalties = [weight for weight in getattr(layer, "trainable_weights", ()) if weight.regularizer]
        if len(getattr(layer, "losses", ())) > len(penalties):
            raise InputError(
                f"The Keras layer {path} has an activity_regularizer or calls add_loss, which training would ignore; "
                "return that value from the model and add it in your own loss."
            )
