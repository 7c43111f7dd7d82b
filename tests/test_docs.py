"""The manual's examples compute what they print, and the names, flags, files and links that it shows exist."""

import contextlib
import functools
import inspect
import io
import json
import re
import runpy
import sys
import types
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, lines, summary, write_idx_folder
from scipy import special
from sklearn import metrics
from tfcore_trainers.main import main

import tfcore

PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]}
MANUAL = "\n".join(PAGES.values())
EXAMPLES = {
    f"{path.stem}-{number}": code
    for path, text in PAGES.items()
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", text, re.S), 1)
}
CHECKS = {}


def checks(example):
    """Registers `check(variables, printed_lines)` for an example: its page, and its number on that page."""
    return functools.partial(CHECKS.setdefault, example)


def run_example(name):
    Path("example.py").write_text(EXAMPLES[name])
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        variables = runpy.run_path("example.py")
    return types.SimpleNamespace(**variables), printed.getvalue().splitlines()


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples(name):
    CHECKS[name](*run_example(name))


def test_every_example_has_a_check():
    assert CHECKS.keys() == EXAMPLES.keys()


def steps_in(printed):
    return [int(line.split()[0]) for line in printed]


def value_in(line, metric):
    return float(re.search(rf"\b{metric} +([\d.]+)", line)[1])


def logits_of(mlp, inputs):
    """The forward pass of a `tfcore.MLP` with ReLU, in NumPy."""
    x = inputs.reshape(len(inputs), -1)
    for layer in mlp.layers:
        logits = x @ layer.w.numpy().T + layer.b.numpy()
        x = np.maximum(logits, 0)
    return logits


def accuracy_of(mlp, inputs, labels):
    return metrics.accuracy_score(labels, logits_of(mlp, inputs).argmax(axis=1))


@checks("README-1")
def softmax_regression(example, printed):
    (pixels, labels), model = example.digits.test, example.trainer.model
    probabilities = special.softmax(pixels.reshape(-1, 64) / 16 @ model.w.numpy() + model.b.numpy(), axis=1)
    logged = lines("runs/softmax")
    assert steps_in(printed) == [line["step"] for line in logged] == [1000, 2000, 3000, 4000, 5000]
    assert value_in(printed[-1], "loss") == pytest.approx(logged[-1]["train"]["loss"], abs=1e-4)
    assert logged[-1]["test"]["loss"] == pytest.approx(metrics.log_loss(labels, probabilities), abs=1e-4)
    assert logged[-1]["test"]["accuracy"] == pytest.approx(np.mean(probabilities.argmax(axis=1) == labels))
    assert logged[-1]["test"]["accuracy"] > 0.94


@checks("command-1")
def image_recipe_and_bench(example, printed):
    (pixels, labels), (*progress, timing) = example.images.test, printed
    accuracy = metrics.accuracy_score(labels, example.trainer.predict(pixels).argmax(axis=1))
    epochs = steps_in(progress)[-1] * example.recipe.batch_size / len(example.images.train[1])
    assert epochs == pytest.approx(30, abs=0.1)
    assert value_in(progress[-1], "accuracy") == pytest.approx(accuracy, abs=1e-4)
    assert accuracy > 0.95
    steps_per_second, examples_per_second, _ = map(float, timing.split())
    assert examples_per_second == pytest.approx(32 * steps_per_second)


@checks("devices-1")
def accumulation(example, printed):
    assert example.trainer.step == 200
    assert value_in(printed[-1], "loss") < value_in(printed[0], "loss") / 3
    assert accuracy_of(example.trainer.model, *example.digits.test) > 0.9


@checks("members-1")
def cross_validation(example, printed):
    assert steps_in(printed) == [200, 400, 600]
    for member, loss in enumerate(example.losses):
        rows = example.held_out[:, member % 3]
        probabilities = special.softmax(logits_of(example.trainer.member(member), example.inputs[rows]), axis=1)
        assert loss == pytest.approx(metrics.log_loss(example.labels[rows], probabilities), abs=1e-4)
    assert max(example.losses[3:]) < min(example.losses[:3])  # The higher rate wins on every fold.


@checks("metrics-1")
def custom_recall(example, printed):
    assert value_in(printed[-1], "recall") > 0.9
    # With other labels, the model finds two of the three positives.
    assert example.trainer.evaluate((example.data[0], [0, 1, 1, 1]))["recall"] == pytest.approx(2 / 3)


