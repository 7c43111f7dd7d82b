"""Temperature scaling, which undoes the low confidence that label smoothing trains into a model.

A temperature must be fitted on rows that the model has not seen. So that the model loses no rows, a second one is
trained briefly without some, and the temperature that suits it there is used for both.
"""

import dataclasses
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from ..backends.backend import Mode
from ..distribute.devices import Devices
from ..errors import Diverged
from ..quality.calibration import fit_temperature
from .dataset import Images, LabelledArrays, Split
from .image_recipe import ImageRecipe
from .shards import Shards

MAX_HELD_OUT, MIN_SHARE, MAX_SHARE = 10_000, 1 / 6, 1 / 3
SHARE_OF_STEPS, MIN_STEPS = 0.2, 500

type Epochs = Callable[[int], tf.data.Dataset]


def find_temperature(images: Images[Split], recipe: ImageRecipe, steps: int, devices: Devices) -> float:
    """Returns the temperature for a model that `recipe` trained for `steps` steps. It uses no test rows."""
    share = float(np.clip(MAX_HELD_OUT / images.training_rows, MIN_SHARE, MAX_SHARE))
    data = images.train
    train, x, y = _split_arrays(data, share) if isinstance(data, tuple) else _split_shards(data, recipe, share)
    # So few steps would not repay a compilation.
    mode: Mode = recipe.mode if recipe.mode == "eager" or devices.is_tpu else "graph"
    trainer = dataclasses.replace(recipe, mode=mode).trainer(images, devices.strategy, metrics={})
    steps = max(round(SHARE_OF_STEPS * steps), min(steps, MIN_STEPS))
    try:
        list(trainer.train(train, batch_size=recipe.batch_size, steps=steps, every=steps))
    except Diverged:
        return 1.0  # The verdict then says how far off the probabilities are.
    return fit_temperature(trainer.predict(x), y) if len(y) else 1.0


def _split_arrays(data: LabelledArrays, share: float) -> tuple[LabelledArrays, np.ndarray, np.ndarray]:
    """Returns the rows to train on, and the pixels and labels of the held-out `share`."""
    pixels, labels = data
    held_out, train = np.split(np.random.default_rng(0).permutation(len(labels)), [int(share * len(labels))])
    held_out = held_out[:MAX_HELD_OUT]
    return (pixels[train], labels[train]), pixels[held_out], labels[held_out]


def _split_shards(shards: Shards, recipe: ImageRecipe, share: float) -> tuple[Epochs, tf.data.Dataset, np.ndarray]:
    """Splits like `_split_arrays`, but by a hash of the pixels, since each epoch has another order."""
    epochs = shards.with_order(recipe.batch_size, recipe.seed)

    def subset(epoch: int, is_held_out: bool) -> tf.data.Dataset:
        def select(pixels: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            mask = (tf.cast(tf.fingerprint(pixels)[:, 0], tf.float32) < 256 * share) == is_held_out
            return pixels[mask], labels[mask]

        return epochs(epoch).map(select).unbatch()

    held_out = subset(0, True).take(MAX_HELD_OUT).batch(recipe.batch_size)
    labels = np.concatenate([np.zeros(0, int), *held_out.map(lambda _, y: y).as_numpy_iterator()])
    return lambda epoch: subset(epoch, False).batch(recipe.batch_size), held_out.map(lambda x, _: x), labels
