from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from helpers import read_csv, summary, weights
from tfcore_trainers.main import main

import tfcore
from tfcore.images import shards

DIGITS = tfcore.load_images()
SIDES = {"height": 8, "width": 8}
FORMS = {
    "png": lambda image: {"image/encoded": tf.io.encode_png(image).numpy()},
    "bytes": lambda image: {"image_raw": image.tobytes(), **SIDES},
    "float bytes": lambda image: {"image": image.astype("<f4").tobytes(), "depth": 1, **SIDES},
    "list": lambda image: {"pixels": image.ravel().astype(float), **SIDES},
}


def write(path, pixels, labels, form=FORMS["bytes"], compression=None):
    Path(path).parent.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(path, compression) as writer:
        for image, label in zip(pixels, labels, strict=True):
            example = tf.train.Example()
            for name, value in {"label": label, **form(image)}.items():
                kind = {"S": "bytes_list", "f": "float_list", "i": "int64_list"}[np.asarray(value).dtype.kind]
                values = [value] if isinstance(value, bytes) else np.atleast_1d(value).tolist()
                getattr(example.features.feature[name], kind).value.extend(values)
            writer.write(example.SerializeToString())


def rows_in(dataset):
    return [(image.astype(int).tolist(), label) for image, label in dataset.unbatch().as_numpy_iterator()]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_record_gives_the_same_pixels(form):
    pixels, labels = DIGITS.test[0][:80], np.arange(80) % 2
    write("all.tfrecord.gz", pixels, labels, FORMS[form], "GZIP")
    images = tfcore.load_images("all.tfrecord.gz")
    train, test = rows_in(images.train(0)), rows_in(images.test(0))
    assert sorted(train + test) == sorted(zip(pixels.tolist(), labels, strict=True))
    assert (images.shape, images.classes, len(images.train), len(images.test)) == ((8, 8, 1), 2, len(train), len(test))
    assert 5 < len(test) < 30 and rows_in(images.train(0)) == train != rows_in(images.train(1))


def test_the_command_streams_shards_resumes_exactly_and_predicts(capsys):
    for index in range(3):
        write(f"data/digits-train.tfrecord-{index:05}-of-00003", *(part[index::3] for part in DIGITS.train))
    write("data/digits-test.tfrecord-00000-of-00001", *DIGITS.test)
    flags = ["images", "--data=data", "--hidden=", "--schedule=constant", "--mode=graph", "--eval_every=100"]
    assert main([*flags, "--steps=15", "--run_dir=run"]) == main([*flags, "--steps=40", "--run_dir=run"]) == 0
    recipe = tfcore.ImageRecipe(hidden=(), schedule="constant", mode="graph", steps=40)
    with tfcore.ImageJob(tfcore.load_images("data"), "whole", recipe) as job:
        list(job.train())
    assert weights("run") == weights("whole")
    assert main(["predict", "--run_dir=run", "--data=data", "--output=out.csv"]) == 0
    answers = np.array(read_csv("out.csv")["prediction"], int)
    assert np.mean(answers == DIGITS.test[1]) == summary("run")["test"]["accuracy"] > 0.8

    write("data/digits-train.tfrecord-00000-of-00003", *(part[::3][::-1] for part in DIGITS.train))
    assert main([*flags, "--steps=50", "--run_dir=run"]) == 1
    assert "train/records was" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("labels", "form", "cause"),
    [
        (np.arange(200) // 100, FORMS["bytes"], "sorted by class"),
        (np.arange(200) % 2 * 255, FORMS["bytes"], "hold 255 but no 1"),
        (np.arange(200) % 2 / 2, FORMS["bytes"], "Cannot read data"),
        (np.arange(200) % 2, lambda image: {"photo": b""}, 'name the image "image"'),
        (np.arange(200) % 2, lambda image: {"image": image.tobytes()}, "64 bytes is unclear"),
        (np.arange(200) % 2, lambda image: {"x": image.astype("i4").tobytes(), "depth": 1, **SIDES}, "is unclear"),
        (np.arange(200) % 2, lambda image: FORMS["png"](image[: 7 + image.sum() % 2]), "all at one size"),
    ],
)
def test_faulty_shards_are_named(labels, form, cause, monkeypatch):
    monkeypatch.setattr(shards.Shards, "_shuffle_buffer", 64)
    monkeypatch.setattr(shards, "SCAN_BATCH_BYTES", 1000)
    write("data/train.tfrecord", DIGITS.test[0][:200], labels, form)
    with pytest.raises(tfcore.InputError, match=cause):
        tfcore.load_images("data")


def test_splits_are_found_by_name_and_secret_test_labels_are_passed_over():
    pixels, labels = DIGITS.test[0][:20], np.arange(20) % 2
    Path("data").mkdir()
    write("data/train/0.tfrecord", pixels, labels, compression="ZLIB")
    write("data/test-00000-of-00001", pixels, labels * 0 - 1)
    write("data/validation-00000-of-00001", pixels[:6], labels[:6])
    Path("data/train/0.tfrecord.idx").write_text("0 100")
    images = tfcore.load_images("data")
    assert (len(images.train), len(images.test)) == (20, 6)
    write("data/extra.tfrecord", pixels, labels)
    with pytest.raises(tfcore.InputError, match="must have just one of"):
        tfcore.load_images("data")


def test_a_truncated_shard_is_refused_before_training():
    write("train.tfrecord", *DIGITS.test)
    Path("train.tfrecord").write_bytes(Path("train.tfrecord").read_bytes()[:-9])
    with pytest.raises(tfcore.InputError, match="truncated"):
        tfcore.load_images("train.tfrecord")
