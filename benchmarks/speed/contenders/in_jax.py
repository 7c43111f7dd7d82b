"""JAX with Optax: `lax.scan` over an epoch of rows that stay on the device. It tracks loss and accuracy."""

import functools
import itertools
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ..workloads import ADAM_EPSILON, MOMENTUM
from . import scoring


def logits_of(layers, x, product=jnp.matmul):
    for w, b in layers[:-1]:
        if w.ndim == 4:
            x = jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")) + b
            x = jax.nn.relu(jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID"))
        else:
            x = jax.nn.relu(product(x.reshape(len(x), -1), w) + b)
    return product(x, layers[-1][0]) + layers[-1][1]


def optimizer_for(work):
    if work.optimizer == "adam":
        return optax.adam(work.rate, eps=ADAM_EPSILON)
    return optax.sgd(work.rate, MOMENTUM if work.optimizer == "momentum" else None)


def trainer(work, unroll):
    return scanning(work, unroll, work.held_as("float32")[0], work.layers(), logits_of)


def scanning(work, unroll, inputs, layers, logits_of, burst=1):
    """An `unroll` of None makes a call for each step. The rows of `burst` steps are gathered together."""
    optimizer, orders = optimizer_for(work), work.orders()
    layers, data = jax.device_put((layers, (inputs, work.rows[1])))
    state = layers, optimizer.init(layers)

    def loss_and_hits(layers, x, y):
        logits = logits_of(layers, x)
        return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean(), (logits.argmax(1) == y).sum()

    def step(state, batch):
        metrics, gradients = jax.value_and_grad(loss_and_hits, has_aux=True)(state[0], *batch)
        updates, slots = optimizer.update(gradients, state[1])
        return (optax.apply_updates(state[0], updates), slots), metrics

    def advance(data, state, rows):
        batch = data[0][rows], data[1][rows]
        return step(state, batch) if burst == 1 else jax.lax.scan(step, state, batch)

    def scan(data, state, order):
        order = order if burst == 1 else order.reshape(-1, burst, work.batch_size)
        return jax.lax.scan(functools.partial(advance, data), state, order, unroll=unroll)

    compiled = jax.jit(scan if unroll else advance, donate_argnums=1)

    def train(epochs):
        nonlocal state
        started, metrics = time.perf_counter(), []
        for order in itertools.islice(orders, epochs):
            for rows in [order] if unroll else order:
                state, own = compiled(data, state, rows)
                metrics.append(own)
        jax.block_until_ready(state)
        seconds = time.perf_counter() - started
        return float(np.mean([loss for loss, _ in metrics[: len(metrics) // epochs]])), seconds

    return train


def ceiling(work, burst):
    """Tuned by hand: rows as they are stored, `[out, in]` weights, rows fetched ahead, and faster small gradients."""

    @jax.custom_vjp
    def product(x, w):
        return x @ w.T

    def gradients(saved, upstream):
        x, w = saved
        places = np.arange(upstream.size).reshape(upstream.shape).T
        return upstream @ w, (upstream.ravel()[places] if upstream.size <= 2048 else upstream.T) @ x

    def from_stored(layers, x):
        return logits_of(layers, scaled(x), product)

    product.defvjp(lambda x, w: (x @ w.T, (x, w)), gradients)
    layers = [(w.T.copy() if w.ndim == 2 else w, b) for w, b in work.layers()]
    return scanning(work, None if work.kernels else 1, work.rows[0], layers, from_stored, burst)


def scorer(work, evaluates, batch_size):
    layers, forward = jax.device_put(work.layers()), jax.jit(lambda layers, x: logits_of(layers, scaled(x)))

    def all_logits(inputs):
        starts = range(0, len(inputs), batch_size)
        return np.concatenate([forward(layers, inputs[at : at + batch_size]) for at in starts])

    return scoring(work, all_logits, evaluates)


def scaled(x):
    return x.astype("f") * (1 / 255) if x.dtype == np.uint8 else x
