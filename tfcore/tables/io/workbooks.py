"""Converts a sheet of an `.xlsx` workbook to CSV, a line for each row, so that it is read like any table."""

import csv
import datetime
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ...errors import InputError, as_input_error, quoted
from ...utils.limits import require_memory, require_sane_packing, unpacked_size
from .layout import MAX_TITLE_ROWS, name_key, require_few_columns

if TYPE_CHECKING:
    from openpyxl.cell import Cell
    from openpyxl.worksheet.worksheet import Worksheet

_CHECKED_ROWS = 1000
_LITERALS = re.compile(r'"[^"]*"|\\.')


def write_sheet(path: Path, copy: Path, source: str, wanted: Sequence[str], decimal: str) -> list[str]:
    """Writes the first sheet with the most `wanted` names to `copy`. Returns a note if there are other sheets."""
    import openpyxl  # Slow to import.

    # openpyxl passes on whatever its parsers raise, and its warnings are about styles.
    fix = "save the table as .xlsx or CSV"
    unreadable = as_input_error(f"{source} is not a workbook that can be read", fix, Exception)
    with unreadable, warnings.catch_warnings(action="ignore"), path.open("rb") as file:
        size = unpacked_size(zipfile.ZipFile(file))
        require_sane_packing(source, path.stat().st_size, size)
        require_memory(source, size, "save the table as CSV")
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        keys = set(map(name_key, wanted))

        def score(sheet: "Worksheet") -> tuple[int, bool]:
            top = list(itertools.islice(_rows(sheet, source, decimal), MAX_TITLE_ROWS))
            return max((len(keys.intersection(map(name_key, row))) for row in top), default=0), any(top)

        sheet = max(sheets, key=score)
        formulas = openpyxl.load_workbook(file, read_only=True, keep_links=False)[sheet.title]
        _require_formula_results(formulas, sheet, source)
        lines = [(_as_line(row), len(row)) for row in _rows(sheet, source, decimal)]
    width = max((count for _, count in lines), default=0)
    with copy.open("w", encoding="utf-8") as text:
        text.writelines(f"{line}{',' * (width - count) * bool(count)}\n" for line, count in lines)
    return [f"Read the sheet {quoted(sheet.title)} of {source}."] * (len(sheets) > 1)


def _require_formula_results(formulas: "Worksheet", results: "Worksheet", source: str) -> None:
    """Refuses formulas with no stored result, which programs often write and which would pass for missing."""
    formulas.reset_dimensions()
    for pair in itertools.islice(zip(formulas.rows, results.rows, strict=True), _CHECKED_ROWS):
        for formula, result in zip(*pair, strict=True):
            if formula.data_type == "f" and result.value is None and result.data_type == "n":
                fix = "open the workbook in a spreadsheet and save it"
                raise InputError(f"{source}: the formula in {formula.coordinate} has no stored result; {fix}.")


def _rows(sheet: "Worksheet", source: str, decimal: str) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Many programs state them wrongly, which would cut the table short.
    for cells in sheet.rows:
        width = max((at for at, cell in enumerate(cells, 1) if cell.value is not None), default=0)
        require_few_columns(source, width)
        yield [_text(cell, decimal) for cell in cells[:width]]


def _text(cell: "Cell", decimal: str) -> str:
    """Returns a cell as Excel would save it in a CSV file, but with every digit."""
    value = cell.value
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if type(value) is int and re.fullmatch("0+", cell.number_format):
        return str(value).zfill(len(cell.number_format))  # Such as a postcode.
    if type(value) in (int, float):
        is_percent = "%" in _LITERALS.sub("", cell.number_format)
        return (f"{value * 100:.15g}%" if is_percent else repr(value)).replace(".", decimal)
    return "" if value is None else " ".join(str(value).splitlines())


def _as_line(row: list[str]) -> str:
    csv.writer(line := io.StringIO(), lineterminator="").writerow(row)
    return line.getvalue()
