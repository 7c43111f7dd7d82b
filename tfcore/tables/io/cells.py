"""Some rows of a table as they were written, and their columns as numbers or as text."""

import dataclasses
import difflib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, SupportsInt

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import InputError, listed, quoted, require_choice
from ..columns import date_columns
from . import dates
from .layout import name_key, unguarded
from .numbers import FLAGS, MISSING, OTHER_MARK, Parsed, parse


@dataclasses.dataclass(frozen=True)
class Spelling:
    """What a file cannot always show: its `decimal` mark, its `date_order`, and further words that mean `missing`."""

    decimal: str | None = None
    missing: tuple[str, ...] = ()
    date_order: str | None = None

    def __post_init__(self) -> None:
        if self.decimal is not None:
            require_choice("decimal", self.decimal, OTHER_MARK)
        if self.date_order is not None:
            require_choice("date_order", self.date_order, dates.ORDERS)
        object.__setattr__(self, "missing", tuple(word.strip().lower() for word in as_names(self.missing)))


class Hints(NamedTuple):
    """The decimal mark that the file's columns show, the one that training saw, and whether the file has semicolons.

    `date_orders` are those that its columns show.
    """

    shown: str | None
    trained: str | None
    has_semicolons: bool
    date_orders: dict[str, str]


class Texts(NamedTuple):
    """Row `i` holds `distinct[at[i]]`, trimmed, and "" if it is missing. `distinct` may repeat a value."""

    distinct: list[str]
    at: np.ndarray


