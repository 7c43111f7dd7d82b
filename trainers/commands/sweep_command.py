"""`tfcore sweep`: trains a grid of nets on a table, ranks them, and keeps the winner as a run."""

import dataclasses
import sys

from absl import flags

import tfcore
from tfcore.errors import count_of
from tfcore.quality.report import PAGE
from tfcore.sweeps.grid import Grid
from tfcore.utils.files import write_text

from ..parsing import format_flagfile, given
from . import table_command, training


def run(values: flags.FlagValues) -> None:
    grid = Grid(**given(values, [field.name for field in dataclasses.fields(Grid)]))
    data, decision, data_flags, strategy = table_command.load(values)
    options = {"settings": {"preset": values.preset}, "strategy": strategy} | given(values, ["profile"])
    sweep = tfcore.Sweep(data, values.run_dir, grid, table_command.net_recipe(values), decision, **options)
    is_chief = sweep.devices.workers.is_chief
    try:
        with sweep:
            shared = {name: getattr(sweep.recipe, name) for name in training.recipe_flags(values, sweep.recipe)}
            rates = sorted({trial.learning_rate for trial in sweep.trials})
            lists = dataclasses.asdict(grid) | {"learning_rates": rates}
            if is_chief:
                chosen = data_flags | {"preset": values.preset} | shared | lists
                write_text(sweep.directory / training.FLAGFILE, format_flagfile(chosen))
            done = f" ({sweep.size - sweep.left:,} are done)" * (sweep.left < sweep.size)
            plan = f"Training {count_of(sweep.left, 'net')}{done} in {sweep.directory}, on {sweep.devices}."
            print(*sweep.warnings, *sweep.notes, plan, sep="\n", flush=True)
            sweep.train(progress_bar=True)
            results = sweep.rank()
            print(f"\n{results}\n\nThe best, as an ordinary run, on the test rows:", flush=True)
            with sweep.winner(results.winner) as job:
                job.train(progress_bar=True)
                training.write_flags(job, values, data_flags)
                results.report = job.finish()
            sweep.save(results)
    except (KeyboardInterrupt, SystemExit):
        again = training.resume_command("sweep", sweep.directory, values)
        print(f"Stopped, with the finished nets saved. To go on: {again}", file=sys.stderr)
        raise
    if is_chief:
        print(f"{results.report}\n\nReport: {sweep.directory / PAGE}\nThe winner's run: {job.run.directory}")
        print(f"To see it: {training.tensorboard_command(sweep.directory)}")
