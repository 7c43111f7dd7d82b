"""Encodes the label column: finds its classes, the positive one, and each row's class id."""

import collections
import contextlib
import dataclasses
import difflib
import re
import shlex
from collections.abc import Mapping

import numpy as np

from ...errors import InputError, count_of, listed, quoted
from ..io.cells import Cells
from ..io.numbers import FLAGS

UNLABELLED = -1
_MAX_CLASSES, _SAMPLE_ROWS = 1000, 100_000
_YES = {"1": None, "yes": None, "true": None, "y": "n", "t": "f"}  # A letter counts only beside its opposite.


class Labels:
    """The values of a label column, compared without case and with 1.0 as 1.

    Args:
      cells: The table.
      column: The label column's name.
      relabel: New names for some values. An empty one leaves those rows unlabelled.
    """

    def __init__(self, cells: Cells, column: str, relabel: Mapping[str, str]) -> None:
        self._cells, self.column = cells, column
        # A first look, because spelling out a million values would take long. Each class may have several spellings.
        count = len(dataclasses.replace(cells, table=cells.table[:_SAMPLE_ROWS]).texts(column).distinct)
        if count > 10 * _MAX_CLASSES + len(relabel):
            raise _not_classes(cells.describe(column, 0), f"{count:,} or more")
        distinct, self._indices = cells.texts(column)
        renamed = {_normalise(old).casefold(): _normalise(new) for old, new in relabel.items()}
        self._names = [renamed.get((name := _normalise(text)).casefold(), name) for text in distinct]
        self.keys = {_normalise(text).casefold() for text in distinct if text}
        self.labelled = np.flatnonzero(np.array([bool(name) for name in self._names], bool)[self._indices])
        if not len(self.labelled):
            raise InputError(f"{cells.source}: the column {quoted(column)} is empty; name the label with --label.")

    def classes(self, rows: np.ndarray, positive: str | None, min_rows: int) -> "Classes":
        """Returns the classes in `rows`, each of which needs `min_rows`. A `positive` class is set against the rest."""
        counts, spellings = collections.Counter[str](), dict[str, str]()
        totals = np.bincount(self._indices[rows], minlength=len(self._names))
        for count, name in sorted(zip(totals.tolist(), self._names, strict=True), key=lambda p: (-p[0], p[1])):
            if count:
                counts[spellings.setdefault(name.casefold(), name)] += count
        self._require_classes(counts)
        names = sorted(counts, key=lambda name: (_as_number(name) is None, _as_number(name), name.casefold()))
        if positive is None and len(names) > 2:
            classes = Classes(tuple(names), {name.casefold(): index for index, name in enumerate(names)})
        else:
            classes = self._binary_classes(names, counts, positive)
        sizes = np.bincount([classes.ids[name.casefold()] for name in counts], list(counts.values()))
        if sizes.min() < min_rows:
            name = next(name for name in names if classes.ids[name.casefold()] == sizes.argmin())
            raise InputError(
                f"{self._describe(name)}, a class with fewer than {min_rows} rows to learn from; correct it, or "
                f"leave its rows out with {shlex.quote(f'--relabel={name}:')}."
            )
        return classes

    def ids(self, classes: "Classes") -> np.ndarray:
        """Returns every row's class id, or `UNLABELLED`."""
        known = classes.ids
        if len(truths := {FLAGS.get(key): index for key, index in known.items()}) == len(known) and None not in truths:
            known = {word: truths[truth] for word, truth in FLAGS.items()}  # Another file may write yes as 1 or TRUE.
        unknown = sorted({name for name in self._names if name and name.casefold() not in known})
        if unknown:
            likely = [(name, *difflib.get_close_matches(name, classes.names, 1, 0.7), "") for name in unknown[:5]]
            flag = shlex.quote("--relabel=" + ",".join(f"{name}:{guess}" for name, guess, *_ in likely))
            raise InputError(
                f"{self._describe(unknown[0])}, a class that the training rows lack "
                f"(they have {listed(classes.names)}); correct it, or rename or drop it as in {flag}."
            )
        return np.array([known.get(name.casefold(), UNLABELLED) for name in self._names])[self._indices]

    def unlabelled_notes(self) -> list[str]:
        count = len(self._indices) - len(self.labelled)
        return [f"Left out {count_of(count, 'unlabelled row')} of {self._cells.source}."] if count else []

    def _describe(self, name: str) -> str:
        return self._cells.describe(self.column, int((self._indices == self._names.index(name)).argmax()))

    def _require_classes(self, counts: Mapping[str, int]) -> None:
        where = f"{self._cells.source}: the label {quoted(self.column)}"
        if len(counts) < 2:
            raise InputError(f"{where} is {listed(list(counts))} in every row that is used; it takes two classes.")
        has_fractions = len(counts) > 10 and any((_as_number(name) or 0) % 1 for name in counts)
        is_sparse = len(counts) > 20 and sum(count < 5 for count in counts.values()) > len(counts) / 5
        if has_fractions or is_sparse or len(counts) > _MAX_CLASSES:
            raise _not_classes(self._describe(next(iter(counts))), f"{len(counts):,}")

    def _binary_classes(self, names: list[str], counts: Mapping[str, int], positive: str | None) -> "Classes":
        keys = [name.casefold() for name in names]
        if positive is not None:
            chosen, reason = _normalise(positive).casefold(), "as asked"
            if chosen not in keys:
                raise InputError(f"--positive is {quoted(str(positive))}, but the classes are {listed(names)}.")
        elif yes := [key for key in keys if key in _YES and _YES[key] in (None, *keys)]:
            chosen, reason = yes[0], ""
        else:
            chosen, reason = min(reversed(names), key=lambda name: counts[name]).casefold(), "the rarer one"
        name = names[keys.index(chosen)]
        negative = names[1 - keys.index(chosen)] if len(names) == 2 else f"not {name}"
        reason += f"; the others are {listed([other for other in names if other != name])}" * (len(names) > 2)
        return Classes((negative, name), {key: int(key == chosen) for key in keys}, reason)


