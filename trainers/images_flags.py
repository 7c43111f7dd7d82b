"""The flags of `tfcore images`. Like each such module, it loads fast, for `--help` and mistyped flags."""

from .parsing import Definer
from .shared_flags import define_training


def define_all(define: Definer) -> None:
    define.text(
        "data", "digits (bundled; the default), mnist, fashion-mnist, an .npz, or a folder of IDX or TFRecord files"
    )
    define.choice("preset", ["screencast"], ": the MNIST accuracy lesson; any flag overrides it")
    define.number("label_smoothing", "share of each label that is spread over all classes (0.1)")
    define_training(
        define,
        hidden="256,128",
        optimizer="momentum",
        learning_rate="0.5 for sgd, 0.2 for momentum, 0.005 for adam",
        schedule="one_cycle",
        weight_decay="0.002",
        steps="20 epochs, and at least 2000 steps",
    )
