"""The image and the label in a `tf.train.Example`, under the names and in the forms that are in common use."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from ..errors import InputError, listed

_IMAGE_KEYS = ("image", "image/encoded", "image_raw", "img", "pixels", "x")
_LABEL_KEYS = ("label", "image/class/label", "labels", "class", "y")
_SIDES = (("height",), ("width",), ("depth", "channels"))
_PICTURES = (b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff")


@dataclasses.dataclass(frozen=True)
class Layout:
    """`form` is "picture" for PNG or JPEG, "raw" for the bytes of an array, or "list"."""

    image_key: str
    label_key: str | None
    form: str
    dtype: tf.DType
    shape: tuple[int, ...]

    @classmethod
    def of(cls, records: Sequence[bytes], source: str) -> "Layout":
        """From the first few `records`."""
        try:
            examples = [tf.train.Example.FromString(record).features.feature for record in records]
        except DecodeError:
            raise InputError(f"{source}: the records are not tf.train.Examples; write them as those.") from None
        first = examples[0]
        image_key, label_key = (
            next((key for key in keys if key in first), None) for keys in (_IMAGE_KEYS, _LABEL_KEYS)
        )
        if image_key is None:
            raise InputError(
                f'{source}: the records hold {listed(sorted(first)) or "nothing"}; name the image "image".'
            )
        form, dtype, shapes = _form_of([example[image_key] for example in examples], _stated_shape(first), source)
        if len(sizes := sorted({shape[:2] for shape in shapes})) > 1:
            raise InputError(f"{source}: the images have sizes {sizes[0]} and {sizes[1]}; store them all at one size.")
        return cls(image_key, label_key, form, dtype, max(shapes))

    def images(self, records: tf.Tensor) -> tf.Tensor:
        """`[records, *shape]`."""
        if self.form == "list":
            return _feature(records, self.image_key, self.shape, self.dtype)
        content = _feature(records, self.image_key, (), tf.string)
        if self.form == "raw":
            values = tf.ensure_shape(tf.io.decode_raw(content, self.dtype), [None, math.prod(self.shape)])
            return tf.reshape(values, [-1, *self.shape])

        def decode(picture: tf.Tensor) -> tf.Tensor:
            # This op reads JPEG too.
            return tf.ensure_shape(tf.io.decode_png(picture, self.shape[2]), self.shape)

        return tf.map_fn(decode, content, fn_output_signature=tf.TensorSpec(self.shape, tf.uint8))

    def labels(self, records: tf.Tensor) -> tf.Tensor:
        return _feature(records, self.label_key, (), tf.int64)


def _feature(records: tf.Tensor, key: Any, shape: tuple[int, ...], dtype: tf.DType) -> tf.Tensor:
    return tf.io.parse_example(records, {key: tf.io.FixedLenFeature(shape, dtype)})[key]


def _stated_shape(features: Any) -> tuple[int, ...] | None:
    height, width, channels = (
        next(
            (size for key in features if key.rpartition("/")[2] in names for size in features[key].int64_list.value), 0
        )
        for names in _SIDES
    )
    return (height, width, channels) if height and width else None


def _form_of(images: list[Any], stated: tuple[int, ...] | None, source: str) -> tuple[str, tf.DType, list[Any]]:
    kind = images[0].WhichOneof("kind") or "bytes_list"
    values = [getattr(image, kind).value for image in images]
    if kind == "bytes_list" and all(len(own) == 1 and own[0].startswith(_PICTURES) for own in values):
        return "picture", tf.uint8, [tuple(tf.io.decode_png(own[0]).shape) for own in values]
    size = sum(map(len, values[0])) if kind == "bytes_list" else len(values[0])
    # Without a stated depth, four bytes a pixel could be one float or four colours.
    depths = [stated[2]] if stated and stated[2] else [1, 3]
    shapes = [(*stated[:2], depth) for depth in depths] if stated else [(size,)] * (kind != "bytes_list")
    if kind == "bytes_list":
        types = [(tf.uint8, 1), *[(tf.float32, 4)] * (len(depths) == 1)]
    else:
        types = [(tf.float32 if kind == "float_list" else tf.int64, 1)]
    for shape in shapes:
        for dtype, width in types:
            if size and size == math.prod(shape) * width and (width == 1 or not _are_integers(values[0][0])):
                return "raw" if kind == "bytes_list" else "list", dtype, [shape]
    raise InputError(
        f"{source}: the shape of an image of {size:,} {'bytes' if kind == 'bytes_list' else 'values'} is unclear; "
        "store PNG or JPEG, or give each record a height, width and depth that fit its uint8 or float32 pixels."
    )


def _are_integers(content: bytes) -> bool:
    """Read as float32, they are far too small to be pixels."""
    sizes = abs(np.frombuffer(content, "<f4"))
    return bool(((sizes > 0) & (sizes < np.finfo(np.float32).tiny)).any())
