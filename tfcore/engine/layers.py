"""A dense layer and a stack of them, as plain `tf.Module`s."""

import copy
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ..errors import InputError, require_choice, require_whole

ACTIVATIONS = {"relu": tf.nn.relu, "tanh": tf.tanh, "sigmoid": tf.sigmoid}
_FEW_INPUTS, _FEW_RESULTS = 3, 2048


class Dense(tf.Module):
    """`activation(x @ transpose(w) + b)`, from `[..., inputs]` to `[..., outputs]`.

    `w` is `[outputs, inputs]`, which spares the gradient a transpose of each batch. It starts Glorot-uniform, and
    `b` at 0.
    """

    def __init__(self, inputs: int, outputs: int, activation: str | None = None) -> None:
        super().__init__()
        require_whole("A layer's width", inputs)
        require_whole("A layer's width", outputs)
        if activation is not None:
            require_choice("activation", activation, ACTIVATIONS)
        limit = math.sqrt(6 / (inputs + outputs))
        self.w = tf.Variable(tf.random.uniform([outputs, inputs], -limit, limit), name="w")
        self.b = tf.Variable(tf.zeros([outputs]), name="b")
        self.activation = activation

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        if x.shape[-1] not in (None, self.w.shape[1]):
            raise InputError(f"A layer made for {self.w.shape[1]} inputs got {x.shape[-1]}; the sizes must match.")
        with tf.name_scope("dense"):
            x = tf.nn.bias_add(_times_transposed(tf.cast(x, self.w.dtype), self.w), self.b)
            return ACTIVATIONS[self.activation](x) if self.activation else x


class MLP(tf.Module):
    """Dense `layers` through `sizes`, such as `[784, 256, 10]`. Rows are flattened; the last layer gives logits."""

    def __init__(self, sizes: Sequence[int], activation: str = "relu") -> None:
        super().__init__()
        require_choice("activation", activation, ACTIVATIONS)
        if len(sizes) < 2:
            raise InputError(f"An MLP needs the sizes of its input and its output at least, not {list(sizes)}.")
        *hidden, last = itertools.pairwise(sizes)
        self.layers = [*(Dense(*pair, activation) for pair in hidden), Dense(*last)]

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        x = tf.reshape(x, [-1, math.prod(x.shape[1:])])
        for layer in self.layers:
            x = layer(x)
        return x


class SlimMLP(MLP):
    """An MLP as it stacks best. It has its own `encode`, so that members can draw other features from a row.

    Of two logits it gives the difference, which trains alike and is cheaper to carry.
    """

    def __init__(self, sizes: Sequence[int], activation: str, encode: Callable[[tf.Tensor], tf.Tensor] | None) -> None:
        super().__init__(sizes, activation)
        self.encode = encode

    @classmethod
    def sharing(cls, net: MLP, activation: str) -> "SlimMLP":
        """With the variables of `net`, which are slow to make, and another activation."""
        slim = cls.__new__(cls)
        tf.Module.__init__(slim)
        slim.layers, slim.encode = [copy.copy(layer) for layer in net.layers], None
        for layer in slim.layers[:-1]:
            layer.activation = activation
        return slim

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        logits = super().__call__(self.encode(x) if self.encode else x)
        return logits[:, 1:] - logits[:, :1] if logits.shape[1] == 2 else logits


def _times_transposed(x: tf.Tensor, w: tf.Variable) -> tf.Tensor:
    """`x @ transpose(w)`. XLA's general product is slow to start, so thin layers take shorter ways."""
    outputs, inputs = w.shape
    if inputs <= _FEW_INPUTS:
        columns = zip(tf.split(x, inputs, axis=-1), tf.unstack(w, axis=1), strict=True)
        return functools.reduce(tf.add, (feature * weights for feature, weights in columns))
    rows = x.shape[0] if x.shape.rank == 2 and not tf.executing_eagerly() else None
    if rows and rows * outputs <= _FEW_RESULTS:
        return _product_with_few_results(x, tf.convert_to_tensor(w))
    return tf.matmul(x, w, transpose_b=True)


@tf.custom_gradient
def _product_with_few_results(x: tf.Tensor, w: tf.Tensor) -> Any:
    def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        # A transpose that XLA cannot fold into the product, which it would then leave to a slower library.
        places = np.arange(upstream.shape.num_elements()).reshape(upstream.shape).T
        return upstream @ w, tf.gather(tf.reshape(upstream, [-1]), places) @ x

    return tf.matmul(x, w, transpose_b=True), gradients
