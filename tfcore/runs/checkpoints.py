"""Checkpoints: one `.npz` file of named arrays for each saved step."""

import contextlib
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf

from ..errors import InputError, first_line
from ..modules.variables import assign, named_variables
from ..typing import NamedArrays, PathLike
from ..utils.files import local_path, replacing

FOLDER = "checkpoints"
_KEPT = 3


def save(run_directory: Path, arrays: Mapping[str, np.ndarray], kept_step: int | None = None) -> None:
    """Writes a checkpoint, and removes all but the newest three and that of `kept_step`."""
    (run_directory / FOLDER).mkdir(exist_ok=True)
    with replacing(run_directory / FOLDER / f"step-{int(arrays['step']):09d}.npz") as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]
    for old in _newest_first(run_directory)[_KEPT:]:
        if _step_of(old) != kept_step:
            old.unlink()


def newest(run_directory: Path) -> tuple[NamedArrays | None, list[Path]]:
    """Returns the newest checkpoint that reads whole, or None if there are none, and any newer, damaged ones."""
    damaged: list[Path] = []
    for path in _newest_first(run_directory):
        with contextlib.suppress(InputError):
            if "run" in (arrays := read(path)):  # It is saved last, and damage can hide the later arrays.
                return arrays, damaged
        damaged.append(path)
    if damaged:
        raise InputError(f"Every checkpoint in {run_directory} is damaged; restore a copy or use a new directory.")
    return None, []


def read(path: Path) -> NamedArrays:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            # NumPy alone would miss damage that makes an array look shorter.
            if zipfile.ZipFile(file).testzip():
                raise ValueError("it is damaged")
            return dict(arrays)
    except (PermissionError, MemoryError):
        raise
    except Exception as error:  # Damage to a zip's or an array's header can surface as almost any error.
        raise InputError(f"{path} is not a whole checkpoint ({first_line(error)}); use another one.") from error


def weights_in(arrays: Mapping[str, np.ndarray]) -> NamedArrays:
    return {name: array for name, array in arrays.items() if name.startswith("model/")}


def read_weights(source: PathLike) -> NamedArrays:
    """Returns the model's arrays in a checkpoint file, or in the newest checkpoint of a run directory."""
    path = local_path(source)
    weights = weights_in(read(path) if path.is_file() else newest(path)[0] or {})
    if not weights:
        raise InputError(f"There is no checkpoint at {path}; name a run directory or a file in its {FOLDER} folder.")
    return weights


def load_weights(model: tf.Module, source: PathLike) -> None:
    """Sets `model`'s variables from a checkpoint file, or from the newest checkpoint of a run directory."""
    variables = {f"model/{name}": variable for name, variable in named_variables(model).items()}
    if not variables:
        raise InputError("The model has no variables yet; if it makes them on its first call, call it once first.")
    assign(variables, read_weights(source))


def _newest_first(run_directory: Path) -> list[Path]:
    paths = [path for path in (run_directory / FOLDER).glob("step-*.npz") if path.stem[5:].isdecimal()]
    return sorted(paths, key=_step_of, reverse=True)


def _step_of(path: Path) -> int:
    return int(path.stem[5:])
