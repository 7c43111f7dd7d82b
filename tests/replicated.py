"""One piece of training that is hard to split, for any strategy. As a program, it is a cluster's worker."""

import json
import os
import signal
import sys

import numpy as np
import tensorflow as tf
from helpers import blobs

import tfcore

X, Y = blobs()
WEIGHTS = np.random.default_rng(1).choice([0, 0.5, 3], len(Y)).astype(np.float32)
# Batches of 25 do not halve, and the last has 3 rows.
BATCH, STEPS = 25, 12


class Tracking(tf.Module):
    def __init__(self):
        self.w, self.b = tf.Variable(np.linspace(-1, 1, 15, dtype="f").reshape(5, 3)), tf.Variable(tf.zeros(3))
        self.centre = tf.Variable(tf.zeros(5), False)
        self.calls = tf.Variable(0, False, dtype=tf.int64)
        self.rows = tf.Variable(0, False, dtype=tf.int64, aggregation=tf.VariableAggregation.SUM)
        self.least = tf.Variable([1e9, np.inf, -0.1], False)
        self.frozen = tf.Variable(tf.fill([5], 0.1), False)

    def __call__(self, x, training):
        logits = (x - self.centre + self.frozen) @ self.w + self.b
        if training:
            self.centre.assign(0.9 * self.centre + 0.1 * tf.reduce_mean(x, 0))
            self.least.assign(tf.minimum(self.least, 1.5))
            self.calls.assign_add(1)
            self.rows.assign_add(x.shape[0])
        return logits


def make_trainer(**options):
    metrics = {"confusion": tfcore.confusion(), "auc": tfcore.auc()}
    return tfcore.Trainer(Tracking, tfcore.momentum(0.1, weight_decay=0.1, clip_norm=1.0), metrics=metrics, **options)


def outcome(trainer):
    [trained] = trainer.train(tf.data.Dataset.from_tensor_slices((X, Y, WEIGHTS)).batch(BATCH), steps=STEPS)
    scores = {"train": trained, "test": trainer.evaluate((X, Y, WEIGHTS))}
    figures = {f"{group}/{name}": own[name] for group, own in scores.items() for name in ("loss", "rows", "confusion")}
    return figures | {name: value for name, value in trainer.state().items() if name.startswith("model/")}


def expected():
    """The same in NumPy."""
    w, b, centre = np.linspace(-1, 1, 15).reshape(5, 3), np.zeros(3), np.zeros(5)
    velocities, seen = [0, 0], []

    def forward(rows):
        x = X[rows] - centre + np.float32(0.1)
        shares = np.exp(x @ w + b)
        shares /= shares.sum(1, keepdims=True)
        return x, shares, (-np.log(shares[np.arange(len(x)), Y[rows]]), shares.argmax(1), Y[rows], WEIGHTS[rows])

    def figures(group, losses, answers, labels, weights):
        confusion = np.bincount(labels * 3 + answers, weights, minlength=9).reshape(3, 3)
        own = {"loss": losses @ weights / weights.sum(), "rows": (weights > 0).sum(), "confusion": confusion}
        return {f"{group}/{name}": value for name, value in own.items()}

    for step in range(STEPS):
        rows = slice(step % 9 * BATCH, (step % 9 + 1) * BATCH)
        x, shares, scored = forward(rows)
        slopes = (shares - np.eye(3)[Y[rows]]) * WEIGHTS[rows, None] / len(x)
        gradients = [x.T @ slopes, slopes.sum(0)]
        scale = 1 / max(1, np.sqrt(sum(np.square(gradient).sum() for gradient in gradients)))
        velocities = [0.9 * velocity + scale * own for velocity, own in zip(velocities, gradients, strict=True)]
        w, b = w - 0.1 * (velocities[0] + 0.1 * w), b - 0.1 * velocities[1]
        centre = 0.9 * centre + 0.1 * X[rows].mean(0)
        seen.append(scored)
    trained = list(map(np.concatenate, zip(*seen, strict=True)))
    state = {"w": w, "b": b, "centre": centre, "calls": STEPS, "rows": len(trained[0]), "frozen": np.full(5, 0.1)}
    state["least"] = [1.5, 1.5, -0.1]
    scores = figures("train", *trained) | figures("test", *forward(slice(None))[2])
    return scores | {f"model/{name}": value for name, value in state.items()}


def assert_as_expected(found):
    assert found.keys() == expected().keys()
    for name, value in expected().items():
        is_count = np.asarray(value).dtype.kind == "i"
        np.testing.assert_allclose(found[name], value, rtol=0, atol=0 if is_count else 2e-6, err_msg=name)


class KilledRun(tfcore.Run):
    def around_call(self, step, steps):
        if step >= 6:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().around_call(step, steps)


if __name__ == "__main__":
    trainer = make_trainer(strategy=tfcore.strategy(), mode="graph")
    try:
        with (KilledRun if "die" in sys.argv else tfcore.Run)("run", trainer, checkpoint_every=3) as run:
            found = outcome(trainer) | {"resumed_from": run.resumed_from}
    except tfcore.WorkerLost as error:
        sys.exit(str(error))
    json.dump({name: np.asarray(value).tolist() for name, value in found.items()}, sys.stdout)
