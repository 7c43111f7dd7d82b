"""From MNIST in memory to a test accuracy of 98%, by one recipe: building, compiling, training and evaluating."""

import math
import os

import numpy as np

import tfcore
from tfcore.data.sampler import Sampler

from ..workloads import MOMENTUM
from . import repeating

EPOCHS, PEAK_RATE, WARMUP, SMOOTHING = 3, 0.4, 0.1, 0.1


def loaded(work):
    images = tfcore.load_images(os.environ.get("MNIST") or "mnist")
    train, test = ((x.reshape(len(x), -1), y) for x, y in (images.train, images.test))
    return train, test, math.ceil(len(train[1]) / work.batch_size)


def rate_at(step, steps, minimum):
    done = (step + 0.5) / steps
    return PEAK_RATE * minimum(done / WARMUP, (1 - done) / (1 - WARMUP))


def reached(accuracy):
    if accuracy < 0.98:
        raise SystemExit(f"The accuracy is only {accuracy:.4f}.")
    return accuracy


def in_tfcore(work):
    import tensorflow as tf

    train, test, epoch_steps = loaded(work)
    make = tfcore.Trainer  # Imports it before the clock starts.

    def once():
        trainer = make(
            lambda: tfcore.MLP([*work.row_shape, *work.widths]),
            tfcore.momentum(tfcore.one_cycle(PEAK_RATE, WARMUP), MOMENTUM),
            loss=tfcore.softmax_cross_entropy(SMOOTHING),
            encode=lambda pixels: tf.cast(pixels, tf.float32) * (1 / 255),
        )
        for scores in trainer.train(train, batch_size=work.batch_size, steps=EPOCHS * epoch_steps):
            dict(scores)
        return reached(trainer.evaluate(test)["accuracy"])

    return repeating(once)


def in_keras(work, steps_per_execution, jit_compile):
    import keras
    import tensorflow as tf

    from .in_keras import model_for

    train, test, epoch_steps = loaded(work)

    class OneCycle(keras.optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            return rate_at(tf.cast(step, tf.float32), EPOCHS * epoch_steps, tf.minimum)

    def once():
        keras.utils.set_random_seed(0)
        model = model_for(work, takes_bytes=True)
        loss = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=SMOOTHING)
        options = {"steps_per_execution": steps_per_execution, "jit_compile": jit_compile}
        model.compile(keras.optimizers.SGD(OneCycle(), MOMENTUM), loss, metrics=["accuracy"], **options)
        model.fit(train[0], keras.utils.to_categorical(train[1]).astype("f"), work.batch_size, EPOCHS, verbose=0)
        return reached((model(test[0]).numpy().argmax(axis=1) == test[1]).mean())

    return repeating(once)


def in_torch(work):
    import torch

    from .in_torch import model_for, optimizer_for, scaled

    train, test, epoch_steps = loaded(work)
    steps = EPOCHS * epoch_steps
    optimizer_for(work, model_for(work))  # The first one imports much of PyTorch.

    def once():
        model, inputs, labels = model_for(work), torch.tensor(train[0]), torch.tensor(train[1], dtype=torch.int64)
        optimizer = optimizer_for(work, model)
        for step, batch in enumerate(torch.from_numpy(Sampler(len(labels), work.batch_size, 0).batches(0, steps))):
            optimizer.param_groups[0]["lr"] = rate_at(step, steps, min)
            optimizer.zero_grad()
            logits = model(scaled(inputs.index_select(0, batch)))
            torch.nn.functional.cross_entropy(logits, labels[batch], label_smoothing=SMOOTHING).backward()
            optimizer.step()
        return reached(np.mean(model(scaled(torch.tensor(test[0]))).argmax(1).numpy() == test[1]))

    return repeating(once)


def in_jax(work):
    import jax
    import optax

    from .in_jax import logits_of, scaled

    train, test, epoch_steps = loaded(work)
    steps = EPOCHS * epoch_steps
    optimizer = optax.sgd(lambda step: rate_at(step, steps, jax.numpy.minimum), MOMENTUM)

    def loss(layers, x, labels):
        targets = optax.smooth_labels(jax.nn.one_hot(labels, work.widths[-1]), SMOOTHING)
        return optax.softmax_cross_entropy(logits_of(layers, scaled(x)), targets).mean()

    @jax.jit
    def fit_and_predict(layers, order, inputs, labels, test_inputs):
        def step(state, batch):
            updates, slots = optimizer.update(jax.grad(loss)(state[0], inputs[batch], labels[batch]), state[1])
            return (optax.apply_updates(state[0], updates), slots), None

        (layers, _), _ = jax.lax.scan(step, (layers, optimizer.init(layers)), order)
        return logits_of(layers, scaled(test_inputs)).argmax(1)

    def once():
        order = Sampler(len(train[1]), work.batch_size, 0).batches(0, steps)
        return reached(np.mean(np.asarray(fit_and_predict(work.layers(), order, *train, test[0])) == test[1]))

    return repeating(once)
