import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autograd_lab as al
from autograd_lab.random import Generator

N = 100_000
DRAWS = {
    "normal": lambda source: source.normal((3, 4)),
    "normal float64": lambda source: source.normal(12, 1, 2, "float64"),
    "uniform": lambda source: source.uniform(12, -1, 1),
    "uniform float16": lambda source: source.uniform(12, dtype="float16"),
    "bernoulli": lambda source: source.bernoulli(0.5, 64),
    "randint": lambda source: source.randint(12, -5, 50),
    "permutation": lambda source: source.permutation(12),
}
every_draw = pytest.mark.parametrize("draw", DRAWS.values(), ids=list(DRAWS))


def distance_from(cdf, samples):
    """Kolmogorov and Smirnov's statistic. True samples exceed 1.95 once in a thousand times."""
    levels = np.vectorize(cdf)(np.sort(np.asarray(samples, float)))
    return math.sqrt(len(levels)) * np.max(abs(levels - np.arange(0.5, len(levels)) / len(levels)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_distributions_are_the_named_ones(dtype):
    source = Generator(0)
    normal, uniform = source.normal(N, 3, 2, dtype), source.uniform(N, -1, 3, dtype)
    assert normal.dtype == uniform.dtype == dtype
    assert distance_from(lambda x: math.erfc((3 - x) / 2 / math.sqrt(2)) / 2, normal) < 1.95
    assert distance_from(lambda x: (x + 1) / 4, uniform) < 1.95


def test_the_discrete_draws_are_even():
    source = Generator(1)
    assert source.bernoulli(0.2, N).mean().item() == pytest.approx(0.2, abs=0.005)
    assert_allclose(np.bincount(source.randint(N, -2, 3).numpy() + 2), [N / 5] * 5, rtol=0.03)
    orders = [tuple(source.permutation(3).tolist()) for _ in range(1200)]
    assert_allclose(np.unique(orders, axis=0, return_counts=True)[1], [200] * 6, rtol=0.25)


@pytest.mark.parametrize("wrap", [lambda f: f, al.jit], ids=["eager", "jit"])
def test_categorical_follows_the_softmax_of_each_row(wrap):
    chances = np.array([[0.1, 0, 0.9], [0.5, 0.25, 0.25], [0.5, 0.5, 0]])
    with np.errstate(divide="ignore"):
        logits = (np.log(chances) + np.array([[0], [7], [1e30]])).astype("float32")
    source = Generator(0)
    draw = wrap(lambda logits: source.categorical(logits, 20_000))
    first, second = draw(logits).numpy(), draw(logits).numpy()
    assert (first.shape, first.dtype) == ((3, 20_000), np.int32)
    shares = np.array([np.bincount(row, minlength=3) for row in first]) / 20_000
    assert_allclose(shares, chances, rtol=0.06)
    assert (first != second).any()
    assert al.random.categorical([[0, 99.0], [99, 0]], dtype="uint8").tolist() == [1, 0]


@pytest.mark.parametrize("wrap", [lambda f: f, al.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("row", [[0, np.nan], [0, np.inf], [-np.inf, -np.inf]])
def test_categorical_refuses_a_row_with_no_probabilities(wrap, row):
    with pytest.raises(ValueError, match="no probabilities"):
        wrap(lambda logits: al.random.categorical(logits))(np.array([[0, 0], row]))


def test_neighbouring_seeds_draws_and_elements_are_unrelated():
    first, second = Generator(0), Generator(1)
    rows = [source.uniform(N).numpy() for source in (first, first, second, second)]
    rows += [np.roll(rows[0], 1), np.roll(rows[0], -1)]
    assert np.max(abs(np.corrcoef(rows) - np.eye(6))) < 4 / math.sqrt(N)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float8_e4m3fn"])
def test_uniform_never_rounds_up_to_one(dtype):
    values = Generator(0).uniform(N, dtype=dtype)
    assert values.min() >= 0
    assert values.max() < 1


def test_the_defaults_are_float32_scalars():
    assert [(x.shape, x.dtype) for x in (al.random.normal(), al.random.uniform())] == [
        ((), np.float32)
    ] * 2
    assert al.random.normal((2, 0)).shape == (2, 0)


def test_certain_events_are_certain():
    assert_array_equal(al.random.bernoulli([0.0, 1.0], (N, 2)).sum(0), [0, N])


def test_permutation_shuffles_a_tensor_along_an_axis():
    x = np.arange(20.0).reshape(2, 10)
    shuffled = Generator(0).permutation(x, axis=1).numpy()
    assert not np.array_equal(shuffled, x)
    assert_array_equal(shuffled[:, np.argsort(shuffled[0])], x)


@every_draw
def test_a_seed_fixes_the_draws(draw):
    al.random.seed(7)
    first, second = draw(al.random), draw(al.random)
    assert not np.array_equal(first, second)
    assert_array_equal(first, draw(Generator(7)), strict=True)
    assert not np.array_equal(first, draw(Generator(8)))
    assert not np.array_equal(draw(Generator()), draw(Generator()))


@every_draw
@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_jit_draws_afresh_on_each_call_what_eager_code_draws(draw, backend):
    if backend == "native":
        pytest.importorskip("llvmlite")
    eager, compiled = Generator(3), Generator(3)
    jitted = al.jit(lambda: draw(compiled), backend=backend)
    for _ in range(3):
        assert_allclose(jitted(), draw(eager), atol=1e-5)
    compiled.seed(3)
    assert_allclose(jitted(), draw(Generator(3)), atol=1e-5)


def test_the_examples_of_a_vmap_share_a_draw():
    rows = al.vmap(lambda x: x + al.random.normal(2))(np.zeros((3, 2)))
    assert_array_equal(rows[0], rows[2])


def test_gradients_flow_to_the_parameters_of_a_distribution():
    noise, fraction = Generator(0).normal(5).sum(), Generator(0).uniform(5).sum()
    normal = al.grad(lambda p: Generator(0).normal(5, *p).sum())((1.0, 2.0))
    uniform = al.grad(lambda p: Generator(0).uniform(5, *p).sum())((1.0, 2.0))
    assert_allclose([*normal, *uniform], [5, noise, 5 - fraction, fraction], rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: al.random.normal(-1), ValueError, "negative"),
        (lambda: al.random.normal(2, dtype=int), TypeError, "randint"),
        (lambda: al.random.normal(0.0, 1.0, (3,)), TypeError, "shape comes first"),
        (lambda: al.random.normal(0, 1, 3), TypeError, "shape comes first"),
        (lambda: al.random.uniform(-1, 1, 5), ValueError, "shape comes first"),
        (lambda: al.random.normal(2, np.zeros(3)), ValueError, "broadcast"),
        (lambda: al.random.normal(2, 0, -1), ValueError, "stddev"),
        (lambda: al.random.bernoulli(1.5), ValueError, "from 0 to 1"),
        (lambda: al.random.randint(2, 3, 3), ValueError, "maxval - minval"),
        (lambda: al.random.seed(0.5), TypeError, "integer"),
    ],
)
def test_bad_arguments_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()
