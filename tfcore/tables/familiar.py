"""What training saw in its file, which settles what a later file cannot show by itself."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any


@dataclasses.dataclass(frozen=True)
class Familiar:
    """`header` has all the columns in their order, and `words` those words whose bytes depend on the encoding.

    `readings` has the columns of numbers that are written otherwise: `{"form": "flag"}` for yes and no, and
    `{"form": "date", "order": ..., "year": ...}`, where `year` is the middle of the century for years of two digits.
    """

    decimal: str | None = None
    header: Sequence[str] = ()
    label: str | None = None
    words: Sequence[str] = ()
    readings: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)

    @classmethod
    def within(cls, about: Mapping[str, Any]) -> "Familiar":
        return cls(**{field.name: about[field.name] for field in dataclasses.fields(cls) if field.name in about})
