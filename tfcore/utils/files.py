"""Writing files so that a kill at any moment leaves the old content or the new, never a part."""

import contextlib
import glob
import json
import math
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from ..errors import InputError, quoted
from ..typing import PathLike

PARTIAL, SUMMARY = ".partial", "summary.json"
# What reading a JSON file and its keys raises if the file is missing or damaged.
JSON_ERRORS = OSError, ValueError, KeyError, TypeError


def local_path(name: PathLike) -> Path:
    """Returns a path that a user gave. It refuses a URL, since `Path` would make `gs://bucket` a folder named `gs:`."""
    if re.match(r"[a-z][a-z0-9+.-]+:/", os.fspath(name), re.IGNORECASE):
        raise InputError(f"{quoted(os.fspath(name))} is a URL; use a local path, and copy or mount what is remote.")
    return Path(name).expanduser()


@contextlib.contextmanager
def replacing_path(path: Path) -> Iterator[Path]:
    """Yields a temporary path. The file or folder that is made there then takes the place of `path`.

    A file is replaced atomically. While a folder replaces a folder, there is a moment with neither.
    """
    partial, old = (path.with_name(f"{path.name}.{os.getpid()}{tag}{PARTIAL}") for tag in ("", ".old"))
    try:
        yield partial
        for written in (*partial.rglob("*"), partial):
            _sync(written)
        if partial.is_dir() and path.is_dir():
            path.replace(old)
        rename(partial, path)
    finally:
        remove(partial)
        remove(old)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Yields a file to write, which then atomically replaces `path`."""
    with replacing_path(path) as partial, partial.open("wb") as file:
        yield file


def rename(source: Path, target: Path) -> None:
    """Renames, and syncs the folder so that a power cut cannot undo that."""
    source.replace(target)
    _sync(target.parent)


def _sync(path: Path) -> None:
    is_folder = path.is_dir()
    # Windows cannot open a folder, and some network file systems cannot sync one.
    with contextlib.suppress(OSError) if is_folder else contextlib.nullcontext():
        descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_WRONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def remove_abandoned(path: Path) -> None:
    """Deletes the temporary files for `path` that killed processes left behind."""
    for partial in path.parent.glob(f"{glob.escape(path.name)}.*{PARTIAL}") if os.name == "posix" else ():
        writer = partial.name.removeprefix(f"{path.name}.").removesuffix(PARTIAL)
        with contextlib.suppress(ValueError, OverflowError, PermissionError):
            try:
                os.kill(int(writer), 0)  # Sends nothing; it only asks whether that process exists.
            except ProcessLookupError:
                remove(partial)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(plain(value), indent=2) + "\n")


def plain(value: object) -> Any:
    """Returns `value` in the types of strict JSON, with None for NaN and infinities."""
    if isinstance(value, Mapping):
        return {str(key): plain(part) for key, part in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, list | tuple):
        return [plain(part) for part in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, int | str | os.PathLike | None):
        return os.fspath(value) if isinstance(value, os.PathLike) else value
    raise InputError(f"A {type(value).__name__} cannot be stored; use numbers, text, and lists or dicts of them.")
