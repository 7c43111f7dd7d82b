"""The same work in each library.

A contender is a function of the workload and its settings. It returns `run(repeats)`, which does the work that many
times and returns `(value, seconds)`. The value is a metric of the first repeat, on which all contenders must agree. In
training, a repeat is an epoch, and the value is its mean loss.
"""

import time


def repeating(once):
    """Returns the `run` of a function that does the work once and returns its value."""

    def run(repeats):
        started = time.perf_counter()
        values = [once() for _ in range(repeats)]
        return float(values[0]), time.perf_counter() - started

    return run


def scoring(work, logits_of, evaluates):
    """Returns a peer's `run` for evaluation or prediction. `logits_of` maps the stored inputs to a NumPy array."""
    from sklearn.metrics import roc_auc_score

    inputs, labels = work.rows

    def evaluate():
        logits = logits_of(inputs)
        return roc_auc_score(labels, logits[:, 1] - logits[:, 0])

    return repeating(evaluate if evaluates else lambda: logits_of(inputs)[-1000:].std())
