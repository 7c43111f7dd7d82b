"""The job that trains, calibrates, judges and exports an image classifier."""

from typing import Unpack

import tensorflow as tf

from ..data.rows import Rows
from ..jobs.export import ServingInputs, predict_proba
from ..jobs.job import Job, Options, StreamedRows
from ..quality.report import Report
from ..typing import JsonObject, PathLike
from .dataset import Images, Split
from .image_recipe import ImageRecipe
from .temperature import find_temperature


class ImageJob(Job[ImageRecipe]):
    """Does what `tfcore images` does. Inside `with`, `train()` yields the progress and `finish()` returns the `Report`.

    Args:
      images: From `load_images`.
      directory: The run directory, which is resumed if it holds this run. None makes a new one under `runs/`.
      recipe: The hyperparameters.
      **options: `init_from`, `log_every`, `eval_every`, `checkpoint_every`, `profile`, `strategy` and `settings`.
    """

    def __init__(
        self,
        images: Images[Split],
        directory: PathLike | None = None,
        recipe: ImageRecipe | None = None,
        **options: Unpack[Options],
    ) -> None:
        self._images, recipe = images, (recipe or ImageRecipe()).resolved(images)
        settings: JsonObject = {"label_smoothing": recipe.label_smoothing}
        settings |= {"shape": images.shape, "classes": images.classes, "brightest": images.brightest}
        trainer = recipe.trainer(images, options.get("strategy"))
        rows: dict[str, Rows | StreamedRows] = {}
        if isinstance(images.train, tuple):
            rows["train"] = Rows(*images.train)
        else:
            rows["train"] = images.train.with_order(recipe.batch_size, recipe.seed)
            settings |= {f"train/{name}": digest for name, digest in images.train.digests.items()}
        rows["test"] = Rows(*images.test) if isinstance(images.test, tuple) else images.test
        super().__init__(directory, recipe, trainer, rows, settings, options)

    def finish(self) -> Report:
        """Does what training is left, calibrates the probabilities, and writes the report and the SavedModel."""
        list(self.train())
        self.temperature, test = self._calibrate(), self._images.test
        pixels, labels = test if isinstance(test, tuple) else (test, test.labels())
        report = Report(labels, predict_proba(self.trainer, pixels, self.temperature))
        report.title, report.images = f"Classifying {' x '.join(map(str, self._images.shape))} images", pixels
        rows = f"Rows: {len(self.rows['train']):,} train, {len(labels):,} test. Test rows are only watched."
        report.notes = [self.recipe.describe(self.trainer), *report.notes, rows]
        if self.temperature != 1:
            report.notes.append(
                f"The probabilities are calibrated by dividing the logits by {self.temperature:.3g}. That temperature "
                "is from a second, briefly trained model, on training rows that were held out from it."
            )
        self._write_results(report, self.trainer, self._serving_inputs())
        return report

    def _calibrate(self) -> float:
        """Returns the temperature that undoes label smoothing. The run stores it, so that reopening fits nothing."""
        # Weights from another run have had some training, however few steps this one adds.
        steps = max(self.steps, self.recipe.default_steps(self._images.training_rows) if self.init_from else 0)
        if not self.recipe.label_smoothing or not steps:
            return 1.0
        state = self.run.state
        if state.get("temperature_step") != self.steps:
            state["temperature"] = find_temperature(self._images, self.recipe, steps, self.trainer.devices)
            state["temperature_step"] = self.steps
        return state["temperature"]

    def _serving_inputs(self) -> ServingInputs:
        """Returns what the SavedModel takes: float32 pixels `[rows, *shape]`, on the training data's scale."""
        images, train = self._images, self._images.train
        sample = train[0][:: images.training_rows // 1000 + 1] if isinstance(train, tuple) else train.first_images()
        metadata = {"shape": images.shape, "brightest": images.brightest, "mean": float(sample.mean())}
        return ServingInputs(tf.TensorSpec([None, *images.shape], tf.float32, "images"), Rows(sample), metadata)
