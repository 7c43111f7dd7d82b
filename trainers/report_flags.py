"""The flags of `tfcore report`."""

from .parsing import Definer
from .shared_flags import define_decision, define_label, define_spelling


def define_all(define: Definer) -> None:
    define.text("data", "a CSV, TSV or Parquet file with labels and scores")
    define.names("score", "the column of scores, higher for the positive class (-NAME if lower); several are compared")
    define_label(define)
    define.text("run_dir", "where to write report.html and summary.json (a new directory under runs/)")
    define_decision(define)
    define_spelling(define, dates=False)
