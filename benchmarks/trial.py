"""One contender in this process. `trial.py CONTEST ENTRY` prints its best settings; given those too, it times it."""

import importlib
import json
import resource
import statistics
import sys
import time

from contests import CONTESTS

# tfcore alone has costs for each run, its logs and checkpoints, so its run is of a more usual length.
OWN_SECONDS, PEER_SECONDS, SEARCH_SECONDS, SEARCH_ROUNDS = 5, 2, 0.2, 3


def repeats_for(run, seconds):
    return max(1, round(seconds / run(1)[1]))


def best_settings(contest, contender, choices):
    """They take turns, so that a slow moment of the machine's favours none."""
    runs = [contender(contest.work, **settings) for settings in choices]
    for run in runs:
        run(1)
    repeats = [1 if contest.is_cold else repeats_for(run, SEARCH_SECONDS) for run in runs]
    turns = [[run(count)[1] / count for run, count in zip(runs, repeats, strict=True)] for _ in range(SEARCH_ROUNDS)]
    medians = [statistics.median(own) for own in zip(*turns, strict=True)]
    return choices[medians.index(min(medians))]


def timed(contest, contender, settings, duration):
    run = contender(contest.work, **settings)
    started = time.perf_counter()
    figure, seconds = run(1)
    first = time.perf_counter() - started
    if not contest.is_cold:
        some = repeats_for(run, 0.3)  # The fixed costs of a single time would make the estimate too high.
        repeats = max(1, round(duration * some / run(some)[1]))
        seconds = run(repeats)[1] / repeats
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"seconds": seconds, "startup": max(0, first - seconds), "figure": figure, "megabytes": megabytes}


def main(name, entry, settings=None):
    contest = CONTESTS[name]
    path, choices = contest.entries[entry]
    module, function = path.split(".")
    contender = getattr(importlib.import_module(f"contenders.{module}"), function)
    if settings is None:
        return best_settings(contest, contender, choices)
    return timed(contest, contender, json.loads(settings), OWN_SECONDS if entry == "tfcore" else PEER_SECONDS)


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
