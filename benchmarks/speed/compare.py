"""Times tfcore beside its peers: `make bench`, or `.venv-peers/bin/python -m benchmarks speed [CONTEST ...]`.

It runs the named contests, or else all, and saves each under `runs/bench` as soon as it ends. Once that folder has
every contest for this machine and this code, the table and the chart replace those in `docs/bench`.
"""

import json
import math
import os
import subprocess
import sys
import zlib
from pathlib import Path

from . import commands, results
from .contests import CONTESTS
from .trial import duration, search, trial
from .turns import in_turns, started

ROUNDS, TURNS, TOLERANCE = 3, 8, 0.01
ROOT = Path(__file__).resolve().parents[2]
CACHE, PUBLISHED = ROOT / "runs" / "bench", ROOT / "docs" / "bench"
# TensorFlow leaves oneDNN off on older processors, where it is faster too.
ENVIRONMENT = {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "1", "KERAS_BACKEND": "tensorflow"}


def best_settings(name):
    """Returns each entry's fastest settings."""
    choices = {entry: own for entry, (_, own) in CONTESTS[name].entries.items()}
    tunable = [entry for entry, own in choices.items() if own[1:]]
    with started(search, [((name, entry), None) for entry in tunable]) as runners:
        found = dict(zip(tunable, in_turns(runners), strict=True))
    return {entry: own[0] for entry, own in choices.items()} | found


def turn_seconds(name, entry):
    """Returns the length of an entry's turn, such that all end at about the same time. Cold runs are not paused."""
    return None if CONTESTS[name].is_cold else duration(entry) / TURNS


def one_round(name, contenders):
    """Returns one trial's result for each `(entry, settings)`."""
    with started(trial, [((name, *each), turn_seconds(name, each[0])) for each in contenders]) as runners:
        in_turns(runners)
        return in_turns(runners)


def run_contest(name):
    """Returns each entry's best settings, and its trials with those."""
    entries = {entry: {"settings": settings, "trials": []} for entry, settings in best_settings(name).items()}
    contenders = [(entry, own["settings"]) for entry, own in entries.items()]
    for _ in range(ROUNDS):
        measured = dict(zip(entries, one_round(name, contenders), strict=True))
        for entry, own in measured.items():
            entries[entry]["trials"].append(own)
            print(f"{name}, {entry}: {own['seconds']:.4g} s", flush=True)
            ours, theirs = measured["tfcore"]["figure"], own["figure"]
            if CONTESTS[name].metric and not math.isclose(ours, theirs, rel_tol=TOLERANCE):
                sys.exit(f"In {name}, tfcore got {ours} and {entry} {theirs}, so they do not do the same work.")
    return entries


def main(names):
    known = [*CONTESTS, "commands"]
    if unknown := set(names) - set(known):
        sys.exit(f"There is no contest {min(unknown)}; use {', '.join(known)}.")
    os.environ.update(ENVIRONMENT)
    machine = json.loads(subprocess.check_output([sys.executable, Path(__file__).with_name("machine.py")]))
    # Measurements of other code, or on another machine, must not come into the same table.
    sources = [path.read_text() for path in sorted((ROOT / "tfcore").rglob("*.py"))]
    cache = CACHE / f"{zlib.crc32(json.dumps([machine | {'flops': None}, sources]).encode()):x}"
    cache.mkdir(parents=True, exist_ok=True)
    for name in names or known:
        (cache / f"{name}.json").write_text(
            json.dumps(run_contest(name) if name in CONTESTS else commands.time_commands())
        )
    measured = {path.stem: json.loads(path.read_text()) for path in cache.glob("*.json")}
    folder = PUBLISHED if measured.keys() == set(known) else cache
    print(results.save(machine, measured, folder), f"Saved in {folder}.", sep="\n")


if __name__ == "__main__":
    main(sys.argv[1:])
