import numpy as np
import pytest
import tensorflow as tf
from helpers import Dropping, Passthrough, blobs, small_trainer, train, weights

import tfcore


class Linear(tf.Module):
    """`hook` lets a test put any op into the model."""

    def __init__(self, hook=lambda x: x):
        self.w, self.hook = tf.Variable(tf.random.normal([5, 3])), hook

    def __call__(self, x):
        return self.hook(x) @ self.w


class Embedded(tf.Module):
    def __init__(self):
        self.table, self.slope = tf.Variable(tf.zeros([4, 1])), tf.Variable(0.0)

    def __call__(self, x):
        return tf.nn.embedding_lookup(self.table, x["group"]) + self.slope * x["size"][:, None]


def test_a_regression_with_dict_inputs_an_embedding_and_its_own_metrics():
    random = np.random.default_rng(0)
    inputs = {"group": random.integers(0, 4, 300), "size": random.normal(size=300)}
    targets = np.array([1, -2, 0.5, 3])[inputs["group"]] + 2 * inputs["size"]

    def squares(labels, outputs, counted):
        return tf.reduce_sum(tf.where(counted, labels**2, 0)), tf.math.count_nonzero(counted)

    metrics = {
        "error": lambda labels, outputs: tf.abs(labels - outputs[:, 0]),
        "spread": tfcore.Metric(squares, lambda totals: np.sqrt(totals[0] / totals[1])),
    }
    trainer = tfcore.Trainer(Embedded, tfcore.sgd(0.1), loss=tfcore.squared_error(), metrics=metrics)
    before = trainer.evaluate((inputs, targets))
    train(trainer, (inputs, targets), epochs=20)
    assert before["error"] == pytest.approx(abs(targets).mean())
    assert before["spread"] == pytest.approx(np.sqrt((targets**2).mean()))
    assert trainer.mode == "xla"
    np.testing.assert_allclose(trainer.predict(inputs)[:, 0], targets, atol=1e-3)


@pytest.mark.parametrize("wrong", [4, -1])
def test_an_embedding_index_out_of_range_is_refused_not_clamped(wrong):
    inputs = {"group": np.array([0, 1, 2, 3] * 20), "size": np.zeros(80)}
    trainer = tfcore.Trainer(Embedded, tfcore.sgd(0.1), loss=tfcore.squared_error())
    trainer.evaluate((inputs, np.zeros(80)))
    inputs["group"][37] = wrong
    for use in (trainer.evaluate, lambda data: train(trainer, data, steps=1)):
        with pytest.raises(tfcore.InputError, match=rf"= {wrong} is not in \[0, 4\)") as error:
            use((inputs, np.zeros(80)))
        assert "\n" not in str(error.value)


@pytest.mark.parametrize("mode", ["xla", "graph"])
def test_weights_are_bit_identical_whatever_the_intervals(mode):
    results = []
    for every in (5000, (7, 450)):
        trainer = small_trainer(mode=mode)
        for scores in trainer.train(blobs(), batch_size=200, steps=1400, every=every):
            if scores.step % 450 == 0:
                trainer.evaluate(blobs(seed=1))
        results.append(weights(trainer))
    assert results[0] == results[1]


