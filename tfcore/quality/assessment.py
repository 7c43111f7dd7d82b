"""Everything that a report computes from labels and scores, apart from how it is shown."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from ..typing import JsonObject
from . import calibration, uncertainty
from .classification_metrics import classification_metrics
from .decision import Decision
from .ranking import Ranking, class_rankings, mean_auc


class ImageArray(Protocol):
    """An array of images, or a reader that fetches the rows asked for."""

    @property
    def ndim(self) -> int: ...
    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


class Assessment:
    """The data of a `Report`, which documents the arguments. The verdict, the plots and the page read only this."""

    def __init__(
        self,
        labels: ArrayLike,
        scores: ArrayLike | Mapping[str, ArrayLike],
        *,
        classes: Sequence[str] | None = None,
        decision: Decision | None = None,
        validation: tuple[ArrayLike, ArrayLike] | None = None,
    ) -> None:
        named = scores if isinstance(scores, Mapping) else {"the model": scores}
        self.labels, columns = _validate(labels, named)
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
        rankings, costs = self.own_rankings, self.decision.costs
        self.figures = classification_metrics(self.labels, self.scores, rankings, threshold, costs)
        self.models = {name: self._auc_with_interval(rankings) for name, rankings in self.rankings.items()}
        self.comparisons = self._comparisons()
        self.cutoffs = self.own_rankings[0].deciles() if self.is_binary else []
        forecasts = self.own_rankings[0] if self.is_binary else Ranking(*self._forecasts())
        self.calibration = calibration.calibration_bins(forecasts) if self.are_probabilities else []
        self.title = "Classifier report"
        self.warnings: list[str] = []
        self.notes: list[str] = []
        # A training job fills these in.
        self.importance: list[JsonObject] = []
        self.history: list[JsonObject] = []
        self.best_step: int | None = None
        self.images: ImageArray | None = None

    @functools.cached_property
    def is_miscalibrated(self) -> bool:
        return calibration.is_miscalibrated(*self._forecasts())

    def _threshold(self, validation: tuple[ArrayLike, ArrayLike] | None) -> tuple[float | None, str]:
        """Returns the threshold and the reason for it. More than two classes have none."""
        self.decision.check(len(self.classes), self.are_probabilities)
        if not self.is_binary:
            return None, ""
        held_out = None
        if validation is not None:
            labels, columns = _validate(validation[0], {"validation": validation[1]})
            held_out = labels, columns["validation"]
        if self.decision.needs_validation(self.are_probabilities) and not (held_out and held_out[0].any()):
            raise InputError("That threshold must be set on other rows; pass validation rows that include positives.")
        return self.decision.choose(self.scores, held_out)

    def _auc_with_interval(self, rankings: list[Ranking]) -> JsonObject:
        if rankings is self.own_rankings:  # The interval is slow on many rows, so it is not computed twice.
            return {name: self.figures[name] for name in ("auc", "auc_interval")}
        return {"auc": mean_auc(rankings), "auc_interval": uncertainty.auc_interval(self.labels, rankings)}

    def _comparisons(self) -> list[JsonObject]:
        """Returns DeLong's paired test for each pair of models."""
        if len(self.models) < 2 or np.isnan(self.figures["auc"]):
            return []
        effect = {name: uncertainty.influences(rankings) for name, rankings in self.rankings.items()}
        auc = {name: model["auc"] for name, model in self.models.items()}
        return [
            {"first": a, "second": b} | uncertainty.delong_test(self.labels, auc[a] - auc[b], effect[a] - effect[b])
            for a, b in itertools.combinations(self.models, 2)
        ]

    def _forecasts(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns outcomes and their probabilities: of class 1 or, with more classes, of a correct prediction."""
        if self.is_binary:
            return self.labels, self.scores
        return self.scores.argmax(axis=1) == self.labels, self.scores.max(axis=1)


def _validate(labels: ArrayLike, named_scores: Mapping[str, ArrayLike]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Returns int64 labels and each model's float64 scores: `[rows]` for two classes, else `[rows, classes]`."""
    ids, columns = np.asarray(labels), {}
    if ids.ndim != 1 or not ids.size or ids.dtype.kind not in "biuf" or not named_scores:
        raise InputError(
            "A report needs scores, and a class id from 0 for each row; for named labels use report_scores."
        )
    for name, given in named_scores.items():
        scores, subject = np.asarray(given), f"The scores of {name}"
        if scores.dtype.kind not in "biuf" or scores.ndim not in (1, 2) or len(scores) != len(ids):
            raise InputError(f"{subject} are {scores.dtype} {scores.shape}; pass {len(ids):,} rows of numbers.")
        scores = scores.astype(np.float64, copy=False).reshape(len(ids), -1)
        if not (finite := np.isfinite(scores).all(axis=1)).all():
            raise InputError(f"Row {finite.argmin()} of the scores of {name} is not finite; fill or drop that row.")
        if scores.shape[1] > 1 and not (calibration.are_probabilities(scores) and np.allclose(scores.sum(1), 1, 0.05)):
            raise InputError(f"{subject} have a column per class, so each row's must be shares that sum to 1.")
        columns[str(name)] = scores[:, -1] if scores.shape[1] <= 2 else scores
    shapes = {column.shape for column in columns.values()}
    if len(shapes) > 1:
        raise InputError("The models' scores have different shapes; they must match.")
    count = (*shapes.pop(), 2)[1]
    if not (valid := (ids >= 0) & (ids < count) & (ids == ids // 1)).all():
        row = valid.argmin()
        raise InputError(f"Row {row} of the labels holds {ids[row]}; class ids run from 0 to {count - 1}.")
    return ids.astype(np.int64, copy=False), columns
