"""Losses and metrics against scikit-learn and SciPy, streamed and in evaluations."""

import numpy as np
import pytest
import tensorflow as tf
from helpers import Passthrough, train
from scipy.special import expit, log_softmax, softmax
from sklearn import metrics as sk

import tfcore
from tfcore.training import evaluation

MILLION = 1_000_000


def frozen(**options):
    return tfcore.Trainer(Passthrough, tfcore.sgd(0.0), **options)


def streamed(trainer, data, batch_size):
    return train(trainer, data, batch_size=batch_size, epochs=1, every=10**9)[0]


def scores_of(kind):
    random = np.random.default_rng(5)
    labels = random.random(MILLION) < (0.001 if kind.startswith("rare") else 0.5)
    z = random.normal(size=MILLION) + 1.5 * labels
    scores = {
        "rare": z - 7,
        "huge": (z - 0.75) * 1e4,
        "vast": (z - 0.75) * 1e25,
        "ties": z.round(),
        "band": z / 100 - 3,
    }
    return scores.get(kind, z).astype(np.float32), labels


@pytest.fixture(scope="module")
def binary_trainer():
    return frozen()


@pytest.mark.parametrize("kind", ["balanced", "rare", "rare near 0", "huge", "vast", "ties", "band"])
def test_auc_of_a_million_scores(kind, binary_trainer):
    scores, labels = scores_of(kind)
    true = sk.roc_auc_score(labels, scores)
    stream = train(binary_trainer, (scores, labels), batch_size=10_000, steps=binary_trainer.step + 100)[0]
    assert stream["rows"] == MILLION
    assert abs(stream["auc"] - true) <= stream["auc_bound"] + 1e-12
    if kind != "band":
        assert stream["auc"] == pytest.approx(true, abs=1e-4)
    else:
        assert f"auc {stream['auc']:.4f} +-{stream['auc_bound']:.4f}" in str(stream)
    exact = binary_trainer.evaluate((scores, labels), batch_size=50_000)
    assert (exact["auc"], exact["auc_bound"]) == (pytest.approx(true, abs=1e-12), 0)
    assert "+-" not in str(exact)


@pytest.mark.parametrize("seed", range(8))
def test_every_figure_matches_scikit_learn(seed):
    random = np.random.default_rng(seed)
    width, batch_size = [1, 2, 3, 10][seed % 4], int(random.integers(30, 300))
    rows, classes = batch_size * 3, max(2, width)
    labels = random.integers(0, classes, rows)
    logits = (random.normal(size=(rows, classes)) + np.eye(classes)[labels]).astype(np.float32)[:, -width:]
    row_weights = random.choice([0, 0.5, 3], rows).astype(bool if seed % 3 == 0 else float)
    wide = np.c_[np.zeros(rows), logits] if width == 1 else logits.astype(np.float64)
    probabilities, counted = softmax(wide, axis=1), row_weights > 0
    truths, answers, own = labels[counted], wide.argmax(1)[counted], row_weights[counted]
    true_auc = sk.roc_auc_score(
        truths, probabilities[counted, 1 if classes == 2 else slice(None)], multi_class="ovr", sample_weight=own
    )
    given = np.eye(width)[labels] if seed > 4 else labels.astype(["float64", "uint8", "int32"][seed % 3])
    trainer = frozen(metrics={"accuracy": tfcore.accuracy(), "auc": tfcore.auc(), "confusion": tfcore.confusion()})

    data = (logits, given, row_weights)
    for found in (streamed(trainer, data, batch_size), trainer.evaluate(data, batch_size=int(random.integers(1, 99)))):
        assert found["rows"] == counted.sum()
        assert found["loss"] == pytest.approx(sk.log_loss(labels, probabilities, sample_weight=row_weights), rel=1e-5)
        assert found["accuracy"] == sk.accuracy_score(truths, answers, sample_weight=own)
        assert (found["confusion"] == sk.confusion_matrix(truths, answers, sample_weight=own)).all()
        assert abs(found["auc"] - true_auc) <= found["auc_bound"] + 1e-12
        assert found["confusion"].dtype == (np.int64 if row_weights.dtype == bool else np.float64)
    assert found["auc_bound"] == 0


@pytest.mark.parametrize("scale", [1, 1000])
def test_one_against_the_rest_keeps_its_order_when_probabilities_saturate(scale):
    random = np.random.default_rng(0)
    labels = random.integers(0, 10, 100_000)
    logits = ((random.normal(size=(100_000, 10)) + 2 * np.eye(10)[labels]) * scale).astype(np.float32)
    wide = logits.astype(np.float64)
    odds = [wide[:, k] - np.logaddexp.reduce(np.delete(wide, k, axis=1), axis=1) for k in range(10)]
    expected = [sk.roc_auc_score(labels == k, odds[k]) for k in range(10)]
    trainer = frozen()
    np.testing.assert_allclose(trainer.evaluate((logits, labels))["auc_per_class"], expected, atol=1e-9)
    stream = streamed(trainer, (logits, labels), 1000)
    assert abs(stream["auc"] - np.mean(expected)) < min(stream["auc_bound"], 1e-3)


