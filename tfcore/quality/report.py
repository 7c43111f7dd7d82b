"""The public `Report`: an assessment that can be printed, rendered as HTML and saved."""

import json
from pathlib import Path

from ..errors import InputError
from ..typing import JsonObject, PathLike
from ..utils.files import SUMMARY, local_path, write_json, write_text
from . import verdict
from .assessment import Assessment

PAGE = "report.html"
_FORMAT = 1


class Report(Assessment):
    """Evaluates a classifier's scores against the labels. `print` it for the verdict, and `save` it for the page.

    Args:
      labels: `[rows]` class ids from 0. Of two classes, 1 is the positive one.
      scores: `[rows]`, higher for class 1, or `[rows, classes]` probabilities. With a dict of these by model name, the
        first is reported on and all are compared.
      classes: The names of the classes.
      decision: How to choose the threshold.
      validation: `(labels, scores)` of other rows, on which to choose the threshold.

    Attributes:
      figures: The metrics, which `summary.json` holds under `test`.
      models: Each model's AUC and its interval, by name.
      comparisons: DeLong's test of the difference in AUC, for each pair of models.
      title, warnings, notes: Text for the page, which you may change. Warnings open the verdict.
    """

    def __str__(self) -> str:
        return "\n".join(verdict.warnings(self) + verdict.findings(self))

    def summary(self) -> JsonObject:
        """Returns the content of `summary.json`."""
        parts = {"verdict": str(self).splitlines(), "notes": self.notes, "classes": self.classes, "test": self.figures}
        positive = {"positive": self.classes[1]} if self.is_binary else {}
        tables = ("models", "comparisons", "cutoffs", "calibration", "importance")
        return parts | positive | {name: getattr(self, name) for name in tables}

    def html(self) -> str:
        """Returns the content of `report.html`."""
        from .page import report_page  # Matplotlib is slow to import.

        return report_page(self)

    def save(self, directory: PathLike) -> Path:
        """Writes `report.html` and `summary.json`, and returns the path of the page.

        Args:
          directory: A local folder, made if needed. An earlier report in it is replaced; a training run is refused.
        """
        path = local_path(directory)
        check_report_directory(path)
        html = self.html()
        path.mkdir(parents=True, exist_ok=True)
        write_json(path / SUMMARY, {"tfcore_report": _FORMAT} | self.summary())
        write_text(path / PAGE, html)
        return path / PAGE


def check_report_directory(directory: Path) -> None:
    """Raises an InputError if saving a report there would overwrite anything but an earlier report."""
    try:
        is_free = "tfcore_report" in json.loads((directory / SUMMARY).read_bytes())
    except FileNotFoundError:
        is_free = not (directory / PAGE).exists() and not (directory / "run.json").exists()
    except (ValueError, TypeError, NotADirectoryError):
        is_free = False
    if not is_free:
        raise InputError(f"{directory} holds a training run or files that are not a report's; use another directory.")
