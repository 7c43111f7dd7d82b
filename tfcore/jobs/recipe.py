"""A recipe: the hyperparameters of one classifier, and the `Trainer` that follows from them."""

import abc
import dataclasses
import inspect
import math
from collections.abc import Callable, Mapping
from typing import ClassVar, Self

import tensorflow as tf

from ..backends.backend import Mode
from ..data.steps import count_steps
from ..errors import InputError, require_choice, require_whole
from ..graphs.precision import Precision
from ..layers import MLP
from ..losses import softmax_cross_entropy
from ..members.member_trainer import TrainerOptions
from ..metrics.metric import Metric
from ..modules.variables import trainable_variables
from ..optimizers import Optimizer, adam, momentum, sgd
from ..schedules import Schedule, constant, cosine_decay, one_cycle
from ..training.objective import EncodeFunction
from ..training.step import Reduction
from ..training.trainer import Trainer
from ..typing import JsonObject

OPTIMIZERS: dict[str, Callable[..., Optimizer]] = {"sgd": sgd, "momentum": momentum, "adam": adam}
SCHEDULES: dict[str, Callable[..., Schedule]] = {"one_cycle": one_cycle, "cosine": cosine_decay, "constant": constant}
MODEL_FIELDS = ("hidden", "activation")
TRAINING_FIELDS = ("optimizer", "learning_rate", "schedule", "weight_decay", "clip_norm", "batch_size", "seed")
MIN_DEFAULT_STEPS = 2000


def mlp(shape: tuple[int, ...], classes: int, hidden: tuple[int, ...], activation: str) -> MLP:
    """Returns the default model, an MLP from flattened inputs of `shape` to `classes` logits."""
    return MLP([math.prod(shape), *hidden, classes], activation)


@dataclasses.dataclass(frozen=True, kw_only=True)
class BaseRecipe(abc.ABC):
    """The hyperparameters that every job has, each as the flag of that name.

    Attributes:
      batch_size: Rows per step, over all devices.
      steps, epochs: The length of training; give at most one.
      seed, mode, precision, accumulate: As a `Trainer` takes them.
    """

    batch_size: int | None = None
    steps: int | None = None
    epochs: float | None = None
    seed: int = 0
    mode: Mode = "auto"
    precision: Precision = "float32"
    accumulate: int = 1

    @abc.abstractmethod
    def settings(self) -> JsonObject:
        """Returns the values that must be the same when a run resumes."""

    def unused_fields(self) -> list[str]:
        """Returns the fields that have no effect."""
        return []

    def trainer_options(self, strategy: tf.distribute.Strategy | None) -> TrainerOptions:
        """Returns the arguments of a `Trainer` that these fields set."""
        options = TrainerOptions(seed=self.seed, mode=self.mode, precision=self.precision, accumulate=self.accumulate)
        return options | {"strategy": strategy}


