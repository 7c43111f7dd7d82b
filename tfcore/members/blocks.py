"""Blocks: alike models as one module, whose variables, inputs and outputs have a leading member axis."""

import contextlib
import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn

import numpy as np
import tensorflow as tf

from ..errors import InputError
from ..layers import ACTIVATIONS, MLP, Dense
from ..modules.arguments import model_options, option_values
from ..modules.variables import keras_objects, named_variables, trainable_variables
from ..tf_internals import module_leaves
from ..typing import Tensors
from .mapping import map_members, map_members_differentiably
from .member_mlp import MemberMLP

# In multiplications per row: what a unit's activation and its gradient cost, and how much padding a block may carry
# before compiling another block would be cheaper in a run of a few thousand steps.
_UNIT_COST, _MAX_PADDING = 12, 20_000


def are_worth_padding(sizes: Sequence[Sequence[int]]) -> bool:
    """Whether MLPs of one depth with these layer sizes should share a block."""

    def cost(layers: Sequence[int]) -> int:
        return sum(inputs * outputs for inputs, outputs in itertools.pairwise(layers)) + _UNIT_COST * sum(layers[1:-1])

    return len(sizes) * cost(np.max(sizes, axis=0).tolist()) - sum(map(cost, sizes)) <= _MAX_PADDING


def block_spans(modules: Sequence[tf.Module]) -> Iterator[slice]:
    """Yields the runs of consecutive modules that can share a block."""
    keys, start = [_block_key(module) for module in modules], 0
    sizes = [
        [m.layers[0].w.shape[1], *(each.w.shape[0] for each in m.layers)] if _is_plain_mlp(m) else [] for m in modules
    ]
    for at in range(1, len(modules)):
        if keys[at] != keys[start] or (sizes[at] and not are_worth_padding(sizes[start : at + 1])):
            yield slice(start, at)
            start = at
    yield slice(start, len(modules))


def _block_key(module: tf.Module) -> object:
    """Returns a value that is equal for modules that can share a block."""
    if _is_plain_mlp(module):
        ends = module.layers[0].w.shape[1], module.layers[-1].w.shape[0]
        return type(module), getattr(module, "encode", None), len(module.layers), ends

    def key_of(leaf: object) -> object:
        if isinstance(leaf, tf.Variable):
            return tuple(leaf.shape), leaf.dtype, leaf.trainable, leaf.constraint
        if isinstance(leaf, tf.Module):
            return type(leaf)
        return repr(leaf) if isinstance(leaf, int | float | str | None) else id(leaf)

    return type(module), *((path, key_of(leaf)) for path, leaf in module_leaves(module).items())


def make_block(modules: Sequence[tf.Module], seeds: Sequence[int]) -> "Block":
    return (DenseBlock if _is_plain_mlp(modules[0]) else MappedBlock)(modules, seeds)


class Block(tf.Module):
    """The variables of alike members.

    Attributes:
      stacked: `[members, ...]` for each variable, under its path in a member, padded with zeros to the largest.
    """

    def __init__(self, modules: Sequence[tf.Module], seeds: Sequence[int]) -> None:
        super().__init__()
        self.size, self.stacked = len(modules), {}
        named = [named_variables(module) for module in modules]
        if not named[0]:
            raise InputError(
                "A member's model must hold tf.Variables once it is built, not make them on its first call."
            )
        for name, first in named[0].items():
            values = [variables[name].numpy() for variables in named]
            shape = np.max([value.shape for value in values], axis=0) if first.shape.rank else ()
            padded = np.zeros((len(values), *shape), values[0].dtype)
            for index, value in enumerate(values):
                padded[tuple(map(slice, (index, *[0] * value.ndim), (index + 1, *value.shape)))] = value
            self.stacked[name] = tf.Variable(padded, first.trainable, constraint=_mapped_constraint(first.constraint))

    def copy_to(self, module: tf.Module, index: int) -> None:
        """Sets the module's variables to those of the member at `index` in this block."""
        for name, variable in named_variables(module).items():
            values = self.stacked[name].numpy()[index]
            variable.assign(values[tuple(map(slice, variable.shape))])


class VariablePlaceholder(tf.Variable):
    """A read-only variable around a tensor, which alone would vanish from `module.trainable_variables`."""

    def __init__(self, value: tf.Tensor, original: tf.Variable) -> None:
        self._value, self._original = value, original

    def __tf_tensor__(self, dtype: tf.DType | None = None, name: str | None = None) -> tf.Tensor:
        return tf.convert_to_tensor(self._value, dtype)

    def __repr__(self) -> str:
        return f"<a member's {self._original.name}>"

    def value(self) -> tf.Tensor:
        return self._value

    def assign(self, *arguments: object, **options: object) -> NoReturn:
        raise InputError("A member's model cannot assign to its variables; train such a model alone.")

    read_value, assign_add, assign_sub = value, assign, assign
    shape = property(lambda self: self._original.shape)
    dtype = property(lambda self: self._original.dtype)
    name = property(lambda self: self._original.name)
    trainable = property(lambda self: self._original.trainable)


