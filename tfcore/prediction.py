"""Scoring a file with a finished run's SavedModel."""

import dataclasses
import hashlib
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from .errors import InputError, first_line, quoted
from .images.batches import image_batches
from .jobs.exported import about_export
from .quality.decision import Decision, answers
from .tables.checks.drift import ODDITIES, drift_warnings
from .tables.columns.encoding import raw_column
from .tables.io.cells import Spelling, as_names
from .tables.io.layout import distinct_names
from .tables.io.reader import Reader
from .tables.io.training_statistics import Familiar
from .tables.io.writer import output_format, write_table
from .utils.files import local_path, remove_abandoned, replacing_path, write_text

_OTHER_SCALE, _MANY_IMAGES = 8, 20


@dataclasses.dataclass
class Predicted:
    """`counts` has the rows that got each answer. `warnings` name the inputs that are unlike the training rows."""

    counts: dict[str, int]
    threshold: float | None
    warnings: list[str]
    notes: list[str]


def predict(
    directory: str | os.PathLike[str],
    data: Any,
    output: str | os.PathLike[str],
    *,
    threshold: float | None = None,
    missing: Sequence[str] = (),
    decimal: str | None = None,
    date_order: str | None = None,
) -> Predicted:
    """Writes the rows of `data` to `output`, in order, each with its prediction and probability."""
    about, output = about_export(local_path(directory)), local_path(output)
    classes = about["classes"]
    Decision(threshold).check(len(classes), probabilities=True)
    replaced = _check_output(output, data)
    result = Predicted(dict.fromkeys(classes, 0), about["threshold"] if threshold is None else threshold, [], [])
    if "columns" in about:
        spelling = Spelling(decimal, (*about["missing"], *as_names(missing)), date_order)
        batches = _table_batches(about, data, spelling, result)
    else:
        batches = _image_batches(about, data, result)
    with replacing_path(output) as partial:
        write_table(partial, output, (_with_answers(rows, np.asarray(shares), result) for rows, shares in batches))
        # The file that is being replaced stays listed, in case this process is killed before the rename.
        write_text(_receipt(output), "".join(f"{digest}\n" for digest in (_digest(partial), *replaced)))
    return result


def _check_output(output: Path, data: Any) -> list[str]:
    """Returns the digest of the earlier output that is there, if any."""
    output_format(output)
    source = local_path(data) if isinstance(data, str | os.PathLike) else None
    if source and source.exists() and output.exists() and output.samefile(source):
        raise InputError(f"The output would replace the input, {output}; name another file.")
    if output.is_dir():
        raise InputError(f"The output, {output}, is a folder; name a file.")
    replaced = [_digest(output)] if output.exists() and output.stat().st_size else []
    if replaced and not (_receipt(output).is_file() and replaced[0].encode() in _receipt(output).read_bytes().split()):
        fix = "name another file, or delete it first"
        raise InputError(f"{output} exists, and `predict` did not write it or it was edited since; {fix}.")
    output.parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned(output)
    return replaced


def _receipt(output: Path) -> Path:
    """A CSV file has no place to say which program wrote it, so a hidden file beside it holds its digest."""
    return output.with_name(f".{output.name}.tfcore")


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _load(folder: Path) -> Any:
    try:
        return tf.saved_model.load(str(folder.absolute()))
    except (OSError, ValueError, IndexError, RuntimeError, tf.errors.OpError) as error:
        fix = "run the command that trained it again, which writes it anew"
        raise InputError(f"Cannot load the SavedModel in {folder} ({first_line(error)}); {fix}.") from error


def _table_batches(
    about: dict[str, Any], data: Any, spelling: Spelling, result: Predicted
) -> Iterator[tuple[pa.Table, Any]]:
    kinds = {column["name"]: column["kind"] for column in about["columns"]}
    reader = Reader(data, list(kinds), spelling, Familiar.within(about))
    batches = iter(reader)
    first = next(batches)
    own_names = dict(zip(kinds, first.find(list(kinds), "which the model needs"), strict=True))
    model, oddities, rows = _load(about["folder"]), np.zeros((len(kinds), len(ODDITIES)), int), 0
    for cells in itertools.chain([first], batches):
        raw = {name: raw_column(cells, own_names[name], kind) for name, kind in kinds.items()}
        oddities, rows = oddities + np.asarray(model.oddities(raw)), rows + len(cells)
        yield cells.table, model.probability(raw)
    result.notes += reader.notes
    result.warnings += drift_warnings(about["columns"], oddities, rows)


def _image_batches(about: dict[str, Any], data: Any, result: Predicted) -> Iterator[tuple[pa.Table, Any]]:
    batches = image_batches(data, tuple(about["shape"]))
    first, model, done, brightest, total = next(batches), _load(about["folder"]), 0, 0.0, 0.0
    for pixels in itertools.chain([first], batches):
        yield pa.table({"row": np.arange(len(pixels)) + done}), model.probability(pixels)
        done, brightest = done + len(pixels), max(brightest, float(abs(pixels).max()))
        total += float(pixels.mean()) * len(pixels)
    ratio, mean = brightest / about["brightest"], total / done
    unlike = (
        f"These pixels reach {brightest:g} with a mean of {mean:.3g}, and the training pixels {about['brightest']:g} "
        f"and {about['mean']:.3g}; store the images on the same scale, and not inverted or centred."
    )
    # A few images may just be dark.
    if done >= _MANY_IMAGES and not 1 / _OTHER_SCALE < ratio < _OTHER_SCALE:
        raise InputError(unlike)
    if not 1 / _OTHER_SCALE < ratio < _OTHER_SCALE or abs(mean - about["mean"]) > about["brightest"] / 3:
        result.warnings.append(unlike)


def _with_answers(rows: pa.Table, shares: np.ndarray, result: Predicted) -> pa.Table:
    if (is_nan := np.isnan(shares if shares.ndim == 1 else shares[:, 0])).any():
        row = sum(result.counts.values()) + is_nan.argmax()
        raise InputError(f"The model gives NaN for row {row:,}, counting from 0; check that row's values, or drop it.")
    classes, ids = list(result.counts), answers(shares, result.threshold)
    for name, count in zip(classes, np.bincount(ids, minlength=len(classes)).tolist(), strict=True):
        result.counts[name] += count
    titles = ["probability"] if shares.ndim == 1 else [f"probability_{name}" for name in classes]
    added = {"prediction": pa.array(classes).take(ids), **dict(zip(titles, np.atleast_2d(shares.T), strict=True))}
    taken = {title.casefold() for title in added}
    names = [f"input_{name}" if name.casefold() in taken else name for name in rows.column_names]
    for old, new in zip(rows.column_names, names, strict=True):
        if old != new and (note := f"The input's column {quoted(old)} is kept as {quoted(new)}.") not in result.notes:
            result.notes.append(note)
    return pa.table([*rows.columns, *added.values()], distinct_names([*names, *added]))