@dataclasses.dataclass(frozen=True)
class Cells:
    """`where` names the line of a row number. `readings` are as `Familiar` has them."""

    source: str
    table: pa.Table
    row_numbers: np.ndarray
    spelling: Spelling
    hints: Hints
    where: Callable[[int], str]
    readings: Mapping[str, Mapping[str, Any]]

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def names(self) -> list[str]:
        return self.table.column_names

    @property
    def decimal(self) -> str | None:
        return self.spelling.decimal or self.hints.shown or self.hints.trained

    def take(self, rows: np.ndarray) -> "Cells":
        return dataclasses.replace(self, table=self.table.take(rows), row_numbers=self.row_numbers[rows])

    def place(self, name: str, row: SupportsInt) -> str:
        """The start of a message about one cell."""
        cell = quoted(str(self.table[name][int(row)].as_py()).strip())
        return f"{self.source}, {self.where(int(self.row_numbers[int(row)]))}: the column {quoted(name)} holds {cell}"

    def find(self, wanted: Sequence[str], purpose: str) -> list[str]:
        """The columns' own names, which may differ from `wanted` in case."""
        by_key: dict[str, list[str]] = {}
        for name in self.names:
            by_key.setdefault(name_key(name), []).append(name)
        found = [[name] if name in (alike := by_key.get(name_key(name), [])) else alike for name in wanted]
        absent = [name for name, matches in zip(wanted, found, strict=True) if len(matches) != 1]
        if absent:
            close = difflib.get_close_matches(absent[0], set(self.names) - set(wanted), 1)
            hint = f"Did you mean {quoted(close[0])}?" if close else f"It has {listed(self.names, 25)}."
            raise InputError(f"{self.source} has no column {listed(absent)}, {purpose}. {hint}")
        return [name for [name] in found]

    def texts(self, name: str) -> Texts:
        encoded = pc.dictionary_encode(self.strings(name).fill_null(""))
        missing = {*MISSING, *self.spelling.missing}
        trimmed = pc.utf8_trim_whitespace(encoded.dictionary).to_pylist()
        distinct = ["" if text.lower() in missing else unguarded(text) for text in trimmed]
        return Texts(distinct, encoded.indices.to_numpy())

    def numbers(self, name: str, fix: str = "") -> np.ndarray:
        """float64, and NaN where missing."""
        values, wrong = self.try_numbers(name)
        if wrong.any():
            expected = {"date": "a date", "flag": "yes, no or a number"}.get(self._form(name), "a number")
            others = f", nor are {wrong.sum() - 1:,} more of its cells" if wrong.sum() > 1 else ""
            raise InputError(
                f"{self.place(name, wrong.argmax())}, which is not {expected}{others}; correct it, or name it in "
                f"--missing if it means no value{fix}."
            )
        if self._form(name) == "number":
            self._refuse_other_scale(name, values)
        return values

    def try_numbers(self, name: str) -> Parsed:
        if self.holds_dates(name):
            return date_columns.days_of(self, name)
        column = self.table[name]
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            values, wrong = column.cast(pa.float64(), safe=False).to_numpy(), np.zeros(len(self), bool)
        else:
            values, wrong = self._parsed(name)
        if self._form(name) == "flag" and wrong.any():
            distinct, at = self.texts(name)
            values = np.where(wrong, np.array([FLAGS.get(text.lower(), np.nan) for text in distinct])[at], values)
            wrong = wrong & np.isnan(values)
        if self.spelling.missing:  # By value, since -999 is often saved as -999.0.
            values = np.where(np.isin(values, parse(pa.array(self.spelling.missing), ".").values), np.nan, values)
        return Parsed(values, wrong)

    def are_percentages(self, name: str) -> np.ndarray:
        if pa.types.is_floating(self.table[name].type):
            return np.zeros(len(self), bool)
        return pc.match_substring(self.strings(name), "%").fill_null(False).to_numpy(zero_copy_only=False)

    def holds_dates(self, name: str) -> bool:
        return self._form(name) == "date"

    def read_as(self, readings: Mapping[str, Mapping[str, Any]]) -> "Cells":
        return dataclasses.replace(self, readings=readings)

    def sizes(self, name: str, values: np.ndarray) -> dict[str, float]:
        """The mean size of the column's `values` that have a percent sign, and of those that have none."""
        is_percent, sizes = self.are_percentages(name), abs(values)
        groups = {"percent": sizes[is_percent], "plain": sizes[~is_percent]}
        return {
            kind: float(own.mean())
            for kind, group in groups.items()
            if len(own := group[np.isfinite(group) & (group > 0)])
        }

    def _refuse_other_scale(self, name: str, values: np.ndarray) -> None:
        """83.7% is read as 83.7, so 0.837 for the same share would be a hundred times too small."""
        own = self.sizes(name, values)
        sizes = self.readings[name]["sizes"] | own
        if len(sizes) == 2 and sizes["percent"] > 10 * sizes["plain"]:
            is_odd = self.are_percentages(name) == ("plain" not in own)
            raise InputError(
                f"{self.place(name, (is_odd & ~np.isnan(values)).argmax())}, but here or in training it has both "
                "percentages and much smaller numbers without a percent sign; write them all in one way."
            )

    def _form(self, name: str) -> str:
        return self.readings.get(name, {}).get("form", "")

    def _parsed(self, name: str) -> Parsed:
        cells, mark, missing = self.strings(name), self.decimal, self.spelling.missing
        if pa.types.is_decimal(self.table[name].type):
            mark = "."
        elif mark != "." and not (self.spelling.decimal or self.hints.has_semicolons or _has_comma(cells)):
            # Here 1.234 is a fraction, and another column's commas can at most put that in doubt.
            mark = None if self.hints.shown == "," else "."
        usual = parse(cells, mark or ".", missing)
        if mark and not usual.wrong.any():
            return usual
        other = parse(cells, OTHER_MARK[mark or "."], missing)
        two_ways = ~usual.wrong & ~other.wrong & (usual.values != other.values) & ~np.isnan(usual.values)
        if two_ways.any() and not usual.wrong.any() and not other.wrong.any():
            row = two_ways.argmax()
            readings = f"{usual.values[row]:.10g} or {other.values[row]:.10g}"
            raise InputError(f"{self.place(name, row)}, which could be {readings}; pass --decimal=. or --decimal=,")
        # A column may differ from the rest of its file, but one stray mark must not change what its other cells mean.
        return other if other.wrong.sum() < usual.wrong.sum() and not (mark and two_ways.any()) else usual

    def strings(self, name: str) -> pa.Array:
        try:
            return self.table[name].cast(pa.large_string()).combine_chunks()
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
            kind = self.table[name].type
            raise InputError(
                f"{self.source}: the column {quoted(name)} holds {kind}; leave it out with --drop."
            ) from None


def as_names(names: str | Sequence[str] | None) -> tuple[str, ...]:
    return () if names is None else (names,) if isinstance(names, str) else tuple(map(str, names))


def _has_comma(cells: pa.Array) -> bool:
    return bool(pc.any(pc.match_substring(cells, ",")).as_py())
