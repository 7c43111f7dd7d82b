"""What people do to models, and slips that would otherwise give wrong figures in silence."""

import gc

import numpy as np
import pytest
import tensorflow as tf
from helpers import blobs, small_trainer, train

import tfcore

X, Y = blobs()


class Freezable(tf.Module):
    def __init__(self):
        self.body, self.head, self.frozen, self.calls = tfcore.Dense(5, 8, "tanh"), tfcore.Dense(8, 3), True, 0

    def __call__(self, x):
        self.calls += 1
        return self.head(tf.stop_gradient(self.body(x)) if self.frozen else self.body(x))


def test_a_frozen_layer_does_not_decay_and_thaws_when_told():
    trainer = small_trainer(Freezable, tfcore.momentum(0.1, weight_decay=0.1), mode="graph")
    start, calls = trainer.model.body.w.numpy(), []
    for scores in trainer.train((X, Y), batch_size=16, steps=40, every=10):
        assert (trainer.model.body.w.numpy() == start).all() == (scores.step <= 20)
        trainer.model.frozen = scores.step < 20
        calls.append(trainer.model.calls)
    assert calls[0] == calls[1] < calls[2] == calls[3]


def test_a_replaced_layer_is_the_one_that_is_scored_trained_and_saved():
    trainer = small_trainer(Freezable, mode="graph")
    train(trainer, (X, Y), steps=50)
    trainer.evaluate((X, Y))
    trainer.model.head = tfcore.Dense(8, 3)
    fresh = trainer.evaluate((X, Y))["accuracy"]
    assert fresh == np.mean(trainer.model(X).numpy().argmax(1) == Y)
    train(trainer, (X, Y), steps=300)
    assert np.mean(trainer.model(X).numpy().argmax(1) == Y) > max(fresh, 0.7)
    assert (trainer.state()["model/head/w"] == trainer.model.head.w.numpy()).all()


def test_is_training_is_set_and_constraints_hold():
    class Positive(tf.Module):
        def __init__(self):
            self.w = tf.Variable(tf.ones([5, 3]) / 9, constraint=tf.nn.relu)
            self.seen = tf.Variable(0.0, trainable=False)

        def __call__(self, x, is_training=False):
            self.seen.assign_add(float(is_training))
            return x @ self.w

    trainer = small_trainer(Positive, tfcore.sgd(0.5))
    train(trainer, (X, Y), steps=30)
    assert (trainer.model.seen.numpy(), trainer.model.w.numpy().min()) == (30, 0)


class Finished(tfcore.Dense):
    def __init__(self, outputs, finish):
        super().__init__(5, outputs)
        self.finish = finish

    def __call__(self, x):
        return self.finish(super().__call__(x))


@pytest.mark.parametrize(("outputs", "finish"), [(3, tf.nn.softmax), (1, lambda z: tf.sigmoid(z)[:, 0])])
def test_probabilities_are_not_taken_for_logits(outputs, finish):
    with pytest.raises(tfcore.InputError, match="takes logits"):
        small_trainer(lambda: Finished(outputs, finish)).evaluate((X, Y % 2))


def test_a_loss_that_broadcasts_is_refused_but_a_pairwise_one_is_not():
    def broadcasting(labels, outputs):
        return tf.reduce_mean((tf.cast(labels, tf.float32) - outputs) ** 2, axis=-1)

    def pairwise(labels, outputs):
        return tf.reduce_mean(tf.nn.relu(outputs - outputs[:, 0]) * tf.cast(labels[:, None] < labels, tf.float32), 1)

    with pytest.raises(tfcore.InputError, match="every row with every other"):
        train(small_trainer(lambda: tfcore.Dense(5, 1), loss=broadcasting), (X, Y), steps=1)
    assert train(small_trainer(lambda: tfcore.Dense(5, 1), loss=pairwise, mode="graph"), (X, Y), steps=1)


def test_an_id_out_of_range_is_found_in_a_column_of_floats():
    inputs = np.c_[np.arange(203) % 3, X[:, 1:] * 100]
    inputs[50, 0] = 3
    trainer = small_trainer(
        lambda: tfcore.Dense(3, 3), encode=lambda x: tf.gather(tf.eye(3), tf.cast(x[:, 0], "int64"))
    )
    with pytest.raises(tfcore.InputError, match="= 3 is not in"):
        train(trainer, (inputs, Y), steps=1)


def test_training_that_is_never_iterated_warns():
    with pytest.warns(RuntimeWarning, match="Nothing was trained"):
        small_trainer(mode="graph").train((X, Y), batch_size=16, steps=5)
        gc.collect()


@pytest.mark.parametrize("sizes", [(2, 20), (20, 3), (20, 300)])
def test_each_shape_of_dense_layer_has_the_gradients_of_a_matrix_product(sizes):
    layer, x = tfcore.Dense(*sizes), tf.constant(np.random.default_rng(0).normal(size=(7, sizes[0])), tf.float32)

    @tf.function(jit_compile=True)
    def gradients():
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_sum(layer(x) ** 2) / 2
        return tape.gradient(loss, [layer.w, x])

    outputs = x.numpy() @ layer.w.numpy().T
    for found, expected in zip(gradients(), [outputs.T @ x.numpy(), outputs @ layer.w.numpy()], strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-5)
