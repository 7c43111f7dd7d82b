"""What decides a run's weights, kept in its manifest so that it is never resumed with something else."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..training.checkpointer import Plan
from ..utils.files import plain


def describe_data(plan: Plan) -> dict[str, Any]:
    feed = plan.feed
    return {"batch_size": feed.batch_size} | {f"train/{name}": text for name, text in feed.digests().items()}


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
        raise refusal(directory, "; ".join(changes))


def _shown(value: Any) -> str:
    return value if value and isinstance(value, str) else "unset" if value is None else json.dumps(value)


def refusal(directory: Path, changes: str, fix: str = "Change that back") -> InputError:
    return InputError(f"{directory} holds a different run: {changes}. {fix}, or use a new run directory.")
