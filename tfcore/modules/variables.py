"""A model's variables: making them repeatably, naming them, and setting them from stored values."""

import contextlib
import random
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.ops.resource_variable_ops import default_variable_creator_v2

from ..errors import InputError


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds every global generator that an initializer might use, and puts each back afterwards."""
    numpy_state, python_state, runtime = np.random.get_state(), random.getstate(), context.context()
    global_seed, op_seeds = runtime._seed, getattr(runtime, "_rng", None)
    tf.random.set_seed(seed)
    np.random.seed(seed)
    random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)
        # This also drops the random kernels that were used here, which the same seed would otherwise find advanced.
        tf.random.set_seed(global_seed)
        runtime._rng = op_seeds


def unmirrored() -> contextlib.AbstractContextManager[None]:
    """For variables of this process alone, even inside a strategy's scope, where making one waits for all workers."""
    return tf.variable_creator_scope(lambda _, **options: default_variable_creator_v2(None, **options))


def copies(variable: tf.Variable) -> tuple[tf.Variable, ...]:
    """One for each of this process's replicas that has its own."""
    strategy = getattr(variable, "distribute_strategy", None)
    own = strategy.experimental_local_results(variable) if strategy else (variable,)
    # A CentralStorageStrategy wraps its one variable.
    return tuple(copy.get() if hasattr(copy, "get") else copy for copy in own)


def named_variables(module: tf.Module) -> dict[str, tf.Variable]:
    """Each variable once, under the first attribute path that leads to it, such as `layers/0/w`."""
    found: dict[int, tuple[str, tf.Variable]] = {}
    of_keras = {path: weight.value for path, weight in keras_variables(module).items()}
    for path, variable in (leaves(module, tf.Variable) | of_keras).items():
        found.setdefault(id(variable), (path, variable))
    return dict(found.values())


def leaves(module: tf.Module, kinds: type | tuple[type, ...]) -> dict[str, Any]:
    """The objects of those types in the module and its submodules, by attribute path."""
    found = module._flatten(predicate=lambda leaf: isinstance(leaf, kinds), with_path=True)
    return {"/".join(map(str, path)): leaf for path, leaf in found}


def keras_objects(module: tf.Module) -> dict[str, Any]:
    """The Keras layers and variables that the module holds. `tf.Module` does not look inside them."""
    keras = sys.modules.get("keras")
    return leaves(module, (keras.Layer, keras.Variable)) if keras else {}


def keras_variables(module: tf.Module) -> dict[str, Any]:
    """Each `keras.Variable`, whose `value` is a `tf.Variable`. A layer's are numbered in the layer's own order."""
    found: dict[str, Any] = {}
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
def state_kept(module: tf.Module) -> Iterator[None]:
    """Undoes what a model that ignores `training` does to its non-trainable variables."""
    before = [(own, own.read_value()) for own in named_variables(module).values() if not own.trainable]
    try:
        yield
    finally:
        for variable, value in before:
            variable.assign(value)
