"""Parses the image and the label of a `tf.train.Example`, under the keys and in the forms in common use."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Literal, Self

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from ..errors import InputError, as_input_error, listed

IMAGE_KEYS = ("image", "image/encoded", "image_raw", "img", "pixels", "x")
LABEL_KEYS = ("label", "image/class/label", "labels", "class", "y")
SHAPE_KEYS = (("height",), ("width",), ("depth", "channels"))
DTYPES = {"bytes_list": tf.uint8, "float_list": tf.float32, "int64_list": tf.int64}
PNG_AND_JPEG_MAGIC = (b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff")

type Form = Literal["encoded", "raw", "list"]
type Feature = tf.train.Feature
type Shape = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class ExampleSchema:
    """Where and how records store their image and label.

    Attributes:
      image_key, label_key: The names of the features. Records to predict on need no label.
      form: "encoded" for PNG or JPEG, "raw" for the bytes of an array, or "list" for a list of numbers.
      dtype, shape: Of one decoded image.
    """

    image_key: str
    label_key: str | None
    form: Form
    dtype: tf.DType
    shape: Shape

    @classmethod
    def infer(cls, records: Sequence[bytes], source: str) -> Self:
        """Infers the schema from a few serialized `records`. `source` names them in error messages."""
        fix = "write them as those"
        with as_input_error(f"{source}: the records are not tf.train.Examples", fix, DecodeError, with_cause=False):
            examples = [tf.train.Example.FromString(record).features.feature for record in records]
        first = examples[0]
        image_key, label_key = (next((key for key in keys if key in first), None) for keys in (IMAGE_KEYS, LABEL_KEYS))
        if image_key is None:
            raise InputError(
                f'{source}: the records hold {listed(sorted(first)) or "nothing"}; name the image "image".'
            )
        form, dtype, shapes = _infer_form([example[image_key] for example in examples], _stated_shape(first), source)
        if len(sizes := sorted({shape[:2] for shape in shapes})) > 1:
            raise InputError(f"{source}: the images have sizes {sizes[0]} and {sizes[1]}; store them all at one size.")
        return cls(image_key, label_key, form, dtype, max(shapes))

    def images(self, records: tf.Tensor) -> tf.Tensor:
        """Decodes a batch of serialized records to pixels `[records, *shape]`."""
        if self.form == "list":
            return _parse(records, self.image_key, self.shape, self.dtype)
        content = _parse(records, self.image_key, (), tf.string)
        if self.form == "raw":
            values = tf.ensure_shape(tf.io.decode_raw(content, self.dtype), [None, math.prod(self.shape)])
            return tf.reshape(values, [-1, *self.shape])

        def decode(encoded: tf.Tensor) -> tf.Tensor:
            # This op reads JPEG too.
            return tf.ensure_shape(tf.io.decode_png(encoded, self.shape[2]), self.shape)

        return tf.map_fn(decode, content, fn_output_signature=tf.TensorSpec(self.shape, tf.uint8))

    def labels(self, records: tf.Tensor) -> tf.Tensor:
        """Decodes a batch of serialized records to int64 class ids `[records]`."""
        return _parse(records, self.label_key, (), tf.int64)


def _parse(records: tf.Tensor, key: str | None, shape: Shape, dtype: tf.DType) -> tf.Tensor:
    return tf.io.parse_example(records, {key: tf.io.FixedLenFeature(shape, dtype)})[key]


def _stated_shape(features: Mapping[str, Feature]) -> Shape | None:
    """Returns `(height, width, channels)` if a record has features for them. Unstated channels are 0."""
    sizes = [(key.rpartition("/")[2], size) for key in features for size in features[key].int64_list.value]
    height, width, channels = (next((size for key, size in sizes if key in keys), 0) for keys in SHAPE_KEYS)
    return (height, width, channels) if height and width else None


def _infer_form(images: list[Feature], stated: Shape | None, source: str) -> tuple[Form, tf.DType, list[Shape]]:
    """Returns the form, the type and the shapes of `images`."""
    kind = images[0].WhichOneof("kind") or "bytes_list"
    is_bytes, values = kind == "bytes_list", [getattr(image, kind).value for image in images]
    if is_bytes and all(len(value) == 1 and value[0].startswith(PNG_AND_JPEG_MAGIC) for value in values):
        return "encoded", tf.uint8, [tuple(tf.io.decode_png(value[0]).shape) for value in values]
    size = sum(map(len, values[0])) if is_bytes else len(values[0])
    # Without a stated depth, four bytes a pixel could be one float or four colours.
    depths = [stated[2]] if stated and stated[2] else [1, 3]
    shapes = [(*stated[:2], depth) for depth in depths] if stated else [] if is_bytes else [(size,)]
    for shape in shapes:
        if size and size == math.prod(shape):
            return "raw" if is_bytes else "list", DTYPES[kind], [shape]
        if is_bytes and len(depths) == 1 and size == 4 * math.prod(shape) and not _are_integers(values[0][0]):
            return "raw", tf.float32, [shape]
    raise InputError(
        f"{source}: the shape of an image of {size:,} {'bytes' if is_bytes else 'values'} is unclear; "
        "store PNG or JPEG, or give each record a height, width and depth that fit its uint8 or float32 pixels."
    )


def _are_integers(content: bytes) -> bool:
    """Returns whether the bytes look like int32 values, which are subnormal when read as float32."""
    sizes = abs(np.frombuffer(content, "<f4"))
    return bool(((sizes > 0) & (sizes < np.finfo(np.float32).tiny)).any())
