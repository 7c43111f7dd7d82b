"""Flags that several commands have."""

from typing import Any

from absl import flags

from .parsing import Definer, given

DECISION = ("threshold", "false_positive_cost", "false_negative_cost", "min_recall")
SPELLING = ("missing", "decimal", "date_order")


def define_training(define: Definer, **defaults: str) -> None:
    """`defaults` are the command's own, as its help shows them."""
    define.text("run_dir", "where the run is kept; the same command there resumes it (a new one under runs/)")
    define.text("model", "FILE.py:NAME, your own tf.Module in place of the MLP")
    define.sizes("hidden", "widths of the hidden layers; empty for none")
    define.choice("activation", ["relu", "tanh", "sigmoid"], " (relu)")
    define.choice("optimizer", ["sgd", "momentum", "adam"])
    define.number("learning_rate", "the schedule's peak")
    define.choice("schedule", ["one_cycle", "cosine", "constant"])
    define.number("weight_decay", "decoupled decay of all but the biases")
    define.number("clip_norm", "the greatest joint norm of the gradients (none)")
    define.whole("batch_size", "rows per step, over all devices (128)")
    define.whole("steps", "the step to train up to", least=0)
    define.number("epochs", "passes over the training rows, in place of --steps")
    define.rivals(["steps"], ["epochs"], exclusive=False)
    define.whole("seed", "decides the initial weights, the order of rows and any dropout (0)", least=0)
    define.text("init_from", "a run directory or checkpoint whose weights to start from")
    define.choice("mode", ["auto", "xla", "graph", "eager"], ": how the loop is compiled (auto)")
    define.choice("device", ["auto", "cpu", "gpu", "tpu"], ": auto takes all local GPUs, else the CPU (auto)")
    define.text("tpu", "local, or the HOST:PORT of the TPU to train on")
    define.choice("precision", ["float32", "bfloat16"], ": of training's matrix products (float32)")
    define.whole("accumulate", "take each batch in this many parts, to need less memory (1)")
    define.switch("profile", "record 20 steps for TensorBoard's profiler")
    define.whole("log_every", "steps between training scores (100, or more in runs over 10,000 steps)")
    define.whole("eval_every", "steps between the scores that are printed (about a tenth of the run)")
    define.whole("checkpoint_every", "steps between checkpoints (every 5 seconds)")
    for name, default in defaults.items():
        define.values[name].help += f" ({default})"


def define_label(define: Definer) -> None:
    define.text("label", "the column that holds each row's true class")
    define.text("positive", "the class to catch, against all others (1, yes or true; else the rarer of two)")
    define.names("relabel", "OLD:NEW,... renames classes; OLD: alone leaves its rows out")


def define_spelling(define: Definer, dates: bool = True) -> None:
    define.names("missing", "words that mean no value, beside blanks, NA, n/a, NULL, ? and the like")
    define.choice("decimal", [".", ","], ": the decimal mark, if the file does not show it")
    if dates:
        define.choice("date_order", ["dmy", "mdy", "ymd"], ": the order in 01/02/24, if the file does not show it")


def define_decision(define: Definer) -> None:
    define.number("false_positive_cost", "what a false alarm costs; the costs set the threshold (1)")
    define.number("false_negative_cost", "what a missed positive costs (1)")
    define.number("min_recall", "the share of positives to catch, in place of costs")
    define.number("threshold", "the least score that counts as positive, in place of either (0.5)", least=None)
    define.rivals(["threshold"], ["false_positive_cost", "false_negative_cost"], ["min_recall"])


def reading(values: flags.FlagValues) -> dict[str, Any]:
    """The arguments that say how to read a labelled table."""
    renames = [pair.rpartition(":") for pair in values.relabel or []]
    if not all(old for old, _, _ in renames):
        raise flags.Error("--relabel takes OLD:NEW pairs, such as --relabel=Y:yes,N:no")
    return given(values, ("label", "positive", *SPELLING)) | {"relabel": {old: new for old, _, new in renames}}
