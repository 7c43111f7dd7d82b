"""What the training commands share: building a recipe from the flags, and running a job with its output."""

import dataclasses
import shlex
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import tqdm
from absl import flags

from tfcore.errors import Diverged, InputError
from tfcore.quality.report import PAGE
from tfcore.utils.files import write_text

from ..parsing import FlagDict, format_flagfile, given
from ..startup import import_in_background
from . import user_model

if TYPE_CHECKING:
    import tensorflow as tf

    from tfcore.jobs.job import Job
    from tfcore.jobs.recipe import BaseRecipe

FLAGFILE = "flags.txt"


def recipe_from[R: BaseRecipe](values: flags.FlagValues, start: R) -> R:
    """Returns the recipe `start` with each field that a flag sets replaced."""
    chosen = given(values, recipe_flags(values, start))
    if "epochs" in chosen or "steps" in chosen:
        chosen = {"steps": None, "epochs": None} | chosen
    if "model" in values and values.model:
        chosen["model"] = user_model.load(values.model)
    recipe = dataclasses.replace(start, **chosen)
    for name in chosen.keys() & recipe.unused_fields():
        raise InputError(f"--{name} has no effect on {values.model}; drop it, or give the model that argument.")
    return recipe


def options_from(values: flags.FlagValues, strategy: "tf.distribute.Strategy") -> FlagDict:
    """Returns the keyword arguments of a job."""
    model = user_model.locate(values.model)[1] if values.model else None
    options = given(values, ("init_from", "log_every", "eval_every", "checkpoint_every", "profile"))
    return options | {"strategy": strategy, "settings": {"preset": values.preset, "model": model}}


def run_job(command: str, job: "Job", values: flags.FlagValues, data_flags: FlagDict) -> None:
    """Trains and finishes a job, printing its progress and its report. `data_flags` go into the run's flagfile."""
    run = job.run
    try:
        with job:
            for line in job.warnings + job.notes:
                print(line, flush=True)
            loading = import_in_background("tfcore.quality.page", *["sklearn.linear_model"] * (command == "table"))
            progress = job.train(progress_bar=True)
            write_flags(job, values, data_flags)
            _announce(job)
            for train, scores in progress:
                tqdm.tqdm.write(f"step {train.step:>{len(str(job.steps))}}  train: {train}  {job.eval_split}: {scores}")
                sys.stdout.flush()
            loading.join()
            report = job.finish()
    except Diverged as error:
        kept = f" The checkpoint of step {run.saved_step} is kept." * run.is_chief
        raise Diverged(f"{error}{kept}", error.step) from None
    except (KeyboardInterrupt, SystemExit):
        if run.is_chief and run.saved_step is not None:
            again = resume_command(command, run.directory, values)
            print(f"Stopped, with step {run.saved_step} saved. To go on: {again}", file=sys.stderr)
        raise
    speed = f" at {job.trainer.steps_per_second:,.0f} steps/s" if job.trainer.step else ""
    kept = f", and kept the weights of step {report.best_step:,}" if report.best_step else ""
    print(f"Trained {job.trainer.step:,} steps{speed}{kept}.")
    if run.is_chief:
        print(f"\n{report}\n\nReport: {run.directory / PAGE}")
        print(f"Run directory: {run.directory}\nTo see it: {tensorboard_command(run.directory)}")


def write_flags(job: "Job", values: flags.FlagValues, data_flags: FlagDict) -> None:
    """Writes the flagfile that repeats or resumes the run."""
    if job.run.is_chief:
        write_text(job.run.directory / FLAGFILE, format_flagfile(data_flags | _resolved_flags(values, job)))


def resume_command(command: str, directory: Path, values: flags.FlagValues) -> str:
    """Returns the shell command that resumes a run. It repeats the device flags, which the flagfile leaves out."""
    devices = "".join(f" --{name}={shlex.quote(value)}" for name, value in given(values, ("device", "tpu")).items())
    path = shlex.quote(str(directory))
    return f"tfcore {command} --flagfile={path}/{FLAGFILE} --run_dir={path}{devices}"


def recipe_flags(values: flags.FlagValues, recipe: "BaseRecipe") -> list[str]:
    """Returns the names of the recipe's fields that are also flags of this command, apart from `model`."""
    return [field.name for field in dataclasses.fields(recipe) if field.name in values and field.name != "model"]


def _resolved_flags(values: flags.FlagValues, job: "Job") -> FlagDict:
    """Returns every training choice, with absolute paths, so that the flagfile works anywhere and in later releases."""
    recipe, chosen = job.recipe, given(values, ("model", "checkpoint_every"))  # A sweep has neither flag.
    names = [field.name for field in dataclasses.fields(recipe) if field.name not in ("model", "reduction")]
    return {
        "preset": values.preset,
        "model": "{}:{}".format(*user_model.locate(values.model)) if chosen.get("model") else None,
        **{name: getattr(recipe, name) for name in names if name not in recipe.unused_fields()},
        **{name: getattr(job, name) for name in ("init_from", "log_every", "eval_every")},
        "checkpoint_every": chosen.get("checkpoint_every"),
    }


def _announce(job: "Job") -> None:
    """Prints where the run starts, how far it goes, and how its loop is compiled."""
    run, trainer = job.run, job.trainer
    for note in run.notes:
        print(note)
    if run.resumed_from is not None:
        done = " Its training is complete." if job.is_trained else ""
        print(f"Resuming {run.directory} from step {run.resumed_from:,}.{done}")
    why = f" because {trainer.mode_reason}" if trainer.mode_reason else ""
    if trainer.backend and not job.is_trained:
        goal = f"step {job.steps:,}{' at most' if getattr(job.recipe, 'patience', 0) and job.stopping else ''}"
        where = f"in {run.directory}" if run.is_chief else f"as worker {trainer.devices.workers.index}"
        rows, how = f"{len(job.rows['train']):,} rows", trainer.backend.description
        print(f"Training on {rows} to {goal} {where}, on {trainer.devices}, {how}{why}.", flush=True)


def tensorboard_command(directory: Path) -> str:
    """Returns the command that shows a run in TensorBoard, with its path if it is not on the PATH."""
    beside_python = shutil.which("tensorboard", path=Path(sys.executable).parent)
    program = beside_python if beside_python and not shutil.which("tensorboard") else "tensorboard"
    return shlex.join([program, "--logdir", str(directory)])
