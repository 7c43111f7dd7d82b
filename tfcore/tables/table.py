"""Loads a labelled table, checks it, and splits it into training and test rows."""

import dataclasses
import os
from collections.abc import Mapping, Sequence

import numpy as np

from ..errors import InputError, count_of, listed, quoted, require_range, require_whole
from ..typing import JsonObject
from ..utils.files import local_path
from .checks.duplicates import duplicate_groups, repeats_are_copies, row_hashes
from .columns.column_types import CATEGORY, NUMBER, infer_kind, infer_reading, kind_as_text
from .columns.target import Labels, check_relabel
from .io.cells import Cells, ParseOptions, as_names
from .io.reader import Reader, TableSource
from .io.training_statistics import Reading, TrainingStatistics
from .split import Part

BUNDLED, BUNDLED_LABEL = "breast-cancer", "diagnosis"
TEST_SHARE = 0.2
_MIN_OVERLAP = 0.01
_MIN_CLASS_ROWS = 3  # One each to train, to validate and to test.


@dataclasses.dataclass(frozen=True)
class Table:
    """A labelled table, split into training and test rows.

    Attributes:
      train: The training rows.
      test: The test rows.
      label: The label column's name.
      classes: The class names. Of two, the second is the positive one.
      kinds: "number" or "category" for each column that is used.
      left_out: The reason for each column that is not.
      notes: What was done with the file.
      warnings: Reasons to doubt the test results.
      settings: The choices that a run on this table must keep when it resumes.
      statistics: The file's format, for reading later files alike.
    """

    train: Part
    test: Part
    label: str
    classes: tuple[str, ...]
    kinds: dict[str, str]
    left_out: dict[str, str]
    notes: list[str]
    warnings: list[str]
    settings: JsonObject
    statistics: TrainingStatistics


def load_table(
    data: TableSource = BUNDLED,
    label: str | None = None,
    *,
    positive: str | None = None,
    features: Sequence[str] | None = None,
    drop: Sequence[str] = (),
    categories: Sequence[str] = (),
    test_data: TableSource | None = None,
    train_rows: int | None = None,
    test_share: float | None = None,
    split_seed: int = 0,
    relabel: Mapping[str, str] | None = None,
    missing: Sequence[str] = (),
    decimal: str | None = None,
    date_order: str | None = None,
    encoding: str | None = None,
) -> Table:
    """Reads a labelled table, infers what its columns hold, and splits off the test rows.

    Args:
      data: A CSV, TSV, .xlsx or Parquet file, a data frame, a dict of columns, or "breast-cancer".
      label: The column to predict.
      positive: The class to catch, against all others. By default 1, yes or true, else the rarer of two.
      features: The columns to learn from. By default all but IDs, free text and constants.
      drop: Columns to leave out.
      categories: Columns whose numbers are codes.
      test_data: The test rows, in place of a share of `data`.
      train_rows: Trains on this many labelled rows and tests on the rest, in place of a share.
      test_share: The share of each class that is kept for testing; 0.2 by default.
      split_seed: Decides which rows make up that share.
      relabel: New names for classes. An empty one leaves the rows out.
      missing: Further words that mean no value.
      decimal: The decimal mark, "." or ",", if the file does not show it.
      date_order: "dmy", "mdy" or "ymd", if the file does not show it.
      encoding: The text encoding of `data` and `test_data`, such as "cp1252". By default it is detected.

    Raises:
      InputError: If a file is malformed or ambiguous, or an argument does not fit it.
    """
    _check_split(data, test_data, train_rows, test_share)
    require_whole("split_seed", split_seed, least=0, below=2**31)
    if is_bundled := isinstance(data, str) and data == BUNDLED:
        data, label = _breast_cancer(), label or BUNDLED_LABEL
    named = {"features": as_names(features), "drop": as_names(drop), "categories": as_names(categories)}
    options, relabel = ParseOptions(decimal, as_names(missing), date_order, encoding), relabel or {}
    reader = Reader(data, [*as_names(None if label is None else str(label)), *named["features"]], options)
    reader.source = BUNDLED if is_bundled else reader.source
    cells = reader.read_all()
    if label is None:
        raise InputError(f"Say which column of {cells.source} to predict with --label: {listed(cells.names, 25)}.")
    [label] = cells.find([str(label)], "which --label names")
    named = {flag: tuple(cells.find(names, f"which --{flag} names")) for flag, names in named.items()}
    if label in named["features"]:
        raise InputError(f"The label {quoted(label)} cannot be one of the --features; take it out.")

    labels = Labels(cells, label, relabel)
    if train_rows is not None and train_rows >= len(labels.labelled):
        count = f"{len(labels.labelled):,} labelled rows"
        raise InputError(f"--train_rows={train_rows} leaves no test rows: {cells.source} has {count}. Use fewer.")
    train_indices, test_indices = labels.labelled[:train_rows], labels.labelled[train_rows:]
    classes = labels.classes(train_indices, positive, _MIN_CLASS_ROWS)
    whole = Part(cells, labels.ids(classes), duplicate_groups(cells))
    notes = [*reader.notes, classes.note(label, whole.labels[train_indices]), *labels.unlabelled_notes()]
    train, test = whole.take(train_indices), whole.take(test_indices)
    if test_data is None and train_rows is None:
        test_share = test_share or TEST_SHARE
        train, test = train.split(test_share, split_seed)
        if copies := len(train_indices) - len(np.unique(whole.groups[train_indices])):
            notes.append(f"Found {count_of(copies, 'repeated row')}; copies stay on the same side of every split.")
    kinds, left_out, readings = _infer_columns(train.cells, label, named)
    train, test = (part._replace(cells=part.cells.with_readings(readings)) for part in (train, test))
    statistics = TrainingStatistics(cells.decimal, cells.names, label, readings)

    test_labels = labels
    if test_data is not None:
        reader = Reader(test_data, [label, *kinds], options, statistics)
        cells = reader.read_all()
        test_labels = Labels(cells, cells.find([label], "the label")[0], relabel)
        cells.find(list(kinds), "which training uses")
        test = Part(cells, test_labels.ids(classes), np.arange(len(cells))).take(test_labels.labelled)
        notes += reader.notes + test_labels.unlabelled_notes()
    check_relabel(relabel, labels, test_labels)
    if not len(test.labels):
        raise InputError(f"{cells.source} has too few different rows to keep any for testing.")
    settings: JsonObject = {"label": label, "classes": classes.names, **named}
    settings |= {"test_share": test_share, "train_rows": train_rows, "split_seed": split_seed}
    warnings = [] if test_share else _overlap_warnings(train.cells, test.cells)
    return Table(train, test, label, classes.names, kinds, left_out, notes, warnings, settings, statistics)


