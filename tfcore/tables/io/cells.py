"""A table's raw cells, and their conversion to numbers, dates or text."""

import dataclasses
import difflib
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, SupportsInt

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import InputError, listed, quoted, require_choice
from . import dates
from .layout import name_key, unescape
from .numbers import FLAGS, MISSING, OTHER_MARK, Parsed, parse_numbers
from .training_statistics import Reading


@dataclasses.dataclass(frozen=True)
class ParseOptions:
    """The user's choices on how to parse a file. Where one is None, it is detected.

    Attributes:
      decimal: The decimal mark, "." or ",".
      missing: Further words that mean no value.
      date_order: "dmy", "mdy" or "ymd", for dates such as 01/02/24.
      encoding: The text encoding, by any name that Python knows.
    """

    decimal: str | None = None
    missing: tuple[str, ...] = ()
    date_order: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        try:
            "".encode("utf-8" if self.encoding is None else self.encoding)
        except (LookupError, ValueError, TypeError):
            fix = "give --encoding a name such as utf-8, cp1252 or shift_jis"
            raise InputError(f"There is no text encoding {quoted(str(self.encoding))}; {fix}.") from None
        if self.decimal is not None:
            require_choice("decimal", self.decimal, OTHER_MARK)
        if self.date_order is not None:
            require_choice("date_order", self.date_order, dates.ORDERS)
        object.__setattr__(self, "missing", tuple(word.strip().lower() for word in as_names(self.missing)))


class FormatHints(NamedTuple):
    """The formats that a file's columns show, and the decimal mark of the training file."""

    decimal: str | None
    training_decimal: str | None
    has_semicolons: bool
    date_orders: dict[str, str]


class Texts(NamedTuple):
    """A dictionary-encoded column: row `i` is `distinct[indices[i]]`, or "" if missing. Values may repeat."""

    distinct: list[str]
    indices: np.ndarray


