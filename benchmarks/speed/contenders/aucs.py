"""The AUC of a million scores, which the two streaming metrics get in batches."""

import numpy as np

from . import repeating

BATCHES, BATCH_SIZE = 100, 10_000


def scores():
    random = np.random.default_rng(0)
    labels = random.integers(0, 2, (BATCHES, BATCH_SIZE))
    return labels, (random.normal(size=labels.shape) + 1.5 * labels - 0.75).astype("f")


def in_tfcore(work):
    import tensorflow as tf

    import tfcore

    metric, mask = tfcore.auc(), tf.ones([BATCH_SIZE], tf.bool)
    labels, logits = map(tf.constant, scores())
    zeros = tuple(map(tf.zeros_like, metric.sums(labels[0], logits[0], mask)))

    @tf.function(jit_compile=True)
    def totals(labels, logits):
        sums = zeros
        for at in tf.range(BATCHES):
            sums = tf.nest.map_structure(tf.add, sums, metric.sums(labels[at], logits[at], mask))
        return sums

    return repeating(lambda: metric.finish([part.numpy() for part in totals(labels, logits)])[""])


def in_keras(work, jit_compile):
    import keras
    import tensorflow as tf

    metric, (labels, logits) = keras.metrics.AUC(from_logits=True), map(tf.constant, scores())

    @tf.function(jit_compile=jit_compile)
    def result(labels, logits):
        metric.reset_state()
        for at in tf.range(BATCHES):
            metric.update_state(labels[at], logits[at])
        return metric.result()

    return repeating(lambda: result(labels, logits).numpy())


def in_sklearn(work):
    from sklearn.metrics import roc_auc_score

    labels, logits = (part.ravel() for part in scores())
    return repeating(lambda: roc_auc_score(labels, logits))
