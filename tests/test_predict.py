"""`tfcore predict` and the SavedModel."""

import dataclasses
import gzip
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
import tensorflow as tf
from helpers import contents, idx_bytes, loans, read_csv, summary, write_csv
from sklearn.metrics import roc_auc_score
from tfcore_trainers.main import main

import tfcore
from tfcore.tables.io import database

RENAMED = {"income": "<script>", "debt": "=1+1", "home": 'a"; drop', "noise": "class"}
WITHOUT_TFCORE = """
import json, sys
sys.modules["tfcore"] = None
import tensorflow as tf
model = tf.saved_model.load(sys.argv[1])
raw = json.load(sys.stdin)
columns = {name: tf.constant(v, "string" if isinstance(v[0], str) else "float64") for name, v in raw.items()}
names = json.load(open(sys.argv[1] + "/assets.extra/tfcore.json"))["signature_names"]
served = model.signatures["serving_default"](**{names[name]: column for name, column in columns.items()})
answers = [text.decode() for text in served["prediction"].numpy()]
print(json.dumps([model(columns)["probability"].numpy().tolist(), answers]))
"""


def hostile(rows, seed):
    columns = {RENAMED.get(name, name): values for name, values in loans(rows, seed).items()}
    return columns | {"default": [["$x_1$", "=2+2"][label] for label in columns["default"]]}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("table") / "run"
    table = tfcore.load_table(hostile(400, 0), "default", test_data=hostile(300, 1))
    recipe = tfcore.TableRecipe(hidden=(8,), steps=200, learning_rate=0.01, mode="graph")
    with tfcore.TableJob(table, directory, recipe, tfcore.Decision(false_negative_cost=3)) as job:
        job.finish()
    return directory


def predicted(run, columns, *arguments, **options):
    write_csv("in.csv", columns, **options)
    assert main(["predict", f"--run_dir={run}", "--data=in.csv", "--output=out.csv", *arguments]) == 0
    return read_csv("out.csv")


def test_the_output_has_the_reports_scores_and_no_formula(run, capsys):
    columns = hostile(300, 1) | {"comment": ["@SUM(A1)", "-5", "+x"] * 100}
    found, figures = predicted(run, columns), summary(run)["test"]
    assert capsys.readouterr().err == ""
    assert list(found) == [*(name.replace("=", "'=") for name in columns), "prediction", "probability"]
    assert found["comment"][:3] == ["'@SUM(A1)", "-5", "'+x"]
    scores, labels = np.array(found["probability"], float), np.array(columns["default"]) == "=2+2"
    assert found["prediction"] == np.where(scores >= 0.25, "'=2+2", "$x_1$").tolist()
    assert figures["auc"] == pytest.approx(roc_auc_score(labels, scores), abs=1e-12)
    assert figures["errors"] == sum((scores >= 0.25) != labels)
    assert tfcore.report_scores("out.csv", "default", "probability", positive="=2+2").figures["auc"] == figures["auc"]
    assert set(predicted(run, columns, "--threshold=1")["prediction"]) == {"$x_1$"}


def test_the_savedmodel_alone_gives_the_same(run):
    columns = {name: hostile(50, 2)[name] for name in RENAMED.values()}
    columns['a"; drop'][:4] = [" CAFÉ ", "boat", "NA", ""]
    found = predicted(run, columns)
    raw = json.dumps({name: [np.nan if cell is None else cell for cell in cells] for name, cells in columns.items()})
    arguments = [sys.executable, "-c", WITHOUT_TFCORE, str(run / "saved_model")]
    scores, answers = json.loads(subprocess.run(arguments, input=raw, capture_output=True, text=True).stdout)
    assert scores == list(map(float, found["probability"]))
    assert answers == [text.removeprefix("'") for text in found["prediction"]]


def test_rows_keep_their_order_and_scores_however_the_file_is_saved(run, monkeypatch):
    monkeypatch.setattr(database, "_CELLS_PER_BATCH", 1)
    columns = hostile(5000, 3)
    whole = predicted(run, columns)
    assert whole["id"] == list(map(str, columns["id"]))
    last = {name.upper(): [str(cells[-1]).replace(".", ",")] for name, cells in reversed(columns.items())}
    assert predicted(run, last | {"Probability": [7]}, delimiter=";")["probability"] == whole["probability"][-1:]
    assert read_csv("out.csv")["input_Probability"] == ["7"]
    assert predicted(run, {name: [] for name in columns})["probability"] == []
    tfcore.predict(run, columns, "deep/out.parquet")
    stored = pyarrow.parquet.read_table("deep/out.parquet").to_pydict()
    assert (stored["=1+1"], stored["probability"]) == (columns["=1+1"], list(map(float, whole["probability"])))


