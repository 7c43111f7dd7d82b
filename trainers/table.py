"""`tfcore table`: trains a classifier on a table, and keeps the run and its report."""

from typing import Any

from absl import flags

import tfcore
from tfcore.quality.decision import Decision
from tfcore.tables.presets import PRESETS
from tfcore.tables.table import BUNDLED, TEST_SHARE, Table
from tfcore.utils.files import local_path

from . import training, user_model
from .parsing import given, require
from .shared_flags import DECISION, reading
from .startup import start_devices
from .table_flags import NET_FLAGS

_SPLIT = ("test_share", "test_data", "train_rows")


def run(values: flags.FlagValues) -> None:
    with user_model.errors_located(values.model):
        table, decision, own_flags, strategy = load(values)
        if given(values, NET_FLAGS):
            kind, recipe = tfcore.TableJob, net_recipe(values)
        else:
            kind, recipe = tfcore.EnsembleJob, training.recipe_from(values, tfcore.EnsembleRecipe())
        job = kind(table, values.run_dir, recipe, decision, **training.options_from(values, strategy))
        training.run_job("table", job, values, own_flags)


def load(values: flags.FlagValues) -> tuple[Table, Decision, dict[str, Any], Any]:
    """Also the flags that say the same from anywhere, and the strategy, which comes last so faults show at once."""
    rule, arguments = given(values, DECISION), _table_arguments(values)
    decision, table = Decision(**rule), tfcore.load_table(**arguments)
    strategy = start_devices(values, small_nets=True).strategy
    files = {name: arguments[name] for name in ("data", "test_data") if arguments.get(name, BUNDLED) != BUNDLED}
    paths = {name: local_path(file).resolve() for name, file in files.items()}
    return table, decision, arguments | paths | {"relabel": values.relabel} | rule, strategy


def net_recipe(values: flags.FlagValues) -> Any:
    start = getattr(tfcore.TableRecipe, values.preset)() if values.preset else tfcore.TableRecipe()
    return training.recipe_from(values, start)


def _table_arguments(values: flags.FlagValues) -> dict[str, Any]:
    preset = PRESETS[values.preset] if values.preset else {"test_share": TEST_SHARE}
    if values.preset:
        require(values, "data")
    if split := given(values, _SPLIT):
        preset = {name: value for name, value in preset.items() if name not in _SPLIT}
    columns = given(values, ("data", "features", "drop", "categories", "split_seed"))
    return {"data": BUNDLED} | preset | columns | reading(values) | split
