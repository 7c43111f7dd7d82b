"""Settling the order of a column's dates, from the file, the flag or training, or else asking."""

from typing import TYPE_CHECKING, Any

from ...errors import InputError
from ..io.dates import Fields, as_text, fields_of, may_hold_dates
from ..io.numbers import Parsed

if TYPE_CHECKING:
    from ..io.cells import Cells


def date_reading(cells: "Cells", name: str) -> dict[str, Any] | None:
    """If a good part of the column looks like dates."""
    if not may_hold_dates(cells.strings(name)):
        return None
    fields, asked = _fields(cells, name), cells.spelling.date_order
    if fields.may_be_year_first() and not asked:
        place = cells.place(name, fields.is_short[fields.at].argmax())
        raise InputError(f"{place}, where the year could be first or last; pass --date_order=ymd, dmy or mdy.")
    order = _order(cells, name, fields) if fields.is_either_way.any() else "ymd" if asked == "ymd" else None
    return {"form": "date", "order": order, "year": fields.middle_year()}


def days_of(cells: "Cells", name: str) -> Parsed:
    fields, year = _fields(cells, name), cells.readings[name]["year"]
    order = _order(cells, name, fields)
    usual = fields.days(order or "dmy", year)
    if order is None and fields.is_either_way.any():
        other = fields.days("mdy", year).values
        if (two_ways := abs(usual.values - other) > 0).any():
            row = two_ways.argmax()
            raise InputError(
                f"{cells.place(name, row)}, which could be {as_text(usual.values[row])} or {as_text(other[row])}; "
                "pass --date_order=dmy or --date_order=mdy."
            )
    return usual


def _fields(cells: "Cells", name: str) -> Fields:
    fields = fields_of(cells.strings(name), cells.spelling.missing)
    is_year_first = (cells.spelling.date_order or cells.readings.get(name, {}).get("order")) == "ymd"
    return fields.year_first() if is_year_first else fields


def _order(cells: "Cells", name: str, fields: Fields) -> str | None:
    """What these rows show comes last, so that the batches of one file cannot be read in two ways."""
    shown, trained = cells.hints.date_orders, cells.readings.get(name, {}).get("order")
    agreed = min(shown.values()) if len(set(shown.values())) == 1 else None
    orders = shown.get(name), cells.spelling.date_order, agreed, trained, fields.order_shown()
    return next((order for order in orders if order in ("dmy", "mdy")), None)
