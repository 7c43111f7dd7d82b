"""A table with its feature encoding, and what both table jobs make of it: rows, notes, the report and the signature."""

import dataclasses
import functools
import json
from pathlib import Path

import numpy as np
import tensorflow as tf

from ..data.rows import Rows
from ..errors import as_input_error, listed, quoted
from ..jobs.export import ServingInputs, predict_proba
from ..quality.decision import Decision
from ..quality.importance import permutation_importance
from ..quality.report import Report
from ..runs.directory import run_directory_of, stored_settings
from ..training.trainer import Trainer
from ..typing import PathLike
from ..utils.files import JSON_ERRORS, local_path, plain
from .checks.baseline import logistic_scores
from .checks.leaks import leak_warnings
from .columns.column_types import NUMBER
from .columns.encoding import Encoding
from .io import dates
from .table import Part, Table

ENCODING_FILE = "encoding.json"

# The labels of some rows, and a model's probabilities for them.
type Scored = tuple[np.ndarray, np.ndarray]


class EncodedTable:
    """A table and the encoding of its columns.

    Weights mean nothing under another encoding. So a run that resumes, or starts from another run's weights, loads
    the stored one, and only a new run fits its own.

    Args:
      table: From `load_table`.
      train: The rows to fit the encoding on.
      scaling: How to encode numbers: "quantile", "standard" or "none".
      directory: The run directory, if it has a name.
      init_from: The run or checkpoint whose weights this run starts from, if any.

    Attributes:
      test: The encoded test rows.
      json_files: The files, by name, in which a run stores the encoding.
      warnings: About columns that leak the label, and about the test rows.
    """

    def __init__(
        self, table: Table, train: Part, scaling: str, directory: PathLike | None, init_from: PathLike | None = None
    ) -> None:
        self.table = table
        self.encoding = _load_encoding(table, directory, init_from) or Encoding.fit(train.cells, table.kinds, scaling)
        self.test = self.rows(table.test)
        self.json_files = {ENCODING_FILE: {"columns": self.encoding.columns, "missing": self.encoding.missing}}
        self.warnings = leak_warnings(table.train, self.encoding.kinds, len(table.classes)) + table.warnings

    def rows(self, part: Part) -> Rows:
        """Returns the labelled rows of `part`, with float32 inputs `[rows, columns]`."""
        return Rows(self.encoding.rows_of(part.cells), part.labels)

    def notes(self, sizes: str) -> list[str]:
        """Returns sentences about the file, the columns and the rows. `sizes` gives the rows in each split."""
        rows = f"Rows: {sizes}. The test rows play no part in the encoding, the training or the threshold."
        return [*self.table.notes, *column_notes(self.table, self.encoding.kinds), rows]

    def report(self, name: str, predictor: Trainer, decision: Decision, validation: Scored | None) -> Report:
        """Judges a model on the test rows, beside a logistic regression and with permutation importances.

        Args:
          name: What the report calls the model.
          predictor: Holds the model.
          decision: How to choose the threshold.
          validation: The rows to choose it on.
        """
        table, inputs, labels = self.table, np.asarray(self.test.arrays.inputs), self.table.test.labels
        baseline, baseline_rows = logistic_scores(table.train, table.test, self.encoding.kinds)
        predict = functools.partial(predict_proba, predictor)
        scores = {name: predict(inputs), "logistic regression": baseline}
        report = Report(labels, scores, classes=table.classes, decision=decision, validation=validation)
        report.title = f"Predicting {table.label} from {Path(table.train.cells.source).name}"
        if not np.isnan(report.figures["auc"]):
            by_column = zip(self.encoding.kinds, permutation_importance(predict, inputs, labels), strict=True)
            report.importance = [
                {"column": column, "auc_fall": falls.mean(), "deviation": falls.std()}
                for column, falls in sorted(by_column, key=lambda pair: -pair[1].mean())
            ]
        report.notes.append(
            f"The logistic regression was fitted to {baseline_rows:,} rows that are not test rows, with standardised "
            "numbers and one-hot categories."
        )
        return report

    def serving_inputs(self) -> ServingInputs:
        """Returns what the SavedModel takes: `[rows]` for each column, as float64 numbers or strings."""
        encoding = self.encoding
        dtypes = {name: tf.float64 if kind == NUMBER else tf.string for name, kind in encoding.kinds.items()}
        specs = {name: tf.TensorSpec([None], dtype) for name, dtype in dtypes.items()}
        columns = [{key: column[key] for key in ("name", "kind", "rows", "counts")} for column in encoding.columns]
        metadata = {"columns": columns, "missing": self.table.train.cells.options.missing}
        metadata |= dataclasses.asdict(self.table.statistics)
        tables = list(encoding.tables.values())
        return ServingInputs(specs, self.test, metadata, encoding.compact, encoding.drift_counts, tables)


def column_notes(table: Table, kinds: dict[str, str]) -> list[str]:
    """Returns sentences that list the columns in `kinds` as numbers, dates or categories, and those left out."""
    cells = table.train.cells
    numbers = [name for name in kinds if kinds[name] == NUMBER and not cells.holds_dates(name)]
    date_ranges = [
        f"{quoted(name)} ({' to '.join(dates.to_iso(end(cells.numbers(name))) for end in (np.nanmin, np.nanmax))})"
        for name in kinds
        if kinds[name] == NUMBER and cells.holds_dates(name)
    ]
    categories = [name for name in kinds if kinds[name] != NUMBER]
    left_out = [f"{quoted(name)} ({reason})" for name, reason in table.left_out.items() if name not in kinds]
    lists = {
        f"Numbers ({len(numbers)})": listed(numbers, 30),
        f"Dates ({len(date_ranges)})": ", ".join(date_ranges),
        f"Categories ({len(categories)})": listed(categories, 30),
        "Left out": ", ".join(left_out),
        "Left out, as the stored model does not take them": listed([name for name in table.kinds if name not in kinds]),
    }
    return [f"{heading}: {names}." for heading, names in lists.items() if names]


def _load_encoding(table: Table, directory: PathLike | None, init_from: PathLike | None) -> Encoding | None:
    """Returns the encoding of the run in `directory`, or else of the one in `init_from`, or else None."""
    if directory and (path := local_path(directory) / ENCODING_FILE).is_file():
        stored = stored_settings(path.parent)
        if any(stored.get(name) != value for name, value in plain(table.settings).items()):
            return None  # This is another table, and the run will refuse it with a list of the differences.
    elif init_from:
        path = run_directory_of(local_path(init_from)) / ENCODING_FILE
    else:
        return None
    fix = "name the directory of a `tfcore table` run, or a sweep's `best`"
    with as_input_error(f"{path} is missing or damaged", fix, *JSON_ERRORS, with_cause=False):
        return Encoding(**json.loads(path.read_bytes()))
