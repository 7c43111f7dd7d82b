import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from helpers import Dropping, blobs, contents, event_steps, lines, sgd_trainer, small_trainer, summary, train, weights
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import tfcore
from tfcore.graphs import fingerprint
from tfcore.runs import checkpoints
from tfcore.runs.events import histogram

DATA, TEST = blobs(), blobs(seed=1)


def run_until(directory, steps=60, *, trainer=None, data=DATA, batch_size=16, every=10, at_report=None, **options):
    trainer = trainer or small_trainer(mode="graph")
    with tfcore.Run(directory, trainer, **options) as run:
        for scores in trainer.train(data, batch_size=batch_size, steps=steps, every=every):
            run.record(train=scores, test=trainer.evaluate(TEST))
            if at_report:
                at_report(run, scores.step)
    return trainer


def crash_at(crash_step):
    def at_report(run, step):
        if step == crash_step:
            raise RuntimeError("crash")

    return at_report


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    directory = tmp_path_factory.mktemp("undisturbed")
    run_until(directory, settings={"note": "<b>"}, checkpoint_every=25)
    return directory


def test_the_directory_holds_what_tensorboard_and_scripts_need(undisturbed):
    logged, closing = lines(undisturbed), summary(undisturbed)
    assert [line["step"] for line in logged] == [10, 20, 30, 40, 50, 60]
    assert (closing["status"], closing["steps"], closing["test"]["rows"]) == ("finished", 60, 203)
    assert closing["steps_per_second"] > 0
    assert closing["test"].items() >= logged[-1]["test"].items()
    assert sorted(path.stem for path in undisturbed.glob("checkpoints/*")) == [f"step-0000000{n}" for n in (25, 50, 60)]

    training, test = (EventAccumulator(str(undisturbed / group)).Reload() for group in ("train", "test"))
    expected = {"loss", "accuracy", "auc", "learning_rate", "gradient_norm", "steps_per_second"}
    assert expected <= training.PluginTagToContent("scalars").keys()
    found = [tf.make_ndarray(event.tensor_proto) for event in test.Tensors("accuracy")]
    np.testing.assert_allclose(found, [line["test"]["accuracy"] for line in logged], rtol=1e-6)
    drawn = training.Tensors("weights/first/w")[-1]
    assert (drawn.step, tf.make_ndarray(drawn.tensor_proto)[:, 2].sum()) == (60, 80)
    assert "MatMul" in {node.op for node in training.Graph().node}
    assert b"\n    note: <b>" in training.Tensors("settings")[0].tensor_proto.string_val[0]


def test_weights_load_from_a_run_and_its_pr_curves_are_right(undisturbed):
    model = Dropping()
    tfcore.load_weights(model, undisturbed)
    trainer = small_trainer(model)
    assert trainer.evaluate(TEST)["loss"] == summary(undisturbed)["test"]["loss"]
    curve = EventAccumulator(str(undisturbed / "test")).Reload().Tensors("auc_curves/class_2")[-1]
    said, true = tf.nn.softmax(trainer.predict(TEST[0])).numpy()[:, 2] >= 0.3, TEST[1] == 2
    counts = [(said & true).sum(), (said & ~true).sum(), (~said & ~true).sum(), (~said & true).sum()]
    np.testing.assert_allclose(
        tf.make_ndarray(curve.tensor_proto)[:, 30], [*counts, true[said].mean(), said[true].mean()], rtol=1e-6
    )
    with pytest.raises(tfcore.InputError, match=r"model/centre was \[5\], now absent"):
        tfcore.load_weights(tfcore.MLP([5, 3]), undisturbed / "checkpoints" / "step-000000025.npz")


def test_a_crashed_run_resumes_to_the_same_weights_and_logs(undisturbed):
    options = {"settings": {"note": "<b>"}, "checkpoint_every": 25}
    live = {}
    for step in (20, 40, 60):
        with pytest.raises(RuntimeError):
            run_until("run", at_report=crash_at(step), **options)
        live.setdefault("test", EventAccumulator("run/test")).Reload()
    run_until("run", **options)
    run_until("run", **options)
    assert weights("run") == weights(undisturbed)
    assert lines("run") == lines(undisturbed)
    for group in ("train", "test"):
        assert event_steps(f"run/{group}")["loss"] == [10, 20, 30, 40, 50, 60]
        assert all(steps == sorted(set(steps)) for steps in event_steps(f"run/{group}").values())
    for viewer in (live["test"], EventAccumulator("run/test")):
        assert [event.step for event in viewer.Reload().Tensors("loss")] == [10, 20, 30, 40, 50, 60]


