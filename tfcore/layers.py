"""A dense layer and a stack of them, as plain `tf.Module`s."""

import itertools
import math
from collections.abc import Sequence

import tensorflow as tf

from .errors import InputError, require_choice, require_whole

ACTIVATIONS = {"relu": tf.nn.relu, "tanh": tf.tanh, "sigmoid": tf.sigmoid}


class Dense(tf.Module):
    """A fully connected layer: `activation(x @ transpose(w) + b)`, from `[..., inputs]` to `[..., outputs]`.

    Args:
      inputs, outputs: the sizes of the last axis before and after.
      activation: "relu", "tanh", "sigmoid" or None.

    Attributes:
      w: `[outputs, inputs]`, Glorot-uniform at first. That layout spares a narrow layer's gradient a transpose.
      b: `[outputs]`, zeros at first.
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
    """A multilayer perceptron, from `[batch, ...]`, which it flattens, to logits `[batch, sizes[-1]]`.

    Args:
      sizes: of the input, of each hidden layer and of the output, such as `[784, 256, 10]`.
      activation: of the hidden layers: "relu", "tanh" or "sigmoid".

    Attributes:
      layers: its `Dense` layers.
    """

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
