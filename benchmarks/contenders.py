"""Times one contender on one workload in this process, and prints the result as JSON."""

import json
import sys
import tempfile
import time

from workloads import EVERY

import tfcore


def time_tfcore(work):
    """The real Trainer in a real Run, with default metrics, logging and checkpoints, all inside the timing."""
    trainer, data = work.trainer(), work.dataset() if work.is_streamed else work.rows()
    with tempfile.TemporaryDirectory() as directory:
        with tfcore.Run(directory, trainer) as run:
            reports = trainer.train(data, batch_size=work.batch_size, steps=work.steps)
            started = time.perf_counter()
            for scores in reports:
                run.record(train=scores)
        return work.steps / (time.perf_counter() - started), trainer.compile_seconds


def time_keras(work, steps_per_execution, jit_compile, epochs):
    """`fit`, after an epoch that is not timed. It tracks accuracy but is spared AUC and logging."""
    import keras
    from keras import layers

    if work.hidden is None:
        body = [layers.Conv2D(16, 5, padding="same"), layers.MaxPool2D(), layers.ReLU()]
        body += [layers.Conv2D(32, 3, padding="same"), layers.MaxPool2D(), layers.ReLU()]
        body += [layers.Flatten(), layers.Dense(128, "relu"), layers.Dropout(0.25)]
    else:
        body = [layers.Dense(width, "relu") for width in work.hidden]
    first = [keras.Input(work.row_shape)]
    if work.is_streamed:
        first = [keras.Input(work.row_shape, dtype="uint8"), layers.Rescaling(1 / 255)]
    model = keras.Sequential([*first, *body, layers.Dense(work.classes)])
    model.compile(
        keras.optimizers.SGD(work.learning_rate, work.momentum),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
        steps_per_execution=steps_per_execution,
        jit_compile=jit_compile,
    )
    if work.is_streamed:
        data = {"x": work.dataset(), "steps_per_epoch": work.epoch_steps, "shuffle": False}
    else:
        inputs, labels = work.rows()
        inputs = inputs.astype("float32") / 255 if work.is_pixels else inputs
        data = {"x": inputs, "y": labels, "batch_size": work.batch_size}
    marks = []
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: marks.append(time.perf_counter()))
    started = time.perf_counter()
    model.fit(**data, epochs=1 + epochs, verbose=0, callbacks=[clock])
    epoch_seconds = (marks[-1] - marks[0]) / epochs
    return work.epoch_steps / epoch_seconds, max(0, marks[0] - started - epoch_seconds)


if __name__ == "__main__":
    name, settings = sys.argv[1], json.loads(sys.argv[2])
    print(json.dumps(time_keras(EVERY[name], **settings) if settings else time_tfcore(EVERY[name])))
