"""A sweep keeps the columns that it began with, however a later release would read its table."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from ..tables.columns.survey import CATEGORY, NUMBER, kind_as_text
from ..tables.table import Table
from ..utils.files import plain

_LETTER_OR_LATE_MINUS = re.compile(r"[^\W\deE]|\d-$")


def as_stored(table: Table, manifest: Mapping[str, Any]) -> Table:
    stored = manifest.get("sweep")
    if not stored or any(stored.get(name) != value for name, value in plain(table.settings).items()):
        return table  # If it is another table, the sweep refuses it by name.
    kinds = dict(manifest["columns"]) if "columns" in manifest else _kinds_in_release_0_2(table)
    return dataclasses.replace(table, kinds=kinds) if kinds.keys() <= set(table.train.cells.names) else table


def _kinds_in_release_0_2(table: Table) -> dict[str, str]:
    """It stored no columns, and read dates, yes and no, and amounts with letters or a late minus as text."""
    cells, kinds = table.train.cells, {}
    for name, kind in table.kinds.items():
        if kind == NUMBER and (cells.holds_dates(name) or _is_mostly_lettered(cells.texts(name).distinct)):
            kind = kind_as_text(cells, name, bool(table.settings["features"]))
        if kind in (NUMBER, CATEGORY):
            kinds[name] = kind
    return kinds


def _is_mostly_lettered(texts: list[str]) -> bool:
    filled = [text for text in texts if text]
    return sum(map(bool, map(_LETTER_OR_LATE_MINUS.search, filled))) > len(filled) / 2
