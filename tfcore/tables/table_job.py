"""The job that trains, judges and exports one net on a table."""

from typing import Unpack

import numpy as np

from ..errors import InputError
from ..jobs.export import predict_proba
from ..jobs.job import Job, Options
from ..jobs.stopping import EarlyStopping, check_interval
from ..quality.decision import Decision
from ..quality.report import Report
from ..runs.directory import stored_settings
from ..typing import JsonObject, PathLike
from .encoded_table import EncodedTable
from .table import Table
from .table_recipe import TableRecipe


class TableJob(Job[TableRecipe]):
    """Trains one net on a table. Inside `with`, `train()` yields the progress and `finish()` returns the `Report`.

    Args:
      table: From `load_table`.
      directory: The run directory, which is resumed if it holds this run. None makes a new one under `runs/`.
      recipe: The hyperparameters.
      decision: How to choose the threshold.
      **options: `init_from`, `log_every`, `eval_every`, `checkpoint_every`, `profile`, `strategy` and `settings`.
    """

    MODEL_SETTINGS = ("ensemble", *Job.MODEL_SETTINGS, "scaling", "classes")

    def __init__(
        self,
        table: Table,
        directory: PathLike | None = None,
        recipe: TableRecipe | None = None,
        decision: Decision | None = None,
        **options: Unpack[Options],
    ) -> None:
        recipe, self._decision, classes = recipe or TableRecipe(), decision or Decision(), len(table.classes)
        if not isinstance(recipe, TableRecipe):
            raise InputError(f"TableJob takes a tfcore.TableRecipe, not {type(recipe).__name__}.")
        recipe.check(self._decision, classes)

        train, validation = table.train.split(recipe.validation_share)
        self._data = data = EncodedTable(table, train, recipe.scaling, directory, options.get("init_from"))
        self.encoding = data.encoding
        self._validation = data.rows(validation) if len(validation.labels) else None
        splits = {"train": data.rows(train), "validation": self._validation, "test": data.test}
        rows = {name: split for name, split in splits.items() if split}

        recipe = recipe.for_rows(len(train.labels))
        trainer = recipe.make_trainer((self.encoding.width,), classes, self.encoding.expand, options.get("strategy"))
        super().__init__(directory, recipe, trainer, rows, table.settings, options, json_files=data.json_files)
        if recipe.patience and self._validation:
            interval = check_interval(len(train.labels), recipe.batch_size)
            self.stopping = EarlyStopping(self.run, trainer, recipe.patience, interval)
        self.notes = data.notes(", ".join(f"{len(split):,} {name}" for name, split in rows.items()))
        self.warnings = data.warnings
        if self.init_from and self.steps:
            self.warnings += self._leakage_warnings(stored_settings(self.init_from))

    def finish(self) -> Report:
        """Does what training is left, restores the best weights, and writes the report and the SavedModel."""
        list(self.train())
        best_step, metrics = None, None
        if self.stopping:
            self.stopping.restore_best_weights()
            best_step = next(iter(self.stopping.best_steps), None)
            metrics = dict(self.trainer.evaluate(self.rows["validation"]))
            metrics.pop("auc_curves", None)

        held_out = self._validation.arrays if self._validation else None
        validation = (np.asarray(held_out.labels), predict_proba(self.trainer, held_out.inputs)) if held_out else None
        report = self._data.report("the net", self.trainer, self._decision, validation)
        report.best_step, report.notes = best_step, [self.recipe.describe(self.trainer, best_step), *report.notes]
        self._write_results(report, self.trainer, self._data.serving_inputs(), metrics)
        return report

    def _leakage_warnings(self, source: JsonObject) -> list[str]:
        """Warns if the run in `init_from`, whose settings are `source`, may have trained on rows held out here."""
        for split, warning in [
            ("test", "had other test rows; if it trained on these, every figure is too good"),
            ("validation", "may have trained on these validation rows, which set the threshold"),
        ]:
            if split in self.rows and source.get(f"{split}/inputs") != self.rows[split].digests["inputs"]:
                return [f"The run in --init_from {warning}."]
        return []