class MappedBlock(Block):
    """A block of any model, whose ops TensorFlow vectorises over the members."""

    def __init__(self, modules: Sequence[tf.Module], seeds: Sequence[int]) -> None:
        super().__init__(modules, seeds)
        template, options = modules[0], model_options(modules[0])
        if keras_objects(template):
            raise InputError("A member's model cannot hold Keras layers; use tf.Variables, or train it alone.")
        trained = trainable_variables(template).keys()
        self._seeds = np.array(seeds, np.int64)

        # A closure, so that the template's own variables are neither trained nor saved.
        def call_one(values: dict[str, tf.Tensor], inputs: Tensors, training: bool, seed: tf.Tensor) -> Tensors:
            values = {name: value if name in trained else tf.stop_gradient(value) for name, value in values.items()}
            swaps = {id(old): VariablePlaceholder(values[name], old) for name, old in named_variables(template).items()}
            with tf.GradientTape() if tf.executing_eagerly() else contextlib.nullcontext() as tape:
                outputs = copy.deepcopy(template, dict(swaps))(inputs, **option_values(options, training, seed))
            if tape and any(id(used) in swaps for used in tape.watched_variables()):
                raise InputError(
                    "A member's model reaches a variable through a closure; use `self` in a method instead."
                )
            return outputs

        self._call_one = call_one

    def __call__(self, inputs: Tensors, training: bool, step: tf.Tensor) -> Tensors:
        seeds = tf.stack([self._seeds, tf.fill([self.size], step)], axis=1)
        values = {name: variable.read_value() for name, variable in self.stacked.items()}
        over_members = map_members_differentiably if training else map_members
        return over_members(lambda own: self._call_one(own[0], own[1], training, own[2]), (values, inputs, seeds))


class DenseBlock(Block):
    """A block of MLPs of one depth, with any activations and widths. It computes in `[members, features, rows]`."""

    def __init__(self, modules: Sequence[MLP], seeds: Sequence[int]) -> None:
        super().__init__(modules, seeds)
        self._subtracts_logits, self._encode = type(modules[0]) is MemberMLP, getattr(modules[0], "encode", None)
        layers = list(zip(*(module.layers for module in modules), strict=True))
        widths = [np.array([layer.w.shape[0] for layer in alike]) for alike in layers]
        # A padded unit must put out 0, so that no gradient reaches its weights.
        self._masks = [
            None if own.min() == own.max() else (np.arange(own.max()) < own[:, None]).astype(np.float32)
            for own in widths
        ]
        self._runs = [
            [(name, len(list(run))) for name, run in itertools.groupby(layer.activation for layer in alike)]
            for alike in layers
        ]

    def __call__(self, inputs: tf.Tensor, training: bool, step: tf.Tensor) -> tf.Tensor:
        x = tf.cast(tf.reshape(inputs, [*inputs.shape[:2], -1]), tf.float32)
        width = self.stacked["layers/0/w"].shape[2]
        if self._encode:
            x = tf.reshape(self._encode(tf.reshape(x, [-1, x.shape[2]])), [*x.shape[:2], -1])
        if x.shape[2] != width:
            raise InputError(f"A layer made for {width} inputs got {x.shape[2]}; the sizes must match.")
        for index, (mask, runs) in enumerate(zip(self._masks, self._runs, strict=True)):
            w, b = (self.stacked[f"layers/{index}/{name}"] for name in "wb")
            if self._subtracts_logits and index == len(self._runs) - 1 and w.shape[1] == 2:
                w, b = w[:, 1:] - w[:, :1], b[:, 1:] - b[:, :1]
            x = _activated(tf.matmul(w, x, transpose_b=not index) + tf.expand_dims(b, 2), runs)
            x = x if mask is None else x * mask[:, :, None]
        return tf.transpose(x, [0, 2, 1])


def _activated(x: tf.Tensor, runs: Sequence[tuple[str | None, int]]) -> tf.Tensor:
    parts = tf.split(x, [size for _, size in runs]) if len(runs) > 1 else [x]
    return tf.concat(
        [ACTIVATIONS[name](part) if name else part for (name, _), part in zip(runs, parts, strict=True)], 0
    )


def _is_plain_mlp(module: tf.Module) -> bool:
    if type(module) not in (MLP, MemberMLP) or any(type(layer) is not Dense for layer in module.layers):
        return False
    variables = [variable for layer in module.layers for variable in (layer.w, layer.b)]
    return all(v.trainable and not v.constraint and v.dtype == tf.float32 for v in variables)


def _mapped_constraint(constraint: Callable[[tf.Tensor], tf.Tensor] | None) -> object:
    return constraint and (lambda values: map_members(constraint, values))