@pytest.mark.parametrize(("number", "exception"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)])
def test_a_signal_saves_and_stops(number, exception, undisturbed):
    handler = signal.getsignal(number)
    with pytest.raises(exception):
        run_until("run", at_report=lambda run, step: step == 30 and os.kill(os.getpid(), number))
    assert (summary("run")["status"], summary("run")["steps"]) == ("interrupted", 30)
    assert signal.getsignal(number) is handler
    run_until("run", every=7, checkpoint_every=11)
    assert weights("run") == weights(undisturbed)


def test_more_steps_train_on_at_the_rate_of_the_longer_run():
    run_until("run", 20)
    run_until("run", 100)
    rates = {line["step"]: line["train"]["learning_rate"] for line in lines("run")}
    assert list(rates) == list(range(10, 101, 10))
    assert rates[30] == pytest.approx(0.02 * (1 - 0.295) / 0.9)


def graph_trainer(model=Dropping, **options):
    return lambda: {"trainer": small_trainer(model, **{"mode": "graph", **options})}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda: {"data": (DATA[0] + np.eye(203, 5), DATA[1])}, "train/inputs was"),
        (lambda: {"data": (*DATA, np.ones(203))}, "train/weights was unset"),
        (lambda: {"batch_size": 17}, "batch_size was 16, now 17"),
        (lambda: {"settings": {"note": "other"}}, "note was <b>, now other"),
        (graph_trainer(seed=1), "seed was 0, now 1"),
        (graph_trainer(mode="xla"), "mode was graph, now xla"),
        (graph_trainer(optimizer=tfcore.adam(0.02)), r"learning_rate was one_cycle\(0.02, 0.1\), now 0.02"),
        (graph_trainer(optimizer=tfcore.sgd(0.02)), "optimizer was adam"),
        (graph_trainer(loss=tfcore.softmax_cross_entropy(0.1)), "loss was"),
        (graph_trainer(encode=lambda x: x / 2), "the model's code"),
        (graph_trainer(lambda: Dropping(rate=0.31)), "the model's code"),
        (graph_trainer(lambda: Dropping(activation="tanh")), "the model's code"),
        (graph_trainer(lambda: Dropping(first_bias=0.1)), "initial weights"),
        (graph_trainer(lambda: tfcore.MLP([5, 3])), "model/layers/0/b was absent"),
    ],
)
def test_a_change_is_refused_by_name_and_touches_nothing(change, cause, undisturbed):
    before = contents(undisturbed)
    with pytest.raises(tfcore.InputError, match=cause):
        run_until(undisturbed, 70, **{"settings": {"note": "<b>"}, **change()})
    assert contents(undisturbed) == before


def test_edits_to_custom_functions_are_refused_but_new_metrics_are_not():
    def trainer(scale=1.0, rate=0.1, **options):
        offsets = tf.constant(np.full((200, 3), scale, np.float32))
        inner = tf.function(lambda logits: tf.cond(logits[0, 0] > 0, lambda: logits * offsets[0], lambda: logits))

        def loss(labels, logits):
            return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, inner(logits))

        return small_trainer(optimizer=tfcore.sgd(lambda step, steps: rate), loss=loss, mode="graph", **options)

    run_until("run", 10, trainer=trainer())
    with pytest.raises(tfcore.InputError, match="the loss's code"):
        run_until("run", 20, trainer=trainer(scale=2.0))
    with pytest.raises(tfcore.InputError, match="the code that updates"):
        run_until("run", 20, trainer=trainer(rate=0.2))
    run_until("run", 20, trainer=trainer(metrics={"accuracy": tfcore.accuracy()}))
    assert ["accuracy" in line["test"] for line in lines("run")] == [False, True]


class Lazy(tf.Module):
    def __init__(self):
        self.b, self.w = tf.Variable(np.random.default_rng().normal(size=3).astype("f") * 1e-2), None

    def __call__(self, x):
        if self.w is None:
            self.w = tf.Variable(tf.random.normal([x.shape[1], 3]))
        return x @ self.w + self.b


