"""Scores a file with a finished run's SavedModel."""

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

from .errors import InputError, as_input_error, quoted
from .images.batches import image_batches
from .jobs.export_metadata import read_export_metadata
from .quality.decision import Decision, predicted_classes
from .tables.checks.drift import drift_warnings
from .tables.columns.encoding import DRIFT_COUNTS, raw_column
from .tables.io.cells import ParseOptions, as_names
from .tables.io.layout import unique_names
from .tables.io.reader import Reader, TableSource
from .tables.io.training_statistics import TrainingStatistics
from .tables.io.writer import output_format, write_table
from .typing import JsonObject, PathLike
from .utils.files import local_path, remove_abandoned, replacing_path, write_text

_MAX_SCALE_RATIO, _MIN_IMAGES = 8, 20
# Input rows, each batch with its probabilities.
type _ScoredBatches = Iterator[tuple[pa.Table, tf.Tensor]]


@dataclasses.dataclass
class Predicted:
    """A summary of what `predict` wrote.

    Attributes:
      counts: The number of rows predicted as each class.
      threshold: The least probability that counted as positive, or None with more than two classes.
      warnings: The inputs that are unlike the training rows.
      notes: What was done with the file.
    """

    counts: dict[str, int]
    threshold: float | None
    warnings: list[str]
    notes: list[str]


def predict(
    directory: PathLike,
    data: TableSource | np.ndarray,
    output: PathLike,
    *,
    threshold: float | None = None,
    missing: Sequence[str] = (),
    decimal: str | None = None,
    date_order: str | None = None,
    encoding: str | None = None,
) -> Predicted:
    """Writes the rows of `data` to `output`, in order, each with its prediction and probability.

    Args:
      directory: A finished run or sweep.
      data: A table as `load_table` takes it, or images in a file or an array.
      output: The .csv, .tsv, .csv.gz, .tsv.gz or .parquet file to write.
      threshold: The least probability that counts as positive. By default the run's.
      missing: Words that mean no value, beside those of training.
      decimal: The decimal mark, "." or ",", if the file does not show it.
      date_order: "dmy", "mdy" or "ymd", if the file does not show it.
      encoding: The table's text encoding, such as "cp1252". By default it is detected.
    """
    about, output = read_export_metadata(local_path(directory)), local_path(output)
    classes = about["classes"]
    Decision(threshold).check(len(classes), probabilities=True)
    replaced = _check_output(output, data)
    result = Predicted(dict.fromkeys(classes, 0), about["threshold"] if threshold is None else threshold, [], [])
    if "columns" in about:
        options = ParseOptions(decimal, (*about["missing"], *as_names(missing)), date_order, encoding)
        batches = _table_batches(about, data, options, result)
    else:
        batches = _image_batches(about, data, result)
    with replacing_path(output) as partial:
        write_table(partial, output, (_add_predictions(rows, np.asarray(scores), result) for rows, scores in batches))
        # The file that is being replaced stays listed, in case this process is killed before the rename.
        write_text(_digest_file(output), "".join(f"{digest}\n" for digest in (_digest(partial), *replaced)))
    return result


def _check_output(output: Path, data: object) -> list[str]:
    """Refuses to replace a file that `predict` did not write. Returns the digest of an earlier output, if any."""
    output_format(output)
    source = local_path(data) if isinstance(data, str | os.PathLike) else None
    if source and source.exists() and output.exists() and output.samefile(source):
        raise InputError(f"The output would replace the input, {output}; name another file.")
    if output.is_dir():
        raise InputError(f"The output, {output}, is a folder; name a file.")
    replaced = [_digest(output)] if output.exists() and output.stat().st_size else []
    known = _digest_file(output)
    if replaced and not (known.is_file() and replaced[0].encode() in known.read_bytes().split()):
        fix = "name another file, or delete it first"
        raise InputError(f"{output} exists, and `predict` did not write it or it was edited since; {fix}.")
    output.parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned(output)
    return replaced


def _digest_file(output: Path) -> Path:
    """Returns the hidden file that holds an output's digest, since a CSV file cannot say who wrote it."""
    return output.with_name(f".{output.name}.tfcore")


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _load(folder: Path) -> tf.Module:
    fix = "run the command that trained it again, which writes it anew"
    caught = OSError, ValueError, IndexError, RuntimeError, tf.errors.OpError
    with as_input_error(f"Cannot load the SavedModel in {folder}", fix, *caught):
        return tf.saved_model.load(str(folder.absolute()))


def _table_batches(about: JsonObject, data: Any, options: ParseOptions, result: Predicted) -> _ScoredBatches:
    kinds = {column["name"]: column["kind"] for column in about["columns"]}
    reader = Reader(data, list(kinds), options, TrainingStatistics.from_json(about))
    batches = iter(reader)
    first = next(batches)
    file_names = dict(zip(kinds, first.find(list(kinds), "which the model needs"), strict=True))
    model, drift, rows = _load(about["folder"]), np.zeros((len(kinds), len(DRIFT_COUNTS)), int), 0
    for cells in itertools.chain([first], batches):
        raw = {name: raw_column(cells, file_names[name], kind) for name, kind in kinds.items()}
        drift, rows = drift + np.asarray(model.oddities(raw)), rows + len(cells)
        yield cells.table, model.probability(raw)
    result.notes += reader.notes
    result.warnings += drift_warnings(about["columns"], drift, rows)


def _image_batches(about: JsonObject, data: Any, result: Predicted) -> _ScoredBatches:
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
    is_other_scale = not 1 / _MAX_SCALE_RATIO < ratio < _MAX_SCALE_RATIO
    if is_other_scale and done >= _MIN_IMAGES:  # A few images may just be dark.
        raise InputError(unlike)
    if is_other_scale or abs(mean - about["mean"]) > about["brightest"] / 3:
        result.warnings.append(unlike)


def _add_predictions(rows: pa.Table, scores: np.ndarray, result: Predicted) -> pa.Table:
    """Returns the rows with their predictions and probabilities as further columns, and counts them in `result`."""
    if (is_nan := np.isnan(scores if scores.ndim == 1 else scores[:, 0])).any():
        row = sum(result.counts.values()) + is_nan.argmax()
        raise InputError(f"The model gives NaN for row {row:,}, counting from 0; check that row's values, or drop it.")
    classes, ids = list(result.counts), predicted_classes(scores, result.threshold)
    for name, count in zip(classes, np.bincount(ids, minlength=len(classes)).tolist(), strict=True):
        result.counts[name] += count
    titles = ["probability"] if scores.ndim == 1 else [f"probability_{name}" for name in classes]
    added = {"prediction": pa.array(classes).take(ids), **dict(zip(titles, np.atleast_2d(scores.T), strict=True))}
    taken = {title.casefold() for title in added}
    names = [f"input_{name}" if name.casefold() in taken else name for name in rows.column_names]
    for old, new in zip(rows.column_names, names, strict=True):
        if old != new and (note := f"The input's column {quoted(old)} is kept as {quoted(new)}.") not in result.notes:
            result.notes.append(note)
    return pa.table([*rows.columns, *added.values()], unique_names([*names, *added]))
