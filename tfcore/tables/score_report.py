"""A report on scores that any library wrote to a table."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, listed, quoted
from ..quality.calibration import are_probabilities, is_miscalibrated
from ..quality.decision import Decision
from ..quality.report import Report
from .columns.target import UNLABELLED, Labels, refuse_unused
from .io.cells import Cells, Spelling, as_names
from .io.reader import Reader
from .split import stratified

_VALIDATION_SHARE = 0.3
_MAX_MODELS = 20


def report_scores(
    data: Any,
    label: str,
    score: str | Sequence[str],
    *,
    positive: str | None = None,
    decision: Decision | None = None,
    relabel: Mapping[str, str] | None = None,
    missing: Sequence[str] = (),
    decimal: str | None = None,
) -> Report:
    """The `Report` on a table's `score` columns: one for each model or, with more than two classes, for each class.

    A minus sign before a name reverses that column, for scores where higher means safer.
    """
    decision, asked = decision or Decision(), as_names(score)
    wanted = [label, *(name.removeprefix("-") for name in asked)]
    reader = Reader(data, wanted, Spelling(decimal, as_names(missing)))
    cells = reader.whole(wanted, "which --label or --score names")
    label, *names = cells.find(wanted, "")
    if not names or len({label, *names}) <= len(names):
        raise InputError("--score must name one column or more, each once, and not the label.")
    labels = Labels(cells, label, relabel or {})
    classes = labels.classes(labels.labelled, positive, least_rows=1)
    refuse_unused(relabel or {}, labels)
    ids, scores = labels.ids(classes), dict[str, np.ndarray]()
    for name, given in zip(names, asked, strict=True):
        scores |= {f"-{name}": -_scores(cells, name)} if given.startswith("-") else {name: _scores(cells, name)}
    names = list(scores)
    notes = [*reader.notes, classes.note(label, ids[labels.labelled]), *labels.unlabelled_notes()]

    is_scored = np.logical_and.reduce([~np.isnan(column) for column in scores.values()])
    kept = np.flatnonzero(is_scored & (ids != UNLABELLED))
    if not len(kept):
        raise InputError(f"{cells.source} has no row with both a label and every score.")
    unscored = len(labels.labelled) - len(kept)
    if len(classes.names) > 2:
        scores = {"the model": np.column_stack([scores[name] for name in _in_class_order(names, classes.names)])}
    elif len(names) > 1 and np.allclose(sum(column[kept[:1000]] for column in scores.values()), 1, atol=0.02):
        raise InputError("The --score columns sum to 1, so they are one model's classes; name only the positive one's.")
    elif len(names) > _MAX_MODELS:
        raise InputError(f"--score names {len(names)} columns; at most {_MAX_MODELS} can be compared.")

    first, validation = next(iter(scores.values())), None
    decision.check(len(classes.names), probabilities=False)
    if decision.costs or decision.min_recall:
        rest, aside = (kept[at] for at in stratified(ids[kept], _VALIDATION_SHARE))
        held = ids[aside], first[aside]
        # The formula for costs takes nothing from the rows set aside, so where it holds they are reported on too.
        if decision.needs_validation(are_probabilities(first[kept])) or (len(aside) and is_miscalibrated(*held)):
            kept, validation = rest, held
            notes.append(
                f"Set {len(aside):,} rows aside to choose the threshold; the figures are of the other {len(kept):,}."
            )
    scores = {name: column[kept] for name, column in scores.items()}
    report = Report(ids[kept], scores, classes=classes.names, decision=decision, validation=validation)
    report.title, report.notes = f"Scores for {label} in {Path(cells.source).name}", notes
    if unscored:
        report.warnings.append(f"{unscored:,} of the labelled rows lack a score and are left out of every figure.")
    if len(scores) > 1:
        notes.append(f"Apart from the comparisons, the figures are of {quoted(names[0])}.")
    return report


def _scores(cells: Cells, name: str) -> np.ndarray:
    values = cells.numbers(name)
    if (infinite := np.isinf(values)).any():
        raise InputError(f"{cells.place(name, infinite.argmax())}; a score must be finite, so clip it.")
    is_percent = cells.are_percentages(name)
    return np.where(is_percent, (values / 100).round(15), values) if is_percent.any() else values


def _in_class_order(names: Sequence[str], classes: Sequence[str]) -> list[str]:
    """By name and never by position, since a wrong order would give wrong figures that look right."""
    owners = {}
    for name in names:
        fitting = [each for each in classes if name.casefold().endswith(each.casefold())]
        owners[max(fitting, key=len, default=None)] = name
    if set(owners) != set(classes) or len(names) != len(classes):
        raise InputError(
            f"The label has {len(classes)} classes ({listed(classes)}); give --score one column for each, with a name "
            "that ends in the class, or set one class against the rest with --positive."
        )
    return [owners[each] for each in classes]
