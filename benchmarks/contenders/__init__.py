"""The same work in each library.

A contender is a function of the workload and its settings. It returns `run(repeats)`, which does the work that many
times, and gives a figure of the first time that all must agree on, and the seconds taken. In training, one time is an
epoch, and the figure is its mean loss.
"""

import time


def repeating(once):
    """The `run` of a function that does the work once and returns the figure."""

    def run(repeats):
        started = time.perf_counter()
        figures = [once() for _ in range(repeats)]
        return float(figures[0]), time.perf_counter() - started

    return run


def scoring(work, logits_of, evaluates):
    """For a library with no exact AUC of its own. `logits_of` goes from the stored inputs to a NumPy array."""
    from sklearn.metrics import roc_auc_score

    inputs, labels = work.rows

    def evaluate():
        logits = logits_of(inputs)
        return roc_auc_score(labels, logits[:, 1] - logits[:, 0])

    return repeating(evaluate if evaluates else lambda: logits_of(inputs)[-1000:].std())
