"""Renders a sweep's `report.html`."""

import math
from collections.abc import Callable

from matplotlib.axes import Axes

from ..quality.page import render
from .results import Results

COLOURS = {"relu": "#1f5fa8", "tanh": "#e08a1e", "sigmoid": "#2e8b6a"}
LINE_STYLES = ["--o", "-s", ":^", "-.D"]


def render_page(results: Results) -> str:
    return render(__package__, results, results=results, against_width=against_width)


def against_width(metric: str, title: str) -> Callable[[Axes, Results], None]:
    """Returns a function that plots `metric` against width, with `title` on the y axis.

    Each activation and depth is a line. Of several learning rates, each point shows the best ranked.
    """

    def draw(axes: Axes, results: Results) -> None:
        lines: dict[tuple[str, int], dict[int, float]] = {}
        for row in results.rows:
            lines.setdefault((row["activation"], row["depth"]), {}).setdefault(row["width"], row[metric])
        depths, widths = (sorted({row[name] for row in results.rows}) for name in ("depth", "width"))
        for (activation, depth), points in sorted(lines.items()):
            style, label = LINE_STYLES[depths.index(depth) % len(LINE_STYLES)], f"{activation}, depth {depth}"
            axes.plot(*zip(*sorted(points.items()), strict=True), style, color=COLOURS[activation], label=label, ms=4)
        axes.set_xscale("log", base=2)
        axes.minorticks_off()
        ticks = widths[:: math.ceil(len(widths) / 10)]
        axes.set_xticks(ticks, list(map(str, ticks)))
        axes.set(xlabel="Width of each hidden layer", ylabel=title, ylim=(None if metric == "auc" else 0, None))
        axes.ticklabel_format(axis="y", useOffset=False)
        axes.legend()

    return draw
