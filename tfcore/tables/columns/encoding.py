"""Encodes raw columns as a model's inputs, in TensorFlow ops that training, `predict` and the SavedModel share."""

import collections
import functools
import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from ...errors import InputError, require_choice
from ...typing import JsonObject
from ..io.cells import Cells
from ..io.numbers import MISSING
from .column_types import NUMBER

SCALINGS = ("quantile", "standard", "none")
# Compact rows must be finite, so a missing number is stored as a value far above any centred number.
_MISSING_NUMBER, _MAX_ABS, _UNSEEN = 2.0**100, 1e15, -1
_MAX_VALUES, _MIN_VALUE_ROWS = 100, 2
_ROWS_PER_BIN, _MIN_BINS, _MAX_BINS = 150, 4, 32
# Beside the bins, a standardised number is held to this many deviations.
_MAX_DEVIATIONS = 10.0
# What `Encoding.drift_counts` counts in each column, under these names in its stored statistics.
DRIFT_COUNTS = ("missing", "unseen", "low", "high")
type Columns = Mapping[str, tf.Tensor]


class Encoding:
    """A fitted feature encoding. `compact` stores a cell as one float32, and `expand` turns those into inputs.

    A number becomes ramps, `clip((x - start) * slope, low, high)`, and a category is one-hot over its common values.
    A missing number counts as the median, and has an indicator too.

    Args:
      columns: Each column's fitted statistics, as `encoding.json` stores them.
      missing: Further words that mean no value.
    """

    def __init__(self, columns: Sequence[JsonObject], missing: Sequence[str] = ()) -> None:
        self.columns, self.missing = list(columns), list(missing)
        self.kinds = {column["name"]: column["kind"] for column in columns}
        ramps = [(index, *ramp) for index, column in enumerate(columns) for ramp in column.get("ramps", [])]
        ramps += [(index, *column["line"]) for index, column in enumerate(columns) if "line" in column]
        marks = [
            (index, 0, 0, 0, 0, value) for index, column in enumerate(columns) for value in _one_hot_values(column)
        ]
        features = [*((*ramp, -_MISSING_NUMBER) for ramp in ramps), *marks]
        self._features, self.width = np.array(features, np.float32).reshape(-1, 6).T, len(features)

    @classmethod
    def fit(cls, cells: Cells, kinds: Mapping[str, str], scaling: str) -> "Encoding":
        """Fits an encoding to training rows.

        Args:
          cells: The training rows.
          kinds: "number" or "category" for each column to use.
          scaling: "quantile" for a ramp per quantile bin beside the standardised number, "standard" or "none".
        """
        require_choice("scaling", scaling, SCALINGS)
        columns = [
            {"name": name, "kind": kind, "rows": len(cells)}
            | (_fit_number(cells.numbers(name), scaling) if kind == NUMBER else _fit_category(*cells.texts(name)))
            for name, kind in kinds.items()
        ]
        encoding = cls(columns, cells.options.missing)
        if not encoding.width:
            raise InputError("No value of any column occurs twice in the training rows; use other --features.")
        return encoding

    def without_bins(self) -> "Encoding":
        """Returns an encoding of the same compact rows that has no quantile ramps."""
        return Encoding([{**column, "ramps": []} for column in self.columns], self.missing)

    @functools.cached_property
    def tables(self) -> dict[int, tf.lookup.StaticHashTable]:
        """The lookup table from value to code of each category column, by its index."""
        return {
            index: tf.lookup.StaticHashTable(
                tf.lookup.KeyValueTensorInitializer(column["values"], np.arange(len(column["values"]))), _UNSEEN
            )
            for index, column in enumerate(self.columns)
            if column.get("values")
        }

    def compact(self, raw: Columns) -> tf.Tensor:
        """Returns float32 `[rows, columns]`, from float64 numbers (NaN if missing) and strings, each `[rows]`."""
        return tf.stack([self._compact(index, raw[name]) for index, name in enumerate(self.kinds)], axis=1)

    def expand(self, rows: tf.Tensor) -> tf.Tensor:
        """Returns the model's inputs, `[rows, self.width]`, from compact rows."""
        # One formula for every feature: XLA runs a concatenation of two far more slowly.
        source, start, slope, low, high, marked = self._features
        cells = _gather_columns(rows, source)
        filled = tf.where(tf.equal(cells, _MISSING_NUMBER), 0.0, cells)
        ramps = tf.minimum(tf.maximum((filled - start) * slope, low), high)
        return tf.where(tf.equal(cells, marked), 1.0, ramps)

    def drift_counts(self, raw: Columns) -> tf.Tensor:
        """Returns `[columns, 4]` counts of cells: missing, unseen in training, and in its lowest and highest tenth."""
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
        """Returns the compact rows of `cells`, made a column at a time to spare memory."""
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
        centred = tf.clip_by_value(cells - column["median"], max(low, -_MAX_ABS), min(high, _MAX_ABS))
        return tf.where(tf.math.is_nan(cells), _MISSING_NUMBER, tf.cast(centred, tf.float32))

    def _codes(self, index: int, cells: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns each cell's category code, and whether it is missing."""
        distinct, indices = tf.unique(cells)
        keys = _normalise(distinct, self.missing)
        codes = self.tables[index].lookup(keys) if index in self.tables else tf.fill(tf.shape(keys), _UNSEEN)
        return tf.gather(codes, indices), tf.gather(tf.equal(keys, ""), indices)


def raw_column(cells: Cells, name: str, kind: str) -> tf.Tensor:
    """Returns a column as the SavedModel takes it: float64 or strings, `[rows]`."""
    if kind == NUMBER:
        return tf.constant(cells.numbers(name))
    distinct, indices = cells.texts(name)
    return tf.gather(tf.constant(distinct, tf.string), indices)


def _normalise(texts: tf.Tensor, missing: Sequence[str] = ()) -> tf.Tensor:
    """Returns one spelling for each category: trimmed, in lower case, 1 for 1.0, and "" for missing."""
    texts = tf.strings.lower(tf.strings.regex_replace(texts, r"^[\s\p{Z}]+|[\s\p{Z}]+$", ""), "utf-8")
    is_missing = tf.reduce_any(tf.equal(texts[:, None], [*MISSING, *missing]), axis=1)
    return tf.where(is_missing, "", tf.strings.regex_replace(texts, r"^(-?\d+)(\.0+|,00?)$", r"\1"))


def _fit_category(distinct: list[str], indices: np.ndarray) -> JsonObject:
    counts = collections.Counter[str]()
    for key, count in zip(_normalise(tf.constant(distinct)).numpy(), np.bincount(indices).tolist(), strict=True):
        counts[key.decode()] += count
    common = sorted(counts, key=lambda key: (-counts[key], key))[:_MAX_VALUES]
    values = [key for key in common if counts[key] >= _MIN_VALUE_ROWS]
    drift = counts[""], sum(counts[key] for key in counts.keys() - {"", *values}), 0, 0
    return {"values": values, "counts": dict(zip(DRIFT_COUNTS, drift, strict=True))}


def _fit_number(cells: np.ndarray, scaling: str) -> JsonObject:
    finite = np.sort(cells[np.isfinite(cells)])
    finite = finite if len(finite) else np.zeros(1)
    median = float(finite[len(finite) // 2])
    centred = (finite - median).clip(-_MAX_ABS, _MAX_ABS)
    deviation = max(centred.std(), 1 / _MAX_ABS)
    shapes: JsonObject = {"ramps": _quantile_ramps(centred) if scaling == "quantile" else []}
    if scaling == "none":
        shapes["line"] = [-float(np.clip(median, -_MAX_ABS, _MAX_ABS)), 1.0, -_MAX_ABS, _MAX_ABS]
    else:
        limit = _MAX_DEVIATIONS if scaling == "quantile" else _MAX_ABS
        shapes["line"] = [float(centred.mean()), float(1 / deviation), -limit, limit]
    ends = {"least": float(finite[0]), "greatest": float(finite[-1]), "median": median}
    low, high = finite[[len(finite) // 10, -1 - len(finite) // 10]].tolist()
    drift = map(int, (np.isnan(cells).sum(), 0, (finite < low).sum(), (finite > high).sum()))
    return ends | {"deciles": [low, high], **shapes, "counts": dict(zip(DRIFT_COUNTS, drift, strict=True))}


def _quantile_ramps(ordered: np.ndarray) -> list[tuple[float, float, float, float]]:
    """Returns `(start, slope, low, high)` of ramps that each rise by 1 across a quantile bin, with mean 0."""
    values, counts = np.unique(ordered.astype(np.float32), return_counts=True)
    bins = int(np.clip(len(ordered) // _ROWS_PER_BIN, _MIN_BINS, _MAX_BINS))
    # A common value, such as 0, would take up bins that it cannot fill, so it counts for no more than one.
    for _ in range(bins):
        counts = np.minimum(counts, max(1, int(counts.sum()) // bins))
    totals = counts.cumsum()
    edges = np.unique(values[totals.searchsorted(np.linspace(1, totals[-1], bins + 1))]).tolist()
    sample, ramps = ordered[:: len(ordered) // 10_000 + 1], []
    for start, stop in itertools.pairwise(edges):
        width = max(stop - start, 1 / _MAX_ABS)
        mean = float(((sample - start) / width).clip(0, 1).mean())
        ramps.append((start + mean * width, 1 / width, -mean, 1 - mean))
    return ramps


def _one_hot_values(column: JsonObject) -> Sequence[float]:
    if column["kind"] == NUMBER:
        return [_MISSING_NUMBER] if column["counts"]["missing"] else []
    return range(len(column["values"]))


def _gather_columns(rows: tf.Tensor, sources: np.ndarray) -> tf.Tensor:
    """Gathers columns through a transpose, since TensorFlow gathers whole rows much faster."""
    is_all = np.array_equal(sources, np.arange(rows.shape[1]))
    return rows if is_all else tf.transpose(tf.gather(tf.transpose(rows), sources.astype(np.int32)))
