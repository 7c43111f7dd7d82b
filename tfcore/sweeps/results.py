"""A sweep's results as text, as a CSV file, for TensorBoard's HParams view, and as a page."""

import csv
import dataclasses
import io
import math
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorboard.plugins.hparams import summary_v2 as hparams

from ..errors import count_of
from ..quality.report import PAGE, Report
from ..quality.verdict import number
from ..runs import events
from ..utils.files import replacing_path, write_text
from .grid import Trial

BEST = "best"
_MAX_PRINTED = 40
_METRICS = ("auc", "cost", "errors", "false_positives", "false_negatives", "loss", "collapsed", "diverged")


@dataclasses.dataclass
class Results:
    """`rows` are those of `results.csv`, best first. `report` is the winner's, on the test rows."""

    rows: list[dict[str, Any]]
    title: str
    method: str
    warnings: list[str]
    notes: list[str]
    report: Report | None = None

    @property
    def winner(self) -> Trial:
        return _trial(self.rows[0])

    def __str__(self) -> str:
        table = self.table()[: _MAX_PRINTED + 1]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join(map(str.rjust, row, widths)).rstrip() for row in table]
        more = [f"... and {len(self.rows) - _MAX_PRINTED:,} more in results.csv."] * (len(self.rows) > _MAX_PRINTED)
        return "\n".join([self.method, *lines, *more, self.conclusion()])

    def conclusion(self) -> str:
        best, close = self.rows[0], sum(row["too_close_to_best"] for row in self.rows)
        net = f"{count_of(best['depth'], 'layer')} of {best['width']} ({best['activation']})"
        others = f" Too close to it to tell apart: {close:,} of the other {len(self.rows) - 1:,}." * (
            len(self.rows) > 1
        )
        return f"The best is {net} at rate {best['learning_rate']:g}.{others}"

    def table(self) -> list[list[str]]:
        """A header and a line for each trial."""
        lines = [_cells(row) for row in self.rows]
        return [list(lines[0]), *(list(line.values()) for line in lines)]

    def save_table(self, directory: Path) -> None:
        text = io.StringIO()
        writer = csv.DictWriter(text, list(self.rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows({name: value if value == value else "" for name, value in row.items()} for row in self.rows)
        write_text(directory / "results.csv", text.getvalue())

    def save_views(self, directory: Path) -> None:
        from .sweep_page import page

        with replacing_path(directory / "hparams") as folder:
            self._write_hparams(folder)
        write_text(directory / PAGE, page(self))

    def _write_hparams(self, folder: Path) -> None:
        names = [name for name in _METRICS if not math.isnan(self.rows[0].get(name, math.nan))]
        choices = [hparams.HParam(name, hparams.Discrete({row[name] for row in self.rows})) for name in Trial._fields]
        _write_events(folder, hparams.hparams_config_pb(choices, list(map(hparams.Metric, names))))
        for row in self.rows:
            trial, values = _trial(row), events.values({name: row[name] for name in names})
            start = hparams.hparams_pb(trial._asdict(), trial_id=trial.name)
            _write_events(folder / trial.name, start, tf.compat.v1.Summary(value=values))


def _write_events(folder: Path, *summaries: Any) -> None:
    file = events.EventFile(folder, 0)
    for summary in summaries:
        file.write(0, summary=tf.compat.v1.Summary.FromString(summary.SerializeToString()))
    file.close()


def _trial(row: dict[str, Any]) -> Trial:
    return Trial(*(row[name] for name in Trial._fields))


def _cells(row: dict[str, Any]) -> dict[str, str]:
    def spread(name: str, digits: int) -> str:
        deviation = row.get(f"{name}_deviation", math.nan)
        mean = "-" if math.isnan(row[name]) else number(row[name], digits) if name == "auc" else f"{row[name]:,.1f}"
        return mean if math.isnan(deviation) else f"{mean} +-{deviation:,.{digits}f}"

    return {
        **{name: str(row[name]) for name in ("rank", "activation", "width", "depth")},
        "rate": f"{row['learning_rate']:g}",
        "AUC": spread("auc", 4),
        **({"cost": spread("cost", 1)} if "cost" in row else {}),
        "errors": spread("errors", 1),
        "FP": spread("false_positives", 1),
        "FN": spread("false_negatives", 1),
        "one answer": f"{row['collapsed']}/{row['members']}",
        "note": f"{row['diverged']} diverged"
        if row["diverged"]
        else "best"
        if row["rank"] == 1
        else "too close" * row["too_close_to_best"],
    }