def test_unseeded_and_late_variables_resume():
    first = run_until("run", 20, trainer=small_trainer(Lazy, mode="graph"))
    again = run_until("run", 20, trainer=small_trainer(Lazy, mode="graph"))
    assert weights(again) == weights(first)
    assert "model/w" in weights(again)


def test_divergence_keeps_the_last_good_checkpoint():
    trainer = small_trainer(optimizer=tfcore.sgd(lambda step, steps: tf.where(step < 33, 0.1, np.nan)), mode="graph")
    with pytest.raises(tfcore.Diverged, match="step 35"):
        run_until("run", trainer=trainer, checkpoint_every=10)
    assert summary("run")["status"] == "diverged"
    newest = np.load(max(Path("run/checkpoints").iterdir()))
    assert newest["step"] == 30
    assert all(np.isfinite(array).all() for array in newest.values())


def test_a_damaged_checkpoint_falls_back_to_the_one_before(undisturbed):
    run_until("run", checkpoint_every=25)
    newest = max(Path("run/checkpoints").iterdir())
    newest.write_bytes(newest.read_bytes()[:-100])
    runs = []
    run_until("run", at_report=lambda run, step: runs.append(run))
    assert (runs[0].resumed_from, [newest.name in note for note in runs[0].notes]) == (50, [True])
    assert (weights("run"), lines("run")) == (weights(undisturbed), lines(undisturbed))


def test_records_of_one_step_share_a_line_and_undefined_is_null():
    for _ in range(2):
        trainer = small_trainer(mode="graph")
        with tfcore.Run("run", trainer) as run:
            train(trainer, DATA, steps=5)
            run.record(odd=trainer.evaluate((TEST[0], TEST[1] * 0)))
            run.record(sparsity=tf.constant(0.25), odd={"own": np.float32(2)})
    [line] = lines("run")
    assert (line["step"], line["sparsity"], line["odd"]["own"], line["odd"]["auc"]) == (5, 0.25, 2, None)
    assert event_steps("run/own")["sparsity"] == [5]
    assert "auc" not in event_steps("run/odd")
    assert "NaN" not in Path("run/summary.json").read_text()


@pytest.mark.parametrize("values", [{"../up": {"a": 1}}, {"step": 1}, {"note": "text"}, {"test": {"a": "text"}}])
def test_bad_records_are_refused(values):
    with tfcore.Run("run", small_trainer()) as run, pytest.raises(tfcore.InputError):
        run.record(**values)
    assert not Path("up").exists()


def test_unnamed_runs_get_new_directories_and_unused_ones_are_removed():
    for value in (1, 2, None):
        with tfcore.Run(None, small_trainer()) as run:
            if value:
                run.record(value=value)
    assert sorted(summary(path)["value"] for path in Path("runs").iterdir()) == [1, 2]


def test_directories_that_are_not_ours_to_use(tmp_path):
    def refusal(directory):
        with pytest.raises(tfcore.InputError) as error, tfcore.Run(directory, small_trainer()):
            pass
        return str(error.value)

    (tmp_path / "thesis.txt").write_text("mine")
    assert "no tfcore run" in refusal(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]
    assert "Cannot write" in refusal(tmp_path / "thesis.txt" / "run")
    with tfcore.Run("live", small_trainer()):
        assert "Another process" in refusal("live")
    Path("live/run.json").write_text(json.dumps({"tfcore_format": 2}))
    assert "newer tfcore" in refusal("live")


def test_the_loops_own_state_resumes_and_a_break_is_not_called_finished():
    for _ in range(2):
        trainer = small_trainer(mode="graph")
        with tfcore.Run("run", trainer) as run:
            for scores in [] if run.state.get("done") else trainer.train(DATA, batch_size=16, steps=99, every=10):
                if scores.step == 10:
                    early = trainer.state()
                if scores.step == 40:
                    with pytest.raises(tfcore.InputError, match="cannot go back"):
                        trainer.restore(early)
                    trainer.restore_weights(early)
                    run.state |= {"done": True, "best": np.float32(0.5)}
                    break
        assert (summary("run")["status"], trainer.step, run.state) == ("stopped", 40, {"done": True, "best": 0.5})
        assert (trainer.model.last.w.numpy() == early["model/last/w"]).all()


