"""Parses dates and times in common formats, as days since 1970."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .numbers import Parsed, is_missing_number

ORDERS = ("dmy", "mdy", "ymd")
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_MONTH = rf"({_MONTHS})(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_ORDINAL = "st|nd|rd|th"
_DAY, _YEAR = rf"\d\d?({_ORDINAL})?", r"(\d{4}|\d\d)"
# Arrow's `strptime` reads and checks the fields. It would also take codes such as 1.2.10 and 10-19 for dates, so each
# format is tried only on text of its shape.
_FORMATS = {
    "%Y %m %d": rf"\d{{4}}[-/.]\d\d?[-/.]{_DAY}",
    "%d %m %Y": rf"{_DAY}\. ?\d\d?\. ?\d{{4}}|\d\d\.\d\d\.\d\d",
    "%d %b %Y": rf"{_DAY}[-/ .]*{_MONTH}[-/ ,]*{_YEAR}",
    "%b %d %Y": rf"{_MONTH} {_DAY},? \d{{4}}",
    "%b %Y": rf"{_MONTH}[-/ ,]*{_YEAR}",
    "%Y %m": r"\d{4}[-/]\d\d",
    "%m %Y": r"\d\d?[-/]\d{4}",
}
# Such as 01/02/24. It has no format, because only the whole column can show which field is which.
_AMBIGUOUS = rf"^\d\d?[/-]\d\d?[/-]{_YEAR}$"
# `strptime` reads neither 24:00, 13:30 PM nor fractions of a second.
_DATE_AND_TIME = (
    rf"^(?P<date>[^:]*?\d(?:{_ORDINAL})?)"
    r"[ t:,]+(?P<hour>[01]?\d|2[0-4]):(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<zone>\d\d):?(?P<zone_minute>\d\d)?)?$"
)
_WEEKDAY = r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_NULL_DATE = r"^0+[-/.]0+[-/.]0+( 00:00:00)?$|^nat$"
_MAX_SHORT_YEAR, _SECONDS_PER_DAY, _SAMPLES, _SAMPLE_CELLS = 2049, 86_400, 10, 100


class DateFields(NamedTuple):
    """The fields of each distinct text in a column, NaN where it is no date. Row `i` holds text `indices[i]`.

    Where the order `is_ambiguous`, as in 01/02/24, `day`, `month` and `year` are the three numbers as written.
    """

    year: np.ndarray
    month: np.ndarray
    day: np.ndarray
    seconds: np.ndarray
    is_ambiguous: np.ndarray
    is_missing: np.ndarray
    indices: np.ndarray

    def infer_order(self) -> str | None:
        """Returns "dmy" or "mdy" if numbers above 12, which must be days, show it."""
        first, second = ((field[self.is_ambiguous] > 12).sum() for field in (self.day, self.month))
        return None if first == second else ORDERS[int(second > first)]

    @property
    def is_short(self) -> np.ndarray:
        """Marks dates such as 24/01/15, where the year too may be at either end."""
        return self.is_ambiguous & (self.year < 100)

    def with_year_first(self) -> "DateFields":
        """Returns the fields with short dates read as year, month, day."""
        year, day = np.where(self.is_short, self.day, self.year), np.where(self.is_short, self.year, self.day)
        return self._replace(year=year, day=day, is_ambiguous=self.is_ambiguous & ~self.is_short)

    def may_be_year_first(self) -> bool:
        """Returns whether the last numbers of short dates could be days, which vary more than years do."""
        first, middle, last = (field[self.is_short] for field in (self.day, self.month, self.year))
        return bool(
            len(first) and middle.max() <= 12 and 1 <= last.min() <= last.max() <= 31 and np.ptp(first) < np.ptp(last)
        )

    def middle_year(self) -> int:
        """Returns the middle of the years. Two-digit ones begin after their longest gap, and end by 2049."""
        years = np.unique(self.year[~np.isnan(self.year)]).astype(int)
        if (years >= 100).any() or not len(years):
            return int(np.median(years[years >= 100])) if len(years) else 2000
        gaps = np.diff(years, append=years[0] + 100)
        last = _MAX_SHORT_YEAR - (_MAX_SHORT_YEAR - years[gaps.argmax()]) % 100
        return int(last - (100 - gaps.max()) // 2)

    def to_days(self, order: str, middle_year: int) -> Parsed:
        """Returns each row's days since 1970. A two-digit year is the one nearest to `middle_year`."""
        is_swapped = self.is_ambiguous & (order == "mdy")
        day, month = np.where(is_swapped, self.month, self.day), np.where(is_swapped, self.day, self.month)
        year = np.where(self.year < 100, middle_year + (self.year - middle_year + 50) % 100 - 50, self.year)
        months = np.nan_to_num((year - 1970) * 12 + month - 1).astype(np.int64)
        start, end = ((months + more).astype("M8[M]").astype("M8[D]").astype(float) for more in (0, 1))
        is_date = (month >= 1) & (month <= 12) & (day >= 1) & (start + day <= end)
        values = np.where(is_date, start + day - 1 + self.seconds / _SECONDS_PER_DAY, np.nan)
        return Parsed(values[self.indices], (~is_date & ~self.is_missing)[self.indices])


