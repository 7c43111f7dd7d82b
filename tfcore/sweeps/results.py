"""A sweep's results as text, as a CSV file and for TensorBoard's HParams view."""

import csv
import dataclasses
import io
import math
from pathlib import Path

import tensorflow as tf
from google.protobuf.message import Message
from tensorboard.plugins.hparams import summary_v2 as hparams

from ..errors import count_of
from ..quality.report import Report
from ..quality.verdict import rounded
from ..runs import events
from ..typing import JsonObject
from ..utils.files import write_text
from .grid import Trial

MAX_PRINTED_ROWS = 40
HPARAMS_METRICS = ("auc", "cost", "errors", "false_positives", "false_negatives", "loss", "collapsed", "diverged")


@dataclasses.dataclass
class Results:
    """A sweep's ranking. `print` it for a table.

    Attributes:
      rows: The rows of `results.csv`, best first.
      title, warnings, notes: Text for the page.
      method: Says how the trials were ranked.
      report: The winner's report on the test rows, once the winner is trained.
    """

    rows: list[JsonObject]
    title: str
    method: str
    warnings: list[str]
    notes: list[str]
    report: Report | None = None

    @property
    def winner(self) -> Trial:
        return _trial(self.rows[0])

    def __str__(self) -> str:
        table = self.table()[: MAX_PRINTED_ROWS + 1]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join(map(str.rjust, row, widths)).rstrip() for row in table]
        if len(self.rows) > MAX_PRINTED_ROWS:
            lines.append(f"... and {len(self.rows) - MAX_PRINTED_ROWS:,} more in results.csv.")
        return "\n".join([self.method, *lines, self.conclusion()])

    def conclusion(self) -> str:
        """Returns sentences that name the best trial and count those too close to it."""
        best, close = self.rows[0], sum(row["too_close_to_best"] for row in self.rows)
        net = f"{count_of(best['depth'], 'layer')} of {best['width']} ({best['activation']})"
        others = f" Too close to it to tell apart: {close:,} of the other {len(self.rows) - 1:,}."
        return f"The best is {net} at rate {best['learning_rate']:g}.{others if len(self.rows) > 1 else ''}"

    def table(self) -> list[list[str]]:
        """Returns the ranking as cells of text: a header, and a line for each trial."""
        lines = [_format_row(row) for row in self.rows]
        return [list(lines[0]), *(list(line.values()) for line in lines)]

    def save_csv(self, directory: Path) -> None:
        """Writes `results.csv` in `directory`. NaN becomes an empty cell."""
        text = io.StringIO()
        writer = csv.DictWriter(text, list(self.rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows({name: value if value == value else "" for name, value in row.items()} for row in self.rows)
        write_text(directory / "results.csv", text.getvalue())

    def save_hparams(self, folder: Path) -> None:
        """Writes the event files of TensorBoard's HParams view in `folder`."""
        names = [name for name in HPARAMS_METRICS if not math.isnan(self.rows[0].get(name, math.nan))]
        choices = [hparams.HParam(name, hparams.Discrete({row[name] for row in self.rows})) for name in Trial._fields]
        _write_events(folder, hparams.hparams_config_pb(choices, list(map(hparams.Metric, names))))
        for row in self.rows:
            trial, values = _trial(row), events.values({name: row[name] for name in names})
            start = hparams.hparams_pb(trial._asdict(), trial_id=trial.name)
            _write_events(folder / trial.name, start, tf.compat.v1.Summary(value=values))


def _write_events(folder: Path, *summaries: Message) -> None:
    file = events.EventFile(folder, 0)
    for summary in summaries:
        file.write(0, summary=tf.compat.v1.Summary.FromString(summary.SerializeToString()))
    file.close()


def _trial(row: JsonObject) -> Trial:
    return Trial(*(row[name] for name in Trial._fields))


def _format_row(row: JsonObject) -> dict[str, str]:
    def mean_and_deviation(name: str, digits: int) -> str:
        deviation = row.get(f"{name}_deviation", math.nan)
        mean = "-" if math.isnan(row[name]) else rounded(row[name], digits) if name == "auc" else f"{row[name]:,.1f}"
        return mean if math.isnan(deviation) else f"{mean} +-{deviation:,.{digits}f}"

    standing = "best" if row["rank"] == 1 else "too close" if row["too_close_to_best"] else ""
    return {
        **{name: str(row[name]) for name in ("rank", "activation", "width", "depth")},
        "rate": f"{row['learning_rate']:g}",
        "AUC": mean_and_deviation("auc", 4),
        **({"cost": mean_and_deviation("cost", 1)} if "cost" in row else {}),
        "errors": mean_and_deviation("errors", 1),
        "FP": mean_and_deviation("false_positives", 1),
        "FN": mean_and_deviation("false_negatives", 1),
        "one answer": f"{row['collapsed']}/{row['members']}",
        "note": f"{row['diverged']} diverged" if row["diverged"] else standing,
    }
