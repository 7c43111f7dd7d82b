"""A classifier's report: its figures and verdict, and the directory that keeps them."""

import functools
import itertools
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..utils.files import SUMMARY, local_path, write_json, write_text
from . import calibration, uncertainty, verdict
from .decision import Decision
from .figures import figures_of
from .ranking import Ranking, class_rankings, mean_auc

PAGE = "report.html"
_FORMAT = 1


class Report:
    """Judges scores against the truth. `print` it for the verdict, and `save` it for the page.

    Args:
      labels: class ids from 0. Of two classes, 1 is the positive one.
      scores: `[rows]`, higher for class 1, or `[rows, classes]` probabilities; or a dict of such by model name, of
        which the first is reported on and all are compared.
      classes: their names.
      decision: how to choose the threshold.
      validation: `(labels, scores)` of other rows, on which to choose it.

    Attributes:
      figures: what `summary.json` holds under `test`.
      models, comparisons: each model's AUC, and the test of each difference.
      title, warnings, notes: text for the page, which you may change. Warnings open the verdict.
    """

    def __init__(
        self,
        labels: Any,
        scores: Any,
        *,
        classes: Sequence[str] | None = None,
        decision: Decision | None = None,
        validation: tuple[Any, Any] | None = None,
    ) -> None:
        named = scores if isinstance(scores, Mapping) else {"the model": scores}
        self.labels, columns = _checked(labels, named)
        self.scores, self.decision = next(iter(columns.values())), decision or Decision()
        self.is_binary = self.scores.ndim == 1
        count = 2 if self.is_binary else self.scores.shape[1]
        self.classes = [str(name) for name in (range(count) if classes is None else classes)]
        if len(self.classes) != count:
            raise InputError(f"There are {len(self.classes)} class names for {count} classes; they must match.")
        self.are_probabilities = calibration.are_probabilities(self.scores)
        self.rankings = {name: class_rankings(self.labels, column) for name, column in columns.items()}
        self.own_rankings = next(iter(self.rankings.values()))
        threshold, self.threshold_reason = self._threshold(validation)
        self.figures = figures_of(self.labels, self.scores, self.own_rankings, threshold)
        if self.decision.costs:
            self.figures |= self._costs(*self.decision.costs)
        self.models = self._models()
        self.comparisons = self._comparisons()
        self.cutoffs = self.own_rankings[0].deciles() if self.is_binary else []
        promised = self.own_rankings[0] if self.is_binary else Ranking(*self._promises())
        self.calibration = calibration.calibration_bins(promised) if self.are_probabilities else []
        self.title = "Classifier report"
        self.warnings: list[str] = []
        self.notes: list[str] = []
        # What only a training run can add.
        self.importance: list[dict[str, Any]] = []
        self.history: list[dict[str, Any]] = []
        self.kept_step: int | None = None
        self.images: Any = None  # An array, or anything with its `ndim` that gives the pixels of some rows.

    def __str__(self) -> str:
        return "\n".join(self.alarms() + verdict.findings(self))

    def alarms(self) -> list[str]:
        return self.warnings + verdict.alarms(self)

    @functools.cached_property
    def is_miscalibrated(self) -> bool:
        return calibration.is_miscalibrated(*self._promises())

    def summary(self) -> dict[str, Any]:
        parts = {"verdict": str(self).splitlines(), "notes": self.notes, "classes": self.classes, "test": self.figures}
        tables = {
            name: getattr(self, name) for name in ("models", "comparisons", "cutoffs", "calibration", "importance")
        }
        return parts | ({"positive": self.classes[1]} if self.is_binary else {}) | tables

    def html(self) -> str:
        from .page import page

        return page(self)

    def save(self, directory: str | os.PathLike[str]) -> Path:
        """Writes `report.html`, whose path it returns, and `summary.json`. It replaces only an earlier report's."""
        path = local_path(directory)
        refuse_foreign(path)
        html = self.html()
        path.mkdir(parents=True, exist_ok=True)
        write_json(path / SUMMARY, {"tfcore_report": _FORMAT} | self.summary())
        write_text(path / PAGE, html)
        return path / PAGE

    def _threshold(self, validation: tuple[Any, Any] | None) -> tuple[float | None, str]:
        self.decision.check(len(self.classes), self.are_probabilities)
        if not self.is_binary:
            return None, ""
        if validation is not None:
            labels, columns = _checked(validation[0], {"validation": validation[1]})
            validation = labels, columns["validation"]
        if self.decision.needs_validation(self.are_probabilities) and not (validation and validation[0].any()):
            raise InputError("That threshold must be set on other rows; pass validation rows that include positives.")
        return self.decision.choose(self.scores, validation)

    def _costs(self, false_positive: float, false_negative: float) -> dict[str, float]:
        figures, (negatives, positives) = self.figures, self.figures["confusion"].sum(axis=1)
        return {
            "cost": false_positive * figures["false_positives"] + false_negative * figures["false_negatives"],
            "cost_of_one_answer": min(false_positive * negatives, false_negative * positives),
        }

    def _models(self) -> dict[str, dict[str, Any]]:
        return {
            name: {
                "auc": mean_auc(rankings),
                "auc_interval": self.figures["auc_interval"]
                if rankings is self.own_rankings
                else uncertainty.auc_interval(self.labels, rankings),
            }
            for name, rankings in self.rankings.items()
        }

    def _comparisons(self) -> list[dict[str, Any]]:
        if len(self.models) < 2 or np.isnan(self.figures["auc"]):
            return []
        moves = {name: uncertainty.influences(rankings) for name, rankings in self.rankings.items()}
        aucs = {name: model["auc"] for name, model in self.models.items()}
        return [
            {"first": a, "second": b} | uncertainty.paired_test(self.labels, aucs[a] - aucs[b], moves[a] - moves[b])
            for a, b in itertools.combinations(self.models, 2)
        ]

    def _promises(self) -> tuple[np.ndarray, np.ndarray]:
        """Events and their probabilities: of the positive class or, among more classes, of the answer being right."""
        if self.is_binary:
            return self.labels, self.scores
        return self.scores.argmax(axis=1) == self.labels, self.scores.max(axis=1)


