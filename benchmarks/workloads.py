"""The work that every contender does. The rows are random: speed does not depend on what they show."""

import dataclasses
import runpy
from pathlib import Path

import numpy as np

import tfcore


@dataclasses.dataclass(frozen=True)
class Workload:
    row_shape: tuple[int, ...]
    hidden: tuple[int, ...] | None  # None is the convolutional net of docs/examples/convnet.py.
    classes: int
    batch_size: int
    momentum: float
    epoch_steps: int
    epochs: int
    learning_rate: float = 0.01
    is_streamed: bool = False

    @property
    def is_pixels(self):
        return self.row_shape != (2,)

    @property
    def steps(self):
        return self.epoch_steps * self.epochs

    def rows(self):
        random = np.random.default_rng(0)
        shape = (self.epoch_steps * self.batch_size, *self.row_shape)
        inputs = random.integers(0, 256, shape, np.uint8) if self.is_pixels else random.normal(size=shape).astype("f")
        return inputs, random.integers(0, self.classes, len(inputs))

    def dataset(self):
        """Batches of stored rows from memory, so that the pipeline hides neither contender's own cost."""
        import tensorflow as tf

        batches = tf.data.Dataset.from_tensor_slices(self.rows()).batch(self.batch_size, drop_remainder=True).cache()
        batches.reduce(0, lambda count, _: count + 1)
        return batches.repeat().prefetch(tf.data.AUTOTUNE)

    def model(self):
        if self.hidden is not None:
            return tfcore.MLP([*self.row_shape, *self.hidden, self.classes])
        example = runpy.run_path(Path(__file__).parents[1] / "docs" / "examples" / "convnet.py")
        return example["ConvNet"](self.row_shape, self.classes)

    def trainer(self):
        import tensorflow as tf

        rate = self.learning_rate
        encode = (lambda pixels: tf.cast(pixels, tf.float32) * (1 / 255)) if self.is_pixels else None
        optimizer = tfcore.momentum(rate, self.momentum) if self.momentum else tfcore.sgd(rate)
        return tfcore.Trainer(self.model, optimizer, encode=encode)


# tfcore's runs last about five seconds. Epochs are long, so that Keras pays little between them.
WORKLOADS = {
    "softmax": Workload((784,), (), 10, batch_size=100, momentum=0.0, epoch_steps=1000, epochs=30),
    "credit": Workload((2,), (64, 64), 2, batch_size=32, momentum=0.0, epoch_steps=5000, epochs=20),
    "mlp": Workload((784,), (256, 128), 10, batch_size=128, momentum=0.9, epoch_steps=500, epochs=4),
    "conv": Workload((28, 28, 1), None, 10, batch_size=128, momentum=0.9, epoch_steps=100, epochs=1),
}
STREAMED = {f"{name}-streamed": dataclasses.replace(WORKLOADS[name], is_streamed=True) for name in ("softmax", "mlp")}
EVERY = WORKLOADS | STREAMED
