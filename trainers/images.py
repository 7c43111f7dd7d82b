"""`tfcore images`: trains a classifier and keeps the run."""

import shlex
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tqdm
from absl import flags

import tfcore
from tfcore.engine.intervals import default_interval, next_multiple
from tfcore.errors import Diverged, InputError
from tfcore.files import plain, write_text
from tfcore.images.data import Images, is_named
from tfcore.runs.directory import stored_settings

from . import image_job, user_model
from .parsing import flagfile

if TYPE_CHECKING:
    from tfcore.engine.rows import Rows
    from tfcore.engine.scores import Scores
    from tfcore.engine.trainer import Trainer
    from tfcore.images.recipe import ImageRecipe
    from tfcore.runs.run import Run

_FLAGFILE = "flags.txt"
_SCREENCAST_INTERVAL = 10


def run(values: flags.FlagValues) -> None:
    if values.run_dir == "":
        raise InputError("--run_dir is empty; name a directory, or leave the flag out to get a new one.")
    with user_model.errors_located(values.model):
        images, recipe = image_job.load(values)
        trainer = recipe.trainer(images)
        train, test = tfcore.Rows(*images.train), tfcore.Rows(*images.test)
        resolved = _resolved_flags(values, recipe)
        settings = _settings(resolved, images, test)
        kept = tfcore.Run(
            values.run_dir,
            trainer,
            settings=settings,
            checkpoint_every=values.checkpoint_every,
            init_from=resolved["init_from"],
        )
        try:
            with kept:
                scores = _train(kept, trainer, train, test, resolved)
        except Diverged as error:
            raise Diverged(f"{error} The checkpoint of step {kept.saved_step} is kept.", error.step) from None
        except (KeyboardInterrupt, SystemExit):
            if kept.saved_step is not None:
                directory = _quoted(kept.directory)
                again = f"tfcore images --flagfile={directory}/{_FLAGFILE} --run_dir={directory}"
                print(f"Stopped, with step {kept.saved_step} saved. To go on: {again}", file=sys.stderr)
            raise
    speed = f" at {trainer.steps_per_second:,.0f} steps/s" if trainer.step else ""
    print(f"\nTrained {trainer.step:,} steps{speed}. On {scores['rows']:,} test rows: {scores}")
    print(f"Run directory: {kept.directory}\nTo see it: {_tensorboard()} --logdir {_quoted(kept.directory)}")


def _train(run: "Run", trainer: "Trainer", train: "Rows", test: "Rows", resolved: dict[str, Any]) -> "Scores":
    steps, eval_every = resolved["steps"], resolved["eval_every"]
    if steps < trainer.step:
        raise InputError(f"{run.directory} is already at step {trainer.step}; ask for more --steps, or use a new one.")
    every = (resolved["log_every"], eval_every)
    reports = trainer.train(train, batch_size=resolved["batch_size"], steps=steps, every=every, progress_bar=True)
    write_text(run.directory / _FLAGFILE, flagfile(resolved))
    _announce(run, trainer, len(train), steps)
    scores = None
    for report in reports:
        if report.step % eval_every and report.step < steps:
            run.record(train=report)
        else:
            scores = trainer.evaluate(test)
            run.record(train=report, test=scores)
            tqdm.tqdm.write(f"step {report.step:>{len(str(steps))}}  train: {report}  test: {scores}")
            sys.stdout.flush()
    if scores is None:
        scores = trainer.evaluate(test)
        run.record(test=scores)
    return scores


def _announce(run: "Run", trainer: "Trainer", rows: int, steps: int) -> None:
    for note in run.notes:
        print(note)
    if run.resumed_from is not None:
        print(f"Resuming {run.directory} from step {run.resumed_from:,}.")
    how = {"xla": "compiled by XLA", "graph": "as a plain graph", "eager": "eagerly"}[trainer.mode]
    why = f" because {trainer.mode_reason}" if trainer.mode_reason else ""
    if trainer.step < steps:
        print(f"Training on {rows:,} rows to step {steps:,} in {run.directory}, {how}{why}.", flush=True)


def _resolved_flags(values: flags.FlagValues, recipe: "ImageRecipe") -> dict[str, Any]:
    """Every choice spelled out, with absolute paths, so that the flagfile works anywhere and under later defaults."""
    assert recipe.steps is not None
    source = image_job.source(values)
    unused = [name for name in image_job.MODEL_FLAGS if not recipe.model_takes(name)]
    log_every = values.log_every or (_SCREENCAST_INTERVAL if values.preset else default_interval(recipe.steps))
    a_tenth = _SCREENCAST_INTERVAL if values.preset else next_multiple(max(0, recipe.steps // 10 - 1), log_every)
    return {
        "data": source if is_named(source) else Path(source).expanduser().resolve(),
        "preset": values.preset,
        "model": "{}:{}".format(*user_model.locate(values.model)) if values.model else None,
        **{name: getattr(recipe, name) for name in image_job.RECIPE_FLAGS if name not in unused},
        "init_from": Path(values.init_from).expanduser().resolve() if values.init_from else None,
        "log_every": log_every,
        "eval_every": values.eval_every or a_tenth,
        "checkpoint_every": values.checkpoint_every,
    }


def _settings(resolved: dict[str, Any], images: Images, test: "Rows") -> dict[str, Any]:
    """What must match on resuming, and all that is needed to use the weights later."""
    settings = {name: resolved.get(name) for name in ("preset", "init_from", *image_job.WEIGHT_FLAGS)}
    settings["model"] = resolved["model"] and resolved["model"].rpartition(":")[2]
    settings |= {"shape": images.shape, "classes": images.classes, "brightest": images.brightest}
    if settings["init_from"] and (source := stored_settings(settings["init_from"])):
        # Weights of the right shapes would load into another activation, and score badly for no visible reason.
        for name in source.keys() & {"model", "preset", *image_job.MODEL_FLAGS}:
            if source[name] != plain(settings[name]):
                raise InputError(
                    f"The run in --init_from has {name} {source[name] or 'unset'}, and this one "
                    f"{plain(settings[name]) or 'unset'}; pass the same, or start with that run's --flagfile."
                )
    return settings | {f"test/{name}": text for name, text in test.digests.items()}


def _tensorboard() -> str:
    """`make run` uses an environment that is not on the PATH."""
    beside_python = shutil.which("tensorboard", path=Path(sys.executable).parent)
    return _quoted(Path(beside_python)) if beside_python and not shutil.which("tensorboard") else "tensorboard"


def _quoted(path: Path) -> str:
    return shlex.quote(str(path))
