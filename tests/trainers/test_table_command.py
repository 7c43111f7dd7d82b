"""`tfcore table`: what decides the weights and the threshold, and what does not."""

import dataclasses
import signal
from pathlib import Path

import numpy as np
import pytest
from helpers import command, contents, lines, loans, read_csv, summary, weights, write_csv
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from tfcore_trainers.main import main

import tfcore

SMALL = ["table", "--data=loans.csv", "--label=default", "--hidden=32", "--learning_rate=0.01", "--mode=graph"]


@pytest.fixture(autouse=True)
def small_table():
    write_csv("loans.csv", loans())


def test_the_defaults_learn_the_bundled_table_quietly():
    result = command("table", "--run_dir=run")
    assert (result.returncode, result.stderr) == (0, "")
    assert 'the positive class is "malignant"' in result.stdout
    assert summary("run")["status"] == "finished"
    assert summary("run")["test"]["auc"] > 0.97


def test_test_rows_and_logging_change_neither_the_weights_nor_the_threshold():
    other = loans(100, seed=2)
    other |= {"debt": [value * 1000 for value in other["debt"]], "home": ["boat"] * 100, "default": [1] * 100}
    same = [*SMALL, "--min_recall=0.8"]
    assert main([*same, f"--test_data={write_csv('a.csv', loans(200, seed=1))}", "--run_dir=a"]) == 0
    assert (
        main([*same, f"--test_data={write_csv('b.csv', other)}", "--run_dir=b", "--log_every=7", "--eval_every=33"])
        == 0
    )
    assert weights("a") == weights("b")
    assert summary("a")["test"]["threshold"] == summary("b")["test"]["threshold"] != 0.5
    assert Path("a/encoding.json").read_text() == Path("b/encoding.json").read_text()
    assert summary("a")["importance"][0]["column"] == "debt"


def test_new_costs_need_no_training_and_other_changes_are_refused(capsys):
    assert main([*SMALL, "--run_dir=run", "--min_recall=0.9"]) == 0
    before, history = weights("run"), lines("run")
    assert main(["table", "--flagfile=run/flags.txt", "--run_dir=run", "--false_negative_cost=3"]) == 0
    assert (weights("run"), lines("run"), summary("run")["test"]["threshold"]) == (before, history, 0.25)
    assert tfcore.predict("run", "loans.csv", "out.csv").threshold == 0.25
    before = contents("run")
    for change, cause in [
        ("--drop=debt", "drop was"),
        ("--positive=0", "classes was"),
        ("--train_rows=99", "train_rows was"),
    ]:
        assert main([*SMALL, "--run_dir=run", change]) == 1
        assert cause in capsys.readouterr().err
    assert contents("run") == before


def test_early_stopping_keeps_the_best_weights_and_survives_interruptions():
    table = tfcore.load_table("loans.csv", "default")
    recipe = tfcore.TableRecipe(hidden=(32,), learning_rate=0.01, mode="graph")

    def job(directory):
        return tfcore.TableJob(table, directory, recipe, eval_every=20, checkpoint_every=30)

    with job("calm") as calm:
        kept = calm.finish().best_step
    losses = {line["step"]: line["validation"]["loss"] for line in lines("calm")}
    assert (min(losses, key=losses.get), max(losses)) == (kept, kept + 200)
    assert (
        calm.trainer.evaluate(calm.rows["validation"])["loss"] == losses[kept] == summary("calm")["validation"]["loss"]
    )

    with pytest.raises(KeyboardInterrupt), job("run") as broken:
        for train, _ in broken.train():
            if train.step > kept + 50:
                signal.raise_signal(signal.SIGINT)
    with pytest.raises(tfcore.InputError, match="last interrupted"):
        tfcore.predict("run", "loans.csv", "out.csv")
    with job("run") as resumed:
        resumed.finish()
    assert (weights("run"), lines("run")) == (weights("calm"), lines("calm"))
    with tfcore.TableJob(table, "run", dataclasses.replace(recipe, steps=9000)) as reopened:
        assert (list(reopened.train()), reopened.recipe.steps) == ([], 2000)
    assert summary("run")["test"] == summary("calm")["test"]


def test_init_from_brings_the_encoding_with_the_weights():
    assert main([*SMALL, "--run_dir=first"]) == 0
    write_csv("other.csv", loans(seed=5))
    assert main([*SMALL, "--data=other.csv", "--run_dir=second", "--init_from=first", "--steps=0"]) == 0
    for run in ("first", "second"):
        tfcore.predict(run, "loans.csv", f"{run}.csv")
    assert read_csv("first.csv") == read_csv("second.csv")


def test_a_leak_is_named_before_anything_else(capsys):
    columns = loans()
    write_csv("loans.csv", columns | {"written_off": columns["default"]})
    assert main([*SMALL, "--run_dir=run", "--steps=20"]) == 0
    assert capsys.readouterr().out.startswith('The column "written_off" alone gives the label away')
    assert "written_off" in summary("run")["verdict"][0]


def test_the_presets_repeat_their_experiments(public_tables):
    assert main(["table", f"--data={public_tables}/creditset.csv", "--preset=creditset", "--run_dir=credit"]) == 0
    assert summary("credit")["test"]["rows"] == 1200
    assert summary("credit")["test"]["errors"] <= 25
    assert main(["table", f"--data={public_tables}/bankloanData.csv", "--preset=bankloan", "--run_dir=bank"]) == 0
    found = summary("bank")
    assert (found["steps"], found["test"]["majority_accuracy"]) == (30_000, 0.73)
    assert 0.78 < found["test"]["auc"] < 0.89
    rows = np.loadtxt(public_tables / "bankloanData.csv", delimiter=",", skiprows=1, max_rows=700, encoding="utf-8")
    inputs = (rows[:, :8] - rows[:500, :8].mean(axis=0)) / rows[:500, :8].std(axis=0)
    scores = LogisticRegression().fit(inputs[:500], rows[:500, 8]).decision_function(inputs[500:])
    assert found["models"]["logistic regression"]["auc"] == pytest.approx(
        roc_auc_score(rows[500:, 8], scores), abs=1e-3
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--label_smoothing=0.1"], "Unknown command line flag"),
        (["--train_rows=9", "--test_share=0.5"], "give only one"),
        (["--false_negative_cost=0"], "above 0"),
        (["--label=noise", "--min_recall=0.9"], "need two classes"),
        (["--validation_share=0", "--min_recall=0.9"], "add --validation_share"),
        (["--validation_share=1"], "below 1"),
        (["--relabel=x"], "OLD:NEW"),
        (["--preset=bankloan"], 'no column "age"'),
        (["--init_from=absent"], "encoding.json is missing"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(arguments, cause, capsys):
    assert main([*SMALL, *arguments]) != 0
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not list(Path().glob("runs/*"))
