"""TensorBoard's event files, and the values that go in them."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorboard.plugins.pr_curve import metadata as pr_curve_metadata

from ..errors import first_line
from ..metrics.roc import Curves

PREFIX = "events.out.tfevents."
type SummaryValue = tf.compat.v1.Summary.Value
_BUCKETS = 30
_MAX_CURVES = 20
_MAX_IMAGES, _MAX_TABLE_CELLS = 64, 400


class EventFile:
    """A new file for the events from `first_step` on. Writes are synchronous, so its size marks what it holds."""

    def __init__(self, folder: Path, first_step: int) -> None:
        folder.mkdir(exist_ok=True)
        self._path = folder.absolute() / f"{PREFIX}{time.time_ns()}.tfcore"
        with as_os_error():
            self._writer = tf.io.TFRecordWriter(str(self._path))
        self.write(0, file_version="brain.Event:2")
        # Makes a TensorBoard that is already running forget what a killed process logged past its checkpoint.
        self.write(first_step, session_log=tf.compat.v1.SessionLog(status=tf.compat.v1.SessionLog.START))

    def write(self, step: int, **content: object) -> None:
        with as_os_error():
            self._writer.write(tf.compat.v1.Event(wall_time=time.time(), step=step, **content).SerializeToString())
            self._writer.flush()

    def close(self) -> None:
        with as_os_error():
            self._writer.close()


@contextlib.contextmanager
def as_os_error() -> Iterator[None]:
    """Turns TensorFlow's errors into `OSError`, since it reports a full disk as it does full memory."""
    try:
        yield
    except tf.errors.OpError as error:
        raise OSError(first_line(error)) from error


def values(arrays: Mapping[str, object]) -> list[SummaryValue]:
    """Returns a summary value for each number or array, by tag."""
    return [value for tag, array in arrays.items() for value in _values_of(tag, np.asarray(array))]


def _values_of(tag: str, array: np.ndarray) -> list[SummaryValue]:
    """Returns a scalar, an image for `[height, width, channels]`, a table for a small array, or else a histogram."""
    if array.ndim == 0:
        # An undefined value is left out: TensorBoard would draw it at 0.
        return [tf.compat.v1.Summary.Value(tag=tag, simple_value=float(array))] if np.isfinite(array) else []
    if array.ndim in (3, 4) and array.shape[-1] in (1, 3, 4) and array.size:
        return [_images(tag, array.reshape(-1, *array.shape[-3:])[:_MAX_IMAGES])]
    if array.ndim <= 2 and array.size <= _MAX_TABLE_CELLS:
        cells = np.strings.mod("%.6g" if array.dtype.kind == "f" else "%d", np.atleast_2d(array))
        return [_tensor_value(tag, "text", cells.astype(object))]
    return [histogram(tag, array)]


def _images(tag: str, images: np.ndarray) -> SummaryValue:
    """Floats from 0 to 1 and uint8 are shown as they are, and other values are stretched over the same range."""
    if images.dtype != np.uint8:
        values = np.nan_to_num(images.astype(np.float32)).astype(np.float64)
        low, high = min(0, values.min()), max(1, values.max())
        images = np.rint(255 * (values - low) / (high - low)).astype(np.uint8)
    height, width = (str(size).encode() for size in images.shape[1:3])
    return _tensor_value(tag, "images", [width, height, *(tf.io.encode_png(image).numpy() for image in images)])


def _tensor_value(tag: str, plugin: str, content: object) -> SummaryValue:
    metadata = tf.compat.v1.SummaryMetadata(plugin_data={"plugin_name": plugin})
    return tf.compat.v1.Summary.Value(tag=tag, metadata=metadata, tensor=tf.make_tensor_proto(content, tf.string))


def histogram(tag: str, values: np.ndarray) -> SummaryValue:
    """Returns a histogram of the finite values. Sorting them is faster than `np.histogram`."""
    values = values[np.isfinite(values)].astype(np.result_type(values, np.float32), copy=False)
    values.sort()
    low, high = (float(values[0]), float(values[-1])) if values.size else (0.0, 0.0)
    edges = np.linspace(low, high, _BUCKETS + 1)
    counts = np.diff([0, *values.searchsorted(edges[1:-1].astype(values.dtype)), values.size])
    proto = tf.compat.v1.HistogramProto(min=edges[0], max=edges[-1], num=values.size)
    proto.bucket_limit.extend(edges[1:])
    proto.bucket.extend(counts.astype(np.float64))
    return tf.compat.v1.Summary.Value(tag=tag, histo=proto)


def pr_curves(name: str, curves: Curves) -> list[SummaryValue]:
    values = []
    is_binary = len(curves.true_positives) == 1
    pairs = zip(curves.true_positives[:_MAX_CURVES], curves.false_positives, strict=False)
    for index, (hits, false_alarms) in enumerate(pairs):
        if not hits[0]:
            continue
        precision = hits / np.maximum(1, hits + false_alarms)
        table = [hits, false_alarms, false_alarms[0] - false_alarms, hits[0] - hits, precision, hits / hits[0]]
        tag = f"{name}/class_{1 if is_binary else index}"
        about = pr_curve_metadata.create_summary_metadata(tag, "", len(hits))
        metadata = tf.compat.v1.SummaryMetadata.FromString(about.SerializeToString())
        tensor = tf.make_tensor_proto(np.array(table, np.float32))
        values.append(tf.compat.v1.Summary.Value(tag=tag, metadata=metadata, tensor=tensor))
    return values


def text(tag: str, content: str) -> SummaryValue:
    # TensorBoard renders text as Markdown; an indented block shows it as it is.
    block = "\n".join(f"    {line}" for line in content.splitlines())
    return _tensor_value(tag, "text", block)
