"""The credit study's 180 nets: building, compiling, training, and scoring the validation rows."""

import dataclasses
import itertools
import tempfile
import time
from pathlib import Path

import numpy as np
from tfcore_trainers.startup import load_tensorflow

import tfcore

from . import repeating

ACTIVATIONS, WIDTHS, DEPTHS, SEEDS = ("relu", "tanh", "sigmoid"), (2, 4, 8, 16, 32, 64), (1, 2), 5
STEPS, BATCH, RATE = 5000, 32, 0.1
GRID = list(itertools.product(ACTIVATIONS, WIDTHS, DEPTHS))
KERAS_SAMPLE = GRID[2::7]


def credit_sweep(table, directory, scaling="standard", folds=None):
    recipe = dataclasses.replace(tfcore.TableRecipe.creditset(), steps=STEPS, scaling=scaling)
    return tfcore.Sweep(table, directory, tfcore.Grid(ACTIVATIONS, WIDTHS, DEPTHS, [RATE], SEEDS, folds), recipe)


def parts(work):
    """As many training and validation rows as the study has."""
    return ([part[span] for part in work.rows] for span in (slice(640), slice(640, 800)))


def in_tfcore(work):
    load_tensorflow(small_nets=True)  # As the command does.
    folder = tempfile.TemporaryDirectory()
    path = Path(folder.name, "rows.csv")
    np.savetxt(path, np.column_stack(work.rows)[:1000], "%g", ",", header="a,b,label", comments="")
    sweep = credit_sweep(tfcore.load_table(path, label="label", train_rows=800), Path(folder.name, "sweep"))

    def once():
        with folder, sweep:
            sweep.rank()
        return np.nan

    return repeating(once)


def batches(rows, seed):
    epochs = np.tile(np.arange(rows), (STEPS * BATCH // rows + 1, 1))
    return np.random.default_rng(seed).permuted(epochs, axis=1).ravel()[: STEPS * BATCH]


def in_keras(work):
    """Times a sample of the nets, after one that warms Keras up, and scales it to the whole study."""
    from .in_keras import keras  # As that module has set it up.

    train, validation = parts(work)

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
    return lambda repeats: (np.nan, np.mean([one(*net) for net in KERAS_SAMPLE]) * len(GRID) * SEEDS)


def in_jax(work):
    """One compiled program for each net: `scan` over the steps, `vmap` over the seeds."""
    import jax
    import jax.numpy as jnp

    train, validation = parts(work)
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

    def once():
        jax.block_until_ready([study(*net) for net in GRID])  # Each is left to run while the next one compiles.
        return np.nan

    return repeating(once)
