"""What training saw in its file, which settles what a later file cannot show by itself."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any


@dataclasses.dataclass(frozen=True)
class Familiar:
    """`header` has all the columns in their order, and `words` those words whose bytes depend on the encoding.

    `readings` has a `form` for each column of numbers: "number", with the mean `sizes` of its percentages and its plain
    numbers; "flag", for yes and no; or "date", with its `order` and the `year` that years of two digits are nearest to.
    """

    decimal: str | None = None
    header: Sequence[str] = ()
    label: str | None = None
    words: Sequence[str] = ()
    readings: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)

    @classmethod
    def within(cls, about: Mapping[str, Any]) -> "Familiar":
        return cls(**{field.name: about[field.name] for field in dataclasses.fields(cls) if field.name in about})