@checks("models-1")
def regression(example, printed):
    assert steps_in(printed) == [500, 1000, 1500, 2000]
    assert metrics.r2_score(example.y, example.trainer.predict(example.x)) > 0.98
    assert example.trainer.model.mean_area.numpy() == pytest.approx(example.x["area"].mean(), abs=0.15)


@checks("models-2")
def rate_on_plateau(example, printed):
    rate, best = 0.01, np.inf
    for line in printed:
        assert float(line.split()[0]) == pytest.approx(rate)
        loss = value_in(line, "loss")
        rate, best = rate / 10 if loss > 0.9 * best else rate, min(best, loss)
    assert len(printed) == 5
    assert accuracy_of(example.trainer.model, *example.digits.test) > 0.9


@checks("reports-1")
def report_with_costs(example, printed):
    auc = metrics.roc_auc_score(example.defaulted, example.risk)
    _, fp, fn, _ = metrics.confusion_matrix(example.defaulted, example.risk >= 1 / (1 + 4)).ravel()
    text, saved = "\n".join(printed), summary("reports/risk")["test"]
    assert f"AUC is {auc:.3f}" in text
    assert f"{fp} false positives + {fn} false negatives" in text
    assert (saved["auc"], saved["cost"]) == pytest.approx((auc, fp + 4 * fn))
    assert f"AUC {auc:.3f}" in Path(text.split()[-1]).read_text()


@checks("runs-1")
def record_and_load(example, printed):
    trained, last = example.trainer.model, lines("runs/small")[-1]
    for loaded, original in zip(example.model.variables, trained.variables, strict=True):
        np.testing.assert_array_equal(loaded, original)
    assert last["step"] == 500
    assert last["largest_weight"] == pytest.approx(abs(trained.layers[0].w.numpy()).max())
    assert last["test"]["accuracy"] == pytest.approx(accuracy_of(example.model, *example.digits.test))
    assert json.loads(Path("runs/small/run.json").read_text())["settings"]["width"] == 32


@checks("streams-1")
def dataset_for_each_epoch(example, printed):
    accuracy = accuracy_of(example.trainer.model, *example.digits.test)
    assert example.trainer.step == 5 * np.ceil(len(example.digits.train[1]) / 100)
    assert value_in(printed[-1], "accuracy") == pytest.approx(accuracy, abs=1e-4)
    assert accuracy > 0.8


@checks("sweeps-1")
def sweep(example, printed):
    rows = [line.split() for line in printed if re.match(r" +\d+ +(relu|tanh) ", line)]
    aucs, report = [float(row[5]) for row in rows], example.results.report
    assert sorted((row[1], row[2]) for row in rows) == [("relu", "4"), ("relu", "8"), ("tanh", "4"), ("tanh", "8")]
    assert aucs == sorted(aucs, reverse=True)
    assert any(line.startswith(f"The best is 1 layer of {rows[0][2]} ({rows[0][1]})") for line in printed)
    assert summary("runs/study")["test"]["auc"] == pytest.approx(metrics.roc_auc_score(report.labels, report.scores))
    assert report.figures["auc"] > 0.97


@checks("tables-1")
def ensemble_with_costs(example, printed):
    report, saved = example.report, summary("runs/tumours")
    _, fp, fn, _ = metrics.confusion_matrix(report.labels, report.scores >= 1 / (1 + 5)).ravel()
    assert f"The errors cost {fp + 5 * fn};" in "\n".join(printed)
    assert saved["test"]["auc"] == pytest.approx(metrics.roc_auc_score(report.labels, report.scores))
    assert saved["test"]["auc"] > 0.98
    columns = {row["column"] for row in saved["importance"]}
    assert len(columns) == 29
    assert "mean radius" not in columns


def run_screencast(data, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["screencast.py", str(data)])
    return runpy.run_path(str(ROOT / "docs" / "examples" / "screencast.py"))


def test_the_screencast_example_prints_its_models_accuracy(tmp_path, monkeypatch, capsys):
    *_, pixels, labels = write_idx_folder(tmp_path / "idx", side=28)
    model = run_screencast("idx", monkeypatch)["trainer"].model
    outputs = np.maximum(pixels.reshape(-1, 784) / 255 @ model.w.numpy() + model.b.numpy(), 0)
    assert [line["step"] for line in lines("runs/screencast")] == [10, 20, 30, 40, 50]
    assert capsys.readouterr().out.endswith(f"step 50: test accuracy {np.mean(outputs.argmax(1) == labels):.4f}\n")


