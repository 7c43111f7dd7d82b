import collections
import csv
import gzip
import json
import os
import socket
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.python.distribute import tpu_strategy

import tfcore

ROOT = Path(__file__).resolve().parents[1]
COMMAND = [sys.executable, "-m", "tfcore_trainers"]


class Passthrough(tf.Module):
    """Its inputs are its outputs, so a test chooses the scores that the metrics see."""

    def __init__(self):
        self.one = tf.Variable(1.0)

    def __call__(self, x):
        return x * self.one


class Dropping(tf.Module):
    """Has all that makes resuming hard: dropout, and state that is not trained."""

    def __init__(self, rate=0.3, activation="relu", first_bias=0.0):
        self.first, self.last, self.rate = tfcore.Dense(5, 16, activation), tfcore.Dense(16, 3), rate
        self.first.b.assign_add(tf.fill([16], first_bias))
        self.centre = tf.Variable(tf.zeros(5), trainable=False)

    def __call__(self, x, training, seed):
        if training:
            self.centre.assign(0.9 * self.centre + 0.1 * tf.reduce_mean(x, 0))
        x = self.first(x - self.centre)
        return self.last(tf.nn.experimental.stateless_dropout(x, self.rate, seed) if training else x)


class Net(tf.Module):
    """Two small layers. `forward(net, x)` replaces the plain pass through them."""

    def __init__(self, forward=None, outputs=3):
        self.first, self.last = tfcore.Dense(5, 8, "tanh"), tfcore.Dense(8, outputs)
        self.forward = forward or Net.logits

    def logits(self, x):
        return self.last(self.first(x))

    def __call__(self, x):
        return self.forward(self, x)


class Decorated(Net):
    @tf.function
    def __call__(self, x):
        return self.forward(self, x)


def sgd_trainer(model=Net, rate=0.1, **options):
    """Quick to build: a plain graph with no metrics, unless told otherwise."""
    return tfcore.Trainer(model, tfcore.sgd(rate), **{"mode": "graph", "metrics": {}, **options})


def blobs(rows=203, features=5, classes=3, seed=0):
    random = np.random.default_rng(seed)
    labels = random.integers(0, classes, rows)
    inputs = random.normal(size=(rows, features)) + np.eye(classes, features)[labels] * 2
    return inputs.astype(np.float32), labels


def small_trainer(model=Dropping, optimizer=None, **options):
    return tfcore.Trainer(model, optimizer or tfcore.adam(tfcore.one_cycle(0.02)), **options)


def train(trainer, data, **options):
    return list(trainer.train(data, **{"batch_size": 16, **options}))


def weights(source):
    """Of a trainer, or of the newest checkpoint in a run directory."""
    is_trainer = isinstance(source, tfcore.Trainer)
    state = source.state() if is_trainer else np.load(max(Path(source).glob("checkpoints/*.npz")))
    return {name: state[name].tobytes() for name in state if name.startswith(("model/", "optimizer/"))}


def lines(directory):
    """metrics.jsonl without its one figure that depends on the clock."""
    parsed = [json.loads(line) for line in (Path(directory) / "metrics.jsonl").read_text().splitlines()]
    for line in parsed:
        line.get("train", {}).pop("steps_per_second", None)
    return parsed


def summary(directory):
    return json.loads((Path(directory) / "summary.json").read_text())


def event_steps(folder):
    """The steps of each tag as the files hold them, with none of TensorBoard's purging."""
    steps = collections.defaultdict(list)
    for path in sorted(Path(folder).glob("events.*")):
        for record in tf.data.TFRecordDataset(str(path)):
            event = tf.compat.v1.Event.FromString(record.numpy())
            for value in event.summary.value:
                steps[value.tag].append(event.step)
    return steps


def contents(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file() and path.name != ".lock"}


def command(*arguments, **environment):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, env=os.environ | environment, timeout=300
    )


def free_ports(count):
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


def start_workers(*commands):
    """One process for each command, on loopback, each in a folder of its own."""
    cluster, workers = {"worker": [f"127.0.0.1:{port}" for port in free_ports(len(commands))]}, []
    for index, own in enumerate(commands):
        Path(f"worker{index}").mkdir(exist_ok=True)
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        options = {"env": os.environ | {"TF_CONFIG": config}, "cwd": f"worker{index}"}
        workers.append(subprocess.Popen(own, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options))
    return workers


def ended(workers):
    """The exit status, output and errors of each."""
    try:
        texts = [worker.communicate(timeout=240) for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    return [(worker.returncode, *own) for worker, own in zip(workers, texts, strict=True)]


def unconnected_tpu_strategy():
    """TensorFlow's own TPU code, with two logical CPUs where it would have asked a TPU for its cores."""
    strategy, extended = object.__new__(tf.distribute.TPUStrategy), object.__new__(tpu_strategy.TPUExtended)
    tf.distribute.StrategyExtended.__init__(extended, strategy)
    cores = [f"/job:localhost/replica:0/task:0/device:CPU:{index}" for index in range(2)]
    vars(extended).update(
        _tpu_devices=np.array(cores, object)[:, None],
        _tpu_metadata=types.SimpleNamespace(num_cores=2),
        _logical_device_stack=[0],
        _device_assignment=None,
        _use_var_policy=True,
        _use_spmd_for_xla_partitioning=False,
        _using_custom_device=False,
    )
    tf.distribute.Strategy.__init__(strategy, extended)
    strategy._enable_packed_variable_in_eager_mode = True
    return strategy


def two_cpus():
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


def loans(rows=400, seed=0):
    """Columns of numbers with gaps, categories, an ID, free text and a constant, and a label that depends on three."""
    random = np.random.default_rng(seed)
    income, debt = random.lognormal(10, 0.5, rows).round(2), random.uniform(0, 60, rows).round(1)
    home = random.choice(["rent", "own", "café"], rows)
    log_odds = debt / 12 - np.log(income) + 6.2 + (home == "rent")
    return {
        "id": list(range(1000, 1000 + rows)),
        "income": [
            None if gap else value for value, gap in zip(income.tolist(), random.random(rows) < 0.1, strict=True)
        ],
        "debt": debt.tolist(),
        "home": home.tolist(),
        "noise": random.integers(0, 9, rows).tolist(),
        "comment": [f"called on day {day}" for day in random.permutation(rows)],
        "country": ["nl"] * rows,
        "default": (random.random(rows) < 1 / (1 + np.exp(-log_odds))).astype(int).tolist(),
    }


def write_csv(path, columns, **options):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **options).writerows([columns, *zip(*columns.values(), strict=True)])
    return path


def read_csv(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    return {name: [row[at] for row in rows] for at, name in enumerate(header)}


def idx_bytes(array):
    code = {"uint8": 8, "int8": 9, "int16": 11, "int32": 12, "float32": 13, "float64": 14}[array.dtype.name]
    header = bytes([0, 0, code, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


def write_idx_folder(folder, zipped=False, side=4):
    random = np.random.default_rng(0)
    folder.mkdir()
    arrays = {}
    for split, rows in [("train", 60), ("t10k", 20)]:
        arrays[f"{split}-images-idx3-ubyte"] = random.integers(0, 256, (rows, side, side), dtype=np.uint8)
        arrays[f"{split}-labels-idx1-ubyte"] = (np.arange(rows) % 10).astype(np.uint8)
    for name, array in arrays.items():
        content = idx_bytes(array)
        (folder / (name + ".gz" * zipped)).write_bytes(gzip.compress(content) if zipped else content)
    return list(arrays.values())
