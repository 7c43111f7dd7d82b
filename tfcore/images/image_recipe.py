"""The hyperparameters of an image classifier, with their defaults and preset."""

import dataclasses
from typing import ClassVar, Self

import tensorflow as tf

from ..jobs.recipe import Recipe, mlp
from ..layers import MLP
from ..metrics.metric import Metric
from ..training.trainer import Trainer
from .dataset import Images, Split


def screencast_net(shape: tuple[int, ...], classes: int, hidden: tuple[int, ...], activation: str) -> MLP:
    """Returns the net of the `screencast` preset: biases start at 0.1, and the logits go through a ReLU."""
    net = mlp(shape, classes, hidden, activation)
    net.layers[-1].activation = "relu"
    for layer in net.layers:
        layer.b.assign(tf.fill(layer.b.shape, 0.1))
    return net


@dataclasses.dataclass(frozen=True)
class ImageRecipe(Recipe):
    """The hyperparameters of an `ImageJob`: a field for each training flag of `tfcore images`.

    Attributes:
      label_smoothing: The share of each label that is spread over all classes.
    """

    DEFAULT_LEARNING_RATES: ClassVar = {"sgd": 0.5, "momentum": 0.2, "adam": 0.005}
    DEFAULT_EPOCHS: ClassVar = 20

    label_smoothing: float = 0.1

    @classmethod
    def screencast(cls) -> Self:
        """Returns the preset for the MNIST accuracy lesson."""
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

    def resolved(self, images: Images[Split]) -> Self:
        """Returns a copy with `learning_rate` and `steps` filled in for `images`."""
        return self.for_rows(images.training_rows)

    def trainer(
        self,
        images: Images[Split],
        strategy: tf.distribute.Strategy | None = None,
        metrics: dict[str, Metric] | None = None,
    ) -> Trainer:
        """Returns a `Trainer` of a new model, which divides the pixels by `images.brightest`.

        Args:
          images: From `load_images`.
          strategy, metrics: As a `Trainer` takes them.
        """

        def encode(pixels: tf.Tensor) -> tf.Tensor:
            return tf.cast(pixels, tf.float32) * (1 / images.brightest)

        recipe = self.resolved(images)
        return recipe.make_trainer(images.shape, images.classes, encode, strategy, self.label_smoothing, metrics)
