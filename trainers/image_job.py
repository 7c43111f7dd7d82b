"""The data and the recipe that the flags of `images` and `bench` name."""

import dataclasses
from typing import TYPE_CHECKING

from absl import flags

import tfcore
from tfcore.errors import InputError

from . import user_model
from .parsing import given
from .startup import load_tensorflow

if TYPE_CHECKING:
    from tfcore.images.data import Images
    from tfcore.images.recipe import ImageRecipe

MODEL_FLAGS = ("hidden", "activation")
WEIGHT_FLAGS = (
    *MODEL_FLAGS,
    *("optimizer", "learning_rate", "schedule", "weight_decay", "clip_norm", "label_smoothing", "batch_size", "seed"),
)
RECIPE_FLAGS = (*WEIGHT_FLAGS, "steps", "epochs", "mode")


def source(values: flags.FlagValues) -> str:
    return values.data if values.data is not None else "mnist" if values.preset else "digits"


def load(values: flags.FlagValues) -> tuple["Images", "ImageRecipe"]:
    chosen = given(values, RECIPE_FLAGS)
    if "epochs" in chosen:
        chosen["steps"] = None
    # The data comes first, so that a fault in it is reported without waiting for TensorFlow to load.
    images = tfcore.load_images(source(values))
    load_tensorflow()
    if values.model:
        chosen["model"] = user_model.load(values.model)
    recipe = dataclasses.replace(tfcore.ImageRecipe.screencast() if values.preset else tfcore.ImageRecipe(), **chosen)
    for name in MODEL_FLAGS:
        if name in chosen and not recipe.model_takes(name):
            raise InputError(f"--{name} has no effect on {values.model}; drop it, or give the model that argument.")
    return images, recipe.resolved(images)
