"""Defining and reading absl flags, and showing them as help or as a flagfile."""

import csv
import io
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from absl import flags


class Sizes(flags.ArgumentParser):
    """Positive whole numbers with commas between them, or nothing."""

    def parse(self, argument: str) -> tuple[int, ...]:
        parts = [part.strip() for part in argument.split(",")] if argument.strip() else []
        if not all(part.isdecimal() and int(part) > 0 for part in parts):
            raise ValueError("expected positive whole numbers with commas between them, such as 256,128")
        return tuple(map(int, parts))


class _Rates(flags.ArgumentParser):
    def parse(self, argument: str) -> tuple[float, ...]:
        return tuple(map(float, argument.split(",")))


class _Growing(flags.Flag):
    """A list that each use of the flag adds to."""

    def parse(self, argument: Any) -> None:
        before = self.value or []
        super().parse(argument)
        self.value = list(dict.fromkeys([*before, *(self.value or [])]))


class Definer:
    """No flag has a default of its own: the preset or the library supplies what the user leaves out."""

    def __init__(self, values: flags.FlagValues) -> None:
        self.values, self.note = values, ""

    def text(self, name: str, help: str) -> None:
        flags.DEFINE_string(name, None, help, flag_values=self.values)

    def choice(self, name: str, choices: list[str], note: str = "") -> None:
        flags.DEFINE_enum(name, None, choices, note, flag_values=self.values)
        self.values[name].help = " | ".join(choices) + note

    def whole(self, name: str, help: str, least: int = 1) -> None:
        flags.DEFINE_integer(name, None, help, lower_bound=least, flag_values=self.values)

    def number(self, name: str, help: str, least: float | None = 0) -> None:
        flags.DEFINE_float(name, None, help, lower_bound=least, flag_values=self.values)

    def switch(self, name: str, help: str) -> None:
        flags.DEFINE_boolean(name, None, help, flag_values=self.values)

    def sizes(self, name: str, help: str) -> None:
        flags.DEFINE(Sizes(), name, None, help, self.values)

    def rates(self, name: str, help: str) -> None:
        flags.DEFINE(_Rates(), name, None, help, self.values)

    def names(self, name: str, help: str, *, growing: bool = True) -> None:
        kind = _Growing if growing else flags.Flag
        flags.DEFINE_flag(kind(flags.ListParser(), None, name, None, help), self.values)

    def rivals(self, *groups: Sequence[str], exclusive: bool = True) -> None:
        """A flag displaces those of the other groups, so that it can override a flagfile. Two that are `exclusive`
        cannot both be typed."""
        for group, other in itertools.permutations(groups, 2):
            for name, rival in itertools.product(group, other):
                _let_displace(self.values[name], self.values[rival])
                vars(self.values[name]).setdefault("excludes", set()).update([rival] * exclusive)


def _let_displace(flag: flags.Flag, rival: flags.Flag) -> None:
    parse_own = flag.parse

    def parse_and_displace(argument: str) -> None:
        rival.unparse()
        parse_own(argument)

    flag.parse = parse_and_displace  # type: ignore[method-assign]


def parse(values: flags.FlagValues, arguments: Sequence[str]) -> None:
    try:
        _, *left_over = values(["tfcore", *arguments])
    except UnicodeDecodeError:
        raise flags.Error("A flagfile is not UTF-8 text; save it as that") from None
    if left_over:
        raise flags.Error(f"Unexpected argument {left_over[0]!r}; write flags as --name=value")
    typed = {argument.lstrip("-").partition("=")[0] for argument in arguments if argument.startswith("-")}
    for name in sorted(typed & set(values)):
        if clashes := typed & getattr(values[name], "excludes", set()):
            raise flags.Error(f"--{name} and --{min(clashes)} decide the same thing; give only one")
    if "run_dir" in values and values.run_dir == "":
        raise flags.Error("--run_dir is empty; name a directory")


def require(values: flags.FlagValues, *names: str) -> None:
    if absent := [f"--{name}" for name in names if not values[name].value]:
        raise flags.Error(f"This command needs {' and '.join(absent)}")


def given(values: flags.FlagValues, names: Iterable[str]) -> dict[str, Any]:
    """Those of `names` that the user set."""
    return {name: values[name].value for name in names if name in values and values[name].present}


def help_text(values: flags.FlagValues) -> str:
    lines = {name: values[name].help for name in values} | {"flagfile": "a file with one flag on each line"}
    return "\n".join(f"  --{name:{max(map(len, lines)) + 2}}{text}" for name, text in lines.items())


def flagfile(settings: Mapping[str, Any]) -> str:
    texts = {
        name: _joined(v) if isinstance(v, tuple | list) else str(v) for name, v in settings.items() if v is not None
    }
    return "".join(f"--{name}={' '.join(text.splitlines())}\n" for name, text in texts.items())


def _joined(items: Sequence[Any]) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(items)
    return line.getvalue()
