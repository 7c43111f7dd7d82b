"""The credit study's 180 nets in tfcore, JAX and Keras: `python benchmarks/study.py CREDITSET_CSV`.

Each contender runs in fresh processes, in turns. The clock covers building, compiling, training and scoring the
validation rows, but not imports or reading the file.
"""

import dataclasses
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
import study_peers as peers
from tfcore_trainers.startup import load_tensorflow

import tfcore
from tfcore.tables.presets import PRESETS

TURNS = 3


def credit_sweep(path, directory, scaling="standard", folds=None):
    recipe = dataclasses.replace(tfcore.TableRecipe.creditset(), steps=peers.STEPS, scaling=scaling)
    grid = tfcore.Grid(peers.ACTIVATIONS, peers.WIDTHS, peers.DEPTHS, [peers.RATE], peers.SEEDS, folds)
    return tfcore.Sweep(tfcore.load_table(path, **PRESETS["creditset"]), directory, grid, recipe)


def seconds_of(contender, path):
    if contender == "tfcore":
        load_tensorflow(small_nets=True)
        with tempfile.TemporaryDirectory() as directory, credit_sweep(path, directory) as sweep:
            started = time.perf_counter()
            sweep.rank()
            return time.perf_counter() - started
    parts = tfcore.load_table(path, **PRESETS["creditset"]).train.split(0.2)
    train, validation = (np.c_[part.cells.numbers("age"), part.cells.numbers("LTI")] for part in parts)
    inputs = [((rows - train.mean(axis=0)) / train.std(axis=0)).astype("f") for rows in (train, validation)]
    return getattr(peers, f"{contender}_study")(*zip(inputs, (part.labels for part in parts), strict=True))


def compare(path):
    times = {name: [] for name in ("tfcore", "jax", "keras")}
    for _ in range(TURNS):
        for name, own in times.items():
            result = subprocess.run([sys.executable, __file__, path, name], capture_output=True, check=True)
            own.append(float(result.stdout))
    print("| Contender | Seconds | Range | Times tfcore's |\n|---|---|---|---|")
    for name, own in times.items():
        ratio = statistics.median(own) / statistics.median(times["tfcore"])
        print(f"| {name} | {statistics.median(own):.1f} | {min(own):.1f} to {max(own):.1f} | {ratio:.1f} |")


if __name__ == "__main__":
    print(seconds_of(sys.argv[2], sys.argv[1])) if len(sys.argv) > 2 else compare(sys.argv[1])