@dataclasses.dataclass(frozen=True)
class Recipe(BaseRecipe):
    """The hyperparameters of one net, on images or on a table.

    Attributes:
      model: Builds the net. It gets whichever of `shape`, `classes`, `hidden` and `activation` it names.
      hidden: The widths of the hidden layers.
      activation: "relu", "tanh" or "sigmoid".
      optimizer: "sgd", "momentum" or "adam".
      learning_rate: The schedule's peak. The default depends on the optimizer.
      schedule: "one_cycle", "cosine" or "constant".
      weight_decay, clip_norm: As the optimizers take them.
      reduction: As a `Trainer` takes it.
    """

    DEFAULT_LEARNING_RATES: ClassVar[dict[str, float]]  # By optimizer.
    DEFAULT_EPOCHS: ClassVar[int]

    model: Callable[..., tf.Module] = mlp
    hidden: tuple[int, ...] = (256, 128)
    activation: str = "relu"
    optimizer: str = "momentum"
    learning_rate: float | None = None
    schedule: str = "one_cycle"
    weight_decay: float = 0.002
    clip_norm: float | None = None
    reduction: Reduction = "mean"
    batch_size: int = dataclasses.field(default=128, kw_only=True)

    def default_steps(self, rows: int) -> int:
        """Returns the length of training on `rows` rows if neither `steps` nor `epochs` is given."""
        return max(MIN_DEFAULT_STEPS, count_steps(rows, self.batch_size, None, self.DEFAULT_EPOCHS))

    def for_rows(self, rows: int) -> Self:
        """Returns a copy with `learning_rate` and `steps` filled in, for `rows` training rows."""
        require_choice("optimizer", self.optimizer, OPTIMIZERS)
        require_whole("batch_size", self.batch_size)
        is_default = self.steps is None and self.epochs is None
        steps = self.default_steps(rows) if is_default else count_steps(rows, self.batch_size, self.steps, self.epochs)
        rate = self.DEFAULT_LEARNING_RATES[self.optimizer] if self.learning_rate is None else self.learning_rate
        return dataclasses.replace(self, learning_rate=rate, steps=steps, epochs=None)

    def unused_fields(self) -> list[str]:
        """Returns the fields that have no effect, because `model` does not take them."""
        return [name for name in MODEL_FIELDS if name not in inspect.signature(self.model).parameters]

    def settings(self) -> JsonObject:
        unused = self.unused_fields()
        return {name: None if name in unused else getattr(self, name) for name in MODEL_FIELDS + TRAINING_FIELDS}

    def make_optimizer(self) -> Optimizer:
        require_choice("schedule", self.schedule, SCHEDULES)
        rate = SCHEDULES[self.schedule](self.learning_rate or 0.0)
        return OPTIMIZERS[self.optimizer](rate, weight_decay=self.weight_decay, clip_norm=self.clip_norm)

    def make_trainer(
        self,
        shape: tuple[int, ...],
        classes: int,
        encode: EncodeFunction,
        strategy: tf.distribute.Strategy | None,
        label_smoothing: float = 0.0,
        metrics: Mapping[str, Metric] | None = None,
    ) -> Trainer:
        """Returns a `Trainer` of a new model. The recipe must come from `for_rows`.

        Args:
          shape: The shape of one encoded example.
          classes: The number of logits.
          encode, strategy, metrics: As a `Trainer` takes them.
          label_smoothing: The share of each label that is spread over all classes.
        """
        options, loss = self.trainer_options(strategy), softmax_cross_entropy(label_smoothing)
        options |= {"loss": loss, "metrics": metrics, "encode": encode, "reduction": self.reduction}
        return Trainer(lambda: self.build_model(shape, classes), self.make_optimizer(), **options)

    def build_model(self, shape: tuple[int, ...], classes: int) -> tf.Module:
        """Calls `model` with the arguments that it names."""
        available = {"shape": shape, "classes": classes, "hidden": self.hidden, "activation": self.activation}
        signature = inspect.signature(self.model)
        arguments = {name: value for name, value in available.items() if name in signature.parameters}
        try:
            signature.bind(**arguments)
        except TypeError as error:
            raise InputError(f"The model is {error}; give it a default, or use {', '.join(available)}.") from None
        return self.model(**arguments)

    def describe(self, trainer: Trainer, best_step: int | None = None) -> str:
        """Returns the report's sentences on the net and its training. `best_step` is what early stopping kept."""
        weights = sum(each.variable.shape.num_elements() for each in trainable_variables(trainer.model).values())
        layers = f"hidden layers of {', '.join(map(str, self.hidden))} ({self.activation})"
        net = "" if self.unused_fields() else f"{layers if self.hidden else 'no hidden layer'} and "
        training = f"It trained for {trainer.step:,} steps of {self.batch_size:,} rows"
        if best_step:
            training += f", and keeps the weights of step {best_step:,}, which had the lowest validation loss"
        return f"The net has {net}{weights:,} weights. {training}."
