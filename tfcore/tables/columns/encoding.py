"""From raw columns to a model's inputs, in TensorFlow ops that training, `predict` and the SavedModel all run."""

import collections
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ...errors import InputError, require_choice
from ..checks.drift import ODDITIES
from ..io.cells import Cells
from ..io.numbers import MISSING
from .survey import NUMBER

SCALINGS = ("quantile", "standard", "none")
# In compact rows, which must be finite. No centred number is let past `_LARGEST`.
_NO_NUMBER, _LARGEST, _UNSEEN = 2.0**100, 1e15, -1
_MAX_VALUES, _MIN_VALUE_ROWS = 100, 2
_ROWS_PER_BIN, _MIN_BINS, _MAX_BINS = 150, 4, 32
# Beside the bins, a standardised number is held to this many deviations.
_MAX_DEVIATIONS = 10.0
Columns = Mapping[str, tf.Tensor]


class Encoding:
    """`compact` gives one float32 per cell, which is how rows are stored; `expand` turns a batch of those into inputs.

    `columns` holds every statistic, as JSON values. A number becomes ramps, `clip((x - start) * slope, low, high)`,
    and a category an indicator for each common value. A missing number counts as the median, and has an indicator too.
    """

    def __init__(self, columns: Sequence[Mapping[str, Any]], missing: Sequence[str] = ()) -> None:
        self.columns, self.missing = list(columns), list(missing)
        self.kinds = {column["name"]: column["kind"] for column in columns}
        ramps = [(index, *ramp) for index, column in enumerate(columns) for ramp in column.get("ramps", [])]
        ramps += [(index, *column["line"]) for index, column in enumerate(columns) if "line" in column]
        marks = [(index, 0, 0, 0, 0, value) for index, column in enumerate(columns) for value in _marked_values(column)]
        features = [*((*ramp, -_NO_NUMBER) for ramp in ramps), *marks]
        self._features, self.width = np.array(features, np.float32).reshape(-1, 6).T, len(features)

    @classmethod
    def fit(cls, cells: Cells, kinds: Mapping[str, str], scaling: str) -> "Encoding":
        require_choice("scaling", scaling, SCALINGS)
        columns = [
            {"name": name, "kind": kind, "rows": len(cells)}
            | (_fit_number(cells.numbers(name), scaling) if kind == NUMBER else _fit_category(*cells.texts(name)))
            for name, kind in kinds.items()
        ]
        encoding = cls(columns, cells.spelling.missing)
        if not encoding.width:
            raise InputError("No value of any column occurs twice in the training rows; use other --features.")
        return encoding

    def without_bins(self) -> "Encoding":
        """Of the same compact rows."""
        return Encoding([{**column, "ramps": []} for column in self.columns], self.missing)

    @functools.cached_property
    def tables(self) -> dict[int, tf.lookup.StaticHashTable]:
        return {
            index: tf.lookup.StaticHashTable(
                tf.lookup.KeyValueTensorInitializer(column["values"], np.arange(len(column["values"]))), _UNSEEN
            )
            for index, column in enumerate(self.columns)
            if column.get("values")
        }

    def compact(self, raw: Columns) -> tf.Tensor:
        """`[rows, columns]`, from float64 numbers (NaN if missing) and strings."""
        return tf.stack([self._compact(index, raw[name]) for index, name in enumerate(self.kinds)], axis=1)

    def expand(self, rows: tf.Tensor) -> tf.Tensor:
        """`[rows, self.width]`."""
        # One formula for every feature: XLA runs a concatenation of two far more slowly.
        source, start, slope, low, high, marked = self._features
        cells = _columns_of(rows, source)
        ramps = tf.minimum(tf.maximum((tf.where(tf.equal(cells, _NO_NUMBER), 0.0, cells) - start) * slope, low), high)
        return tf.where(tf.equal(cells, marked), 1.0, ramps)

    def oddities(self, raw: Columns) -> tf.Tensor:
        """`[columns, 4]`: how many cells are missing, unlike any that the model knows, and very low or very high."""
        counts = []
        for index, column in enumerate(self.columns):
            cells = raw[column["name"]]
            if column["kind"] == NUMBER:
                flags = [tf.math.is_nan(cells), (cells < column["least"]) | (cells > column["greatest"])]
                flags += [cells < column["deciles"][0], cells > column["deciles"][1]]
            else:
                codes, is_missing = self._codes(index, cells)
                flags = [is_missing, tf.equal(codes, _UNSEEN) & ~is_missing, *[tf.zeros_like(is_missing)] * 2]
            counts.append(tf.math.count_nonzero(flags, axis=1))
        return tf.stack(counts)

    def rows_of(self, cells: Cells) -> np.ndarray:
        """The compact rows, a column at a time to spare memory."""
        rows = np.empty((len(cells), len(self.columns)), np.float32)
        for index, name in enumerate(cells.find(list(self.kinds), "which the run uses")):
            rows[:, index] = self._compact(index, raw_column(cells, name, self.columns[index]["kind"]))
        return rows

    def _compact(self, index: int, cells: tf.Tensor) -> tf.Tensor:
        column = self.columns[index]
        if column["kind"] != NUMBER:
            return tf.cast(self._codes(index, cells)[0], tf.float32)
        # Centred in float64, so that large values keep their differences. Wild ones are brought nearer.
        spread = column["greatest"] - column["least"]
        low, high = (column[end] + side * spread - column["median"] for end, side in [("least", -1), ("greatest", 1)])
        centred = tf.clip_by_value(cells - column["median"], max(low, -_LARGEST), min(high, _LARGEST))
        return tf.where(tf.math.is_nan(cells), _NO_NUMBER, tf.cast(centred, tf.float32))

    def _codes(self, index: int, cells: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        distinct, at = tf.unique(cells)
        keys = _keys(distinct, self.missing)
        codes = self.tables[index].lookup(keys) if index in self.tables else tf.fill(tf.shape(keys), _UNSEEN)
        return tf.gather(codes, at), tf.gather(tf.equal(keys, ""), at)


def raw_column(cells: Cells, name: str, kind: str) -> tf.Tensor:
    if kind == NUMBER:
        return tf.constant(cells.numbers(name))
    distinct, at = cells.texts(name)
    return tf.gather(tf.constant(distinct, tf.string), at)


def _keys(texts: tf.Tensor, missing: Sequence[str] = ()) -> tf.Tensor:
    """One spelling for each category: trimmed, in lower case, 1 for 1.0, and "" for missing."""
    texts = tf.strings.lower(tf.strings.regex_replace(texts, r"^[\s\p{Z}]+|[\s\p{Z}]+$", ""), "utf-8")
    is_missing = tf.reduce_any(tf.equal(texts[:, None], [*MISSING, *missing]), axis=1)
    return tf.where(is_missing, "", tf.strings.regex_replace(texts, r"^(-?\d+)(\.0+|,00?)$", r"\1"))


def _fit_category(distinct: list[str], at: np.ndarray) -> dict[str, Any]:
    counts = collections.Counter[str]()
    for key, count in zip(_keys(tf.constant(distinct)).numpy(), np.bincount(at).tolist(), strict=True):
        counts[key.decode()] += count
    common = sorted(counts, key=lambda key: (-counts[key], key))[:_MAX_VALUES]
    values = [key for key in common if counts[key] >= _MIN_VALUE_ROWS]
    odd = counts[""], sum(counts[key] for key in counts.keys() - {"", *values}), 0, 0
    return {"values": values, "counts": dict(zip(ODDITIES, odd, strict=True))}


def _fit_number(cells: np.ndarray, scaling: str) -> dict[str, Any]:
    finite = np.sort(cells[np.isfinite(cells)])
    finite = finite if len(finite) else np.zeros(1)
    median = float(finite[len(finite) // 2])
    centred = (finite - median).clip(-_LARGEST, _LARGEST)
    deviation = max(centred.std(), 1 / _LARGEST)
    shapes: dict[str, Any] = {"ramps": _quantile_ramps(centred) if scaling == "quantile" else []}
    if scaling == "none":
        shapes["line"] = [-float(np.clip(median, -_LARGEST, _LARGEST)), 1.0, -_LARGEST, _LARGEST]
    else:
        limit = _MAX_DEVIATIONS if scaling == "quantile" else _LARGEST
        shapes["line"] = [float(centred.mean()), float(1 / deviation), -limit, limit]
    ends = {"least": float(finite[0]), "greatest": float(finite[-1]), "median": median}
    low, high = finite[[len(finite) // 10, -1 - len(finite) // 10]].tolist()
    odd = map(int, (np.isnan(cells).sum(), 0, (finite < low).sum(), (finite > high).sum()))
    return ends | {
        "deciles": [low, high],
        **shapes,
        "counts": dict(zip(ODDITIES, odd, strict=True)),
    }


def _quantile_ramps(ordered: np.ndarray) -> list[tuple[float, float, float, float]]:
    """Each rises by 1 across one quantile bin, and has a mean of 0."""
    values, counts = np.unique(ordered.astype(np.float32), return_counts=True)
    bins = int(np.clip(len(ordered) // _ROWS_PER_BIN, _MIN_BINS, _MAX_BINS))
    # A common value, such as 0, would take up bins that it cannot fill, so it counts for no more than one.
    for _ in range(bins):
        counts = np.minimum(counts, max(1, int(counts.sum()) // bins))
    totals = counts.cumsum()
    edges = np.unique(values[totals.searchsorted(np.linspace(1, totals[-1], bins + 1))]).tolist()
    sample, ramps = ordered[:: len(ordered) // 10_000 + 1], []
    for start, stop in itertools.pairwise(edges):
        width = max(stop - start, 1 / _LARGEST)
        mean = float(((sample - start) / width).clip(0, 1).mean())
        ramps.append((start + mean * width, 1 / width, -mean, 1 - mean))
    return ramps


def _marked_values(column: Mapping[str, Any]) -> Sequence[float]:
    return (
        range(len(column["values"])) if column["kind"] != NUMBER else [_NO_NUMBER] * bool(column["counts"]["missing"])
    )


def _columns_of(rows: tf.Tensor, sources: np.ndarray) -> tf.Tensor:
    """TensorFlow gathers whole rows much faster than columns."""
    is_all = np.array_equal(sources, np.arange(rows.shape[1]))
    return rows if is_all else tf.transpose(tf.gather(tf.transpose(rows), sources.astype(np.int32)))
