"""`tfcore predict`: scores a file with a finished run."""

import sys

from absl import flags

import tfcore
from tfcore.errors import count_of, quoted
from tfcore.jobs.export_metadata import read_export_metadata
from tfcore.utils.files import local_path

from ..command_flags import PARSE_FLAGS
from ..parsing import given, require
from ..startup import load_tensorflow

_MAX_CLASSES_SHOWN = 10


def run(values: flags.FlagValues) -> None:
    require(values, "run_dir", "data", "output")
    read_export_metadata(local_path(values.run_dir))
    load_tensorflow()
    result = tfcore.predict(values.run_dir, values.data, values.output, **given(values, ("threshold", *PARSE_FLAGS)))
    for warning in result.warnings:
        print(warning, file=sys.stderr)
    counts = ", ".join(f"{count:,} {quoted(name)}" for name, count in result.counts.items())
    counts = f": {counts}" if len(result.counts) <= _MAX_CLASSES_SHOWN else ""
    rule = "" if result.threshold is None else f", at threshold {result.threshold:.4g}"
    rows = count_of(sum(result.counts.values()), "row")
    print(*result.notes, f"Wrote {rows} to {values.output}{rule}{counts}.", sep="\n")
