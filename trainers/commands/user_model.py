"""Loads `--model=FILE.py:NAME`, and reports what goes wrong inside that file."""

import contextlib
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from tfcore.errors import InputError, first_line
from tfcore.utils.files import local_path

if TYPE_CHECKING:
    import tensorflow as tf

_MODULE = "tfcore_user_model"


def locate(flag: str) -> tuple[Path, str]:
    """Splits `FILE.py:NAME` into the file's absolute path and the name."""
    file, _, name = flag.rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        raise InputError(f"--model={flag} is not of the form FILE.py:NAME, such as net.py:ConvNet.")
    path = local_path(file).resolve()
    if not path.is_file():
        raise InputError(f"--model names {file}, which does not exist.")
    return path, name


def load(flag: str) -> Callable[..., "tf.Module"]:
    """Runs the file, and returns the class or function that builds the model."""
    path, name = locate(flag)
    module = sys.modules[_MODULE] = types.ModuleType(_MODULE)
    module.__file__ = str(path)
    sys.path.append(str(path.parent))  # So that the file can import its neighbours.
    # Compiled from the source: a cached .pyc would hide an edit made within the same second.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    if not callable(getattr(module, name, None)):
        raise InputError(f"{path} has no class or function named {name}.")
    return getattr(module, name)


@contextlib.contextmanager
def locate_errors(flag: str | None) -> Iterator[None]:
    """Turns an exception from the user's file into one line that points at it."""
    path = str(locate(flag)[0]) if flag else None
    try:
        yield
    except Exception as error:
        origin = error.__cause__ if isinstance(error, InputError) and error.__cause__ else error
        lines = [frame.lineno for frame in traceback.extract_tb(origin.__traceback__) if frame.filename == path]
        if isinstance(error, SyntaxError) and error.filename == path:
            lines = [error.lineno]
        if not lines:
            raise
        kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        raise InputError(f"{path}, line {lines[-1]}: {kind}{first_line(error)}.") from error
