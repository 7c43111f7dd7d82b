"""`tfcore table`: trains a classifier on a table, and keeps the run and its report."""

from pathlib import Path
from typing import Any

from absl import flags

import tfcore
from tfcore.tables.data import BUNDLED, TEST_SHARE
from tfcore.tables.presets import PRESETS

from . import training, user_model
from .parsing import given, require
from .shared_flags import DECISION, reading
from .startup import load_tensorflow

_SPLIT = ("test_share", "test_data", "train_rows")


def run(values: flags.FlagValues) -> None:
    decision, arguments = given(values, DECISION), _table_arguments(values)
    rule = tfcore.Decision(**decision)
    with user_model.errors_located(values.model):
        table = tfcore.load_table(**arguments)
        load_tensorflow()
        start = getattr(tfcore.TableRecipe, values.preset)() if values.preset else tfcore.TableRecipe()
        recipe = training.recipe_from(values, start)
        job = tfcore.TableJob(table, values.run_dir, recipe, rule, **training.options_from(values))
        files = {name: arguments[name] for name in ("data", "test_data") if arguments.get(name, BUNDLED) != BUNDLED}
        paths = {name: Path(file).expanduser().resolve() for name, file in files.items()}
        training.run_job("table", job, values, arguments | paths | {"relabel": values.relabel} | decision)


def _table_arguments(values: flags.FlagValues) -> dict[str, Any]:
    preset = PRESETS[values.preset] if values.preset else {"test_share": TEST_SHARE}
    if values.preset:
        require(values, "data")
    if split := given(values, _SPLIT):
        preset = {name: value for name, value in preset.items() if name not in _SPLIT}
    columns = given(values, ("data", "features", "drop", "categories", "split_seed"))
    return {"data": BUNDLED} | preset | columns | reading(values) | split
