"""Directories written by released versions must keep opening. Never edit or regenerate those in `stored/`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, event_steps, lines, summary
from tfcore_trainers.main import main

import tfcore


@pytest.mark.parametrize("stored", sorted((ROOT / "tests" / "stored").iterdir()), ids=lambda path: path.name)
def test_a_stored_run_loads_and_trains_on(stored):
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
