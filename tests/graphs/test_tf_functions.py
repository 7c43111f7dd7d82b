"""Models under `@tf.function`, and bfloat16, which works on a copy of their graphs."""

import numpy as np
import pytest
import tensorflow as tf
from helpers import Decorated, Net, blobs, sgd_trainer, train, two_cpus

import tfcore
from tfcore.graphs.analysis import nodes
from tfcore.graphs.precision import in_bfloat16

X, Y = blobs()


@pytest.mark.parametrize("mode", ["xla", "graph"])
def test_a_decorated_model_is_traced_once_and_trains_like_its_plain_twin(mode):
    traces = []
    plain = sgd_trainer(mode=mode)
    decorated = sgd_trainer(lambda: Decorated(lambda net, x: traces.append(1) or net.logits(x)), mode=mode)
    counts = [len(traces) for _ in decorated.train((X, Y), batch_size=16, steps=9, every=1)]
    train(plain, (X, Y), steps=9)
    assert len(set(counts)) == 1
    np.testing.assert_allclose(decorated.predict(X), plain.predict(X), atol=1e-5)


def test_decorated_members_train_like_plain_ones():
    plain, decorated = (tfcore.MemberTrainer(m, tfcore.sgd(0.1), 2, metrics={}, mode="graph") for m in (Net, Decorated))
    for trainer in (plain, decorated):
        train(trainer, (X, Y), steps=5)
    np.testing.assert_allclose(decorated.predict(X), plain.predict(X), atol=1e-5)


def looping(net, x):
    def again(turn, hidden):
        return turn + 1, tf.tanh(hidden @ tf.transpose(net.first.w) @ net.first.w)

    x = tf.while_loop(lambda turn, _: turn < 2, again, (0, x), maximum_iterations=2)[1]
    return net.last(tf.cond(x[0, 0] > 0, lambda: net.first(x), lambda: net.first(x + 0)))


@pytest.mark.parametrize(
    ("forward", "options"),
    [(None, {"mode": "xla"}), (looping, {"mode": "auto"}), (None, {"strategy": two_cpus, "accumulate": 2})],
)
def test_bfloat16_reaches_into_functions_and_loops_and_leaves_their_traces_in_float32(forward, options):
    def trained(precision):
        own = options | ({"strategy": two_cpus()} if "strategy" in options else {})
        trainer = sgd_trainer(lambda: Decorated(forward), precision=precision, **own)
        train(trainer, (X, Y), steps=3)
        return trainer

    rounded, whole = trained("bfloat16"), trained("float32")
    assert 1e-6 < abs(rounded.model.first.w.numpy() - whole.model.first.w.numpy()).max() < 1e-2
    expected = rounded.model.forward(rounded.model, tf.constant(X[:16]))
    np.testing.assert_allclose(rounded.predict(X[:16], batch_size=16), expected, atol=1e-5)


def test_only_the_products_that_make_the_outputs_stay_float32():
    model = Decorated(looping)
    traced = tf.function(lambda x: in_bfloat16(lambda: (model(x),)), autograph=False).get_concrete_function(X)
    types = [
        tf.as_dtype(node.attr["T"].type).name for node in nodes(traced.graph.as_graph_def()) if node.op == "MatMul"
    ]
    assert sorted(types) == ["bfloat16"] * 4 + ["float32"]
