"""The TensorFlow half of the replay check: `python -m benchmarks replay_export FOLDER`.

It writes the real Trainer's compiled loops as StableHLO, each with its inputs and the outputs that TensorFlow got.
"""

import contextlib
import json
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

import tfcore

from ..speed.contenders.in_tfcore import model_for, trainer_for
from ..speed.workloads import MOMENTUM, WORKLOADS

ROWS, MEMBERS, CHECKED_STEPS = 4000, 30, 20


class Witness:
    """Stands where a Run would, to be shown the loop."""

    def before_training(self, source, steps, loop):
        self.source, self.loop = source, loop


def trainers():
    for name in ("softmax", "mlp"):
        yield name, WORKLOADS[name], 1, trainer_for(WORKLOADS[name])
    work = WORKLOADS["credit"]
    yield "sweep", work, MEMBERS, tfcore.MemberTrainer(lambda: model_for(work), tfcore.sgd(work.rate), MEMBERS)


def export(folder, name, work, members, trainer):
    trainer.checkpointer = witness = Witness()
    rows = tuple(part[:ROWS] for part in work.rows)
    with contextlib.closing(trainer.train(rows, batch_size=work.batch_size, steps=0)):
        loop, chunk = witness.loop, witness.source.chunk(0)
    arguments = loop.arguments(chunk, loop.step.initial_metrics, CHECKED_STEPS, CHECKED_STEPS)
    function = tf.function(loop.run_steps, jit_compile=True, autograph=False)
    concrete = function.get_concrete_function(*arguments)
    module = function.experimental_get_compiler_ir(*arguments)(stage="stablehlo")
    # TensorFlow leaves in one op that StableHLO lacks, and JAX rejects. A conversion to the same type is a copy too.
    (folder / f"{name}.mlir").write_text(module.replace("mhlo.copy", "stablehlo.convert"))

    # XLA takes the arguments that are not empty, then what was captured. It returns the results, then the variables.
    variables = {id(variable.handle): variable for variable in [*concrete.variables, *loop.step.variables.values()]}
    captured = [variables.get(id(tensor), tensor) for tensor in concrete.captured_inputs]
    inputs = [value.numpy() for value in [*arguments, *captured] if value.shape.num_elements()]
    results = [*function(*arguments), *(value for value in captured if isinstance(value, tf.Variable))]
    arrays = {f"inputs/{at}": value for at, value in enumerate(inputs)}
    arrays |= {f"outputs/{at}": value.numpy() for at, value in enumerate(results)}
    np.savez_compressed(folder / f"{name}.npz", **arrays)
    momentum = MOMENTUM if work.optimizer == "momentum" else 0.0
    return {"sizes": [*work.row_shape, *work.widths], "members": members, "rate": work.rate, "momentum": momentum}


def main():
    folder = Path(sys.argv[1])
    tf.config.experimental.enable_tensor_float_32_execution(False)  # As the commands do on a GPU or TPU.
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "loops.json").write_text(json.dumps({name: export(folder, name, *rest) for name, *rest in trainers()}))


if __name__ == "__main__":
    main()
