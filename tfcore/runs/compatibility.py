"""What decides a run's weights, kept in its manifest so that it is never resumed with something else."""

import json
from collections.abc import Mapping
from pathlib import Path

from ..data.chunks import BatchSource
from ..errors import InputError
from ..typing import JsonObject
from ..utils.files import plain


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
