"""One member's slice of a stacked variable, in a form that the member's own code takes for its variable."""

from typing import NoReturn

import tensorflow as tf

from ..errors import InputError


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
