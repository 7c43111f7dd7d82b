"""`tfcore predict`: scores a file with a finished run."""

import sys

from absl import flags

import tfcore
from tfcore.errors import count_of, quoted
from tfcore.jobs.exported import about_export
from tfcore.utils.files import local_path

from .parsing import given, require
from .shared_flags import SPELLING
from .startup import load_tensorflow

_MAX_CLASSES_SHOWN = 10


def run(values: flags.FlagValues) -> None:
    require(values, "run_dir", "data", "output")
    about_export(local_path(values.run_dir))
    load_tensorflow()
    result = tfcore.predict(values.run_dir, values.data, values.output, **given(values, ("threshold", *SPELLING)))
    for warning in result.warnings:
        print(warning, file=sys.stderr)
    answers = ", ".join(f"{count:,} {quoted(name)}" for name, count in result.counts.items())
    answers = f": {answers}" if len(result.counts) <= _MAX_CLASSES_SHOWN else ""
    rule = "" if result.threshold is None else f", at threshold {result.threshold:.4g}"
    print(
        *result.notes,
        f"Wrote {count_of(sum(result.counts.values()), 'row')} to {values.output}{rule}{answers}.",
        sep="\n",
    )
