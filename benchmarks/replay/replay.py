"""The JAX half of the replay check: `python -m benchmarks replay FOLDER`, after `replay_export`.

It needs only JAX and NumPy. It runs tfcore's compiled loops on JAX's default device, compares their results with
TensorFlow's, and times them beside a `lax.scan` of the same training.
"""

import itertools
import json
import statistics
import sys
import time
from pathlib import Path

import jax
import jax.extend.backend
import jax.numpy as jnp
import numpy as np

jax.config.update("jax_enable_x64", True)  # Counts are int64.
jax.config.update("jax_default_matmul_precision", "highest")  # As in the exported loops.

ROUNDS, TOLERANCE = 5, 1e-3
# A score on the edge of a histogram's bin, or a near tie, may fall the other way after another device's rounding.
MAX_MOVED = 0.01


def load(folder, name):
    with np.load(folder / f"{name}.npz") as arrays:
        inputs, outputs = ([arrays[key] for key in arrays if key.startswith(kind)] for kind in ("inputs", "outputs"))
    backend, text = jax.extend.backend.get_backend(), (folder / f"{name}.mlir").read_text()
    program = backend.compile_and_load(text, jax.devices()[:1], jax.extend.backend.get_compile_options(1, 1))
    return program, inputs, outputs


def differences(found, expected):
    """The largest relative error of the floats, and the largest share of any count that moved."""
    errors, moved = [0.0], [0.0]
    for ours, theirs in zip(map(np.asarray, found), expected, strict=True):
        if theirs.size and theirs.dtype.kind == "f":
            errors.append(abs(ours - theirs).max() / max(1e-6, abs(theirs).max()))
        elif theirs.size:
            moved.append(abs(ours - theirs).sum() / max(1, 2 * theirs.sum(dtype=float)))
    return np.max(errors), np.max(moved)


def scan_of(sizes, members, rate, momentum):
    """Returns the same training as a `lax.scan`, with loss and accuracy but no AUC."""

    def loss(layers, x, labels):
        x = x.astype(jnp.float32) / 255 if x.dtype == jnp.uint8 else x
        for w, b in layers[:-1]:
            x = jax.nn.relu(x @ w + b)
        logits = x @ layers[-1][0] + layers[-1][1]
        losses = -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1)
        return losses.mean(), (logits.argmax(1) == labels).sum()

    def train(layers, order, x, labels):
        def step(state, rows):
            layers, velocity = state
            metrics, gradients = jax.value_and_grad(loss, has_aux=True)(layers, x[rows], labels[rows])
            if momentum:
                gradients = velocity = jax.tree.map(lambda v, g: momentum * v + g, velocity, gradients)
            return (jax.tree.map(lambda w, g: w - rate * g, layers, gradients), velocity), metrics

        return jax.lax.scan(step, (layers, jax.tree.map(jnp.zeros_like, layers)), order)

    random, lead = np.random.default_rng(0), (members,) * (members > 1)
    layers = [
        (jnp.asarray(random.normal(0, m**-0.5, (*lead, m, n)), jnp.float32), jnp.zeros((*lead, n), jnp.float32))
        for m, n in itertools.pairwise(sizes)
    ]
    run = jax.jit(jax.vmap(train, (0, 1, None, None)) if lead else train)
    return lambda order, x, labels: run(layers, order.reshape(len(order), *lead, -1), x, labels)


def seconds(function, make_arguments):
    arguments = jax.block_until_ready(make_arguments())
    started = time.perf_counter()
    jax.block_until_ready(function(*arguments))
    return time.perf_counter() - started


def check(folder, name, work):
    program, inputs, expected = load(folder, name)
    # The program may overwrite its inputs, so each call gets copies.
    error, moved = differences(program.execute([jnp.array(value) for value in inputs]), expected)
    steps = len(inputs[0])
    inputs[1] = np.array([steps, steps])
    contenders = [
        (lambda *values: program.execute(list(values)), lambda: [jnp.array(value) for value in inputs]),
        (scan_of(**work), lambda: [jnp.array(inputs[at]) for at in (0, 2, 3)]),
    ]
    turns = [[seconds(*contender) for contender in contenders] for _ in range(1 + ROUNDS)][1:]
    ours, theirs = (steps / statistics.median(own) for own in zip(*turns, strict=True))
    passed = error <= TOLERANCE and moved <= MAX_MOVED
    speeds = f"{ours:,.0f} | {theirs:,.0f} | {ours / theirs:.2f}x"
    print(f"| {name} | {'passed' if passed else 'FAILED'} | {error:.0e} | {moved:.2%} | {speeds} |", flush=True)
    return passed


def main():
    folder = Path(sys.argv[1])
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}; medians of {ROUNDS} turns\n")
    print(
        "| Loop | Check | Error | Counts moved | Replayed, steps/s | `lax.scan`, steps/s | Ratio |\n" + "|---" * 7 + "|"
    )
    results = [check(folder, name, work) for name, work in json.loads((folder / "loops.json").read_text()).items()]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
