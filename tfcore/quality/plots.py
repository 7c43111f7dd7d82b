"""The report's plots. Each draws on the axes that it is given, and `svg` turns one into markup."""

import base64
import io
import warnings
from collections.abc import Callable
from typing import Literal

import matplotlib.image
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.rcsetup import cycler
from matplotlib.textpath import text_to_path

from ..errors import shortened
from .assessment import Assessment
from .ranking import Ranking
from .verdict import rounded

_BLUE, _RED, _GREY = "#1f5fa8", "#c2402f", "#7a828c"
_OTHER_COLOURS = ["#e08a1e", "#2e8b6a", "#8659a8", "#a0662d", "#d567a3", "#4fb0c6", "#9aa32c", "#444b54", _RED]
_STYLE = {
    "svg.fonttype": "none",  # Text stays text: the page is smaller, and the browser finds the glyphs.
    "svg.hashsalt": "tfcore",
    "text.parse_math": False,
    "font.size": 9,
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.prop_cycle": cycler(color=[_BLUE, *_OTHER_COLOURS]),
    "grid.color": "#e6e9ed",
    "legend.fontsize": 8,
    "legend.edgecolor": "none",
}
_SIZE = (4.8, 3.7)
_MAX_CURVES, _MAX_BARS, _MAX_LABEL_LENGTH, _MAX_PIXELS = 10, 15, 24, 96

type _LegendPlace = Literal["best", "lower right", "upper left"]


