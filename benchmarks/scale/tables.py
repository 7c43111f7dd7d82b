"""The speed of `report`, `predict` and the default ensemble: `python -m benchmarks tables ADULT_CSV`."""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import duckdb
from tfcore_trainers.startup import load_tensorflow

import tfcore

from ..processes import TFCORE, run_timed

PEER = """import sys, pandas, sklearn.metrics
table = pandas.read_csv(sys.argv[1])
sklearn.metrics.roc_auc_score(table.label, table.score)"""
SCORES = """COPY (SELECT label, 0.7 * random() + 0.3 * label * random() AS score
FROM (SELECT (random() < 0.2)::INT AS label FROM range($rows))) TO $path"""
SIZES = (100_000, 1_000_000, 10_000_000)


def time_report(folder):
    print("| Scores | `report`, s | pandas and `roc_auc_score`, s | Ratio | Page, kB |\n|---|---|---|---|---|")
    path = folder / "scores.csv"
    ours = [*TFCORE, "report", f"--data={path}", "--label=label", "--score=score", f"--run_dir={folder}/report"]
    for rows in SIZES:
        duckdb.execute(SCORES, {"rows": rows, "path": str(path)})
        turns = [(run_timed(*ours)[0], run_timed(sys.executable, "-c", PEER, path)[0]) for _ in range(3)]
        own, peer = map(statistics.median, zip(*turns, strict=True))
        page = (folder / "report" / "report.html").stat().st_size / 1000
        print(f"| {rows:,} | {own:.1f} | {peer:.1f} | {own / peer:.2f} | {page:.0f} |", flush=True)


def time_training(adult):
    """The default ensemble on 32,000 rows: from encoding to blending, without the report."""
    load_tensorflow(small_nets=True)
    table, times = tfcore.load_table(adult, "target", train_rows=32_000), []
    for _ in range(3):
        started = time.perf_counter()
        with tempfile.TemporaryDirectory() as directory, tfcore.EnsembleJob(table, directory) as job:
            list(job.train())
            job.blend_members()
        times.append(time.perf_counter() - started)
    print("\nTraining, s:", *(f"{seconds:.1f}" for seconds in times))


def time_predict(folder, adult):
    seconds, _ = run_timed(*TFCORE, "table", f"--data={adult}", "--label=target", f"--run_dir={folder}/run")
    print(f"\nThe whole `table` command, s: {seconds:.1f}")
    print("\n| Rows | `predict`, s | Peak memory, MB |\n|---|---|---|")
    header, *lines = adult.read_text().splitlines(keepends=True)
    path, block = folder / "rows.csv", "".join(lines[:25_000])
    for rows in SIZES:
        with path.open("w") as file:
            file.writelines([header, *[block] * (rows // 25_000)])
        seconds, memory = run_timed(
            *TFCORE, "predict", f"--run_dir={folder}/run", f"--data={path}", f"--output={folder}/out.csv"
        )
        print(f"| {rows:,} | {seconds:.1f} | {memory:,.0f} |", flush=True)


with tempfile.TemporaryDirectory() as scratch:
    time_report(Path(scratch))
    time_predict(Path(scratch), Path(sys.argv[1]))
time_training(Path(sys.argv[1]))
