"""Some rows of a table as they were written, and their columns as numbers or as text."""

import dataclasses
import difflib
import re
from collections.abc import Sequence
from typing import NamedTuple, SupportsInt

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError, listed, quoted, require_choice
from .layout import FORMULA_START, name_key
from .numbers import MISSING, OTHER_MARK, Parsed, parse


@dataclasses.dataclass(frozen=True)
class Spelling:
    """What a file cannot always show: its `decimal` mark, and further words that mean `missing`."""

    decimal: str | None = None
    missing: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.decimal is not None:
            require_choice("decimal", self.decimal, OTHER_MARK)
        object.__setattr__(self, "missing", tuple(word.strip().lower() for word in as_names(self.missing)))


class Texts(NamedTuple):
    """Row `i` holds `distinct[at[i]]`, trimmed, and "" if it is missing. `distinct` may repeat a value."""

    distinct: list[str]
    at: np.ndarray


@dataclasses.dataclass(frozen=True)
class Cells:
    source: str
    table: pa.Table
    row_numbers: np.ndarray
    spelling: Spelling
    # Whether 1.234 can be taken for a decimal fraction when nothing else in the file says.
    point_is_usual: bool = True

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def names(self) -> list[str]:
        return self.table.column_names

    def take(self, rows: np.ndarray) -> "Cells":
        return dataclasses.replace(self, table=self.table.take(rows), row_numbers=self.row_numbers[rows])

    def place(self, name: str, row: SupportsInt) -> str:
        """The start of a message about one cell."""
        cell = quoted(str(self.table[name][int(row)].as_py()).strip())
        return f"{self.source}, row {self.row_numbers[int(row)]:,}: the column {quoted(name)} holds {cell}"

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
        encoded = pc.dictionary_encode(self._strings(name).fill_null(""))
        missing, guard = {*MISSING, *self.spelling.missing}, re.compile(f"^'(?={FORMULA_START})")
        trimmed = pc.utf8_trim_whitespace(encoded.dictionary).to_pylist()
        distinct = ["" if text.lower() in missing else guard.sub("", text) for text in trimmed]
        return Texts(distinct, encoded.indices.to_numpy())

    def numbers(self, name: str, fix: str = "") -> np.ndarray:
        """float64, and NaN where missing."""
        values, wrong = self.try_numbers(name)
        if wrong.any():
            others = f", nor are {wrong.sum() - 1:,} more of its cells" if wrong.sum() > 1 else ""
            raise InputError(
                f"{self.place(name, wrong.argmax())}, which is not a number{others}; correct it, or name it in "
                f"--missing if it means no value{fix}."
            )
        return values

    def try_numbers(self, name: str) -> Parsed:
        column, missing = self.table[name], self.spelling.missing
        is_numeric = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
        if is_numeric and not missing:
            return Parsed(column.cast(pa.float64(), safe=False).to_numpy(), np.zeros(len(self), bool))
        cells, mark = self._strings(name), "." if is_numeric else self.spelling.decimal
        usual = parse(cells, mark or ".", missing)
        if not usual.wrong.any() and (mark or (self.point_is_usual and not _has_comma(cells))):
            return usual
        other = parse(cells, OTHER_MARK[mark or "."], missing)
        two_ways = ~usual.wrong & ~other.wrong & (usual.values != other.values) & ~np.isnan(usual.values)
        if two_ways.any() and not usual.wrong.any() and not other.wrong.any():
            row = two_ways.argmax()
            readings = f"{usual.values[row]:.10g} or {other.values[row]:.10g}"
            raise InputError(f"{self.place(name, row)}, which could be {readings}; pass --decimal=. or --decimal=,")
        # A column may differ from the rest of its file, but one stray mark must not change what its other cells mean.
        return other if other.wrong.sum() < usual.wrong.sum() and not (mark and two_ways.any()) else usual

    def _strings(self, name: str) -> pa.Array:
        try:
            return self.table[name].cast(pa.large_string()).combine_chunks()
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
            kind = self.table[name].type
            raise InputError(
                f"{self.source}: the column {quoted(name)} holds {kind}; leave it out with --drop."
            ) from None


def as_names(names: str | Sequence[str] | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(map(str, names or ()))


def _has_comma(cells: pa.Array) -> bool:
    return bool(pc.any(pc.match_substring(cells, ",")).as_py())
