import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import replicated
import tensorflow as tf
from helpers import blobs, ended, free_ports, small_trainer, start_workers, summary, train, two_cpus
from replicated import assert_as_expected, make_trainer, outcome
from tfcore_trainers.main import main

import tfcore
from tfcore.distribute.sharding import split_evenly
from tfcore.training import sharded_step


@pytest.mark.parametrize(
    ("strategy", "accumulate", "mode"),
    [(None, 1, "graph"), (None, 4, "auto"), (two_cpus, 1, "auto"), (two_cpus, 2, "eager")],
)
def test_any_split_of_a_batch_matches_numpy(strategy, accumulate, mode):
    trainer = make_trainer(strategy=strategy and strategy(), accumulate=accumulate, mode=mode)
    assert_as_expected(outcome(trainer))
    assert trainer.mode == mode.replace("auto", "xla")


def test_two_workers_outlive_a_kill_match_numpy_and_leave_a_run_for_one_device():
    program = [sys.executable, replicated.__file__]
    (status, *_), (other_status, _, errors) = ended(start_workers([*program, "die"], program))
    assert (status, other_status) == (-9, 1)
    assert errors.splitlines()[-1].startswith("Another worker has stopped")
    shutil.copytree("worker0/run", "alone")

    for status, output, errors in ended(start_workers(program, program)):
        assert status == 0, errors
        found = json.loads(output)
        assert found.pop("resumed_from") == 3
        assert_as_expected(found)
    assert summary("worker0/run")["devices"] == "2 CPUs in 2 workers"
    assert not list(Path("worker1").iterdir())

    trainer = make_trainer(mode="graph")
    with tfcore.Run("alone", trainer) as run:
        assert_as_expected(outcome(trainer))
    assert run.resumed_from == 3


def test_shards_cover_each_row_once():
    random = np.random.default_rng(0)
    for rows, count in random.integers(1, 40, (200, 2)).tolist():
        for same_size in (False, True):
            shards = split_evenly(rows, count, same_size=same_size)
            assert [at for shard in shards for at in shard.indices(rows)[: shard.rows]] == list(range(rows))
            assert all(
                len(shard.indices(rows)) == shard.size > 0 and shard.indices(rows).max() < rows for shard in shards
            )
            assert len({shard.size for shard in shards}) == 1 or not same_size


def test_padding_shards_as_for_a_tpu_changes_nothing_and_members_split_too(monkeypatch):
    def trained(**options):
        trainer = tfcore.MemberTrainer(lambda: tfcore.MLP([5, 3]), tfcore.sgd(0.1), 2, mode="eager", **options)
        [scores] = train(trainer, blobs(), batch_size=7, steps=3)
        return scores["loss"], scores["rows"], trainer.predict(blobs(9)[0])

    whole = trained()

    def as_on_a_tpu(rows, count, same_size=None):
        return split_evenly(rows, count, same_size=same_size is not None)

    monkeypatch.setattr(sharded_step, "split_evenly", as_on_a_tpu)
    for found, expected in zip(trained(strategy=two_cpus()), whole, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)


def test_each_microbatch_of_a_batch_gets_its_own_seed():
    seeds = []

    class Noting(tfcore.MLP):
        def __call__(self, x, training, seed):
            if training and tf.executing_eagerly():
                seeds.append(tuple(seed.numpy() % 2**32))
            return super().__call__(x)

    train(small_trainer(lambda: Noting([5, 3]), strategy=two_cpus(), accumulate=2, mode="eager"), blobs(), steps=2)
    assert len(set(seeds)) == len(seeds) == 8


def test_replicas_leave_xla_for_a_model_that_it_rejects():
    class Hashing(tf.Module):
        def __call__(self, words):
            if not hasattr(self, "table"):
                self.table = tf.Variable(tf.zeros([9, 2]))
            return tf.gather(self.table, tf.strings.to_hash_bucket_fast(words, 9))

    trainer, data = small_trainer(Hashing, strategy=two_cpus(), metrics={}), (["yes", "no"] * 4, [1, 0] * 4)
    assert train(trainer, data, steps=9)[-1]["loss"] < 0.69
    assert trainer.mode == "graph"
    assert len(trainer.model.table.values) == 2


def test_a_job_on_replicas_exports_a_model_for_one_device():
    recipe = tfcore.ImageRecipe(hidden=(), steps=30, mode="graph")
    with two_cpus().scope(), tfcore.ImageJob(tfcore.load_images(), "run", recipe) as job:
        job.finish()
    pixels, labels = tfcore.load_images().test
    answers = tf.saved_model.load("run/saved_model")(pixels.astype("f"))["probability"].numpy().argmax(1)
    assert np.mean(answers == labels) == summary("run")["test"]["accuracy"] > 0.5
    assert summary("run")["devices"] == "2 CPUs"


def test_a_ready_model_must_come_from_the_strategys_scope():
    with pytest.raises(tfcore.InputError, match="was not made as the Trainer's strategy needs"):
        train(small_trainer(tfcore.MLP([5, 3]), strategy=two_cpus()), blobs(), steps=1)


def cluster(**jobs):
    return json.dumps({"cluster": jobs, "task": {"type": "worker", "index": 1}})


@pytest.mark.parametrize(
    ("flags", "config", "cause"),
    [
        (["--device=gpu"], "", "sees no GPU"),
        (["--device=tpu"], "", "sees no TPU"),
        (["--tpu=my-tpu"], "", "HOST:PORT"),
        (["--tpu="], "", "HOST:PORT"),
        (["--tpu=127.0.0.1:{port}"], "", "No TPU answers"),
        (["--tpu=local", "--device=cpu"], "", "drop one"),
        ([], "{worker: 1}", "TF_CONFIG must"),
        ([], cluster(worker=["127.0.0.1:1"]), "TF_CONFIG must"),
        ([], cluster(worker=["127.0.0.1:1", "127.0.0.1:2"], ps=["127.0.0.1:3"]), "only workers"),
    ],
)
def test_a_missing_device_is_an_error_and_never_a_cpu_run(flags, config, cause, monkeypatch, capsys):
    monkeypatch.setenv("TF_CONFIG", config)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [])
    assert main(["images", "--run_dir=run", *(flag.format(port=free_ports(1)[0]) for flag in flags)]) == 1
    assert cause in capsys.readouterr().err
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("gpus", "device", "expected"),
    [(1, "auto", "/GPU:0"), (2, "auto", "all"), (2, "gpu", "all"), (2, "cpu", "/CPU:0")],
)
def test_auto_takes_every_gpu(gpus, device, expected, monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [kind] * gpus)
    monkeypatch.setattr(tf.distribute, "OneDeviceStrategy", str)
    monkeypatch.setattr(tf.distribute, "MirroredStrategy", lambda: "all")
    assert tfcore.strategy(device) == expected


def test_a_profile_marks_twenty_steps_and_changes_no_weight():
    from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

    trainers = [small_trainer(mode="graph", metrics={}) for _ in range(2)]
    with tfcore.Run("run", trainers[0], profile=True):
        train(trainers[0], blobs(), steps=40)
    train(trainers[1], blobs(), steps=40)
    np.testing.assert_array_equal(*(trainer.model.last.w for trainer in trainers))
    [trace] = Path("run/train/plugins/profile").glob("*/*.xplane.pb")
    marked = [
        stat.int64_value or stat.uint64_value
        for plane in XSpace.FromString(trace.read_bytes()).planes
        for line in plane.lines
        for event in line.events
        for stat in event.stats
        if plane.stat_metadata[stat.metadata_id].name == "step_num"
    ]
    assert sorted(marked) == list(range(3, 23))
