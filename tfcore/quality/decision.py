"""Chooses the decision threshold: as given, from the costs of errors, or to reach a recall."""

import dataclasses
import math
import numbers

import numpy as np

from ..errors import InputError, require_range
from .calibration import are_probabilities, is_miscalibrated
from .ranking import Ranking

_CONFIDENCE = 0.9

# The cost of a false positive, and that of a false negative.
type Costs = tuple[float, float]


def predicted_classes(scores: np.ndarray, threshold: float | None) -> np.ndarray:
    """Returns the predicted class ids: `scores >= threshold` for `[rows]`, or the argmax for `[rows, classes]`."""
    return (scores >= threshold).astype(np.int8) if scores.ndim == 1 else scores.argmax(axis=1)


@dataclasses.dataclass(frozen=True)
class Decision:
    """The rule that sets a binary classifier's threshold. Give one at most; by default, probabilities are cut at 0.5.

    Args:
      threshold: The lowest score that is predicted positive.
      false_positive_cost: With calibrated probabilities, the threshold is `FP cost / (FP cost + FN cost)`. Otherwise it
        is the cheapest on the validation rows. If only one cost is given, the other is 1.
      false_negative_cost: The other cost.
      min_recall: The recall to reach with 90% confidence, judged on the validation rows.
    """

    threshold: float | None = None
    false_positive_cost: float | None = None
    false_negative_cost: float | None = None
    min_recall: float | None = None

    def __post_init__(self) -> None:
        for name in ("false_positive_cost", "false_negative_cost", "min_recall"):
            if getattr(self, name) is not None:
                require_range(name, getattr(self, name), zero=False)
        if (self.min_recall or 0) > 1:
            raise InputError(f"min_recall is a share of the positives, such as 0.9, not {self.min_recall!r}.")
        is_finite = isinstance(self.threshold, numbers.Real) and np.isfinite(self.threshold)
        if self.threshold is not None and not is_finite:
            raise InputError(f"threshold must be a finite number, not {self.threshold!r}.")
        if sum(rule is not None for rule in (self.threshold, self.costs, self.min_recall)) > 1:
            raise InputError("A threshold, costs and min_recall each decide the threshold; give only one of them.")

    @property
    def costs(self) -> Costs | None:
        """Both costs, or None if neither was given."""
        if self.false_positive_cost is None and self.false_negative_cost is None:
            return None
        return self.false_positive_cost or 1.0, self.false_negative_cost or 1.0

    def check(self, classes: int, probabilities: bool) -> None:
        """Raises an InputError if the rule does not suit this number of classes or this kind of score."""
        if classes > 2 and self != Decision():
            fix = "name a class with --positive to set it against the rest"
            raise InputError(f"A threshold, costs or min_recall need two classes, not {classes}; drop that, or {fix}.")
        if probabilities and self.threshold is not None and not 0 <= self.threshold <= 1:
            raise InputError(f"The threshold is a probability, from 0 to 1, not {self.threshold:g}.")

    def needs_validation(self, probabilities: bool) -> bool:
        return self.min_recall is not None or (self.costs is not None and not probabilities)

    def choose(self, scores: np.ndarray, validation: tuple[np.ndarray, np.ndarray] | None) -> tuple[float, str]:
        """Returns the threshold, and the reason for it in words.

        Args:
          scores: `[rows]`, the scores to be thresholded. Their labels play no part.
          validation: `(labels, scores)` of other rows. Required if `needs_validation` is true.
        """
        probabilities = are_probabilities(scores)
        if self.threshold is not None:
            return float(self.threshold), "as given"
        if self.min_recall is not None:
            assert validation is not None
            return _for_recall(Ranking(validation[0] == 1, validation[1]), self.min_recall)
        if self.costs is not None:
            given = "a false positive costs {:g} and a false negative {:g}".format(*self.costs)
            if probabilities and not (validation and is_miscalibrated(*validation)):
                return self.costs[0] / sum(self.costs), f"because {given}"
            assert validation is not None
            why = f"the cheapest on the validation rows, as the scores are not calibrated probabilities; {given}"
            return _for_costs(Ranking(validation[0] == 1, validation[1]), self.costs), why
        if probabilities:
            return 0.5, "the default"
        why = "because the scores are not probabilities; set it with --threshold"
        return (0.0, f"zero, {why}") if scores.min() < 0 < scores.max() else (np.median(scores), f"the median, {why}")


def _for_recall(ranking: Ranking, target: float) -> tuple[float, str]:
    """Returns the highest threshold at which a binomial test assures the target recall, and the reason."""
    from scipy.special import bdtr  # Slow to import, and only this rule needs it.

    count = len(ranking.positives)
    assured = int(np.sum(bdtr(np.arange(count), count, 1 - target) <= 1 - _CONFIDENCE))
    threshold = _just_below(ranking, ranking.positives[max(0, assured - 1)])
    goal = f"a recall of {target:g}"
    if assured:
        return threshold, f"set on {count:,} validation positives to reach {goal} with {_CONFIDENCE:.0%} confidence"
    needed = f"; that takes {math.ceil(math.log(1 - _CONFIDENCE, target)):,}" if target < 1 else ""
    return threshold, f"low enough to catch all {count:,} validation positives, too few to assure {goal}{needed}"


def _for_costs(ranking: Ranking, costs: Costs) -> float:
    """Returns the threshold with the lowest total cost on these rows."""
    candidates = np.r_[ranking.positives, np.nextafter(ranking.sorted_scores[-1], np.inf)]
    tp, fp = ranking.positive_counts(candidates)
    return _just_below(ranking, candidates[np.argmin(costs[0] * fp - costs[1] * tp)])


def _just_below(ranking: Ranking, score: float) -> float:
    """Returns the midpoint to the next lower score, so that rounding cannot move a row across the threshold."""
    lower = [side[at - 1] for side in (ranking.positives, ranking.negatives) if (at := side.searchsorted(score))]
    halfway = (score + max(lower)) / 2 if lower else score
    return float(halfway if lower and halfway > max(lower) else score)
