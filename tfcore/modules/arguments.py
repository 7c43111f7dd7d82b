"""The optional arguments of a user's model, `encode` and loss: `training` and `seed`."""

import inspect
import re
from collections.abc import Callable, Sequence

import tensorflow as tf

from ..errors import InputError

_TRAINING = re.compile(r"(is_|in_)?train(ing)?(_mode|_phase)?")
_NOT_TRAINING = re.compile(r"(is_|in_)?(eval|evaluation|evaluating|test|testing|inference|deterministic)(_mode)?")


def model_options(model: tf.Module) -> list[str]:
    """Returns `options_taken` for a model. A `__call__` with `**kwargs` gets both options."""
    parameters = inspect.signature(model.__call__).parameters.values()
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    named = options_taken("The model's __call__", model.__call__, "inputs")
    return sorted({*named, "training", "seed"}) if takes_any else named


def options_taken(what: str, function: Callable[..., object], *required: str, seed: bool = True) -> list[str]:
    """Returns the names, after the `required` arguments, under which `function` asks for `training` and `seed`.

    `what` names the function in errors.
    """
    try:
        signature = inspect.signature(function)
        names = list(signature.parameters)[len(required) :]
        options = [name for name in names if _TRAINING.fullmatch(name) or (seed and name == "seed")]
        signature.bind(*required, **dict.fromkeys(options))
    except TypeError as error:
        optional = "`training` and `seed`" if seed else "`training`"
        fix = "if it is one of tfcore's, add the parentheses" if "labels" in required else "give others a default"
        raise InputError(
            f"{what} must take ({', '.join(required)}), and may take {optional} ({error}); {fix}."
        ) from None
    if not any(map(_TRAINING.fullmatch, names)):
        for name in filter(_NOT_TRAINING.fullmatch, names):
            raise InputError(f"{what} takes `{name}`, which would never be set; take a bool named `training` instead.")
    return options


def option_values(names: Sequence[str], training: bool, seed: tf.Tensor | None = None) -> dict[str, bool | tf.Tensor]:
    """Returns the keyword arguments for a function that takes those options."""
    return {name: seed if name == "seed" else training for name in names}
