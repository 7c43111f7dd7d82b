import numpy as np
import pytest

from tfcore.data.sampler import Sampler
from tfcore.data.steps import count_steps, default_interval


@pytest.mark.parametrize("seed", range(12))
def test_each_epoch_is_a_new_permutation_however_it_is_fetched(seed):
    random = np.random.default_rng(seed)
    rows, batch_size = int(random.choice([20, 333, 70_000])), int(random.integers(1, 500))
    steps = 150_000 // batch_size
    whole = Sampler(rows, batch_size, seed).batches(0, steps)
    epochs = whole.ravel()[: whole.size // rows * rows].reshape(-1, rows)
    assert (np.sort(epochs, axis=1) == np.arange(rows)).all()
    assert len(np.unique(epochs, axis=0)) == len(epochs)
    first = int(random.integers(steps))
    assert (Sampler(rows, batch_size, seed).batches(first, steps - first) == whole[first:]).all()
    assert (Sampler(rows, batch_size, seed + 1).batches(0, steps) != whole).any()


def test_the_order_that_stored_runs_rely_on_has_not_changed():
    assert Sampler(7, 5, seed=1).batches(3, 2).tolist() == [[0, 1, 4, 5, 6], [2, 1, 6, 3, 5]]


def test_epochs_are_rounded_up_to_whole_steps():
    assert [count_steps(100, 10, None, epochs) for epochs in (0.3, 1.1, 1.11, 2)] == [3, 11, 12, 20]


def test_default_intervals():
    assert [default_interval(steps) for steps in (5, 10_000, 10_001, 99_999, 3_000_000)] == [
        100,
        100,
        200,
        1000,
        50_000,
    ]
