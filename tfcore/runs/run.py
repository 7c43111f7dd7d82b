"""The Run: a directory that logs a Trainer's progress and lets it resume."""

import contextlib
import dataclasses
import functools
import json
import signal
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..data.chunks import BatchSource
from ..data.rows import digest
from ..data.steps import next_multiple
from ..errors import InputError, require_whole
from ..training.loop import Loop
from ..training.trainer import Trainer
from ..typing import JsonObject, NamedArrays, PathLike
from ..utils.files import SUMMARY, plain, rename, write_json
from . import checkpoints, events
from .compatibility import CodeRecord, describe_data, refuse_other_values
from .directory import claimed, directory_for, finished_step, remove_if_unused, write_manifest
from .logs import Logs, Position
from .pace import Pace
from .profiling import Profile
from .records import MAIN_GROUP, Records
from .signals import Signals

_SECONDS_BETWEEN_CHECKPOINTS = 5
_ARRAYS = "arrays/"


class Run:
    """A directory of checkpoints and logs for a Trainer, used as a context manager.

    Entering restores `trainer` from the newest checkpoint, if there is one. Leaving saves one.

    Args:
      directory: a new or empty directory, or that of an earlier run. None makes a new one under `runs/`.
      settings: your own choices, as JSON values. TensorBoard shows them, and resuming with others is refused.
      checkpoint_every: steps between checkpoints. The default is every 5 seconds, or less often if saving is slow.
      init_from: another run's directory or checkpoint, whose weights a new run starts from.
      profile: records a trace of 20 steps for TensorBoard's profiler.

    Attributes:
      state: a dict of JSON values for your loop's own bookkeeping. It is saved and restored with each checkpoint.
      arrays: the same for a dict of NumPy arrays, such as the best weights so far.
      resumed_from: the step that was restored, or None.
      notes: sentences for the user about anything unusual in resuming.
      is_chief: whether this process writes. Of several workers, only the chief touches the directory.
    """

    def __init__(
        self,
        directory: PathLike | None,
        trainer: Trainer,
        *,
        settings: Mapping[str, object] | None = None,
        checkpoint_every: int | None = None,
        init_from: PathLike | None = None,
        profile: bool = False,
    ) -> None:
        if checkpoint_every is not None:
            require_whole("checkpoint_every", checkpoint_every)
        self._trainer, self._settings, self._init_from = trainer, plain(settings or {}), init_from
        self._workers, self._is_unnamed = trainer.devices.workers, directory is None
        self.is_chief = self._workers.is_chief
        self.directory = directory_for(directory, self._workers)
        self._profile = Profile(self.directory.absolute() / MAIN_GROUP) if profile and self.is_chief else None
        self.checkpoint_every = checkpoint_every
        self.state: JsonObject = {}
        self.arrays: NamedArrays = {}
        self.notes: list[str] = []
        self.resumed_from: int | None = None
        self.saved_step: int | None = None
        self._signals, self._pace = Signals(), Pace(_SECONDS_BETWEEN_CHECKPOINTS)
        self._position = Position()
        self._latest: JsonObject = {}
        self._restored_weights: NamedArrays = {}
        self._planned_steps, self._earlier_totals = 0, list[int]()
        self._results: JsonObject = {}
        self._has_written = self._has_opened = False
        self._code = CodeRecord(self.directory, trainer, None)
        # Of the checkpoint that ended a loop, so that leaving the run need not save the same again.
        self._saved_digests: dict[str, str] | None = None

    def __enter__(self) -> "Run":
        if self._has_opened or self._trainer.checkpointer:
            raise InputError("A Run opens once, and a trainer is in one at a time; leave the block and make a new Run.")
        self._has_opened, self._context = True, self._opened()
        return self._context.__enter__()

    def __exit__(self, *exception: Any) -> bool | None:
        return self._context.__exit__(*exception)

    def record(self, **values: object) -> None:
        """Logs values at the trainer's step, by name. Each is `Scores`, a dict of numbers or arrays, or one number."""
        if self._trainer.checkpointer is not self:
            raise InputError("The run is not open; record inside its `with` block.")
        if self.is_chief:
            self._records.add(self._trainer.step, values)

    def finish(self, results: Mapping[str, object]) -> None:
        """Counts the run as finished at this step, and adds `results` to the summary that leaving it writes."""
        self._planned_steps, self._results = self._trainer.step, plain(results)

    def before_training(self, source: BatchSource, steps: int, loop: Loop) -> None:
        """Checks that the data and the code are the stored run's, and starts the logs."""
        self._workers.from_chief(lambda: self._begin(source, steps, loop))

    @contextlib.contextmanager
    def around_call(self, step: int, steps: int) -> Iterator[int]:
        """Saves if that is due: between calls the caller's loop body has run, so the logs are complete."""
        self._results = {}
        # A signal to any worker stops them all, so that the chief saves first.
        if any(self._workers.all_gather(self._signals.pending is not None)):
            self._workers.from_chief(lambda: self._save("interrupted"))
            self._signals.raise_pending()
            raise SystemExit(128 + signal.SIGTERM)
        is_due = step % self.checkpoint_every == 0 if self.checkpoint_every else self._pace.is_due
        if self.is_chief and is_due and step != self.saved_step:
            self._save("running")
        with self._profile.around_call(step) if self._profile else contextlib.nullcontext(False) as is_profiled:
            yield step + 1 if is_profiled else next_multiple(step, self.checkpoint_every or steps)

    def after_training(self) -> None:
        """Saves, so that a mistake in the code after the loop loses no training."""
        if self.is_chief and self._trainer.step != self.saved_step:
            self._records.add_histograms(self._trainer.step)
            self._save("running", may_be_last=True)

    def had_reached(self, steps: int) -> bool:
        return self.resumed_from is not None and steps <= self.resumed_from and steps in self._earlier_totals

    def _begin(self, source: BatchSource, steps: int, loop: Loop) -> None:
        data, step = plain(describe_data(source)), self._trainer.step
        refuse_other_values(self.directory, self._manifest.get("data"), data)
        self.notes += self._code.compare(source.sample.layout, trains=step < steps)
        self._refuse_overwritten_weights(loop)
        self._manifest |= {"data": data, "code": plain(self._code.current)}
        self._planned_steps = steps
        plans = self._manifest.setdefault("plans", [])
        if step < steps and (not plans or plans[-1]["steps"] != steps):
            plans.append({"from_step": step, "steps": steps})
        write_manifest(self._path, self._manifest)
        logs = self._records.logs
        if loop.traced_step:
            logs.write_graph_once(MAIN_GROUP, loop.traced_step.graph)
        if f"{MAIN_GROUP}/settings" not in self._position.last_steps:
            shown = self._trainer.settings() | {"batch_size": source.batch_size, "mode": loop.backend.name}
            shown |= {"devices": self._trainer.devices} | self._settings
            lines = "\n".join(f"{name}: {value}" for name, value in shown.items())
            logs.write_values(MAIN_GROUP, step, [events.text("settings", lines)])
        if self.saved_step is None:
            self._save("running")

    @contextlib.contextmanager
    def _opened(self) -> Iterator["Run"]:
        self._path = self.directory.absolute()
        with contextlib.ExitStack() as self._cleanup:
            if self._is_unnamed and self.is_chief:
                self._cleanup.callback(remove_if_unused, self._path)
            self._resume()
            self._cleanup.enter_context(self._signals.held())
            if self._profile:
                self._cleanup.callback(self._profile.close)
            self._trainer.checkpointer = self
            try:
                yield self
                # After any exception the logs may lack this step's record, so the last checkpoint stands.
                self._workers.from_chief(self._save_last)
            finally:
                self._trainer.checkpointer = None
                if self._trainer.diverged and self._has_written:
                    self._write_summary("diverged")
        self._signals.raise_pending()

    def _save_last(self) -> None:
        if self._has_written and not self._trainer.diverged:
            self._records.add_histograms(self._trainer.step)
            early = "interrupted" if self._signals.pending else "stopped"
            self._save(early if self._trainer.step < self._planned_steps else "finished", may_be_last=True)

    def _resume(self) -> None:
        self._workers.require_same(lambda: self._settings)
        state: NamedArrays = {}
        self._workers.from_chief(lambda: state.update(self._claim()))
        state = self._workers.arrays_from_chief(state)
        if "step" in state:
            self._trainer.restore(state)
            self._restored_weights = checkpoints.weights_in(state)
            stored = json.loads(state["run"].tobytes())
            self._position, self._latest, self.state = Position(**stored["logs"]), stored["latest"], stored["state"]
            self._results = stored.get("results", {})
            self.arrays = {name.removeprefix(_ARRAYS): state[name] for name in state if name.startswith(_ARRAYS)}
            self.resumed_from = self.saved_step = self._trainer.step
            manifest = self._workers.from_chief(lambda: self._manifest)
            self._earlier_totals = [self.resumed_from, *(plan["steps"] for plan in manifest.get("plans", []))]
            self._code = CodeRecord(self.directory, self._trainer, stored.get("code", manifest.get("code")))
            self._saved_digests = _digests(state)
        elif state:
            self._trainer.restore_weights(state)

    def _claim(self) -> NamedArrays:
        """Returns the newest checkpoint, or else the weights that a new run starts from, if any."""
        manifest = self._cleanup.enter_context(claimed(self.directory))
        if "sweep" in manifest:
            raise InputError(f"{self.directory} holds a sweep; its winner's run is in its folder `best`.")
        state, self._damaged = checkpoints.newest(self._path)
        self.notes += [f"The checkpoint {path.name} is damaged, so an earlier one is used." for path in self._damaged]
        current = {"settings": self._settings, "trainer": self._trainer.settings()}
        if state is not None:
            for part, values in current.items():
                refuse_other_values(self.directory, manifest.get(part), values)
            if (finished := finished_step(self._path)) is not None:
                manifest["finished_step"] = finished
        elif (self._path / SUMMARY).exists():
            raise InputError(f"{self.directory} holds a run whose checkpoints are gone; use a new run directory.")
        else:
            manifest = {"tfcore_format": manifest["tfcore_format"]}
            state = {} if self._init_from is None else checkpoints.read_weights(self._init_from)
        self._manifest = manifest | plain(current)
        return state

    def _refuse_overwritten_weights(self, loop: Loop) -> None:
        restored, self._restored_weights = self._restored_weights, {}
        for name, value in restored.items():
            if value.dtype.kind == "f" and not np.array_equal(value, loop.step.variables[name].numpy(), equal_nan=True):
                raise InputError(f"{name} was set after the run resumed, which would undo its training; use init_from.")

    @functools.cached_property
    def _records(self) -> Records:
        """The logs, opened on first use, so that a run that is refused leaves the directory as it found it."""
        write_manifest(self._path, self._manifest)
        for path in self._damaged:
            rename(path, path.with_suffix(".damaged"))
        logs = Logs(self._path, self._position, 0 if self.resumed_from is None else self.resumed_from + 1)
        self._cleanup.callback(logs.close)
        self._has_written = True
        return Records(logs, self._trainer.model, self._latest)

    def _save(self, status: str, may_be_last: bool = False) -> None:
        with self._pace.timed():
            self._records.add_curves()
            own: JsonObject = {"logs": dataclasses.asdict(self._records.logs.position()), "latest": self._latest}
            own |= {"state": self.state, "results": self._results, "code": self._code.for_checkpoint()}
            arrays = self._trainer.state() | {_ARRAYS + name: array for name, array in self.arrays.items()}
            arrays["run"] = np.frombuffer(json.dumps(own, default=plain).encode(), np.uint8)
            digests = _digests(arrays) if may_be_last else None
            if digests is None or digests != self._saved_digests:
                checkpoints.save(self._path, arrays, kept_step=self._manifest.get("finished_step"))
            self._saved_digests = digests
            self.saved_step = self._trainer.step
            self._write_summary(status)

    def _write_summary(self, status: str) -> None:
        trainer = self._trainer
        summary = {"status": status, "steps": trainer.step, "steps_per_second": trainer.steps_per_second}
        summary |= {"compile_seconds": trainer.compile_seconds, "mode": self._manifest.get("code", {}).get("mode")}
        summary |= {"devices": str(trainer.devices)} | self._latest
        for name, value in self._results.items():
            summary[name] = self._latest.get(name, {}) | value if isinstance(value, dict) else value
        write_json(self._path / SUMMARY, summary)


def _digests(arrays: Mapping[str, np.ndarray]) -> dict[str, str]:
    return {name: f"{np.shape(array)} {digest(np.asarray(array).ravel())}" for name, array in arrays.items()}