def test_equal_rows_tie_exactly():
    logits = np.tile(np.float32([0.3, -1.7, 0.9]), (1001, 1))
    assert frozen().evaluate((logits, np.arange(1001) % 3))["auc"] == 0.5


def test_probabilities_are_declared_not_guessed():
    scores, labels = (array[:5000] for array in scores_of("balanced"))
    probabilities = np.r_[0, 1, expit(scores[2:])].astype(np.float32)
    told = {"auc": tfcore.auc(from_logits=False), "accuracy": tfcore.accuracy(from_logits=False)}
    trainer = frozen(loss=tfcore.squared_error(), metrics=told)
    true = sk.roc_auc_score(labels, probabilities)
    assert streamed(trainer, (probabilities, labels), 500)["auc"] == pytest.approx(true, abs=1e-4)
    found = trainer.evaluate((probabilities, labels))
    assert found["auc"] == pytest.approx(true, abs=1e-12)
    assert found["accuracy"] == np.mean((probabilities > 0.5) == labels)


def test_one_class_is_undefined_and_an_absent_class_is_left_out():
    trainer, data = frozen(), ([0.1, 0.7, -2.0, 0.3], [1, 1, 1, 1])
    for found in (trainer.evaluate(data), streamed(trainer, data, 4)):
        assert np.isnan(found["auc"])
        assert "auc undefined" in str(found)
    found = frozen().evaluate((np.eye(3)[[0, 1, 1]], [0, 1, 1]))
    np.testing.assert_array_equal(found["auc_per_class"], [1, 1, np.nan])
    assert found["auc"] == 1


def test_scores_that_are_nan_have_no_auc(monkeypatch):
    trainer = frozen(encode=tf.math.log)
    assert np.isnan(trainer.evaluate(([1.0, -1.0, 3.0], [0, 1, 1]))["auc"])
    monkeypatch.setattr(evaluation, "_MAX_KEPT_OUTPUTS", 0)
    assert np.isnan(trainer.evaluate(([1.0, -1.0, 3.0], [0, 1, 1]))["auc"])


def test_an_evaluation_too_large_to_keep_streams_with_a_bound(monkeypatch):
    monkeypatch.setattr(evaluation, "_MAX_KEPT_OUTPUTS", 1000)
    scores, labels = (array[:100_001] for array in scores_of("balanced"))
    found = frozen().evaluate((scores, labels))
    assert found["rows"] == 100_001
    assert abs(found["auc"] - sk.roc_auc_score(labels, scores)) < 1e-5 < found["auc_bound"]


def test_counts_stay_exact_past_two_to_the_24():
    rows = 2**16 + 1
    labels = np.arange(rows) == 0
    trainer = frozen(metrics={"accuracy": tfcore.accuracy(), "confusion": tfcore.confusion(), "auc": tfcore.auc()})
    [found] = train(trainer, (np.full(rows, -1.0), labels), batch_size=rows, steps=259, every=259)
    assert found["rows"] == 259 * rows > 2**24
    assert found["confusion"].tolist() == [[259 * (rows - 1), 0], [259, 0]]
    assert (found["accuracy"], found["auc"]) == ((rows - 1) / rows, 0.5)


def test_label_smoothing_and_masked_classes():
    logits, labels = np.random.default_rng(0).normal(size=(50, 4)) * 30, np.arange(50) % 3
    targets = np.eye(4)[labels] * 0.8 + 0.05
    found = frozen(loss=tfcore.softmax_cross_entropy(0.2)).evaluate((logits, labels))
    assert found["loss"] == pytest.approx(-(targets * log_softmax(logits, axis=1)).sum(1).mean(), rel=1e-5)
    found = frozen(encode=lambda x: x + np.array([0, 0, 0, -np.inf])).evaluate((logits, labels))
    assert found["loss"] == pytest.approx(-log_softmax(logits[:, :3], axis=1)[np.arange(50), labels].mean(), rel=1e-5)


def test_several_sigmoids_get_no_argmax_metrics():
    logits, labels = np.float32([[2, -1], [0.5, 3]]), np.array([[1, 1], [0, 0]])
    found = frozen(loss=tfcore.sigmoid_cross_entropy()).evaluate((logits, labels))
    assert dict(found) == {"rows": 2, "loss": pytest.approx(sk.log_loss(labels.ravel(), expit(logits).ravel()))}
