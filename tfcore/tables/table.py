"""A labelled table, checked and split into training and test rows."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError, count_of, listed, quoted, require_range, require_whole
from ..utils.files import local_path
from .checks.duplicates import originals, repeats_are_copies, row_keys
from .columns.survey import CATEGORY, NUMBER, kind_as_text, kind_of, reading_of
from .columns.target import Labels, refuse_unused
from .io.cells import Cells, Spelling, as_names
from .io.reader import Reader
from .io.text import foreign_words
from .io.training_statistics import Familiar
from .split import stratified

BUNDLED, BUNDLED_LABEL = "breast-cancer", "diagnosis"
TEST_SHARE = 0.2
_NOTABLE_OVERLAP = 0.01
_MIN_CLASS_ROWS = 3  # One each to train, to validate and to test.


class Part(NamedTuple):
    cells: Cells
    labels: np.ndarray
    # Rows that are copies of each other have the same number here, and are never split.
    groups: np.ndarray

    def take(self, rows: np.ndarray) -> "Part":
        return Part(self.cells.take(rows), self.labels[rows], self.groups[rows])

    def split(self, share: float, seed: int = 0) -> tuple["Part", "Part"]:
        kept, aside = stratified(self.labels, share, seed, self.groups)
        return self.take(kept), self.take(aside)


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
    warnings: list[str]
    # The choices that a run on this table must keep when it resumes.
    settings: dict[str, Any]
    familiar: Familiar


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
    split_seed: int = 0,
    relabel: Mapping[str, str] | None = None,
    missing: Sequence[str] = (),
    decimal: str | None = None,
    date_order: str | None = None,
) -> Table:
    """`data` is a path, a data frame or a dict of columns. The other arguments are the flags of `tfcore table`."""
    _check_split(data, test_data, train_rows, test_share)
    require_whole("split_seed", split_seed, least=0)
    require_range("split_seed", split_seed, below=2**31)
    if isinstance(data, str) and data == BUNDLED:
        data, label, source = _breast_cancer(), label or BUNDLED_LABEL, BUNDLED
    else:
        source = None
    named = {"features": as_names(features), "drop": as_names(drop), "categories": as_names(categories)}
    spelling, relabel = Spelling(decimal, as_names(missing), date_order), relabel or {}
    reader = Reader(data, [*as_names(None if label is None else str(label)), *named["features"]], spelling)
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
    classes = labels.classes(train_at, positive, _MIN_CLASS_ROWS)
    whole = Part(cells, labels.ids(classes), originals(cells))
    notes = [*reader.notes, classes.note(label, whole.labels[train_at]), *labels.unlabelled_notes()]
    train, test = whole.take(train_at), whole.take(test_at)
    if test_data is None and train_rows is None:
        test_share = test_share or TEST_SHARE
        train, test = train.split(test_share, split_seed)
        if copies := len(train_at) - len(np.unique(whole.groups[train_at])):
            notes.append(f"Found {count_of(copies, 'repeated row')}; copies stay on the same side of every split.")
    kinds, left_out, readings = _survey(train.cells, label, named)
    train, test = (part._replace(cells=part.cells.read_as(readings)) for part in (train, test))
    categories_seen = [text for name in kinds if kinds[name] == CATEGORY for text in train.cells.texts(name).distinct]
    familiar = Familiar(cells.decimal, cells.names, label, foreign_words(categories_seen), readings)

    test_labels = labels
    if test_data is not None:
        reader = Reader(test_data, [label, *kinds], spelling, familiar)
        cells = reader.whole()
        test_labels = Labels(cells, cells.find([label], "the label")[0], relabel)
        cells.find(list(kinds), "which training uses")
        test = Part(cells, test_labels.ids(classes), np.arange(len(cells))).take(test_labels.labelled)
        notes += reader.notes + test_labels.unlabelled_notes()
    refuse_unused(relabel, labels, test_labels)
    if not len(test.labels):
        raise InputError(f"{cells.source} has too few different rows to keep any for testing.")
    settings: dict[str, Any] = {"label": label, "classes": classes.names, **named}
    settings |= {"test_share": test_share, "train_rows": train_rows, "split_seed": split_seed}
    warnings = [] if test_share else _overlap_warnings(train.cells, test.cells)
    return Table(train, test, label, classes.names, kinds, left_out, notes, warnings, settings, familiar)


def _overlap_warnings(train: Cells, test: Cells) -> list[str]:
    seen = int(np.isin(row_keys(test), row_keys(train)).sum())
    if seen < _NOTABLE_OVERLAP * len(test) or not repeats_are_copies(train):
        return []
    return [f"{seen:,} of the {len(test):,} test rows are copies of training rows, so every figure is too good."]


def _check_split(data: Any, test_data: Any, train_rows: int | None, test_share: float | None) -> None:
    if sum(choice is not None for choice in (test_data, train_rows, test_share)) > 1:
        raise InputError("test_data, train_rows and test_share each choose the test rows; give only one of them.")
    if train_rows is not None:
        require_whole("train_rows", train_rows)
    if test_share is not None:
        require_range("test_share", test_share, below=1, zero=False)
    files = {local_path(each).resolve() for each in (data, test_data) if isinstance(each, str | os.PathLike)}
    if data is test_data or (
        isinstance(test_data, str | os.PathLike) and isinstance(data, str | os.PathLike) and len(files) == 1
    ):
        raise InputError("--test_data is the training data, which would flatter the model; leave the flag out.")


def _survey(cells: Cells, label: str, named: Mapping[str, tuple[str, ...]]) -> tuple[dict[str, Any], ...]:
    """The kinds of the columns that are used, why the others are not, and the readings."""
    features, categories = named["features"], named["categories"]
    names = [name for name in dict.fromkeys(features or cells.names) if name != label and name not in named["drop"]]
    readings = {name: reading for name in names if name not in categories and (reading := reading_of(cells, name))}
    cells = cells.read_as(readings)
    found = {
        name: kind_as_text(cells, name, True) if name in categories else kind_of(cells, name, bool(features))
        for name in names
    }
    kinds = {name: kind for name, kind in found.items() if kind in (NUMBER, CATEGORY)}
    left_out = {name: reason for name, reason in found.items() if name not in kinds}
    if not kinds:
        reasons = "; ".join(f"{quoted(name)} is {reason}" for name, reason in list(left_out.items())[:5])
        raise InputError(f"{cells.source} has no column to learn from{reasons and f' ({reasons})'}; see --features.")
    return kinds, left_out, {name: reading for name, reading in readings.items() if found[name] == NUMBER}


def _breast_cancer() -> dict[str, Any]:
    from sklearn.datasets import load_breast_cancer  # Slow to import, and only this source needs it.

    bundle = load_breast_cancer()
    columns = dict(zip(bundle.feature_names.tolist(), bundle.data.T, strict=True))
    return columns | {BUNDLED_LABEL: bundle.target_names[bundle.target]}
