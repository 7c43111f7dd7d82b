"""Writes the measurements as a Markdown table and a chart."""

import statistics

from .contests import CONTESTS

CHARTED = ("softmax", "credit", "mlp", "conv", "wide", "sweep", "mnist-98", "evaluation", "prediction", "auc")
COLUMNS = (
    "Work",
    "Contender",
    "Speed (range)",
    "tfcore's lead (range)",
    "Figure",
    "Compile, s",
    "Peak MB",
    "Of matmul",
    "Settings",
)
# The name of the contest or the contender already says these.
IMPLIED_SETTINGS = ("evaluates", "compiled", "decorated")
OURS, SLOWER, FASTER, CEILING = "#1a63c4", "#a9b1bb", "#d9622b", "JAX, tuned by hand"


def save(machine, measured, folder):
    folder.mkdir(exist_ok=True)
    contests = {name: measured[name] for name in CONTESTS if name in measured}
    where = f"{machine['cores']} cores of an {machine['processor']}"
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    parts = [
        "# Benchmark results",
        "`make bench` writes this page; [Speed](../speed.md) gives the method.",
        f"On {where}, which reach {machine['flops'] / 1e9:.0f} GFLOP/s on a large matrix product.\n{versions}.",
    ]
    if charted := {name: contests[name] for name in CHARTED if name in contests}:
        chart(charted, where).savefig(folder / "chart.png", dpi=100)
        parts.append("![Each contender's speed on each workload](chart.png)")
    parts.append(table(COLUMNS, [row for each in contests.items() for row in rows(*each, machine["flops"])]))
    if "commands" in measured:
        parts.append(table(["Wait", "Median (range)"], [(name, spread(v)) for name, v in measured["commands"].items()]))
    text = "\n\n".join(parts) + "\n"
    (folder / "results.md").write_text(text)
    return text


def rows(name, entries, max_flops):
    contest = CONTESTS[name]
    for entry, own in entries.items():
        times, seconds = [trial["seconds"] for trial in own["trials"]], median(own, "seconds")
        yield (
            f"**{name}**: {contest.about}" if entry == "tfcore" else "",
            entry,
            spread([contest.steps / each for each in times], " steps/s") if contest.steps else spread(times, " s"),
            "" if entry == "tfcore" else lead(entries["tfcore"], own),
            f"{contest.metric} {median(own, 'figure'):.4f}" if contest.metric else "",
            "" if contest.is_cold else f"{median(own, 'startup'):.1f}",
            f"{median(own, 'megabytes'):,.0f}",
            f"{contest.work.flops * contest.steps / seconds / max_flops:.0%}" if contest.steps else "",
            ", ".join(f"{key}={value}" for key, value in own["settings"].items() if key not in IMPLIED_SETTINGS),
        )


def lead(ours, theirs):
    """Formats tfcore's speed-up: the ratio of the medians, and its range over the rounds."""
    rounds = [peer["seconds"] / own["seconds"] for own, peer in zip(ours["trials"], theirs["trials"], strict=True)]
    return f"{median(theirs, 'seconds') / median(ours, 'seconds'):.2f}x ({min(rounds):.2f} to {max(rounds):.2f})"


def chart(contests, where):
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    lines = [list(contests.items())[start : start + 5] for start in range(0, len(contests), 5)]
    figure = Figure(figsize=(13, 5.2), layout="constrained")
    heights = [max(len(entries) for _, entries in line) + 1.5 for line in lines]
    panels = figure.subfigures(len(lines), squeeze=False, height_ratios=heights)[:, 0]
    for panel, line in zip(panels, lines, strict=True):
        names = list(dict.fromkeys(entry.replace("JAX scan", "JAX") for _, entries in line for entry in entries))
        [row] = panel.subplots(1, len(line), sharey=True, squeeze=False)
        for axes, (name, entries) in zip(row, line, strict=True):
            bars(axes, name, entries, names)
        axes.set(yticks=range(len(names)), yticklabels=names, ylim=(len(names) - 0.5, -0.5))
    legend = [Patch(color=SLOWER, label="slower than tfcore"), Patch(color=FASTER, label="faster than tfcore")]
    figure.legend(handles=legend, loc="outside upper right", ncols=2, frameon=False)
    figure.suptitle(f"Speed on {where}. Longer is faster.", x=0.01, ha="left")
    return figure


def bars(axes, name, entries, names):
    steps, ours = CONTESTS[name].steps, median(entries["tfcore"], "seconds")
    for entry, own in entries.items():
        seconds = median(own, "seconds")
        color = OURS if entry == "tfcore" else FASTER if seconds < ours else SLOWER
        style = {"fill": False, "edgecolor": color, "hatch": "////"} if entry == CEILING else {"color": color}
        bar = axes.barh(names.index(entry.replace("JAX scan", "JAX")), ours / seconds, **style)
        axes.bar_label(bar, [number(steps / seconds) if steps else f"{number(seconds)} s"], padding=3, fontsize=9)
    axes.set_title(f"{name}, steps/s" if steps else name, loc="left", fontsize=11)
    axes.set(xticks=[], xlim=(0, 1.4 * axes.dataLim.x1))
    axes.tick_params(left=False)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def table(columns, cells):
    return "\n".join(f"| {' | '.join(row)} |" for row in [columns, ["---"] * len(columns), *cells])


def median(entry, key):
    return statistics.median(trial[key] for trial in entry["trials"])


def spread(values, unit=""):
    return f"{number(statistics.median(values))}{unit} ({number(min(values))} to {number(max(values))})"


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"
