"""tfcore's time with its extras taken out one by one: `.venv/bin/python -m benchmarks parts CONTEST ...`."""

import os
import sys

import numpy as np

from .compare import ENVIRONMENT, ROUNDS, one_round

PARTS = ("Reports, logs and checkpoints", "AUC", "Accuracy", "The rest")
SETTINGS = ({}, {"bare_with": ["accuracy", "auc"]}, {"bare_with": ["accuracy"]}, {"bare_with": []})


def shares(name):
    seconds = np.array([trial["seconds"] for trial in one_round(name, [("tfcore", each) for each in SETTINGS])])
    return -np.diff(seconds, append=0) / seconds[0]


if __name__ == "__main__":
    os.environ.update(ENVIRONMENT)
    print("| Work |", " | ".join(PARTS), "|\n" + "|---" * 5 + "|")
    for name in sys.argv[1:]:
        medians = np.median([shares(name) for _ in range(ROUNDS)], axis=0)
        print(f"| {name} |", *(f"{share:z.0%} |" for share in medians), flush=True)
