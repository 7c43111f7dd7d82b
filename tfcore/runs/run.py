"""The Run: a directory that logs a Trainer's progress and lets it resume."""

import contextlib
import dataclasses
import functools
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..engine.loop import Loop
from ..engine.rows import Rows
from ..engine.trainer import Trainer
from ..errors import InputError, require_whole
from ..files import plain, write_json
from . import checkpoints, events, recipe
from .directory import claimed, new_directory, remove_if_unused, write_manifest
from .logs import Logs, Position
from .pace import Pace
from .records import MAIN_GROUP, Records
from .signals import Signals

_SECONDS_BETWEEN_CHECKPOINTS = 5


class Run:
    """A context manager. Entering restores `trainer` from the newest checkpoint, if any; leaving saves one.

    Args:
      directory: a new or empty directory, or that of an earlier run. None makes a new one under `runs/`.
      settings: your own choices, as JSON values. TensorBoard shows them, and resuming with others is refused.
      checkpoint_every: steps between checkpoints. The default is every 5 seconds, or less often if saving is slow.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str] | None,
        trainer: Trainer,
        *,
        settings: Mapping[str, Any] | None = None,
        checkpoint_every: int | None = None,
    ) -> None:
        if checkpoint_every is not None:
            require_whole("checkpoint_every", checkpoint_every)
        self._is_unnamed = directory is None
        self.directory = new_directory() if directory is None else Path(directory).expanduser()
        self.checkpoint_every = checkpoint_every
        self.resumed_from: int | None = None
        self.saved_step: int | None = None
        self.damaged_checkpoints: list[Path] = []
        self._trainer, self._settings = trainer, dict(settings or {})
        self._signals, self._pace = Signals(), Pace(_SECONDS_BETWEEN_CHECKPOINTS)
        self._position, self._latest = Position(), dict[str, Any]()
        self._has_written = False
        self._context = self._opened()

    def __enter__(self) -> "Run":
        return self._context.__enter__()

    def __exit__(self, *exception: Any) -> bool | None:
        return self._context.__exit__(*exception)

    def record(self, **values: Any) -> None:
        """Logs at the trainer's step. Each value is `Scores`, a dict of numbers, or one number."""
        if self._trainer.keeper is not self:
            raise InputError("The run is not open; record inside its `with` block.")
        self._records.add(self._trainer.step, values)

    def before_training(self, rows: Rows, batch_size: int, loop: Loop) -> None:
        current = recipe.describe(self._trainer, rows, batch_size, loop)
        recipe.refuse_other_values(self.directory, self._manifest.get("data"), current["data"])
        recipe.refuse_other_code(self.directory, self._manifest.get("code"), current["code"], self._trainer)
        self._manifest |= plain(current)
        write_manifest(self._path, self._manifest)
        logs = self._records.logs
        if loop.traced_step:
            logs.write_graph_once(MAIN_GROUP, loop.traced_step.graph)
        if f"{MAIN_GROUP}/settings" not in self._position.last_steps:
            shown = self._trainer.settings() | {"batch_size": batch_size, "mode": loop.mode} | self._settings
            lines = "\n".join(f"{name}: {value}" for name, value in shown.items())
            logs.write_values(MAIN_GROUP, self._trainer.step, [events.text("settings", lines)])
        if self.saved_step is None:
            self._save("running")

    def before_call(self, step: int) -> None:
        """The caller's loop body has finished, so the logs are complete up to this step: the moment to save."""
        if self._signals.pending:
            self._save("interrupted")
            self._signals.raise_pending()
        is_due = step % self.checkpoint_every == 0 if self.checkpoint_every else self._pace.is_due
        if is_due and step != self.saved_step:
            self._save("running")

    @contextlib.contextmanager
    def _opened(self) -> Iterator["Run"]:
        if self._trainer.keeper:
            raise InputError("This trainer is in another open run; leave that run's `with` block first.")
        self._path = self.directory.absolute()
        with contextlib.ExitStack() as self._cleanup:
            if self._is_unnamed:
                self._cleanup.callback(remove_if_unused, self._path)
            self._resume(self._cleanup.enter_context(claimed(self.directory)))
            self._cleanup.enter_context(self._signals.held())
            self._trainer.keeper = self
            try:
                yield self
                # After any other exception the logs may lack this step's record, so the last checkpoint stands.
                if not self._trainer.diverged and self._has_written:
                    self._records.add_pictures(self._trainer.step)
                    self._save("finished")
            finally:
                self._trainer.keeper = None
                if self._trainer.diverged and self.saved_step is not None:
                    self._write_summary("diverged")
        self._signals.raise_pending()

    def _resume(self, manifest: dict[str, Any]) -> None:
        state, self.damaged_checkpoints = checkpoints.newest(self._path)
        current = {"settings": self._settings, "trainer": self._trainer.settings()}
        if state is None:
            manifest = {"tfcore_format": manifest["tfcore_format"]}
        else:
            for part, values in current.items():
                recipe.refuse_other_values(self.directory, manifest.get(part), values)
            self._trainer.restore(state)
            logged = json.loads(state["logs"].tobytes())
            self._position, self._latest = Position(**logged["position"]), logged["latest"]
            self.resumed_from = self.saved_step = self._trainer.step
        self._manifest = manifest | plain(current)

    @functools.cached_property
    def _records(self) -> Records:
        """Opened on first use, so that a run that is refused leaves the directory as it found it."""
        write_manifest(self._path, self._manifest)
        for path in self.damaged_checkpoints:
            path.replace(path.with_suffix(".damaged"))
        logs = Logs(self._path, self._position, 0 if self.resumed_from is None else self.resumed_from + 1)
        self._cleanup.callback(logs.close)
        self._has_written = True
        return Records(logs, self._trainer.model, self._latest)

    def _save(self, status: str) -> None:
        with self._pace.timed():
            self._records.add_curves()
            logged = {"position": dataclasses.asdict(self._records.logs.position()), "latest": self._latest}
            logs = np.frombuffer(json.dumps(logged).encode(), np.uint8)
            checkpoints.save(self._path, self._trainer.state() | {"logs": logs})
            self.saved_step = self._trainer.step
            self._write_summary(status)

    def _write_summary(self, status: str) -> None:
        trainer = self._trainer
        summary = {"status": status, "steps": trainer.step, "steps_per_second": trainer.steps_per_second}
        summary |= {"compile_seconds": trainer.compile_seconds, "mode": self._manifest.get("code", {}).get("mode")}
        write_json(self._path / "summary.json", summary | self._latest)
