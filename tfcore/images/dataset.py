"""Labelled images from any source, checked and split into training and test rows."""

import dataclasses
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, first_line
from ..utils.files import local_path
from ..utils.limits import require_memory, unpacked_size
from .download import SOURCES, cached_folder
from .idx import idx_paths, read_idx
from .shard_files import ShardFiles, shard_files

_TEST_SHARE = 0.2
_NPZ_LAYOUTS = [("x_train", "y_train", "x_test", "y_test"), ("x_train", "y_train"), ("x", "y"), ("images", "labels")]
# A first shuffle this far from the classes' shares, beyond chance, means that the records are sorted.
_MAX_IMBALANCE = 0.25
Split = tuple[np.ndarray, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Images:
    """`train` and `test` are `(pixels, class ids)`, with pixels `[rows, height, width, channels]` as they were stored.

    Flat rows stay `[rows, features]`. Dividing by `brightest`, the largest training value, scales pixels to 0..1.
    Of TFRecord files, `train` and `test` are functions from an epoch's number to a dataset of such pairs.
    """

    train: Any
    test: Any
    classes: int
    brightest: float

    @property
    def is_streamed(self) -> bool:
        return callable(self.train)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.train.layout.shape if self.is_streamed else self.train[0].shape[1:]

    @property
    def training_rows(self) -> int:
        return len(self.train if self.is_streamed else self.train[1])


def load_images(source: str | os.PathLike[str] = "digits") -> Images:
    """`source` is "digits", "mnist", "fashion-mnist", an `.npz` file, or a folder of IDX or TFRecord files."""
    if not is_named(source) and (files := shard_files(source)):
        return _streamed(files, str(source))
    arrays = _read(source)
    train = _checked(arrays["x_train"], arrays["y_train"], f"{source}: the training")
    classes = _count_classes(np.unique(train[1]), source, train[1])
    if "x_test" not in arrays:
        train, test = _split(train, source)
    else:
        test = _checked(arrays["x_test"], arrays["y_test"], f"{source}: the test")
    if train[0].shape[1:] != test[0].shape[1:]:
        shapes = f"{train[0].shape[1:]} and {test[0].shape[1:]}"
        raise InputError(f"{source}: the training and test images have shapes {shapes}; they must match.")
    if (train[0].dtype.kind == "f") != (test[0].dtype.kind == "f"):
        types = f"{train[0].dtype} and {test[0].dtype}"
        raise InputError(f"{source}: the training and test images are {types}; store both on the same scale and type.")
    if (unseen := ~np.isin(test[1], train[1])).any():
        raise InputError(
            f"{source}: the test labels hold {test[1][unseen.argmax()]} in row {unseen.argmax()}, but the training "
            f"classes run from {train[1].min()} to {classes - 1}; number both alike, or drop that row."
        )
    return Images(train, test, classes, _brightest(train[0]))


def is_named(source: str | os.PathLike[str]) -> bool:
    return source == "digits" or source in SOURCES


def _streamed(files: ShardFiles, source: str) -> Images:
    from .shards import Shards

    if not files.train:
        raise InputError(f'{source} has no training shards; put "train" in their names.')
    others = (Shards(paths, source) for paths in (files.test, files.validation) if paths)
    # Where the test labels are secret, they are stored as -1.
    test = next((own for own in others if own.scan.classes.tolist() != [-1]), None)
    train = Shards(files.train, source, is_training=True, held_out=False if test is None else None)
    test = Shards(files.train, source, held_out=True) if test is None else test
    if train.layout != test.layout:
        raise InputError(f"{source}: the training and test records differ in shape, type or keys; write both alike.")
    present, counts, early, _ = train.scan
    if present[0] < 0:
        raise InputError(f"{source}: the training labels hold {present[0]}; class ids are whole numbers from 0.")
    classes = _count_classes(present, source, None)
    if len(unseen := np.setdiff1d(test.scan.classes, present)):
        raise InputError(
            f"{source}: the test labels hold {unseen[0]}, and the training labels do not; number both alike."
        )
    shares = counts / counts.sum()
    if abs(early / early.sum() - shares).sum() / 2 > _MAX_IMBALANCE + np.sqrt(shares / early.sum()).sum() / 2:
        raise InputError(
            f"{source}: the records are sorted by class, too far for a stream to mix; write them shuffled."
        )
    return Images(train, test, classes, _brightest(train.first_images()))


def _brightest(pixels: np.ndarray) -> float:
    return max(float(pixels.max()), -float(pixels.min())) or 1.0


def _read(source: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    if source == "digits":
        from sklearn.datasets import load_digits  # Slow to import, and only this source needs it.

        digits = load_digits()
        return {"x_train": digits.images.astype(np.uint8), "y_train": digits.target}
    path = cached_folder(str(source)) if source in SOURCES else local_path(source)
    if not source or not path.exists():
        raise InputError(f"There is no data at {str(source)!r}; use digits, {', '.join(SOURCES)}, a folder or an .npz.")
    return {name: read_idx(file) for name, file in idx_paths(path).items()} if path.is_dir() else _read_npz(path)


def _read_npz(path: Path) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            require_memory(path, 2 * unpacked_size(zipfile.ZipFile(file)), "write the images as TFRecord shards")
            names = {name.lower(): name for name in arrays.files}
            has_test = any("test" in name for name in names)
            for layout in _NPZ_LAYOUTS[:1] if has_test else _NPZ_LAYOUTS:
                if names.keys() >= set(layout):
                    return {ours: arrays[names[name]] for ours, name in zip(_NPZ_LAYOUTS[0], layout, strict=False)}
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        fix = "name a whole .npz of numeric arrays, or the folder that holds the IDX files"
        raise InputError(f"Cannot read {path} ({first_line(error)}); {fix}.") from error
    found = ", ".join(names.values()) or "nothing"
    raise InputError(f"{path} holds {found}; name the arrays x_train, y_train, x_test and y_test, or x and y.")


def _checked(pixels: np.ndarray, labels: np.ndarray, which: str) -> Split:
    if not pixels.size:
        raise InputError(f"{which} images are empty; store at least one row.")
    if pixels.dtype.kind not in "biuf" or not 2 <= pixels.ndim <= 4:
        raise InputError(f"{which} images are {pixels.dtype} {pixels.shape}; store numbers, [rows, height, width].")
    if labels.ndim == 2 and labels.shape[1] > 1 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if labels.dtype.kind not in "biuf" or not labels.ndim or labels.size != len(labels):
        raise InputError(f"{which} labels are {labels.dtype} {labels.shape}; store class ids from 0, or one-hot rows.")
    if len(pixels) != len(labels):
        raise InputError(f"{which} images have {len(pixels)} rows but the labels {len(labels)}; they must match.")
    labels = labels.ravel().astype(np.float64)
    wrong = ~((labels >= 0) & (labels < 2**31) & (labels == np.floor(labels)))
    if wrong.any():
        row = wrong.argmax()
        raise InputError(f"{which} labels hold {labels[row]:g} in row {row}; class ids are whole numbers from 0.")
    if pixels.dtype.kind == "f" and not (finite := np.isfinite(pixels).reshape(len(pixels), -1).all(axis=1)).all():
        raise InputError(f"{which} images hold NaN or infinity in row {finite.argmin()}; fill or drop that row.")
    return pixels[..., None] if pixels.ndim == 3 else pixels, labels.astype(np.int64)


def _count_classes(present: np.ndarray, source: object, labels: np.ndarray | None) -> int:
    """A gap in the ids most often means a stray value such as 255, which would silently add empty classes."""
    if len(present) < 2:
        raise InputError(f"{source}: every training label is {present[0]}; a classifier needs two classes or more.")
    expected = np.arange(len(present)) + min(1, present[0])
    if (present != expected).any():
        at = (present != expected).argmax()
        where = "" if labels is None else f" in row {(labels == present[at]).argmax()}"
        raise InputError(
            f"{source}: the training labels hold {present[at]}{where} but no "
            f"{expected[at]}; correct that label, or number the classes from 0 without gaps."
        )
    return int(present[-1]) + 1


def _split(rows: Split, source: object) -> tuple[Split, Split]:
    from sklearn.model_selection import train_test_split

    pixels, labels = rows
    try:
        # A fixed state, so that every seed and every recipe is tested on the same rows.
        train, test = train_test_split(np.arange(len(labels)), test_size=_TEST_SHARE, stratify=labels, random_state=0)
    except ValueError as error:
        raise InputError(
            f"{source}: some class has too few rows to set test rows aside; add x_test, y_test."
        ) from error
    return (pixels[train], labels[train]), (pixels[test], labels[test])