def may_hold_dates(cells: pa.Array | pa.ChunkedArray) -> bool:
    """Returns whether over a tenth of a sample, from all over the column, resembles dates."""
    starts = range(0, len(cells), max(_SAMPLE_CELLS, len(cells) // _SAMPLES))
    texts = [text for start in starts for text in cells.slice(start, _SAMPLE_CELLS).to_pylist() if text]
    sample = pa.array([text for text in texts if len(text) > 5], pa.string())
    return (pc.mean(pc.match_substring_regex(sample, rf"(?i)\d[-/]\d|\d\. ?\d+\. ?\d|{_MONTHS}")).as_py() or 0) > 0.1


def parse_dates(cells: pa.Array, missing: tuple[str, ...]) -> DateFields:
    """Splits a column of text into date fields. `missing` has further lower-case words that mean no value."""
    encoded = pc.dictionary_encode(cells.fill_null(""))
    texts = pc.utf8_lower(pc.utf8_trim_whitespace(encoded.dictionary))
    is_missing = np.asarray(pc.or_(is_missing_number(texts, missing), pc.match_substring_regex(texts, _NULL_DATE)))
    seconds, indices = np.zeros(len(texts)), np.arange(len(texts))
    if pc.any(pc.match_substring(texts, ":")).as_py():
        parts = pc.extract_regex(texts, _DATE_AND_TIME)
        dates = pc.dictionary_encode(pc.coalesce(pc.struct_field(parts, "date"), texts))  # Timestamps share dates.
        texts, indices, seconds = dates.dictionary, dates.indices.to_numpy(), _seconds(parts)
    day, month, year, is_ambiguous = (field[indices] for field in _day_month_year(texts))
    year[is_missing] = month[is_missing] = np.nan
    return DateFields(year, month, day, seconds, is_ambiguous, is_missing, encoded.indices.to_numpy())


def to_iso(days: float) -> str:
    """Returns the ISO date of a number of days since 1970."""
    return str(np.datetime64(int(np.floor(days)), "D"))


def _day_month_year(dates: pa.Array) -> tuple[np.ndarray, ...]:
    """Returns the three fields of dates that have no time, and whether their order is ambiguous."""
    dates, fields = pc.replace_substring_regex(dates, _WEEKDAY, ""), np.full((3, len(dates)), np.nan)
    for format, shape in _FORMATS.items():
        if (fits := np.asarray(pc.match_substring_regex(dates, f"^({shape})$"))).any():
            parsed = pc.strptime(_spaced(dates.filter(fits)), format, "s", error_is_null=True)
            fields[:, fits] = pc.day(parsed), pc.month(parsed), pc.year(parsed)
    is_ambiguous = np.asarray(pc.match_substring_regex(dates, _AMBIGUOUS))
    numbers = pc.ascii_split_whitespace(_spaced(dates.filter(is_ambiguous))).flatten().cast(pa.float64())
    fields[:, is_ambiguous] = numbers.to_numpy().reshape(-1, 3).T
    return *fields, is_ambiguous


def _spaced(dates: pa.Array) -> pa.Array:
    """Rewrites dates as `_FORMATS` has them: spaces between fields, three-letter months, and 1 for 1st."""
    for separator in "-/.,":
        dates = pc.replace_substring(dates, separator, " ")
    return pc.replace_substring_regex(dates, rf"({_MONTHS})[a-z]*|{_ORDINAL}", r"\1")


def _seconds(parts: pa.StructArray) -> np.ndarray:
    """Returns the time of day in seconds from midnight UTC, and 0 where there is none."""
    hour, minute, second, zone, zone_minute = (
        pc.utf8_lpad(parts.field(name), 1, "0").cast(pa.float64()).to_numpy()
        for name in ("hour", "minute", "second", "zone", "zone_minute")
    )
    is_am, is_pm = (np.asarray(pc.equal(parts.field("half"), half)) for half in ("am", "pm"))
    hour = np.where(is_am | is_pm, hour % 12 + 12 * is_pm, hour)
    offset = (zone * 60 + zone_minute) * np.where(pc.equal(parts.field("sign"), "-"), -1, 1)
    return (hour * 60 + minute - offset) * 60 + second
