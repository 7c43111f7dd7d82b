"""Training a classifier on images, through to its report."""

import os
from typing import Any, Unpack

import tensorflow as tf

from ..engine.rows import Rows
from ..jobs.export import Inputs
from ..jobs.job import Job, Options
from ..quality.report import Report
from .data import Images
from .recipe import ImageRecipe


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
        rows = {"train": Rows(*images.train), "test": Rows(*images.test)}
        settings = {"shape": images.shape, "classes": images.classes, "brightest": images.brightest}
        smoothing = {"label_smoothing": recipe.label_smoothing}
        super().__init__(directory, recipe, recipe.trainer(images), rows, smoothing | settings, options)

    def _assess(self) -> Report:
        pixels, labels = self._images.test
        report = Report(labels, self._scores(pixels))
        report.title, report.images = f"Classifying {' x '.join(map(str, self._images.shape))} images", pixels
        report.notes.append(
            f"Rows: {len(self.rows['train']):,} train, {len(labels):,} test. Test rows are only watched."
        )
        if smoothing := self.recipe.label_smoothing:
            report.notes.append(
                f"Label smoothing of {smoothing:g} lowers the confidence; --label_smoothing=0 does not."
            )
        return report

    def _inputs(self) -> Inputs:
        shape = self._images.shape
        about: dict[str, Any] = {"shape": shape, "brightest": self._images.brightest}
        about["mean"] = float(self._images.train[0][:: len(self.rows["train"]) // 1000 + 1].mean())
        return Inputs(tf.TensorSpec([None, *shape], tf.float32, "images"), lambda pixels: pixels, about)
