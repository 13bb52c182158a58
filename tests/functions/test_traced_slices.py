"""A slice whose place is traced, and whose length is not."""

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab.engine.traced import TracedValueError

X = np.arange(48, dtype="float32").reshape(6, 8)
INDICES = {
    "rows": lambda i: np.s_[i : i + 3],
    "before": lambda i: np.s_[..., i - 1 : 1 + i],
    "blocks": lambda i: np.s_[2 * i : (i + 1) * 2, None, 1],
    "steps": lambda i: np.s_[i + 2 : i - 1 : -1, i : i + 5 : 2],
    "from_the_end": lambda i: np.s_[[0, 0], -i - 2 : -i],
    "written_twice": lambda i: np.s_[i % 2 : i % 2 + 2],
    "empty": lambda i: np.s_[i : i - 1],
}


@pytest.mark.parametrize("name", INDICES)
def test_reading_writing_and_the_gradient(name):
    index = INDICES[name]

    def f(x, i):
        return x[index(i)], x.at[index(i)].set(-1), al.grad(lambda x: (x[index(i)] ** 2).sum())(x)

    jitted, places = al.jit(f), np.array([1, 2], "int32")
    for mapped in al.vmap(f, (None, 0)), al.jit(al.vmap(f, (None, 0)), backend="numpy"):
        for i, *rows in zip(places.tolist(), *mapped(al.constant(X), places), strict=True):
            written, slopes = X.copy(), np.zeros_like(X)
            written[index(i)] = -1
            np.add.at(slopes, index(i), 2 * X[index(i)])
            for found in rows, jitted(X, i):
                for actual, expected in zip(found, [X[index(i)], written, slopes], strict=True):
                    np.testing.assert_array_equal(actual, expected, strict=True)
    assert jitted.trace_count == 1


def test_a_cache_is_filled_from_a_variable_and_in_a_loop():
    cache, position = al.Variable(anp.zeros(6)), al.Variable(0)

    @al.jit
    def append(values):
        cache.assign(cache.at[position : position + len(values)].set(values))
        position.assign_add(len(values))

    append(X[0, 1:3]), append(X[1, 1:3])
    assert cache.tolist() == [1, 2, 9, 10, 0, 0]
    sums = al.jit(lambda x: al.scan(lambda i, _: (i + 2, x[i : i + 2].sum()), 0, x[:3])[1])
    assert sums(cache).tolist() == [3, 19, 0]


@pytest.mark.parametrize("start", [4, 6, -3, -2, -7])
def test_a_slice_that_numpy_would_cut_short_raises(start):
    assert len(X[start : start + 3]) < 3
    with pytest.raises(IndexError, match="out of bounds"):
        al.jit(lambda x, i: x[i : i + 3])(X, start)


@pytest.mark.parametrize(
    "index", [lambda i: np.s_[:i], lambda i: np.s_[i : 2 * i], lambda i: np.s_[i:4]]
)
def test_a_length_that_varies_is_refused(index):
    def f(i):
        return al.constant(X)[index(i)]

    for call in lambda: al.jit(f)(1), lambda: al.vmap(f)(np.array([1, 2])):
        with pytest.raises(TracedValueError, match="use a mask"):
            call()


def test_only_a_widening_cast_keeps_the_length_known():
    x = al.constant(np.arange(300))
    assert al.jit(lambda i: x[i : i.astype("int64") + 2])(np.int16(257)).tolist() == [257, 258]
    with pytest.raises(TracedValueError, match="use a mask"):  # In int8, 257 is 1.
        al.jit(lambda i: x[i : i.astype("int8") + 3])(np.int16(257))
