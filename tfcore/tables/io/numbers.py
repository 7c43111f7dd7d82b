"""Parses numbers with decimal commas, thousands separators, and percent or currency signs."""

import collections
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING = ("", "na", "n/a", "nan", "null", "?", ".", "#n/a", "<na>")
# These can be a label or a category, but never a number.
_NUMERIC_MISSING = ("none", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "missing", r"\n", "#null!")
OTHER_MARK = {".": ",", ",": "."}
_SAMPLE_ROWS = 100
_CURRENCIES = (
    r"usd|eur|gbp|chf|jpy|cny|inr|cad|aud|nzd|sek|nok|dkk|pln|czk|huf|brl|mxn|zar|rub|sgd|hkd|krw"
    r"|(us|ca?|au?|nz|hk|mx|r|s)\$|kr\.?|rs\.?|z\x{142}|k\x{10d}|\x{440}\x{443}\x{431}\.?"
)
_UNITS = rf"{_CURRENCIES}|[\p{{Sc}}%]"
FLAGS = dict.fromkeys(("1", "yes", "true", "y", "t"), 1.0) | dict.fromkeys(("0", "no", "false", "n", "f"), 0.0)


class Parsed(NamedTuple):
    """A column as float64. `values` is NaN where a cell is missing or `is_invalid`."""

    values: np.ndarray
    is_invalid: np.ndarray


def parse_numbers(cells: pa.Array, mark: str, missing: Iterable[str] = ()) -> Parsed:
    """Parses text whose decimal mark is `mark`. `missing` has further lower-case words that mean no value."""
    missing = tuple(missing)
    if mark == "." and (plain := _cast_plain(cells)) is not None:
        return Parsed(plain, np.zeros(len(plain), bool))
    encoded = pc.dictionary_encode(cells.fill_null(""))
    texts = pc.utf8_lower(pc.utf8_trim_whitespace(encoded.dictionary))
    is_missing = is_missing_number(texts, missing)
    texts = pc.replace_substring_regex(texts, r"^\p{Sc}\s*-$|^-\s*\p{Sc}$", "0")  # As Excel shows no money.
    texts = pc.utf8_trim_whitespace(pc.replace_substring_regex(texts, _UNITS, ""))
    texts = pc.replace_substring(texts, "\N{MINUS SIGN}", "-")
    texts = pc.replace_substring_regex(texts, r"^\((.*)\)$|^(.*\d) ?-$", r"-\1\2")  # As accountants and banks write it.
    groups = rf"[\{OTHER_MARK[mark]}'\p{{Zs}}\x{{2019}}]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({groups}\d{{2,3}})*{groups}\d{{3}})"
    is_number = pc.match_substring_regex(
        texts, rf"^[-+]? ?(({whole}(\{mark}\d*)?|\{mark}\d+)(e[-+]?\d+)?|inf(inity)?)$"
    )
    texts = pc.replace_substring(pc.replace_substring_regex(texts, rf"{groups}|^\+", ""), mark, ".")
    values = pc.if_else(pc.and_not(is_number, is_missing), texts, None).cast(pa.float64())
    is_invalid, at = pc.invert(pc.or_(is_number, is_missing)), encoded.indices.to_numpy()
    return Parsed(values.to_numpy(zero_copy_only=False)[at], is_invalid.to_numpy(zero_copy_only=False)[at])


def is_missing_number(texts: pa.Array, missing: Iterable[str]) -> pa.Array:
    """Marks the words that mean no value, among trimmed lower-case `texts`."""
    return pc.is_in(texts, pa.array([*MISSING, *_NUMERIC_MISSING, *missing]))


def infer_decimal_mark(columns: Iterable[pa.Array]) -> str | None:
    """Returns the decimal mark of most of the columns that parse under only one of the two, or None."""
    votes: collections.Counter[str] = collections.Counter()
    for cells in columns:
        fitting = [mark for mark in OTHER_MARK if not parse_numbers(cells, mark).is_invalid.any()]
        votes.update(fitting if len(fitting) == 1 else [])
    return None if votes["."] == votes[","] else votes.most_common(1)[0][0]


def _cast_plain(cells: pa.Array) -> np.ndarray | None:
    """Returns the numbers if Arrow can cast them all, which is ten times as fast as parsing, or else None."""
    cells = pc.ascii_trim_whitespace(cells)
    is_blank = pc.equal(cells, "")
    filled = pc.if_else(is_blank, None, cells) if pc.any(is_blank).as_py() else cells
    try:
        filled[:_SAMPLE_ROWS].cast(pa.float64())  # A cast goes on after a failure, and each one is slow.
        return filled.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