def svg[T](draw: Callable[[Axes, T], None], subject: T) -> str:
    """Returns the `<svg>` element that `draw(axes, subject)` draws."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=_SIZE)
        # Fixed margins, because a layout engine would draw everything twice.
        draw(figure.add_axes((0.135, 0.125, 0.84, 0.85)), subject)
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return text.getvalue()[text.getvalue().index("<svg") :]


def roc(axes: Axes, report: Assessment) -> None:
    for name, ranking in _curves(report):
        tp, fp = ranking.positive_counts(ranking.curve_thresholds())
        fpr, tpr = np.r_[0, fp / len(ranking.negatives)], np.r_[0, tp / len(ranking.positives)]
        axes.plot(fpr, tpr, label=f"{name}: AUC {rounded(ranking.auc)}")
    axes.plot([0, 1], [0, 1], "--", color=_GREY, linewidth=1, label="chance: AUC 0.5")
    _mark_operating_point(axes, report, "false_positive_rate", "recall")
    _label_unit_square(axes, "False positive rate", "True positive rate (recall)", "lower right")


def precision_recall(axes: Axes, report: Assessment) -> None:
    for name, ranking in _curves(report):
        tp, fp = ranking.positive_counts(ranking.curve_thresholds())
        recall, precision = tp / len(ranking.positives), tp / (tp + fp)
        label = f"{name}: average {rounded(ranking.average_precision)}"
        axes.step(np.r_[0, recall], np.r_[precision[0], precision], where="pre", label=label)
    if report.is_binary:
        prevalence = report.labels.mean()
        axes.axhline(prevalence, linestyle="--", color=_GREY, linewidth=1, label=f"chance: {rounded(prevalence)}")
    _mark_operating_point(axes, report, "recall", "precision")
    _label_unit_square(axes, "Recall", "Precision", "best")


def calibration(axes: Axes, report: Assessment) -> None:
    """Draws the reliability diagram."""
    predicted, observed = ([row[name] for row in report.calibration] for name in ("predicted", "observed"))
    axes.plot(predicted, observed, "o-", markersize=4, label=f"Brier score {rounded(report.figures['brier'])}")
    axes.plot([0, 1], [0, 1], "--", color=_GREY, linewidth=1, label="perfect calibration")
    x, outcome = ("Predicted probability", "positive") if report.is_binary else ("Confidence", "right")
    _label_unit_square(axes, x, f"Share that was {outcome}", "upper left")


def errors_by_threshold(axes: Axes, report: Assessment) -> None:
    [ranking], threshold = report.own_rankings, report.figures["threshold"]
    thresholds = np.unique([*ranking.curve_thresholds(), threshold, *([0, 1] if report.are_probabilities else [])])
    tp, fp = ranking.positive_counts(thresholds)
    fn = len(ranking.positives) - tp
    axes.step(thresholds, fp, color=_OTHER_COLOURS[0], label="false positives")
    axes.step(thresholds, fn, color=_BLUE, label="false negatives")
    if costs := report.decision.costs:
        axes.step(thresholds, fp + fn * costs[1] / costs[0], color="black", label="cost, in false positives")
    else:
        axes.step(thresholds, fp + fn, color="black", label="all errors")
    axes.axvline(threshold, color=_RED, linewidth=1, label=f"threshold {threshold:.4g}")
    axes.set_ylim(bottom=0)
    _label(axes, "Threshold", "Test rows")


def confusion(axes: Axes, report: Assessment) -> None:
    """Draws the row-normalised confusion matrix, for more classes than a table can show."""
    counts = report.figures["confusion"]
    axes.imshow(counts / counts.sum(axis=1, keepdims=True).clip(1), cmap="Blues", vmin=0, vmax=1)
    axes.set(xlabel="Answered class, by position", ylabel="True class, by position")
    axes.grid(False)


def importance(axes: Axes, report: Assessment) -> None:
    rows = report.importance[:_MAX_BARS][::-1]
    drops, deviations = ([row[name] for row in rows] for name in ("auc_fall", "deviation"))
    axes.barh(range(len(rows)), drops, xerr=deviations, height=0.65, error_kw={"ecolor": _GREY, "linewidth": 1})
    names = [shortened(row["column"], _MAX_LABEL_LENGTH) for row in rows]
    axes.set_yticks(range(len(rows)), names)
    points = max(text_to_path.get_text_width_height_descent(name, FontProperties(), False)[0] for name in names)
    left = min(0.6, max(0.135, 0.03 + points / 72 / _SIZE[0]))
    axes.set_position((left, 0.125, 0.96 - left, 0.85))
    axes.set(xlabel="Fall in AUC when the column is shuffled", ylim=(-0.6, max(len(rows), 5) - 0.4))
    axes.locator_params(axis="x", nbins=5)
    axes.grid(False, axis="y")


def learning_curve(metric: str, title: str) -> Callable[[Axes, Assessment], None]:
    """Returns a function that plots one logged metric against the step."""

    def draw(axes: Axes, report: Assessment) -> None:
        for group in ("train", "validation", "test"):
            points = [(line["step"], line[group][metric]) for line in report.history if line.get(group, {}).get(metric)]
            if points:
                axes.plot(*np.array(points[:: len(points) // 500 + 1]).T, "o" if len(points) == 1 else "-", label=group)
        if report.best_step is not None:
            axes.axvline(report.best_step, color=_RED, linewidth=1, label="the weights that were kept")
        axes.locator_params(axis="x", nbins=6)
        _label(axes, "Step", title)

    return draw


def thumbnail(image: np.ndarray) -> str:
    """Returns a base64 PNG of a `[height, width, channels]` image, in grey unless it has three channels."""
    stride = max(image.shape[:2]) // _MAX_PIXELS + 1
    pixels = image[::stride, ::stride].astype(float)
    pixels = (pixels - pixels.min()) / (np.ptp(pixels) or 1)
    file = io.BytesIO()
    shown = pixels if pixels.shape[2] == 3 else pixels.mean(axis=2)
    matplotlib.image.imsave(file, shown, cmap="gray", format="png", origin="upper", metadata={"Software": "tfcore"})
    return base64.b64encode(file.getvalue()).decode()


def _curves(report: Assessment) -> list[tuple[str, Ranking]]:
    """Returns the curves to draw: one per model or, with more than two classes, the classes of lowest AUC."""
    if report.is_binary:
        named = [(name, ranking) for name, [ranking] in report.rankings.items()]
    else:
        defined = [pair for pair in zip(report.classes, report.own_rankings, strict=True) if pair[1].has_both]
        named = sorted(defined, key=lambda pair: pair[1].auc)
    return [(shortened(name, _MAX_LABEL_LENGTH), ranking) for name, ranking in named[:_MAX_CURVES]]


def _mark_operating_point(axes: Axes, report: Assessment, x: str, y: str) -> None:
    metrics = report.figures
    if report.is_binary and not np.isnan(metrics[y]):
        label = f"threshold {metrics['threshold']:.4g}"
        axes.plot(metrics[x], metrics[y], "o", color=_RED, markeredgecolor="white", markersize=8, label=label)


def _label_unit_square(axes: Axes, x: str, y: str, legend: _LegendPlace) -> None:
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    _label(axes, x, y, legend)


def _label(axes: Axes, x: str, y: str, legend: _LegendPlace = "best") -> None:
    axes.set(xlabel=x, ylabel=y)
    if axes.lines:  # Without explicit handles, a name that starts with an underscore would be left out.
        axes.legend(handles=list(axes.lines), loc=legend)
