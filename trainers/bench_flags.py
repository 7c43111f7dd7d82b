"""The flags of `tfcore bench`."""

from . import images_flags
from .parsing import Definer


def define_all(define: Definer) -> None:
    define.sizes("batch_sizes", "the batch sizes to time (--batch_size, or else 32,128,512)")
    images_flags.define_all(define)
    define.values["steps"].help = "steps to time at each size (about two seconds' worth)"
    for name in ("run_dir", "init_from", "epochs", "log_every", "eval_every", "checkpoint_every", "profile"):
        define.values[name].help = "accepted so that a flagfile of `tfcore images` works here; not used"
