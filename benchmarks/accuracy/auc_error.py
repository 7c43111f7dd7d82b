"""How far the streamed AUC is from scikit-learn's on a million scores: `python -m benchmarks auc_error`."""

import numpy as np
import tensorflow as tf
from sklearn.metrics import roc_auc_score

import tfcore

ROWS = 1_000_000
# The share of positives, and the logits as a function of a normal score.
CASES = {
    "Balanced": (0.5, lambda z: z),
    "0.1% positive, logits near -7": (0.001, lambda z: z - 7),
    "Logits around +-10,000": (0.5, lambda z: (z - 0.75) * 1e4),
    "Whole numbers, so mostly ties": (0.5, np.round),
    "A narrow band, -3 +- 0.01": (0.5, lambda z: z / 100 - 3),
}


class Scorer(tf.Module):
    def __init__(self):
        self.one = tf.Variable(1.0)

    def __call__(self, scores):
        return scores * self.one


print("| Scores | Error | Bound | Error of an evaluation |\n|---|---|---|---|")
for name, (share, logits) in CASES.items():
    random = np.random.default_rng(0)
    labels = random.random(ROWS) < share
    scores = logits(random.normal(size=ROWS) + 1.5 * labels).astype(np.float32)
    true, trainer = roc_auc_score(labels, scores), tfcore.Trainer(Scorer, tfcore.sgd(0))
    [streamed] = trainer.train((scores, labels), batch_size=10_000, epochs=1)
    exact = trainer.evaluate((scores, labels))["auc"]
    print(f"| {name} | {abs(streamed['auc'] - true):.0e} | {streamed['auc_bound']:.0e} | {abs(exact - true):.0e} |")
