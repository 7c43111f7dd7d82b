"""Images to be scored, a batch at a time, so that memory does not grow with the file."""

import contextlib
import math
import os
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from ..errors import InputError, first_line
from ..utils.files import local_path
from .dataset import is_named, load_images
from .idx import idx_paths, opened_idx
from .shard_files import shard_files
from .shards import Shards

_VALUES_PER_BATCH = 2**22
_NPZ_NAMES = ("x_test", "x", "images")


def image_batches(source: str | os.PathLike[str] | np.ndarray, shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    """float32 `[rows, *shape]`. Of data that has training and test images, these are the test images."""
    rows = max(1, _VALUES_PER_BATCH // math.prod(shape))
    if isinstance(source, np.ndarray) or is_named(source):
        pixels = source if isinstance(source, np.ndarray) else load_images(source).test[0]
        source = "the array" if isinstance(source, np.ndarray) else source
        _check(pixels.shape, pixels.dtype, shape, source)
        batches: Iterator[np.ndarray] = (pixels[start : start + rows] for start in range(0, len(pixels), rows))
    elif files := shard_files(source):
        shards = Shards(files.test or files.validation or files.train, str(source))
        _check((1, *shards.layout.shape), np.dtype(shards.layout.dtype.as_numpy_dtype), shape, source)
        batches = shards.images()
    else:
        batches = _file_batches(local_path(source), shape, rows)
    done = 0
    for batch in batches:
        batch = batch.reshape(-1, *shape).astype(np.float32)
        if not (finite := np.isfinite(batch).reshape(len(batch), -1).all(axis=1)).all():
            raise InputError(f"{source}: image {done + finite.argmin()} holds NaN or infinity; fill or drop it.")
        done += len(batch)
        yield batch


def _file_batches(path: Path, shape: tuple[int, ...], rows: int) -> Iterator[np.ndarray]:
    if not path.exists():
        raise InputError(f"There is no data at {str(path)!r}; name an .npz, an .npy, an IDX file or a folder of those.")
    if path.is_dir():
        paths = idx_paths(path)
        path = paths.get("x_test", paths["x_train"])
    with _opened_numpy(path) if path.suffix.lower() in (".npy", ".npz") else opened_idx(path) as opened:
        file, stored_shape, dtype, *is_by_column = opened
        _check(stored_shape, dtype, shape, path)
        # A file in Fortran's order has no rows to read one by one.
        rows, order = (stored_shape[0], "F") if any(is_by_column) else (rows, "C")
        for start in range(0, stored_shape[0], rows):
            count = min(rows, stored_shape[0] - start)
            content = file.read(size := count * math.prod(shape) * dtype.itemsize)
            if len(content) < size:
                raise InputError(
                    f"{path} is truncated: its header promises {stored_shape[0]:,} images; fetch it again."
                )
            yield np.frombuffer(content, dtype).reshape((count, *stored_shape[1:]), order=order)  # type: ignore[call-overload]


@contextlib.contextmanager
def _opened_numpy(path: Path) -> Iterator[tuple[IO[bytes], tuple[int, ...], np.dtype, bool]]:
    try:
        with contextlib.ExitStack() as stack:
            file: IO[bytes] = stack.enter_context(path.open("rb"))
            if path.suffix.lower() == ".npz":
                archive = stack.enter_context(zipfile.ZipFile(file))
                names = {name.lower().removesuffix(".npy"): name for name in archive.namelist()}
                fitting = [name for name in _NPZ_NAMES if name in names] or list(names)
                if not fitting or (fitting[0] not in _NPZ_NAMES and len(names) > 1):
                    raise InputError(f"{path} holds {', '.join(names)}; name the images {' or '.join(_NPZ_NAMES)}.")
                file = stack.enter_context(archive.open(names[fitting[0]]))
            is_first_version = np.lib.format.read_magic(file) == (1, 0)
            read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
            shape, is_by_column, dtype = read(file)
            yield file, shape, dtype, is_by_column
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        raise InputError(f"Cannot read {path} ({first_line(error)}); name a whole file of numeric arrays.") from error


def _check(stored: tuple[int, ...], dtype: np.dtype, shape: tuple[int, ...], source: object) -> None:
    def sides(sizes: tuple[int, ...]) -> list[int]:
        return [size for size in sizes if size != 1]

    is_same = sides(stored[1:]) in (sides(shape), [math.prod(shape)]) or shape == (math.prod(stored[1:]),)
    if dtype.kind not in "biuf" or len(stored) < 2 or not stored[0] or not is_same:
        raise InputError(
            f"{source} holds {dtype} {list(stored)}, but the model takes numbers shaped [rows, {str(list(shape))[1:]}."
        )
