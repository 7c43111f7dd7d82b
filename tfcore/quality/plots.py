"""The report's plots. Each draws on the axes that it is given; `svg` makes one into markup."""

import base64
import io
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import matplotlib.image
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.rcsetup import cycler
from matplotlib.textpath import text_to_path

from ..errors import shortened
from .ranking import Ranking
from .verdict import number

if TYPE_CHECKING:
    from .report import Report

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
_MAX_CURVES, _MAX_BARS, _LONGEST_LABEL, _MAX_PIXELS = 10, 15, 24, 96


def svg(draw: Callable[[Axes, Any], None], subject: Any) -> str:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=_SIZE)
        # Fixed margins, because a layout engine would draw everything twice.
        draw(figure.add_axes((0.135, 0.125, 0.84, 0.85)), subject)
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return text.getvalue()[text.getvalue().index("<svg") :]


def roc(axes: Axes, report: "Report") -> None:
    entries = []
    for name, ranking in _curves(report):
        caught, false_alarms = ranking.flagged(ranking.curve_thresholds())
        line = axes.plot(np.r_[0, false_alarms / len(ranking.negatives)], np.r_[0, caught / len(ranking.positives)])
        entries.append((*line, f"{name}: AUC {number(ranking.auc)}"))
    entries.append((*axes.plot([0, 1], [0, 1], "--", color=_GREY, linewidth=1), "chance: AUC 0.5"))
    entries += _operating_point(axes, report, "false_positive_rate", "recall")
    _finish_square(axes, "False positive rate", "True positive rate (recall)", entries, "lower right")


def precision_recall(axes: Axes, report: "Report") -> None:
    entries = []
    for name, ranking in _curves(report):
        caught, false_alarms = ranking.flagged(ranking.curve_thresholds())
        precision = caught / (caught + false_alarms)
        line = axes.step(np.r_[0, caught / len(ranking.positives)], np.r_[precision[0], precision], where="pre")
        entries.append((*line, f"{name}: average {number(ranking.average_precision)}"))
    if report.is_binary:
        share = report.labels.mean()
        entries.append((axes.axhline(share, linestyle="--", color=_GREY, linewidth=1), f"chance: {number(share)}"))
    entries += _operating_point(axes, report, "recall", "precision")
    _finish_square(axes, "Recall", "Precision", entries, "best")


def calibration(axes: Axes, report: "Report") -> None:
    predicted, observed = ([row[name] for row in report.calibration] for name in ("predicted", "observed"))
    entries = [
        (*axes.plot(predicted, observed, "o-", markersize=4), f"Brier score {number(report.figures['brier'])}"),
        (*axes.plot([0, 1], [0, 1], "--", color=_GREY, linewidth=1), "perfect calibration"),
    ]
    names = ("Predicted probability", "Share that was positive")
    _finish_square(
        axes, *(names if report.is_binary else ("Confidence", "Share that was right")), entries, "upper left"
    )


def errors_by_threshold(axes: Axes, report: "Report") -> None:
    [ranking], threshold = report.own_rankings, report.figures["threshold"]
    thresholds = np.unique([*ranking.curve_thresholds(), threshold, *([0, 1] if report.are_probabilities else [])])
    caught, false_alarms = ranking.flagged(thresholds)
    missed = len(ranking.positives) - caught
    curves = {"false positives": (false_alarms, _OTHER_COLOURS[0]), "false negatives": (missed, _BLUE)}
    if costs := report.decision.costs:
        curves["cost, in false positives"] = (false_alarms + missed * costs[1] / costs[0], "black")
    else:
        curves["all errors"] = (false_alarms + missed, "black")
    entries = [(*axes.step(thresholds, y, where="pre", color=colour), name) for name, (y, colour) in curves.items()]
    entries.append((axes.axvline(threshold, color=_RED, linewidth=1), f"threshold {threshold:.4g}"))
    axes.set_ylim(bottom=0)
    _finish(axes, "Threshold", "Test rows", entries, "best")


