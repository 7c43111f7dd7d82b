"""Renders `report.html`: one file with no scripts and no links to anything outside it."""

import math
from collections.abc import Callable

import jinja2
import markupsafe
import numpy as np

from ..typing import JsonObject
from . import plots, verdict
from .assessment import Assessment

_MAX_MISTAKES = 24


def report_page(report: Assessment) -> str:
    values = {"has_auc": not math.isnan(report.figures["auc"]), "mistakes": _worst_mistakes(report)}
    return render(__package__, report, report=report, test=report.figures, plots=plots, verdict=verdict, **values)


def render(package: str, subject: object, **values: object) -> str:
    """Renders a `page.html` template, which may extend `frame.html`.

    Args:
      package: The package that holds the template. Without one there, the classifier's page in `templates` is used.
      subject: What the template's `plot(draw)` passes to `draw(axes, subject)`.
      **values: The template's variables.
    """

    def plot(draw: Callable[..., None]) -> markupsafe.Markup:
        return markupsafe.Markup(plots.svg(draw, subject))  # Matplotlib has escaped the text in it.

    loader = jinja2.ChoiceLoader([jinja2.PackageLoader(package, "."), jinja2.PackageLoader(__package__, "templates")])
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"number": verdict.rounded, "span": verdict.format_interval, "percent": _percent}
    environment.filters |= {"count": "{:,}".format, "brief": "{:.4g}".format}
    return environment.get_template("page.html").render(plot=plot, **values)


def _percent(share: float) -> str:
    return "undefined" if math.isnan(share) else f"{share:.{1 if share >= 0.001 or not share else 3}%}"


def _worst_mistakes(report: Assessment) -> list[JsonObject]:
    """Returns the misclassified images that gave the true class the lowest probability."""
    if report.images is None or report.images.ndim != 4:
        return []
    probabilities = np.c_[1 - report.scores, report.scores] if report.is_binary else report.scores
    predicted = probabilities.argmax(axis=1)
    wrong = np.flatnonzero(predicted != report.labels)
    worst = wrong[probabilities[wrong, report.labels[wrong]].argsort()][:_MAX_MISTAKES]
    return [
        {
            "row": row,
            "png": plots.thumbnail(image),
            "truth": report.classes[report.labels[row]],
            "predicted": report.classes[predicted[row]],
            "confidence": probabilities[row].max(),
        }
        for row, image in zip(worst, report.images[worst] if len(worst) else [], strict=True)
    ]
