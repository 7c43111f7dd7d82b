"""Finds a run's SavedModel and reads its metadata, without loading TensorFlow."""

import json
from pathlib import Path

from ..errors import InputError, as_input_error
from ..typing import JsonObject
from ..utils.files import JSON_ERRORS, SUMMARY

SAVED_MODEL_DIR, METADATA_FILE, FORMAT = "saved_model", "assets.extra/tfcore.json", 1


def read_export_metadata(directory: Path) -> JsonObject:
    """Returns the metadata of a finished run's SavedModel, with the model's path under "folder".

    Args:
      directory: A run directory, or a sweep's, which stands for its winner's.

    Raises:
      InputError: If the run has no SavedModel of its latest weights.
    """
    fix = "name the --run_dir of `tfcore table` or `images`"
    with as_input_error(f"{directory} holds no training run", fix, *JSON_ERRORS, with_cause=False):
        summary = json.loads((directory / SUMMARY).read_bytes())
        status = summary["status"]
    fix = "run the command that trained it again, with this --run_dir"
    if status == "finished" and summary.get("sweep"):
        return read_export_metadata(directory / "best")
    if status != "finished":
        raise InputError(f"The run in {directory} has not finished (it was last {status}); {fix}.")
    fix = f"{fix}, which adds one without training"
    with as_input_error(f"The run in {directory} has no SavedModel", fix, OSError, ValueError, with_cause=False):
        metadata = json.loads((directory / SAVED_MODEL_DIR / METADATA_FILE).read_bytes())
    if metadata["tfcore_export"] > FORMAT:
        raise InputError(f"The model in {directory} is from a newer tfcore; upgrade tfcore.")
    if metadata["step"] != summary["steps"]:
        raise InputError(f"The run in {directory} has trained on since its SavedModel was written; {fix}.")
    return metadata | {"folder": directory / SAVED_MODEL_DIR}
