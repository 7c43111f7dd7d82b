"""A sweep's `report.html`."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from matplotlib.axes import Axes

from ..quality.page import render

if TYPE_CHECKING:
    from .results import Results

_COLOURS = {"relu": "#1f5fa8", "tanh": "#e08a1e", "sigmoid": "#2e8b6a"}
_STYLES = ["--o", "-s", ":^", "-.D"]


def page(results: "Results") -> str:
    return render(__package__, results, results=results, against_width=against_width)


def against_width(figure: str, title: str) -> Callable[[Axes, "Results"], None]:
    """A line for each activation and depth. Of several learning rates, each point has the best ranked."""

    def draw(axes: Axes, results: "Results") -> None:
        lines: dict[tuple[str, int], dict[int, Any]] = {}
        for row in results.rows:
            lines.setdefault((row["activation"], row["depth"]), {}).setdefault(row["width"], row[figure])
        depths, widths = (sorted({row[name] for row in results.rows}) for name in ("depth", "width"))
        for (activation, depth), points in sorted(lines.items()):
            style, label = _STYLES[depths.index(depth) % len(_STYLES)], f"{activation}, depth {depth}"
            axes.plot(*zip(*sorted(points.items()), strict=True), style, color=_COLOURS[activation], label=label, ms=4)
        axes.set_xscale("log", base=2)
        axes.minorticks_off()
        shown = widths[:: math.ceil(len(widths) / 10)]
        axes.set_xticks(shown, list(map(str, shown)))
        axes.set(xlabel="Width of each hidden layer", ylabel=title, ylim=(None if figure == "auc" else 0, None))
        axes.ticklabel_format(axis="y", useOffset=False)
        axes.legend()

    return draw
