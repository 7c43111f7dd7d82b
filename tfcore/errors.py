"""The errors that tfcore raises on purpose. Each message is one line with the cause and the fix."""

import contextlib
import inspect
import itertools
import math
import numbers
from collections.abc import Callable, Collection, Iterator, Sequence


class InputError(ValueError):
    """Data, a setting, a model or a directory cannot be used as given."""


class Diverged(ArithmeticError):
    """Training reached a loss or weights that are not finite. `step` counts from 1."""

    def __init__(self, message: str, step: int) -> None:
        super().__init__(message)
        self.step = step


class WorkerLost(ConnectionError):
    """Another process of a multi-worker run has stopped."""


@contextlib.contextmanager
def as_input_error(problem: str, fix: str, *caught: type[Exception], with_cause: bool = True) -> Iterator[None]:
    """Turns another library's errors of the `caught` types into an `InputError`, "PROBLEM (its cause); FIX."."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except caught as error:
        raise InputError(f"{problem}{f' ({first_line(error)})' if with_cause else ''}; {fix}.") from error


def require_whole(name: str, value: object, least: int = 1, below: int = 2**63) -> int:
    """Returns the value, if it is a whole number from `least` up to but excluding `below`."""
    if not isinstance(value, numbers.Integral) or not least <= int(value) < below:
        limits = f"of at least {least}" if below == 2**63 else f"from {least} to {below - 1}"
        raise InputError(f"{name} must be a whole number {limits}, not {value!r}.")
    return int(value)


def require_range(name: str, value: object, below: float = math.inf, *, zero: bool = True) -> None:
    """Accepts a number from 0 (or just above it, without `zero`) up to but excluding `below`."""
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < below or (value == 0 and not zero):
        limits = ("of at least 0" if zero else "above 0") + (f" and below {below}" if below < math.inf else "")
        raise InputError(f"{name} must be a finite number {limits}, not {value!r}.")


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")


def require_callable(name: str, function: Callable[..., object], *arguments: str) -> None:
    """Accepts a function that can be called with these positional arguments."""
    problem = f"{name} must be a function of ({', '.join(arguments)})"
    with as_input_error(problem, "if it is one of tfcore's, add the parentheses", TypeError, with_cause=False):
        inspect.signature(function).bind(*arguments)


def first_line(error: BaseException) -> str:
    """Returns the gist of another library's error. TensorFlow puts a stack first, and the cause after a node's name."""
    text = getattr(error, "strerror", None) or str(error)
    lines = [line.strip() for line in text.splitlines() if line.strip()] or [type(error).__name__]
    causes = [before for before, line in itertools.pairwise(lines) if line.startswith("[[")]
    gist = causes[0] if causes else lines[0]
    return gist.rpartition("}} ")[2].partition(" [Op:")[0].rstrip(".")[:300]


def shortened(text: str, most: int) -> str:
    """Returns a user's text on one line of at most `most` characters, with nothing that a terminal would act on."""
    text = "".join(character if character.isprintable() else " " for character in text[: most + 1])
    return text if len(text) <= most else f"{text[: most - 3]}..."


def quoted(text: str) -> str:
    return f'"{shortened(text, 60)}"'


def count_of(count: int, noun: str) -> str:
    """Returns text such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(texts: Sequence[str], most: int = 12) -> str:
    """Returns the first `most` texts, quoted, and how many more there are."""
    return ", ".join(map(quoted, texts[:most])) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")
