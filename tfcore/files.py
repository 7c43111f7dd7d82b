"""Writing files so that a kill at any moment leaves the old content or the new, never a part."""

import contextlib
import glob
import json
import math
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from .errors import InputError

PARTIAL, SUMMARY = ".partial", "summary.json"


@contextlib.contextmanager
def replacing_path(path: Path) -> Iterator[Path]:
    """Yields where to make a file or a folder that then takes `path`'s place. Between two folders there is none."""
    partial, old = (path.with_name(f"{path.name}.{os.getpid()}{tag}{PARTIAL}") for tag in ("", ".old"))
    try:
        yield partial
        for file in filter(Path.is_file, [partial, *partial.rglob("*")]):
            with file.open("ab") as written:
                os.fsync(written.fileno())
        if partial.is_dir() and path.is_dir():
            path.replace(old)
        partial.replace(path)
    finally:
        remove(partial)
        remove(old)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    with replacing_path(path) as partial, partial.open("wb") as file:
        yield file


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def remove_abandoned(path: Path) -> None:
    """What killed processes had written of `path`."""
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


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(plain(value), indent=2) + "\n")


def plain(value: Any) -> Any:
    """`value` as strict JSON would hold it: NaN and infinities become None."""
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
