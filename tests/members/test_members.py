"""A member trains as the same model would alone, whatever the others do."""

import numpy as np
import pytest
import tensorflow as tf
from helpers import Dropping, blobs, lines, train, weights

import tfcore
from tfcore import Member


class Own(tf.Module):
    """A user's model, with no member axis: its own layout, a built-in layer, and dropout."""

    def __init__(self):
        self.w, self.scale = tf.Variable(tf.random.normal([5, 6])), tf.Variable(0.5)
        self.last = [tfcore.Dense(6, 3)]

    def __call__(self, x, training, seed):
        x = tf.tanh(x @ self.w) * self.scale / sum(tf.norm(weight) for weight in self.trainable_variables) * 8
        return self.last[0](tf.nn.experimental.stateless_dropout(x, 0.2, seed) if training else x)


def mlp(*hidden, activation="relu"):
    return lambda: tfcore.MLP([5, *hidden, 3], activation)


def assert_same_weights(first, second):
    for one, other in zip(first.variables, second.variables, strict=True):
        np.testing.assert_allclose(one, other, atol=2e-5)


def test_each_member_matches_the_same_model_alone():
    inputs, labels = blobs()
    folds = np.c_[np.arange(203) % 2, np.linspace(0.5, 2, 203) * (np.arange(203) % 3 > 0)]
    members = [
        Member(7, 0.03, 0.0, None, mlp(2, activation="sigmoid")),
        Member(8, 0.02, 0.5, 17, mlp(7)),
        Member(9, 0.01, 0.1, None, mlp(12, 4, activation="tanh")),
        Member(1, 0.05, 0.1, 30, Own),
        Member(2, 0.02, 0.3, None, Own),
        Member(2, 0.02, 0.3, None, mlp()),
    ]
    stacked = tfcore.MemberTrainer(Own, tfcore.adam(tfcore.one_cycle(1.0), clip_norm=0.7), members)
    [scores] = train(stacked, (inputs, labels, folds), steps=40)
    held_out, outputs = stacked.evaluate((inputs, labels, folds == 0)), stacked.predict(inputs)
    assert (stacked.mode, len(stacked.model.blocks)) == ("xla", 4)
    for index, member in enumerate(members):
        optimizer = tfcore.adam(tfcore.one_cycle(member.learning_rate), weight_decay=member.weight_decay, clip_norm=0.7)
        alone = tfcore.Trainer(
            member.model, optimizer, seed=member.seed, mode="xla" if member.model is Own else "graph"
        )
        own = folds[:, index % 2] > 0
        [own_scores] = train(alone, (inputs[own], labels[own], folds[own, index % 2]), steps=member.steps or 40)
        assert_same_weights(stacked.member(index), alone.model)
        np.testing.assert_allclose(outputs[:, index], alone.predict(inputs), atol=1e-4)
        expected = alone.evaluate((inputs[~own], labels[~own]))
        for name in ("rows", "loss", "accuracy", "auc"):
            assert held_out[name][index] == pytest.approx(expected[name], abs=1e-3)
            assert member.steps or scores[name][index] == pytest.approx(own_scores[name], abs=1e-3)


class Table(tf.Module):
    def __init__(self, **options):
        self.rows, self.b = tf.Variable(tf.random.normal([4, 3]), **options), tf.Variable(tf.zeros(3))

    def __call__(self, ids):
        return tf.gather(self.rows, ids) + self.b.read_value() * self.rows[0]


def test_members_keep_their_own_constraints_and_frozen_variables():
    data, clip = (blobs()[1] + 1, blobs()[1]), lambda value: tf.clip_by_value(value, -0.1, 0.1)
    models = [lambda options=options: Table(**options) for options in [{}, {"constraint": clip}, {"trainable": False}]]
    stacked = tfcore.MemberTrainer(
        None, tfcore.sgd(0.5), [Member(0, model=model) for model in models], metrics={}, mode="graph"
    )
    train(stacked, data, steps=10)
    for index, model in enumerate(models):
        train(alone := tfcore.Trainer(model, tfcore.sgd(0.5), metrics={}, mode="graph"), data, steps=10)
        assert_same_weights(stacked.member(index), alone.model)


class Closed(tf.Module):
    def __init__(self):
        self.layer = tfcore.Dense(5, 3)
        self.forward = lambda x: self.layer(x)

    def __call__(self, x):
        return self.forward(x)


@pytest.mark.parametrize("mode", ["xla", "graph"])
def test_a_member_that_diverges_is_marked_and_disturbs_no_other(mode):
    def trained(rate):
        members = [Member(), Member(learning_rate=rate), Member()]
        trainer = tfcore.MemberTrainer(mlp(8), tfcore.momentum(0.05), members, metrics={}, mode=mode)
        return trainer, train(trainer, blobs(), steps=30)[-1]

    (calm, _), (wild, scores) = trained(0.01), trained(1e30)
    assert wild.diverged_members.tolist() == (~wild.active).tolist() == np.isnan(scores["loss"]).tolist() == [0, 1, 0]
    np.testing.assert_array_equal(wild.predict(blobs()[0])[:, ::2], calm.predict(blobs()[0])[:, ::2])


def test_a_stopped_member_stays_stopped_through_a_resume():
    def run(directory, steps):
        trainer = tfcore.MemberTrainer(mlp(4), tfcore.adam(0.01), 2, metrics={}, mode="graph")
        with tfcore.Run(directory, trainer) as kept:
            for scores in trainer.train(blobs(), batch_size=8, steps=steps, every=10):
                kept.record(train=scores)
                trainer.stop(np.array([False, scores.step == 10]))
        return trainer

    early = run("run", 10)
    assert_same_weights(run("run", 30).member(1), early.member(1))
    run("calm", 30)
    assert (weights("run"), lines("run")) == (weights("calm"), lines("calm"))
    assert lines("run")[-1]["train"].keys() >= {"loss/0", "loss/1"}


@pytest.mark.parametrize(
    ("model", "members", "columns", "cause"),
    [
        (Dropping, 2, 1, "cannot assign"),
        (Closed, 2, 1, "closure"),
        (mlp(4), 3, 2, "must divide"),
        (mlp(4), [], 1, "for each model"),
        (tfcore.MLP([5, 3]), 2, 1, "not a ready module"),
        (lambda: tfcore.MLP([4, 3]), 2, 1, "made for 4 inputs"),
    ],
)
def test_refusals(model, members, columns, cause):
    with pytest.raises(tfcore.InputError, match=cause):
        train(tfcore.MemberTrainer(model, tfcore.sgd(0.1), members), (*blobs(), np.ones((203, columns))), steps=1)
