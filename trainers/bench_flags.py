"""The flags of `tfcore bench`."""

from absl import flags

from . import images_flags
from .parsing import Sizes


def define(values: flags.FlagValues) -> None:
    flags.DEFINE(Sizes(), "batch_sizes", None, "the batch sizes to time (--batch_size, or else 32,128,512)", values)
    images_flags.define(values)
    values["steps"].help = "steps to time at each size (about two seconds' worth)"
    for name in ("run_dir", "init_from", "epochs", "log_every", "eval_every", "checkpoint_every"):
        values[name].help = "accepted so that a flagfile of `tfcore images` works here; not used"
