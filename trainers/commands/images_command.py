"""`tfcore images`: trains a classifier on images, and keeps the run and its report."""

from typing import TYPE_CHECKING

from absl import flags

import tfcore
from tfcore.images.dataset import Images, is_named
from tfcore.images.shard_files import shard_files
from tfcore.utils.files import local_path

from ..startup import start_devices
from . import training, user_model

if TYPE_CHECKING:
    from tfcore.distribute.devices import Devices

_SCREENCAST_INTERVALS = {"log_every": 10, "eval_every": 10}


def run(values: flags.FlagValues) -> None:
    with user_model.locate_errors(values.model):
        images, recipe, devices = load(values)
        options = training.options_from(values, devices.strategy)
        options = _SCREENCAST_INTERVALS | options if values.preset else options
        source = _source(values)
        data = source if is_named(source) else local_path(source).resolve()
        training.run_job("images", tfcore.ImageJob(images, values.run_dir, recipe, **options), values, {"data": data})


def load(values: flags.FlagValues) -> tuple[Images, "tfcore.ImageRecipe", "Devices"]:
    """Returns the images, the recipe and the devices that the flags ask for."""
    # Arrays come first, so that a fault in them is reported without waiting for TensorFlow to load.
    images = None if shard_files(_source(values)) else tfcore.load_images(_source(values))
    devices = start_devices(values)
    images = images or tfcore.load_images(_source(values))
    start = tfcore.ImageRecipe.screencast() if values.preset else tfcore.ImageRecipe()
    return images, training.recipe_from(values, start).resolved(images), devices


def _source(values: flags.FlagValues) -> str:
    return values.data if values.data is not None else "mnist" if values.preset else "digits"
