"""The choices that make up an image classifier's training, with defaults and presets."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import tensorflow as tf

from ..data.steps import count_steps
from ..jobs.recipe import Recipe, mlp
from ..layers import MLP
from ..training.trainer import Trainer
from .dataset import Images

_DEFAULT_EPOCHS, _MIN_DEFAULT_STEPS = 20, 2000


def screencast_net(shape: tuple[int, ...], classes: int, hidden: tuple[int, ...], activation: str) -> MLP:
    """The lesson's net: biases start at 0.1, and the logits go through a ReLU."""
    net = mlp(shape, classes, hidden, activation)
    net.layers[-1].activation = "relu"
    for layer in net.layers:
        layer.b.assign(tf.fill(layer.b.shape, 0.1))
    return net


@dataclasses.dataclass(frozen=True)
class ImageRecipe(Recipe):
    """A field for each flag of `tfcore images` that shapes the training."""

    RATES: ClassVar = {"sgd": 0.5, "momentum": 0.2, "adam": 0.005}

    label_smoothing: float = 0.1

    @classmethod
    def screencast(cls) -> "ImageRecipe":
        """The MNIST accuracy lesson."""
        return cls(
            model=screencast_net,
            hidden=(),
            optimizer="sgd",
            learning_rate=0.001,
            schedule="constant",
            weight_decay=0.0,
            label_smoothing=0.0,
            reduction="sum",
            batch_size=100,
            steps=50,
        )

    def default_steps(self, rows: int) -> int:
        return max(_MIN_DEFAULT_STEPS, count_steps(rows, self.batch_size, None, _DEFAULT_EPOCHS))

    def resolved(self, images: Images) -> "ImageRecipe":
        """The same recipe with its `learning_rate` and `steps` filled in."""
        return self.for_rows(images.training_rows)

    def trainer(
        self, images: Images, strategy: tf.distribute.Strategy | None = None, metrics: Mapping[str, Any] | None = None
    ) -> Trainer:
        def encode(pixels: tf.Tensor) -> tf.Tensor:
            return tf.cast(pixels, tf.float32) * (1 / images.brightest)

        return self.resolved(images).make_trainer(
            images.shape, images.classes, encode, strategy, self.label_smoothing, metrics
        )
