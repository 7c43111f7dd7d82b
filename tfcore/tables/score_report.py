"""Evaluates scores that any library wrote to a table."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ..errors import InputError, listed, quoted
from ..quality.calibration import are_probabilities, is_miscalibrated
from ..quality.decision import Decision
from ..quality.report import Report
from .columns.target import UNLABELLED, Labels, check_relabel
from .io.cells import Cells, ParseOptions, as_names
from .io.reader import Reader, TableSource
from .split import stratified

_VALIDATION_SHARE = 0.3
_MAX_MODELS = 20


def report_scores(
    data: TableSource,
    label: str,
    score: str | Sequence[str],
    *,
    positive: str | None = None,
    decision: Decision | None = None,
    relabel: Mapping[str, str] | None = None,
    missing: Sequence[str] = (),
    decimal: str | None = None,
    encoding: str | None = None,
) -> Report:
    """Returns the `Report` on a table of labels and scores.

    Args:
      data: A CSV, TSV, .xlsx or Parquet file, a data frame or a dict of columns.
      label: The column of true classes.
      score: A column for each model or, with more than two classes, for each class. A minus sign before a name
        reverses that column, for scores that are lower for the positive class.
      positive: The class to catch, against all others. By default 1, yes or true, else the rarer of two.
      decision: How the threshold is chosen.
      relabel: New names for classes. An empty one leaves the rows out.
      missing: Further words that mean no value.
      decimal: The decimal mark, "." or ",", if the file does not show it.
      encoding: The file's text encoding, such as "cp1252". By default it is detected.
    """
    decision, asked = decision or Decision(), as_names(score)
    wanted = [label, *(name.removeprefix("-") for name in asked)]
    reader = Reader(data, wanted, ParseOptions(decimal, as_names(missing), encoding=encoding))
    cells = reader.read_all(wanted, "which --label or --score names")
    label, *names = cells.find(wanted, "")
    if not names or len({label, *names}) <= len(names):
        raise InputError("--score must name one column or more, each once, and not the label.")
    labels = Labels(cells, label, relabel or {})
    classes = labels.classes(labels.labelled, positive, min_rows=1)
    check_relabel(relabel or {}, labels)
    ids, scores = labels.ids(classes), dict[str, np.ndarray]()
    for name, given in zip(names, asked, strict=True):
        scores |= {f"-{name}": -_scores(cells, name)} if given.startswith("-") else {name: _scores(cells, name)}
    names = list(scores)
    notes = [*reader.notes, classes.note(label, ids[labels.labelled]), *labels.unlabelled_notes()]

    is_scored = np.logical_and.reduce([~np.isnan(column) for column in scores.values()])
    rows = np.flatnonzero(is_scored & (ids != UNLABELLED))
    if not len(rows):
        raise InputError(f"{cells.source} has no row with both a label and every score.")
    unscored = len(labels.labelled) - len(rows)
    if len(classes.names) > 2:
        scores = {"the model": np.column_stack([scores[name] for name in _in_class_order(names, classes.names)])}
    elif len(names) > 1 and np.allclose(sum(column[rows[:1000]] for column in scores.values()), 1, atol=0.02):
        raise InputError("The --score columns sum to 1, so they are one model's classes; name only the positive one's.")
    elif len(names) > _MAX_MODELS:
        raise InputError(f"--score names {len(names)} columns; at most {_MAX_MODELS} can be compared.")

    first, validation = next(iter(scores.values())), None
    decision.check(len(classes.names), probabilities=False)
    if decision.costs or decision.min_recall:
        rest, aside = (rows[at] for at in stratified(ids[rows], _VALIDATION_SHARE))
        held = ids[aside], first[aside]
        # The formula for costs takes nothing from the rows set aside, so where it holds they are reported on too.
        if decision.needs_validation(are_probabilities(first[rows])) or (len(aside) and is_miscalibrated(*held)):
            rows, validation = rest, held
            others = f"the figures are of the other {len(rows):,}"
            notes.append(f"Set {len(aside):,} rows aside to choose the threshold; {others}.")
    scores = {name: column[rows] for name, column in scores.items()}
    report = Report(ids[rows], scores, classes=classes.names, decision=decision, validation=validation)
    report.title, report.notes = f"Scores for {label} in {Path(cells.source).name}", notes
    if unscored:
        report.warnings.append(f"{unscored:,} of the labelled rows lack a score and are left out of every figure.")
    if len(scores) > 1:
        notes.append(f"Apart from the comparisons, the figures are of {quoted(names[0])}.")
    return report


def _scores(cells: Cells, name: str) -> np.ndarray:
    values = cells.numbers(name)
    if (infinite := np.isinf(values)).any():
        raise InputError(f"{cells.describe(name, infinite.argmax())}; a score must be finite, so clip it.")
    is_percent = cells.is_percentage(name)
    return np.where(is_percent, (values / 100).round(15), values) if is_percent.any() else values


def _in_class_order(names: Sequence[str], classes: Sequence[str]) -> list[str]:
    """Returns the score columns in class order, matched by name, since a wrong order would go unnoticed."""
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