def confusion(axes: Axes, report: "Report") -> None:
    """For more classes than a table can show."""
    counts = report.figures["confusion"]
    axes.imshow(counts / counts.sum(axis=1, keepdims=True).clip(1), cmap="Blues", vmin=0, vmax=1)
    axes.set(xlabel="Answered class, by position", ylabel="True class, by position")
    axes.grid(False)


def importance(axes: Axes, report: "Report") -> None:
    rows = report.importance[:_MAX_BARS][::-1]
    falls, spreads = ([row[name] for row in rows] for name in ("auc_fall", "deviation"))
    axes.barh(range(len(rows)), falls, xerr=spreads, height=0.65, error_kw={"ecolor": _GREY, "linewidth": 1})
    names = [shortened(row["column"], _LONGEST_LABEL) for row in rows]
    axes.set_yticks(range(len(rows)), names)
    points = max(text_to_path.get_text_width_height_descent(name, FontProperties(), False)[0] for name in names)
    left = min(0.6, max(0.135, 0.03 + points / 72 / _SIZE[0]))
    axes.set_position((left, 0.125, 0.96 - left, 0.85))
    axes.set(xlabel="Fall in AUC when the column is shuffled", ylim=(-0.6, max(len(rows), 5) - 0.4))
    axes.locator_params(axis="x", nbins=5)
    axes.grid(False, axis="y")


def learning_curve(figure: str, title: str) -> Callable[[Axes, "Report"], None]:
    def draw(axes: Axes, report: "Report") -> None:
        entries = []
        for group in ("train", "validation", "test"):
            points = [(line["step"], line[group][figure]) for line in report.history if line.get(group, {}).get(figure)]
            if points:
                shown = np.array(points[:: len(points) // 500 + 1]).T
                entries.append((*axes.plot(*shown, "o" if len(points) == 1 else "-"), group))
        if report.kept_step is not None:
            entries.append((axes.axvline(report.kept_step, color=_RED, linewidth=1), "the weights that were kept"))
        axes.locator_params(axis="x", nbins=6)
        _finish(axes, "Step", title, entries, "best")

    return draw


def thumbnail(image: np.ndarray) -> str:
    """A base64 PNG of `[height, width, channels]`, in grey unless there are three channels."""
    stride = max(image.shape[:2]) // _MAX_PIXELS + 1
    pixels = image[::stride, ::stride].astype(float)
    pixels = (pixels - pixels.min()) / (np.ptp(pixels) or 1)
    file = io.BytesIO()
    shown = pixels if pixels.shape[2] == 3 else pixels.mean(axis=2)
    matplotlib.image.imsave(file, shown, cmap="gray", format="png", origin="upper", metadata={"Software": "tfcore"})
    return base64.b64encode(file.getvalue()).decode()


def _curves(report: "Report") -> list[tuple[str, Ranking]]:
    """One for each model or, among more than two classes, for the classes with the lowest AUC."""
    if report.is_binary:
        named = [(name, ranking) for name, [ranking] in report.rankings.items()]
    else:
        defined = [pair for pair in zip(report.classes, report.own_rankings, strict=True) if pair[1].has_both]
        named = sorted(defined, key=lambda pair: pair[1].auc)
    return [(shortened(name, _LONGEST_LABEL), ranking) for name, ranking in named[:_MAX_CURVES]]


def _operating_point(axes: Axes, report: "Report", x: str, y: str) -> list[tuple[Any, str]]:
    figures = report.figures
    if not report.is_binary or np.isnan(figures[y]):
        return []
    [marker] = axes.plot(figures[x], figures[y], "o", color=_RED, markeredgecolor="white", markersize=8)
    return [(marker, f"threshold {figures['threshold']:.4g}")]


def _finish_square(axes: Axes, x: str, y: str, entries: list[Any], corner: Any) -> None:
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    _finish(axes, x, y, entries, corner)


def _finish(axes: Axes, x: str, y: str, entries: list[Any], corner: Any) -> None:
    axes.set(xlabel=x, ylabel=y)
    if entries:
        axes.legend([handle for handle, _ in entries], [label for _, label in entries], loc=corner)
