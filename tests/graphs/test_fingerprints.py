"""Digests of traced code: they decide whether a run resumes, and whether an XLA executable is shared."""

import gc
import weakref

import numpy as np
import pytest
import tensorflow as tf
from helpers import ROOT, Net, Passthrough, blobs, sgd_trainer, train

import tfcore
from tfcore.backends import xla
from tfcore.graphs import fingerprint

X, Y = blobs()


def built_in_code():
    def wrapped(loss):
        return lambda labels, outputs: loss(labels, outputs)

    table = tfcore.load_table(ROOT / "tests" / "stored" / "loans.csv", "default")
    images, shares = tfcore.load_images(), np.full((len(Y), 3), 1 / 3)
    yield tfcore.ImageRecipe().trainer(images), tfcore.Rows(*images.train)
    for job in (tfcore.EnsembleJob(table, "run"), tfcore.TableJob(table, "run", tfcore.TableRecipe())):
        yield job.trainer, job.rows["train"]
    yield tfcore.MemberTrainer(Net, tfcore.sgd(0.1), 2), tfcore.Rows(X, Y)
    for loss in (tfcore.softmax_cross_entropy(0.1), tfcore.sigmoid_cross_entropy(), tfcore.squared_error()):
        yield sgd_trainer(loss=wrapped(loss)), tfcore.Rows(X, shares)


@pytest.mark.skipif(not tf.__version__.startswith("2.22."), reason="the digests are of TensorFlow 2.22's ops")
def test_tfcores_own_layers_and_losses_keep_their_digests_within_a_version():
    """If this fails, stored runs would be refused as edited: raise `fingerprint.VERSION`, and renew the values."""
    found = []
    for trainer, rows in built_in_code():
        trainer.evaluate(rows.sample(3))
        digests = trainer.code_digests(rows.layout)
        found.append(f"{''.join(digest[:4] for digest in digests.values())} {sum(trainer.initial_moments):.1f}")
    assert (fingerprint.VERSION, found) == (
        2,
        [
            "9d6ae3b0e3b0 283.8",
            "db08e3b0e3b0 384.7",
            "967ce3b0e3b0 28.4",
            "403ce3b0e3b0 24.5",
            "07a09379e3b0 12.4",
            "07a038c3e3b0 12.4",
            "07a0d1f1e3b0 12.4",
        ],
    )


def test_equal_loops_share_an_executable_and_keep_no_trainer_alive():
    def trained(seed, mode="xla"):
        trainer = sgd_trainer(rate=0.0123, seed=seed, mode=mode)
        train(trainer, (X, Y), steps=5)
        return trainer

    first = trained(0)
    count, weights = len(xla._FUNCTION_NAMES), weakref.ref(first.model.first.w)
    del first
    gc.collect()
    assert weights() is None
    np.testing.assert_allclose(trained(1).predict(X), trained(1, "graph").predict(X), atol=1e-5)
    assert len(xla._FUNCTION_NAMES) == count


def test_loops_that_differ_only_in_the_order_of_their_ops_share_nothing():
    class Ordered(Passthrough):
        def __init__(self):
            super().__init__()
            self.count = tf.Variable(0.0, False)

        def __call__(self, x):
            before = self.count.read_value() if reads_first else None
            self.count.assign_add(1, read_value=False)
            return x * self.one + (before if reads_first else self.count.read_value())

    for reads_first in (False, True):
        trainer = sgd_trainer(Ordered, 0, loss=lambda labels, outputs: outputs, mode="xla")
        assert train(trainer, ([0.0], [0]), steps=1)[0]["loss"] == 1 - reads_first
