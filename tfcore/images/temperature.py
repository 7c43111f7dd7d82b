"""Temperature scaling, which undoes the low confidence that label smoothing trains into a model.

A temperature must be fitted on rows that the model has not seen. So that the model loses no rows, a second one is
trained briefly without some, and the temperature that suits it there is used for both.
"""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from ..distribute.devices import Devices
from ..errors import Diverged
from ..quality.calibration import fit_temperature
from .dataset import Images
from .image_recipe import ImageRecipe

_MAX_HELD_OUT, _MIN_SHARE, _MAX_SHARE = 10_000, 1 / 6, 1 / 3
_SHARE_OF_STEPS, _MIN_STEPS = 0.2, 500


def find_temperature(images: Images, recipe: ImageRecipe, steps: int, devices: Devices) -> float:
    """For a model that `recipe` trained for `steps` steps. It uses training rows alone."""
    share = float(np.clip(_MAX_HELD_OUT / images.training_rows, _MIN_SHARE, _MAX_SHARE))
    train, pixels, labels = (_split_stream if images.is_streamed else _split_arrays)(images, recipe, share)
    # So few steps would not repay a compilation.
    mode = recipe.mode if recipe.mode == "eager" or devices.is_tpu else "graph"
    trainer = dataclasses.replace(recipe, mode=mode).trainer(images, devices.strategy, metrics={})
    steps = max(round(_SHARE_OF_STEPS * steps), min(steps, _MIN_STEPS))
    try:
        list(trainer.train(train, batch_size=recipe.batch_size, steps=steps, every=steps))
    except Diverged:
        return 1.0  # The verdict then says how far off the probabilities are.
    return fit_temperature(trainer.predict(pixels), labels) if len(labels) else 1.0


def _split_arrays(images: Images, recipe: ImageRecipe, share: float) -> tuple[Any, Any, np.ndarray]:
    """The rows to train on, and the pixels and the labels of those held out."""
    pixels, labels = images.train
    held_out, train = np.split(np.random.default_rng(0).permutation(len(labels)), [int(share * len(labels))])
    held_out = held_out[:_MAX_HELD_OUT]
    return (pixels[train], labels[train]), pixels[held_out], labels[held_out]


def _split_stream(images: Images, recipe: ImageRecipe, share: float) -> tuple[Any, Any, np.ndarray]:
    """By a hash of the pixels, since each epoch has another order."""
    epochs = images.train.with_order(recipe.batch_size, recipe.seed)

    def side(epoch: int, is_held_out: bool) -> tf.data.Dataset:
        def chosen(pixels: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            is_chosen = (tf.cast(tf.fingerprint(pixels)[:, 0], tf.float32) < 256 * share) == is_held_out
            return pixels[is_chosen], labels[is_chosen]

        return epochs(epoch).map(chosen).unbatch()

    held_out = side(0, True).take(_MAX_HELD_OUT).batch(recipe.batch_size)
    labels = np.concatenate([np.zeros(0, int), *held_out.map(lambda _, own: own).as_numpy_iterator()])
    return lambda epoch: side(epoch, False).batch(recipe.batch_size), held_out.map(lambda own, _: own), labels
