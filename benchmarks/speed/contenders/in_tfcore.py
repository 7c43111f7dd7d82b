"""The real Trainer in a real Run, with its default metrics, logging and checkpoints."""

import tempfile
import time

import tensorflow as tf

import tfcore

from ..workloads import ADAM_EPSILON, MOMENTUM
from . import repeating
from .in_tensorflow import Net, batches


def model_for(work):
    if work.is_own or work.kernels:
        return Net(work)
    model = tfcore.MLP([*work.row_shape, *work.widths])
    for layer, (w, _) in zip(model.layers, work.layers(), strict=True):
        layer.w.assign(w.T)
    return model


def under_tf_function(model, part):
    """The same model, as if `__call__` had the decorator: that of the "model", or that of its last hidden "layer"."""
    module = model if part == "model" else model.layers[-2]
    module.__class__ = type("Decorated", (type(module),), {"__call__": tf.function(type(module).__call__)})
    return model


def trainer_for(work, metrics=None, decorated=None):
    optimizer = {
        "sgd": tfcore.sgd(work.rate),
        "momentum": tfcore.momentum(work.rate, MOMENTUM),
        "adam": tfcore.adam(work.rate, epsilon=ADAM_EPSILON),
    }[work.optimizer]
    encode = (lambda pixels: tf.cast(pixels, tf.float32) * (1 / 255)) if work.is_pixels else None
    model = under_tf_function(model_for(work), decorated) if decorated else model_for(work)
    return tfcore.Trainer(model, optimizer, encode=encode, metrics=metrics)


def trainer(work, bare_with=None, decorated=None):
    if bare_with is not None:
        return bare_loop(work, bare_with)
    own = trainer_for(work, decorated=decorated)
    data = batches(work) if work.is_streamed else tfcore.Rows(*work.rows)

    def train(epochs):
        steps, losses = own.step + epochs * work.epoch_steps, []
        with tempfile.TemporaryDirectory() as directory:
            with tfcore.Run(directory, own) as run:
                reports = own.train(data, batch_size=work.batch_size, steps=steps, every=None if own.step else steps)
                started = time.perf_counter()
                for scores in reports:
                    run.record(train=scores)
                    losses.append(scores["loss"])
            return losses[0], time.perf_counter() - started

    return train


def bare_loop(work, metrics):
    """Returns a `run` with no run directory, one report, and only the named metrics."""
    own, rows = trainer_for(work, {name: getattr(tfcore, name)() for name in metrics}), tfcore.Rows(*work.rows)

    def train(epochs):
        steps = own.step + epochs * work.epoch_steps
        reports = own.train(rows, batch_size=work.batch_size, steps=steps, every=steps)
        return repeating(lambda: next(reports)["loss"])(1)

    return train


def scorer(work, evaluates):
    own, rows = trainer_for(work), work.rows
    if evaluates:
        return repeating(lambda: own.evaluate(rows)["auc"])
    return repeating(lambda: own.predict(rows[0])[-1000:].std())
