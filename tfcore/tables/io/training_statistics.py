"""What training learnt about its file's format, which settles what a later file cannot show by itself."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Literal, NotRequired, TypedDict

from ...typing import JsonObject


class Reading(TypedDict):
    """How a column's text becomes numbers. A "flag" is yes or no."""

    form: Literal["number", "flag", "date"]
    # Of numbers: the mean magnitude of the "percent" cells and of the "plain" ones.
    sizes: NotRequired[dict[str, float]]
    # Of dates: "dmy", "mdy" or "ymd", and the year that two-digit years are nearest to.
    order: NotRequired[str | None]
    year: NotRequired[int]


@dataclasses.dataclass(frozen=True)
class TrainingStatistics:
    """The training file's decimal mark, its columns in order, its label, and a `Reading` for each numeric column."""

    decimal: str | None = None
    header: Sequence[str] = ()
    label: str | None = None
    readings: Mapping[str, Reading] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_json(cls, about: JsonObject) -> "TrainingStatistics":
        """Reads the fields from a SavedModel's metadata, which may lack some."""
        return cls(**{field.name: about[field.name] for field in dataclasses.fields(cls) if field.name in about})
