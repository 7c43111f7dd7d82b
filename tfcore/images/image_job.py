"""Training a classifier on images, through to its report."""

import os
from typing import Any, Unpack

import numpy as np
import tensorflow as tf

from ..data.rows import Rows
from ..jobs.export import Inputs
from ..jobs.job import Job, Options
from ..quality.report import Report
from .dataset import Images
from .image_recipe import ImageRecipe
from .temperature import find_temperature


class ImageJob(Job):
    """What `tfcore images` does. Inside `with`, `train()` shows the progress and `finish()` returns the `Report`."""

    recipe: ImageRecipe

    def __init__(
        self,
        images: Images,
        directory: str | os.PathLike[str] | None = None,
        recipe: ImageRecipe | None = None,
        **options: Unpack[Options],
    ) -> None:
        self._images, recipe = images, (recipe or ImageRecipe()).resolved(images)
        settings: dict[str, Any] = {"label_smoothing": recipe.label_smoothing}
        settings |= {"shape": images.shape, "classes": images.classes, "brightest": images.brightest}
        trainer = recipe.trainer(images, options.get("strategy"))
        if images.is_streamed:
            rows = {"train": images.train.with_order(recipe.batch_size, recipe.seed), "test": images.test}
            settings |= {f"train/{name}": text for name, text in images.train.digests.items()}
        else:
            rows = {"train": Rows(*images.train), "test": Rows(*images.test)}
        super().__init__(directory, recipe, trainer, rows, settings, options)

    def _settle(self) -> None:
        # Weights from another run have had some training, however few steps this one adds.
        steps = max(self.steps, self.recipe.default_steps(self._images.training_rows) if self.init_from else 0)
        if not self.recipe.label_smoothing or not steps:
            return
        state, devices = self.run.state, self.trainer.devices
        if state.get("temperature_step") != self.steps:
            state["temperature"] = find_temperature(self._images, self.recipe, steps, devices)
            state["temperature_step"] = self.steps
        self.temperature = state["temperature"]

    def _assess(self) -> Report:
        test = self._images.test
        pixels, labels = (test, test.labels()) if self._images.is_streamed else test
        report = Report(labels, self._scores(pixels))
        report.title, report.images = f"Classifying {' x '.join(map(str, self._images.shape))} images", pixels
        report.notes.append(
            f"Rows: {len(self.rows['train']):,} train, {len(labels):,} test. Test rows are only watched."
        )
        if self.temperature != 1:
            report.notes.append(
                f"The probabilities are calibrated by dividing the logits by {self.temperature:.3g}. That temperature "
                "is from a second, briefly trained model, on training rows that were held out from it."
            )
        return report

    def _inputs(self) -> Inputs:
        shape = self._images.shape
        about: dict[str, Any] = {"shape": shape, "brightest": self._images.brightest}
        about["mean"] = float(self._some_pixels().mean())
        return Inputs(tf.TensorSpec([None, *shape], tf.float32, "images"), lambda pixels: pixels, about)

    def _sample(self) -> Rows:
        return Rows(self._some_pixels())

    def _some_pixels(self) -> np.ndarray:
        images = self._images
        return (
            images.train.first_images() if images.is_streamed else images.train[0][:: images.training_rows // 1000 + 1]
        )
