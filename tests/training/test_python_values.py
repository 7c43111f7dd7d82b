"""A change to a Python value that the user's code reads takes effect, and costs a compilation only if it matters."""

import dataclasses
import types

import numpy as np
import pytest
import tensorflow as tf
from absl import flags
from helpers import Decorated, Net, Passthrough, blobs, lines, sgd_trainer, train, weights

import tfcore
from tfcore.modules.snapshot import Snapshot

X, Y = blobs()
SCALE = 1.0


@dataclasses.dataclass(slots=True)
class Config:
    scale: float = 1.0


def test_a_snapshot_sees_a_change_wherever_code_can_read_it(monkeypatch):
    class Model(tf.Module):
        shared = 1.0

    model, module, closed = Model(), types.ModuleType("settings"), {"deep": [types.SimpleNamespace(scale=1.0)]}
    model.mask, model.config, module.inner = np.ones((2, 3)).T, Config(), types.ModuleType("settings.inner")
    module.inner.scale, options = 1.0, flags.FlagValues()
    flags.DEFINE_float("scale", 1.0, "", flag_values=options)

    def loss():
        return lambda: closed, SCALE, module.inner.scale, options.scale

    for change in [
        lambda: model.mask.__setitem__((2, 1), 0),
        lambda: setattr(model.config, "scale", 2.0),
        lambda: setattr(Model, "shared", 2.0),
        lambda: setattr(closed["deep"][0], "scale", 2.0),
        lambda: setattr(module.inner, "scale", 2.0),
        lambda: setattr(options, "scale", 2.0),
        lambda: monkeypatch.setitem(globals(), "SCALE", 2.0),
    ]:
        function = tf.function(loss)
        before = Snapshot(model, function)
        assert Snapshot(model, function) == before
        change()
        assert Snapshot(model, function) != before


@pytest.mark.parametrize("kind", [Net, Decorated])
def test_an_array_edited_in_place_takes_effect(kind):
    model = kind(lambda net, x: net.logits(x * net.used_columns))
    model.used_columns = np.ones(5, np.float32)
    trainer = sgd_trainer(model)
    train(trainer, (X, Y), steps=5)
    model.used_columns[0] = 0
    before = model.first.w.numpy()
    train(trainer, (X, Y), steps=10)
    assert (model.first.w.numpy() != before).any(axis=0).tolist() == [False, True, True, True, True]


def test_the_loss_the_encoding_and_a_metric_follow_their_closures():
    factors = {"loss": 1.0, "encode": 1.0, "metric": 1.0}
    trainer = sgd_trainer(
        Passthrough,
        loss=lambda labels, outputs: factors["loss"] * outputs,
        encode=lambda x: factors["encode"] * x,
        metrics={"own": lambda labels, outputs: factors["metric"] * outputs},
    )
    found = []
    for name in ["nothing", *factors]:
        factors[name] = 2.0
        found.append([trainer.evaluate(([1.0], [0]))[figure] for figure in ("loss", "own")])
    assert found == [[1, 1], [2, 1], [4, 2], [4, 4]]


def test_a_custom_gradient_follows_its_closure():
    strength = [1.0]

    @tf.custom_gradient
    def scaled_gradient(x):
        return tf.identity(x), lambda upstream: strength[0] * upstream

    trainer = sgd_trainer(Passthrough, 1.0, loss=lambda labels, outputs: scaled_gradient(outputs))
    for _ in trainer.train(([1.0], [0]), batch_size=1, steps=2, every=1):
        strength[0] = 10.0
    assert trainer.model.one.numpy() == 1 - 1 - 10


def test_a_change_that_no_op_reads_keeps_the_compiled_loop():
    state, seconds = {"rate": 0.1, "best": 9.0}, set()
    trainer = sgd_trainer(rate=lambda step, steps: state["rate"])
    for scores in trainer.train((X, Y), batch_size=16, steps=3, every=1):
        state["best"] = scores["loss"]
        seconds.add(trainer.compile_seconds)
    assert len(seconds) == 1


