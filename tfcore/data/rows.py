"""Examples, checked on the host and then, if they are not too large, held on the device."""

import functools
import hashlib
import numbers
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from ..distribute.devices import Devices
from ..errors import InputError, as_input_error
from ..typing import Arrays, Tensors
from ..utils.nests import flatten_with_paths

# Larger rows are neither copied nor moved whole. They go to the device in chunks.
_MAX_BYTES_ON_DEVICE = 2**30

# Whatever NumPy can turn into an array with a row for each example, or a dict or tuple of those.
type ArraysLike = npt.ArrayLike | tf.Tensor | Mapping[str, ArraysLike] | tuple[ArraysLike, ...]
# `(inputs, labels)` or `(inputs, labels, weights)`.
type LabelledArrays = tuple[ArraysLike, ArraysLike] | tuple[ArraysLike, ArraysLike, npt.ArrayLike]
type RowIndices = slice | Sequence[int] | np.ndarray | tf.Tensor


class Batch(NamedTuple):
    """The inputs, labels and example weights of some rows, as tensors with the rows on their first axis.

    Inputs and labels may be dicts or tuples of tensors. Absent labels or weights are `()`.
    """

    inputs: Tensors
    labels: Tensors
    weights: tf.Tensor

    @property
    def size(self) -> int:
        return tf.nest.flatten(self.inputs)[0].shape[0]

    @property
    def is_weighted(self) -> bool:
        """Whether it has float weights. Bool weights only choose rows, so counts of those stay whole numbers."""
        return not isinstance(self.weights, tuple) and tf.as_dtype(self.weights.dtype).is_floating

    def take(self, rows: RowIndices) -> "Batch":
        return tf.nest.map_structure(lambda tensor: tf.gather(tensor, rows), self)

    def specs(self, rows: int | None) -> "Batch":
        """Returns the `tf.TensorSpec`s of such a batch with this many rows."""

        def spec(part: tf.Tensor | np.ndarray) -> tf.TensorSpec:
            is_text = isinstance(part, np.ndarray) and part.dtype.kind in "OSU"
            return tf.TensorSpec([rows, *part.shape[1:]], tf.string if is_text else part.dtype)

        return tf.nest.map_structure(spec, self)


class Rows:
    """Inputs, labels and optional example weights, all with the same number of rows.

    A Trainer makes one from any `(inputs, labels)` or `(inputs, labels, weights)` tuple. Make it yourself to pay for
    the checks and the copy once, when the same rows are evaluated many times.

    Args:
      inputs, labels: each an array `[rows, ...]`, or a dict or tuple of them.
      weights: `[rows]`, none negative. For a `MemberTrainer` they may be `[rows, folds]`.

    Attributes:
      arrays: a `Batch` of NumPy arrays.
      layout: their structure, types and shapes without the number of rows, as a key.
      is_large: they are too large to hold on the device.
    """

    def __init__(
        self, inputs: ArraysLike, labels: ArraysLike | None = None, weights: npt.ArrayLike | None = None
    ) -> None:
        arrays = Batch(
            _checked_arrays(inputs, "inputs"),
            () if labels is None else _checked_arrays(labels, "labels"),
            () if weights is None else _checked_weights(weights),
        )
        self._set_arrays(arrays)
        if not self.is_large:
            self.arrays: Batch = tf.nest.map_structure(np.asarray, self.tensors)  # They share their memory.

    @classmethod
    def view(cls, arrays: Batch) -> "Rows":
        """Returns `Rows` of arrays whose types are right already. They are not copied, and may all have weight 0."""
        rows = cls.__new__(cls)
        cls._set_arrays(rows, arrays)
        return rows

    def _set_arrays(self, arrays: Batch) -> None:
        self.arrays, self._length, self._on_device = arrays, _common_length(arrays), dict[str, Batch]()
        self.has_labels = bool(tf.nest.flatten(arrays.labels))
        self.layout = repr(arrays.specs(None))
        self.nbytes = sum(array.nbytes for array in tf.nest.flatten(arrays))
        self.is_large = self.nbytes > _MAX_BYTES_ON_DEVICE
        for name, array in flatten_with_paths(arrays).items():
            _refuse_infinite(array, name, self.mask if name.startswith("labels") else None)

    @classmethod
    def of(cls, data: object) -> "Rows":
        """Returns the data as `Rows`, and refuses it if it has no labels."""
        rows = cls(*data) if isinstance(data, tuple | list) and len(data) in (2, 3) else data
        if not isinstance(rows, cls) or not rows.has_labels:
            found = "has no labels" if isinstance(rows, cls) else f"is a {type(data).__name__}"
            raise InputError(f"The data {found}; it must be (inputs, labels), (inputs, labels, weights) or a dataset.")
        return rows

    def __len__(self) -> int:
        return self._length

    @property
    def weights(self) -> np.ndarray | None:
        return self.arrays.weights if isinstance(self.arrays.weights, np.ndarray) else None

    @functools.cached_property
    def mask(self) -> np.ndarray:
        """Bool `[rows]`: which have a weight above 0. The labels of the others may be anything."""
        weights = self.weights
        return np.ones(len(self), bool) if weights is None else weights.reshape(len(self), -1).any(axis=1)

    @functools.cached_property
    def safe_labels(self) -> Arrays:
        """The labels, with a valid one, or else 0, in place of each masked row's."""
        if self.mask.all():
            return self.arrays.labels
        if not self.mask.any():
            return tf.nest.map_structure(lambda a: a if a.dtype.kind in "OSU" else np.zeros_like(a), self.arrays.labels)
        source = np.where(self.mask, np.arange(len(self)), self.mask.argmax())
        return tf.nest.map_structure(lambda array: array[source], self.arrays.labels)

    @functools.cached_property
    def tensors(self) -> Batch:
        return self.take(slice(None))

    def on(self, devices: Devices) -> Batch:
        """Returns all the rows on the device that runs the loop. They are copied there once."""
        if devices.loop_device not in self._on_device:
            self._on_device[devices.loop_device] = devices.to_loop_device(self.tensors)
        return self._on_device[devices.loop_device]

    def take(self, rows: RowIndices) -> Batch:
        """Returns copies of those rows, as tensors on the host."""
        return _copied(self.arrays, rows)

    def take_safe(self, rows: RowIndices) -> Batch:
        """Returns the same as `take`, with the `safe_labels`."""
        return _copied(self.arrays._replace(labels=self.safe_labels), rows)

    def spaced_indices(self, count: int) -> np.ndarray:
        """Returns the indices of `count` evenly spaced rows."""
        return np.linspace(0, len(self) - 1, count).astype(np.int64)

    def sample(self, count: int) -> "Rows":
        """Returns a copy of a few rows, which keeps no large array alive."""
        indices, arrays = self.spaced_indices(count), self.arrays._replace(labels=self.safe_labels)
        return Rows.view(tf.nest.map_structure(lambda array: array[indices], arrays))

    @functools.cached_property
    def digests(self) -> dict[str, str]:
        """A short hash of each array, by name."""
        # A mask and weights of 0 and 1 train alike.
        arrays = self.arrays if self.weights is None else self.arrays._replace(weights=self.weights.astype(np.float32))
        return {name: f"{list(array.shape)} {digest(array)}" for name, array in flatten_with_paths(arrays).items()}


