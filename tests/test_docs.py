"""The examples in the README and the manual run as written."""

import re
import runpy
import sys

import numpy as np
import pytest
from helpers import ROOT, lines, summary, write_idx_folder
from tfcore_trainers.main import main

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCKS = [
    pytest.param(block, id=page.name)
    for page in PAGES
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.S)
]


@pytest.mark.parametrize("block", BLOCKS)
def test_python_blocks(block, tmp_path, capsys):
    (tmp_path / "example.py").write_text(block)
    runpy.run_path("example.py")
    assert (
        re.search("loss|AUC is", capsys.readouterr().out)
        or summary(next(tmp_path.glob("runs/*")))["status"] == "finished"
    )


def test_links_lead_somewhere():
    targets = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!https:)([^#)]+)", page.read_text())]
    assert [link for page, link in targets if not (page.parent / link).exists()] == []


def run_screencast(data, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["screencast.py", str(data)])
    runpy.run_path(str(ROOT / "docs" / "examples" / "screencast.py"))
    return {line["step"]: line["test"]["accuracy"] for line in lines("runs/screencast")}


def test_the_screencast_example_runs(tmp_path, monkeypatch):
    write_idx_folder(tmp_path / "idx", side=28)
    assert list(run_screencast("idx", monkeypatch)) == [10, 20, 30, 40, 50]


def test_the_screencast_example_and_preset_learn_mnist(mnist, monkeypatch):
    assert main(["images", f"--data={mnist}", "--preset=screencast", "--run_dir=preset"]) == 0
    found = np.array([run_screencast(mnist, monkeypatch)[50], summary("preset")["test"]["accuracy"]])
    assert ((found > 0.58) & (found < 0.86)).all()


def test_the_convolutional_example_learns_the_digits():
    model = ROOT / "docs" / "examples" / "convnet.py"
    assert main(["images", f"--model={model}:ConvNet", "--steps=300", "--run_dir=run"]) == 0
    assert summary("run")["mode"] == "graph"
    assert summary("run")["test"]["accuracy"] > 0.97
