"""Keeps a resumed sweep on the columns that it began with, however a later release would read its table."""

import dataclasses
import re

from ..tables.columns.column_types import CATEGORY, NUMBER, kind_as_text
from ..tables.table import Table
from ..typing import JsonObject
from ..utils.files import plain

LETTER_OR_TRAILING_MINUS = re.compile(r"[^\W\deE]|\d-$")


def with_stored_columns(table: Table, manifest: JsonObject) -> Table:
    """Returns `table` with the columns and kinds in a sweep's `manifest`, if it is that sweep's table."""
    stored = manifest.get("sweep")
    if not stored or any(stored.get(name) != value for name, value in plain(table.settings).items()):
        return table  # If it is another table, the sweep will refuse it with a list of the differences.
    kinds = dict(manifest["columns"]) if "columns" in manifest else _kinds_in_release_0_2(table)
    return dataclasses.replace(table, kinds=kinds) if kinds.keys() <= set(table.train.cells.names) else table


def _kinds_in_release_0_2(table: Table) -> dict[str, str]:
    """Returns the kinds that release 0.2 chose, whose sweeps do not store them.

    It read dates, yes and no, and amounts with letters or a trailing minus as text.
    """
    cells, kinds = table.train.cells, {}
    for name, kind in table.kinds.items():
        if kind == NUMBER and (cells.holds_dates(name) or _mostly_have_letters(cells.texts(name).distinct)):
            kind = kind_as_text(cells, name, bool(table.settings["features"]))
        if kind in (NUMBER, CATEGORY):
            kinds[name] = kind
    return kinds


def _mostly_have_letters(texts: list[str]) -> bool:
    filled = [text for text in texts if text]
    return sum(map(bool, map(LETTER_OR_TRAILING_MINUS.search, filled))) > len(filled) / 2
