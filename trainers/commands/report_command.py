"""`tfcore report`: evaluates scores that any library made. It never loads TensorFlow."""

from pathlib import Path

from absl import flags

import tfcore
from tfcore.errors import InputError
from tfcore.quality.report import check_report_directory
from tfcore.runs.directory import new_directory
from tfcore.utils.files import local_path

from ..command_flags import DECISION_FLAGS, reading_arguments
from ..parsing import given, require
from ..startup import import_in_background


def run(values: flags.FlagValues) -> None:
    if values.run_dir and not values.data and Path(values.run_dir, "flags.txt").is_file():
        again = f"tfcore table --flagfile={values.run_dir}/flags.txt --run_dir={values.run_dir}"
        raise InputError(f"This command reads a file of scores. For new costs on a run, add them to: {again}")
    require(values, "data", "label", "score")
    if values.run_dir:
        check_report_directory(local_path(values.run_dir))
    decision = tfcore.Decision(**given(values, DECISION_FLAGS))
    import_in_background("tfcore.quality.page")
    report = tfcore.report_scores(values.data, score=values.score, decision=decision, **reading_arguments(values))
    page = report.save(values.run_dir or new_directory())
    print(report, "", *report.notes, f"Report: {page}", sep="\n")
