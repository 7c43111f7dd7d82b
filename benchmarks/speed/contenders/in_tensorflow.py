"""A training loop written by hand, with a step or a whole epoch in each call of a `tf.function`."""

import time

import tensorflow as tf

from ..workloads import ADAM_EPSILON, MOMENTUM


class Net(tf.Module):
    def __init__(self, work):
        self.layers = [(tf.Variable(w), tf.Variable(b)) for w, b in work.layers()]

    def __call__(self, x):
        for w, b in self.layers[:-1]:
            if w.shape.rank == 4:
                x = tf.nn.relu(tf.nn.max_pool2d(tf.nn.bias_add(tf.nn.conv2d(x, w, 1, "SAME"), b), 2, 2, "VALID"))
            else:
                x = tf.nn.relu(tf.reshape(x, [-1, w.shape[0]]) @ w + b)
        w, b = self.layers[-1]
        return x @ w + b


def batches(work):
    """The first epoch's batches over and over, from memory, so that the pipeline hides nobody's own cost."""
    order = next(work.orders())
    cached = tf.data.Dataset.from_tensor_slices(tuple(part[order] for part in work.rows)).cache()
    cached.reduce(0, lambda count, _: count + 1)
    return without_autotuning(cached.repeat())


def without_autotuning(dataset):
    """Closing an iterator may wait for the tuner's thread to wake, which can take as long as the iterator has lived."""
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options)


def optimizer_for(work):
    if work.optimizer == "adam":
        return tf.keras.optimizers.Adam(work.rate, epsilon=ADAM_EPSILON)
    return tf.keras.optimizers.SGD(work.rate, MOMENTUM * (work.optimizer == "momentum"))


def trainer(work, rows, call, jit_compile):
    model, optimizer, orders = Net(work), optimizer_for(work), work.orders()
    inputs, labels = map(tf.constant, work.held_as(rows))
    total, right = tf.Variable(0.0), tf.Variable(0, dtype=tf.int64)
    optimizer.build(model.trainable_variables)

    @tf.function(jit_compile=jit_compile)
    def step(inputs, labels, batch):
        x, y = tf.gather(inputs, batch), tf.gather(labels, batch)
        x = tf.cast(x, tf.float32) * (1 / 255) if x.dtype == tf.uint8 else x
        with tf.GradientTape() as tape:
            logits = model(x)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        total.assign_add(loss)
        right.assign_add(tf.math.count_nonzero(tf.argmax(logits, 1) == y))

    def epoch(inputs, labels, order):
        for batch in order:
            step(inputs, labels, batch)

    epoch = tf.function(epoch, jit_compile=jit_compile) if call == "epoch" else epoch

    def train(epochs):
        started, losses = time.perf_counter(), []
        for _ in range(epochs):
            total.assign(0.0)
            epoch(inputs, labels, tf.constant(next(orders)) if call == "epoch" else tf.unstack(next(orders)))
            losses.append(float(total) / work.epoch_steps)
        return losses[0], time.perf_counter() - started

    return train
