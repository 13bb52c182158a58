"""Long float32 sums against float64. Equal terms are the worst case: all round the same way."""

import math
import random

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import nn

N = 300_000


@pytest.fixture(params=["eager", "numpy", "native"])
def check(request):
    if request.param == "native":
        pytest.importorskip("llvmlite")

    def run(f, *arrays, want):
        f = f if request.param == "eager" else al.jit(f, backend=request.param)
        got = f(*[al.constant(x) for x in arrays])
        assert got.dtype == np.float32
        np.testing.assert_allclose(got.numpy(), want, rtol=1e-5, strict=False)
        assert got.shape == np.shape(want)

    return run


def tenths(*shape):
    """Each column has a value of its own, so that a mix-up of axes shows."""
    return np.broadcast_to(np.linspace(0.1, 0.7, shape[-1]), shape).astype("float32", order="C")


def logsumexp(x, axis):
    return np.log(np.exp(x).sum(axis))


REDUCTIONS = [
    (anp.sum, np.sum),
    (anp.mean, np.mean),
    (anp.nanmean, np.nanmean),
    (lambda x, axis: anp.linalg.vector_norm(x, axis=axis), lambda x, a: np.sqrt((x * x).sum(a))),
    (nn.logsumexp, logsumexp),
    (lambda x, axis: nn.softmax(x, axis), lambda x, a: np.exp(x) / np.exp(x).sum(a, keepdims=True)),
]


@pytest.mark.parametrize("seed", range(18))
def test_random_axes_of_random_layouts(seed, check):
    rng, (ours, numpys) = random.Random(seed), REDUCTIONS[seed % len(REDUCTIONS)]
    shape = [rng.choice([1, 2, 3]) for _ in range(rng.randint(2, 4))]
    shape[long := rng.randrange(len(shape))] = N // math.prod(shape)
    order = rng.sample(range(len(shape)), len(shape))
    axes = tuple(i for i, axis in enumerate(order) if axis == long or rng.random() < 0.3)
    x = np.full(shape, rng.uniform(0.1, 0.9), "float32")
    want = numpys(x.astype(float).transpose(order), axes)
    check(lambda x: ours(x.transpose(order), axes), x, want=want)


@pytest.mark.parametrize(
    "spec, left, right",
    [
        ("ni,nj->ij", (N, 2), (N, 3)),
        ("in,jn->ij", (9, 20_001), (40, 20_001)),
        ("n,nj->j", (N,), (N, 3)),
        ("ni,n->i", (N, 3), (N,)),
        ("n,n->", (N,), (N,)),
        ("bni,bnj->bij", (2, N // 4, 2), (2, N // 4, 5)),
        ("bin,nj->bij", (2, 3, N // 4), (N // 4, 5)),
        ("ni,nj->ij", (N, 8), (N, 8)),
        ("ni,nj->ij", (40_000, 32), (40_000, 33)),
        ("ni,ni->i", (N, 2), (N, 2)),
    ],
)
def test_products(spec, left, right, check):
    x, y = tenths(*left), tenths(*right)
    want = np.einsum(spec, x.astype(float), y.astype(float), optimize=True)
    check(lambda x, y: anp.einsum(spec, x, y), x, y, want=want)


def test_the_gradient_of_a_bias(check):
    x = tenths(N, 2)
    gradient = al.grad(lambda bias, x: anp.sum((x + bias) ** 2) / 2)
    check(gradient, np.zeros(2, "float32"), x, want=x.sum(0, float))


@pytest.mark.parametrize("words", [3, 200_000])
def test_the_gradient_of_a_frequent_word(words, check):
    ids, weights, want = np.tile([1, -1], 10_000), tenths(20_000, 2), np.zeros((words, 2))
    np.add.at(want, ids, weights.astype(float))
    gradient = al.grad(lambda table, weights: anp.sum(table[ids] * weights))
    check(gradient, np.zeros((words, 2), "float32"), weights, want=want)


def test_running_and_sliding_sums(check):
    x = tenths(N, 2)
    check(lambda x: anp.cumsum(x, 0), x, want=np.cumsum(x, 0, float))
    column = x[:, 0].astype(float)
    want = np.correlate(column, column[2:])
    check(lambda x: anp.correlate(x[:, 0], x[2:, 0]), x, want=want)


def test_batch_statistics(check):
    images = np.tile(np.float32([[127.1], [129.1]]), (N // 2, 3))
    layer = nn.BatchNormalization(epsilon=1e-12)
    layer.build(images.shape)
    check(lambda x: layer(x, training=True), images, want=np.tile([[-1], [1]], (N // 2, 3)))
    check(lambda x: x.var(0), images, want=images.var(0, float))
