"""How `tfcore table` grows with the rows: `python -m benchmarks scaling`."""

import tempfile

import duckdb

from ..processes import TFCORE, run_timed

SIZES = (100_000, 1_000_000, 10_000_000)
LOANS = """COPY (SELECT *, (random() < debt / 100 + (home = 'rent')::INT / 5)::INT AS "default" FROM (SELECT
    DATE '2015-01-01' + (random() * 3000)::INT AS opened, round(exp(9 + 2 * random()), 2) AS income,
    round(60 * random(), 1) AS debt, (random() * 40)::INT AS years, ['rent', 'own', 'other'][1 + range % 3] AS home,
    'branch ' || (random() * 30)::INT AS branch, if(random() < 0.3, 'yes', 'no') AS insured
FROM range($rows))) TO $path"""

print("| Rows | `table`, s | Peak memory, MB |\n|---|---|---|")
for rows in SIZES:
    with tempfile.TemporaryDirectory() as folder:
        duckdb.execute(LOANS, {"rows": rows, "path": f"{folder}/loans.csv"})
        flags = f"--data={folder}/loans.csv", "--label=default", f"--run_dir={folder}/run"
        seconds, memory = run_timed(*TFCORE, "table", *flags)
    print(f"| {rows:,} | {seconds:.0f} | {memory:,.0f} |", flush=True)
