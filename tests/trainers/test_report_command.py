"""`tfcore report`, and the page."""

import html.parser
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import contents, summary, write_csv
from sklearn.metrics import roc_auc_score
from tfcore_trainers.main import main

import tfcore

HOSTILE = ["<script>", "$x_1$", "=1+1", 'a"; drop', "_hidden", "名前\x01"]
REPORT = ["report", "--data=scores.csv", "--label=y", "--run_dir=out"]


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href", "xlink:href")]

    def handle_data(self, text):
        self.texts.append(text)


@pytest.fixture
def columns():
    random = np.random.default_rng(0)
    risk = random.random(500) * 0.8
    table = {"y": np.where(random.random(500) < risk**1.1, "bad", "good"), "p": risk.round(2), "logit": risk * 9 - 4}
    write_csv("scores.csv", table)
    return table


def test_it_judges_and_compares_without_tensorflow(columns):
    arguments = [*REPORT, "--score=p", "--score=logit"]
    code = f"import sys, tfcore_trainers.main as m; sys.exit(m.main({arguments}) or 'tensorflow' in sys.modules)"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    found = summary("out")
    assert found["positive"] == "bad"
    assert found["test"]["auc"] == pytest.approx(roc_auc_score(columns["y"] == "bad", columns["p"]), abs=1e-12)
    assert found["test"]["false_positives"] == sum((columns["p"] >= 0.5) & (columns["y"] == "good"))
    assert [(pair["first"], pair["second"]) for pair in found["comparisons"]] == [("p", "logit")]


def test_a_threshold_that_needs_labels_is_chosen_on_rows_set_aside(columns):
    def figures(score, **decision):
        return tfcore.report_scores("scores.csv", "y", score, decision=tfcore.Decision(**decision)).figures

    assert (figures("p", false_negative_cost=3)["rows"], figures("p", false_negative_cost=3)["threshold"]) == (
        500,
        0.25,
    )
    assert (figures("logit")["rows"], figures("logit")["threshold"]) == (500, 0)
    assert figures("logit", false_negative_cost=3)["rows"] == figures("p", min_recall=0.8)["rows"] == 350


def test_costs_do_not_trust_miscalibrated_probabilities_and_a_score_can_be_reversed():
    random = np.random.default_rng(0)
    risk = random.beta(1, 9, 5000)
    table = {"y": random.random(5000) < risk, "weighted": risk**0.3, "safety": 850 - 500 * risk}
    figures = tfcore.report_scores(table, "y", "weighted", decision=tfcore.Decision(false_negative_cost=5)).figures
    assert figures["rows"] == 3500
    assert figures["cost"] < figures["cost_of_one_answer"]
    assert "safety rank backwards" in str(tfcore.report_scores(table, "y", ["weighted", "safety"]))
    assert tfcore.report_scores(table, "y", ["weighted", "-safety"]).comparisons[0]["difference"] == 0


def test_per_class_columns_are_matched_by_name():
    shares = np.random.default_rng(0).dirichlet([1, 1, 1], 90)
    table = {
        "y": np.array(["1", "11", "2"])[shares.argmax(axis=1)],
        "p_2": shares[:, 2],
        "p_1": shares[:, 0],
        "p_11": shares[:, 1],
    }
    assert tfcore.report_scores(table, "y", ["p_2", "p_11", "p_1"]).figures["accuracy"] == 1
    assert tfcore.report_scores(table, "y", "p_2", positive="2").classes == ["not 2", "2"]
    with pytest.raises(tfcore.InputError, match="one column for each"):
        tfcore.report_scores(table, "y", "p_2")


def test_users_text_stays_text_in_a_page_that_needs_nothing_else():
    random = np.random.default_rng(0)
    table = {"<b>": random.choice(HOSTILE[:2], 60), **{name: random.random(60) for name in HOSTILE}}
    report = tfcore.report_scores(write_csv("<i>[1]*.csv", table), "<b>", HOSTILE)
    report.importance = [{"column": name, "auc_fall": 0.1, "deviation": 0.0} for name in HOSTILE]
    page = Page(report.html())
    assert not page.tags & {"script", "b", "i", "link"}
    assert all(link.startswith(("#", "data:")) for link in page.links)
    for name in HOSTILE[:5]:
        assert name in page.texts
        assert f"{name}: AUC {report.models[name]['auc']:.3f}" in page.texts


def test_the_page_does_not_grow_with_the_rows():
    scores = np.random.default_rng(0).random((2, 200_000))
    assert len(tfcore.Report(scores[0] < scores[1], scores[1]).html()) < 300_000


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "needs --score"),
        (["--score=lgoit"], 'Did you mean "logit"'),
        (["--score=y", "--label=p"], "looks like a quantity"),
        (["--score=p", "--positive=ugly"], 'the classes are "bad", "good"'),
        (["--score=p", "--min_recall=0.9", "--false_negative_cost=2"], "give only one"),
        (["--score=p", "--run_dir=mine"], "not a report's"),
        (["--score=p", "--data=https://example.invalid/a.csv"], "is a URL"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(columns, arguments, cause, capsys):
    Path("mine").mkdir()
    Path("mine/report.html").write_text("mine")
    before = contents(".")
    assert main([*REPORT, *arguments]) != 0
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line
    assert contents(".") == before
