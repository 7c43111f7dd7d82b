"""Numbers as people write them: decimal commas, thousands separators, percent and currency signs."""

import collections
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING = ("", "na", "n/a", "nan", "null", "?", ".", "#n/a", "<na>")
# These can be a label or a category, but never a number.
_MISSING_NUMBER = ("none", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "missing", r"\n", "#null!")
OTHER_MARK = {".": ",", ",": "."}
_TRIAL_ROWS = 100
_CURRENCIES = (
    r"usd|eur|gbp|chf|jpy|cny|inr|cad|aud|nzd|sek|nok|dkk|pln|czk|huf|brl|mxn|zar|rub|sgd|hkd|krw"
    r"|(us|ca?|au?|nz|hk|mx|r|s)\$|kr\.?|rs\.?|z\x{142}|k\x{10d}|\x{440}\x{443}\x{431}\.?"
)
_ORNAMENTS = rf"{_CURRENCIES}|[\p{{Sc}}%]"
FLAGS = dict.fromkeys(("1", "yes", "true", "y", "t"), 1.0) | dict.fromkeys(("0", "no", "false", "n", "f"), 0.0)


class Parsed(NamedTuple):
    """`values` is NaN where a cell is missing, or `wrong`."""

    values: np.ndarray
    wrong: np.ndarray


def parse(cells: pa.Array, mark: str, missing: Iterable[str] = ()) -> Parsed:
    """Reads text whose decimal mark is `mark`."""
    missing = tuple(missing)
    if mark == "." and (plain := _plain(cells)) is not None:
        return Parsed(plain, np.zeros(len(plain), bool))
    encoded = pc.dictionary_encode(cells.fill_null(""))
    texts = pc.utf8_lower(pc.utf8_trim_whitespace(encoded.dictionary))
    is_missing = is_missing_number(texts, missing)
    texts = pc.replace_substring_regex(texts, r"^\p{Sc}\s*-$|^-\s*\p{Sc}$", "0")  # As Excel shows no money.
    texts = pc.utf8_trim_whitespace(pc.replace_substring_regex(texts, _ORNAMENTS, ""))
    texts = pc.replace_substring(texts, "\N{MINUS SIGN}", "-")
    texts = pc.replace_substring_regex(texts, r"^\((.*)\)$|^(.*\d) ?-$", r"-\1\2")  # As accountants and banks write it.
    groups = rf"[\{OTHER_MARK[mark]}'\p{{Zs}}\x{{2019}}]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({groups}\d{{2,3}})*{groups}\d{{3}})"
    is_number = pc.match_substring_regex(
        texts, rf"^[-+]? ?(({whole}(\{mark}\d*)?|\{mark}\d+)(e[-+]?\d+)?|inf(inity)?)$"
    )
    texts = pc.replace_substring(pc.replace_substring_regex(texts, rf"{groups}|^\+", ""), mark, ".")
    values = pc.if_else(pc.and_not(is_number, is_missing), texts, None).cast(pa.float64())
    wrong, at = pc.invert(pc.or_(is_number, is_missing)), encoded.indices.to_numpy()
    return Parsed(values.to_numpy(zero_copy_only=False)[at], wrong.to_numpy(zero_copy_only=False)[at])


def is_missing_number(texts: pa.Array, missing: Iterable[str]) -> pa.Array:
    """Of trimmed text in lower case."""
    return pc.is_in(texts, pa.array([*MISSING, *_MISSING_NUMBER, *missing]))


def evident_mark(columns: Iterable[pa.Array]) -> str | None:
    """The decimal mark of most of those columns that are numbers under only one of the two."""
    votes: collections.Counter[str] = collections.Counter()
    for cells in columns:
        fitting = [mark for mark in OTHER_MARK if not parse(cells, mark).wrong.any()]
        votes.update(fitting if len(fitting) == 1 else [])
    return None if votes["."] == votes[","] else votes.most_common(1)[0][0]


def _plain(cells: pa.Array) -> np.ndarray | None:
    """Ten times as fast, for columns as programs write them."""
    cells = pc.ascii_trim_whitespace(cells)
    is_blank = pc.equal(cells, "")
    filled = pc.if_else(is_blank, None, cells) if pc.any(is_blank).as_py() else cells
    try:
        filled[:_TRIAL_ROWS].cast(pa.float64())  # A cast goes on after a failure, and each one is slow.
        return filled.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
