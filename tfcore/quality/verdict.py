"""The answer to "is it any good?", in a few sentences."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import count_of, quoted

if TYPE_CHECKING:
    from .report import Report

# A model gives one answer if nearly all rows get it, and it gives the others far more rarely than they are true.
_NEARLY_ALL, _FAR_FEWER = 0.95, 0.2
_SIGNIFICANT, _NOTABLE_GAP, _FEW_ROWS = 0.05, 0.03, 30


def number(value: float | None, digits: int = 3) -> str:
    """Never rounds an imperfect figure up to 1."""
    if value is None or math.isnan(value):
        return "undefined"
    while 0 < value < 1 and round(value, digits) == 1:
        digits += 1
    return f"{value:.{digits}f}"


def span(interval: list[float]) -> str:
    return "undefined" if math.isnan(interval[0]) else f"{number(interval[0])} to {number(interval[1])}"


def alarms(report: "Report") -> list[str]:
    """What the reader must know before any figure."""
    figures, found = report.figures, []
    if failure := _failure(report):
        found.append(failure)
    low, high = figures["auc_interval"]
    if math.isnan(figures["auc"]):
        found.append("The test rows are all of one class, so AUC is undefined.")
    elif low <= 0.5 <= high:
        found.append("The ranking cannot be told from chance: the AUC's interval includes 0.5.")
    for name, model in report.models.items():
        if model["auc_interval"][1] < 0.5:
            fix = (
                ""
                if report.importance or report.images is not None
                else " If a higher score means safer, put a minus sign before its name."
            )
            found.append(f"The scores of {name} rank backwards: the higher, the less likely the class.{fix}")
    return found


def findings(report: "Report") -> list[str]:
    figures = report.figures
    lines = [
        f"Accuracy is {number(figures['accuracy'])} on {figures['rows']:,} test rows; always answering "
        f"{_majority(report)} gives {number(figures['majority_accuracy'])}{_doubt(figures['confusion'])}.",
        f"AUC is {number(figures['auc'])} (95% interval {span(figures['auc_interval'])})"
        + (f", Gini {number(figures['gini'])}, KS {number(figures['ks'])}." if report.is_binary else "."),
        *(_comparison(report, pair) for pair in report.comparisons),
        *(_binary_errors(report) if report.is_binary else _class_errors(report)),
    ]
    if gap := _calibration_gap(report):
        trust = ", as the formula for the threshold did" * report.threshold_reason.startswith("because a false")
        lines.append(f"The probabilities are off by {gap:.2f} on average, so do not read them as rates{trust}.")
    if (fewest := min(filter(None, figures["confusion"].sum(axis=1)))) < _FEW_ROWS:
        lines.append(
            f"One class has only {fewest} of the test rows, so the AUC is less certain than its interval says."
        )
    return lines


def gives_one_answer(confusion: np.ndarray) -> bool:
    rows, claims = confusion.sum(), confusion.sum(axis=0)
    others, truly_others = rows - claims.max(), rows - confusion[claims.argmax()].sum()
    return bool(claims.max() >= _NEARLY_ALL * rows and others < _FAR_FEWER * truly_others)


def _majority(report: "Report") -> str:
    return quoted(report.classes[report.figures["confusion"].sum(axis=1).argmax()])


def _doubt(confusion: np.ndarray) -> str:
    """McNemar's test, on the rows where the model and the majority answer differ in being right."""
    majority = confusion.sum(axis=1).argmax()
    won, lost = (count - confusion[majority, majority] for count in (confusion.trace(), confusion[majority].sum()))
    return ", and that lead is within chance" if 0 < won - lost < 1.96 * math.sqrt(won + lost) else ""


def _failure(report: "Report") -> str | None:
    figures = report.figures
    rows, truths, claims = figures["rows"], figures["confusion"].sum(axis=1), figures["confusion"].sum(axis=0)
    favourite = claims.argmax()
    where = f"At threshold {figures['threshold']:.4g} the" if report.is_binary else "The"
    if gives_one_answer(figures["confusion"]):
        answer = f"{quoted(report.classes[favourite])} for {claims[favourite]:,} of {rows:,} test rows"
        fault = f"{where} model gives one answer to nearly everything: {answer}."
    elif figures["accuracy"] <= figures["majority_accuracy"] < 1:
        fault = f"{where} model is no better in accuracy than always answering the majority, {_majority(report)}."
    else:
        return None
    if not report.is_binary:
        return f"{fault} It gets {figures['confusion'].trace():,} right."
    fault += f" It caught {figures['true_positives']:,} of {truths[1]:,} positives."
    if report.decision.costs or report.decision.min_recall:
        return f"{fault} That threshold was set for {'cost' if report.decision.costs else 'recall'}, not accuracy."
    ranks = figures["auc_interval"][0] > 0.5 and claims[1] < truths[1]
    return f"{fault} It does rank above chance, so try --false_negative_cost or --min_recall." if ranks else fault


def _comparison(report: "Report", pair: dict[str, Any]) -> str:
    first, second = (f"{name} (AUC {number(report.models[name]['auc'])})" for name in (pair["first"], pair["second"]))
    if math.isnan(pair["p_value"]):
        return f"There are too few rows to compare {first} with {second}."
    chance = "p < 0.001" if pair["p_value"] < 0.001 else f"p = {pair['p_value']:.2g}"
    if pair["p_value"] >= _SIGNIFICANT:
        return f"The difference between {first} and {second} is within chance ({chance})."
    better, worse = (first, second) if pair["difference"] > 0 else (second, first)
    return f"In ranking, {better} beats {worse}, by more than chance ({chance})."


def _binary_errors(report: "Report") -> list[str]:
    figures = report.figures
    lines = [
        f"The positive class is {quoted(report.classes[1])}. The threshold is {figures['threshold']:.4g}, "
        f"{report.threshold_reason}.",
        f"Errors: {figures['errors']:,} = {count_of(figures['false_positives'], 'false positive')} + "
        f"{count_of(figures['false_negatives'], 'false negative')}.",
        f"Recall (TPR) is {number(figures['recall'])} (95% interval {span(figures['recall_interval'])}), TNR "
        f"{number(figures['true_negative_rate'])}, FPR {number(figures['false_positive_rate'])}, precision "
        f"{number(figures['precision'])}.",
    ]
    if report.decision.costs:
        spent, constant = (f"{figures[name]:,.10g}" for name in ("cost", "cost_of_one_answer"))
        lines.append(f"The errors cost {spent}; the cheaper of always yes and always no costs {constant}.")
    return lines


def _class_errors(report: "Report") -> list[str]:
    figures = report.figures
    if not figures["errors"]:
        return ["Errors: 0."]
    mistakes = figures["confusion"] * ~np.eye(len(report.classes), dtype=bool)
    truth, claim = np.unravel_index(mistakes.argmax(), mistakes.shape)
    weakest = int(np.nanargmin(figures["recall"]))
    return [
        f"Errors: {figures['errors']:,}. The commonest is {quoted(report.classes[truth])} taken for "
        f"{quoted(report.classes[claim])} ({mistakes.max():,}).",
        f"The lowest recall is {number(figures['recall'][weakest])}, for {quoted(report.classes[weakest])}.",
    ]


def _calibration_gap(report: "Report") -> float | None:
    gap = sum(abs(row["predicted"] - row["observed"]) * row["rows"] for row in report.calibration)
    gap /= report.figures["rows"]
    return gap if gap >= _NOTABLE_GAP and report.is_miscalibrated else None
