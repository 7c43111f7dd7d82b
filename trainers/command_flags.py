"""The flags of every subcommand. This loads neither NumPy nor TensorFlow, so `--help` and mistyped flags are fast."""

from absl import flags

from .parsing import FlagDict, FlagParser, given

DECISION_FLAGS = ("threshold", "false_positive_cost", "false_negative_cost", "min_recall")
PARSE_FLAGS = ("encoding", "missing", "decimal", "date_order")
# Any of these makes `table` train one net in place of the ensemble.
NET_FLAGS = (
    *("preset", "model", "hidden", "activation", "scaling", "validation_share", "patience"),
    *("optimizer", "learning_rate", "schedule", "weight_decay", "clip_norm", "init_from"),
)
# A sweep replaces these with lists, or has no use for them.
_SINGLE_RUN_FLAGS = (
    *("model", "hidden", "activation", "learning_rate", "init_from"),
    *("log_every", "eval_every", "checkpoint_every"),
)


def define_table(parser: FlagParser) -> None:
    _define_table_and_sweep(parser)
    for name in NET_FLAGS:
        parser.values[name].help = f"* {parser.values[name].help}"
    parser.values["batch_size"].help = "rows per step (32 to 256; 128 for one net)"
    parser.epilog = "Any flag marked * trains one net, with the defaults shown, in place of the default ensemble."


def define_sweep(parser: FlagParser) -> None:
    parser.strings("activations", "some of relu, tanh and sigmoid (relu,tanh)", append=False)
    parser.integers("widths", "units in each hidden layer (4,16,64)")
    parser.integers("depths", "numbers of hidden layers (1,2)")
    parser.numbers("learning_rates", "the schedule's peaks (0.1 for sgd, 0.02 for momentum, 0.001 for adam)")
    parser.integer("seeds", "how many times each net is trained, from --seed up (3)")
    parser.integer("folds", "rank by cross-validation on this many folds (one split, by --validation_share)", minimum=2)
    _define_table_and_sweep(parser)
    for name in _SINGLE_RUN_FLAGS:
        delattr(parser.values, name)
    parser.values["steps"].help = "the most steps of each net (30 epochs, and at least 2000 steps)"


def define_images(parser: FlagParser) -> None:
    parser.string(
        "data", "digits (bundled; the default), mnist, fashion-mnist, an .npz, or a folder of IDX or TFRecord files"
    )
    parser.enum("preset", ["screencast"], ": the MNIST accuracy lesson; any flag overrides it")
    parser.number("label_smoothing", "share of each label that is spread over all classes (0.1)")
    _define_training(
        parser,
        hidden="256,128",
        optimizer="momentum",
        learning_rate="0.5 for sgd, 0.2 for momentum, 0.005 for adam",
        schedule="one_cycle",
        weight_decay="0.002",
        steps="20 epochs, and at least 2000 steps",
    )


def define_predict(parser: FlagParser) -> None:
    parser.string("run_dir", "a finished run of `tfcore table` or `tfcore images`")
    parser.string("data", "the rows to score: a table, or images in an .npz, .npy or IDX file")
    parser.string("output", "the .csv, .tsv, .csv.gz, .tsv.gz or .parquet file to write")
    parser.number("threshold", "the least probability that counts as positive (the run's)")
    _define_parsing(parser)


def define_report(parser: FlagParser) -> None:
    parser.string("data", "a CSV, TSV or Parquet file with labels and scores")
    parser.strings(
        "score", "the column of scores, higher for the positive class (-NAME if lower); several are compared"
    )
    _define_label(parser)
    parser.string("run_dir", "where to write report.html and summary.json (a new directory under runs/)")
    _define_decision(parser)
    _define_parsing(parser, dates=False)


def define_bench(parser: FlagParser) -> None:
    parser.integers("batch_sizes", "the batch sizes to time (--batch_size, or else 32,128,512)")
    define_images(parser)
    parser.values["steps"].help = "steps to time at each size (about two seconds' worth)"
    for name in ("run_dir", "init_from", "epochs", "log_every", "eval_every", "checkpoint_every", "profile"):
        parser.values[name].help = "accepted so that a flagfile of `tfcore images` works here; not used"


def reading_arguments(values: flags.FlagValues) -> FlagDict:
    """Returns the arguments of `load_table` and `report_scores` that say how to read the file and its label."""
    renames = [pair.rpartition(":") for pair in values.relabel or []]
    if not all(old for old, _, _ in renames):
        raise flags.Error("--relabel takes OLD:NEW pairs, such as --relabel=Y:yes,N:no")
    return given(values, ("label", "positive", *PARSE_FLAGS)) | {"relabel": {old: new for old, _, new in renames}}


