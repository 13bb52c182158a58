import numpy as np
import pandas as pd
import pytest

import autograd_lab as al
from autograd_lab.data import Dataset

numbers = Dataset.from_tensor_slices(range(5))


def listed(dataset):
    return [element.tolist() for element in dataset]


def test_batches_can_be_gone_through_again():
    batches = numbers.batch(2)
    assert listed(batches) == listed(batches) == [[0, 1], [2, 3], [4]]
    assert listed(numbers.batch(2, drop_remainder=True)) == [[0, 1], [2, 3]]


@pytest.mark.parametrize(
    "dataset, expected",
    [
        (numbers.repeat(2).skip(3).take(4), [3, 4, 0, 1]),
        (numbers.repeat().batch(3).take(2), [[0, 1, 2], [3, 4, 0]]),
        (numbers.map(lambda x: x * x).batch(3), [[0, 1, 4], [9, 16]]),
        (numbers.batch(3).map(lambda x: x.sum()), [3, 7]),
        (numbers.take(0).repeat(), []),
    ],
)
def test_methods_chain_and_know_their_length(dataset, expected):
    assert listed(dataset) == expected
    assert len(dataset) == len(expected)


def test_shuffling_keeps_pairs_together_and_follows_the_seed():
    pairs = Dataset.from_tensor_slices((np.arange(50), {"twice": 2 * np.arange(50)}))
    shuffled = pairs.shuffle(50).batch(50)
    ((x, y),), ((later, _),) = shuffled, shuffled
    assert sorted(x.tolist()) == list(range(50)) != x.tolist() != later.tolist()
    assert (y["twice"] == 2 * x).all()
    al.random.seed(0)
    assert next(iter(shuffled))[0].tolist() == x.tolist()


def test_a_small_buffer_moves_nothing_far_forward():
    order = listed(Dataset.from_tensor_slices(range(100)).shuffle(3, seed=1))
    assert sorted(order) == list(range(100))
    assert max(value - place for place, value in enumerate(order)) == 2


def test_the_arrays_are_copied():
    values = np.arange(3.0)
    dataset = Dataset.from_tensor_slices(values)
    values[:] = 9
    assert listed(dataset) == [0, 1, 2]


def test_a_table_with_mixed_columns():
    table = pd.DataFrame({"a": [1, 2], "b": [True, False], "c": pd.array([3, 4], "Int64")})
    assert listed(Dataset.from_tensor_slices(table)) == [[1, 1, 3], [2, 0, 4]]


@pytest.mark.parametrize(
    "act, error, message",
    [
        (
            lambda: Dataset.from_tensor_slices(([1, 2], [1, 2, 3])),
            ValueError,
            "lengths differ: 2, 3",
        ),
        (lambda: Dataset.from_tensor_slices(3), ValueError, "one number"),
        (lambda: Dataset.from_tensor_slices(["a"]), TypeError, "string 'a'"),
        (lambda: numbers.batch(0), ValueError, "batch_size"),
        (lambda: len(numbers.repeat()), TypeError, "for ever"),
    ],
)
def test_misuse_is_named(act, error, message):
    with pytest.raises(error, match=message):
        act()


def test_digits(digits):
    (x, y), (x_test, y_test) = digits
    assert (x.shape, x_test.shape, x.dtype) == ((1437, 64), (360, 64), np.float32)
    assert set(np.unique(16 * x)) == set(range(17))
    counts = np.bincount(np.concatenate([y, y_test]))
    assert counts.tolist() == [178, 182, 177, 183, 181, 182, 181, 179, 174, 180]
