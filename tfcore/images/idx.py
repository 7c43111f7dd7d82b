"""The IDX format of MNIST and its relatives."""

import contextlib
import gzip
import math
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, first_line
from ..utils.limits import require_memory

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_CHUNK = 2**24
_MAX_PACKING = 1032  # No gzip file unpacks to more times its size.


@contextlib.contextmanager
def opened_idx(path: Path) -> Iterator[tuple[Any, tuple[int, ...], np.dtype]]:
    """The file, gzipped or not, just past its header; and the shape and type that the header gives."""
    with path.open("rb") as file:
        # By content, because browsers unpack downloads and keep the name.
        opener = gzip.open if file.read(2) == b"\x1f\x8b" else open
    try:
        with opener(path, "rb") as file:
            magic = file.read(4)
            if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _TYPES or not 1 <= magic[3] <= 4:
                raise InputError(f"{path} is not an IDX file; fetch it again, or name an .npz.")
            sizes = file.read(4 * magic[3])
            if len(sizes) < 4 * magic[3]:
                raise InputError(f"{path} is truncated inside its header; fetch it again.")
            shape, dtype = tuple(np.frombuffer(sizes, ">u4").tolist()), np.dtype(_TYPES[magic[2]])
            expected = math.prod(shape) * dtype.itemsize
            if expected > (path.stat().st_size * _MAX_PACKING if opener is gzip.open else path.stat().st_size):
                raise InputError(
                    f"{path} is truncated: its header promises {expected:,} bytes of data; fetch it again."
                )
            yield file, shape, dtype
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is truncated or damaged ({first_line(error)}); fetch it again.") from error


def read_idx(path: Path) -> np.ndarray:
    """Memory follows what the file holds, never what its header claims."""
    with opened_idx(path) as (file, shape, dtype):
        expected, content = math.prod(shape) * dtype.itemsize, bytearray()
        require_memory(path, 2 * expected, "write the images as TFRecord shards")
        while len(content) <= expected and (chunk := file.read(_CHUNK)):
            content += chunk
    if len(content) != expected or not expected:
        fault = f"truncated at {len(content):,}" if len(content) < expected else "longer" if content else "empty"
        raise InputError(f"{path} is {fault}: its header promises {expected:,} bytes of data; fetch it again.")
    return np.frombuffer(content, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)


def idx_paths(folder: Path) -> dict[str, Path]:
    """The files of a folder laid out like MNIST's, as `x_train`, `y_train` and, if present, `x_test`, `y_test`."""
    paths = {}
    names = sorted(path.name for path in folder.iterdir() if path.is_file() and not path.name.startswith("."))
    for split, split_pattern in [("train", "train"), ("test", "t10k|test")]:
        for part, kind in [("x", "images"), ("y", "labels")]:
            pattern = rf".*({split_pattern})[-_.]{kind}[-_.]idx\d[-_.][a-z]+(\.gz)?"
            found = [name for name in names if re.fullmatch(pattern, name, re.IGNORECASE)]
            if len({name.removesuffix(".gz").replace(".", "-") for name in found}) > 1:
                raise InputError(f"{folder} has several files of {split} {kind} ({', '.join(found)}); keep one set.")
            if found:
                paths[f"{part}_{split}"] = folder / found[0]
            elif split == "train" or any(re.search(f"({split_pattern}).*idx", name, re.IGNORECASE) for name in names):
                example = f"{split_pattern.split('|')[0]}-{kind}-idx{3 if part == 'x' else 1}-ubyte"
                raise InputError(f"{folder} has no {split} {kind}; it needs a file named like {example} or .gz.")
    return paths