def test_the_screencast_example_and_preset_learn_mnist(mnist, monkeypatch):
    assert main(["images", f"--data={mnist}", "--preset=screencast", "--run_dir=preset"]) == 0
    run_screencast(mnist, monkeypatch)
    assert 0.58 < lines("runs/screencast")[-1]["test"]["accuracy"] < 0.86
    assert 0.58 < summary("preset")["test"]["accuracy"] < 0.86


def test_the_convolutional_example_learns_the_digits():
    model = ROOT / "docs" / "examples" / "convnet.py"
    assert main(["images", f"--model={model}:ConvNet", "--steps=300", "--run_dir=run"]) == 0
    assert summary("run")["mode"] == "graph"
    assert summary("run")["test"]["accuracy"] > 0.97


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", PAGES[page], re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_to_files_and_headings():
    broken = []
    for page, text in PAGES.items():
        for file, anchor in re.findall(r"\]\((?!https:)([^#)]*)#?([^)]*)\)", text):
            target = (page.parent / file).resolve() if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, file, anchor))
    assert broken == []


def test_paths_in_the_repository_exist():
    paths = re.findall(r"(?<![\w/.])(?:tfcore|trainers|benchmarks|tests|docs|\.ci)/[\w/.]*[\w/]", MANUAL)
    assert {path for path in paths if not (ROOT / path).exists()} == set()


def test_every_name_shown_is_public_and_every_public_name_is_shown():
    shown = set(re.findall(r"(?<![\w/.])tfcore\.(\w+)", MANUAL))
    modules = {path.stem for path in (ROOT / "tfcore").iterdir()}
    assert shown - modules - set(tfcore.__all__) == set()
    assert [name for name in tfcore.__all__ if not re.search(rf"\b{name}\b", MANUAL)] == []
    assert [name for name in tfcore.__all__ if not getattr(tfcore, name).__doc__] == []


def test_signatures_shown_are_the_real_ones():
    signatures = re.findall(r"`tfcore\.(\w+)\((\w+, [\w, *.]+)\)`", MANUAL)
    assert "Trainer" in dict(signatures)
    for name, text in signatures:
        shown, real = re.findall(r"\w+", text), list(inspect.signature(getattr(tfcore, name)).parameters)
        assert shown == (real if "*" in text else real[: len(shown)]), name


def test_attributes_shown_exist():
    trainer = tfcore.Trainer(lambda: tfcore.Dense(1, 2), tfcore.sgd(0.1))
    with tfcore.Run("run", trainer) as run:
        owners = {"trainer": trainer, "run": run}
        shown = set(re.findall(r"`(trainer|run)\.(?!py\b|json\b)(\w+)", MANUAL))
        assert {(owner, name) for owner, name in shown if not hasattr(owners[owner], name)} == set()


def help_entries(pattern, *command):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main([*command, "--help"]) == 0
    return set(re.findall(pattern, printed.getvalue(), re.M))


def test_every_flag_shown_exists_and_every_flag_is_shown():
    flags = {command: help_entries(r"^ +--(\w+)", command) for command in help_entries(r"^  (\w+)")}
    for command, arguments in re.findall(r"(?:^|`)tfcore (\w+)( --[^`#\n]*)", MANUAL, re.M):
        assert set(re.findall(r" --(\w+)", arguments)) - {"help"} <= flags[command], (command, arguments)
    known, shown = set().union(*flags.values()), set(re.findall(r"`--(\w+)", MANUAL))
    assert shown - known - {f"no{flag}" for flag in known} - {"help"} == set()
    assert {flag for flag in known if not re.search(rf"--(no)?{flag}\b", MANUAL)} == set()


def test_benchmarks_shown_exist():
    benchmarks = runpy.run_path(str(ROOT / "benchmarks" / "__main__.py"))["BENCHMARKS"]
    assert set(re.findall(r"-m benchmarks ([a-z_]+)", MANUAL)) <= benchmarks.keys()
    for module, _, _ in benchmarks.values():
        assert (ROOT / "benchmarks" / f"{module.replace('.', '/')}.py").exists()


def test_make_targets_shown_exist():
    targets = re.findall(r"^(\w+):", (ROOT / "Makefile").read_text(), re.M)
    assert set(re.findall(r"(?:^|`)make (\w+)(?=`| +#| \w+`)", MANUAL, re.M)) <= set(targets)
