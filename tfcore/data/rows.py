"""Examples, checked on the host and then, if they are not too large, held on the device."""

import functools
import hashlib
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ..distribute.devices import Devices
from ..errors import InputError
from ..utils.nests import by_path

# Larger rows are neither copied nor moved whole. They go to the device in blocks.
_MAX_BYTES_ON_DEVICE, BYTES_PER_BLOCK = 2**30, 2**24


class Batch(NamedTuple):
    """Each part is a tensor or a dict or tuple of them, with rows on the first axis. An absent part is `()`."""

    inputs: Any
    labels: Any
    weights: Any

    @property
    def size(self) -> int:
        return tf.nest.flatten(self.inputs)[0].shape[0]

    @property
    def is_weighted(self) -> bool:
        """Bool weights only choose rows, so counts of those stay whole numbers."""
        return not isinstance(self.weights, tuple) and tf.as_dtype(self.weights.dtype).is_floating

    def take(self, rows: Any) -> "Batch":
        return tf.nest.map_structure(lambda tensor: tf.gather(tensor, rows), self)

    def specs(self, rows: int | None) -> "Batch":
        def spec(part: Any) -> tf.TensorSpec:
            is_text = isinstance(part, np.ndarray) and part.dtype.kind in "OSU"
            return tf.TensorSpec([rows, *part.shape[1:]], tf.string if is_text else part.dtype)

        return tf.nest.map_structure(spec, self)


class Rows:
    """Inputs, labels and optional example weights, all with the same number of rows.

    A Trainer makes one from any `(inputs, labels)` or `(inputs, labels, weights)` tuple. Make it yourself to pay for
    the checks and the copy once, when the same rows are evaluated many times.
    """

    def __init__(self, inputs: Any, labels: Any = None, weights: Any = None) -> None:
        host = Batch(
            _checked_arrays(inputs, "inputs"),
            () if labels is None else _checked_arrays(labels, "labels"),
            () if weights is None else _checked_weights(weights),
        )
        self._adopt(host)
        if not self.is_large:
            self.host: Batch = tf.nest.map_structure(np.asarray, self.tensors)  # They share their memory.

    @classmethod
    def piece(cls, host: Batch) -> "Rows":
        """Some rows whose types are right already. They are not copied, and may all have weight 0."""
        rows = cls.__new__(cls)
        rows._adopt(host)
        return rows

    def _adopt(self, host: Batch) -> None:
        self.host, self._length, self._placed = host, _common_length(host), dict[str, Batch]()
        self.has_labels = bool(tf.nest.flatten(host.labels))
        self.layout = repr(host.specs(None))
        self.nbytes = sum(array.nbytes for array in tf.nest.flatten(host))
        self.is_large = self.nbytes > _MAX_BYTES_ON_DEVICE
        for name, array in by_path(host).items():
            _refuse_infinite(array, name, self.counted if name.startswith("labels") else None)

    @classmethod
    def of(cls, data: Any) -> "Rows":
        """Labelled rows, to train on or to evaluate."""
        rows = cls(*data) if isinstance(data, tuple | list) and len(data) in (2, 3) else data
        if not isinstance(rows, cls) or not rows.has_labels:
            found = "has no labels" if isinstance(rows, cls) else f"is a {type(data).__name__}"
            raise InputError(f"The data {found}; it must be (inputs, labels), (inputs, labels, weights) or a dataset.")
        return rows

    def __len__(self) -> int:
        return self._length

    @property
    def weights(self) -> np.ndarray | None:
        return self.host.weights if isinstance(self.host.weights, np.ndarray) else None

    @functools.cached_property
    def counted(self) -> np.ndarray:
        """Which rows have a weight above 0. The labels of the others may be anything."""
        weights = self.weights
        return np.ones(len(self), bool) if weights is None else weights.reshape(len(self), -1).any(axis=1)

    @functools.cached_property
    def checked_labels(self) -> Any:
        """The labels, with those of the rows that do not count replaced by one that does, or else by 0."""
        if self.counted.all():
            return self.host.labels
        if not self.counted.any():
            return tf.nest.map_structure(lambda a: a if a.dtype.kind in "OSU" else np.zeros_like(a), self.host.labels)
        own = np.where(self.counted, np.arange(len(self)), self.counted.argmax())
        return tf.nest.map_structure(lambda array: array[own], self.host.labels)

    @functools.cached_property
    def tensors(self) -> Batch:
        return self.take(slice(None))

    def on(self, devices: Devices) -> Batch:
        if devices.holder not in self._placed:
            self._placed[devices.holder] = devices.placed(self.tensors)
        return self._placed[devices.holder]

    def take(self, rows: Any) -> Batch:
        """Copies of those rows, as tensors on the host."""
        return _copied(self.host, rows)

    def take_checked(self, rows: Any) -> Batch:
        """The same, with the `checked_labels`."""
        return _copied(self.host._replace(labels=self.checked_labels), rows)

    def spread(self, count: int) -> np.ndarray:
        """The numbers of `count` rows from all over the data."""
        return np.linspace(0, len(self) - 1, count).astype(np.int64)

    def sample(self, count: int) -> "Rows":
        """A copy of a few rows, which keeps no large array alive."""
        places, host = self.spread(count), self.host._replace(labels=self.checked_labels)
        return Rows.piece(tf.nest.map_structure(lambda array: array[places], host))

    @functools.cached_property
    def digests(self) -> dict[str, str]:
        """A short identity for each array, by name, that changes when any value does."""
        # A mask and weights of 0 and 1 train alike.
        host = self.host if self.weights is None else self.host._replace(weights=self.weights.astype(np.float32))
        return {name: f"{list(array.shape)} {digest(array)}" for name, array in by_path(host).items()}


