"""`tfcore sweep`."""

import dataclasses
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import COMMAND, contents, loans, read_csv, summary, write_csv
from sklearn.metrics import roc_auc_score
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata
from tfcore_trainers.main import main

import tfcore
from tfcore.sweeps import groups
from tfcore.sweeps.grid import Trial
from tfcore.sweeps.groups import Replicate, ValidationOutput
from tfcore.sweeps.leaderboard import TrialResult, rank_trials
from tfcore.tables.columns.encoding import Encoding
from tfcore.tables.split import folds

SMALL = ["sweep", "--data=loans.csv", "--label=default", "--steps=200", "--mode=graph", "--seeds=2", "--widths=2,8"]
RECIPE = tfcore.TableRecipe(steps=100, patience=2, mode="graph")


@pytest.fixture(autouse=True)
def small_table():
    write_csv("loans.csv", loans())


def test_each_fold_matches_a_run_of_its_own_with_its_own_encoding():
    table = tfcore.load_table("loans.csv", "default")
    with tfcore.Sweep(table, "sweep", tfcore.Grid(["relu", "tanh"], [3, 5], [1], [0.05], 1, 2), RECIPE) as sweep:
        rows = sweep.rank().rows
    [row] = [row for row in rows if (row["activation"], row["width"]) == ("tanh", 3)]
    own, found = folds(table.train.labels, 2, table.train.groups), []
    for fold in range(2):
        train, held_out = (table.train.take(np.flatnonzero((own == fold) == side)) for side in (False, True))
        encoding = Encoding.fit(train.cells, table.kinds, "quantile")
        recipe = dataclasses.replace(RECIPE, hidden=(3,), activation="tanh", learning_rate=0.05)
        trainer, checks = recipe.make_trainer((encoding.width,), 2, encoding.expand, None), []
        for _ in trainer.train((encoding.rows_of(train.cells), train.labels), batch_size=128, steps=100, every=20):
            checks.append(
                (
                    trainer.evaluate((inputs := encoding.rows_of(held_out.cells), held_out.labels))["loss"],
                    trainer.predict(inputs),
                )
            )
            if len(checks) - 1 - np.argmin([loss for loss, _ in checks]) == 2:
                break
        loss, logits = min(checks, key=lambda check: check[0])
        wrong = logits.argmax(axis=1) - held_out.labels
        found.append([loss, roc_auc_score(held_out.labels, np.diff(logits)), sum(wrong == 1), sum(wrong == -1)])
    metrics = [row[name] for name in ("loss", "auc", "false_positives", "false_negatives")]
    assert metrics == pytest.approx(np.mean(found, axis=0), abs=1e-3)
    assert row["errors"] == row["false_positives"] + row["false_negatives"]


def test_ranking_tells_close_from_worse_and_counts_failures():
    random = np.random.default_rng(0)
    truth = random.normal(size=600)
    labels = (truth + random.logistic(size=600) / 2 > 1).astype(int)

    def outputs(noise, shift=0.0, diverged=False):
        return [
            ValidationOutput(2 * (truth - 1 + noise * random.normal(size=600))[:, None] + shift, np.array([diverged]))
            for _ in range(3)
        ]

    named = {
        "good": outputs(0.1),
        "alike": outputs(0.1),
        "noisy": outputs(2),
        "timid": outputs(0.6, -30),
        "wild": outputs(0, 0, True),
    }
    trials = [Trial(name, 1, 1, 0.1) for name in named]

    def table(**decision):
        rows = rank_trials(trials, lambda trial: named[trial.activation], [labels], tfcore.Decision(**decision))
        return {row["activation"]: row for row in rows}

    by_auc, by_cost = table(), table(false_negative_cost=9)
    assert (list(by_auc)[2:], list(by_cost)[2:]) == (["timid", "noisy", "wild"], ["noisy", "timid", "wild"])
    for rows in (by_auc, by_cost):
        assert [row["too_close_to_best"] for row in rows.values()] == [False, True, False, False, False]
    assert (by_auc["timid"]["collapsed"], by_auc["good"]["collapsed"], by_auc["wild"]["diverged"]) == (3, 0, 3)
    seeds = [named["wild"][0], named["timid"][0], *named["good"]]
    assert TrialResult(seeds, [labels], tfcore.Decision()).most_stable_seed() == 2
    assert by_cost["timid"]["cost"] == 9 * labels.sum()


