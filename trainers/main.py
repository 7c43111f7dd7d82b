"""The `tfcore` command: picks a subcommand, parses its flags, and turns every expected failure into one line."""

import errno
import importlib
import io
import os
import sys
from collections.abc import Sequence

from absl import flags

from tfcore.errors import Diverged, InputError

from . import command_flags
from .parsing import FlagParser

_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_COMMANDS = {
    "table": "train a classifier on a table, and report how good it is",
    "sweep": "train many nets on a table at once, and rank them",
    "images": "train a classifier on images, and report how good it is",
    "predict": "score new rows with a finished run",
    "report": "report how good any library's scores are",
    "bench": "time the training of `images` at several batch sizes",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command that `argv` names, and returns the exit status."""
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A column's name may not exist in the console's code page.
    try:
        _run(name, arguments)
    except (InputError, Diverged) as error:
        return _fail(str(error), 1)
    except OSError as error:
        causes = [os.strerror(code) for code in _DISK_FULL if os.strerror(code) in str(error)]
        fix = "All that was saved is kept; make room and run the command again, with the same --run_dir."
        return _fail(f"Cannot write ({causes[0]}). {fix}" if causes else str(error), 1)
    except flags.Error as error:
        return _fail(f"{str(error).rstrip('.?')}. See `tfcore {name} --help`.", 2)
    except _memory_errors():
        return _fail("Out of memory; use a smaller model, batch or data set.", 1)
    except KeyboardInterrupt:
        return 130
    return 0


def _run(name: str, arguments: list[str]) -> None:
    if name in ("--help", "-h", "help"):
        commands = "\n".join(f"  {name:9}{purpose}" for name, purpose in _COMMANDS.items())
        print(f"usage: tfcore COMMAND [--flag=value ...]\n\n{commands}\n\n`tfcore COMMAND --help` lists its flags.")
        return
    if name not in _COMMANDS:
        raise InputError(f"There is no command {name!r}; use {', '.join(_COMMANDS)}.")
    parser = FlagParser()
    getattr(command_flags, f"define_{name}")(parser)
    if {"--help", "-h", "--helpfull", "--helpshort"} & set(arguments):
        print(f"tfcore {name}: {_COMMANDS[name]}\n\n{parser.format_help()}")
    else:
        values = parser.parse(arguments)
        importlib.import_module(f".commands.{name}_command", __package__).run(values)


def _memory_errors() -> tuple[type[Exception], ...]:
    """Returns the out-of-memory exception types, without loading TensorFlow just to name its own."""
    tensorflow = sys.modules.get("tensorflow")
    return (MemoryError, tensorflow.errors.ResourceExhaustedError) if tensorflow else (MemoryError,)


def _fail(message: str, status: int) -> int:
    print(f"tfcore: {' '.join(message.split())}", file=sys.stderr)
    return status
