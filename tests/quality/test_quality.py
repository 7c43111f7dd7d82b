"""The report's metrics, intervals and thresholds, against scikit-learn, SciPy and direct computation."""

import re

import numpy as np
import pytest
from helpers import ROOT
from scipy import stats
from sklearn import metrics
from sklearn.calibration import calibration_curve

import tfcore
from tfcore.quality.importance import permutation_importance
from tfcore.quality.ranking import class_rankings
from tfcore.quality.uncertainty import auc_interval


def scored(seed, rows=300, digits=None, share=(1, 3)):
    """Calibrated probabilities, rounded to make ties."""
    random = np.random.default_rng(seed)
    risk = random.beta(*share, rows)
    return (random.random(rows) < risk).astype(int), risk if digits is None else risk.round(digits)


def components(labels, scores):
    pairs = np.sign(scores[labels == 1][:, None] - scores[labels == 0]) / 2 + 0.5
    return pairs.mean(axis=1), pairs.mean(axis=0)


def delong_error(positives, negatives):
    return np.sqrt(positives.var(ddof=1) / len(positives) + negatives.var(ddof=1) / len(negatives))


@pytest.mark.parametrize("digits", [None, 2, 1, 0])
@pytest.mark.parametrize("seed", range(5))
def test_two_classes_match_scikit_learn(seed, digits):
    labels, scores = scored(seed, 101 + 50 * seed, digits)
    report = tfcore.Report(labels, scores, decision=tfcore.Decision(threshold=0.3))
    answers = scores >= 0.3
    tn, fp, fn, tp = metrics.confusion_matrix(labels, answers).ravel()
    positives, negatives = components(labels, scores)
    margin = stats.norm.ppf(0.975) * delong_error(positives, negatives)
    auc = metrics.roc_auc_score(labels, scores)
    expected = {
        "accuracy": metrics.accuracy_score(labels, answers),
        "majority_accuracy": max(labels.mean(), 1 - labels.mean()),
        "auc": auc,
        "auc_interval": [auc - margin, auc + margin],
        "gini": 2 * auc - 1,
        "ks": stats.ks_2samp(scores[labels == 1], scores[labels == 0], method="asymp").statistic,
        "average_precision": metrics.average_precision_score(labels, scores),
        "brier": metrics.brier_score_loss(labels, scores),
        "precision": metrics.precision_score(labels, answers),
        "recall": metrics.recall_score(labels, answers),
        "recall_interval": list(stats.binomtest(tp, tp + fn).proportion_ci(method="wilson")),
        "true_negative_rate": tn / (tn + fp),
        "false_positive_rate": fp / (tn + fp),
        "false_positives": fp,
        "false_negatives": fn,
        "errors": fp + fn,
    }
    for name, value in expected.items():
        assert report.figures[name] == pytest.approx(value, abs=1e-12), name
    curve = [[row[name] for row in report.calibration] for name in ("observed", "predicted")]
    np.testing.assert_allclose(curve, calibration_curve(labels, scores, n_bins=10, strategy="quantile"))
    for row in report.cutoffs[:-1]:
        approved = scores < row["cutoff"]
        found = [row[name] for name in ("approved", "bad_rate", "recall")]
        assert found == pytest.approx(
            [approved.mean(), labels[approved].mean(), metrics.recall_score(labels, ~approved)]
        )
    assert report.cutoffs[-1]["bad_rate"] == pytest.approx(labels.mean())
    [ranking] = report.own_rankings
    caught, false_alarms = ranking.positive_counts(ranking.curve_thresholds())
    rates = metrics.roc_curve(labels, scores, drop_intermediate=False)
    np.testing.assert_allclose([false_alarms / (tn + fp), caught / (tp + fn)], np.array(rates)[:2, 1:])


def test_several_classes_match_scikit_learn():
    random = np.random.default_rng(0)
    shares = random.multinomial(10, [0.4, 0.3, 0.2, 0.1], 500) / 10
    labels = np.array([random.choice(4, p=row) for row in shares])
    figures, answers = tfcore.Report(labels, shares).figures, shares.argmax(axis=1)
    assert figures["auc"] == pytest.approx(metrics.roc_auc_score(labels, shares, multi_class="ovr"))
    assert (
        figures["errors"]
        == sum(figures["false_positives"])
        == sum(figures["false_negatives"])
        == sum(labels != answers)
    )
    np.testing.assert_array_equal(figures["confusion"], metrics.confusion_matrix(labels, answers))
    np.testing.assert_allclose(
        [figures["precision"], figures["recall"]], metrics.precision_recall_fscore_support(labels, answers)[:2]
    )
    np.testing.assert_allclose(
        figures["average_precision"], metrics.average_precision_score(labels, shares, average=None)
    )
    assert figures["brier"] == pytest.approx(np.square(np.eye(4)[labels] - shares).sum(axis=1).mean())


@pytest.mark.parametrize("classes", [2, 3])
def test_the_interval_covers_the_true_auc(classes):
    random, covered = np.random.default_rng(0), 0
    true_auc, labels = stats.norm.cdf(1 / np.sqrt(2)), np.arange(300) % 3 % classes
    for _ in range(1000):
        scores = random.normal(size=(300, classes)) + np.eye(classes)[labels]
        low, high = auc_interval(labels, class_rankings(labels, scores[:, 1] if classes == 2 else scores))
        covered += low <= true_auc <= high
    assert 930 <= covered <= 970


