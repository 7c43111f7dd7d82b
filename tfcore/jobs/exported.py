"""Finding a run's SavedModel and what it takes, without loading TensorFlow."""

import json
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..utils.files import SUMMARY

FOLDER, ABOUT, FORMAT = "saved_model", "assets.extra/tfcore.json", 1


def about_export(directory: Path) -> dict[str, Any]:
    try:
        summary = json.loads((directory / SUMMARY).read_bytes())
        status = summary["status"]
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(
            f"{directory} holds no training run; name the --run_dir of `tfcore table` or `images`."
        ) from None
    fix = "run the command that trained it again, with this --run_dir"
    if status == "finished" and summary.get("sweep"):
        return about_export(directory / "best")
    if status != "finished":
        raise InputError(f"The run in {directory} has not finished (it was last {status}); {fix}.")
    try:
        about = json.loads((directory / FOLDER / ABOUT).read_bytes())
    except (OSError, ValueError):
        raise InputError(f"The run in {directory} has no SavedModel; {fix}, which adds one without training.") from None
    if about["tfcore_export"] > FORMAT:
        raise InputError(f"The model in {directory} is from a newer tfcore; upgrade tfcore.")
    if about["step"] != summary["steps"]:
        raise InputError(f"The run in {directory} has trained on since its SavedModel was written; {fix}.")
    return about | {"folder": directory / FOLDER}
