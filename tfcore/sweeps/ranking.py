"""Ranking a sweep's trials, and saying which cannot be told from the best."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..errors import Diverged
from ..quality import uncertainty
from ..quality.decision import Decision, answers
from ..quality.figures import confusion_of
from ..quality.ranking import class_rankings, mean_auc
from ..quality.verdict import gives_one_answer
from .grid import Trial
from .groups import Outcome


def ranked(
    trials: Sequence[Trial], outcomes: Callable[[Trial], list[Outcome]], labels: list[np.ndarray], decision: Decision
) -> list[dict[str, Any]]:
    """A row for each trial, best first. `outcomes` has one for each seed, and `labels` an array for each fold."""
    rows = {trial: _Judged(outcomes(trial), labels, decision).row() for trial in trials}
    sign, figure = (1, "cost") if decision.costs else (-1, "auc")
    usable = [trial for trial in trials if rows[trial]["diverged"] < rows[trial]["members"]]
    if not usable:
        raise Diverged("Every net diverged; use lower --learning_rates, or --clip_norm.", 0)
    usable.sort(key=lambda trial: (rows[trial]["diverged"] > 0, sign * rows[trial][figure], rows[trial]["loss"]))
    best, joined = _Judged(outcomes(usable[0]), labels, decision), np.concatenate(labels)
    best_moves, best_variance = best.row_moves(), best.seed_variance(figure)
    for trial in usable[1:]:
        judged = _Judged(outcomes(trial), labels, decision)
        by_rows = np.nan_to_num(uncertainty.standard_error_of(joined, judged.row_moves() - best_moves), nan=np.inf)
        error = math.sqrt(by_rows**2 + judged.seed_variance(figure) + best_variance)
        is_close = abs(rows[trial][figure] - rows[usable[0]][figure]) <= uncertainty.Z * error
        # A failed member widens a trial's spread, which must not count in its favour.
        is_frailer = any(rows[trial][name] > rows[usable[0]][name] for name in ("collapsed", "diverged"))
        rows[trial]["too_close_to_best"] = bool(is_close and not is_frailer)
    order = [*usable, *(trial for trial in trials if rows[trial]["diverged"] == rows[trial]["members"])]
    return [{"rank": rank, **trial._asdict(), **rows[trial]} for rank, trial in enumerate(order, 1)]


class _Judged:
    """One trial's members, each on its own held-out rows. Those that diverged are only counted."""

    def __init__(self, outcomes: list[Outcome], labels: list[np.ndarray], decision: Decision) -> None:
        self._decision, self._count = decision, len(outcomes) * len(labels)
        ends = np.cumsum([0, *map(len, labels)])
        self._rows = int(ends[-1])
        self._members = [
            (seed, slice(*ends[fold : fold + 2]), own, outcome.logits[ends[fold] : ends[fold + 1]].astype(np.float64))
            for seed, outcome in enumerate(outcomes)
            for fold, own in enumerate(labels)
            if not outcome.diverged[fold]
        ]
        self._figures = [self._figures_of(own, logits) for _, _, own, logits in self._members]

    def row(self) -> dict[str, Any]:
        row: dict[str, Any] = {"members": self._count}
        for name in (
            "auc",
            "errors",
            "false_positives",
            "false_negatives",
            "loss",
            *["cost"] * bool(self._decision.costs),
        ):
            values = [figures[name] for figures in self._figures]
            row[name] = float(np.mean(values)) if values else math.nan
            if name in ("auc", "errors", "cost"):
                row[f"{name}_deviation"] = float(np.std(values, ddof=1)) if len(values) > 1 else math.nan
        row["collapsed"] = sum(figures["collapsed"] for figures in self._figures)
        return row | {"diverged": self._count - len(self._members), "too_close_to_best": False}

    def row_moves(self) -> np.ndarray:
        """How far each held-out row moves the figure that ranks."""
        moves = np.zeros(self._rows)
        for _, rows, labels, logits in self._members:
            scores = _scores(logits)
            if self._decision.costs:
                moves[rows] += np.take(self._decision.costs, labels) * (self._answers(labels, scores) != labels)
            else:
                moves[rows] += uncertainty.influences(class_rankings(labels, scores))
        return moves / len(self._members)

    def seed_variance(self, figure: str) -> float:
        """Of the mean over seeds."""
        seeds = np.unique([seed for seed, *_ in self._members], return_inverse=True)[1]
        means = np.bincount(seeds, [figures[figure] for figures in self._figures]) / np.bincount(seeds)
        return float(means.var(ddof=1) / len(means)) if len(means) > 1 else 0.0

    def _answers(self, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Costs go by the formula: a search on the rows that rank would favour the erratic nets."""
        held_out = (labels, scores) if self._decision.min_recall else None
        return answers(scores, self._decision.choose(scores, held_out)[0] if scores.ndim == 1 else None)

    def _figures_of(self, labels: np.ndarray, logits: np.ndarray) -> dict[str, Any]:
        scores = _scores(logits)
        confusion = confusion_of(labels, self._answers(labels, scores), max(2, logits.shape[1]))
        of_truth = np.where(labels, scores, 1 - scores) if scores.ndim == 1 else scores[np.arange(len(labels)), labels]
        wrong = confusion[[0, 1], [1, 0]] if scores.ndim == 1 else [math.nan, math.nan]
        return {
            "auc": mean_auc(class_rankings(labels, scores)),
            "errors": len(labels) - confusion.trace(),
            "false_positives": wrong[0],
            "false_negatives": wrong[1],
            "loss": -np.log(of_truth.clip(1e-15)).mean(),
            "cost": np.dot(self._decision.costs or (1, 1), wrong),
            "collapsed": int(gives_one_answer(confusion)),
        }


def _scores(logits: np.ndarray) -> np.ndarray:
    if logits.shape[1] == 1:
        return np.exp(-np.logaddexp(0, -logits[:, 0]))
    return np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
