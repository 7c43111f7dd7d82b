"""What `images` and `table` share: a recipe from the flags, and running a job with its progress and verdict."""

import dataclasses
import shlex
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tqdm
from absl import flags

from tfcore.errors import Diverged, InputError
from tfcore.quality.report import PAGE
from tfcore.utils.files import write_text

from . import user_model
from .parsing import flagfile, given
from .startup import load_meanwhile

if TYPE_CHECKING:
    from tfcore.jobs.job import Job, Options

FLAGFILE = "flags.txt"


def recipe_from(values: flags.FlagValues, start: Any) -> Any:
    chosen = given(values, recipe_flags(values, start))
    if "epochs" in chosen or "steps" in chosen:
        chosen = {"steps": None, "epochs": None} | chosen
    if "model" in values and values.model:
        chosen["model"] = user_model.load(values.model)
    recipe = dataclasses.replace(start, **chosen)
    for name in chosen.keys() & recipe.unused_fields():
        raise InputError(f"--{name} has no effect on {values.model}; drop it, or give the model that argument.")
    return recipe


def options_from(values: flags.FlagValues, strategy: Any) -> "Options":
    model = user_model.locate(values.model)[1] if values.model else None
    options: Any = given(values, ("init_from", "log_every", "eval_every", "checkpoint_every", "profile"))
    return options | {"strategy": strategy, "settings": {"preset": values.preset, "model": model}}


def run_job(command: str, job: "Job", values: flags.FlagValues, own_flags: dict[str, Any]) -> None:
    run = job.run
    try:
        with job:
            for line in job.warnings + job.notes:
                print(line, flush=True)
            loading = load_meanwhile("tfcore.quality.page", *["sklearn.linear_model"] * (command == "table"))
            progress = job.train(progress_bar=True)
            write_flags(job, values, own_flags)
            _announce(job)
            for train, watched in progress:
                tqdm.tqdm.write(f"step {train.step:>{len(str(job.steps))}}  train: {train}  {job.watched}: {watched}")
                sys.stdout.flush()
            loading.join()
            report = job.finish()
    except Diverged as error:
        kept = f" The checkpoint of step {run.saved_step} is kept." * run.is_chief
        raise Diverged(f"{error}{kept}", error.step) from None
    except (KeyboardInterrupt, SystemExit):
        if run.is_chief and run.saved_step is not None:
            again = command_to_go_on(command, run.directory, values)
            print(f"Stopped, with step {run.saved_step} saved. To go on: {again}", file=sys.stderr)
        raise
    speed = f" at {job.trainer.steps_per_second:,.0f} steps/s" if job.trainer.step else ""
    kept = f", and kept the weights of step {report.kept_step:,}" if report.kept_step else ""
    print(f"Trained {job.trainer.step:,} steps{speed}{kept}.")
    if run.is_chief:
        print(f"\n{report}\n\nReport: {run.directory / PAGE}")
        print(f"Run directory: {run.directory}\nTo see it: {tensorboard()} --logdir {shell_word(run.directory)}")


def write_flags(job: "Job", values: flags.FlagValues, own_flags: dict[str, Any]) -> None:
    if job.run.is_chief:
        write_text(job.run.directory / FLAGFILE, flagfile(own_flags | _resolved_flags(values, job)))


def command_to_go_on(command: str, directory: Path, values: flags.FlagValues) -> str:
    """The flagfile names no device, so that it works on any machine."""
    devices = "".join(f" --{name}={shlex.quote(value)}" for name, value in given(values, ("device", "tpu")).items())
    return f"tfcore {command} --flagfile={shell_word(directory)}/{FLAGFILE} --run_dir={shell_word(directory)}{devices}"


def recipe_flags(values: flags.FlagValues, recipe: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(recipe) if field.name in values and field.name != "model"]


def _resolved_flags(values: flags.FlagValues, job: "Job") -> dict[str, Any]:
    """Every choice spelled out, with absolute paths, so that the flagfile works anywhere and under later defaults."""
    recipe, chosen = job.recipe, given(values, ("model", "checkpoint_every"))
    names = [field.name for field in dataclasses.fields(recipe) if field.name not in ("model", "reduction")]
    return {
        "preset": values.preset,
        "model": "{}:{}".format(*user_model.locate(values.model)) if chosen.get("model") else None,
        **{name: getattr(recipe, name) for name in names if name not in recipe.unused_fields()},
        **{name: getattr(job, name) for name in ("init_from", "log_every", "eval_every")},
        "checkpoint_every": chosen.get("checkpoint_every"),
    }


def _announce(job: "Job") -> None:
    run, trainer = job.run, job.trainer
    for note in run.notes:
        print(note)
    if run.resumed_from is not None:
        done = " Its training is complete." if job.is_trained else ""
        print(f"Resuming {run.directory} from step {run.resumed_from:,}.{done}")
    how = {"xla": "compiled by XLA", "graph": "as a plain graph", "eager": "eagerly"}[trainer.mode]
    why = f" because {trainer.mode_reason}" if trainer.mode_reason else ""
    if not job.is_trained:
        goal = f"step {job.steps:,}{' at most' if getattr(job.recipe, 'patience', 0) and job.stopping else ''}"
        where = f"in {run.directory}" if run.is_chief else f"as worker {trainer.devices.workers.index}"
        rows = f"{len(job.rows['train']):,} rows"
        print(f"Training on {rows} to {goal} {where}, on {trainer.devices}, {how}{why}.", flush=True)


def tensorboard() -> str:
    """`make run` uses an environment that is not on the PATH."""
    beside_python = shutil.which("tensorboard", path=Path(sys.executable).parent)
    return shell_word(Path(beside_python)) if beside_python and not shutil.which("tensorboard") else "tensorboard"


def shell_word(path: Path) -> str:
    return shlex.quote(str(path))
