"""Training a classifier on a table, from its encoding to its report."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np
import tensorflow as tf

from ..data.rows import Rows
from ..errors import InputError, listed, quoted
from ..jobs.export import Inputs
from ..jobs.job import Job, Options
from ..jobs.stopping import EarlyStopping, check_interval
from ..quality.decision import Decision
from ..quality.importance import permutation_importance
from ..quality.report import Report
from ..runs.directory import run_of, stored_settings
from ..training.trainer import Trainer
from ..utils.files import local_path, plain, write_json
from .checks.baseline import logistic_scores
from .checks.leaks import leak_warnings
from .columns.encoding import Encoding
from .columns.survey import NUMBER
from .io import dates
from .table import Part, Table
from .table_recipe import TableRecipe

_ENCODING = "encoding.json"


class Setup(NamedTuple):
    recipe: Any
    trainer: Trainer
    rows: dict[str, Rows]


class TableJob(Job):
    """Trains one net on a table. Inside `with`, `train()` shows the progress and `finish()` returns the `Report`."""

    SAME_NET = ("ensemble", *Job.SAME_NET, "scaling", "classes")
    _RECIPE: Any = TableRecipe
    _NAME = "the net"

    def __init__(
        self,
        table: Table,
        directory: str | os.PathLike[str] | None = None,
        recipe: Any = None,
        decision: Decision | None = None,
        **options: Unpack[Options],
    ) -> None:
        recipe, self._table, self._decision = recipe or self._RECIPE(), table, decision or Decision()
        if not isinstance(recipe, self._RECIPE):
            raise InputError(
                f"{type(self).__name__} takes a tfcore.{self._RECIPE.__name__}, not {type(recipe).__name__}."
            )
        self._decision.check(len(table.classes), probabilities=True)
        if options.get("init_from") and self._RECIPE is not TableRecipe:
            raise InputError("An ensemble cannot start from other weights, which may have seen its held-out rows.")
        self._stored_encoding = _stored_encoding(directory, options.get("init_from"), table)
        super().__init__(directory, *self._set_up(recipe, options.get("strategy")), table.settings, options)
        self.stopping = self._early_stopping()
        self.warnings = leak_warnings(table.train, self.encoding.kinds, len(table.classes)) + table.warnings
        if self.init_from and self.steps:
            self.warnings += self._reuse_warnings(stored_settings(self.init_from))
        rows = f"Rows: {self._sizes()}. The test rows play no part in the encoding, the training or the threshold."
        self.notes = [*table.notes, *column_notes(table, self.encoding.kinds), rows]

    def _set_up(self, recipe: TableRecipe, strategy: Any) -> Setup:
        table = self._table
        recipe.check(self._decision, len(table.classes))
        train, validation = table.train.split(recipe.validation_share)
        self._encode(train, recipe.scaling)
        parts = {"train": train, "validation": validation, "test": table.test}
        recipe = recipe.for_rows(len(train.labels))
        trainer = recipe.make_trainer((self.encoding.width,), len(table.classes), self.encoding.expand, strategy)
        return Setup(recipe, trainer, {name: self._rows(part) for name, part in parts.items() if len(part.labels)})

    def _reuse_warnings(self, source: dict[str, Any]) -> list[str]:
        """`source` has the settings of the run whose weights this one starts from."""
        for group, warning in [
            ("test", "had other test rows; if it trained on these, every figure is too good"),
            ("validation", "may have trained on these validation rows, which set the threshold"),
        ]:
            if group in self.rows and source.get(f"{group}/inputs") != self.rows[group].digests["inputs"]:
                return [f"The run in --init_from {warning}."]
        return []

    def _encode(self, train: Part, scaling: str) -> None:
        self.encoding = self._stored_encoding or Encoding.fit(train.cells, self._table.kinds, scaling)

    def _early_stopping(self) -> EarlyStopping | None:
        if not self.recipe.patience or "validation" not in self.rows:
            return None
        interval = check_interval(len(self.rows["train"]), self.recipe.batch_size)
        return EarlyStopping(self.run, self.trainer, self.recipe.patience, interval)

    def _validation_scores(self) -> tuple[np.ndarray, np.ndarray] | None:
        held = self.rows["validation"].host if "validation" in self.rows else None
        return held and (held.labels, self._scores(held.inputs))

    def _rows(self, part: Part) -> Rows:
        return Rows(self.encoding.rows_of(part.cells), part.labels)

    def _before_training(self) -> None:
        write_json(self.run.directory / _ENCODING, {"columns": self.encoding.columns, "missing": self.encoding.missing})

    def _assess(self) -> Report:
        table, (inputs, labels, _) = self._table, self.rows["test"].host
        baseline, baseline_rows = logistic_scores(table.train, table.test, self.encoding.kinds)
        report = Report(
            labels,
            {self._NAME: self._scores(inputs), "logistic regression": baseline},
            classes=table.classes,
            decision=self._decision,
            validation=self._validation_scores(),
        )
        report.title = f"Predicting {table.label} from {Path(table.train.cells.source).name}"
        if not np.isnan(report.figures["auc"]):
            falls = permutation_importance(self._scores, inputs, labels)
            report.importance = [
                {"column": name, "auc_fall": own.mean(), "deviation": own.std()}
                for name, own in sorted(zip(self.encoding.kinds, falls, strict=True), key=lambda pair: -pair[1].mean())
            ]
        report.notes.append(
            f"The logistic regression was fitted to {baseline_rows:,} rows that are not test rows, with standardised "
            "numbers and one-hot categories."
        )
        return report

    def _inputs(self) -> Inputs:
        encoding = self.encoding
        specs = {
            n: tf.TensorSpec([None], tf.float64 if kind == NUMBER else tf.string) for n, kind in encoding.kinds.items()
        }
        facts = [{key: column[key] for key in ("name", "kind", "rows", "counts")} for column in encoding.columns]
        about = {"columns": facts, "missing": self._table.train.cells.spelling.missing}
        about |= dataclasses.asdict(self._table.familiar)
        return Inputs(specs, encoding.compact, about, encoding.oddities, list(encoding.tables.values()))

    def _sizes(self) -> str:
        return ", ".join(f"{len(rows):,} {name}" for name, rows in self.rows.items())


def column_notes(table: Table, kinds: dict[str, str]) -> list[str]:
    numbers, categories = ([n for n in kinds if (kinds[n] == NUMBER) == wanted] for wanted in (True, False))
    cells = table.train.cells
    spans = [
        f"{quoted(name)} ({' to '.join(dates.as_text(end(cells.numbers(name))) for end in (np.nanmin, np.nanmax))})"
        for name in numbers
        if cells.holds_dates(name)
    ]
    numbers = [name for name in numbers if not cells.holds_dates(name)]
    left_out = [f"{quoted(name)} ({why})" for name, why in table.left_out.items() if name not in kinds]
    unused = [name for name in table.kinds if name not in kinds]
    return [
        *([f"Numbers ({len(numbers)}): {listed(numbers, 30)}."] if numbers else []),
        *([f"Dates ({len(spans)}): {', '.join(spans)}."] if spans else []),
        *([f"Categories ({len(categories)}): {listed(categories, 30)}."] if categories else []),
        *([f"Left out: {', '.join(left_out)}."] if left_out else []),
        *([f"Left out, as the stored model does not take them: {listed(unused)}."] if unused else []),
    ]


def _stored_encoding(directory: Any, init_from: Any, table: Table) -> Encoding | None:
    """Weights mean nothing under another encoding, so a run keeps its own, or that of the run it started from."""
    own = directory and local_path(directory)
    if own and (own / _ENCODING).is_file():
        # Otherwise this is another table, and the run will refuse it by name.
        stored = stored_settings(own)
        is_same = all(stored.get(name) == value for name, value in plain(table.settings).items())
        path = own / _ENCODING if is_same else None
    else:
        path = init_from and run_of(local_path(init_from)) / _ENCODING
    if not path:
        return None
    try:
        return Encoding(**json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError, KeyError):
        raise InputError(
            f"{path} is missing or damaged; name the directory of a `tfcore table` run, or a sweep's `best`."
        ) from None
