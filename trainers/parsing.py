"""Defines and parses absl flags, and writes them as help text or as a flagfile."""

import csv
import io
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from absl import flags

# Values by flag name. Each flag has its own type.
type FlagDict = dict[str, Any]


class _IntegerListParser(flags.ArgumentParser):
    """Parses comma-separated positive integers. An empty string gives none."""

    def parse(self, argument: str) -> tuple[int, ...]:
        parts = [part.strip() for part in argument.split(",")] if argument.strip() else []
        if not all(part.isdecimal() and int(part) > 0 for part in parts):
            raise ValueError("expected positive whole numbers with commas between them, such as 256,128")
        return tuple(map(int, parts))


class _FloatListParser(flags.ArgumentParser):
    """Parses comma-separated numbers."""

    def parse(self, argument: str) -> tuple[float, ...]:
        return tuple(map(float, argument.split(",")))


class _AppendingFlag(flags.Flag):
    """A list flag that is extended, not replaced, each time it is given."""

    def parse(self, argument: str | list[str] | None) -> None:
        before = self.value or []
        super().parse(argument)
        self.value = list(dict.fromkeys([*before, *(self.value or [])]))


class FlagParser:
    """One command's flags. None has a default: the preset or the library supplies what the user leaves out."""

    def __init__(self) -> None:
        self.values, self.epilog = flags.FlagValues(), ""
        # For each ordered pair of flags that decide the same thing, whether typing both is an error.
        self._alternatives: dict[tuple[str, str], bool] = {}

    def string(self, name: str, help: str) -> None:
        flags.DEFINE_string(name, None, help, flag_values=self.values)

    def enum(self, name: str, choices: list[str], note: str = "") -> None:
        flags.DEFINE_enum(name, None, choices, note, flag_values=self.values)
        self.values[name].help = " | ".join(choices) + note

    def integer(self, name: str, help: str, minimum: int = 1) -> None:
        flags.DEFINE_integer(name, None, help, lower_bound=minimum, flag_values=self.values)

    def number(self, name: str, help: str, minimum: float | None = 0) -> None:
        flags.DEFINE_float(name, None, help, lower_bound=minimum, flag_values=self.values)

    def boolean(self, name: str, help: str) -> None:
        flags.DEFINE_boolean(name, None, help, flag_values=self.values)

    def integers(self, name: str, help: str) -> None:
        flags.DEFINE(_IntegerListParser(), name, None, help, self.values)

    def numbers(self, name: str, help: str) -> None:
        flags.DEFINE(_FloatListParser(), name, None, help, self.values)

    def strings(self, name: str, help: str, *, append: bool = True) -> None:
        kind = _AppendingFlag if append else flags.Flag
        flags.DEFINE_flag(kind(flags.ListParser(), None, name, None, help), self.values)

    def alternatives(self, *groups: Sequence[str], exclusive: bool = True) -> None:
        """Declares groups of flags that decide the same thing, so that a flag unsets earlier ones of the other groups.

        That lets it override a flagfile. If they are `exclusive`, two groups cannot both be on the command line.
        """
        for group, other in itertools.permutations(groups, 2):
            self._alternatives |= dict.fromkeys(itertools.product(group, other), exclusive)

    def parse(self, arguments: Sequence[str]) -> flags.FlagValues:
        """Parses the command line and the flagfiles that it names. A later flag wins."""
        try:
            expanded = self.values.read_flags_from_files(arguments, force_gnu=False)
        except UnicodeDecodeError:
            raise flags.Error("A flagfile is not UTF-8 text; save it as that") from None
        _, *left_over = self.values(["tfcore", *expanded])
        if left_over:
            raise flags.Error(f"Unexpected argument {left_over[0]!r}; write flags as --name=value")
        typed, positions = self._last_positions(arguments), self._last_positions(expanded)
        for (name, other), is_exclusive in sorted(self._alternatives.items()):
            if is_exclusive and name in typed and other in typed:
                raise flags.Error(f"--{name} and --{other} decide the same thing; give only one")
            if positions.get(name, -1) < positions.get(other, -1):
                self.values[name].unparse()
        if self.values.run_dir == "":
            raise flags.Error("--run_dir is empty; name a directory")
        return self.values

    def format_help(self) -> str:
        helps = {name: self.values[name].help for name in self.values}
        helps["flagfile"] = "a file with one flag on each line"
        lines = [f"  --{name:{max(map(len, helps)) + 2}}{text}" for name, text in helps.items()]
        return "\n".join([*lines, self.epilog]).rstrip()

    def _last_positions(self, arguments: Sequence[str]) -> dict[str, int]:
        """Returns the index at which each parsed flag is last given."""
        names = {text.lstrip("-").partition("=")[0]: at for at, text in enumerate(arguments) if text.startswith("-")}
        return {name: names[name] for name in given(self.values, names)}  # In `--score -threshold`, that is a value.


def require(values: flags.FlagValues, *names: str) -> None:
    """Raises a usage error unless all of these flags have a value."""
    if absent := [f"--{name}" for name in names if not values[name].value]:
        raise flags.Error(f"This command needs {' and '.join(absent)}")


def given(values: flags.FlagValues, names: Iterable[str]) -> FlagDict:
    """Returns the values of those flags in `names` that the user set."""
    return {name: values[name].value for name in names if name in values and values[name].present}


def format_flagfile(settings: FlagDict) -> str:
    """Returns a `--name=value` line for each setting that is not None."""
    texts = {name: _format_value(value) for name, value in settings.items() if value is not None}
    return "".join(f"--{name}={' '.join(text.splitlines())}\n" for name, text in texts.items())


def _format_value(value: object) -> str:
    if not isinstance(value, tuple | list):
        return str(value)
    csv.writer(line := io.StringIO(), lineterminator="").writerow(value)
    return line.getvalue()
