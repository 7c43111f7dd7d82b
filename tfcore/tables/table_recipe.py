"""The choices that make up a table classifier's training, with defaults and presets."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import tensorflow as tf

from ..data.steps import count_steps
from ..errors import InputError, require_range, require_whole
from ..jobs.recipe import Recipe, mlp
from ..layers import MLP
from ..quality.decision import Decision

_DEFAULT_EPOCHS, _MIN_DEFAULT_STEPS = 30, 2000


def bankloan_net(shape: tuple[int, ...], classes: int, hidden: tuple[int, ...], activation: str) -> MLP:
    """The article's net: truncated normal weights with a deviation of 2 / sqrt(inputs)."""
    net = mlp(shape, classes, hidden, activation)
    for layer in net.layers:
        layer.w.assign(tf.random.truncated_normal(layer.w.shape, stddev=2 * layer.w.shape[1] ** -0.5))
    return net


@dataclasses.dataclass(frozen=True)
class TableRecipe(Recipe):
    """A field for each flag of `tfcore table` that shapes the training. There is no label smoothing."""

    RATES: ClassVar = {"sgd": 0.1, "momentum": 0.02, "adam": 0.001}

    model: Callable[..., tf.Module] = mlp
    hidden: tuple[int, ...] = (64,)
    optimizer: str = "adam"
    schedule: str = "cosine"
    weight_decay: float = 0.0
    scaling: str = "quantile"
    validation_share: float = 0.2
    patience: int = 10

    @classmethod
    def bankloan(cls) -> "TableRecipe":
        """John Boyer's loan-default net."""
        own = cls(model=bankloan_net, hidden=(8,), learning_rate=0.01, batch_size=50, epochs=3000, scaling="none")
        return own._plain()

    @classmethod
    def creditset(cls) -> "TableRecipe":
        """The largest net of Mark Lambert's study."""
        own = cls(
            hidden=(64, 64), activation="tanh", learning_rate=0.1, batch_size=32, steps=20_000, scaling="standard"
        )
        return own._plain()

    def default_steps(self, rows: int) -> int:
        return max(_MIN_DEFAULT_STEPS, count_steps(rows, self.batch_size, None, _DEFAULT_EPOCHS))

    def settings(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("scaling", "validation_share", "patience")}
        return super().settings() | own | {"ensemble": None}

    def check(self, decision: Decision, classes: int) -> None:
        require_range("validation_share", self.validation_share, below=1)
        require_whole("patience", self.patience, least=0)
        decision.check(classes, probabilities=True)
        if decision.needs_validation(probabilities=True) and not self.validation_share:
            raise InputError("--min_recall is set on validation rows, and there are none; add --validation_share=0.2.")

    def _plain(self) -> "TableRecipe":
        """Plain gradient descent on every training row, for all of its steps."""
        return dataclasses.replace(
            self, optimizer="sgd", schedule="constant", weight_decay=0.0, validation_share=0.0, patience=0
        )
