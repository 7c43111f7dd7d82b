"""Ranks a sweep's trials, and tests which of them differ significantly from the best."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from ..errors import Diverged
from ..quality import uncertainty
from ..quality.classification_metrics import confusion_matrix, log_loss
from ..quality.decision import Decision, predicted_classes
from ..quality.ranking import class_rankings, mean_auc
from ..quality.verdict import is_near_constant
from ..typing import JsonObject
from .grid import Trial
from .groups import ValidationOutput

# A variance, and its degrees of freedom.
type Variance = tuple[float, int]
type Loader = Callable[[Trial], list[ValidationOutput]]


class MemberResult(NamedTuple):
    """One member's predictions and metrics on its own validation rows, which are `rows` of all the folds'."""

    seed_index: int
    rows: slice
    labels: np.ndarray
    logits: np.ndarray
    metrics: dict[str, float]


def rank_trials(
    trials: Sequence[Trial], load_outputs: Loader, labels: list[np.ndarray], decision: Decision
) -> list[JsonObject]:
    """Returns a row of `results.csv` for each trial, best first.

    Args:
      trials: What to rank.
      load_outputs: From a trial to its output for each seed. Only a few are in memory at a time.
      labels: The validation labels of each fold.
      decision: With costs, trials are ranked by their mean cost; otherwise by their mean AUC.
    """
    rows = {trial: TrialResult(load_outputs(trial), labels, decision).summary() for trial in trials}
    sign, metric = (1, "cost") if decision.costs else (-1, "auc")
    usable = [trial for trial in trials if rows[trial]["diverged"] < rows[trial]["members"]]
    if not usable:
        raise Diverged("Every net diverged; use lower --learning_rates, or --clip_norm.", 0)
    usable.sort(key=lambda trial: (rows[trial]["diverged"] > 0, sign * rows[trial][metric], rows[trial]["loss"]))

    best, best_row = TrialResult(load_outputs(usable[0]), labels, decision), rows[usable[0]]
    best_influences, all_labels = best.influences(), np.concatenate(labels)
    for trial in usable[1:]:
        result, row = TrialResult(load_outputs(trial), labels, decision), rows[trial]
        paired_error = uncertainty.standard_error(all_labels, result.influences() - best_influences)
        variances = [(paired_error**2, len(all_labels)), result.seed_variance(metric), best.seed_variance(metric)]
        is_close = not abs(row[metric] - best_row[metric]) > _critical_difference(variances, len(usable) - 1)
        # A failed member widens a trial's spread, which must not count in its favour.
        fails_more = any(row[name] and not best_row[name] for name in ("collapsed", "diverged"))
        row["too_close_to_best"] = bool(is_close and not fails_more)
    order = [*usable, *(trial for trial in trials if rows[trial]["diverged"] == rows[trial]["members"])]
    return [{"rank": rank, **trial._asdict(), **rows[trial]} for rank, trial in enumerate(order, 1)]


class TrialResult:
    """The validation results of one trial's members. Those that diverged are counted, and otherwise left out.

    Args:
      outputs: The trial's output for each seed.
      labels: The validation labels of each fold.
      decision: Sets the threshold and the costs.
    """

    def __init__(self, outputs: list[ValidationOutput], labels: list[np.ndarray], decision: Decision) -> None:
        self._decision, self._member_count = decision, len(outputs) * len(labels)
        ends = np.cumsum([0, *map(len, labels)])
        self._row_count, self._members = int(ends[-1]), list[MemberResult]()
        for seed_index, output in enumerate(outputs):
            for fold in np.flatnonzero(~output.diverged):
                rows = slice(ends[fold], ends[fold + 1])
                logits = output.logits[rows].astype(np.float64)
                metrics = self._metrics(labels[fold], logits)
                self._members.append(MemberResult(seed_index, rows, labels[fold], logits, metrics))

    def summary(self) -> JsonObject:
        """Returns the metrics' means and standard deviations over the members, and the counts of failed members."""
        row: JsonObject = {"members": self._member_count}
        names = ["auc", "errors", "false_positives", "false_negatives", "loss"]
        for name in [*names, "cost"] if self._decision.costs else names:
            values = self._values(name)
            row[name] = float(np.mean(values)) if values else math.nan
            if name in ("auc", "errors", "cost"):
                row[f"{name}_deviation"] = float(np.std(values, ddof=1)) if len(values) > 1 else math.nan
        row["collapsed"] = sum(self._values("collapsed"))
        return row | {"diverged": self._member_count - len(self._members), "too_close_to_best": False}

    def most_stable_seed(self) -> int:
        """Returns the index of the first seed with the most members that neither collapsed nor diverged."""
        is_stable = [not collapsed for collapsed in self._values("collapsed")]
        return int(np.bincount([member.seed_index for member in self._members], is_stable).argmax())

    def influences(self) -> np.ndarray:
        """Returns `[rows]`, the influence of each validation row on the mean cost, or without costs the mean AUC."""
        total = np.zeros(self._row_count)
        for _, rows, labels, logits, _ in self._members:
            scores = _probabilities(logits)
            if self._decision.costs:
                total[rows] += np.take(self._decision.costs, labels) * (self._predictions(labels, scores) != labels)
            else:
                total[rows] += uncertainty.influences(class_rankings(labels, scores))
        return total / len(self._members)

    def seed_variance(self, metric: str) -> Variance:
        """Returns the variance of `metric`'s mean over the seeds."""
        seeds = np.unique([member.seed_index for member in self._members], return_inverse=True)[1]
        means = np.bincount(seeds, self._values(metric)) / np.bincount(seeds)
        return (float(means.var(ddof=1) / len(means)), len(means) - 1) if len(means) > 1 else (0.0, 1)

    def _values(self, metric: str) -> list[float]:
        return [member.metrics[metric] for member in self._members]

    def _predictions(self, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        # Costs set the threshold by their formula: a search on the rows that rank would favour erratic nets.
        held_out = (labels, scores) if self._decision.min_recall else None
        return predicted_classes(scores, self._decision.choose(scores, held_out)[0] if scores.ndim == 1 else None)

    def _metrics(self, labels: np.ndarray, logits: np.ndarray) -> dict[str, float]:
        scores = _probabilities(logits)
        confusion = confusion_matrix(labels, self._predictions(labels, scores), max(2, logits.shape[1]))
        errors = confusion[[0, 1], [1, 0]] if scores.ndim == 1 else [math.nan, math.nan]
        return {
            "auc": mean_auc(class_rankings(labels, scores)),
            "errors": len(labels) - confusion.trace(),
            "false_positives": errors[0],
            "false_negatives": errors[1],
            "loss": log_loss(labels, scores),
            "cost": np.dot(self._decision.costs or (1, 1), errors),
            "collapsed": int(is_near_constant(confusion)),
        }


def _critical_difference(variances: list[Variance], comparisons: int) -> float:
    """Returns the least significant gap by Welch's one-sided t-test at 5%, with Bonferroni's correction."""
    total = sum(value for value, _ in variances)
    if not total:
        return 0.0
    degrees_of_freedom = total**2 / sum(value**2 / degrees for value, degrees in variances)
    return special.stdtrit(degrees_of_freedom, 1 - 0.05 / comparisons) * math.sqrt(total)


def _probabilities(logits: np.ndarray) -> np.ndarray:
    return special.expit(logits[:, 0]) if logits.shape[1] == 1 else special.softmax(logits, axis=1)
