"""Training against a NumPy implementation with hand-derived gradients."""

import numpy as np
import pytest
from helpers import Passthrough, blobs, train

import tfcore
from tfcore.data.sampler import Sampler

STEPS, BATCH = 25, 16


def gradients(parameters, x, labels, row_weights, smoothing, divisor):
    w1, b1, w2, b2 = parameters
    hidden = np.tanh(x @ w1.T + b1)
    logits = hidden @ w2.T + b2
    probabilities = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    at_logits = (probabilities - np.eye(3)[labels] * (1 - smoothing) - smoothing / 3) * row_weights[:, None] / divisor
    at_hidden = at_logits @ w2 * (1 - hidden**2)
    return [at_hidden.T @ x, at_hidden.sum(0), at_logits.T @ hidden, at_logits.sum(0)]


def direction(name, gradient, slots, step):
    if name == "momentum":
        slots[0] = 0.9 * slots[0] + gradient
        return slots[0]
    if name == "adam":
        slots[:] = 0.9 * slots[0] + 0.1 * gradient, 0.999 * slots[1] + 0.001 * gradient**2
        return slots[0] / (1 - 0.9**step) / (np.sqrt(slots[1] / (1 - 0.999**step)) + 1e-8)
    return gradient


def parameters_of(model):
    return [v.numpy().astype(np.float64) for layer in model.layers for v in (layer.w, layer.b)]


@pytest.mark.parametrize("name", ["sgd", "momentum", "adam"])
@pytest.mark.parametrize(("mode", "extras"), [("xla", False), ("xla", True), ("graph", True), ("eager", False)])
def test_weights_match_numpy(name, mode, extras):
    x, labels = blobs()
    row_weights = np.random.default_rng(1).uniform(0, 2, len(x)) if extras else np.ones(len(x))
    decay, clip, smoothing = (0.1, 12.0, 0.2) if extras else (0.0, None, 0.0)
    rate = (lambda step, steps: 0.01 * (1 - step / steps)) if extras else 0.05
    trainer = tfcore.Trainer(
        lambda: tfcore.MLP([5, 7, 3], "tanh"),
        getattr(tfcore, name)(rate, weight_decay=decay, clip_norm=clip),
        loss=tfcore.softmax_cross_entropy(smoothing),
        reduction="sum" if extras else "mean",
        seed=3,
        mode=mode,
    )
    parameters = parameters_of(trainer.model)
    slots, norms = [[0, 0] for _ in parameters], []
    for step, rows in enumerate(Sampler(len(x), BATCH, seed=3).batches(0, STEPS)):
        found = gradients(parameters, x[rows], labels[rows], row_weights[rows], smoothing, 1 if extras else BATCH)
        norms.append(np.sqrt(sum((gradient**2).sum() for gradient in found)))
        for parameter, gradient, own in zip(parameters, found, slots, strict=True):
            move = direction(name, gradient * min(1, (clip or np.inf) / norms[-1]), own, step + 1)
            parameter -= (rate(step, STEPS) if extras else rate) * (move + decay * parameter * (parameter.ndim > 1))

    *_, last = train(trainer, (x, labels, row_weights) if extras else (x, labels), steps=STEPS, every=10)

    assert not extras or min(norms) < clip < max(norms)
    assert trainer.mode == mode
    assert last["gradient_norm"] == pytest.approx(norms[-1], rel=1e-4)
    for found, expected in zip(parameters_of(trainer.model), parameters, strict=True):
        np.testing.assert_allclose(found, expected, atol=5e-6)


def test_a_weighted_mean_divides_by_the_batch_size():
    trainer = tfcore.Trainer(Passthrough, tfcore.sgd(0.1), loss=lambda labels, outputs: outputs, mode="eager")
    train(trainer, ([1.0, 2.0], [0, 0], [3.0, 5.0]), batch_size=2, steps=1)
    assert trainer.model.one.numpy() == pytest.approx(1 - 0.1 * (3 + 10) / 2)


def stepped(step, steps):
    return 1.0 if step < 3 else 0.25


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (tfcore.one_cycle(2.0, warmup=0.2), lambda step: np.interp(step + 0.5, [0, 2, 10], [0, 2, 0])),
        (tfcore.cosine_decay(2.0), lambda step: 1 + np.cos(np.pi * (step + 0.5) / 10)),
        (tfcore.exponential_decay(2, 0.5, every=4), lambda step: 2 * 0.5 ** (step / 4)),
        (stepped, lambda step: np.where(step < 3, 1, 0.25)),
    ],
)
def test_schedules(schedule, expected):
    trainer = tfcore.Trainer(Passthrough, tfcore.sgd(schedule), mode="graph")
    reports = train(trainer, ([0.5, -1.0], [1, 0]), steps=10, every=1)
    np.testing.assert_allclose([s["learning_rate"] for s in reports], expected(np.arange(10)), rtol=1e-4)


@pytest.mark.parametrize(
    "make",
    [
        lambda: tfcore.sgd(-1),
        lambda: tfcore.sgd(float("nan")),
        lambda: tfcore.sgd(0.1, clip_norm=0),
        lambda: tfcore.momentum(0.1, 1.0),
        lambda: tfcore.one_cycle(0.1, warmup=1),
        lambda: tfcore.softmax_cross_entropy(1.5),
        lambda: tfcore.MLP([3, 2], "gelu"),
    ],
)
def test_settings_out_of_range_are_refused(make):
    with pytest.raises(tfcore.InputError, match="must be"):
        make()
