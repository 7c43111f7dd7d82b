"""The flags of `tfcore images`. This module loads fast, for `--help` and mistyped flags."""

from absl import flags

from .parsing import Sizes, make_rivals


def define(values: flags.FlagValues) -> None:
    """No flag has a default of its own: the preset or the recipe supplies what the user leaves out."""

    def text(name: str, help: str) -> None:
        flags.DEFINE_string(name, None, help, flag_values=values)

    def choice(name: str, choices: list[str], note: str = "") -> None:
        flags.DEFINE_enum(name, None, choices, note, flag_values=values)
        values[name].help = " | ".join(choices) + note

    def whole(name: str, help: str, least: int = 1) -> None:
        flags.DEFINE_integer(name, None, help, lower_bound=least, flag_values=values)

    def number(name: str, help: str) -> None:
        flags.DEFINE_float(name, None, help, lower_bound=0, flag_values=values)

    text("data", "digits (bundled; the default), mnist, fashion-mnist, a folder of IDX files, or an .npz")
    text("run_dir", "where the run is kept; the same command there resumes it (a new one under runs/)")
    choice("preset", ["screencast"], ": the MNIST accuracy lesson; any flag overrides it")
    text("model", "FILE.py:NAME, your own tf.Module in place of the MLP")
    flags.DEFINE(Sizes(), "hidden", None, "widths of the hidden layers; empty for none (256,128)", values)
    choice("activation", ["relu", "tanh", "sigmoid"], " (relu)")
    choice("optimizer", ["sgd", "momentum", "adam"], " (momentum)")
    number("learning_rate", "the schedule's peak (0.5 for sgd, 0.2 for momentum, 0.005 for adam)")
    choice("schedule", ["one_cycle", "cosine", "constant"], " (one_cycle)")
    number("weight_decay", "decoupled decay of all but the biases (0.002)")
    number("clip_norm", "the greatest joint norm of the gradients (none)")
    number("label_smoothing", "share of each label that is spread over all classes (0.1)")
    whole("batch_size", "rows per step (128)")
    whole("steps", "the step to train up to (20 epochs, and at least 2000 steps)", least=0)
    number("epochs", "passes over the training rows, in place of --steps")
    make_rivals(values["steps"], values["epochs"])
    whole("seed", "decides the initial weights, the order of rows and any dropout (0)", least=0)
    text("init_from", "a run directory or checkpoint whose weights to start from")
    choice("mode", ["auto", "xla", "graph", "eager"], ": how the loop is compiled (auto)")
    whole("log_every", "steps between training scores (100, or more in runs over 10,000 steps)")
    whole("eval_every", "steps between test scores (about a tenth of the run)")
    whole("checkpoint_every", "steps between checkpoints (every 5 seconds)")
