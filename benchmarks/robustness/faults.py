"""Kills the commands at random moments, and checks what they finish with: `python -m benchmarks faults TABLE LABEL`."""

import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from ..processes import TFCORE

KILLS_EACH = 10


def result(path):
    """Returns all of a command's output that does not depend on the clock."""
    if path.is_file():
        return path.read_bytes()
    if (path / "best").exists():
        return (path / "results.csv").read_bytes(), result(path / "best")
    with np.load(max(path.glob("checkpoints/*.npz"))) as arrays:
        weights = {name: arrays[name].tobytes() for name in arrays if name.startswith("model/")}
    steps = [json.loads(line)["step"] for line in (path / "metrics.jsonl").read_text().splitlines()]
    return weights, steps, json.loads((path / "summary.json").read_text())["test"]


def changes(folder):
    found = set()
    for path in folder.rglob("*"):
        try:
            found.add((path, path.stat().st_mtime_ns))
        except FileNotFoundError:
            continue
    return found


def check(name, command, folder, target, rng):
    """Returns whether a command that is killed and resumed gives the result of an undisturbed run.

    Each kill falls at a random time after the command's first write, so that none is spent on its imports.
    """

    def start(place):
        place.mkdir(exist_ok=True)
        before = changes(place)
        process = subprocess.Popen([*TFCORE, *command(place / target)], stdout=subprocess.DEVNULL)
        while changes(place) == before and process.poll() is None:
            time.sleep(0.02)
        return process, time.perf_counter()

    calm, disturbed = folder / f"{name}-calm", folder / name
    process, started = start(calm)
    passed, seconds, kills = process.wait() == 0, time.perf_counter() - started, 0
    while kills < KILLS_EACH:
        shutil.rmtree(disturbed, ignore_errors=True)
        # Up to five kills of one piece of work, which then has to finish.
        for _ in range(min(5, KILLS_EACH - kills)):
            process, _ = start(disturbed)
            time.sleep(rng.uniform(0, 0.5 * seconds))
            process.kill()
            if process.wait() != -9:
                passed &= process.returncode == 0
                break
            kills += 1
        else:
            passed &= start(disturbed)[0].wait() == 0
        passed &= result(disturbed / target) == result(calm / target) and not list(disturbed.rglob("*.partial"))
    print(f"{name}: {kills} kills, {'the undisturbed result' if passed else 'FAILED'}", flush=True)
    return passed


def main():
    data, rng = [f"--data={sys.argv[1]}", f"--label={sys.argv[2]}"], random.Random(0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        header, *rows = Path(sys.argv[1]).read_text().splitlines(keepends=True)
        (folder / "many.csv").write_text(header + "".join(rows) * (200_000 // len(rows)))
        table = ["table", *data, "--checkpoint_every=50"]
        sweep = ["sweep", *data, "--steps=500", "--widths=4,64", "--seeds=2"]
        predict = ["predict", f"--run_dir={folder}/table-calm/run", f"--data={folder}/many.csv"]
        results = [
            check("table", lambda path: [*table, f"--run_dir={path}"], folder, "run", rng),
            check("sweep", lambda path: [*sweep, f"--run_dir={path}"], folder, "run", rng),
            check("predict", lambda path: [*predict, f"--output={path}"], folder, "out.csv", rng),
        ]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
