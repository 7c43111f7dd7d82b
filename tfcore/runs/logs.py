"""`metrics.jsonl` and the event files, kept in step with the checkpoints so that each step appears once."""

import dataclasses
import json
import os
from pathlib import Path

import tensorflow as tf

from ..typing import JsonObject
from .events import PREFIX, EventFile, SummaryValue

_LINES = "metrics.jsonl"


@dataclasses.dataclass
class Position:
    """How far the logs had got. A checkpoint stores it, and resuming cuts them back to it."""

    event_sizes: dict[str, int] = dataclasses.field(default_factory=dict)
    # The last line is kept whole, because more values may yet be recorded for its step.
    last_line_start: int = 0
    last_line: JsonObject = dataclasses.field(default_factory=dict)
    last_steps: dict[str, int] = dataclasses.field(default_factory=dict)


def read_lines(directory: Path) -> list[JsonObject]:
    path = directory / _LINES
    return [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []


class Logs:
    """A run's log files. Opening them drops whatever was logged after `position`, as those steps will be repeated."""

    def __init__(self, directory: Path, position: Position, first_step: int) -> None:
        self._directory, self._position, self._first_step = directory, position, first_step
        self._event_files: dict[str, EventFile] = {}
        for name, path in self._event_paths().items():
            if name in position.event_sizes:
                os.truncate(path, min(position.event_sizes[name], path.stat().st_size))
            else:
                path.unlink()
        self._lines = (directory / _LINES).open("ab")
        position.last_line_start = min(position.last_line_start, self._lines.tell())
        self._write_last_line()

    def write_line(self, step: int, values: JsonObject) -> None:
        """Adds the values to this step's line of `metrics.jsonl`."""
        position = self._position
        if position.last_line.get("step") != step:
            position.last_line_start, position.last_line = self._lines.seek(0, os.SEEK_END), {"step": step}
        for name, value in values.items():
            before = position.last_line.get(name)
            both_groups = isinstance(before, dict) and isinstance(value, dict)
            position.last_line[name] = before | value if both_groups else value
        self._write_last_line()

    def write_values(self, group: str, step: int, values: list[SummaryValue]) -> None:
        """Writes to the group's event file, and skips any tag that this step already has."""
        last_steps = self._position.last_steps
        fresh = [value for value in values if last_steps.get(f"{group}/{value.tag}") != step]
        if fresh:
            self._event_file(group).write(step, summary=tf.compat.v1.Summary(value=fresh))
            last_steps.update({f"{group}/{value.tag}": step for value in fresh})

    def write_graph_once(self, group: str, graph: tf.Graph) -> None:
        if "graph" not in self._position.last_steps:
            self._event_file(group).write(self._first_step, graph_def=graph.as_graph_def().SerializeToString())
            self._position.last_steps["graph"] = self._first_step

    def position(self) -> Position:
        """Syncs the logs, and returns how far they have got."""
        os.fsync(self._lines.fileno())
        self._position.event_sizes = {name: path.stat().st_size for name, path in self._event_paths().items()}
        return self._position

    def close(self) -> None:
        self._lines.close()
        for file in self._event_files.values():
            file.close()

    def _write_last_line(self) -> None:
        self._lines.truncate(self._position.last_line_start)
        if self._position.last_line:
            self._lines.write(json.dumps(self._position.last_line).encode() + b"\n")
            self._lines.flush()

    def _event_file(self, group: str) -> EventFile:
        if group not in self._event_files:
            self._event_files[group] = EventFile(self._directory / group, self._first_step)
        return self._event_files[group]

    def _event_paths(self) -> dict[str, Path]:
        return {f"{path.parent.name}/{path.name}": path for path in self._directory.glob(f"*/{PREFIX}*.tfcore")}
