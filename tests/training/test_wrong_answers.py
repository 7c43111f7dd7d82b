"""Data, models and losses that TensorFlow alone would turn into wrong figures."""

import numpy as np
import pytest
import tensorflow as tf
from helpers import Decorated, Net, Passthrough, blobs, sgd_trainer, train, two_cpus
from scipy.special import softmax
from sklearn import metrics as sk

import tfcore

X, Y = blobs()
CROSS_ENTROPY = tfcore.softmax_cross_entropy()


def wrapped(labels, outputs):
    return 2 * CROSS_ENTROPY(labels, outputs)


@pytest.mark.parametrize(
    ("finish", "options"),
    [
        (tf.nn.softmax, {}),
        (tf.nn.softmax, {"loss": tf.function(wrapped)}),
        (lambda z: tf.exp(z) / tf.reduce_sum(tf.exp(z), 1, keepdims=True), {}),
        (lambda z: tf.clip_by_value(1 / (1 + tf.exp(-z[:, :1])), 0.01, 0.99), {}),
        (lambda z: tf.sigmoid(z[:, 0]), {"loss": tfcore.squared_error(), "metrics": {"a": tfcore.accuracy()}}),
    ],
)
def test_probabilities_are_refused_wherever_logits_are_needed(finish, options):
    with pytest.raises(tfcore.InputError, match="takes logits"):
        sgd_trainer(lambda: Decorated(lambda net, x: finish(net.logits(x))), **options).evaluate((X, Y % 2))


@pytest.mark.parametrize(
    "finish", [tf.nn.log_softmax, tf.exp, lambda z: z * tf.sigmoid(z), lambda z: z + tf.sigmoid(z)]
)
def test_logits_made_with_the_same_ops_are_taken(finish):
    assert sgd_trainer(lambda: Net(lambda net, x: finish(net.logits(x)))).evaluate((X, Y))["loss"] > 0


def squares(labels, outputs):
    return tf.reduce_mean(tf.square(tf.sigmoid(outputs[:, :1]) - 2 * labels), axis=1)


@pytest.mark.parametrize(
    "options",
    [
        {"loss": squares},
        {"loss": tf.function(squares)},
        {"metrics": {"own": squares}},
        {"metrics": {"own": tfcore.Metric(lambda _, z, counted: tf.reduce_sum(tf.where(counted, z[:, :1], 0)), float)}},
    ],
)
def test_a_column_is_not_broadcast_against_a_vector(options):
    with pytest.raises(tfcore.InputError, match="every row with every other"):
        train(sgd_trainer(**options), (X, Y.astype(np.float32)), steps=1)


class Crossed(tf.Module):
    def __init__(self, wrap=lambda lookup: lookup):
        self.table = tf.Variable(tf.zeros([6, 3]))
        self.wrap = wrap

    def __call__(self, x):
        return self.wrap(lambda: tf.gather(self.table, x[:, 0] + x[:, 1]))()


@pytest.mark.parametrize(
    ("wrap", "source"),
    [
        (lambda lookup: lookup, "arrays"),
        (tf.function, "arrays"),
        (lambda lookup: lambda: tf.cond(tf.constant(1) > 0, lookup, lookup), "arrays"),
        (lambda lookup: lookup, "dataset"),
        (lambda lookup: lookup, "members"),
    ],
)
def test_a_computed_id_out_of_range_is_refused_before_any_step(wrap, source):
    ids = np.array([[0, 5], [5, 0]] * 5000)
    ids[9876] = 4
    data = ids, np.zeros(len(ids), int)
    if source == "members":
        trainer = tfcore.MemberTrainer(Crossed, tfcore.sgd(0.1), 2, metrics={}, mode="xla")
    else:
        trainer = sgd_trainer(lambda: Crossed(wrap), mode="xla")
    with pytest.raises(tfcore.InputError, match=r"= 8 is not in \[0, 6\)"):
        train(trainer, tf.data.Dataset.from_tensor_slices(data) if source == "dataset" else data, epochs=1)
    assert trainer.step == 0