def lower_the_rate(directory, steps, crash_at=None, restores=True):
    plateau = {"rate": 0.1}
    trainer = sgd_trainer(rate=lambda step, steps: plateau["rate"])
    with tfcore.Run(directory, trainer, checkpoint_every=5) as run:
        plateau["rate"] = run.state.get("rate", 0.1) if restores else 0.1
        for scores in trainer.train((X, Y), batch_size=16, steps=steps, every=5):
            run.record(train=scores)
            if scores.step == crash_at:
                raise RuntimeError("crash")
            plateau["rate"] = run.state["rate"] = plateau["rate"] / 10


def test_a_rate_that_the_loop_lowers_is_followed_and_resumes_only_where_it_was():
    lower_the_rate("whole", 20)
    assert [line["train"]["learning_rate"] for line in lines("whole")] == pytest.approx([0.1, 0.01, 1e-3, 1e-4])
    with pytest.raises(RuntimeError):
        lower_the_rate("run", 15, crash_at=15)
    with pytest.raises(tfcore.InputError, match=r"Keep that value in run\.state"):
        lower_the_rate("run", 15, restores=False)
    lower_the_rate("run", 15)
    lower_the_rate("run", 15, restores=False)
    lower_the_rate("run", 20)
    assert weights("run") == weights("whole")


def test_an_assigned_optimizer_takes_effect_and_adam_starts_from_its_first_step():
    trainer, data = sgd_trainer(Passthrough, 0.25, loss=lambda labels, outputs: outputs), ([1.0], [0])
    found = []
    for optimizer in [tfcore.sgd(0.5), tfcore.adam(1.0), tfcore.momentum(1.0, 0.5), tfcore.momentum(2.0, 0.5)]:
        before, trainer.optimizer = trainer.model.one.numpy(), optimizer
        train(trainer, data, steps=trainer.step + 1)
        found.append(before - trainer.model.one.numpy())
    assert found == pytest.approx([0.5, 1, 1, 2 * 1.5])
    with tfcore.Run("run", trainer), pytest.raises(tfcore.InputError, match="cannot change inside"):
        trainer.optimizer = tfcore.sgd(0.1)


def test_adam_starts_late_on_a_variable_whose_type_cannot_hold_the_step():
    class Short(tf.Module):
        def __init__(self):
            self.w = tf.Variable(tf.ones([], tf.bfloat16))

        def __call__(self, x):
            return x * tf.cast(self.w, tf.float32)

    trainer, data = sgd_trainer(Short, 0.0, loss=lambda labels, outputs: outputs), ([1.0], [0])
    train(trainer, data, steps=256)  # In bfloat16, 257 rounds to this.
    trainer.optimizer = tfcore.adam(0.5)
    train(trainer, data, steps=257)
    assert float(trainer.model.w) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("name", ["model", "loss", "seed", "mode", "accumulate", "learning_rate"])
def test_an_assignment_that_would_do_nothing_is_refused(name):
    with pytest.raises(AttributeError, match=r"new Trainer|trainer\.optimizer"):
        setattr(sgd_trainer(), name, None)


@pytest.mark.parametrize("own_seed", [0, 123])
def test_a_trainer_leaves_tensorflows_generator_where_it_was(own_seed):
    def later_draws(between):
        tf.random.set_seed(own_seed)
        tf.random.uniform([3])
        between()
        return [tf.random.uniform([3]).numpy().tolist() for _ in range(3)]

    assert later_draws(lambda: sgd_trainer().predict(X)) == later_draws(lambda: None)
    tf.random.set_seed(None)


def test_a_state_remembers_when_its_optimizer_started():
    switched, restored = sgd_trainer(), tfcore.Trainer(Net, tfcore.adam(0.1), metrics={}, mode="graph")
    train(switched, (X, Y), steps=20)
    switched.optimizer = tfcore.adam(0.1)
    restored.restore(switched.state())
    for trainer in (switched, restored):
        train(trainer, (X, Y), steps=23)
    assert weights(restored) == weights(switched)
