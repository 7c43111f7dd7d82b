"""Times start-up and other waits outside the loop, in the environment that `make run` sets up."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BIN = Path(__file__).resolve().parents[2] / ".venv" / "bin"
ROUNDS, RUN_SECONDS = 5, 10
COMMANDS = {
    "`tfcore table --help`": ([BIN / "tfcore", "table", "--help"], 0),
    "a mistyped flag": ([BIN / "tfcore", "images", "--stepz=1"], 2),
    "`import tensorflow`": ([BIN / "python", "-c", "import tensorflow"], 0),
    "`tfcore images`, as in `make run`": ([BIN / "tfcore", "images"], 0),
}


def seconds_of(command, status):
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        if subprocess.run(command, cwd=folder, capture_output=True).returncode != status:
            sys.exit(f"{command} failed.")
        return time.perf_counter() - started


def overhead_percent():
    """Returns the share of a run on MNIST that goes to its default logs, evaluations and checkpoints."""
    import tfcore

    images = tfcore.load_images(os.environ.get("MNIST") or "mnist")
    [timing] = tfcore.bench(lambda: tfcore.ImageRecipe().trainer(images), images.train, [128])
    recipe = tfcore.ImageRecipe(steps=round(RUN_SECONDS * timing.steps_per_second))
    with tempfile.TemporaryDirectory() as folder:
        with tfcore.ImageJob(images, folder, recipe) as job:
            progress, started = job.train(), time.perf_counter()
            list(progress)
        return 100 * (1 - job.trainer.step / job.trainer.steps_per_second / (time.perf_counter() - started))


def time_commands():
    turns = [[seconds_of(*each) for each in COMMANDS.values()] for _ in range(ROUNDS)]
    overheads = [subprocess.run([BIN / "python", __file__], capture_output=True, check=True).stdout for _ in range(3)]
    times = {f"{name}, seconds": own for name, own in zip(COMMANDS, zip(*turns, strict=True), strict=True)}
    return times | {f"Logs, evaluations and checkpoints in {RUN_SECONDS} s on MNIST, %": list(map(float, overheads))}


if __name__ == "__main__":
    print(overhead_percent())
