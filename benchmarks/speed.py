"""tfcore beside its peers: `make bench`, or `.venv-peers/bin/python benchmarks/speed.py [CONTEST ...]`.

Each contest that is named, or else all, is measured anew. Only a whole set replaces the published table and chart.
"""

import json
import math
import os
import subprocess
import sys
import zlib
from pathlib import Path

import commands
import results
from contests import CONTESTS

ROUNDS, TOLERANCE = 3, 0.01
ROOT = Path(__file__).resolve().parents[1]
MEASURED, PUBLISHED = ROOT / "runs" / "bench", ROOT / "docs" / "bench"
# TensorFlow leaves oneDNN off on older processors, where it is faster too.
ENVIRONMENT = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "1", "KERAS_BACKEND": "tensorflow"}


def in_fresh_process(script, *arguments):
    process = subprocess.run(
        [sys.executable, ROOT / "benchmarks" / script, *arguments], env=ENVIRONMENT, capture_output=True, text=True
    )
    if process.returncode:
        sys.exit(f"{process.stderr}\n{' '.join(arguments)} failed.")
    return json.loads(process.stdout.splitlines()[-1])


def hold(name):
    """Each entry's best settings, and its trials with those."""
    entries = {
        entry: {"settings": in_fresh_process("trial.py", name, entry) if choices[1:] else choices[0], "trials": []}
        for entry, (_, choices) in CONTESTS[name].entries.items()
    }
    for _ in range(ROUNDS):
        for entry, own in entries.items():
            own["trials"].append(trial := in_fresh_process("trial.py", name, entry, json.dumps(own["settings"])))
            print(f"{name}, {entry}: {trial['seconds']:.4g} s", file=sys.stderr)
            ours, theirs = entries["tfcore"]["trials"][0]["figure"], trial["figure"]
            if CONTESTS[name].figure and not math.isclose(ours, theirs, rel_tol=TOLERANCE):
                sys.exit(f"In {name}, tfcore got {ours} and {entry} {theirs}, so they do not do the same work.")
    return entries


def main(names):
    known = [*CONTESTS, "commands"]
    if unknown := set(names) - set(known):
        sys.exit(f"There is no contest {min(unknown)}; use {', '.join(known)}.")
    machine = in_fresh_process("machine.py")
    # Measurements of other code, or on another machine, must not come into the same table.
    sources = [path.read_text() for path in sorted((ROOT / "tfcore").rglob("*.py"))]
    kept = MEASURED / f"{zlib.crc32(json.dumps([machine | {'flops': None}, sources]).encode()):x}"
    kept.mkdir(parents=True, exist_ok=True)
    for name in names or known:
        (kept / f"{name}.json").write_text(json.dumps(hold(name) if name in CONTESTS else commands.measure()))
    measured = {path.stem: json.loads(path.read_text()) for path in kept.glob("*.json")}
    folder = PUBLISHED if measured.keys() == set(known) else kept
    print(results.save(machine, measured, folder), f"Saved in {folder}.", sep="\n")


if __name__ == "__main__":
    main(sys.argv[1:])
