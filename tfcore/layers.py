"""A dense layer and a stack of them, as plain `tf.Module`s."""

import copy
import itertools
import math
from collections.abc import Callable, Sequence

import tensorflow as tf

from .errors import InputError, require_choice, require_whole

ACTIVATIONS = {"relu": tf.nn.relu, "tanh": tf.tanh, "sigmoid": tf.sigmoid}


class Dense(tf.Module):
    """`activation(x @ transpose(w) + b)`, from `[..., inputs]` to `[..., outputs]`.

    `w` is `[outputs, inputs]`, which spares a narrow layer's gradient a transpose. It starts Glorot-uniform, and `b`
    at 0.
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
            x = tf.nn.bias_add(tf.matmul(tf.cast(x, self.w.dtype), self.w, transpose_b=True), self.b)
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
