"""Reads images to predict on, a batch at a time, so that memory does not grow with the file."""

import contextlib
import math
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from ..errors import InputError
from ..typing import PathLike
from ..utils.files import local_path
from .dataset import is_named, load_images, reading_numpy
from .idx import ArrayFile, idx_paths, open_idx
from .shard_files import shard_files
from .shards import Shards

VALUES_PER_BATCH = 2**22
NPZ_NAMES = ("x_test", "x", "images")


def image_batches(source: PathLike | np.ndarray, shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    """Yields float32 batches `[rows, *shape]`. Of data with training and test images, it yields the test images.

    Args:
      source: An array, an `.npy` or IDX file, or anything that `load_images` takes.
      shape: The shape of one image, as the model takes it.
    """
    rows = max(1, VALUES_PER_BATCH // math.prod(shape))
    if isinstance(source, np.ndarray) or is_named(source):
        pixels = source if isinstance(source, np.ndarray) else load_images(source).test[0]
        source = "the array" if isinstance(source, np.ndarray) else source
        _check_shape(pixels.shape, pixels.dtype, shape, source)
        batches: Iterator[np.ndarray] = (pixels[start : start + rows] for start in range(0, len(pixels), rows))
    elif files := shard_files(source):
        shards = Shards(files.test or files.validation or files.train, str(source))
        _check_shape((1, *shards.schema.shape), np.dtype(shards.schema.dtype.as_numpy_dtype), shape, source)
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
    with _open_numpy(path) if path.suffix.lower() in (".npy", ".npz") else open_idx(path) as file:
        _check_shape(file.shape, file.dtype, shape, path)
        total = file.shape[0]
        rows = total if file.fortran_order else rows  # In Fortran order, no row is contiguous.
        for start in range(0, total, rows):
            count = min(rows, total - start)
            content = file.read(size := count * math.prod(shape) * file.dtype.itemsize)
            if len(content) < size:
                raise InputError(f"{path} is truncated: its header promises {total:,} images; fetch it again.")
            values = np.frombuffer(content, file.dtype)
            yield values.reshape((count, *file.shape[1:]), order="F" if file.fortran_order else "C")


@contextlib.contextmanager
def _open_numpy(path: Path) -> Iterator[ArrayFile]:
    """Opens an `.npy` file, or the images in an `.npz`, without loading the array."""
    with reading_numpy(path), contextlib.ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(path.open("rb"))
        if path.suffix.lower() == ".npz":
            archive = stack.enter_context(zipfile.ZipFile(file))
            names = {name.lower().removesuffix(".npy"): name for name in archive.namelist()}
            candidates = [name for name in NPZ_NAMES if name in names] or list(names)
            if not candidates or (candidates[0] not in NPZ_NAMES and len(names) > 1):
                raise InputError(f"{path} holds {', '.join(names)}; name the images {' or '.join(NPZ_NAMES)}.")
            file = stack.enter_context(archive.open(names[candidates[0]]))
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        shape, fortran_order, dtype = read(file)
        yield ArrayFile(file.read, shape, dtype, fortran_order)


def _check_shape(stored: tuple[int, ...], dtype: np.dtype, shape: tuple[int, ...], source: object) -> None:
    """Refuses an array of shape `stored` unless its rows are images of `shape`, squeezed or flattened."""
    found, wanted = ([size for size in sizes if size != 1] for sizes in (stored[1:], shape))
    is_same = found in (wanted, [math.prod(shape)]) or shape == (math.prod(stored[1:]),)
    if dtype.kind not in "biuf" or len(stored) < 2 or not stored[0] or not is_same:
        raise InputError(
            f"{source} holds {dtype} {list(stored)}, but the model takes numbers shaped [rows, {str(list(shape))[1:]}."
        )
