"""The default model for tables."""

import signal

import numpy as np
import pytest
from helpers import lines, loans, read_csv, summary, weights
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

import tfcore
from tfcore.tables.blend import fit_blend

RECIPE = tfcore.EnsembleRecipe(steps=60, mode="graph")


def test_blend_weights_are_those_of_a_logistic_regression_that_may_not_go_below_0():
    random = np.random.default_rng(0)
    margins = random.normal(size=(3, 20_000))
    labels = (np.array([1.5, 0.4, -1]) @ margins + random.logistic(size=20_000) > 1).astype(int)
    expected = LogisticRegression().fit(margins[:2].T, labels)
    found, offsets = fit_blend(np.stack([np.zeros_like(margins), margins], axis=2), labels)
    np.testing.assert_allclose([*found, *np.diff(offsets)], [*expected.coef_[0], 0, *expected.intercept_], atol=0.01)


def test_it_resumes_exactly_and_no_test_row_moves_its_weights_or_threshold():
    def job(directory, test_seed):
        table = tfcore.load_table(loans(), "default", test_data=loans(50, test_seed))
        return tfcore.EnsembleJob(table, directory, RECIPE, tfcore.Decision(min_recall=0.8), eval_every=10)

    with job("calm", 1) as calm:
        calm.finish()
    with pytest.raises(KeyboardInterrupt), job("run", 2) as broken:
        for train, _ in broken.train():
            if train.step == 30:
                signal.raise_signal(signal.SIGINT)
    with job("run", 2) as resumed:
        assert "set on 1" in str(resumed.finish())
    assert (weights("run"), lines("run")[:-1]) == (weights("calm"), lines("calm")[:-1])
    assert summary("run")["test"]["threshold"] == summary("calm")["test"]["threshold"]
    assert summary("run")["validation"]["rows"] == 400


def test_predictions_are_the_blend_of_the_members_with_several_classes_and_only_categories():
    columns = {"home": loans()["home"], "size": ["s", "m"] * 200, "y": np.array(loans()["noise"]) % 3}
    with tfcore.EnsembleJob(tfcore.load_table(columns, "y"), "run", RECIPE) as job:
        job.finish()
    tfcore.predict("run", {"home": ["own", "boat"], "size": ["s", "m"]}, "out.csv")
    features = job.encoding.compact({"home": ["own", "boat"], "size": ["s", "m"]})
    logits = np.array([job.trainer.member(index)(features) for index in range(15)]).reshape(3, 5, 2, 3).mean(axis=1)
    found = np.array([read_csv("out.csv")[f"probability_{name}"] for name in range(3)], float).T
    np.testing.assert_allclose(found, softmax(np.tensordot(job._weights, logits, 1) + job._offsets, axis=1), atol=1e-6)


def test_the_folds_of_a_base_model_keep_the_step_of_their_lowest_mean_loss():
    table, losses = tfcore.load_table(loans(), "default"), {}
    with tfcore.EnsembleJob(table, "run", tfcore.EnsembleRecipe(steps=150, mode="graph"), eval_every=10) as job:
        for train, validation in job.train():
            losses[train.step] = job.trainer.evaluate(job.rows["validation"])["loss"].reshape(3, 5)
            assert validation["loss"] == pytest.approx(losses[train.step].mean())
        job.finish()
    best = [min(losses, key=lambda step: losses[step][model].mean()) for model in range(3)]
    assert min(best) < 150
    final = job.trainer.evaluate(job.rows["validation"])["loss"].reshape(3, 5)
    np.testing.assert_allclose(final, [losses[step][model] for model, step in enumerate(best)])


@pytest.mark.parametrize(
    ("job", "arguments", "cause"),
    [
        (tfcore.EnsembleJob, {"recipe": tfcore.TableRecipe()}, "takes a tfcore.EnsembleRecipe, not TableRecipe"),
        (tfcore.TableJob, {"recipe": RECIPE}, "takes a tfcore.TableRecipe, not EnsembleRecipe"),
        (tfcore.EnsembleJob, {"init_from": "other"}, "cannot start from other weights"),
    ],
)
def test_each_job_refuses_the_arguments_of_the_other(job, arguments, cause):
    with pytest.raises(tfcore.InputError, match=cause):
        job(tfcore.load_table(loans(), "default"), "run", **arguments)