def test_unfamiliar_columns_are_named(run, capsys):
    columns = hostile(200, 4)
    predicted(
        run, columns | {"<script>": [None] * 200, 'a"; drop': ["boat"] * 200, "=1+1": np.array(columns["=1+1"]) * 100}
    )
    missing, outside, unseen = capsys.readouterr().err.splitlines()
    assert '"<script>" is missing in 200 of 200 rows' in missing
    assert "outside the training range" in outside
    assert "unseen" in unseen
    predicted(run, columns | {"=1+1": np.array(columns["=1+1"]) / 100 + 1})
    assert "lowest tenth" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--data=late.csv"], 'line 5,000: the column "=1+1" holds "oops"'),
        (["--data=narrow.csv"], 'no column "=1+1", "a"; drop", "class"'),
        (["--output=./in.csv"], "would replace the input"),
        (["--output=out.xlsx"], "must end in"),
        (["--threshold=2"], "from 0 to 1"),
        (["--run_dir=."], "no training run"),
    ],
)
def test_a_failure_leaves_the_old_output_and_no_part_of_a_new_one(run, arguments, cause, capsys, monkeypatch):
    monkeypatch.setattr(database, "_CELLS_PER_BATCH", 1)
    columns = hostile(5000, 3)
    write_csv("in.csv", columns)
    write_csv("late.csv", columns | {"=1+1": [1] * 4998 + ["oops", 1]})
    write_csv("narrow.csv", {"<script>": [1], "other": [2]})
    tfcore.predict(run, hostile(3, 0), "out.csv")
    before = contents(".")
    assert main(["predict", f"--run_dir={run}", "--data=in.csv", "--output=out.csv", *arguments]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line
    assert contents(".") == before


class KnowsItsBatch(tf.Module):
    def __init__(self):
        self.layer, self.unsavable = tfcore.Dense(64, 10), {1, 2}

    def __call__(self, x):
        return self.layer(tf.reshape(x, [x.shape[0], 64]))


def test_images_from_each_kind_of_file():
    digits, recipe = tfcore.load_images(), tfcore.ImageRecipe(model=KnowsItsBatch, steps=100, mode="graph")
    with tfcore.ImageJob(digits, "run", recipe) as job:
        job.finish()
    pixels = digits.test[0]
    expected = tf.nn.softmax(job.trainer.predict(pixels) / job.temperature).numpy()
    np.savez_compressed("a.npz", y=digits.test[1], x=pixels[..., 0])
    np.save("b.npy", np.asfortranarray(pixels.reshape(-1, 64)))
    Path("c.gz").write_bytes(gzip.compress(idx_bytes(pixels[..., 0])))
    for source in ("a.npz", "b.npy", "c.gz"):
        tfcore.predict("run", source, "out.csv")
        found = read_csv("out.csv")
        np.testing.assert_allclose(
            np.array([found[f"probability_{n}"] for n in range(10)], float).T, expected, atol=1e-6
        )
        assert found["prediction"] == list(map(str, expected.argmax(axis=1)))
    for other, cause in [(pixels[:, :4], r"shaped \[rows, 8, 8, 1\]"), (pixels / 16, "the same scale")]:
        with pytest.raises(tfcore.InputError, match=cause):
            tfcore.predict("run", other, "out.csv")
    assert "inverted" in tfcore.predict("run", 16 - pixels, "out.csv").warnings[0]


class CallsNumpy(KnowsItsBatch):
    def __call__(self, x):
        return super().__call__(tf.constant(x.numpy()))


def test_a_model_that_cannot_be_exported_still_gets_its_report():
    recipe = dataclasses.replace(tfcore.ImageRecipe(), model=CallsNumpy, steps=2, mode="eager")
    with tfcore.ImageJob(tfcore.load_images(), "run", recipe) as job:
        assert str(job.finish()).startswith("There is no SavedModel")
    assert Path("run/report.html").exists()


def test_only_an_untouched_output_of_predict_is_replaced(run):
    own = Path("out.csv")
    for rows in (3, 4):
        tfcore.predict(run, hostile(rows, 0), own)
    assert len(read_csv(own)["prediction"]) == 4
    Path("forecast.csv").write_text("city,prediction,probability\nOslo,rain,0.8\n")
    own.write_text(own.read_text().replace("nl", "checked", 1))
    before = contents(".")
    for output in ("forecast.csv", own):
        with pytest.raises(tfcore.InputError, match="delete it first"):
            tfcore.predict(run, hostile(3, 0), output)
    assert contents(".") == before


class Rooted(KnowsItsBatch):
    def __call__(self, x):
        return super().__call__(tf.sqrt(x))


def test_a_row_whose_outputs_are_nan_gets_no_prediction():
    digits = tfcore.load_images()
    recipe = tfcore.ImageRecipe(model=Rooted, steps=1, label_smoothing=0, mode="graph")
    with tfcore.ImageJob(digits, "run", recipe) as job:
        job.finish()
    pixels = digits.test[0][:3].astype(np.float32) * np.float32([1, 1, -1]).reshape(3, 1, 1, 1)
    assert [bool(text) for text in tf.saved_model.load("run/saved_model")(pixels)["prediction"].numpy()] == [1, 1, 0]
    with pytest.raises(tfcore.InputError, match="NaN for row 2"):
        tfcore.predict("run", pixels, "out.csv")