def refuse_foreign(directory: Path) -> None:
    try:
        is_free = "tfcore_report" in json.loads((directory / SUMMARY).read_bytes())
    except FileNotFoundError:
        is_free = not (directory / PAGE).exists() and not (directory / "run.json").exists()
    except (ValueError, TypeError, NotADirectoryError):
        is_free = False
    if not is_free:
        raise InputError(f"{directory} holds a training run or files that are not a report's; use another directory.")


def _checked(labels: Any, named_scores: Mapping[str, Any]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    ids, columns = np.asarray(labels), {}
    if ids.ndim != 1 or not ids.size or ids.dtype.kind not in "biuf" or not named_scores:
        raise InputError(
            "A report needs scores, and a class id from 0 for each row; for named labels use report_scores."
        )
    for name, given in named_scores.items():
        scores = np.asarray(given)
        if scores.dtype.kind not in "biuf" or scores.ndim not in (1, 2) or len(scores) != len(ids):
            raise InputError(
                f"The scores of {name} are {scores.dtype} {scores.shape}; pass {len(ids):,} rows of numbers."
            )
        scores = scores.astype(np.float64, copy=False).reshape(len(ids), -1)
        if not (finite := np.isfinite(scores).all(axis=1)).all():
            raise InputError(f"Row {finite.argmin()} of the scores of {name} is not finite; fill or drop that row.")
        if scores.shape[1] > 1 and not (calibration.are_probabilities(scores) and np.allclose(scores.sum(1), 1, 0.05)):
            raise InputError(
                f"The scores of {name} have a column per class, so each row's must be shares that sum to 1."
            )
        columns[str(name)] = scores[:, -1] if scores.shape[1] <= 2 else scores
    shapes = {column.shape for column in columns.values()}
    if len(shapes) > 1:
        raise InputError("The models' scores have different shapes; they must match.")
    count = (*shapes.pop(), 2)[1]
    if (wrong := ~((ids >= 0) & (ids < count) & (ids == ids // 1))).any():
        raise InputError(
            f"Row {wrong.argmax()} of the labels holds {ids[wrong][0]}; class ids run from 0 to {count - 1}."
        )
    return ids.astype(np.int64, copy=False), columns
