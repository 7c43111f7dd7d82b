"""The memory that a stream of TFRecords takes, and one ten times as long: `python -m benchmarks streams`."""

import sys
import tempfile
from pathlib import Path

import numpy as np

from ..processes import TFCORE, run_timed

ROWS = (100_000, 1_000_000)


def write_shards(folder, rows):
    import tensorflow as tf

    random, example = np.random.default_rng(0), tf.train.Example()
    features = example.features.feature
    for side in ("height", "width"):
        features[side].int64_list.value.append(28)
    for name, count in [*((f"train-{index}", rows // 10) for index in range(10)), ("test", 5000)]:
        with tf.io.TFRecordWriter(str(folder / f"{name}.tfrecord")) as writer:
            for index in range(count):
                features["image"].bytes_list.value[:] = [random.bytes(784)]
                features["label"].int64_list.value[:] = [index % 10]
                writer.write(example.SerializeToString())


def main():
    if len(sys.argv) > 1:
        return write_shards(Path(sys.argv[1]), int(sys.argv[2]))
    print("| Records | `tfcore images`, one epoch, s | Peak memory, MB |\n|---|---|---|")
    for rows in ROWS:
        with tempfile.TemporaryDirectory() as folder:
            # In another process, because a child's peak memory starts at its parent's.
            run_timed(sys.executable, "-m", __spec__.name, folder, rows)
            seconds, peak = run_timed(*TFCORE, "images", f"--data={folder}", "--epochs=1", f"--run_dir={folder}/run")
        print(f"| {rows:,} | {seconds:.0f} | {peak:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
