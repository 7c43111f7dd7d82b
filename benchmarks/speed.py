"""tfcore beside Keras `fit` at its best settings: `python benchmarks/speed.py [WORKLOAD ...]`.

Each measurement is a fresh process. Keras's settings are searched first; then the two take turns.
"""

import importlib.metadata
import json
import os
import platform
import statistics
import subprocess
import sys
from pathlib import Path

from workloads import EVERY, WORKLOADS

ROUNDS = 5
STEPS_PER_EXECUTION = (1, 20, 100, 500, 1000, 5000)
# A setting that needs longer than this for two epochs cannot be the best.
PATIENCE_SECONDS = 60


def measure(name, settings=None, timeout=None):
    """Steps per second, and seconds spent compiling."""
    command = [sys.executable, Path(__file__).with_name("contenders.py"), name, json.dumps(settings)]
    environment = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3", "KERAS_BACKEND": "tensorflow"}
    return json.loads(subprocess.check_output(command, env=environment, timeout=timeout))


def best_keras(name):
    """Its best speed, and the settings that gave it."""
    speeds = []
    for steps in (steps for steps in STEPS_PER_EXECUTION if EVERY[name].epoch_steps % steps == 0):
        for jit in (False, True):
            settings = {"steps_per_execution": steps, "jit_compile": jit}
            try:
                speed = measure(name, settings | {"epochs": 1}, PATIENCE_SECONDS)[0]
            except subprocess.TimeoutExpired:
                speed = 0
            speeds.append((speed, settings))
            print(f"{name}: Keras {settings}: {f'{speed:,.1f} steps/s' if speed else 'too slow'}", file=sys.stderr)
    return max(speeds, key=lambda pair: pair[0])


def table_row(name):
    searched, settings = best_keras(name)
    timed = settings | {"epochs": min(3, EVERY[name].epochs)}
    ours, theirs = zip(*[(measure(name), measure(name, timed)) for _ in range(ROUNDS)], strict=True)
    cells, medians, compiling = [name], [], []
    for rounds in (ours, theirs):
        speeds, compile_seconds = zip(*rounds, strict=True)
        medians.append(statistics.median(speeds))
        digits = 0 if medians[-1] > 100 else 1
        cells.append(f"{medians[-1]:,.{digits}f} ({min(speeds):,.{digits}f} to {max(speeds):,.{digits}f})")
        compiling.append(f"{statistics.median(compile_seconds):.1f}")
    # Keras's speed varies up to twofold between processes, so it is also credited with its fastest one.
    fastest = max(searched, *(speed for speed, _ in theirs))
    cells += [f"{medians[0] / medians[1]:.2f}x", f"{medians[0] / fastest:.2f}x"]
    cells += [", ".join(map(str, settings.values())), ", ".join(compiling)]
    return f"| {' | '.join(cells)} |"


def print_table(names):
    rows = [table_row(name) for name in names]
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("tensorflow", "keras"))
    print(f"{os.cpu_count()} cores, {platform.machine()}, {versions}; medians and ranges of {ROUNDS} rounds\n")
    print("| Workload | tfcore, steps/s | Keras, steps/s | Ratio | To its fastest | Its settings | Compile s |")
    print("|---|---|---|---|---|---|---|", *rows, sep="\n")


if __name__ == "__main__":
    print_table(sys.argv[1:] or WORKLOADS)
