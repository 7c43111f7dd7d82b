"""`tfcore report`: judges scores that any library made. It never loads TensorFlow."""

from pathlib import Path

from absl import flags

import tfcore
from tfcore.errors import InputError
from tfcore.quality.report import refuse_foreign
from tfcore.runs.directory import new_directory
from tfcore.utils.files import local_path

from .parsing import given, require
from .shared_flags import DECISION, reading
from .startup import load_meanwhile


def run(values: flags.FlagValues) -> None:
    if values.run_dir and not values.data and Path(values.run_dir, "flags.txt").is_file():
        again = f"tfcore table --flagfile={values.run_dir}/flags.txt --run_dir={values.run_dir}"
        raise InputError(f"This command reads a file of scores. For new costs on a run, add them to: {again}")
    require(values, "data", "label", "score")
    if values.run_dir:
        refuse_foreign(local_path(values.run_dir))
    decision = tfcore.Decision(**given(values, DECISION))
    load_meanwhile("tfcore.quality.page")
    report = tfcore.report_scores(values.data, score=values.score, decision=decision, **reading(values))
    page = report.save(values.run_dir or new_directory())
    print(report, "", *report.notes, f"Report: {page}", sep="\n")
