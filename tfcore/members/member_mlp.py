"""The MLP that sweeps and ensembles train as members."""

import copy
from collections.abc import Callable, Sequence

import tensorflow as tf

from ..layers import MLP


class MemberMLP(MLP):
    """An `MLP` with an `encode` function of its own, so that members can take different features from a row.

    For two classes it returns the difference of the logits, which trains alike and costs less.
    """

    def __init__(self, sizes: Sequence[int], activation: str, encode: Callable[[tf.Tensor], tf.Tensor] | None) -> None:
        super().__init__(sizes, activation)
        self.encode = encode

    @classmethod
    def sharing(cls, net: MLP, activation: str) -> "MemberMLP":
        """Returns one with another activation and the very variables of `net`, as new ones are slow to make."""
        shared = cls.__new__(cls)
        tf.Module.__init__(shared)
        shared.layers, shared.encode = [copy.copy(layer) for layer in net.layers], None
        for layer in shared.layers[:-1]:
            layer.activation = activation
        return shared

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        logits = super().__call__(self.encode(x) if self.encode else x)
        return logits[:, 1:] - logits[:, :1] if logits.shape[1] == 2 else logits