def _define_table_and_sweep(parser: FlagParser) -> None:
    parser.string("data", "a CSV, TSV (either may be gzipped), .xlsx or Parquet file (breast-cancer, which is bundled)")
    _define_label(parser)
    parser.strings("features", "the columns to learn from (all but IDs, free text and constants)", append=False)
    parser.strings("drop", "columns to leave out")
    parser.strings("categories", "columns whose numbers are codes, not quantities")
    _define_parsing(parser)
    parser.number("test_share", "the share of each class that is kept for testing (0.2)")
    parser.string("test_data", "a file of test rows, in place of a share")
    parser.integer("train_rows", "train on the first N labelled rows and test on the rest, in place of either")
    parser.alternatives(["test_share"], ["test_data"], ["train_rows"])
    parser.integer("split_seed", "decides which rows make up the test share (0)", minimum=0)
    _define_decision(parser)
    parser.enum("preset", ["bankloan", "creditset"], ": a published experiment; any flag overrides it")
    parser.enum("scaling", ["quantile", "standard", "none"], ": how numbers are encoded (quantile)")
    parser.number("validation_share", "the share of training rows for early stopping and thresholds (0.2)")
    parser.integer("patience", "checks without a lower validation loss before stopping; 0 never stops (10)", minimum=0)
    _define_training(
        parser,
        hidden="64",
        optimizer="adam",
        learning_rate="0.1 for sgd, 0.02 for momentum, 0.001 for adam",
        schedule="cosine",
        weight_decay="0",
        steps="20 to 30 epochs, and at least 1500 steps",
    )


def _define_training(parser: FlagParser, **defaults: str) -> None:
    """Defines the flags that shape a training run. `defaults` are the command's own, as its help shows them."""
    parser.string("run_dir", "where the run is kept; the same command there resumes it (a new one under runs/)")
    parser.string("model", "FILE.py:NAME, your own tf.Module in place of the MLP")
    parser.integers("hidden", "widths of the hidden layers; empty for none")
    parser.enum("activation", ["relu", "tanh", "sigmoid"], " (relu)")
    parser.enum("optimizer", ["sgd", "momentum", "adam"])
    parser.number("learning_rate", "the schedule's peak")
    parser.enum("schedule", ["one_cycle", "cosine", "constant"])
    parser.number("weight_decay", "decoupled decay of all but the biases")
    parser.number("clip_norm", "the greatest joint norm of the gradients (none)")
    parser.integer("batch_size", "rows per step, over all devices (128)")
    parser.integer("steps", "the step to train up to", minimum=0)
    parser.number("epochs", "passes over the training rows, in place of --steps")
    parser.alternatives(["steps"], ["epochs"], exclusive=False)
    parser.integer("seed", "decides the initial weights, the order of rows and any dropout (0)", minimum=0)
    parser.string("init_from", "a run directory or checkpoint whose weights to start from")
    parser.enum("mode", ["auto", "xla", "graph", "eager"], ": how the loop is compiled (auto)")
    parser.enum("device", ["auto", "cpu", "gpu", "tpu"], ": auto takes all local GPUs, else the CPU (auto)")
    parser.string("tpu", "local, or the HOST:PORT of the TPU to train on")
    parser.enum("precision", ["float32", "bfloat16"], ": of training's matrix products (float32)")
    parser.integer("accumulate", "take each batch in this many parts, to need less memory (1)")
    parser.boolean("profile", "record 20 steps for TensorBoard's profiler")
    parser.integer("log_every", "steps between training scores (100, or more in runs over 10,000 steps)")
    parser.integer("eval_every", "steps between the scores that are printed (about a tenth of the run)")
    parser.integer("checkpoint_every", "steps between checkpoints (every 5 seconds)")
    for name, default in defaults.items():
        parser.values[name].help += f" ({default})"


def _define_label(parser: FlagParser) -> None:
    parser.string("label", "the column that holds each row's true class")
    parser.string("positive", "the class to catch, against all others (1, yes or true; else the rarer of two)")
    parser.strings("relabel", "OLD:NEW,... renames classes; OLD: alone leaves its rows out")


def _define_parsing(parser: FlagParser, dates: bool = True) -> None:
    """Defines the flags that say how a table's text is parsed."""
    parser.string("encoding", "the file's text encoding, such as cp1252 or shift_jis (detected)")
    parser.strings("missing", "words that mean no value, beside blanks, NA, n/a, NULL, ? and the like")
    parser.enum("decimal", [".", ","], ": the decimal mark, if the file does not show it")
    if dates:
        parser.enum("date_order", ["dmy", "mdy", "ymd"], ": the order in 01/02/24, if the file does not show it")


def _define_decision(parser: FlagParser) -> None:
    parser.number("false_positive_cost", "what a false alarm costs; the costs set the threshold (1)")
    parser.number("false_negative_cost", "what a missed positive costs (1)")
    parser.number("min_recall", "the share of positives to catch, in place of costs")
    parser.number("threshold", "the least score that counts as positive, in place of either (0.5)", minimum=None)
    parser.alternatives(["threshold"], ["false_positive_cost", "false_negative_cost"], ["min_recall"])
