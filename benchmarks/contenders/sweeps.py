"""The credit study in Keras and in JAX, on rows that tfcore has standardised. Each returns its seconds."""

import itertools
import time

import numpy as np

ACTIVATIONS, WIDTHS, DEPTHS, SEEDS = ("relu", "tanh", "sigmoid"), (2, 4, 8, 16, 32, 64), (1, 2), 5
STEPS, BATCH, RATE = 5000, 32, 0.1
GRID = list(itertools.product(ACTIVATIONS, WIDTHS, DEPTHS))
KERAS_SAMPLE = GRID[2::7]


def batches(rows, seed):
    epochs = np.tile(np.arange(rows), (STEPS * BATCH // rows + 1, 1))
    return np.random.default_rng(seed).permuted(epochs, axis=1).ravel()[: STEPS * BATCH]


def keras_study(train, validation):
    """Times a sample of the nets, after one that warms Keras up, and scales it to the whole study."""
    import keras

    def one(activation, width, depth):
        started = time.perf_counter()
        hidden = [keras.layers.Dense(width, activation) for _ in range(depth)]
        model = keras.Sequential([keras.Input([2]), *hidden, keras.layers.Dense(2)])
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.SGD(RATE), loss, jit_compile=True, steps_per_execution=1000)
        rows = batches(len(train[1]), 0)  # One long epoch, so that Keras pays nothing between epochs.
        model.fit(train[0][rows], train[1][rows], batch_size=BATCH, shuffle=False, verbose=0)
        model(validation[0])
        return time.perf_counter() - started

    one(*GRID[0])
    return np.mean([one(*net) for net in KERAS_SAMPLE]) * len(GRID) * SEEDS


def jax_study(train, validation):
    """One compiled program for each net: `scan` over the steps, `vmap` over the seeds."""
    import jax
    import jax.numpy as jnp

    started = time.perf_counter()
    inputs, labels, held_out = jnp.asarray(train[0]), jnp.asarray(train[1]), jnp.asarray(validation[0])
    orders = jnp.asarray([batches(len(labels), seed).reshape(STEPS, BATCH) for seed in range(SEEDS)])
    random = np.random.default_rng(0)

    def study(activation, width, depth):
        activate = getattr(jax.nn, activation)

        def logits(layers, x):
            for w, b in layers[:-1]:
                x = activate(x @ w + b)
            return x @ layers[-1][0] + layers[-1][1]

        def loss(layers, rows):
            return -jnp.take_along_axis(jax.nn.log_softmax(logits(layers, inputs[rows])), labels[rows, None], 1).mean()

        def step(layers, rows):
            return jax.tree.map(lambda value, slope: value - RATE * slope, layers, jax.grad(loss)(layers, rows)), None

        def fit(layers, order):
            return logits(jax.lax.scan(step, layers, order)[0], held_out)

        layers = [
            (random.uniform(-1, 1, (SEEDS, a, b)).astype("f") * (6 / (a + b)) ** 0.5, np.zeros((SEEDS, b), "f"))
            for a, b in itertools.pairwise([2, *[width] * depth, 2])
        ]
        return jax.jit(jax.vmap(fit))(layers, orders)

    # Left to run while the next one compiles.
    jax.block_until_ready([study(*net) for net in GRID])
    return time.perf_counter() - started