def _overlap_warnings(train: Cells, test: Cells) -> list[str]:
    seen = int(np.isin(row_hashes(test), row_hashes(train)).sum())
    if seen < _MIN_OVERLAP * len(test) or not repeats_are_copies(train):
        return []
    return [f"{seen:,} of the {len(test):,} test rows are copies of training rows, so every figure is too good."]


def _check_split(data: object, test_data: object, train_rows: int | None, test_share: float | None) -> None:
    if sum(choice is not None for choice in (test_data, train_rows, test_share)) > 1:
        raise InputError("test_data, train_rows and test_share each choose the test rows; give only one of them.")
    if train_rows is not None:
        require_whole("train_rows", train_rows)
    if test_share is not None:
        require_range("test_share", test_share, below=1, zero=False)
    files = [local_path(each).resolve() for each in (data, test_data) if isinstance(each, str | os.PathLike)]
    if data is test_data or len(set(files)) < len(files):
        raise InputError("--test_data is the training data, which would flatter the model; leave the flag out.")


def _infer_columns(
    cells: Cells, label: str, named: Mapping[str, tuple[str, ...]]
) -> tuple[dict[str, str], dict[str, str], dict[str, Reading]]:
    """Returns the kinds of the columns that are used, why the others are not, and the numeric ones' readings."""
    features, categories = named["features"], named["categories"]
    names = [name for name in dict.fromkeys(features or cells.names) if name != label and name not in named["drop"]]
    readings = {name: reading for name in names if name not in categories and (reading := infer_reading(cells, name))}
    cells = cells.with_readings(readings)
    found = {
        name: kind_as_text(cells, name, True) if name in categories else infer_kind(cells, name, bool(features))
        for name in names
    }
    kinds = {name: kind for name, kind in found.items() if kind in (NUMBER, CATEGORY)}
    left_out = {name: reason for name, reason in found.items() if name not in kinds}
    if not kinds:
        reasons = "; ".join(f"{quoted(name)} is {reason}" for name, reason in list(left_out.items())[:5])
        raise InputError(f"{cells.source} has no column to learn from{reasons and f' ({reasons})'}; see --features.")
    return kinds, left_out, {name: reading for name, reading in readings.items() if found[name] == NUMBER}


def _breast_cancer() -> dict[str, np.ndarray]:
    from sklearn.datasets import load_breast_cancer  # Slow to import, and only this source needs it.

    bundle = load_breast_cancer()
    columns = dict(zip(bundle.feature_names.tolist(), bundle.data.T, strict=True))
    return columns | {BUNDLED_LABEL: bundle.target_names[bundle.target]}
