"""A labelled table, checked and split into training and test rows."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError, listed, quoted, require_range, require_whole
from .cells import Cells, Spelling, as_names
from .labels import Labels
from .reader import Reader
from .split import stratified
from .survey import CATEGORY, NUMBER, kind_of

BUNDLED, BUNDLED_LABEL = "breast-cancer", "diagnosis"
TEST_SHARE = 0.2
_LEAST_CLASS_ROWS = 3  # One each to train, to validate and to test.


class Part(NamedTuple):
    cells: Cells
    labels: np.ndarray

    def take(self, rows: np.ndarray) -> "Part":
        return Part(self.cells.take(rows), self.labels[rows])


@dataclasses.dataclass(frozen=True)
class Table:
    """`kinds` has "number" or "category" for each column that is used, and `left_out` the reason for each other one.

    Of two `classes`, the second is the positive one. `notes` say what was done with the file.
    """

    train: Part
    test: Part
    label: str
    classes: tuple[str, ...]
    kinds: dict[str, str]
    left_out: dict[str, str]
    notes: list[str]
    # The choices that a run on this table must keep when it resumes.
    settings: dict[str, Any]


def load_table(
    data: Any = BUNDLED,
    label: str | None = None,
    *,
    positive: str | None = None,
    features: Sequence[str] | None = None,
    drop: Sequence[str] = (),
    categories: Sequence[str] = (),
    test_data: Any = None,
    train_rows: int | None = None,
    test_share: float | None = None,
    relabel: Mapping[str, str] | None = None,
    missing: Sequence[str] = (),
    decimal: str | None = None,
) -> Table:
    """`data` is a path, a data frame or a dict of columns. The other arguments are the flags of `tfcore table`."""
    _check_split(data, test_data, train_rows, test_share)
    if isinstance(data, str) and data == BUNDLED:
        data, label, source = _breast_cancer(), label or BUNDLED_LABEL, BUNDLED
    else:
        source = None
    named = {"features": as_names(features), "drop": as_names(drop), "categories": as_names(categories)}
    spelling, relabel = Spelling(decimal, as_names(missing)), relabel or {}
    reader = Reader(data, [*as_names(label), *named["features"]], spelling)
    reader.source = source or reader.source
    cells = reader.whole()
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
    train_at, test_at = labels.labelled[:train_rows], labels.labelled[train_rows:]
    classes = labels.classes(train_at, positive, _LEAST_CLASS_ROWS)
    whole = Part(cells, labels.ids(classes))
    notes = [*reader.notes, classes.note(label, whole.labels[train_at]), *labels.unlabelled_notes()]
    if test_data is None and train_rows is None:
        train_at, test_at = (train_at[at] for at in stratified(whole.labels[train_at], test_share or TEST_SHARE))
    train = whole.take(train_at)
    kinds, left_out = _survey(train.cells, label, named, len(cells))

    if test_data is None:
        test = whole.take(test_at)
    else:
        reader = Reader(test_data, [label, *kinds], spelling, cells.spelling.decimal)
        cells = reader.whole()
        labels = Labels(cells, cells.find([label], "the label")[0], relabel)
        cells.find(list(kinds), "which training uses")
        test = Part(cells, labels.ids(classes)).take(labels.labelled)
        notes += reader.notes + labels.unlabelled_notes()
    settings = {"label": label, "classes": classes.names, **named}
    return Table(train, test, label, classes.names, kinds, left_out, notes, settings)


def _check_split(data: Any, test_data: Any, train_rows: int | None, test_share: float | None) -> None:
    if sum(choice is not None for choice in (test_data, train_rows, test_share)) > 1:
        raise InputError("test_data, train_rows and test_share each choose the test rows; give only one of them.")
    if train_rows is not None:
        require_whole("train_rows", train_rows)
    if test_share is not None:
        require_range("test_share", test_share, below=1, zero=False)
    files = {Path(each).expanduser().resolve() for each in (data, test_data) if isinstance(each, str | os.PathLike)}
    if data is test_data or (
        isinstance(test_data, str | os.PathLike) and isinstance(data, str | os.PathLike) and len(files) == 1
    ):
        raise InputError("--test_data is the training data, which would flatter the model; leave the flag out.")


def _survey(
    cells: Cells, label: str, named: Mapping[str, tuple[str, ...]], file_rows: int
) -> tuple[dict[str, str], dict[str, str]]:
    features, categories = named["features"], named["categories"]
    names = [name for name in dict.fromkeys(features or cells.names) if name != label and name not in named["drop"]]
    found = {name: kind_of(cells, name, file_rows, name in categories, bool(features)) for name in names}
    kinds = {name: kind for name, kind in found.items() if kind in (NUMBER, CATEGORY)}
    left_out = {name: reason for name, reason in found.items() if name not in kinds}
    if not kinds:
        reasons = "; ".join(f"{quoted(name)} is {reason}" for name, reason in list(left_out.items())[:5])
        raise InputError(f"{cells.source} has no column to learn from{reasons and f' ({reasons})'}; see --features.")
    return kinds, left_out


def _breast_cancer() -> dict[str, Any]:
    from sklearn.datasets import load_breast_cancer  # Slow to import, and only this source needs it.

    bundle = load_breast_cancer()
    columns = dict(zip(bundle.feature_names.tolist(), bundle.data.T, strict=True))
    return columns | {BUNDLED_LABEL: bundle.target_names[bundle.target]}
