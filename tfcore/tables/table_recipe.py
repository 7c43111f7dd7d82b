"""The hyperparameters of one net on a table, with their defaults and presets."""

import dataclasses
from typing import ClassVar, Self

import tensorflow as tf

from ..errors import InputError, require_range, require_whole
from ..jobs.recipe import Recipe, mlp
from ..layers import MLP
from ..quality.decision import Decision
from ..typing import JsonObject

# A constant rate, on every training row and with no early stopping.
_PLAIN_SGD: JsonObject = {"optimizer": "sgd", "schedule": "constant", "validation_share": 0.0, "patience": 0}


def bankloan_net(shape: tuple[int, ...], classes: int, hidden: tuple[int, ...], activation: str) -> MLP:
    """Returns the net of the `bankloan` preset: truncated normal weights with a deviation of `2 / sqrt(inputs)`."""
    net = mlp(shape, classes, hidden, activation)
    for layer in net.layers:
        layer.w.assign(tf.random.truncated_normal(layer.w.shape, stddev=2 * layer.w.shape[1] ** -0.5))
    return net


@dataclasses.dataclass(frozen=True)
class TableRecipe(Recipe):
    """The hyperparameters of a `TableJob`: a field for each training flag of `tfcore table`.

    Attributes:
      scaling: How numbers are encoded: "quantile", "standard" or "none".
      validation_share: The share of the training rows that is held out for early stopping and the threshold.
      patience: How many checks without a lower validation loss stop training. 0 never stops.
    """

    DEFAULT_LEARNING_RATES: ClassVar = {"sgd": 0.1, "momentum": 0.02, "adam": 0.001}
    DEFAULT_EPOCHS: ClassVar = 30

    hidden: tuple[int, ...] = (64,)
    optimizer: str = "adam"
    schedule: str = "cosine"
    weight_decay: float = 0.0
    scaling: str = "quantile"
    validation_share: float = 0.2
    patience: int = 10

    @classmethod
    def bankloan(cls) -> Self:
        """Returns the preset for John Boyer's loan-default net."""
        return cls(bankloan_net, (8,), learning_rate=0.01, batch_size=50, epochs=3000, scaling="none", **_PLAIN_SGD)

    @classmethod
    def creditset(cls) -> Self:
        """Returns the preset for the largest net of Mark Lambert's credit study."""
        recipe = cls(hidden=(64, 64), activation="tanh", learning_rate=0.1, batch_size=32, steps=20_000)
        return dataclasses.replace(recipe, scaling="standard", **_PLAIN_SGD)

    def settings(self) -> JsonObject:
        table_fields = {name: getattr(self, name) for name in ("scaling", "validation_share", "patience")}
        return super().settings() | table_fields | {"ensemble": None}

    def check(self, decision: Decision, classes: int) -> None:
        """Raises `InputError` if a field is out of range, or `decision` cannot be applied."""
        require_range("validation_share", self.validation_share, below=1)
        require_whole("patience", self.patience, least=0)
        decision.check(classes, probabilities=True)
        if decision.needs_validation(probabilities=True) and not self.validation_share:
            raise InputError("--min_recall is set on validation rows, and there are none; add --validation_share=0.2.")
