"""Which variables train, what the user's functions are told, and how their state is merged over parts of a batch."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import Net, Passthrough, blobs, sgd_trainer, train, two_cpus, weights

import tfcore

X, Y = blobs()


def with_keras(**options):
    model = Net(lambda net, x: net.last(net.layer(x)))
    model.layer = keras.layers.Dense(8, **options)
    model.layer.build((None, 5))
    return model


@pytest.mark.parametrize("accumulate", [1, 3])
def test_a_keras_layers_regularizer_and_constraint_are_applied(accumulate):
    def kernels(**options):
        trainer = sgd_trainer(lambda: with_keras(**options), accumulate=accumulate)
        before = trainer.model.layer.get_weights()[0]
        train(trainer, (X, Y), steps=1)
        return before, trainer.model.layer.get_weights()[0]

    before, plain = kernels()
    _, after = kernels(kernel_regularizer=keras.regularizers.L2(2.0), kernel_constraint=keras.constraints.NonNeg())
    assert (plain != before).all()
    np.testing.assert_allclose(after, np.maximum(0, plain - 0.1 * 2 * 2.0 * before), atol=1e-6)


def test_a_keras_layer_freezes_thaws_and_is_saved():
    trainer = sgd_trainer(with_keras)
    layer, moved = trainer.model.layer, []
    for layer.trainable in (False, True):
        before = layer.get_weights()[0]
        train(trainer, (X, Y), steps=trainer.step + 1)
        moved.append((layer.get_weights()[0] != before).any())
    assert moved == [False, True]
    assert weights(trainer)["model/layer/0"] == layer.get_weights()[0].tobytes()


def test_keras_features_that_would_be_ignored_are_refused():
    with pytest.raises(tfcore.InputError, match="activity_regularizer"):
        train(sgd_trainer(with_keras(activity_regularizer="l2")), (X, Y), steps=1)
    with pytest.raises(tfcore.InputError, match="cannot hold Keras layers"):
        tfcore.MemberTrainer(with_keras, tfcore.sgd(0.1), 2)


class HeadOnly(Net):
    @property
    def trainable_variables(self):
        return self.last.trainable_variables


class Wrapping(tf.Module):
    def __init__(self):
        self.inner = HeadOnly()

    def __call__(self, x):
        return self.inner(x)


@pytest.mark.parametrize(("model", "members"), [(HeadOnly, ()), (Wrapping, ()), (HeadOnly, (2,))])
def test_variables_left_out_of_trainable_variables_neither_train_nor_decay(model, members):
    kind = tfcore.MemberTrainer if members else tfcore.Trainer
    trainer = kind(model, tfcore.sgd(0.1, weight_decay=0.1), *members, metrics={}, mode="graph")
    before = weights(trainer)
    train(trainer, (X, Y), steps=2)
    changed = [name.split("/")[-2] for name, value in weights(trainer).items() if value != before[name]]
    assert changed == ["last", "last"]


def test_the_model_the_encoding_and_the_loss_are_told_of_training():
    class Flagged(Passthrough):
        def __call__(self, x, train=False):
            return x * self.one + 1 * train

    options = {
        "encode": lambda x, is_training=False: x + 2 * is_training,
        "loss": lambda labels, outputs, training: outputs + 4 * training,
    }
    trainer = sgd_trainer(Flagged, 0, **options)
    assert (train(trainer, ([0.0], [0]), steps=1)[0]["loss"], trainer.evaluate(([0.0], [0]))["loss"]) == (7, 0)


def test_the_encoding_and_the_model_draw_different_numbers_at_each_step():
    seeds = []

    class Noting(Passthrough):
        def __call__(self, x, training, seed):
            return noted(x, training, seed) * self.one

    def noted(x, training, seed):
        if training and tf.executing_eagerly():
            seeds.append(tuple(seed.numpy() % 2**32))
        return x

    train(sgd_trainer(Noting, encode=noted, mode="eager"), blobs(features=3), steps=2)
    assert len(set(seeds)) == len(seeds) == 4


def test_a_flag_that_would_never_be_set_is_refused():
    class Deterministic(Net):
        def __call__(self, x, deterministic=True):
            return self.logits(x)

    with pytest.raises(tfcore.InputError, match="takes `deterministic`"):
        sgd_trainer(Deterministic)


class Tallying(Net):
    def __init__(self, masks):
        super().__init__()
        self.masks = masks
        self.rows, self.total, self.steps, self.mean = (tf.Variable(0.0, False) for _ in range(4))
        self.most, self.least = tf.Variable(-np.inf, False), tf.Variable(np.inf, False)
        self.positives, self.seen = tf.Variable(0, False, dtype=tf.int64), tf.Variable(False, False)
        self.histogram, self.gains, self.peak = (tf.Variable(own, False) for own in ([0.0, 0.0], 0.0, 100.0))

    @tf.function
    def __call__(self, x, training):
        if training:
            self.rows.assign_add(0.5 * x.shape[0])
            self.total.assign(self.total + tf.reduce_sum(x))
            self.steps.assign_add(1)
            self.gains.assign_add(
                tf.reduce_sum(tf.boolean_mask(x, x > 0)) if self.masks else tf.reduce_sum(tf.nn.relu(x))
            )
            self.peak.assign(tf.maximum(0.1 * self.peak, tf.reduce_max(x)))
            self.mean.assign_add(tf.reduce_sum(x) / tf.cast(tf.shape(x)[0], tf.float32))
            self.most.assign(tf.maximum(self.most, tf.reduce_max(x)))
            self.least.assign(tf.minimum(tf.reduce_min(x), self.least))
            self.positives.assign_add(tf.math.count_nonzero(x > 0))
            self.seen.assign(self.seen | tf.reduce_any(x == X[:20].max()))
            self.histogram.scatter_add(tf.IndexedSlices(tf.ones_like(x[:, 0]), tf.cast(x[:, 0] > 0, tf.int64)))
        return self.logits(x)


@pytest.mark.parametrize("options", [lambda: {"accumulate": 3, "mode": "xla"}, lambda: {"strategy": two_cpus()}])
def test_state_is_that_of_the_whole_batch_however_it_is_split(options):
    trainer, x = sgd_trainer(lambda: Tallying(masks="mode" not in options()), **options()), X[:20]
    train(trainer, (x, Y[:20]), batch_size=20, steps=2)
    expected = {"rows": 20, "total": 2 * x.sum(), "steps": 2, "mean": x.sum() / 10, "most": x.max(), "least": x.min()}
    expected |= {"positives": 2 * (x > 0).sum(), "seen": True, "histogram": 2 * np.bincount(x[:, 0] > 0)}
    expected |= {"gains": 2 * x[x > 0].sum(), "peak": x.max()}
    for name, value in expected.items():
        np.testing.assert_allclose(trainer.state()[f"model/{name}"], value, rtol=1e-5, err_msg=name)


def test_a_memory_of_rows_keeps_what_each_part_wrote_and_a_decayed_total_is_refused():
    def remembering(net, x):
        net.memory.scatter_update(tf.IndexedSlices(x[:, 1], tf.cast(x[:, 0], tf.int64)))
        return net.logits(x)

    def fading(net, x):
        net.memory.assign(0.9 * net.memory + tf.reduce_sum(x))
        return net.logits(x)

    def branching(net, x):
        tf.cond(x[0, 0] > 0, lambda: net.memory.assign_add(tf.fill([6], tf.reduce_sum(x))), lambda: tf.zeros(6))
        return net.logits(x)

    x, model = np.c_[np.arange(6), X[:6, 1:]], Net(remembering)
    model.memory = tf.Variable(tf.zeros(6), False)
    train(sgd_trainer(model, accumulate=3), (x, Y[:6]), batch_size=6, steps=1)
    assert model.memory.numpy().tolist() == X[:6, 1].tolist()
    for model.forward in (fading, branching):
        with pytest.raises(tfcore.InputError, match="model/memory depends on how many rows"):
            train(sgd_trainer(model, accumulate=3), (x, Y[:6]), steps=1)