def test_an_error_after_the_loop_loses_no_training():
    trainer = small_trainer(mode="graph")
    with pytest.raises(ZeroDivisionError), tfcore.Run("run", trainer):
        print(len(train(trainer, DATA, steps=30)) / 0)
    assert weights("run") == weights(trainer)


def test_init_from_starts_a_run_and_nothing_overwrites_a_resumed_one(undisturbed):
    started = run_until("run", 0, init_from=undisturbed)
    assert started.evaluate(TEST)["loss"] == summary(undisturbed)["test"]["loss"]
    tuned = weights(run_until("run", 20, init_from=undisturbed))
    assert weights(run_until("run", 20, init_from=undisturbed)) == tuned
    trainer = small_trainer(mode="graph")
    with pytest.raises(tfcore.InputError, match="use init_from"), tfcore.Run("run", trainer):
        tfcore.load_weights(trainer.model, undisturbed)
        train(trainer, DATA, steps=20)
    assert weights("run") == tuned


def test_training_prepared_outside_the_run_is_refused():
    trainer = small_trainer(mode="graph")
    reports = trainer.train(DATA, batch_size=16, steps=5)
    with pytest.raises(tfcore.InputError, match="inside the run"), tfcore.Run("run", trainer):
        next(reports)


def test_logs_whose_checkpoints_are_gone_are_not_wiped():
    run_until("run", 10)
    shutil.rmtree("run/checkpoints")
    with pytest.raises(tfcore.InputError, match="checkpoints are gone"):
        run_until("run", 10)
    assert len(lines("run")) == 1


def test_text_variables_resume_and_an_edited_update_in_a_helper_is_refused():
    class Named(Dropping):
        def __init__(self, decay):
            super().__init__()
            self.names, self.level = tf.Variable(["a", "bé"], trainable=False), tf.Variable(1.0, trainable=False)
            self.fade = tf.function(lambda: self.level.assign(self.level * decay))

        def __call__(self, x, training, seed):
            self.fade()
            return super().__call__(x, training, seed)

    for steps in (10, 20):
        trainer = run_until("run", steps, trainer=small_trainer(lambda: Named(0.9), mode="graph"))
    assert trainer.model.names.numpy()[1].decode() == "bé"
    assert trainer.model.level.numpy() == pytest.approx(0.9**20, rel=1e-5)
    with pytest.raises(tfcore.InputError, match="the code that updates"):
        run_until("run", 30, trainer=small_trainer(lambda: Named(0.8), mode="graph"))


@pytest.mark.parametrize("dtype", [tf.bfloat16, tf.float16, tf.float32, tf.float64], ids=lambda dtype: dtype.name)
def test_histograms_count_the_finite_values_as_numpy_does(dtype):
    finite = np.random.default_rng(0).normal(size=500).astype(dtype.as_numpy_dtype)
    values = np.append(finite, np.array([np.nan, np.inf, -np.inf], finite.dtype))
    found, (counts, edges) = histogram("w", values).histo, np.histogram(finite.astype(np.float64), 30)
    assert list(found.bucket) == counts.tolist()
    np.testing.assert_allclose([found.min, *found.bucket_limit], edges)
    assert values[:500].tolist() == finite.tolist()


def test_huge_constant_and_infinite_state_can_be_drawn():
    model = Dropping()
    model.extremes = [tf.Variable(value, trainable=False) for value in (3e38, np.inf, 0.0)]
    run_until("run", 10, trainer=small_trainer(model, mode="graph"))
    assert all(event_steps("run/train")[f"weights/extremes/{index}"] == [10] for index in range(3))


def test_the_back_end_an_older_digest_and_the_update_rule_never_refuse_a_run(monkeypatch):
    def notes(steps, **options):
        runs = []
        run_until("run", steps, trainer=sgd_trainer(**options), at_report=lambda run, step: runs.append(run))
        return " ".join(runs[0].notes)

    assert notes(10, mode="graph") == ""
    monkeypatch.setattr(tfcore.sgd(0).__class__, "apply", lambda *_: tf.constant(0.0))
    assert "goes on in mode xla" in notes(20, mode="auto")
    monkeypatch.setattr(fingerprint, "VERSION", fingerprint.VERSION + 1)
    assert "cannot be detected" in notes(30, encode=lambda x: x / 2)
    with pytest.raises(tfcore.InputError, match="the model's code has changed"):
        notes(40)