def _copied(host: Batch, rows: Any) -> Batch:
    with tf.device("CPU"):
        return tf.nest.map_structure(lambda array: tf.constant(array[rows]), host)


def stored_type(dtype: np.dtype, is_ids: bool) -> np.dtype:
    """Narrow inputs stay narrow. int32 is kept on the host by a GPU, and ops on class ids want int64."""
    if dtype.kind == "b" or (dtype.kind in "iu" and dtype.itemsize < 4 and not is_ids):
        return dtype.newbyteorder("=")
    return np.dtype(np.int64 if dtype.kind in "iu" else np.float32)


def _checked_arrays(value: Any, name: str) -> Any:
    if isinstance(value, Mapping):
        return {key: _checked_arrays(part, f"{name}/{key}") for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(_checked_arrays(part, f"{name}/{index}") for index, part in enumerate(value))
    if np.ma.is_masked(value):
        raise InputError(f"The {name} have masked values; fill them or drop those rows.")
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"The rows of the {name} differ in length; pad them to one shape.") from None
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


def _refuse_infinite(array: np.ndarray, name: str, counted: np.ndarray | None) -> None:
    if array.dtype.kind == "f" and not np.isfinite([array.min(), array.max()]).all():
        is_wrong = ~np.isfinite(array)
        if counted is not None:
            is_wrong[~counted] = False
        if is_wrong.any():
            raise _not_finite(np.unravel_index(is_wrong.argmax(), array.shape), array, name)


def _not_finite(at: tuple[Any, ...], array: np.ndarray, name: str) -> InputError:
    return InputError(f"Row {at[0]} of the {name} holds {array[at]}, not a finite float32; fill or drop that row.")


def _checked_weights(weights: Any) -> np.ndarray:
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
    (first, length), *others = ((name, len(array)) for name, array in by_path(batch).items())
    for name, other_length in others:
        if other_length != length:
            raise InputError(f"The {first} have {length} rows but the {name} have {other_length}; they must match.")
    return length


def digest(array: np.ndarray) -> str:
    content = (
        repr(array.tolist()).encode() if array.dtype == object else np.ascontiguousarray(array).view(np.uint8).data
    )
    return hashlib.sha256(content).hexdigest()[:16]
