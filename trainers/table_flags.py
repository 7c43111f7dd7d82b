"""The flags of `tfcore table`."""

from .parsing import Definer
from .shared_flags import define_decision, define_label, define_spelling, define_training

NET_FLAGS = (
    *("preset", "model", "hidden", "activation", "scaling", "validation_share", "patience"),
    *("optimizer", "learning_rate", "schedule", "weight_decay", "clip_norm", "init_from"),
)


def define_all(define: Definer) -> None:
    define_table(define)
    for name in NET_FLAGS:
        define.values[name].help = f"* {define.values[name].help}"
    define.values["batch_size"].help = "rows per step (32 to 256; 128 for one net)"
    define.note = "Any flag marked * trains one net, with the defaults shown, in place of the default ensemble."


def define_table(define: Definer) -> None:
    define.text("data", "a CSV, TSV (either may be gzipped), .xlsx or Parquet file (breast-cancer, which is bundled)")
    define_label(define)
    define.names("features", "the columns to learn from (all but IDs, free text and constants)", growing=False)
    define.names("drop", "columns to leave out")
    define.names("categories", "columns whose numbers are codes, not quantities")
    define_spelling(define)
    define.number("test_share", "the share of each class that is kept for testing (0.2)")
    define.text("test_data", "a file of test rows, in place of a share")
    define.whole("train_rows", "train on the first N labelled rows and test on the rest, in place of either")
    define.rivals(["test_share"], ["test_data"], ["train_rows"])
    define.whole("split_seed", "decides which rows make up the test share (0)", least=0)
    define_decision(define)
    define.choice("preset", ["bankloan", "creditset"], ": a published experiment; any flag overrides it")
    define.choice("scaling", ["quantile", "standard", "none"], ": how numbers are encoded (quantile)")
    define.number("validation_share", "the share of training rows for early stopping and thresholds (0.2)")
    define.whole("patience", "checks without a lower validation loss before stopping; 0 never stops (10)", least=0)
    define_training(
        define,
        hidden="64",
        optimizer="adam",
        learning_rate="0.1 for sgd, 0.02 for momentum, 0.001 for adam",
        schedule="cosine",
        weight_decay="0",
        steps="20 to 30 epochs, and at least 1500 steps",
    )