def test_each_pair_of_models_gets_delongs_paired_test():
    labels, risk = scored(0)
    models = {"a": risk, "b": (risk + np.random.default_rng(1).normal(0, 0.2, 300)).round(1), "same": risk * 7}
    ab, same, _ = tfcore.Report(labels, models).comparisons
    parts = [a - b for a, b in zip(components(labels, risk), components(labels, models["b"]), strict=True)]
    assert ab["difference"] == pytest.approx(parts[0].mean())
    assert ab["p_value"] == pytest.approx(2 * stats.norm.sf(abs(parts[0].mean()) / delong_error(*parts)))
    assert (same["difference"], same["p_value"]) == (0, 1)


def test_false_positives_do_not_cancel_false_negatives():
    labels, scores = np.repeat([0, 1, 0, 1], [100, 100, 500, 300]), np.repeat([1, 0, 0, 1], [100, 100, 500, 300])
    assert "Errors: 200 = 100 false positives + 100 false negatives." in str(tfcore.Report(labels, scores))


@pytest.mark.parametrize(
    ("positives", "caught", "false_alarms", "opening"),
    [
        (150, 2, 1, "one answer to nearly everything"),
        (150, 150, 840, "one answer to nearly everything"),
        (150, 80, 80, "no better in accuracy"),
        (150, 80, 75, "that lead is within chance"),
        (10, 9, 0, "Accuracy is 0.999"),
    ],
)
def test_a_useless_model_is_called_that_first(positives, caught, false_alarms, opening):
    labels = np.arange(1000) < positives
    scores = np.repeat(
        [0.9, 0.4, 0.6, 0.1], [caught, positives - caught, false_alarms, 1000 - positives - false_alarms]
    )
    first = str(tfcore.Report(labels, scores)).splitlines()[0]
    assert opening in first
    assert first.startswith("Accuracy") or f"caught {caught} of {positives} positives" in first


def test_costs_use_the_formula_unless_validation_rows_show_it_wrong():
    decision, (labels, scores) = tfcore.Decision(false_negative_cost=4), scored(0, 4000)

    def threshold(distort):
        held_labels, held = scored(1, 4000)
        report = tfcore.Report(labels, distort(scores), decision=decision, validation=(held_labels, distort(held)))
        assert report.figures["cost"] == report.figures["false_positives"] + 4 * report.figures["false_negatives"]
        return report.figures["threshold"]

    assert threshold(lambda risk: risk) == 0.2
    assert threshold(lambda risk: risk**3) ** (1 / 3) == pytest.approx(0.2, abs=0.04)


def test_a_recall_target_is_met_nine_times_in_ten():
    random, labels = np.random.default_rng(0), np.ones(100, int)
    samples = random.random((1000, 100))
    recalls = [1 - tfcore.Decision(min_recall=0.8).choose(sample, (labels, sample))[0] for sample in samples]
    assert 0.9 <= np.mean(np.array(recalls) >= 0.8) <= 0.97
    assert "too few" in tfcore.Decision(min_recall=0.9).choose(samples[0], (labels[:21], samples[0][:21]))[1]
    assert "90% confidence" in tfcore.Decision(min_recall=0.9).choose(samples[0], (labels[:22], samples[0][:22]))[1]


@pytest.mark.parametrize("labels", [[0, 0, 0], [1, 1, 1], [0, 1, 0], [1]])
def test_too_few_rows_give_undefined_figures_and_still_a_page(labels):
    scores = [0.2, 0.7, 0.7][: len(labels)]
    report = tfcore.Report(labels, {"a": scores, "b": scores})
    assert np.isnan(report.figures["auc_interval"]).all()
    assert "undefined" in report.html()
    assert ">nan<" not in report.html()


@pytest.mark.parametrize(
    ("labels", "scores", "options", "cause"),
    [
        ([1, 2], [0.1, 0.2], {}, "class ids run from 0 to 1"),
        ([0, 1], [0.1, np.nan], {}, "not finite"),
        ([0, 1], [0.1], {}, "pass 2 rows"),
        ([0, 1], [[2, -1], [0, 3]], {}, "sum to 1"),
        ([0, 1], [0.1, 0.2], {"min_recall": 0.9}, "other rows"),
        ([0, 1], [0.1, 0.2], {"min_recall": 90}, "such as 0.9"),
        ([0, 1], [0.1, 0.2], {"threshold": 50}, "from 0 to 1"),
        ([0, 1], [0.1, 0.2], {"threshold": 0.2, "false_negative_cost": 2}, "only one"),
        ([0, 1, 2], np.eye(3), {"threshold": 0.2}, "need two classes"),
    ],
)
def test_refusals(labels, scores, options, cause):
    with pytest.raises(tfcore.InputError, match=cause):
        tfcore.Report(labels, scores, decision=tfcore.Decision(**options))


def test_permutation_importance_is_the_drop_to_chance_of_the_only_column_used():
    inputs = np.random.default_rng(0).normal(size=(2000, 2))
    used, unused = permutation_importance(lambda x: x[:, 0], inputs, (inputs[:, 0] > 0).astype(int))
    assert used.mean() == pytest.approx(1 - 0.5, abs=0.02)
    assert not unused.any()


def test_the_manual_lists_the_names_in_the_summary():
    labels, scores = scored(0)
    summary = tfcore.Report(labels, scores, decision=tfcore.Decision(false_negative_cost=4)).summary()
    section = (ROOT / "docs" / "reports.md").read_text().split("## Metrics")[1].split("\n## ")[0]
    first_cells = "".join(re.findall(r"^\| (.*?) \|", section, re.M))
    names = summary.keys() | summary["test"].keys()
    assert set(re.findall(r"`(\w+)`", first_cells)) <= names <= set(re.findall(r"`(\w+)`", section))
