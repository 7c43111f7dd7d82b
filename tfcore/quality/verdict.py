"""The report's verdict: a few sentences that say how good the classifier is."""

import math

import numpy as np

from ..errors import count_of, quoted
from ..typing import JsonObject
from .assessment import Assessment

# A model is near-constant if one class gets this share of its predictions, and the rest under this ratio of their rows.
_MIN_CONSTANT_SHARE, _MAX_OTHERS_RATIO = 0.95, 0.2
_SIGNIFICANCE, _MAX_CALIBRATION_ERROR, _MIN_CLASS_ROWS = 0.05, 0.03, 30


def rounded(value: float | None, digits: int = 3) -> str:
    """Formats a metric to `digits` decimals, or to more where that would round a value below 1 up to 1."""
    if value is None or math.isnan(value):
        return "undefined"
    while 0 < value < 1 and round(value, digits) == 1:
        digits += 1
    return f"{value:.{digits}f}"


def format_interval(interval: list[float]) -> str:
    return "undefined" if math.isnan(interval[0]) else f"{rounded(interval[0])} to {rounded(interval[1])}"


def warnings(report: Assessment) -> list[str]:
    """Returns the sentences that open the verdict: the job's warnings, and signs of a useless model."""
    metrics, found = report.figures, list(report.warnings)
    if failure := _baseline_warning(report):
        found.append(failure)
    low, high = metrics["auc_interval"]
    if math.isnan(metrics["auc"]):
        found.append("The test rows are all of one class, so AUC is undefined.")
    elif low <= 0.5 <= high:
        found.append("The ranking cannot be told from chance: the AUC's interval includes 0.5.")
    for name, model in report.models.items():
        if model["auc_interval"][1] < 0.5:
            is_trained = report.importance or report.images is not None
            fix = "" if is_trained else " If a higher score means safer, put a minus sign before its name."
            found.append(f"The scores of {name} rank backwards: the higher, the less likely the class.{fix}")
    return found


def findings(report: Assessment) -> list[str]:
    """Returns the sentences on accuracy, AUC, errors and calibration."""
    metrics = report.figures
    lines = [
        f"Accuracy is {rounded(metrics['accuracy'])} on {metrics['rows']:,} test rows; always answering "
        f"{_majority(report)} gives {rounded(metrics['majority_accuracy'])}{_mcnemar_caveat(metrics['confusion'])}.",
        f"AUC is {rounded(metrics['auc'])} (95% interval {format_interval(metrics['auc_interval'])})"
        + (f", Gini {rounded(metrics['gini'])}, KS {rounded(metrics['ks'])}." if report.is_binary else "."),
        *(_comparison(report, pair) for pair in report.comparisons),
        *(_binary_errors(report) if report.is_binary else _class_errors(report)),
    ]
    if gap := _calibration_error(report):
        trust = ", as the formula for the threshold did" * report.threshold_reason.startswith("because a false")
        lines.append(f"The probabilities are off by {gap:.2f} on average, so do not read them as rates{trust}.")
    if (count := min(filter(None, metrics["confusion"].sum(axis=1)))) < _MIN_CLASS_ROWS:
        lines.append(f"One class has only {count} of the test rows, so the AUC is less certain than its interval says.")
    return lines


def is_near_constant(confusion: np.ndarray) -> bool:
    """Returns whether a `[true, predicted]` confusion matrix is that of a near-constant classifier."""
    rows, predicted = confusion.sum(), confusion.sum(axis=0)
    others, truly_others = rows - predicted.max(), rows - confusion[predicted.argmax()].sum()
    return bool(predicted.max() >= _MIN_CONSTANT_SHARE * rows and others < _MAX_OTHERS_RATIO * truly_others)


def _majority(report: Assessment) -> str:
    return quoted(report.classes[report.figures["confusion"].sum(axis=1).argmax()])


def _mcnemar_caveat(confusion: np.ndarray) -> str:
    """Returns a caveat if McNemar's test cannot tell the model's lead over the majority class from chance."""
    majority = confusion.sum(axis=1).argmax()
    won, lost = (count - confusion[majority, majority] for count in (confusion.trace(), confusion[majority].sum()))
    return ", and that lead is within chance" if 0 < won - lost < 1.96 * math.sqrt(won + lost) else ""


