"""Reads the IDX format of MNIST and its relatives."""

import contextlib
import gzip
import math
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import InputError, as_input_error
from ..utils.limits import require_memory

DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
CHUNK_BYTES = 2**24
MAX_GZIP_RATIO = 1032  # No gzip file unpacks to more times its size.


class ArrayFile(NamedTuple):
    """An array's open file, just past its header. `read(n)` returns up to `n` more bytes of its values."""

    read: Callable[[int], bytes]
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran_order: bool = False


@contextlib.contextmanager
def open_idx(path: Path) -> Iterator[ArrayFile]:
    """Opens an IDX file, gzipped or not, and checks its header."""
    with path.open("rb") as file:
        # By content, because browsers unpack downloads and keep the name.
        opener = gzip.open if file.read(2) == b"\x1f\x8b" else open
    damage = EOFError, gzip.BadGzipFile, zlib.error
    with as_input_error(f"{path} is truncated or damaged", "fetch it again", *damage), opener(path, "rb") as file:
        magic = file.read(4)
        if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in DTYPES or not 1 <= magic[3] <= 4:
            raise InputError(f"{path} is not an IDX file; fetch it again, or name an .npz.")
        sizes = file.read(4 * magic[3])
        if len(sizes) < 4 * magic[3]:
            raise InputError(f"{path} is truncated inside its header; fetch it again.")
        shape, dtype = tuple(np.frombuffer(sizes, ">u4").tolist()), np.dtype(DTYPES[magic[2]])
        expected = math.prod(shape) * dtype.itemsize
        if expected > (path.stat().st_size * MAX_GZIP_RATIO if opener is gzip.open else path.stat().st_size):
            raise InputError(f"{path} is truncated: its header promises {expected:,} bytes of data; fetch it again.")
        yield ArrayFile(file.read, shape, dtype)


def read_idx(path: Path) -> np.ndarray:
    """Returns the array in an IDX file. It allocates for what the file holds, never for what its header claims."""
    with open_idx(path) as (read, shape, dtype, _):
        expected, content = math.prod(shape) * dtype.itemsize, bytearray()
        require_memory(path, 2 * expected, "write the images as TFRecord shards")
        while len(content) <= expected and (chunk := read(CHUNK_BYTES)):
            content += chunk
    if len(content) != expected or not expected:
        fault = f"truncated at {len(content):,}" if len(content) < expected else "longer" if content else "empty"
        raise InputError(f"{path} is {fault}: its header promises {expected:,} bytes of data; fetch it again.")
    return np.frombuffer(content, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)


def idx_paths(folder: Path) -> dict[str, Path]:
    """Returns the files of a folder like MNIST's, as `x_train`, `y_train` and, if present, `x_test` and `y_test`."""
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
