"""The choices that make up an image classifier's training, with defaults and presets."""

import dataclasses
import inspect
import math
from collections.abc import Callable

import tensorflow as tf

from ..engine import optimizers, schedules
from ..engine.intervals import count_steps
from ..engine.layers import MLP
from ..engine.losses import softmax_cross_entropy
from ..engine.trainer import Trainer
from ..errors import InputError, require_choice, require_whole
from .data import Images

_OPTIMIZERS: dict[str, tuple[Callable[..., optimizers.Optimizer], float]] = {
    "sgd": (optimizers.sgd, 0.5),
    "momentum": (optimizers.momentum, 0.2),
    "adam": (optimizers.adam, 0.005),
}
_SCHEDULES: dict[str, Callable[[float], schedules.Schedule]] = {
    "one_cycle": schedules.one_cycle,
    "cosine": schedules.cosine_decay,
    "constant": schedules.constant,
}
_DEFAULT_EPOCHS, _LEAST_DEFAULT_STEPS = 20, 2000


def mlp(shape: tuple[int, ...], classes: int, hidden: tuple[int, ...], activation: str) -> MLP:
    return MLP([math.prod(shape), *hidden, classes], activation)


def screencast_net(shape: tuple[int, ...], classes: int, hidden: tuple[int, ...], activation: str) -> MLP:
    """The lesson's net: biases start at 0.1, and the logits go through a ReLU."""
    net = mlp(shape, classes, hidden, activation)
    net.layers[-1].activation = "relu"
    for layer in net.layers:
        layer.b.assign(tf.fill(layer.b.shape, 0.1))
    return net


@dataclasses.dataclass(frozen=True)
class ImageRecipe:
    """`model` is called with whichever of `shape`, `classes`, `hidden` and `activation` it names."""

    model: Callable[..., tf.Module] = mlp
    hidden: tuple[int, ...] = (256, 128)
    activation: str = "relu"
    optimizer: str = "momentum"
    learning_rate: float | None = None
    schedule: str = "one_cycle"
    weight_decay: float = 0.002
    clip_norm: float | None = None
    label_smoothing: float = 0.1
    reduction: str = "mean"
    batch_size: int = 128
    steps: int | None = None
    epochs: float | None = None
    seed: int = 0
    mode: str = "auto"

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

    def resolved(self, images: Images) -> "ImageRecipe":
        """The same recipe with its `learning_rate` and `steps` filled in."""
        require_choice("optimizer", self.optimizer, _OPTIMIZERS)
        require_whole("batch_size", self.batch_size)
        rows = len(images.train[1])
        if self.steps is None and self.epochs is None:
            steps = max(_LEAST_DEFAULT_STEPS, count_steps(rows, self.batch_size, None, _DEFAULT_EPOCHS))
        else:
            steps = count_steps(rows, self.batch_size, self.steps, self.epochs)
        rate = _OPTIMIZERS[self.optimizer][1] if self.learning_rate is None else self.learning_rate
        return dataclasses.replace(self, learning_rate=rate, steps=steps, epochs=None)

    def model_takes(self, name: str) -> bool:
        return name in inspect.signature(self.model).parameters

    def trainer(self, images: Images) -> Trainer:
        require_choice("schedule", self.schedule, _SCHEDULES)
        rate = _SCHEDULES[self.schedule](self.resolved(images).learning_rate or 0.0)
        make_optimizer = _OPTIMIZERS[self.optimizer][0]
        return Trainer(
            lambda: self._build(images),
            make_optimizer(rate, weight_decay=self.weight_decay, clip_norm=self.clip_norm),
            loss=softmax_cross_entropy(self.label_smoothing),
            encode=lambda pixels: tf.cast(pixels, tf.float32) * (1 / images.brightest),
            reduction=self.reduction,
            seed=self.seed,
            mode=self.mode,
        )

    def _build(self, images: Images) -> tf.Module:
        offered = {"shape": images.shape, "classes": images.classes, "hidden": self.hidden}
        offered["activation"] = self.activation
        arguments = {name: value for name, value in offered.items() if self.model_takes(name)}
        try:
            inspect.signature(self.model).bind(**arguments)
        except TypeError as error:
            raise InputError(f"The model is {error}; give it a default, or use {', '.join(offered)}.") from None
        return self.model(**arguments)
