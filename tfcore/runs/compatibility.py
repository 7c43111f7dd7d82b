"""Refusing to resume a run with other settings, other data or edited code."""

import contextlib
import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf

from ..data.chunks import BatchSource
from ..errors import InputError
from ..graphs import fingerprint
from ..training.trainer import Trainer
from ..typing import JsonObject
from ..utils.files import plain

_PARTS = {"model": "the model's code", "loss": "the loss's code", "update": "the code that updates variables"}
# Digests can be compared only where these are the same.
_CONDITIONS = {
    "version": "This release of tfcore reads a model's code differently",
    "tensorflow": "The run was made with TensorFlow {}",
    "devices": "The run was on {}",
    "layout": "The run's first batch had other shapes",
}


def describe_data(source: BatchSource) -> JsonObject:
    """Returns what identifies the training data and its batches."""
    return {"batch_size": source.batch_size} | {f"train/{name}": text for name, text in source.digests().items()}


def refuse_other_values(directory: Path, stored: Mapping[str, object] | None, current: Mapping[str, object]) -> None:
    """Raises an `InputError` that names each value that differs from the stored one, if any are stored."""
    if stored is None:
        return
    current = plain(current)
    changes = [
        f"{name} was {_shown(stored.get(name))}, now {_shown(current.get(name))}"
        for name in {**stored, **current}
        if stored.get(name) != current.get(name)
    ]
    if changes:
        raise refusal(directory, "; ".join(changes))


def _shown(value: object) -> str:
    return value if value and isinstance(value, str) else "unset" if value is None else json.dumps(value)


def refusal(directory: Path, changes: str, fix: str = "Change that back") -> InputError:
    return InputError(f"{directory} holds a different run: {changes}. {fix}, or use a new run directory.")


class CodeRecord:
    """Digests of the user's model, loss and schedule, as each checkpoint stores them.

    A loop may change a Python value that the code reads, and so its digests. A run resumes only with the `latest`
    ones, but a call that trains nothing may also have `earlier` ones.

    Attributes:
      current: the description of the code that last trained.
    """

    def __init__(self, directory: Path, trainer: Trainer, stored: JsonObject | None) -> None:
        self._directory, self._trainer = directory, trainer
        # Until it has been compared with the code at hand.
        self._stored = stored
        self._earlier: list[dict[str, str]] = []
        self.current: JsonObject = {}

    def compare(self, layout: str, trains: bool) -> list[str]:
        """Refuses code that differs from the stored run's, before training. Returns notes on what it cannot compare.

        Args:
          layout: of the training rows.
          trains: False if the run has reached its total already.
        """
        trainer, stored, notes = self._trainer, self._stored, []
        current = {"version": fingerprint.VERSION, "tensorflow": tf.__version__}
        current |= {"devices": str(trainer.devices), "layout": layout, "digests": trainer.code_digests(layout)}
        current |= {"mode": trainer.mode, "chosen_mode": trainer.requested_mode}
        current["initial_moments"] = trainer.initial_moments
        if stored and (name := next((name for name in _CONDITIONS if stored.get(name) != current[name]), None)):
            notes = [f"{_CONDITIONS[name].format(stored.get(name))}, so edits since then cannot be detected."]
        elif stored:
            if not self._check(stored, current, trains):
                self.current = current
                return []
            self._earlier = list(stored["earlier"])
        if stored and stored["mode"] != current["mode"]:
            notes.append(f"The run goes on in mode {current['mode']}, which rounds differently from {stored['mode']}.")
        self._stored, self.current = None, current
        if current["digests"] not in self._earlier:
            self._earlier.append(current["digests"])
        return notes

    def for_checkpoint(self) -> JsonObject | None:
        """Returns what a checkpoint stores of the code."""
        if self._stored or not self.current:
            return self._stored
        latest = [self.current["digests"]]
        # The loop's last body may have changed a value again. Code that no longer runs must not cost the checkpoint.
        with contextlib.suppress(Exception):
            latest.append(self._trainer.code_digests(self.current["layout"]))
        return self.current | {"latest": latest, "earlier": self._earlier}

    def _check(self, stored: JsonObject, current: JsonObject, trains: bool) -> bool:
        """Refuses what has changed. Returns whether the code is as it last was, and not as it was earlier."""
        digests = current["digests"]
        is_latest = not digests or not stored["digests"] or digests in stored["latest"]
        if not is_latest and digests not in stored["earlier"]:
            part = next(name for name in _PARTS if digests[name] != stored["digests"][name])
            raise refusal(self._directory, f"{_PARTS[part]} has changed")
        if not is_latest and trains:
            change = "its loop changed a Python value that the code reads, which now has an earlier value"
            raise refusal(self._directory, change, "Keep that value in run.state, and set it again before train()")
        if "auto" not in (stored["chosen_mode"], current["chosen_mode"]):
            refuse_other_values(self._directory, {"mode": stored["mode"]}, {"mode": current["mode"]})
        before, now = stored["initial_moments"], current["initial_moments"]
        is_same_start = len(before) == len(now) and np.allclose(before, now, rtol=1e-5, atol=1e-4)
        if not is_same_start and self._trainer.seed_decides_initial_weights():
            raise refusal(self._directory, "the model's initial weights have changed")
        return is_latest
