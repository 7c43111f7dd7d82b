"""Loads labelled images from any source, checks them, and splits them into training and test rows."""

import contextlib
import dataclasses
import zipfile
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import InputError, as_input_error
from ..typing import NamedArrays, PathLike
from ..utils.files import local_path
from ..utils.limits import require_memory, unpacked_size
from .download import SOURCES, cached_folder
from .idx import idx_paths, read_idx
from .shard_files import ShardFiles, shard_files

if TYPE_CHECKING:
    from .shards import Shards  # It loads TensorFlow, which arrays do not need.

TEST_SHARE = 0.2
NPZ_LAYOUTS = [("x_train", "y_train", "x_test", "y_test"), ("x_train", "y_train"), ("x", "y"), ("images", "labels")]
# Records count as sorted if the first shuffle buffer's class shares are this far from all the records', beyond chance.
MAX_IMBALANCE = 0.25

type LabelledArrays = tuple[np.ndarray, np.ndarray]
type Split = LabelledArrays | Shards


@dataclasses.dataclass(frozen=True)
class Images[S: Split]:
    """A labelled image data set.

    Attributes:
      train, test: `(pixels, class ids)`. Pixels are `[rows, height, width, channels]`, or `[rows, features]` if they
        were stored flat, and keep their type. For TFRecord files, each is a function from an epoch's number to a
        dataset of such pairs.
      classes: The number of classes.
      brightest: The largest absolute training pixel. Dividing by it scales pixels to at most 1.
    """

    train: S
    test: S
    classes: int
    brightest: float

    @property
    def is_streamed(self) -> bool:
        """Whether the images are read from TFRecord files in each epoch."""
        return not isinstance(self.train, tuple)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one image."""
        return self.train[0].shape[1:] if isinstance(self.train, tuple) else self.train.schema.shape

    @property
    def training_rows(self) -> int:
        return len(self.train[1] if isinstance(self.train, tuple) else self.train)


def load_images(source: PathLike = "digits") -> Images[Any]:
    """Loads and checks a labelled image data set. If it has no test rows, a fifth of the rows become those.

    Args:
      source: "digits", "mnist", "fashion-mnist", an `.npz` file, or a folder of IDX or TFRecord files.

    Raises:
      InputError: If the data is missing, damaged or cannot train a classifier.
    """
    if not is_named(source) and (files := shard_files(source)):
        return _load_shards(files, str(source))
    arrays = _read_arrays(source)
    train = _validate(arrays["x_train"], arrays["y_train"], f"{source}: the training")
    classes = _count_classes(np.unique(train[1]), source, train[1])
    if "x_test" not in arrays:
        train, test = _train_test_split(train, source)
    else:
        test = _validate(arrays["x_test"], arrays["y_test"], f"{source}: the test")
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
    return Images(train, test, classes, _max_abs(train[0]))


def is_named(source: PathLike) -> bool:
    """Returns whether `source` is the name of a built-in data set, and so not a path."""
    return source == "digits" or source in SOURCES


def _load_shards(files: ShardFiles, source: str) -> "Images[Shards]":
    from .shards import Shards

    if not files.train:
        raise InputError(f'{source} has no training shards; put "train" in their names.')
    candidates = (Shards(paths, source) for paths in (files.test, files.validation) if paths)
    # Where the test labels are secret, they are stored as -1.
    test = next((shards for shards in candidates if shards.scan.classes.tolist() != [-1]), None)
    train = Shards(files.train, source, is_training=True, held_out=False if test is None else None)
    test = Shards(files.train, source, held_out=True) if test is None else test
    if train.schema != test.schema:
        raise InputError(f"{source}: the training and test records differ in shape, type or keys; write both alike.")
    present, counts, first_counts, _ = train.scan
    if present[0] < 0:
        raise InputError(f"{source}: the training labels hold {present[0]}; class ids are whole numbers from 0.")
    classes = _count_classes(present, source, None)
    if len(new := np.setdiff1d(test.scan.classes, present)):
        raise InputError(f"{source}: the test labels hold {new[0]}, and the training labels do not; number both alike.")
    shares, buffered = counts / counts.sum(), first_counts.sum()
    if abs(first_counts / buffered - shares).sum() / 2 > MAX_IMBALANCE + np.sqrt(shares / buffered).sum() / 2:
        fix = "write them shuffled"
        raise InputError(f"{source}: the records are sorted by class, too far for a stream to mix; {fix}.")
    return Images(train, test, classes, _max_abs(train.first_images()))


def _max_abs(pixels: np.ndarray) -> float:
    return max(float(pixels.max()), -float(pixels.min())) or 1.0


def _read_arrays(source: PathLike) -> NamedArrays:
    if source == "digits":
        from sklearn.datasets import load_digits  # Slow to import, and only this source needs it.

        digits = load_digits()
        return {"x_train": digits.images.astype(np.uint8), "y_train": digits.target}
    path = cached_folder(str(source)) if source in SOURCES else local_path(source)
    if not source or not path.exists():
        raise InputError(f"There is no data at {str(source)!r}; use digits, {', '.join(SOURCES)}, a folder or an .npz.")
    return {name: read_idx(file) for name, file in idx_paths(path).items()} if path.is_dir() else _read_npz(path)


def reading_numpy(path: Path) -> contextlib.AbstractContextManager[None]:
    fix = "name a whole NumPy file of numeric arrays, or the folder that holds the IDX files"
    return as_input_error(f"Cannot read {path}", fix, zipfile.BadZipFile, zlib.error, ValueError, EOFError)


def _read_npz(path: Path) -> NamedArrays:
    with reading_numpy(path), path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
        require_memory(path, 2 * unpacked_size(zipfile.ZipFile(file)), "write the images as TFRecord shards")
        names = {name.lower(): name for name in arrays.files}
        has_test = any("test" in name for name in names)
        for layout in NPZ_LAYOUTS[:1] if has_test else NPZ_LAYOUTS:
            if names.keys() >= set(layout):
                return {key: arrays[names[name]] for key, name in zip(NPZ_LAYOUTS[0], layout, strict=False)}
    found = ", ".join(names.values()) or "nothing"
    raise InputError(f"{path} holds {found}; name the arrays x_train, y_train, x_test and y_test, or x and y.")


def _validate(pixels: np.ndarray, labels: np.ndarray, prefix: str) -> LabelledArrays:
    """Returns pixels with a channel axis, and int64 class ids. `prefix` starts each error message."""
    if not pixels.size:
        raise InputError(f"{prefix} images are empty; store at least one row.")
    if pixels.dtype.kind not in "biuf" or not 2 <= pixels.ndim <= 4:
        raise InputError(f"{prefix} images are {pixels.dtype} {pixels.shape}; store numbers, [rows, height, width].")
    if labels.ndim == 2 and labels.shape[1] > 1 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if labels.dtype.kind not in "biuf" or not labels.ndim or labels.size != len(labels):
        raise InputError(f"{prefix} labels are {labels.dtype} {labels.shape}; store class ids from 0, or one-hot rows.")
    if len(pixels) != len(labels):
        raise InputError(f"{prefix} images have {len(pixels)} rows but the labels {len(labels)}; they must match.")
    labels = labels.ravel().astype(np.float64)
    wrong = ~((labels >= 0) & (labels < 2**31) & (labels == np.floor(labels)))
    if wrong.any():
        row = wrong.argmax()
        raise InputError(f"{prefix} labels hold {labels[row]:g} in row {row}; class ids are whole numbers from 0.")
    if pixels.dtype.kind == "f" and not (finite := np.isfinite(pixels).reshape(len(pixels), -1).all(axis=1)).all():
        raise InputError(f"{prefix} images hold NaN or infinity in row {finite.argmin()}; fill or drop that row.")
    return pixels[..., None] if pixels.ndim == 3 else pixels, labels.astype(np.int64)


def _count_classes(present: np.ndarray, source: object, labels: np.ndarray | None) -> int:
    """Returns the number of classes. It refuses a gap in the ids, which most often means a stray value such as 255."""
    if len(present) < 2:
        raise InputError(f"{source}: every training label is {present[0]}; a classifier needs two classes or more.")
    expected = np.arange(len(present)) + min(1, present[0])
    if (present != expected).any():
        index = (present != expected).argmax()
        where = "" if labels is None else f" in row {(labels == present[index]).argmax()}"
        raise InputError(
            f"{source}: the training labels hold {present[index]}{where} but no "
            f"{expected[index]}; correct that label, or number the classes from 0 without gaps."
        )
    return int(present[-1]) + 1


def _train_test_split(rows: LabelledArrays, source: object) -> tuple[LabelledArrays, LabelledArrays]:
    from sklearn.model_selection import train_test_split

    pixels, labels = rows
    problem = f"{source}: some class has too few rows to set test rows aside"
    with as_input_error(problem, "add x_test, y_test", ValueError, with_cause=False):
        # A fixed state, so that every seed and every recipe is tested on the same rows.
        train, test = train_test_split(np.arange(len(labels)), test_size=TEST_SHARE, stratify=labels, random_state=0)
    return (pixels[train], labels[train]), (pixels[test], labels[test])
