"""The choices that make up any classifier's training."""

import dataclasses
import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import tensorflow as tf

from .. import optimizers, schedules
from ..data.steps import count_steps
from ..errors import InputError, require_choice, require_whole
from ..layers import MLP
from ..losses import softmax_cross_entropy
from ..training.trainer import Trainer

_OPTIMIZERS: dict[str, Callable[..., optimizers.Optimizer]] = {
    "sgd": optimizers.sgd,
    "momentum": optimizers.momentum,
    "adam": optimizers.adam,
}
_SCHEDULES: dict[str, Callable[[float], schedules.Schedule]] = {
    "one_cycle": schedules.one_cycle,
    "cosine": schedules.cosine_decay,
    "constant": schedules.constant,
}
_OF_THE_MODEL = ("hidden", "activation")
_SHAPING_THE_WEIGHTS = ("optimizer", "learning_rate", "schedule", "weight_decay", "clip_norm", "batch_size", "seed")


def mlp(shape: tuple[int, ...], classes: int, hidden: tuple[int, ...], activation: str) -> MLP:
    return MLP([math.prod(shape), *hidden, classes], activation)


@dataclasses.dataclass(frozen=True)
class Recipe:
    """`model` is called with whichever of `shape`, `classes`, `hidden` and `activation` it names."""

    # The learning rate of each optimizer, where none is given.
    RATES: ClassVar[dict[str, float]]

    model: Callable[..., tf.Module] = mlp
    hidden: tuple[int, ...] = (256, 128)
    activation: str = "relu"
    optimizer: str = "momentum"
    learning_rate: float | None = None
    schedule: str = "one_cycle"
    weight_decay: float = 0.002
    clip_norm: float | None = None
    reduction: str = "mean"
    batch_size: int = 128
    steps: int | None = None
    epochs: float | None = None
    seed: int = 0
    mode: str = "auto"
    precision: str = "float32"
    accumulate: int = 1

    def default_steps(self, rows: int) -> int:
        raise NotImplementedError

    def for_rows(self, rows: int) -> Self:
        """The same recipe with its `learning_rate` and `steps` filled in."""
        require_choice("optimizer", self.optimizer, _OPTIMIZERS)
        require_whole("batch_size", self.batch_size)
        is_open = self.steps is None and self.epochs is None
        steps = self.default_steps(rows) if is_open else count_steps(rows, self.batch_size, self.steps, self.epochs)
        rate = self.RATES[self.optimizer] if self.learning_rate is None else self.learning_rate
        return dataclasses.replace(self, learning_rate=rate, steps=steps, epochs=None)

    def model_takes(self, name: str) -> bool:
        return name in inspect.signature(self.model).parameters

    def unused_fields(self) -> list[str]:
        return [name for name in _OF_THE_MODEL if not self.model_takes(name)]

    def settings(self) -> dict[str, Any]:
        unused = self.unused_fields()
        return {name: None if name in unused else getattr(self, name) for name in _OF_THE_MODEL + _SHAPING_THE_WEIGHTS}

    def make_optimizer(self) -> optimizers.Optimizer:
        require_choice("schedule", self.schedule, _SCHEDULES)
        rate = _SCHEDULES[self.schedule](self.learning_rate or 0.0)
        return _OPTIMIZERS[self.optimizer](rate, weight_decay=self.weight_decay, clip_norm=self.clip_norm)

    def make_trainer(
        self,
        shape: tuple[int, ...],
        classes: int,
        encode: Callable[[Any], Any],
        strategy: Any,
        label_smoothing: float = 0.0,
        metrics: Mapping[str, Any] | None = None,
    ) -> Trainer:
        """For a recipe that `for_rows` has filled in."""
        return Trainer(
            lambda: self.build(shape, classes),
            self.make_optimizer(),
            loss=softmax_cross_entropy(label_smoothing),
            metrics=metrics,
            encode=encode,
            reduction=self.reduction,
            seed=self.seed,
            mode=self.mode,
            strategy=strategy,
            precision=self.precision,
            accumulate=self.accumulate,
        )

    def build(self, shape: tuple[int, ...], classes: int) -> tf.Module:
        offered = {"shape": shape, "classes": classes, "hidden": self.hidden, "activation": self.activation}
        arguments = {name: value for name, value in offered.items() if self.model_takes(name)}
        try:
            inspect.signature(self.model).bind(**arguments)
        except TypeError as error:
            raise InputError(f"The model is {error}; give it a default, or use {', '.join(offered)}.") from None
        return self.model(**arguments)
