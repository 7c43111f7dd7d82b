"""Directories written by released versions must keep opening. Never edit or regenerate those in `stored/`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, event_steps, lines, read_csv, summary, weights
from tfcore_trainers.main import main

import tfcore

STORED = ROOT / "tests" / "stored"


def test_a_run_without_a_savedmodel_gains_one_without_training(capsys):
    shutil.copytree(STORED / "format-1", "old")
    predict = ["predict", "--run_dir=old", "--data=digits", "--output=out.csv"]
    assert main(predict) == 1
    assert "run the command that trained it again" in capsys.readouterr().err
    assert main(["images", "--flagfile=old/flags.txt", "--run_dir=old"]) == 0
    assert main(predict) == 0
    assert weights("old") == weights(STORED / "format-1")
    answers = np.array(read_csv("out.csv")["prediction"], int)
    assert np.mean(answers == tfcore.load_images().test[1]) == summary(STORED / "format-1")["test"]["accuracy"]


@pytest.mark.parametrize("name", ["format-1-ensemble", "format-1-sweep"])
def test_stored_table_runs_predict_and_reopen_with_the_same_figures(name):
    shutil.copytree(STORED / name, "old")
    table, expected = tfcore.load_table(STORED / "loans.csv", "default"), summary("old")["test"]["brier"]
    tfcore.predict("old", STORED / "loans.csv", "out.csv")
    scores = np.array(read_csv("out.csv")["probability"], float)[table.test.cells.row_numbers - 1]
    assert np.square(scores - table.test.labels).mean() == pytest.approx(expected, abs=1e-5)
    if "sweep" in name:
        grid, recipe = tfcore.Grid(["tanh"], [2, 3], [1], seeds=1), tfcore.TableRecipe(steps=40, mode="graph")
        job = tfcore.Sweep(table, "old", grid, recipe)
    else:
        job = tfcore.EnsembleJob(table, "old", tfcore.EnsembleRecipe(steps=20, mode="graph"))
    with job:
        assert job.left == 0 if "sweep" in name else job.is_trained
        job.finish()
    assert summary("old")["test"]["brier"] == pytest.approx(expected, abs=1e-5)


def test_a_stored_sweep_keeps_its_dates_and_its_yes_and_no_as_text():
    shutil.copytree(STORED / "format-1-sweep-dates", "old")
    table = tfcore.load_table(STORED / "dated.csv", "default")
    assert set(table.kinds.values()) == {"number"}
    grid, recipe = tfcore.Grid(["tanh"], [2], [1], seeds=1), tfcore.TableRecipe(steps=20, mode="graph")
    for _ in range(2):  # The first time adds the columns to its manifest.
        with tfcore.Sweep(table, "old", grid, recipe) as sweep:
            assert sweep.left == 0


def test_a_stored_run_loads_and_trains_on():
    stored = STORED / "format-1"
    shutil.copytree(stored, "old")
    model = tfcore.MLP([64, 4, 10])
    tfcore.load_weights(model, "old")
    pixels, labels = tfcore.load_images("digits").test
    assert np.mean(model(pixels / 16).numpy().argmax(1) == labels) == summary(stored)["test"]["accuracy"]

    for directory in ("old", "fresh"):
        assert main(["images", "--flagfile=old/flags.txt", "--steps=40", f"--run_dir={directory}"]) == 0
    assert lines("old")[:2] == lines(stored)
    assert event_steps("old/test")["loss"] == [10, 20, 30, 40]
    old, fresh = (np.load(Path(directory, "checkpoints", "step-000000040.npz")) for directory in ("old", "fresh"))
    for name in (name for name in fresh if name.startswith(("model/", "optimizer/"))):
        np.testing.assert_allclose(old[name], fresh[name], atol=1e-4)