def test_equal_trials_are_seldom_told_from_the_best():
    random, trials = np.random.default_rng(0), [Trial("relu", width, 1, 0.1) for width in range(1, 9)]
    truth = random.normal(size=300)
    labels, kept = (truth + random.logistic(size=300) > 0).astype(int), 0
    for _ in range(40):
        noises = random.normal(size=(8, 3, 300)) * random.uniform(0, 1, (8, 3, 1))
        outputs = {
            t: [ValidationOutput((truth + n)[:, None], np.zeros(1, bool)) for n in own]
            for t, own in zip(trials, noises, strict=True)
        }
        rows = rank_trials(trials, outputs.get, [labels], tfcore.Decision())
        kept += sum(row["too_close_to_best"] for row in rows)
    assert kept >= 0.93 * 40 * 7


def test_what_a_sweep_leaves_and_what_it_reuses(capsys):
    same = [*SMALL, "--depths=1", "--optimizer=sgd", "--learning_rates=0.5,1e30", "--run_dir=sweep"]
    assert main(same) == 0
    results = read_csv("sweep/results.csv")
    assert results["diverged"][:4] == ["0"] * 4
    assert results["diverged"][-1] == "2"
    assert f"--hidden={results['width'][0]}\n" in Path("sweep/best/flags.txt").read_text()
    assert summary("sweep")["test"]["auc"] == summary("sweep/best")["test"]["auc"]
    assert main(["table", "--flagfile=sweep/best/flags.txt", "--run_dir=sweep/best"]) == 0
    assert sum(tfcore.predict("sweep", "loans.csv", "out.csv").counts.values()) == 400
    assert "tanh, depth 1" in Path("sweep/report.html").read_text()
    name = Trial(results["activation"][0], int(results["width"][0]), 1, 0.5).name
    events = EventAccumulator(f"sweep/hparams/{name}").Reload()
    [content] = events.PluginTagToContent("hparams").values()
    assert metadata.parse_session_start_info_plugin_data(content).hparams["depth"].number_value == 1
    assert events.Scalars("auc")[0].value == pytest.approx(float(results["auc"][0]))

    capsys.readouterr()
    assert (
        main(["sweep", "--flagfile=sweep/flags.txt", "--run_dir=sweep", "--widths=5,8", "--activations=sigmoid"]) == 0
    )
    assert "Training 8 nets" in capsys.readouterr().out
    assert Path(f"sweep/best-{name}@0/saved_model").is_dir()
    before = contents("sweep")
    for arguments, cause in [([*same, "--steps=9"], "steps was 200"), (["table", "--run_dir=sweep"], "holds a sweep")]:
        assert main(arguments) == 1
        assert cause in capsys.readouterr().err
    assert contents("sweep") == before


def test_a_killed_sweep_goes_on_to_the_same_results_whatever_the_test_rows(capsys):
    same = [*SMALL, "--depths=1,2,3,4", "--patience=0", "--steps=600", "--train_rows=300", "--activations=tanh"]
    with subprocess.Popen([*COMMAND, *same, "--run_dir=killed"], stdout=subprocess.DEVNULL) as process:
        while not list(Path("killed/trials").glob("*.npz")) and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGKILL)
    stored = {path: path.stat().st_mtime_ns for path in Path("killed/trials").glob("*.npz")}
    assert main([*same, "--run_dir=killed"]) == 0
    assert "are done" in capsys.readouterr().out
    assert stored == {path: path.stat().st_mtime_ns for path in stored}

    columns = loans()
    columns["default"][300:], columns["debt"][300:] = [0, 1] * 50, [-1] * 100
    table, recipe = (
        tfcore.load_table(columns, "default", train_rows=300),
        dataclasses.replace(RECIPE, steps=600, patience=0),
    )
    with tfcore.Sweep(table, "calm", tfcore.Grid(["tanh"], [2, 8], [1, 2, 3, 4], seeds=2), recipe) as calm:
        assert [str(row["loss"]) for row in calm.rank().rows] == read_csv("killed/results.csv")["loss"]


def test_groups_stay_small_however_large_the_grid():
    sweep = tfcore.Sweep(tfcore.load_table("loans.csv", "default"), "sweep", tfcore.Grid(folds=4))
    replicates = [Replicate(Trial("relu", width, 2, 0.1), seed) for width in (2, 1024) for seed in range(200)]
    plan = sweep._groups.plan(replicates)
    assert sorted(replicate for group in plan for replicate in group) == replicates
    assert all(4 * len(group) <= (groups.MAX_MEMBERS if group[0].trial.width == 2 else 8) for group in plan)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--activations=gelu"], "relu, tanh, sigmoid"),
        (["--widths="], "one value or more"),
        (["--learning_rates=fast"], "learning_rates"),
        (["--seeds=99999"], "at most 100,000"),
        (["--hidden=3"], "Unknown command line flag"),
        (["--folds=20", "--train_rows=30"], "fewer --folds"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(arguments, cause, capsys):
    assert main([*SMALL, *arguments]) != 0
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not list(Path().glob("runs/*"))
