"""What decides a run's weights, kept in its manifest so that it is never resumed with something else."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from ..engine import fingerprint
from ..engine.loop import Loop
from ..engine.plan import Plan
from ..engine.trainer import Trainer
from ..errors import InputError
from ..files import plain

_CODE = {"model": "the model's code", "loss": "the loss's code", "update": "the code that updates variables"}


def describe(trainer: Trainer, plan: Plan, loop: Loop) -> dict[str, Any]:
    """The parts that are known only once training is about to start."""
    feed = plan.feed
    return {
        "data": {"batch_size": feed.batch_size} | {f"train/{name}": text for name, text in feed.digests().items()},
        "code": {
            "toolchain": fingerprint.toolchain(),
            "tensorflow": tf.__version__,
            "numpy": np.__version__,
            "digests": fingerprint.step_digests(loop.traced_step, loop.variables) if loop.traced_step else {},
            "mode": loop.mode,
            "devices": str(trainer.devices),
            "initial_moments": trainer.initial_moments,
        },
    }


def refuse_other_values(directory: Path, stored: Mapping[str, Any] | None, current: Mapping[str, Any]) -> None:
    if stored is None:
        return
    current = plain(current)
    changes = [
        f"{name} was {_shown(stored.get(name))}, now {_shown(current.get(name))}"
        for name in {**stored, **current}
        if stored.get(name) != current.get(name)
    ]
    if changes:
        raise _refusal(directory, "; ".join(changes))


def refuse_other_code(directory: Path, stored: Mapping[str, Any], current: Mapping[str, Any], trainer: Trainer) -> None:
    for name, digest in current["digests"].items():
        if stored["digests"].get(name, digest) != digest:
            raise _refusal(directory, f"{_CODE[name]} has changed")
    refuse_other_values(directory, {"mode": stored["mode"]}, {"mode": current["mode"]})
    before, now = stored["initial_moments"], current["initial_moments"]
    is_same_start = len(before) == len(now) and np.allclose(before, now, rtol=1e-5, atol=1e-4)
    if not is_same_start and trainer.starts_alike():
        raise _refusal(directory, "the model's initial weights have changed")


def _shown(value: Any) -> str:
    return value if value and isinstance(value, str) else "unset" if value is None else json.dumps(value)


def _refusal(directory: Path, changes: str) -> InputError:
    return InputError(f"{directory} holds a different run: {changes}. Change that back, or use a new run directory.")