def _baseline_warning(report: Assessment) -> str | None:
    """Returns a warning if the model is near-constant, or no more accurate than the majority class."""
    metrics = report.figures
    rows, actual, predicted = metrics["rows"], metrics["confusion"].sum(axis=1), metrics["confusion"].sum(axis=0)
    favourite = predicted.argmax()
    where = f"At threshold {metrics['threshold']:.4g} the" if report.is_binary else "The"
    if is_near_constant(metrics["confusion"]):
        answer = f"{quoted(report.classes[favourite])} for {predicted[favourite]:,} of {rows:,} test rows"
        fault = f"{where} model gives one answer to nearly everything: {answer}."
    elif metrics["accuracy"] <= metrics["majority_accuracy"] < 1:
        fault = f"{where} model is no better in accuracy than always answering the majority, {_majority(report)}."
    else:
        return None
    if not report.is_binary:
        return f"{fault} It gets {metrics['confusion'].trace():,} right."
    fault += f" It caught {metrics['true_positives']:,} of {actual[1]:,} positives."
    if report.decision.costs or report.decision.min_recall:
        return f"{fault} That threshold was set for {'cost' if report.decision.costs else 'recall'}, not accuracy."
    ranks = metrics["auc_interval"][0] > 0.5 and predicted[1] < actual[1]
    return f"{fault} It does rank above chance, so try --false_negative_cost or --min_recall." if ranks else fault


def _comparison(report: Assessment, pair: JsonObject) -> str:
    first, second = (f"{name} (AUC {rounded(report.models[name]['auc'])})" for name in (pair["first"], pair["second"]))
    if math.isnan(pair["p_value"]):
        return f"There are too few rows to compare {first} with {second}."
    chance = "p < 0.001" if pair["p_value"] < 0.001 else f"p = {pair['p_value']:.2g}"
    if pair["p_value"] >= _SIGNIFICANCE:
        return f"The difference between {first} and {second} is within chance ({chance})."
    better, worse = (first, second) if pair["difference"] > 0 else (second, first)
    return f"In ranking, {better} beats {worse}, by more than chance ({chance})."


def _binary_errors(report: Assessment) -> list[str]:
    metrics = report.figures
    lines = [
        f"The positive class is {quoted(report.classes[1])}. The threshold is {metrics['threshold']:.4g}, "
        f"{report.threshold_reason}.",
        f"Errors: {metrics['errors']:,} = {count_of(metrics['false_positives'], 'false positive')} + "
        f"{count_of(metrics['false_negatives'], 'false negative')}.",
        f"Recall (TPR) is {rounded(metrics['recall'])} (95% interval {format_interval(metrics['recall_interval'])}), "
        f"TNR {rounded(metrics['true_negative_rate'])}, FPR {rounded(metrics['false_positive_rate'])}, "
        f"precision {rounded(metrics['precision'])}.",
    ]
    if report.decision.costs:
        spent, constant = (f"{metrics[name]:,.10g}" for name in ("cost", "cost_of_one_answer"))
        lines.append(f"The errors cost {spent}; the cheaper of always yes and always no costs {constant}.")
    return lines


def _class_errors(report: Assessment) -> list[str]:
    metrics = report.figures
    if not metrics["errors"]:
        return ["Errors: 0."]
    mistakes = metrics["confusion"] * ~np.eye(len(report.classes), dtype=bool)
    truth, prediction = np.unravel_index(mistakes.argmax(), mistakes.shape)
    weakest = int(np.nanargmin(metrics["recall"]))
    return [
        f"Errors: {metrics['errors']:,}. The commonest is {quoted(report.classes[truth])} taken for "
        f"{quoted(report.classes[prediction])} ({mistakes.max():,}).",
        f"The lowest recall is {rounded(metrics['recall'][weakest])}, for {quoted(report.classes[weakest])}.",
    ]


def _calibration_error(report: Assessment) -> float | None:
    """Returns the expected calibration error, if it is both large and significant."""
    gap = sum(abs(row["predicted"] - row["observed"]) * row["rows"] for row in report.calibration)
    gap /= report.figures["rows"]
    return gap if gap >= _MAX_CALIBRATION_ERROR and report.is_miscalibrated else None
