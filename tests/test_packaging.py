"""The built wheel is complete, runs outside the checkout, and gives type checkers its types."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from helpers import ROOT, summary, write_csv

PACKAGES = {"tfcore": ROOT / "tfcore", "tfcore_trainers": ROOT / "trainers"}

FIT_A_LINE = """
import importlib, pkgutil, sys
import tfcore, tfcore_trainers

for package in (tfcore, tfcore_trainers):
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        if not module.name.endswith("__main__"):
            assert importlib.import_module(module.name).__file__.startswith(sys.argv[1]), module.name

trainer = tfcore.Trainer(lambda: tfcore.Dense(1, 1), tfcore.sgd(0.2), loss=tfcore.squared_error(), mode="graph")
list(trainer.train(([[-1.0], [1.0]], [[-1.0], [5.0]]), batch_size=2, steps=100))
print(trainer.predict([[10.0]]).item())
"""

# A line's comment names the error that mypy must report there.
TYPED_SCRIPT = """
import tfcore

def model() -> tfcore.MLP:
    return tfcore.MLP([4, 2])

trainer = tfcore.Trainer(model, tfcore.sgd(0.1), metrics={"auc": tfcore.auc()}, seed=1, mode="graph")
tfcore.Trainer(model(), tfcore.adam(tfcore.one_cycle(0.01)), loss=tfcore.softmax_cross_entropy())
trainer.train(([[1.0] * 4], [0]), batch_size=1, steps=1)

tfcore.Trainer(model, 0.1)  # arg-type
tfcore.Trainer(model, tfcore.sgd(0.1), seed="one")  # arg-type
tfcore.Trainer(model, tfcore.sgd(0.1), mode="fast")  # arg-type
tfcore.Trainer(model, tfcore.sgd(0.1), sead=1)  # call-arg
tfcore.Traner(model, tfcore.sgd(0.1))  # attr-defined
"""


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", *arguments, "--quiet", "--no-deps", "--no-index"], check=True)


def python(site, *arguments):
    """Runs Python in the test's empty folder, with the installed wheel first on its path."""
    environment = os.environ | {"PYTHONPATH": str(site)}
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=300)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from a copy, so that the checkout's build/ and egg-info are neither used nor changed."""
    source = tmp_path_factory.mktemp("source")
    for folder in PACKAGES.values():
        shutil.copytree(folder, source / folder.name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    pip("wheel", source, "--no-build-isolation", f"--wheel-dir={source}")
    [path] = source.glob("*.whl")
    return path


@pytest.fixture(scope="module")
def site(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    pip("install", wheel, "--no-compile", f"--target={folder}")
    return folder


def test_the_wheel_holds_every_module_and_data_file_and_nothing_else(wheel):
    expected = {
        f"{package}/{path.relative_to(folder).as_posix()}"
        for package, folder in PACKAGES.items()
        for path in folder.rglob("[!.]*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


def test_the_installed_library_imports_and_trains(site):
    ended = python(site, "-c", FIT_A_LINE, site)
    assert ended.returncode == 0, ended.stderr
    assert float(ended.stdout) == pytest.approx(3 * 10 + 2, abs=1e-3)


def test_the_installed_command_writes_a_report(site):
    write_csv("scores.csv", {"y": [0, 0, 1, 1] * 10, "p": [0.1, 0.4, 0.35, 0.8] * 10})
    ended = python(
        site, site / "bin" / "tfcore", "report", "--data=scores.csv", "--label=y", "--score=p", "--run_dir=r"
    )
    assert ended.returncode == 0, ended.stderr
    assert summary("r")["test"]["auc"] == 0.75  # Three of the four kinds of pair are in order.
    assert "AUC 0.750" in Path("r/report.html").read_text()


def test_mypy_reports_only_the_wrong_calls_in_a_users_script(site):
    Path("script.py").write_text(TYPED_SCRIPT)
    ended = python(site, "-m", "mypy", "--config-file=", f"--cache-dir={os.devnull}", "script.py")
    found = {(int(line), code) for line, code in re.findall(r":(\d+): error: .* \[([\w-]+)\]$", ended.stdout, re.M)}
    lines = enumerate(TYPED_SCRIPT.splitlines(), 1)
    assert found == {(at, line.split("# ")[1]) for at, line in lines if "# " in line}, ended.stdout + ended.stderr
