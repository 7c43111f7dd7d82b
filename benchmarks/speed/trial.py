"""The stages of one contender's process, as generators. The first stage, which is not timed, imports and builds."""

import importlib
import resource
import statistics
import time

from .contests import CONTESTS

# tfcore alone has costs for each run, its logs and checkpoints, so its run is of a more usual length.
OWN_SECONDS, PEER_SECONDS, SEARCH_SECONDS, SEARCH_ROUNDS = 5, 2, 0.2, 3
# A setting that takes this many times as long as another is not timed again.
MAX_SLOWDOWN = 2.5


def duration(entry):
    return OWN_SECONDS if entry.startswith("tfcore") else PEER_SECONDS


def build(name, entry, settings):
    module, function = CONTESTS[name].entries[entry][0].split(".")
    contender = getattr(importlib.import_module(f".contenders.{module}", __package__), function)
    return contender(CONTESTS[name].work, **settings)


def search(name, entry):
    """Yields the fastest settings last. They are timed in turns, so that a slow moment of the machine favours none."""
    choices = CONTESTS[name].entries[entry][1]
    runs = [build(name, entry, settings) for settings in choices]
    for run in runs:
        run(1)
    yield
    once = [run(1)[1] for run in runs]
    times = {at: [] for at, seconds in enumerate(once) if seconds < MAX_SLOWDOWN * min(once)}
    for _ in range(SEARCH_ROUNDS):
        for at, own in times.items():
            repeats = max(1, round(SEARCH_SECONDS / once[at]))
            own.append(runs[at](repeats)[1] / repeats)
    yield choices[min(times, key=lambda at: statistics.median(times[at]))]


def trial(name, entry, settings):
    """Builds, compiles and times one contender, and yields its measurements last."""
    run, is_cold = build(name, entry, settings), CONTESTS[name].is_cold
    yield
    started = time.perf_counter()
    value, seconds = run(1)
    first = time.perf_counter() - started
    if not is_cold:
        # The fixed costs of a single time would make the estimate too high.
        once = run(1)[1]
        some = round(duration(entry) / 4 / once)
        repeats = max(1, round(duration(entry) / (run(some)[1] / some if some > 1 else once)))
    yield
    if not is_cold:
        seconds = run(repeats)[1] / repeats
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    yield {"seconds": seconds, "startup": max(0, first - seconds), "figure": value, "megabytes": megabytes}