def test_reports_come_at_each_interval_and_a_loop_can_be_left_and_taken_up():
    whole, broken = small_trainer(), small_trainer()
    reports = train(whole, blobs(), steps=22, every=(10, 4))
    assert [(s.step, s["rows"] // 16) for s in reports] == [(4, 4), (8, 4), (10, 2), (12, 2), (16, 4), (20, 4), (22, 2)]
    next(broken.train(blobs(), batch_size=16, steps=22, every=9))
    assert broken.step == 9
    train(broken, blobs(), steps=22)
    assert weights(broken) == weights(whole)
    with pytest.warns(RuntimeWarning, match="Nothing to train: the trainer is at step 22"):
        assert train(broken, blobs(), steps=22) == []


def test_a_state_is_a_copy_that_training_never_touches():
    trainer = small_trainer(mode="graph")
    state = trainer.state()
    before = {name: value.copy() for name, value in state.items()}
    trainer.restore_weights(state)
    train(trainer, blobs(), steps=5)
    assert all((state[name] == before[name]).all() for name in state)


def test_the_seed_decides_initial_weights_from_any_global_generator():
    class FromNumpy(Linear):
        def __init__(self):
            super().__init__()
            self.b = tf.Variable(np.random.normal(size=3))

    first, again, other = (weights(small_trainer(FromNumpy, seed=seed)) for seed in (1, 1, 2))
    assert first == again
    assert all(first[name] != other[name] for name in ("model/w", "model/b"))


def test_each_step_draws_anew_and_only_training_drops():
    class Mask(Passthrough):
        def __call__(self, x, training, seed):
            x = x * self.one
            return tf.nn.experimental.stateless_dropout(x, 0.5, seed) if training else x

    trainer = tfcore.Trainer(Mask, tfcore.sgd(0), loss=lambda labels, outputs: outputs)
    data = (np.ones(10_000), np.zeros(10_000))
    kept = [scores["loss"] for scores in train(trainer, data, batch_size=10_000, steps=5, every=1)]
    assert len(set(kept)) == 5
    np.testing.assert_allclose(kept, 1, atol=0.05)
    assert trainer.evaluate(data)["loss"] == 1


def test_state_follows_training_and_no_evaluation_changes_it():
    class Counting(Linear):
        def __init__(self):
            super().__init__()
            self.calls = tf.Variable(0, trainable=False, dtype=tf.int64)

        def __call__(self, x):
            self.calls.assign_add(1)
            return super().__call__(x)

    trainer = small_trainer(Counting)
    train(trainer, blobs(), steps=12)
    before = weights(trainer)
    trainer.evaluate(blobs(), batch_size=10)
    trainer.predict(blobs()[0])
    assert (trainer.model.calls.numpy(), trainer.step, weights(trainer)) == (12, 12, before)


@pytest.mark.parametrize("mode", ["auto", "eager"])
def test_evaluation_covers_each_row_once(mode):
    trainer = tfcore.Trainer(Passthrough, tfcore.sgd(0), loss=lambda labels, outputs: outputs, mode=mode)
    for rows, batch_size in [(1, 7), (6, 7), (7, 7), (8, 7), (7 * 128 + 3, 7), (1025, None)]:
        values = np.arange(rows, dtype=np.float32)
        found = trainer.evaluate((values, values), batch_size=batch_size)
        assert (found["rows"], found["loss"]) == (rows, values.mean(dtype=np.float64))
        assert (trainer.predict(values, batch_size=batch_size) == values).all()


def test_nothing_is_traced_or_compiled_again_during_a_run():
    calls = []
    trainer = small_trainer(lambda: Linear(lambda x: calls.append(1) or x))
    seen = set()
    for _ in trainer.train(blobs(), batch_size=300, steps=2000, every=(333, 700)):
        trainer.evaluate(blobs(seed=1))
        seen.add(len(calls))
    assert len(seen) == 1


def test_a_change_to_the_model_takes_effect_even_if_an_evaluation_sees_it_first():
    class Scaled(tfcore.MLP):
        def __call__(self, x):
            return super().__call__(x) * getattr(self, "scale", 1.0)

    trainer, norms = small_trainer(lambda: Scaled([5, 3]), mode="graph", metrics={}), []
    for scores in trainer.train(blobs(), batch_size=8, steps=2, every=1):
        norms.append(scores["gradient_norm"])
        trainer.model.scale = 0.0
        trainer.evaluate(blobs())
    assert norms[0] > norms[1] == 0


def asserting(x):
    tf.debugging.assert_less(x, 1e6)
    return x


def branching(x):
    if tf.reduce_mean(x) > 0:
        x = 2 * x
    return x


@pytest.mark.parametrize(
    ("hook", "mode", "reason"),
    [
        (tf.tanh, "xla", ""),
        (branching, "xla", ""),
        (asserting, "graph", "would drop Assert"),
        (tf.function(lambda x: tf.debugging.check_numerics(x, "x")), "graph", "would drop CheckNumerics"),
        (lambda x: x - tf.reduce_sum(tf.boolean_mask(x, x > 9)), "graph", "Where"),
        (lambda x: tf.nn.conv1d(x[..., None], tf.ones([1, 1, 1]), 1, "SAME")[..., 0], "graph", "slow at Conv2D"),
        (lambda x: tf.ensure_shape(tf.numpy_function(np.tanh, [x], tf.float32), x.shape), "graph", "PyFunc"),
    ],
)
def test_the_mode_is_chosen_from_the_graph(hook, mode, reason):
    trainer = small_trainer(lambda: Linear(hook))
    first, last = train(trainer, blobs(), steps=200, every=100)
    assert trainer.mode == mode
    assert reason in trainer.mode_reason
    assert last["loss"] < first["loss"]
    assert trainer.evaluate(blobs())["accuracy"] > 0.6


def test_text_inputs_train_in_a_plain_graph_and_xla_says_why_not():
    def model():
        return Linear(lambda words: tf.one_hot(tf.strings.length(words), 5))

    data = (["a", "bb", "ccc"] * 10, [0, 1, 2] * 10)
    trainer = small_trainer(model, tfcore.sgd(1))
    train(trainer, data, steps=100)
    assert (trainer.mode, trainer.evaluate(data)["accuracy"]) == ("graph", 1)
    with pytest.raises(tfcore.InputError, match="XLA cannot compile"):
        train(small_trainer(model, mode="xla"), data, steps=1)


def test_eager_mode_shows_real_values():
    seen = []
    trainer = small_trainer(lambda: Linear(lambda x: seen.append(x.numpy().shape) or x), mode="eager")
    train(trainer, blobs(), steps=3)
    assert seen[-3:] == [(16, 5)] * 3


@pytest.mark.parametrize("mode", ["auto", "eager"])
@pytest.mark.parametrize(
    ("hook", "twin"),
    [
        (lambda x: tf.nn.dropout(x, 0.5), "stateless_dropout"),
        (tf.function(lambda x: x + tf.random.normal(x.shape)), "stateless_normal"),
        (lambda x: x + tf.random.get_global_generator().normal(x.shape), "stateless_"),
    ],
)
def test_stateful_random_ops_are_refused(hook, twin, mode):
    with pytest.raises(tfcore.InputError, match=twin):
        train(small_trainer(lambda: Linear(hook), mode=mode), blobs(), steps=1)


@pytest.mark.parametrize("mode", ["xla", "graph"])
def test_a_loss_that_is_not_finite_names_its_step(mode):
    # The weight goes 1, 0.7, 0.4, 0.1, -0.2, and the fifth step takes its logarithm.
    def loss(labels, outputs):
        return outputs + tf.stop_gradient(tf.math.log(outputs))

    trainer = tfcore.Trainer(Passthrough, tfcore.sgd(0.3), loss=loss, mode=mode)
    with pytest.raises(tfcore.Diverged, match="nan at step 5;") as error:
        train(trainer, ([1.0], [0]), steps=1000)
    assert error.value.step == 5


def test_weights_that_overflow_in_the_last_step_are_caught():
    trainer = tfcore.Trainer(Passthrough, tfcore.sgd(1e30), loss=lambda labels, outputs: outputs)
    with pytest.raises(tfcore.Diverged, match="no longer finite by step 1;"):
        train(trainer, ([1e30], [0]), steps=1)


def changed(array, row, value):
    array = np.array(array, np.result_type(array, value))
    array[row] = value
    return array


X, Y = blobs()
STRAY = tf.Variable(1.0, name="stray")
FIXED_STRAY = tf.Variable(1.0, trainable=False)


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        ((X, changed(Y, 9, 3)), {}, "Row 9 of the labels holds 3, but the model has 3 outputs"),
        ((X, changed(Y, 9, -1)), {}, "Row 9 of the labels holds -1"),
        ((X, changed(Y, 9, 0.5)), {}, "Row 9 of the labels holds 0.5"),
        ((X, np.eye(4)[Y]), {}, "must match"),
        ((X, np.ones((203, 3))), {}, "must sum to 1"),
        ((X, Y.astype(str)), {}, "must be one array of numbers"),
        ((changed(X, 4, np.nan), Y), {}, "Row 4 of the inputs holds nan"),
        ((changed(X.astype(float), 4, 1e300), Y), {}, "Row 4 of the inputs holds 1e\\+300"),
        (({"a": X, "b": X[1:]}, Y), {}, "inputs/a have 203 rows but the inputs/b have 202"),
        ((X, Y[:-1]), {}, "inputs have 203 rows but the labels have 202"),
        ((X[:0], Y[:0]), {}, "no rows"),
        ((X, None), {}, "no labels"),
        ((X, Y, -np.ones(203)), {}, "none negative"),
        (X, {}, r"must be \(inputs, labels\)"),
        ((X[:, :4], Y), {}, "cannot take these rows"),
        ((X, Y), {"loss": lambda labels, outputs: tf.reduce_mean(outputs)}, "one value per example"),
        ((X, Y), {"loss": lambda labels, outputs: outputs[:, :1] - outputs[:, 0]}, "one value per example"),
        ((X, Y), {"loss": lambda labels, outputs: outputs[:, 0] * FIXED_STRAY}, "neither trained nor saved"),
        ((X, Y), {"loss": tfcore.softmax_cross_entropy}, "add the parentheses"),
        ((X, Y), {"metrics": {"a": tfcore.accuracy}}, "add the parentheses"),
        ((np.ma.masked_less(X, 0), Y), {}, "masked"),
        ((X, Y), {"loss": lambda labels, outputs: tf.argmax(outputs, 1)}, "No gradient"),
        ((X, Y), {"loss": lambda labels, outputs: outputs[:, 0] * STRAY}, "stray"),
    ],
)
def test_bad_input_gets_a_one_line_cause(data, options, cause):
    with pytest.raises(tfcore.InputError, match=cause) as error:
        train(small_trainer(Linear, **options), data, steps=1)
    assert "\n" not in str(error.value)


def test_every_evaluation_checks_its_labels():
    trainer = small_trainer(Dropping)
    trainer.evaluate((X, Y))
    with pytest.raises(tfcore.InputError, match="Row 9"):
        trainer.evaluate((X, changed(Y, 9, 3)))


def test_bench_times_each_batch_size():
    timings = tfcore.bench(lambda: small_trainer(mode="graph"), (X, Y), [8, 64], steps=30)
    assert [(t.batch_size, t.steps, t.mode) for t in timings] == [(8, 30, "graph"), (64, 30, "graph")]
    assert all(t.examples_per_second == t.batch_size * t.steps_per_second and t.compile_seconds > 0 for t in timings)
