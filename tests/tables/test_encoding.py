"""A table's encoding against NumPy, and the warnings that rest on training statistics."""

import numpy as np
import pytest
from helpers import loans

import tfcore
from tfcore.tables.checks.drift import drift_warnings
from tfcore.tables.checks.leaks import leak_warnings
from tfcore.tables.columns.encoding import DRIFT_COUNTS, Encoding
from tfcore.tables.io.cells import ParseOptions
from tfcore.tables.io.reader import Reader


def features(train, new, kind, scaling="standard"):
    first, second = (Reader({"x": column}, [], ParseOptions()).read_all() for column in (train, new))
    encoding = Encoding.fit(first, {"x": kind}, scaling)
    return encoding.expand(encoding.rows_of(second)).numpy()


def test_numbers_are_standardised_by_training_rows_even_far_from_zero():
    train = 1e12 + np.random.default_rng(0).normal(size=101)
    found = features([*train, np.nan], [1e12 + 1, np.nan, np.inf], "number")
    values = np.array([1e12 + 1, np.median(train), train.max() + np.ptp(train)])
    np.testing.assert_allclose(found, np.c_[(values - train.mean()) / train.std(), [0, 1, 0]], atol=1e-3)
    np.testing.assert_array_equal(features([1, 5, 9], [2, 7], "number", "none"), [[2], [7]])


def test_quantile_ramps_add_up_to_the_rank_whatever_the_tail():
    train = np.exp(np.linspace(0, 25, 1201))
    ramps = features(train, train[::150], "number", "quantile")[:, :-1]
    np.testing.assert_allclose(ramps.sum(axis=1) - ramps[0].sum(), np.arange(9), atol=1e-2)


def test_categories_ignore_spelling_and_unseen_ones_get_no_indicator():
    train = ["É"] * 4 + ["7"] * 3 + [None, "NA", "once"]
    found = features(train, [" é", "7.0", "?", "once", "never"], "category")
    np.testing.assert_array_equal(found, np.eye(5, 3))


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda label, noise: label * 10 + noise, "gives the label away"),
        (
            lambda label, noise: np.where(label, "written off", np.where(noise < 0.5, "paid", "open")),
            "gives the label away",
        ),
        (lambda label, noise: np.where(label, noise, np.nan), "gives the label away"),
        (lambda label, noise: np.where(label, noise - 0.5, 0), "gives the label away"),
        (lambda label, noise: label * 0.2 + noise * 0.3 + label.mean() * 0.8 - 0.15, "earlier model"),
        (lambda label, noise: label * (noise < 0.6) * noise, "of one class"),
        (lambda label, noise: label + 2 * noise, None),
        (lambda label, noise: (noise * 100).astype(int).astype(str).astype(object) + "x", None),
    ],
)
def test_a_column_that_gives_the_label_away_is_named(make, said):
    columns = loans(600)
    columns["suspect"] = make(np.array(columns["default"]), np.random.default_rng(1).random(600))
    table = tfcore.load_table(columns, "default")
    warnings = leak_warnings(table.train, table.kinds, 2)
    assert [('"suspect"' in warning, said in warning) for warning in warnings] == [(True, True)] * bool(said)


@pytest.mark.parametrize(("missing", "rows", "is_named"), [(600, 1000, True), (250, 1000, False), (1, 2, False)])
def test_far_more_missing_cells_are_named(missing, rows, is_named):
    column = {"name": "x", "kind": "number", "rows": 1000, "counts": dict.fromkeys(DRIFT_COUNTS, 200)}
    assert len(drift_warnings([column], np.array([[missing, 0, 0, 0]]), rows)) == is_named
