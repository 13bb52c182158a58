import numpy as np
import pytest
from numpy.testing import assert_array_equal

import autograd_lab as al
import autograd_lab.numpy as anp


@pytest.fixture(params=["inside", "outside"])
def implicit(request, staged):
    """`implicit_grad` with `staged` on either side of it."""
    if request.param == "inside":
        return lambda f: al.implicit_grad(staged(f))
    return lambda f: staged(al.implicit_grad(f))


def test_variable_read_by_closure_or_passed_as_an_argument(implicit):
    v = al.Variable(1.0)
    by_closure, by_argument = implicit(lambda: v**2), implicit(lambda x: x**2)
    for pairs in by_closure(), by_closure(), by_argument(v), by_argument(v):
        ((gradient, variable),) = pairs
        assert gradient == 2
        assert variable is v


def test_variable_created_on_the_first_call(implicit):
    v = None

    @implicit
    def square():
        nonlocal v
        if v is None:
            v = al.Variable(3.0)
        return v * v

    assert [square()[0][0] for _ in range(3)] == [6, 6, 6]


def test_chain_of_additions(implicit):
    x = al.Variable(1.0)
    ((gradient, variable),) = implicit(lambda: (x + 2) + 3)()
    assert gradient == 1
    assert variable is x


def test_variable_that_is_read_but_unused_gets_none(implicit):
    v = al.Variable(1.0)

    def f():
        v.read_value()
        return al.constant(1.0)

    ((gradient, variable),) = implicit(f)()
    assert gradient is None
    assert variable is v


def test_reading_no_trainable_variable_is_an_error(implicit):
    frozen = al.Variable(1.0, trainable=False)
    with pytest.raises(ValueError, match="no trainable Variable"):
        implicit(lambda: frozen * 2)()


def test_mean_of_a_stack(implicit):
    x = al.Variable([1.0])
    assert_array_equal(implicit(lambda: anp.mean(anp.stack([x + 1, x + 1])))()[0][0], [1])


def test_gather_gives_indexed_slices(implicit):
    v = al.Variable([0.0, 1.0, 2.0])
    ((gradient, _),) = implicit(lambda: anp.sum(al.gather(v, [1, 2])))()
    assert type(gradient) is al.IndexedSlices
    assert (gradient.values.tolist(), gradient.indices.tolist()) == ([1, 1], [1, 2])
    assert gradient.dense_shape == (3,)
    assert_array_equal(np.asarray(gradient), [0, 1, 1])


def test_variable_under_a_device(implicit):
    with al.device("cpu"):
        v = al.Variable(1.0)

    def read():
        with al.device("cpu"):
            return v.read_value()

    assert implicit(read)()[0][0] == 1


def test_implicit_value_and_grad_returns_the_value_too():
    v = al.Variable(3.0)
    value, ((gradient, _),) = al.implicit_value_and_grad(lambda: v * v)()
    assert (value, gradient) == (9, 6)


@pytest.mark.parametrize(("limits", "count"), [((), 2), ((10, 1), 4), ((10, 10000), 2)])
def test_pending_gradients_are_summed_early_when_many_and_large(implicit, limits, count):
    v = al.Variable(2.0)
    gradient = implicit(lambda: al.add_n([v * 2 for _ in range(20)]))
    ops = []
    with al.aggregation(*limits):
        assert gradient()[0][0] == 40
        with al.op_callback(lambda event: ops.append(event.op)):
            assert gradient()[0][0] == 40
    assert ops.count("add_n") == count


def test_early_sums_of_narrow_gradients_are_not_rounded():
    v = al.Variable(1, "bfloat16")
    with al.aggregation(2, 0):
        assert al.implicit_grad(lambda: al.add_n([v * 1 for _ in range(1000)]))()[0][0] == 1000
