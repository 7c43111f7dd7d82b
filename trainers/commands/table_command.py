"""`tfcore table`: trains a classifier on a table, and keeps the run and its report."""

from typing import TYPE_CHECKING

from absl import flags

import tfcore
from tfcore.quality.decision import Decision
from tfcore.tables.presets import PRESETS
from tfcore.tables.table import BUNDLED, TEST_SHARE, Table
from tfcore.utils.files import local_path

from ..command_flags import DECISION_FLAGS, NET_FLAGS, reading_arguments
from ..parsing import FlagDict, given, require
from ..startup import start_devices
from . import training, user_model

if TYPE_CHECKING:
    import tensorflow as tf

    from tfcore.jobs.job import Job

_SPLIT_FLAGS = ("test_share", "test_data", "train_rows")


def run(values: flags.FlagValues) -> None:
    with user_model.locate_errors(values.model):
        table, decision, data_flags, strategy = load(values)
        options = training.options_from(values, strategy)
        if given(values, NET_FLAGS):
            job: Job = tfcore.TableJob(table, values.run_dir, net_recipe(values), decision, **options)
        else:
            recipe = training.recipe_from(values, tfcore.EnsembleRecipe())
            job = tfcore.EnsembleJob(table, values.run_dir, recipe, decision, **options)
        training.run_job("table", job, values, data_flags)


def load(values: flags.FlagValues) -> tuple[Table, Decision, FlagDict, "tf.distribute.Strategy"]:
    """Returns the table, the decision rule, the flags for both with absolute paths, and the strategy.

    The table is read first, so that a fault in it is reported without waiting for TensorFlow to load.
    """
    rule, arguments = given(values, DECISION_FLAGS), _table_arguments(values)
    decision, table = Decision(**rule), tfcore.load_table(**arguments)
    strategy = start_devices(values, small_nets=True).strategy
    files = {name: arguments[name] for name in ("data", "test_data") if arguments.get(name, BUNDLED) != BUNDLED}
    paths = {name: local_path(file).resolve() for name, file in files.items()}
    return table, decision, arguments | paths | {"relabel": values.relabel} | rule, strategy


def net_recipe(values: flags.FlagValues) -> "tfcore.TableRecipe":
    """Returns the recipe of one net: the preset's or the default one, with the flags applied."""
    start = getattr(tfcore.TableRecipe, values.preset)() if values.preset else tfcore.TableRecipe()
    return training.recipe_from(values, start)


def _table_arguments(values: flags.FlagValues) -> FlagDict:
    """Returns the arguments of `load_table`: the preset's, overridden by the flags."""
    preset = PRESETS[values.preset] if values.preset else {"test_share": TEST_SHARE}
    if values.preset:
        require(values, "data")
    if split := given(values, _SPLIT_FLAGS):
        preset = {name: value for name, value in preset.items() if name not in _SPLIT_FLAGS}
    columns = given(values, ("data", "features", "drop", "categories", "split_seed"))
    return {"data": BUNDLED} | preset | columns | reading_arguments(values) | split
