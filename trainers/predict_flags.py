"""The flags of `tfcore predict`."""

from .parsing import Definer
from .shared_flags import define_spelling


def define_all(define: Definer) -> None:
    define.text("run_dir", "a finished run of `tfcore table` or `tfcore images`")
    define.text("data", "the rows to score: a table, or images in an .npz, .npy or IDX file")
    define.text("output", "the .csv, .tsv, .csv.gz, .tsv.gz or .parquet file to write")
    define.number("threshold", "the least probability that counts as positive (the run's)")
    define_spelling(define)
