"""Reading absl flags, and showing them as help or as a flagfile."""

from collections.abc import Mapping, Sequence
from typing import Any

from absl import flags


class Sizes(flags.ArgumentParser):
    """Positive whole numbers with commas between them, or nothing."""

    def parse(self, argument: str) -> tuple[int, ...]:
        parts = [part.strip() for part in argument.split(",")] if argument.strip() else []
        if not all(part.isdecimal() and int(part) > 0 for part in parts):
            raise ValueError("expected positive whole numbers with commas between them, such as 256,128")
        return tuple(map(int, parts))


def make_rivals(first: flags.Flag, second: flags.Flag) -> None:
    """Whichever is given later wins, so that either can override the other in a flagfile."""

    def let_displace(flag: flags.Flag, rival: flags.Flag) -> None:
        parse_own = flag.parse

        def parse_and_displace(argument: str) -> None:
            rival.unparse()
            parse_own(argument)

        flag.parse = parse_and_displace  # type: ignore[method-assign]

    let_displace(first, second)
    let_displace(second, first)


def parse(values: flags.FlagValues, arguments: Sequence[str]) -> None:
    try:
        _, *left_over = values(["tfcore", *arguments])
    except UnicodeDecodeError:
        raise flags.Error("A flagfile is not UTF-8 text; save it as that") from None
    if left_over:
        raise flags.Error(f"Unexpected argument {left_over[0]!r}; write flags as --name=value")


def given(values: flags.FlagValues, names: Sequence[str]) -> dict[str, Any]:
    """Those of `names` that the user set."""
    return {name: values[name].value for name in names if name in values and values[name].present}


def help_text(values: flags.FlagValues) -> str:
    lines = {name: values[name].help for name in values} | {"flagfile": "a file with one flag on each line"}
    return "\n".join(f"  --{name:18}{text}" for name, text in lines.items())


def flagfile(settings: Mapping[str, Any]) -> str:
    texts = {name: ",".join(map(str, v)) if isinstance(v, tuple) else v for name, v in settings.items()}
    return "".join(f"--{name}={text}\n" for name, text in texts.items() if text is not None)
