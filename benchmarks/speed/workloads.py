"""The work that every contender does: the same rows in the same order, from the same weights."""

import dataclasses
import functools
import itertools
import math

import numpy as np

from tfcore.data.sampler import Sampler

ADAM_EPSILON, MOMENTUM = 1e-8, 0.9


@dataclasses.dataclass(frozen=True)
class Workload:
    """A ReLU net. Each of the `kernels`, `(side, channels)`, is a padded convolution and a 2 x 2 max-pool."""

    row_shape: tuple[int, ...]
    widths: tuple[int, ...]
    batch_size: int
    epoch_steps: int
    optimizer: str = "sgd"
    rate: float = 0.01
    is_pixels: bool = False
    kernels: tuple[tuple[int, int], ...] = ()
    # tfcore gets a user's module with `[in, out]` weights, in place of its own MLP.
    is_own: bool = False
    is_streamed: bool = False

    def __str__(self):
        layers = [*(f"conv{side}x{side}x{channels}" for side, channels in self.kernels), *self.widths]
        sizes = "-".join(map(str, [math.prod(self.row_shape), *layers]))
        return f"{sizes}, batch {self.batch_size}, {self.optimizer}{', own weights' * self.is_own}"

    @functools.cached_property
    def rows(self):
        """Random inputs as they are stored. Their labels can be learnt, so that a wrong update shows in the loss."""
        random = np.random.default_rng(0)
        shape = (self.epoch_steps * self.batch_size, *self.row_shape)
        inputs = random.integers(0, 256, shape, np.uint8) if self.is_pixels else random.standard_normal(shape, "f")
        informative = inputs.reshape(len(inputs), -1)[:, :16].astype("f")
        teacher = random.standard_normal((informative.shape[1], self.widths[-1]), "f")
        return inputs, ((informative - informative.mean()) @ teacher).argmax(axis=1)

    def held_as(self, kind, order=slice(None)):
        """Returns `(inputs, labels)` with inputs of type `kind`: "float32", or for pixels also "uint8"."""
        inputs, labels = (part[order] for part in self.rows)
        return inputs if inputs.dtype == kind else np.multiply(inputs, np.float32(1 / 255), dtype=kind), labels

    def orders(self):
        """Yields each epoch's row numbers, `[steps, batch_size]`, as tfcore draws them."""
        order = Sampler(self.epoch_steps * self.batch_size, self.batch_size, seed=0)
        return (order.batches(first, self.epoch_steps) for first in itertools.count(0, self.epoch_steps))

    def shapes(self):
        """Returns the weights' shapes: `[side, side, in, out]` for each kernel, then `[in, out]` for each layer."""
        shapes, channels = [], self.row_shape[-1]
        for side, outputs in self.kernels:
            shapes.append((side, side, channels, outputs))
            channels = outputs
        features = channels * math.prod(side >> len(self.kernels) for side in self.row_shape[:-1])
        return [*shapes, *itertools.pairwise([features, *self.widths])]

    def layers(self):
        """Returns each layer's initial weights and biases."""
        random = np.random.default_rng(1)
        weights = [random.standard_normal(shape, "f") / math.prod(shape[:-1]) ** 0.5 for shape in self.shapes()]
        return [(w, np.zeros(w.shape[-1], "f")) for w in weights]

    @property
    def flops(self):
        """The operations in a step's products: three per layer, but the first needs no gradient for its inputs."""
        places = math.prod(self.row_shape[:-1])
        each = [math.prod(s) * (places >> 2 * at if len(s) == 4 else 1) for at, s in enumerate(self.shapes())]
        return 2 * self.batch_size * (3 * sum(each) - each[0])


WORKLOADS = {
    "softmax": Workload((784,), (10,), 100, 1000, is_pixels=True),
    "credit": Workload((2,), (64, 64, 2), 32, 5000),
    "mlp": Workload((784,), (256, 128, 10), 128, 500, "momentum", is_pixels=True),
    "conv": Workload((28, 28, 1), (128, 10), 128, 50, "momentum", is_pixels=True, kernels=((5, 16), (3, 32))),
    "wide": Workload((784,), (2048, 2048, 10), 512, 10, "momentum", is_pixels=True),
}
STREAMED = {f"{name}-streamed": dataclasses.replace(WORKLOADS[name], is_streamed=True) for name in ("softmax", "mlp")}
# Nothing in tfcore was chosen by timing these.
UNTUNED = {
    "shape-1": Workload((12,), (4, 2), 8, 10_000),
    "shape-2": Workload((30,), (16, 16, 3), 16, 5000, "adam", 0.001, is_own=True),
    "shape-3": Workload((48,), (192, 9), 96, 1500, "momentum", is_own=True),
    "shape-4": Workload((1024,), (12,), 192, 400, is_pixels=True, is_own=True),
    "shape-5": Workload((100,), (1024, 1024, 2), 32, 100, "adam", 0.001),
    "shape-6": Workload((384,), (448, 1000), 128, 100, "adam", 0.001, is_own=True),
    "shape-7": Workload((28,), (64, 16, 2), 4096, 200, "adam", 0.001),
    "shape-8": Workload((3072,), (512, 100), 1024, 20, "momentum", is_pixels=True),
    "shape-9": Workload((72,), (48, 48, 48, 48, 30), 256, 500, "momentum", is_own=True),
    "shape-10": Workload((200,), (16, 3), 1024, 100, "adam", 0.001),
}
