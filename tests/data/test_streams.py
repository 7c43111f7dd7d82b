import numpy as np
import pytest
import tensorflow as tf
from helpers import blobs, small_trainer, train, weights
from sklearn.metrics import roc_auc_score
from tensorflow.data import Dataset

import tfcore
from tfcore.data import chunks, dataset_reader, rows
from tfcore.data.sampler import Sampler
from tfcore.training import evaluation

X, Y = blobs()


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    for module in (chunks, dataset_reader):
        monkeypatch.setattr(module, "BYTES_PER_CHUNK", 2000)


def quick_trainer(**options):
    return small_trainer(**{"mode": "graph", "metrics": {}} | options)


def of_unknown_length(dataset):
    return dataset.filter(lambda *_: True)


def test_a_stream_a_host_array_and_a_device_array_with_the_same_batches_give_the_same_weights(monkeypatch):
    order = Sampler(len(X), 16, seed=0).batches(0, 30)
    on_device, streamed, on_host = (small_trainer(metrics={}) for _ in range(3))
    train(on_device, (X, Y), steps=30)
    list(streamed.train(Dataset.from_tensor_slices((X[order].astype(float), Y[order].astype(np.int32))), epochs=1))
    monkeypatch.setattr(rows, "_MAX_BYTES_ON_DEVICE", 100)
    large = tfcore.Rows(X, Y)
    train(on_host, large, steps=30, every=7)
    assert weights(on_device) == weights(streamed) == weights(on_host)
    assert on_host.evaluate(large, batch_size=1)["loss"] == pytest.approx(on_device.evaluate((X, Y))["loss"])
    assert "tensors" not in vars(large) and np.shares_memory(large.arrays.inputs, X)


@pytest.mark.parametrize("is_function", [False, True])
def test_a_shuffled_stream_resumes_exactly_at_any_step(is_function):
    def data():
        def shuffled(epoch=0):
            return of_unknown_length(Dataset.from_tensor_slices((X[:40], Y[:40])).shuffle(9, seed=epoch).batch(16))

        return shuffled if is_function else shuffled()

    trainer, states = quick_trainer(), []
    for _ in trainer.train(data(), epochs=4, every=1):
        states.append(trainer.state())
    undisturbed = weights(trainer)
    assert len(states) == 12
    for step in (2, 3, 7):
        trainer.restore(states[step - 1])
        list(trainer.train(data(), epochs=4))
        assert weights(trainer) == undisturbed

    trainer.restore(states[4])
    with pytest.warns(RuntimeWarning, match="batch for step 5 is not the one"):
        list(trainer.train(Dataset.from_tensor_slices((X[1:], Y[1:])).batch(16), steps=6))


def test_a_second_call_goes_on_in_the_same_dataset_and_starts_another_from_its_first_batch():
    def dataset():
        return Dataset.from_tensor_slices((np.zeros((9, 5), "f"), np.arange(9) % 3))

    trainer, first = quick_trainer(metrics={"label": lambda labels, _: labels}, mode="eager"), dataset()
    calls = [(first, 2), (first, 4), (dataset(), 6)]
    seen = [
        scores["label"] for data, steps in calls for scores in train(trainer, data, batch_size=1, steps=steps, every=1)
    ]
    assert seen == [0, 1, 2, 0, 0, 1]


def test_evaluation_and_prediction_cover_each_row_of_a_stream_once(monkeypatch):
    counted = np.arange(len(Y)) >= 60
    trainer, dataset = small_trainer(), Dataset.from_tensor_slices((X, Y, counted))
    logits = trainer.predict(of_unknown_length(dataset.batch(20)))
    np.testing.assert_allclose(logits, trainer.model(X, False, None), atol=1e-6)
    exact = roc_auc_score(Y[counted], tf.nn.softmax(logits)[counted], multi_class="ovr")
    scores = trainer.evaluate(dataset.batch(20), batch_size=32)
    assert (scores["rows"], scores["auc"], scores["auc_bound"]) == (143, pytest.approx(exact, abs=1e-12), 0)
    monkeypatch.setattr(evaluation, "_MAX_KEPT_OUTPUTS", 400)
    binned = trainer.evaluate(dataset.batch(20), batch_size=32)
    assert binned["rows"] == 143 and abs(binned["auc"] - exact) <= binned["auc_bound"] > 0


def test_a_generator_that_runs_once_is_scored_whole():
    batches = iter(np.split(X[:200], 25))
    dataset = Dataset.from_generator(lambda: batches, output_signature=tf.TensorSpec([None, 5]))
    assert len(quick_trainer(mode="eager").predict(dataset)) == 200


class Bag(tf.Module):
    def __init__(self):
        self.table = tf.Variable(tf.zeros([4, 2]))

    def __call__(self, x):
        return tf.reduce_mean(tf.gather(self.table, x["words"]), 1)


def sentences(*batches):
    spec = {"words": tf.TensorSpec([None, None], tf.int32)}, tf.TensorSpec([None], tf.int32)
    pairs = [({"words": own}, [row[0] % 2 for row in own]) for own in batches]
    return Dataset.from_generator(lambda: pairs, output_signature=spec)


def test_batches_may_differ_in_shape_and_members_share_them():
    data = sentences([[0], [1]], [[2, 0], [3, 1]], [[1, 1]])
    trainer = tfcore.MemberTrainer(Bag, tfcore.sgd(1.0), 2, mode="eager")
    assert list(trainer.train(data, epochs=2))[-1]["rows"].tolist() == [10, 10]
    assert trainer.evaluate(data)["auc"].tolist() == [1, 1]


def test_an_index_out_of_range_late_in_a_stream_is_refused_not_clamped():
    with pytest.raises(tfcore.InputError, match="cannot take these rows"):
        list(small_trainer(Bag, metrics={}).train(sentences(*[[[0], [1]]] * 150, [[4], [1]]), steps=200))


def changed(array, value):
    return np.where((np.arange(len(array)) == 170).reshape(-1, *[1] * (array.ndim - 1)), value, array)


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (lambda: Dataset.from_tensor_slices((X, changed(Y, 3))).batch(10), {}, "from batch 14: Row 30 of the labels"),
        (lambda: Dataset.from_tensor_slices((changed(X, np.inf), Y)).batch(10), {}, "Row 30 of the inputs holds inf"),
        (lambda: Dataset.from_tensor_slices((X, Y, -np.ones(203))).batch(10), {}, "none negative"),
        (lambda: Dataset.from_tensor_slices((X, Y)), {}, "single rows; give batch_size"),
        (lambda: Dataset.from_tensor_slices(X).batch(10), {}, r"must be \(inputs, labels\)"),
        (lambda: Dataset.from_tensor_slices((X, Y)).take(0).batch(10), {}, "is empty"),
        (lambda: Dataset.from_tensors((X, Y)).repeat(), {"steps": None, "epochs": 1}, "never ends"),
        (lambda: Dataset.from_tensors((tf.ragged.constant([[1.0], []]), [0, 1])), {}, "dense tensor"),
        (lambda: tf.data.TFRecordDataset("absent").map(lambda _: (X, Y)), {}, "Cannot read the dataset: .*absent"),
    ],
)
def test_a_bad_stream_gets_a_one_line_cause(data, options, cause):
    with pytest.raises(tfcore.InputError, match=cause) as error:
        list(quick_trainer(model=lambda: tfcore.MLP([5, 3])).train(data(), **{"steps": 30} | options))
    assert "\n" not in str(error.value)