def _copied(arrays: Batch, rows: RowIndices) -> Batch:
    with tf.device("CPU"):
        return tf.nest.map_structure(lambda array: tf.constant(array[rows]), arrays)


def stored_type(dtype: np.dtype, is_ids: bool) -> np.dtype:
    """Returns the type in which such values are held: narrow integers as they are, else int64 or float32.

    A GPU would keep int32 on the host, and ops on class ids want int64.
    """
    if dtype.kind == "b" or (dtype.kind in "iu" and dtype.itemsize < 4 and not is_ids):
        return dtype.newbyteorder("=")
    return np.dtype(np.int64 if dtype.kind in "iu" else np.float32)


def _checked_arrays(value: ArraysLike, name: str) -> Arrays:
    if isinstance(value, Mapping):
        return {key: _checked_arrays(part, f"{name}/{key}") for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(_checked_arrays(part, f"{name}/{index}") for index, part in enumerate(value))
    if np.ma.is_masked(value):
        raise InputError(f"The {name} have masked values; fill them or drop those rows.")
    fix = "pad them to one shape"
    with as_input_error(f"The rows of the {name} differ in length", fix, ValueError, with_cause=False):
        array = np.asarray(value)
    if array.ndim == 0 or array.size == 0:
        raise InputError(f"The {name} hold no rows that NumPy can see; pass a dense array with one row per example.")
    if array.dtype.kind in "OSU" and all(isinstance(cell, str | bytes) for cell in array.flat):
        return array
    if array.dtype == object and all(isinstance(cell, numbers.Integral) for cell in array.flat):
        return array.astype(np.int64)
    if array.dtype.kind in "biu":
        return array.astype(stored_type(array.dtype, is_ids=name == "labels" and array.ndim == 1), copy=False)
    return _floats(array, name)


def _floats(array: np.ndarray, name: str) -> np.ndarray:
    try:
        with np.errstate(over="raise"):
            return array.astype(np.float32, copy=False, casting="unsafe" if array.dtype == object else "same_kind")
    except FloatingPointError:
        at = np.unravel_index(np.nanargmax(abs(array.astype(np.float64))), array.shape)
        raise _not_finite(at, array, name) from None
    except (TypeError, ValueError):
        raise InputError(f"The {name} are neither all real numbers nor all text; convert them first.") from None


def _refuse_infinite(array: np.ndarray, name: str, mask: np.ndarray | None) -> None:
    if array.dtype.kind == "f" and not np.isfinite([array.min(), array.max()]).all():
        is_wrong = ~np.isfinite(array)
        if mask is not None:
            is_wrong[~mask] = False
        if is_wrong.any():
            raise _not_finite(np.unravel_index(is_wrong.argmax(), array.shape), array, name)


def _not_finite(at: tuple[np.intp, ...], array: np.ndarray, name: str) -> InputError:
    return InputError(f"Row {at[0]} of the {name} holds {array[at]}, not a finite float32; fill or drop that row.")


def _checked_weights(weights: npt.ArrayLike) -> np.ndarray:
    array = np.asarray(weights)
    array = array if array.dtype == bool else _floats(array, "weights")
    if array.ndim not in (1, 2) or (array < 0).any() or not array.any(axis=0).all():
        raise InputError(
            "The weights must be one number per row (or per row and fold), none negative and not all zero."
        )
    return array


def _common_length(batch: Batch) -> int:
    if not tf.nest.flatten(batch.inputs):
        raise InputError("The inputs hold no arrays; pass an array with one row per example.")
    (first, length), *others = ((name, len(array)) for name, array in flatten_with_paths(batch).items())
    for name, other_length in others:
        if other_length != length:
            raise InputError(f"The {first} have {length} rows but the {name} have {other_length}; they must match.")
    return length


def digest(array: np.ndarray) -> str:
    is_text = array.dtype == object
    content = repr(array.tolist()).encode() if is_text else np.ascontiguousarray(array).view(np.uint8).data
    return hashlib.sha256(content).hexdigest()[:16]
