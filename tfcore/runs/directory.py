"""Claiming a directory for a run: one process at a time, and never a directory that holds something else."""

import contextlib
import itertools
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import filelock

from ..errors import InputError, as_input_error
from ..typing import JsonObject, PathLike
from ..utils.files import JSON_ERRORS, PARTIAL, SUMMARY, local_path, remove, write_json

if TYPE_CHECKING:
    from ..distribute.workers import Workers

FORMAT = 1
_MANIFEST, _LOCK = "run.json", ".lock"


def directory_for(name: PathLike | None, workers: "Workers") -> Path:
    """Returns the named directory, or without a name a new one that the chief makes."""
    return local_path(workers.from_chief(lambda: str(new_directory())) if name is None else name)


def new_directory() -> Path:
    """Makes an unused directory under `runs/`."""
    stamp = time.strftime("%Y%m%d-%H%M%S")
    for attempt in itertools.count(1):
        path = Path("runs", stamp if attempt == 1 else f"{stamp}-{attempt}")
        with _writable(path):
            path.parent.mkdir(exist_ok=True)
            with contextlib.suppress(FileExistsError):
                path.mkdir()
                break
    return path


@contextlib.contextmanager
def claimed(path: Path) -> Iterator[JsonObject]:
    """Holds the directory's lock, which the system frees if the process dies, and yields its manifest."""
    lock = filelock.FileLock(path / _LOCK, blocking=False)
    with _writable(path):
        path.mkdir(parents=True, exist_ok=True)
        _read_manifest(path)  # Before the lock, so that no file is left in somebody else's directory.
        fix = "stop it or use another directory"
        with as_input_error(f"Another process is running in {path}", fix, filelock.Timeout, with_cause=False):
            lock.acquire()
    try:
        with _writable(path):
            manifest = _read_manifest(path)
            write_manifest(path, manifest)
            for partial in [*path.glob(f"*{PARTIAL}"), *path.glob(f"checkpoints/*{PARTIAL}")]:
                remove(partial)
        yield manifest
    finally:
        lock.release()


def write_manifest(path: Path, manifest: JsonObject) -> None:
    write_json(path / _MANIFEST, manifest)


def run_directory_of(source: Path) -> Path:
    """Returns the run directory, given that or one of its checkpoints."""
    return source.resolve().parent.parent if source.is_file() else source


def stored_settings(source: Path) -> JsonObject:
    """Returns the settings of a run directory or of a checkpoint's run; none if the checkpoint was moved out of it."""
    return stored_manifest(run_directory_of(source)).get("settings", {})


def stored_manifest(directory: PathLike | None) -> JsonObject:
    """Returns the content of `run.json`, or nothing if there is none."""
    path = local_path(directory or "")
    return _read_manifest(path) if directory and (path / _MANIFEST).is_file() else {}


def finished_step(directory: Path) -> int | None:
    """Returns the step at which the run finished, or None if it has not or has trained on since."""
    with contextlib.suppress(*JSON_ERRORS):
        summary = json.loads((directory / SUMMARY).read_bytes())
        return summary["steps"] if summary["status"] == "finished" else None
    return None


def remove_if_unused(path: Path) -> None:
    if {entry.name for entry in path.iterdir()} <= {_MANIFEST, _LOCK}:
        (path / _MANIFEST).unlink(missing_ok=True)
        (path / _LOCK).unlink(missing_ok=True)
        path.rmdir()


def _read_manifest(path: Path) -> JsonObject:
    ours = (_LOCK, _MANIFEST)
    if not (path / _MANIFEST).exists() and all(entry.name.startswith(ours) for entry in path.iterdir()):
        return {"tfcore_format": FORMAT}
    try:
        manifest = json.loads((path / _MANIFEST).read_bytes())
        is_newer = manifest["tfcore_format"] > FORMAT
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        raise InputError(f"{path} holds files but no tfcore run; use a new or empty directory.") from None
    if is_newer:
        raise InputError(f"{path} has format {manifest['tfcore_format']}, from a newer tfcore; upgrade tfcore.")
    return manifest


def _writable(path: Path) -> contextlib.AbstractContextManager[None]:
    return as_input_error(f"Cannot write to the run directory {path}", "choose another", OSError)
