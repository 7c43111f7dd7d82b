"""What is done for speed alone must change no result."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from helpers import Passthrough, blobs, train
from scipy.special import softmax
from sklearn.metrics import confusion_matrix, roc_auc_score

import tfcore
from tfcore.data.sampler import Sampler
from tfcore.labels import argmax


@pytest.mark.parametrize(("members", "mode"), [(None, "xla"), (None, "graph"), (3, "xla")])
def test_each_steps_rows_are_counted_once_wherever_a_burst_is_cut(members, mode):
    logits, labels = blobs(features=3)
    weights = np.random.default_rng(1).integers(0, 3, len(labels)) > 0
    kind, more = (tfcore.MemberTrainer, [members]) if members else (tfcore.Trainer, [])
    trainer = kind(Passthrough, tfcore.sgd(0), *more, metrics={"counts": tfcore.confusion()}, mode=mode)
    start = 0
    for scores in train(trainer, (logits, labels, weights), steps=171, every=[37, 100]):
        for seed, counts in enumerate(np.reshape(scores["counts"], (-1, 3, 3))):
            rows = Sampler(len(labels), 16, seed).batches(start, scores.step - start).ravel()
            rows = rows[weights[rows] > 0]
            assert counts.tolist() == confusion_matrix(labels[rows], logits[rows].argmax(axis=1)).tolist()
        start = scores.step


@pytest.mark.parametrize("members", [None, 2])
def test_compiled_auc_of_many_classes_leaves_out_rows_without_weight(members):
    random = np.random.default_rng(0)
    labels, weights = np.arange(2048) % 40, random.integers(0, 2, 2048)
    logits = random.normal(size=(2048, 40)) + np.eye(40)[labels] * (4 * weights - 2)[:, None]
    kind, more = (tfcore.MemberTrainer, [members]) if members else (tfcore.Trainer, [])
    trainer = kind(Passthrough, tfcore.sgd(0), *more, mode="xla")
    [scores] = trainer.train((logits, labels, weights), batch_size=1024, steps=2)
    expected = roc_auc_score(labels[weights > 0], softmax(logits[weights > 0], axis=1), multi_class="ovr")
    np.testing.assert_allclose(scores["auc"], expected, atol=3e-4)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_first_of_equal_outputs_is_the_answer(classes):
    outputs = np.random.default_rng(0).choice([-np.inf, -1, 0, np.inf], (200, classes))
    assert argmax(tf.constant(outputs)).numpy().tolist() == outputs.argmax(axis=1).tolist()


class Masking(Passthrough):
    def __call__(self, x):
        return tf.boolean_mask(x, x[:, 0] < np.inf) * self.one


def test_outputs_whose_rows_the_graph_cannot_count_are_counted():
    logits, labels = blobs(rows=160, features=3)
    [scores] = train(tfcore.Trainer(Masking, tfcore.sgd(0)), (logits, labels), epochs=1)
    assert scores["accuracy"] == (logits.argmax(axis=1) == labels).mean()


@tf.custom_gradient
def reversed_gradient(x):
    return tf.identity(x), lambda upstream: -upstream


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function])
def test_members_keep_a_custom_gradient(wrap):
    reverse = wrap(reversed_gradient)

    class Reversing(Passthrough):
        def __call__(self, x):
            return reverse(x * self.one)

    trainer = tfcore.MemberTrainer(Reversing, tfcore.sgd(0.5), 2, loss=lambda labels, outputs: outputs, mode="graph")
    train(trainer, ([1.0], [0]), steps=2)
    assert [trainer.member(index).one.numpy() for index in range(2)] == [2, 2]


class Extreme(Passthrough):
    def __init__(self):
        super().__init__()
        self.huge, self.least = tf.Variable([3e38, 3e38]), tf.Variable(np.inf, trainable=False)


def test_weights_whose_sum_is_not_finite_have_not_diverged():
    [scores] = train(tfcore.Trainer(Extreme, tfcore.sgd(0.1), mode="graph"), blobs(features=3), steps=3)
    assert scores.step == 3


class Counting(Passthrough):
    def __init__(self):
        super().__init__()
        self.calls = tf.Variable(0.0, trainable=False)

    def __call__(self, x):
        before = self.calls.read_value()
        self.calls.assign(before + 1 + 0 * tf.reduce_sum(x @ tf.ones([1, 9000])))
        return 0 * x + before


def test_batches_that_change_the_model_are_scored_in_turn():
    outputs = tfcore.Trainer(Counting, tfcore.sgd(0)).predict(np.zeros((800, 1)), batch_size=8)
    assert outputs.ravel().tolist() == np.repeat(range(100), 8).tolist()


def test_a_thread_can_go_on_fetching_after_the_main_one_has_ended():
    program = """if True:
        import itertools, threading
        from tfcore.data.chunks import prefetch
        def fetch():
            threading.main_thread().join()
            print(*itertools.islice(prefetch(itertools.count()), 3))
        threading.Thread(target=fetch).start()
    """
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "0 1 2\n"