@dataclasses.dataclass(frozen=True)
class Classes:
    """The class `names`, and the `ids` of lower-case labels. Of two classes, the second is positive, for `reason`."""

    names: tuple[str, ...]
    ids: dict[str, int]
    reason: str = ""

    def note(self, column: str, ids: np.ndarray) -> str:
        if len(self.names) > 2:
            return f"The label {quoted(column)} has {len(self.names)} classes: {listed(self.names)}."
        return (
            f"The label is {quoted(column)}, and the positive class is {quoted(self.names[1])}"
            f"{self.reason and f' ({self.reason})'}: {ids.mean():.1%} of the rows, against {quoted(self.names[0])}."
        )


def _not_classes(place: str, count: str) -> InputError:
    return InputError(
        f"{place}, one of {count} values, so it looks like a quantity or an ID; name a column of at most "
        f"{_MAX_CLASSES:,} classes with --label."
    )


def _as_number(text: str) -> float | None:
    with contextlib.suppress(ValueError):
        return float(text)
    return None


def _normalise(text: object) -> str:
    """Returns a label trimmed, and with 1.0, 1,00 and 1e+00 all as 1."""
    text = str(text).strip()
    is_whole = re.fullmatch(r"-?\d+(,00?|\.\d*(e[-+]\d\d)?)", text) and not (value := float(text.replace(",", "."))) % 1
    return str(int(value)) if is_whole else text


def check_relabel(relabel: Mapping[str, str], *read: Labels) -> None:
    """Refuses a name in `relabel` that no row has, since a misspelt class would silently stay as it was."""
    found = set().union(*(labels.keys for labels in read))
    if unused := [str(old) for old in relabel if _normalise(old).casefold() not in found]:
        raise InputError(f"--relabel names {listed(unused)}, which no row has; the labels are {listed(sorted(found))}.")
