"""Ranking a sweep's trials, and saying which cannot be told from the best."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special

from ..errors import Diverged
from ..quality import uncertainty
from ..quality.decision import Decision, answers
from ..quality.figures import confusion_of, log_loss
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
    best_moves, best_noise = best.row_moves(), best.seed_noise(figure)
    for trial in usable[1:]:
        judged = _Judged(outcomes(trial), labels, decision)
        by_rows = uncertainty.standard_error_of(joined, judged.row_moves() - best_moves) ** 2, len(joined)
        margin = _margin([by_rows, judged.seed_noise(figure), best_noise], len(usable) - 1)
        is_close = not abs(rows[trial][figure] - rows[usable[0]][figure]) > margin
        # A failed member widens a trial's spread, which must not count in its favour.
        is_frailer = any(rows[trial][name] and not rows[usable[0]][name] for name in ("collapsed", "diverged"))
        rows[trial]["too_close_to_best"] = bool(is_close and not is_frailer)
    order = [*usable, *(trial for trial in trials if rows[trial]["diverged"] == rows[trial]["members"])]
    return [{"rank": rank, **trial._asdict(), **rows[trial]} for rank, trial in enumerate(order, 1)]


def sound_seed(outcomes: list[Outcome], labels: list[np.ndarray], decision: Decision) -> int:
    return _Judged(outcomes, labels, decision).sound_seed()


def _margin(variances: list[tuple[float, int]], rivals: int) -> float:
    """Welch's t, shared among the rivals, so that the truly best trial stays within it in 95% of sweeps."""
    total = sum(variance for variance, _ in variances)
    if not total:
        return 0.0
    freedom = total**2 / sum(variance**2 / degrees for variance, degrees in variances)
    return special.stdtrit(freedom, 1 - 0.05 / rivals) * math.sqrt(total)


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

    def sound_seed(self) -> int:
        """The index of the first seed with the most members that neither collapsed nor diverged."""
        sound = [not figures["collapsed"] for figures in self._figures]
        return int(np.bincount([seed for seed, *_ in self._members], sound).argmax())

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

    def seed_noise(self, figure: str) -> tuple[float, int]:
        """The variance of the mean over seeds, and its degrees of freedom."""
        seeds = np.unique([seed for seed, *_ in self._members], return_inverse=True)[1]
        means = np.bincount(seeds, [figures[figure] for figures in self._figures]) / np.bincount(seeds)
        return (float(means.var(ddof=1) / len(means)), len(means) - 1) if len(means) > 1 else (0.0, 1)

    def _answers(self, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Costs go by the formula: a search on the rows that rank would favour the erratic nets."""
        held_out = (labels, scores) if self._decision.min_recall else None
        return answers(scores, self._decision.choose(scores, held_out)[0] if scores.ndim == 1 else None)

    def _figures_of(self, labels: np.ndarray, logits: np.ndarray) -> dict[str, Any]:
        scores = _scores(logits)
        confusion = confusion_of(labels, self._answers(labels, scores), max(2, logits.shape[1]))
        wrong = confusion[[0, 1], [1, 0]] if scores.ndim == 1 else [math.nan, math.nan]
        return {
            "auc": mean_auc(class_rankings(labels, scores)),
            "errors": len(labels) - confusion.trace(),
            "false_positives": wrong[0],
            "false_negatives": wrong[1],
            "loss": log_loss(labels, scores),
            "cost": np.dot(self._decision.costs or (1, 1), wrong),
            "collapsed": int(gives_one_answer(confusion)),
        }


def _scores(logits: np.ndarray) -> np.ndarray:
    if logits.shape[1] == 1:
        return special.expit(logits[:, 0])
    return special.softmax(logits, axis=1)
