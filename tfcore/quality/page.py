"""`report.html`: one file with no scripts and no links to anything outside it."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jinja2
import markupsafe
import numpy as np

from . import plots, verdict

if TYPE_CHECKING:
    from .report import Report

_MAX_MISTAKES = 24


def page(report: "Report") -> str:
    has_auc = not math.isnan(report.figures["auc"])
    texts = {"alarms": report.alarms(), "findings": verdict.findings(report), "mistakes": _worst_mistakes(report)}
    return render(__package__, report, report=report, test=report.figures, has_auc=has_auc, plots=plots, **texts)


def render(package: str, subject: Any, **values: Any) -> str:
    """The `page.html` of that package, whose plots are of `subject`."""

    def plot(draw: Callable[..., None]) -> markupsafe.Markup:
        return markupsafe.Markup(plots.svg(draw, subject))  # Matplotlib has escaped the text in it.

    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(name, ".") for name in (package, __package__)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": verdict.number, "span": verdict.span, "percent": _percent}
    environment.filters |= {"count": "{:,}".format, "brief": "{:.4g}".format}
    return environment.get_template("page.html").render(plot=plot, **values)


def _percent(share: float) -> str:
    return "undefined" if math.isnan(share) else f"{share:.{1 if share >= 0.001 or not share else 3}%}"


def _worst_mistakes(report: "Report") -> list[dict[str, Any]]:
    """The wrong answers that left the least probability to the true class."""
    if report.images is None or report.images.ndim != 4:
        return []
    shares = np.c_[1 - report.scores, report.scores] if report.is_binary else report.scores
    claims = shares.argmax(axis=1)
    wrong = np.flatnonzero(claims != report.labels)
    worst = wrong[shares[wrong, report.labels[wrong]].argsort()][:_MAX_MISTAKES]
    return [
        {
            "row": row,
            "png": plots.thumbnail(image),
            "truth": report.classes[report.labels[row]],
            "claim": report.classes[claims[row]],
            "confidence": shares[row].max(),
        }
        for row, image in zip(worst, report.images[worst] if len(worst) else [], strict=True)
    ]