def test_leaving_a_run_saves_again_only_what_has_changed(monkeypatch):
    saved, save = [], checkpoints.save
    monkeypatch.setattr(
        checkpoints, "save", lambda *own, **options: saved.append(own[1]["step"]) or save(*own, **options)
    )
    for _ in range(2):
        run_until("run", 10, trainer=sgd_trainer(), checkpoint_every=100)
    assert saved == [0, 10]
    with tfcore.Run("run", trainer := sgd_trainer()):
        train(trainer, DATA, steps=11)
        trainer.model.last.b.assign([1, 2, 3])
    assert weights("run") == weights(trainer)


def test_a_folder_is_synced_after_each_rename_into_it(monkeypatch):
    calls, replace = [], os.replace
    monkeypatch.setattr(
        os, "replace", lambda old, new: calls.append(("rename", Path(new).parent.stat())) or replace(old, new)
    )
    monkeypatch.setattr(os, "fsync", lambda descriptor: calls.append(("sync", os.fstat(descriptor))))
    run_until("run", 10, trainer=sgd_trainer())
    renames = [at for at, (kind, _) in enumerate(calls) if kind == "rename"]
    assert renames
    assert all(calls[at + 1][0] == "sync" and os.path.samestat(calls[at][1], calls[at + 1][1]) for at in renames)


@pytest.mark.filterwarnings("error:Nothing to train")
def test_the_finished_checkpoint_outlives_extensions_that_fail():
    finished = weights(run_until("run", 20, trainer=sgd_trainer()))
    run_until("run", 20, trainer=sgd_trainer())
    for step in (70, 120):
        with pytest.raises(RuntimeError):
            run_until("run", 200, trainer=sgd_trainer(), checkpoint_every=10, at_report=crash_at(step))
    run_until("run", 20, trainer=sgd_trainer())  # As the first phase of a longer program would.
    with pytest.raises(RuntimeWarning):
        run_until("run", 30, trainer=sgd_trainer())
    kept = np.load("run/checkpoints/step-000000020.npz")
    assert {name: kept[name].tobytes() for name in finished} == finished
    assert len(list(Path("run/checkpoints").iterdir())) == 4


def test_recorded_arrays_reach_tensorboard_and_the_lines():
    picture, table = np.linspace(0, 1, 6).reshape(2, 3, 1), np.array([[1, 2], [3, 4]])
    with tfcore.Run("run", sgd_trainer()) as run:
        run.record(samples={"picture": picture, "table": table, "many": np.arange(20_000)}, row=[0.5, 1.5])
    assert lines("run") == [
        {"step": 0, "row": [0.5, 1.5], "samples": {"picture": picture.tolist(), "table": table.tolist()}}
    ]
    viewer = EventAccumulator("run/samples").Reload()
    shown = {tag: tf.make_ndarray(viewer.Tensors(tag)[0].tensor_proto) for tag in ("picture", "table", "many")}
    assert [viewer.SummaryMetadata(tag).plugin_data.plugin_name for tag in shown] == ["images", "text", "histograms"]
    assert tf.io.decode_png(shown["picture"][2]).numpy().ravel().tolist() == [0, 51, 102, 153, 204, 255]
    assert (shown["table"].astype(int).tolist(), shown["many"][:, 2].sum()) == (table.tolist(), 20_000)
    assert len(summary("run")["samples"]["many"]) == 20_000


@pytest.mark.parametrize("url", ["gs://bucket/run", Path("s3://bucket/run")])
def test_a_url_never_becomes_a_local_folder(url):
    for use in [
        lambda: tfcore.Run(url, sgd_trainer()),
        lambda: tfcore.Run("run", sgd_trainer(), init_from=url).__enter__(),
        lambda: tfcore.ImageJob(tfcore.load_images(), url),
        lambda: tfcore.Sweep(tfcore.load_table({"x": DATA[0][:, 0], "y": DATA[1]}, "y"), url),
        lambda: tfcore.Report([0, 1], [0.2, 0.7]).save(url),
        lambda: tfcore.load_images(url),
        lambda: tfcore.load_table(url, "y"),
        lambda: tfcore.predict(url, "in.csv", "out.csv"),
    ]:
        with pytest.raises(tfcore.InputError, match="is a URL"):
            use()
    assert {path.name for path in Path().iterdir()} <= {"run"}
