"""The flags of `tfcore sweep`."""

from .parsing import Definer
from .table_flags import define_table

_OF_ONE_RUN = (
    "model",
    "hidden",
    "activation",
    "learning_rate",
    "init_from",
    "log_every",
    "eval_every",
    "checkpoint_every",
)


def define_all(define: Definer) -> None:
    define.names("activations", "some of relu, tanh and sigmoid (relu,tanh)", growing=False)
    define.sizes("widths", "units in each hidden layer (4,16,64)")
    define.sizes("depths", "numbers of hidden layers (1,2)")
    define.rates("learning_rates", "the schedule's peaks (0.1 for sgd, 0.02 for momentum, 0.001 for adam)")
    define.whole("seeds", "how many times each net is trained, from --seed up (3)")
    define.whole("folds", "rank by cross-validation on this many folds (one split, by --validation_share)", least=2)
    define_table(define)
    for name in _OF_ONE_RUN:
        delattr(define.values, name)
    define.values["steps"].help = "the most steps of each net (30 epochs, and at least 2000 steps)"
