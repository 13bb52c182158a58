from collections import namedtuple

import pytest

import autograd_lab as al

Pair = namedtuple("Pair", "left right")


def test_it_keeps_the_nest_and_matches_dicts_by_key():
    first, second = {"a": [1, None], "b": Pair(2, (3,))}, {"b": Pair(20, (30,)), "a": [10, None]}
    found = al.tree_map(lambda x, y: x + y, first, second)
    assert found == {"a": [11, None], "b": Pair(22, (33,))}
    assert type(found["b"]) is Pair
    assert al.tree_map(len, [(1, 2), [()]], is_leaf=lambda x: type(x) is tuple) == [2, [0]]


def test_a_sparse_gradient_is_one_leaf():
    rows = al.IndexedSlices([[1.0]], [1], (2, 1))
    assert al.tree_map(lambda g: g.dense().tolist(), [rows]) == [[[0], [1]]]


def test_another_structure_is_refused():
    with pytest.raises(ValueError, match=r"structure \{'a': \*\}, but has \{'b': \*\}"):
        al.tree_map(max, {"a": 1}, {"b": 1})
