"""Examples, checked on the host and then, if they are not too large, held on the device."""

import functools
import hashlib
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ..errors import InputError
from .devices import Devices
from .nests import by_path

# Wider inputs are sequences or images, where one range serves every column.
_MOST_PROBED_COLUMNS = 64
# Larger rows are neither copied nor moved whole. They go to the device in blocks.
_MOST_BYTES_ON_DEVICE, BYTES_PER_BLOCK = 2**30, 2**24


class Batch(NamedTuple):
    """Each part is a tensor or a dict or tuple of them, with rows on the first axis. An absent part is `()`."""

    inputs: Any
    labels: Any
    weights: Any

    @property
    def size(self) -> int:
        return tf.nest.flatten(self.inputs)[0].shape[0]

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
        """Some of a dataset's rows, whose types are right already. They are not copied, and may all have weight 0."""
        rows = cls.__new__(cls)
        rows._adopt(host)
        if rows.weights is not None and (rows.weights.ndim > 1 or (rows.weights < 0).any()):
            raise InputError("The weights must be one number per row, and none negative.")
        if not np.isfinite(rows.bounds).all():
            for name, array in by_path(host).items():
                _checked_arrays(array, name)
        return rows

    def _adopt(self, host: Batch) -> None:
        self.host, self._length, self._placed = host, _common_length(host), dict[str, Batch]()
        self.has_labels = bool(tf.nest.flatten(host.labels))
        self.layout = repr(host.specs(None))
        self.nbytes = sum(array.nbytes for array in tf.nest.flatten(host))
        self.is_large = self.nbytes > _MOST_BYTES_ON_DEVICE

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
    def tensors(self) -> Batch:
        return self.take(slice(None))

    def on(self, devices: Devices) -> Batch:
        if devices.holder not in self._placed:
            self._placed[devices.holder] = devices.placed(self.tensors)
        return self._placed[devices.holder]

    def take(self, rows: Any) -> Batch:
        """Copies of those rows, as tensors on the host."""
        with tf.device("CPU"):
            return tf.nest.map_structure(lambda array: tf.constant(array[rows]), self.host)

    @functools.cached_property
    def bounds(self) -> np.ndarray:
        """The greatest value of every column, and the least one negated."""
        parts = [np.zeros(0)]
        for array in tf.nest.flatten(self.host):
            table = array.reshape(len(self), -1)
            if array.dtype.kind in "iuf":
                columns = table.T if table.shape[1] <= _MOST_PROBED_COLUMNS else [table]
                parts += [np.array([column.max(), -float(column.min())], float) for column in columns]
        return np.concatenate(parts)

    @functools.cached_property
    def digests(self) -> dict[str, str]:
        """A short identity for each array, by name, that changes when any value does."""
        return {name: f"{list(array.shape)} {_digest(array)}" for name, array in by_path(self.host).items()}

    def extreme_rows(self) -> list[int]:
        """Rows that hold the least and the greatest of every column: if these index safely, all do."""
        rows = {0, len(self) - 1}
        for array in tf.nest.flatten(self.host):
            table = array.reshape(len(self), -1)
            if array.dtype.kind in "iuf" and table.shape[1] <= _MOST_PROBED_COLUMNS:
                rows.update(row for column in table.T for row in (column.argmin(), column.argmax()))
            elif array.dtype.kind in "iuf":
                rows.update([table.min(axis=1).argmin(), table.max(axis=1).argmax()])
        return sorted(map(int, rows))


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
    return _finite_floats(array, name)


def _finite_floats(array: np.ndarray, name: str) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            floats = array.astype(np.float32, copy=False, casting="unsafe" if array.dtype == object else "same_kind")
    except (TypeError, ValueError):
        raise InputError(f"The {name} are neither all real numbers nor all text; convert them first.") from None
    if floats.size and not np.isfinite([floats.min(), floats.max()]).all():
        at = np.unravel_index(np.isfinite(floats).argmin(), floats.shape)
        raise InputError(f"Row {at[0]} of the {name} holds {array[at]}, not a finite float32; fill or drop that row.")
    return floats


def _checked_weights(weights: Any) -> np.ndarray:
    array = _finite_floats(np.asarray(weights), "weights")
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


def _digest(array: np.ndarray) -> str:
    content = repr(array.tolist()).encode() if array.dtype == object else np.ascontiguousarray(array).data
    return hashlib.sha256(content).hexdigest()[:16]
