import numpy as np
import pytest
import tensorflow as tf
from helpers import blobs, small_trainer, train, weights

from tfcore.backends import choice
from tfcore.backends.backend import Graph, Unsupported

BACKENDS = [choice.XLA, choice.GRAPH, choice.EAGER]


@pytest.mark.parametrize("backend", BACKENDS, ids=lambda backend: backend.name)
def test_a_back_end_takes_nests_updates_variables_and_agrees_with_numpy(backend):
    total = tf.Variable([0.0, 0.0])

    def function(parts):
        total.assign_add(tf.reduce_sum(parts["x"], 0))
        return {"product": parts["x"] @ parts["w"]}

    x, w = np.random.default_rng(0).normal(size=(2, 2, 2)).astype(np.float32)
    compiled = backend.compile(function, {"x": tf.TensorSpec([2, 2]), "w": tf.TensorSpec([2, 2])})
    results = [compiled({"x": tf.constant(x), "w": tf.constant(w)}) for _ in range(2)]
    np.testing.assert_allclose(results[1]["product"], x @ w, 1e-6)
    np.testing.assert_allclose(total, 2 * x.sum(0), 1e-6)
    assert (compiled.traced is not None) == backend.traces


def test_xla_names_the_op_that_it_cannot_compile():
    compiled = choice.XLA.compile(lambda x: tf.strings.length(tf.as_string(x)), tf.TensorSpec([]))
    with pytest.raises(Unsupported, match="AsString"):
        compiled(tf.ones([]))


class Refusing(Graph):
    def compile(self, function, *specs):
        raise Unsupported("it lacks an op")


class Counting(Graph):
    name, compilations = "counting", 0

    def compile(self, function, *specs):
        self.compilations += 1
        return super().compile(function, *specs)


def test_a_new_back_end_needs_only_the_interface_and_a_place_in_the_choice(monkeypatch):
    train(expected := small_trainer(mode="graph"), blobs(), steps=5)
    monkeypatch.setattr(choice, "_PREFERRED", (Refusing(), counting := Counting()))
    train(trainer := small_trainer(mode="auto"), blobs(), steps=5)
    assert (trainer.mode, trainer.mode_reason, counting.compilations) == ("counting", "it lacks an op", 1)
    assert weights(trainer) == weights(expected)
