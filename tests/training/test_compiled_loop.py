"""Reads the loops that tfcore traces, for what they compute in and for what a GPU or TPU could not take."""

import re
import types

import numpy as np
import pytest
import tensorflow as tf
from helpers import Dropping, blobs, loans, small_trainer, train, two_cpus, unconnected_tpu_strategy, write_csv
from tensorflow.python.framework import op_def_registry

import tfcore
from tfcore.graphs.analysis import nodes
from tfcore.training.loop import Loop

_CALLBACKS = ("PyFunc", "EagerPyFunc", "PyFuncStateless", "PrintV2", "Assert", "XlaHostCompute", "WriteSummary")
_SHAPED_BY_VALUES = ("Where", "Unique", "UniqueV2", "DynamicPartition")


@pytest.fixture
def loop_of(monkeypatch):
    """Traces without compiling, which would take most of the time and read nothing more."""
    monkeypatch.setattr(Loop, "_warm_up", lambda *_: None)
    seen = []  # Keeps the loops' variables alive.

    def traced(trainer, data):
        trainer.checkpointer = types.SimpleNamespace(before_training=lambda source, steps, loop: seen.append(loop))
        trainer.train(data, batch_size=15, steps=0)
        return seen[-1].compiled.traced

    return traced


def faults(function):
    graph, found = function.graph.as_graph_def(add_shapes=True), set()
    for node in nodes(graph):
        kinds = {kind for value in node.attr.values() for kind in (value.type, *value.list.type)}
        if node.op == "TPUCompilationResult":  # The compiler's message, on the host.
            continue
        kinds |= {result.type for result in getattr(op_def_registry.get(node.op), "output_arg", ())}
        found |= {dtype.name for dtype in (tf.string, tf.float64) if dtype.as_datatype_enum in kinds}
        if node.op in _CALLBACKS:
            found.add("host callback")
        if re.search("Random|Rng|Multinomial|TruncatedNormal", node.op) and "Stateless" not in node.op:
            found.add("stateful random")
        shapes = [tf.TensorShape(shape) for shape in node.attr["_output_shapes"].list.shape]
        is_product = node.op.startswith(("MatMul", "BatchMatMul", "Conv", "Gather", "Sum", "Exp", "Select"))
        if node.op in _SHAPED_BY_VALUES or (is_product and not all(shape.is_fully_defined() for shape in shapes)):
            found.add("dynamic shape")
    return found | {"int32 variable" for variable in function.variables if variable.dtype == tf.int32}


@pytest.mark.parametrize(
    ("fault", "body"),
    [
        ("dynamic shape", lambda x, count: tf.exp(x[: tf.argmax(x)])),
        ("string", lambda x, count: tf.strings.length(tf.as_string(x))),
        ("float64", lambda x, count: tf.cast(x, tf.float64)),
        ("int32 variable", lambda x, count: count.assign_add(1)),
        ("stateful random", lambda x, count: tf.random.normal([2])),
        ("host callback", lambda x, count: tf.py_function(abs, [x], tf.float32)),
    ],
)
def test_each_fault_is_seen_inside_a_loop(fault, body):
    count = tf.Variable(0)

    def looped(x):
        return tf.while_loop(lambda at: at < 2, lambda at: [(body(x, count), at + 1)[1]], [tf.constant(0)])

    assert faults(tf.function(looped, autograph=False).get_concrete_function(tf.zeros(4))) == {fault}


def test_no_built_in_loop_holds_what_a_gpu_or_tpu_cannot_take(loop_of):
    x, y = blobs()
    every_metric = {"accuracy": tfcore.accuracy(), "auc": tfcore.auc(), "confusion": tfcore.confusion()}
    optimizer = tfcore.adam(tfcore.cosine_decay(0.1), weight_decay=0.1, clip_norm=1)
    split = {"strategy": two_cpus(), "accumulate": 2, "precision": "bfloat16", "metrics": every_metric, "mode": "graph"}
    images, table = tfcore.load_images(), tfcore.load_table(write_csv("loans.csv", loans()), "default")
    ensemble = tfcore.EnsembleJob(table, "run")
    for trainer, data in [
        (tfcore.ImageRecipe().trainer(images), tf.data.Dataset.from_tensor_slices(images.train)),
        (tfcore.Trainer(Dropping, optimizer, **split), (x.astype(np.float64), y.astype(np.int32), np.ones(len(y)))),
        (ensemble.trainer, ensemble.rows["train"]),
    ]:
        assert faults(loop_of(trainer, data)) == set()


def test_the_loop_traces_for_a_tpu_with_one_all_reduce(loop_of):
    loop = loop_of(small_trainer(strategy=unconnected_tpu_strategy(), accumulate=2), blobs())
    ops = [node.op for node in nodes(loop.graph.as_graph_def())]
    assert (ops.count("TPUReplicateMetadata"), ops.count("CrossReplicaSum"), faults(loop)) == (1, 1, set())


class Convolving(tf.Module):
    def __init__(self):
        self.kernel, self.w = tf.Variable(tf.random.normal([2, 1, 1, 4])), tf.Variable(tf.random.normal([20, 3]) / 9)

    def __call__(self, x):
        features = tf.nn.conv2d(tf.cast(x, tf.float32)[:, :, None, None], self.kernel, 1, "SAME")
        return tf.reshape(tf.tanh(features), [-1, 20]) @ self.w


@pytest.mark.parametrize("members", [None, 2])
def test_bfloat16_rounds_the_hidden_products_and_keeps_logits_and_variables_whole(members):
    def is_short(labels, logits):
        return tf.cast(tf.cast(logits, tf.bfloat16), tf.float32)[:, 0] == logits[:, 0]

    def trained(precision):
        options = {"precision": precision, "metrics": {"short": is_short}, "mode": "graph"}
        kind, more = (tfcore.MemberTrainer, [members]) if members else (tfcore.Trainer, [])
        trainer = kind(Convolving, tfcore.sgd(0.1), *more, **options)
        return train(trainer, blobs(), steps=20)[-1], trainer.model.variables

    (scores, variables), (whole_scores, whole_variables) = trained("bfloat16"), trained("float32")
    # Rounding errors may cancel in a mean loss, but not in every weight.
    assert np.all(np.abs(variables[0] - whole_variables[0]).reshape(members or 1, -1).max(axis=1) > 1e-5)
    np.testing.assert_allclose(scores["loss"], whole_scores["loss"], 0.01)
    assert np.all(scores["short"] < 0.02)
    assert {variable.dtype for variable in variables} == {tf.float32}


def test_another_precision_is_another_run():
    with tfcore.Run("run", trainer := small_trainer(mode="graph", metrics={})):
        train(trainer, blobs(), steps=1)
    with pytest.raises(tfcore.InputError, match="precision was unset, now bfloat16"):
        tfcore.Run("run", small_trainer(precision="bfloat16")).__enter__()
