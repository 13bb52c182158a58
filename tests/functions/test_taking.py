"""Index tensors on a large tensor, where the whole lookup is one op with a sparse gradient."""

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab.ops import taking

RNG = np.random.default_rng(0)
MASK = np.array([True, False, True])
INDICES = [
    np.s_[:, [1]],
    np.s_[1:, [0, 0, -1]],
    np.s_[[0, 2], [1, 1]],
    np.s_[[[0], [2]], :, [1, 1, 0]],
    np.s_[::-1, None, [2, 0], 1],
    np.s_[..., MASK],
]


@pytest.mark.parametrize("index", INDICES, ids=str)
def test_values_and_gradients_are_numpys(index, derivative, monkeypatch):
    monkeypatch.setattr(taking, "AS_ONE_OP_FROM", 0)
    x = RNG.normal(size=(3, 3, 3))
    np.testing.assert_array_equal(al.constant(x)[index], x[index])
    want = np.zeros_like(x)
    np.add.at(want, index, 2 * x[index] + 1)
    np.add.at(want, np.s_[:, :, [1]], 1)

    def f(x):
        return anp.sum(x[index] ** 2) + anp.sum(x[index]) + anp.sum(x[:, :, [1]]) + anp.sum(x[0])

    want[0] += 1
    np.testing.assert_allclose(derivative(f)(x), want)
    both = al.vmap(al.grad(f))(al.constant(np.stack([x, x])))
    np.testing.assert_allclose(both, [want, want])


def test_vmap_over_the_indices(monkeypatch):
    monkeypatch.setattr(taking, "AS_ONE_OP_FROM", 0)
    x, columns = RNG.normal(size=(2, 3)), np.array([[0, 2], [1, 1]])
    got = al.vmap(lambda i: al.constant(x)[:, i])(columns)
    np.testing.assert_allclose(got, [x[:, i] for i in columns])


@pytest.mark.parametrize(
    "pick",
    [
        lambda x, i: x[:, [i]],
        lambda x, i: x[1:, [i]],
        lambda x, i: x[[i], [i]],
        lambda x, i: anp.take(x, [i], axis=1),
        lambda x, i: al.gather(x, [i], axis=1),
    ],
)
def test_a_loop_of_lookups_makes_elements_in_proportion_to_the_tensor(pick):
    x = al.Variable(np.ones((100, 100), "float32"))
    recording = al.jit(al.grad(lambda x: sum(pick(x, i).sum() for i in range(100)))).inspect(x)
    made = sum(y.spec.size for node in recording.traced.nodes for y in node.outputs)
    assert made < 20 * x.size
