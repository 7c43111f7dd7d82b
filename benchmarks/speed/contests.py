"""The contests: each one's workload, its contenders, and the settings that each may try."""

import dataclasses
import itertools
import os

from .workloads import STREAMED, UNTUNED, WORKLOADS, Workload


@dataclasses.dataclass(frozen=True)
class Contest:
    """One comparison of several libraries on the same work.

    Attributes:
      about: its description in the table of results.
      work: the net and the rows, if it has any.
      entries: by contender, a function in `contenders` as "module.name", and the settings to try.
      steps: the steps in one repeat of training. With 0, the result is given in seconds.
      is_cold: whether only the first repeat is timed, with building and compiling.
      metric: the name of the value on which the contenders must agree.
    """

    about: str
    work: Workload | None
    entries: dict[str, tuple[str, list[dict]]]
    steps: int = 0
    is_cold: bool = False
    metric: str = ""


def grid(**values):
    return [dict(zip(values, each, strict=True)) for each in itertools.product(*values.values())]


def training(work, names=None):
    feeds = ["dataset"] if work.is_streamed else ["arrays", "dataset"]
    lengths, threads = [work.epoch_steps // 10, work.epoch_steps], sorted({1, os.cpu_count()})
    keras = grid(feed=feeds, steps_per_execution=lengths, jit_compile=[False, True])
    rows = ["float32", "uint8"] if work.is_pixels else ["float32"]
    by_hand = grid(rows=rows, call=["step", "epoch"], jit_compile=[False, True])
    jax, ceiling = grid(unroll=[1, 4]), grid(burst=[1, 10, 50][: 3 if work.epoch_steps > 100 else 1])
    if work.kernels:  # XLA runs a convolution over ten times slower inside a loop.
        keras = [each | {"steps_per_execution": 1} if each["jit_compile"] else each for each in keras]
        by_hand = [each for each in by_hand if each["call"] == "step" or not each["jit_compile"]]
        jax = grid(unroll=[None])
    entries = {
        "tfcore": ("in_tfcore.trainer", grid()),
        "Keras, defaults": ("in_keras.trainer", grid()),
        "Keras, tuned": ("in_keras.trainer", keras),
        "tf.function loop": ("in_tensorflow.trainer", by_hand),
        "PyTorch": ("in_torch.trainer", grid(rows=rows, threads=threads)),
        "torch.compile": ("in_torch.trainer", grid(compiled=[True], rows=rows, threads=threads)),
        "JAX scan": ("in_jax.trainer", jax),
        "JAX, tuned by hand": ("in_jax.ceiling", ceiling),
    }
    return Contest(str(work), work, {name: entries[name] for name in names or entries}, work.epoch_steps, metric="loss")


def decorating(work, parts):
    """Returns a contest of tfcore against itself with `@tf.function` on those parts of the model."""
    entries = {"tfcore": ("in_tfcore.trainer", grid())}
    entries |= {f"tfcore, {part} under tf.function": ("in_tfcore.trainer", grid(decorated=[part])) for part in parts}
    return Contest(str(work), work, entries, work.epoch_steps, metric="loss")


def scoring(about, work, evaluates):
    sizes = grid(evaluates=[evaluates], batch_size=[500, 2000, 8000])
    peers = {"Keras, tuned": "in_keras", "PyTorch": "in_torch", "JAX": "in_jax"}
    entries = {"tfcore": ("in_tfcore.scorer", grid(evaluates=[evaluates]))}
    entries |= {name: (f"{module}.scorer", sizes) for name, module in peers.items()}
    return Contest(about, work, entries, metric="AUC" if evaluates else "deviation")


_CREDIT, _MLP = WORKLOADS["credit"], WORKLOADS["mlp"]
CONTESTS = {
    **{name: training(work) for name, work in WORKLOADS.items()},
    "sweep": Contest(
        "180 small nets, 5,000 steps each; Keras scaled from 5 nets",
        _CREDIT,
        {
            "tfcore": ("sweeps.in_tfcore", grid()),
            "Keras, tuned": ("sweeps.in_keras", grid()),
            "JAX scan": ("sweeps.in_jax", grid()),
        },
        is_cold=True,
    ),
    "mnist-98": Contest(
        "to 98%, with compilation",
        _MLP,
        {
            "tfcore": ("mnist.in_tfcore", grid()),
            "Keras, tuned": ("mnist.in_keras", grid(steps_per_execution=[67, 469], jit_compile=[False, True])),
            "PyTorch": ("mnist.in_torch", grid()),
            "JAX scan": ("mnist.in_jax", grid()),
        },
        is_cold=True,
        metric="accuracy",
    ),
    "evaluation": scoring(
        "credit's exact AUC on a million rows; the peers' from scikit-learn",
        dataclasses.replace(_CREDIT, epoch_steps=31_250),
        True,
    ),
    "prediction": scoring("mlp on 64,000 rows", _MLP, False),
    "auc": Contest(
        "a million scores; binned, but exact in scikit-learn",
        None,
        {
            "tfcore": ("aucs.in_tfcore", grid()),
            "Keras, tuned": ("aucs.in_keras", grid(jit_compile=[False, True])),
            "scikit-learn": ("aucs.in_sklearn", grid()),
        },
        metric="AUC",
    ),
    "credit-decorated": decorating(_CREDIT, ["model", "layer"]),
    "conv-decorated": decorating(WORKLOADS["conv"], ["model"]),
    **{name: training(work, ["tfcore", "Keras, tuned"]) for name, work in STREAMED.items()},
    **{name: training(work, ["tfcore", "Keras, tuned", "JAX scan"]) for name, work in UNTUNED.items()},
}