@pytest.mark.parametrize(
    ("loss", "cause"),
    [
        (wrapped, "Row 77 of the labels holds 3"),
        (tf.function(wrapped), "Row 77 of the labels holds 3"),
        (lambda labels, outputs: wrapped(2 - labels, outputs), "Row 77 of the labels holds -1"),
    ],
)
def test_a_wrapped_cross_entropy_checks_the_labels_that_it_gets(loss, cause):
    trainer, labels = sgd_trainer(loss=loss), np.where(np.arange(len(Y)) == 77, 3, Y)
    for use in (trainer.evaluate, lambda data: train(trainer, data, steps=1)):
        with pytest.raises(tfcore.InputError, match=cause):
            use((X, labels))
    assert trainer.evaluate((X, labels, labels < 3))["rows"] == len(Y) - 1


@pytest.mark.parametrize(("marker", "is_streamed"), [(-100, False), (np.nan, False), (np.nan, True)])
def test_any_label_is_taken_on_a_row_of_weight_zero(marker, is_streamed):
    def loss(labels, outputs):
        return tf.nn.sparse_softmax_cross_entropy_with_logits(tf.cast(labels, tf.int64), outputs)

    def outcome(labels):
        trainer, data = sgd_trainer(loss=loss, metrics={"auc": tfcore.auc()}), (X, labels, known * 1.0)
        data = tf.data.Dataset.from_tensor_slices(data) if is_streamed else data
        [scores] = train(trainer, data, steps=5)
        return scores["loss"], scores["auc"], trainer.evaluate(data)["auc"], trainer.predict(X).tolist()

    known = np.arange(len(Y)) > 40
    assert outcome(np.where(known, Y, marker)) == outcome(Y)


@pytest.mark.parametrize("members", [(), (2,)])
def test_the_users_own_metrics_follow_the_example_weights(members):
    weights = np.random.default_rng(1).choice([0, 0.5, 3], (len(Y), *members))
    metrics = {
        "mean": lambda labels, outputs: labels,
        "weight": tfcore.Metric(lambda labels, outputs, counted, weights: tf.reduce_sum(weights), float),
        "count": tfcore.Metric(lambda labels, outputs, counted: tf.math.count_nonzero(counted), int),
        "auc": tfcore.auc(),
    }
    kind, logits, columns = tfcore.MemberTrainer if members else tfcore.Trainer, X[:, :3], np.atleast_2d(weights.T)
    trainer = kind(Passthrough, tfcore.sgd(0), *members, metrics=metrics)
    found, shares = trainer.evaluate((logits, Y, weights)), softmax(logits.astype(float), axis=1)
    np.testing.assert_allclose(found["mean"], [np.average(Y, weights=own) for own in columns], rtol=1e-6)
    np.testing.assert_allclose([found["weight"], found["count"]], [weights.sum(0), (weights > 0).sum(0)])
    aucs = [
        sk.roc_auc_score(Y[own > 0], shares[own > 0], sample_weight=own[own > 0], multi_class="ovr") for own in columns
    ]
    np.testing.assert_allclose(found["auc"], aucs, rtol=1e-9)
    assert np.all(trainer.evaluate((logits, Y))["weight"] == len(Y))


def normalised(net, x):
    return net.logits((x - tf.reduce_mean(x, axis=0)) / tf.math.reduce_std(x, axis=0))


