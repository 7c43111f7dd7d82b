"""Dates and times as people write them, read as days since 1970."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .numbers import Parsed, is_missing_number

ORDERS = ("dmy", "mdy", "ymd")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAME = r"(?P<m>jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_YEAR, _LONG_YEAR, _DAY, _MONTH = (
    r"(?P<y>\d{4}|\d\d)",
    r"(?P<y>\d{4})",
    r"(?P<d>\d\d?)(?:st|nd|rd|th)?",
    r"(?P<m>\d\d?)",
)
# In this one, the day and the month may be the other way round.
_EITHER_WAY = rf"(?P<d>\d\d?)[/-]{_MONTH}[/-]{_YEAR}"
_FORMS = (
    _EITHER_WAY,
    rf"{_LONG_YEAR}[-/.]{_MONTH}[-/.]{_DAY}",
    rf"{_DAY}\. ?{_MONTH}\. ?{_LONG_YEAR}",
    r"(?P<d>\d\d)\.(?P<m>\d\d)\.(?P<y>\d\d)",
    rf"{_DAY}[-/ .]*{_NAME}[-/ ,]*{_YEAR}",
    rf"{_NAME} {_DAY},? {_LONG_YEAR}",
    rf"{_NAME}[-/ ,]*{_YEAR}",
    rf"{_LONG_YEAR}[-/](?P<m>\d\d)",
    rf"{_MONTH}[-/]{_LONG_YEAR}",
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_TIME = (
    r"(?:[ t:,]+(?P<hour>[01]?\d|2[0-4]):(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<zone>\d\d):?(?P<zone_minute>\d\d)?)?)?"
)
_NO_DATE = r"^0+[-/.]0+[-/.]0+( 00:00:00)?$|^nat$"
_LAST_SHORT_YEAR, _DAY_SECONDS, _TRIALS, _TRIAL_CELLS = 2049, 86_400, 10, 100


class Fields(NamedTuple):
    """Of each distinct text, NaN where it has no date; row `i` holds number `at[i]`."""

    year: np.ndarray
    month: np.ndarray
    day: np.ndarray
    seconds: np.ndarray
    is_either_way: np.ndarray
    is_missing: np.ndarray
    at: np.ndarray

    def order_shown(self) -> str | None:
        """A number above 12 must be the day."""
        first, second = ((own[self.is_either_way] > 12).sum() for own in (self.day, self.month))
        return None if first == second else ORDERS[int(second > first)]

    @property
    def is_short(self) -> np.ndarray:
        """Such as 24/01/15, where the year too may be at either end."""
        return self.is_either_way & (self.year < 100)

    def year_first(self) -> "Fields":
        year, day = np.where(self.is_short, self.day, self.year), np.where(self.is_short, self.year, self.day)
        return self._replace(year=year, day=day, is_either_way=self.is_either_way & ~self.is_short)

    def may_be_year_first(self) -> bool:
        """Then the last numbers would be days, and those vary more than years do."""
        first, middle, last = (own[self.is_short] for own in (self.day, self.month, self.year))
        return bool(
            len(first) and middle.max() <= 12 and 1 <= last.min() <= last.max() <= 31 and np.ptp(first) < np.ptp(last)
        )

    def middle_year(self) -> int:
        """Years of two digits are taken to begin after the longest gap between them, and to end by 2049."""
        years = np.unique(self.year[~np.isnan(self.year)]).astype(int)
        if (years >= 100).any() or not len(years):
            return int(np.median(years[years >= 100])) if len(years) else 2000
        gaps = np.diff(years, append=years[0] + 100)
        last = _LAST_SHORT_YEAR - (_LAST_SHORT_YEAR - years[gaps.argmax()]) % 100
        return int(last - (100 - gaps.max()) // 2)

    def days(self, order: str, middle_year: int) -> Parsed:
        """A year of two digits is the one nearest to `middle_year`."""
        is_swapped = self.is_either_way & (order == "mdy")
        day, month = np.where(is_swapped, self.month, self.day), np.where(is_swapped, self.day, self.month)
        year = np.where(self.year < 100, middle_year + (self.year - middle_year + 50) % 100 - 50, self.year)
        months = np.nan_to_num((year - 1970) * 12 + month - 1).astype(np.int64)
        start, end = ((months + more).astype("M8[M]").astype("M8[D]").astype(float) for more in (0, 1))
        is_date = (month >= 1) & (month <= 12) & (day >= 1) & (start + day <= end)
        values = np.where(is_date, start + day - 1 + self.seconds / _DAY_SECONDS, np.nan)
        return Parsed(values[self.at], (~is_date & ~self.is_missing)[self.at])


def may_hold_dates(cells: pa.Array | pa.ChunkedArray) -> bool:
    """A quick look at cells from all over the column."""
    starts = range(0, len(cells), max(_TRIAL_CELLS, len(cells) // _TRIALS))
    texts = [text for start in starts for text in cells.slice(start, _TRIAL_CELLS).to_pylist() if text]
    sample = pa.array([text for text in texts if len(text) > 5], pa.string())
    is_like_one = pc.match_substring_regex(sample, rf"(?i)\d[-/]\d|\d\. ?\d+\. ?\d|{'|'.join(_MONTHS)}")
    return (pc.mean(is_like_one).as_py() or 0) > 0.1


def fields_of(cells: pa.Array, missing: tuple[str, ...]) -> Fields:
    encoded = pc.dictionary_encode(cells.fill_null(""))
    texts = pc.utf8_lower(pc.utf8_trim_whitespace(encoded.dictionary))
    is_missing = pc.or_(is_missing_number(texts, missing), pc.match_substring_regex(texts, _NO_DATE))
    values, is_either_way = np.full((4, len(texts)), np.nan), np.zeros(len(texts), bool)
    left = np.arange(len(texts))
    for form in _FORMS:
        pattern = f"^{_WEEKDAY}{form}{_TIME}$"
        fits = pc.match_substring_regex(texts.take(left), pattern).to_numpy(zero_copy_only=False)
        rows, left = left[fits], left[~fits]
        if len(rows):
            values[:, rows] = _values(pc.extract_regex(texts.take(rows), pattern))
            is_either_way[rows] = form == _EITHER_WAY
    year, month, day, seconds = values
    missing_rows = is_missing.to_numpy(zero_copy_only=False)
    year[missing_rows] = month[missing_rows] = np.nan
    return Fields(year, month, day, seconds, is_either_way, missing_rows, encoded.indices.to_numpy())


def as_text(days: float) -> str:
    return str(np.datetime64(int(np.floor(days)), "D"))


def _values(found: pa.StructArray) -> list[np.ndarray]:
    def number(name: str) -> np.ndarray:
        return pc.utf8_lpad(found.field(name), 1, "0").cast(pa.float64()).to_numpy()

    def has(name: str, text: str) -> np.ndarray:
        return pc.equal(found.field(name), text).to_numpy(zero_copy_only=False)

    is_named = found.field("m")[0].as_py().isalpha()
    month = pc.index_in(found.field("m"), pa.array(_MONTHS)).to_numpy() + 1 if is_named else number("m")
    day = number("d") if "d" in found.type.names else np.ones(len(found))
    hour = np.where(has("half", ""), number("hour"), number("hour") % 12 + 12 * has("half", "pm"))
    zone = (number("zone") * 60 + number("zone_minute")) * np.where(has("sign", "-"), -1, 1)
    return [number("y"), month, day, (hour * 60 + number("minute") - zone) * 60 + number("second")]
