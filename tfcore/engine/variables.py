"""A model's variables: making them repeatably, naming them, and setting them from stored values."""

import contextlib
import dataclasses
import random
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.ops.resource_variable_ops import default_variable_creator_v2

from ..errors import InputError


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds every global generator that an initializer might use. NumPy's and Python's are put back afterwards."""
    numpy_state, python_state = np.random.get_state(), random.getstate()
    tf.random.set_seed(seed)
    np.random.seed(seed)
    random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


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
    for path, variable in module._flatten(predicate=lambda leaf: isinstance(leaf, tf.Variable), with_path=True):
        found.setdefault(id(variable), ("/".join(map(str, path)), variable))
    return dict(found.values())


@dataclasses.dataclass
class _Held:
    """Compares by identity, and keeps the object alive so that no other can take its id."""

    identity: int
    held: Any = dataclasses.field(compare=False)


def attributes(module: tf.Module) -> list[Any]:
    """The module's plain values, and which other objects it holds. It differs after either is replaced."""
    return [
        (path, repr(leaf) if isinstance(leaf, int | float | str | None) else _Held(id(leaf), leaf))
        for path, leaf in module._flatten(with_path=True)
    ]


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
    before = [(variable, variable.read_value()) for variable in module.variables if not variable.trainable]
    try:
        yield
    finally:
        for variable, value in before:
            variable.assign(value)