@pytest.mark.parametrize("options", [dict, lambda: {"strategy": two_cpus()}, lambda: {"mode": "eager"}])
def test_batch_statistics_see_all_the_rows_and_no_padding(options):
    x, y = blobs(rows=5000)
    trainer, order = sgd_trainer(lambda: Net(normalised), **options()), np.argsort(y)
    expected = normalised(trainer.model, tf.constant(x)).numpy()
    np.testing.assert_allclose(trainer.predict(x[order]), expected[order], atol=1e-4)
    assert trainer.evaluate((x[order], y[order]))["loss"] == pytest.approx(sk.log_loss(y, softmax(expected, 1)), 1e-4)
    last = normalised(trainer.model, tf.constant(x[4000:]))
    np.testing.assert_allclose(trainer.predict(x, batch_size=4000)[4000:], last, atol=1e-4)


def test_a_pairwise_loss_sees_no_padding_and_is_refused_where_it_cannot_see_every_row():
    def rank(labels, outputs):
        return tf.reduce_sum(tf.cast(outputs[:, None] > outputs, tf.float32), axis=1)

    trainer, rows = sgd_trainer(Passthrough, loss=rank), np.arange(20_000.0)
    assert trainer.evaluate((rows[:101], rows[:101]))["loss"] == 50
    with pytest.raises(tfcore.InputError, match="20,000 rows are too many"):
        trainer.evaluate((rows, rows))
    with pytest.raises(tfcore.InputError, match="a dataset's order"):
        trainer.evaluate(tf.data.Dataset.from_tensor_slices((rows, rows)))


def test_auc_ranks_classes_that_are_ruled_out_with_minus_infinity():
    allowed = (np.random.default_rng(1).random((len(Y), 3)) < 0.5) | (Y[:, None] == np.arange(3))

    def masked(net, x):
        return tf.where(x["allowed"], net.logits(x["x"]), -np.inf)

    trainer, inputs = sgd_trainer(lambda: Net(masked), 0, metrics=None, mode="xla"), {"x": X, "allowed": allowed}
    expected = sk.roc_auc_score(Y, softmax(trainer.predict(inputs).astype(float), axis=1), multi_class="ovr")
    [streamed] = train(trainer, (inputs, Y), batch_size=len(Y), steps=1)
    assert trainer.evaluate((inputs, Y))["auc"] == pytest.approx(expected, abs=1e-9)
    assert streamed["auc"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("outputs", [1, 2, 3])
def test_a_row_with_nan_outputs_is_wrong_and_has_no_answer(outputs):
    metrics = {"accuracy": tfcore.accuracy(), "confusion": tfcore.confusion()}
    trainer = sgd_trainer(lambda: Net(lambda net, x: net.logits(tf.math.log(x)), outputs), metrics=metrics)
    scores = trainer.evaluate((-1 - abs(X), Y % max(2, outputs)))
    assert (scores["accuracy"], scores["confusion"].sum()) == (0, 0)


def log_of_first(x):
    return x + 0 * tf.math.log(x[:, :1])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"encode": log_of_first}, "encode gives nan for row 150"),
        (
            {"model": Passthrough, "encode": lambda x: 1e30 * tf.minimum(x[:, 0], 0), "loss": tfcore.squared_error()},
            "row 150 overflow",
        ),
        ({"model": lambda: Net(lambda net, x: net.logits(log_of_first(x)))}, "the model gives nan for row 150"),
        ({"loss": lambda labels, z: z[:, 0] / tf.cast(labels, tf.float32)}, "the loss function gives -?inf"),
        ({"loss": lambda labels, z: tf.sqrt(0 * z[:, 0]), "accumulate": 2}, "the gradient of first/b"),
        ({"model": lambda: Net(lambda net, x: net.logits(log_of_first(x))), "strategy": two_cpus}, "the model gives"),
    ],
)
def test_divergence_that_training_did_not_cause_names_the_real_cause(options, cause):
    x = abs(X) + 1
    x[150, 0] = -1
    options = options | ({"strategy": two_cpus()} if "strategy" in options else {})
    with pytest.raises(tfcore.Diverged, match=cause) as error:
        train(sgd_trainer(**options), (x, Y), steps=20)
    assert "learning rate" not in str(error.value)
