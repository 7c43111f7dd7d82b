"""A model's variables: making them repeatably, naming them, telling which are trained, and setting them."""

import contextlib
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import tensorflow as tf

from ..errors import InputError
from ..tf_internals import module_leaves, temporary_seed

if TYPE_CHECKING:
    import keras

# A module, or a class or function that builds one.
type ModelSource = tf.Module | Callable[[], tf.Module]


def build_model(model: ModelSource, seed: int) -> tf.Module:
    """Returns the module, and builds it under `seed` unless it is built already."""
    if not isinstance(model, tf.Module) and callable(model):
        with seeded(seed):
            model = model()
    if not isinstance(model, tf.Module) or not callable(model):
        raise InputError(f"The model must be a tf.Module with a __call__ method, not {type(model).__name__}.")
    return model


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds every global generator that an initializer might use, and puts each back afterwards."""
    numpy_state, python_state = np.random.get_state(), random.getstate()
    np.random.seed(seed)
    random.seed(seed)
    try:
        with temporary_seed(seed):
            yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


def replica_copies(variable: tf.Variable) -> tuple[tf.Variable, ...]:
    """Returns the variable's copy on each of this process's replicas, or just the variable if it is not mirrored."""
    strategy = getattr(variable, "distribute_strategy", None)
    own = strategy.experimental_local_results(variable) if strategy else (variable,)
    # A CentralStorageStrategy wraps its one variable.
    return tuple(copy.get() if hasattr(copy, "get") else copy for copy in own)


def named_variables(module: tf.Module) -> dict[str, tf.Variable]:
    """Returns each variable once, under the first attribute path that leads to it, such as `layers/0/w`."""
    found: dict[int, tuple[str, tf.Variable]] = {}
    of_keras = {path: weight.value for path, weight in keras_variables(module).items()}
    for path, variable in (leaves(module, tf.Variable) | of_keras).items():
        found.setdefault(id(variable), (path, variable))
    return dict(found.values())


def leaves[Kind](module: tf.Module, kinds: type[Kind] | tuple[type[Kind], ...]) -> dict[str, Kind]:
    """Returns the objects of those types in the module and its submodules, by attribute path."""
    return {path: leaf for path, leaf in module_leaves(module).items() if isinstance(leaf, kinds)}


def keras_objects(module: tf.Module) -> dict[str, "keras.Layer | keras.Variable"]:
    """Returns the Keras layers and variables that the module holds. `tf.Module` does not look inside them."""
    keras = sys.modules.get("keras")
    return leaves(module, (keras.Layer, keras.Variable)) if keras else {}


def keras_variables(module: tf.Module) -> dict[str, "keras.Variable"]:
    """Returns each `keras.Variable`, whose `value` is a `tf.Variable`. A layer's are numbered in its own order."""
    found: dict[str, keras.Variable] = {}
    for path, held in keras_objects(module).items():
        own = getattr(held, "variables", None)
        found |= {path: held} if own is None else {f"{path}/{at}": weight for at, weight in enumerate(own)}
    return found


def refuse_other_shapes(variables: Mapping[str, tf.Variable], values: Mapping[str, np.ndarray]) -> None:
    now = {name: str(variable.shape.as_list()) for name, variable in variables.items()}
    stored = {name: str(list(value.shape)) for name, value in values.items()}
    changes = [
        f"{name} was {stored.get(name, 'absent')}, now {now.get(name, 'absent')}"
        for name in stored | now
        if stored.get(name) != now.get(name)
    ]
    if changes:
        raise InputError(f"The model differs from the stored one: {'; '.join(changes[:3])}. Use the same model.")


def assign(variables: Mapping[str, tf.Variable], values: Mapping[str, np.ndarray]) -> None:
    """Sets all of `variables` or, if names or shapes differ from those of `values`, none."""
    refuse_other_shapes(variables, values)
    for name, variable in variables.items():
        value = values[name]
        # NumPy's files keep bfloat16 as bare bytes.
        variable.assign(value.view(variable.dtype.as_numpy_dtype) if value.dtype.kind == "V" else value)


@contextlib.contextmanager
def restoring_state(module: tf.Module) -> Iterator[None]:
    """On leaving, puts back the non-trainable variables, which a model that ignores `training` may have changed."""
    before = [(each, each.read_value()) for each in named_variables(module).values() if not each.trainable]
    try:
        yield
    finally:
        for variable, value in before:
            variable.assign(value)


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