@dataclasses.dataclass(frozen=True)
class Cells:
    """Rows of a table as they were written, with what is needed to parse their columns.

    Attributes:
      source: The file's name, for messages.
      table: The raw cells.
      row_numbers: Each row's number in the file, from 1.
      options: The user's choices on parsing.
      hints: What the file itself shows.
      where: From a row number to its place in a message, such as "line 7".
      readings: How training read each numeric column.
    """

    source: str
    table: pa.Table
    row_numbers: np.ndarray
    options: ParseOptions
    hints: FormatHints
    where: Callable[[int], str]
    readings: Mapping[str, Reading]

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def names(self) -> list[str]:
        return self.table.column_names

    @property
    def decimal(self) -> str | None:
        return self.options.decimal or self.hints.decimal or self.hints.training_decimal

    def take(self, rows: np.ndarray) -> "Cells":
        return dataclasses.replace(self, table=self.table.take(rows), row_numbers=self.row_numbers[rows])

    def describe(self, name: str, row: SupportsInt) -> str:
        """Returns the start of an error message about one cell: its file, line, column and value."""
        cell = quoted(str(self.table[name][int(row)].as_py()).strip())
        return f"{self.source}, {self.where(int(self.row_numbers[int(row)]))}: the column {quoted(name)} holds {cell}"

    def find(self, wanted: Sequence[str], purpose: str) -> list[str]:
        """Returns the file's names for the `wanted` columns, ignoring case. `purpose` goes into the error."""
        by_key: dict[str, list[str]] = {}
        for name in self.names:
            by_key.setdefault(name_key(name), []).append(name)
        found = [[name] if name in (similar := by_key.get(name_key(name), [])) else similar for name in wanted]
        absent = [name for name, matches in zip(wanted, found, strict=True) if len(matches) != 1]
        if absent:
            close = difflib.get_close_matches(absent[0], set(self.names) - set(wanted), 1)
            hint = f"Did you mean {quoted(close[0])}?" if close else f"It has {listed(self.names, 25)}."
            raise InputError(f"{self.source} has no column {listed(absent)}, {purpose}. {hint}")
        return [name for [name] in found]

    def texts(self, name: str) -> Texts:
        """Returns a column as trimmed text."""
        encoded = pc.dictionary_encode(self.strings(name).fill_null(""))
        missing = {*MISSING, *self.options.missing}
        trimmed = pc.utf8_trim_whitespace(encoded.dictionary).to_pylist()
        distinct = ["" if text.lower() in missing else unescape(text) for text in trimmed]
        return Texts(distinct, encoded.indices.to_numpy())

    def numbers(self, name: str, fix: str = "") -> np.ndarray:
        """Returns a column as float64, with NaN for missing. An invalid cell is an error, which ends in `fix`."""
        values, is_invalid = self.parse_numbers(name)
        if is_invalid.any():
            expected = {"date": "a date", "flag": "yes, no or a number"}.get(self._form(name), "a number")
            others = f", nor are {is_invalid.sum() - 1:,} more of its cells" if is_invalid.sum() > 1 else ""
            fix = f"correct it, or name it in --missing if it means no value{fix}"
            raise InputError(f"{self.describe(name, is_invalid.argmax())}, which is not {expected}{others}; {fix}.")
        if self._form(name) == "number":
            self._check_percent_scale(name, values)
        return values

    def parse_numbers(self, name: str) -> Parsed:
        """Returns a column as float64, and marks its invalid cells in place of raising an error."""
        if self.holds_dates(name):
            return self._parse_dates(name)
        column = self.table[name]
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            values, is_invalid = column.cast(pa.float64(), safe=False).to_numpy(), np.zeros(len(self), bool)
        else:
            values, is_invalid = self._parse_text(name)
        if self._form(name) == "flag" and is_invalid.any():
            distinct, indices = self.texts(name)
            flags = np.array([FLAGS.get(text.lower(), np.nan) for text in distinct])
            values = np.where(is_invalid, flags[indices], values)
            is_invalid = is_invalid & np.isnan(values)
        if self.options.missing:  # By value, since -999 is often saved as -999.0.
            sentinels = parse_numbers(pa.array(self.options.missing), ".").values
            values = np.where(np.isin(values, sentinels), np.nan, values)
        return Parsed(values, is_invalid)

    def is_percentage(self, name: str) -> np.ndarray:
        if pa.types.is_floating(self.table[name].type):
            return np.zeros(len(self), bool)
        return pc.match_substring(self.strings(name), "%").fill_null(False).to_numpy(zero_copy_only=False)

    def holds_dates(self, name: str) -> bool:
        return self._form(name) == "date"

    def with_readings(self, readings: Mapping[str, Reading]) -> "Cells":
        return dataclasses.replace(self, readings=readings)

    def mean_magnitudes(self, name: str, values: np.ndarray) -> dict[str, float]:
        """Returns the mean nonzero magnitude of the `values` with a "percent" sign, and of the "plain" ones."""
        is_percent, sizes = self.is_percentage(name), abs(values)
        is_usable = np.isfinite(sizes) & (sizes > 0)
        groups = {"percent": sizes[is_usable & is_percent], "plain": sizes[is_usable & ~is_percent]}
        return {kind: float(group.mean()) for kind, group in groups.items() if len(group)}

    def date_fields(self, name: str) -> dates.DateFields:
        """Returns the column's date fields, with the year first if the flag or training says so."""
        fields = dates.parse_dates(self.strings(name), self.options.missing)
        is_year_first = (self.options.date_order or self._training_order(name)) == "ymd"
        return fields.with_year_first() if is_year_first else fields

    def date_order(self, name: str, fields: dates.DateFields) -> str | None:
        """Returns "dmy" or "mdy" if the column, the flag, the other columns or training show it, in that order."""
        in_file = self.hints.date_orders
        unanimous = min(in_file.values()) if len(set(in_file.values())) == 1 else None
        # What these rows show comes last, so that the batches of one file cannot be read in two ways.
        orders = [in_file.get(name), self.options.date_order, unanimous, self._training_order(name)]
        return next((order for order in orders if order in ("dmy", "mdy")), fields.infer_order())

    def _training_order(self, name: str) -> str | None:
        return self.readings[name].get("order") if name in self.readings else None

    def _parse_dates(self, name: str) -> Parsed:
        fields, year = self.date_fields(name), self.readings[name]["year"]
        order = self.date_order(name, fields)
        usual = fields.to_days(order or "dmy", year)
        if order is None and fields.is_ambiguous.any():
            other = fields.to_days("mdy", year).values
            if (differs := abs(usual.values - other) > 0).any():
                row, fix = differs.argmax(), "pass --date_order=dmy or --date_order=mdy"
                either = f"{dates.to_iso(usual.values[row])} or {dates.to_iso(other[row])}"
                raise InputError(f"{self.describe(name, row)}, which could be {either}; {fix}.")
        return usual

    def _check_percent_scale(self, name: str, values: np.ndarray) -> None:
        """Refuses a mix of 83.7% and 0.837: the first is read as 83.7, so the second would be far too small."""
        found = self.mean_magnitudes(name, values)
        sizes = self.readings[name]["sizes"] | found
        if len(sizes) == 2 and sizes["percent"] > 10 * sizes["plain"]:
            is_odd = self.is_percentage(name) == ("plain" not in found)
            raise InputError(
                f"{self.describe(name, (is_odd & ~np.isnan(values)).argmax())}, but here or in training it has both "
                "percentages and much smaller numbers without a percent sign; write them all in one way."
            )

    def _form(self, name: str) -> str:
        return self.readings[name]["form"] if name in self.readings else ""

    def _parse_text(self, name: str) -> Parsed:
        """Parses a column of text with the decimal mark that fits it."""
        cells, mark, missing = self.strings(name), self.decimal, self.options.missing
        if pa.types.is_decimal(self.table[name].type):
            mark = "."
        elif mark != "." and not (self.options.decimal or self.hints.has_semicolons or _has_comma(cells)):
            # Here 1.234 is a fraction, and another column's commas can at most put that in doubt.
            mark = None if self.hints.decimal == "," else "."
        usual = parse_numbers(cells, mark or ".", missing)
        if mark and not usual.is_invalid.any():
            return usual
        other = parse_numbers(cells, OTHER_MARK[mark or "."], missing)
        differs = ~usual.is_invalid & ~other.is_invalid & (usual.values != other.values) & ~np.isnan(usual.values)
        if differs.any() and not (usual.is_invalid | other.is_invalid).any():
            row = differs.argmax()
            either = f"{usual.values[row]:.10g} or {other.values[row]:.10g}"
            raise InputError(f"{self.describe(name, row)}, which could be {either}; pass --decimal=. or --decimal=,")
        # A column may differ from the rest of its file, but one stray mark must not change what its other cells mean.
        return other if other.is_invalid.sum() < usual.is_invalid.sum() and not (mark and differs.any()) else usual

    def strings(self, name: str) -> pa.Array:
        """Returns a column's raw text."""
        try:
            return self.table[name].cast(pa.large_string()).combine_chunks()
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
            cause = f"the column {quoted(name)} holds {self.table[name].type}"
            raise InputError(f"{self.source}: {cause}; leave it out with --drop.") from None


def as_names(names: str | Sequence[str] | None) -> tuple[str, ...]:
    """Returns one name, several or None as a tuple."""
    return () if names is None else (names,) if isinstance(names, str) else tuple(map(str, names))


def _has_comma(cells: pa.Array) -> bool:
    return bool(pc.any(pc.match_substring(cells, ",")).as_py())
