"""Each way in which threads share a loop, and each stored dtype, against NumPy."""

import ml_dtypes
import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import nn
from autograd_lab.precision import Format
from tests.gpu.support import kernels_of, on_gpu, random
from tests.native.support import assert_same

NARROW = ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]


def whole_numbers(*shape):
    """Their sums are exact, in any order."""
    return np.random.default_rng(0).integers(-3, 4, shape).astype(np.float32)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((300, 3), 1),  # Several teams in a warp, and a last block that is not full.
        ((5, 700), 1),  # A team of several warps.
        ((3, 8191), 1),  # The longest rows, with no packs.
        ((2, 20_000), 1),  # Too long for a team.
        ((600_000,), 0),  # Its partial sums are too many for one too.
        ((90, 70), 0),
        ((3000, 24), 0),
        ((9, 9000), 0),  # One thread takes a whole column.
        ((40, 50, 40), (0, 2)),
        ((40, 50, 40), 1),
    ],
)
def test_reductions_along_any_axes(gpu, shape, axes):
    def f(x):
        doubled = 2 * x  # Stored by the kernel that reduces it.
        return doubled, doubled.sum(axes), x.max(axes), (x[..., ::-1] > 2).any(axes)

    x = whole_numbers(*shape)
    assert_same(on_gpu(f)(x), f(x))


def test_a_long_sum_is_accurate_and_the_same_every_time(gpu):
    x = np.full((300_000, 2), 0.1, np.float32)
    sums = on_gpu(lambda x: (x.sum(), x.sum(0)))
    first = sums(x)
    assert_same(first, [x.sum(a, dtype=float).astype("f4") for a in (None, 0)], 1e-6)
    assert_same([sums(x), sums(x)], [first, first])


@pytest.mark.parametrize("shape", [(7, 1), (9, 5), (6, 64), (3, 2, 200), (2, 1536)])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_row_goes_on_with_its_own_totals(gpu, packs, shape, dtype):
    def loss(x, weights):
        centered = x - x.mean(-1, keepdims=True)
        return (nn.softmax(centered / (x * x).sum(-1, keepdims=True) ** 0.5) * weights).sum(-1)

    f = lambda x, w: (loss(x, w), al.grad(lambda x: loss(x, w).sum())(x))  # noqa: E731
    args = random(*shape, dtype=dtype), random(*shape, dtype=dtype, seed=1)
    assert_same(on_gpu(f)(*args), f(*args), 1e-5 if dtype == "float32" else 3e-2)


def test_a_softmax_and_its_gradient_are_one_kernel():
    f = al.grad(lambda x, w: (nn.softmax(x * 0.5 + 1) * w).sum())
    assert kernels_of(f, random(64, 256), random(64, 256)) == 1


def test_a_team_reads_what_a_loop_carries_before_it_is_overwritten(gpu, packs):
    def f(x):
        def step(carry, _):
            rows, peak = carry
            return (rows + peak, (rows - peak).max(1, keepdims=True)), None

        return al.scan(step, (x, x[:, :1]), length=4)[0]

    x = al.constant(whole_numbers(3, 130))
    assert_same(on_gpu(f)(x), f(x))


@pytest.mark.parametrize("name", NARROW)
def test_every_narrow_number_is_stored_in_its_own_bits(gpu, name):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    every = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    wide, negated = on_gpu(lambda x: (x.astype("float32"), -x))(every)
    with np.errstate(all="ignore"):
        assert_same([wide, negated], [every.astype(np.float32), -every])
    assert negated.array.block.size <= max(every.nbytes, 512)


@pytest.mark.parametrize("format", [*NARROW, Format(3, 4), Format(8, 10), Format(9, 30)])
@pytest.mark.parametrize("source", ["float32", "float64"])
def test_rounding_gives_the_processors_bits(gpu, format, source):
    # Every float32 whose last 12 bits are zero: all the ties. And their neighbours.
    ties = np.arange(0, 2**32, 2**12, dtype=np.uint32)[:: 1 if source == "float32" else 7]
    with np.errstate(all="ignore"):
        x = np.concatenate([ties, ties[::5] + 1, ties[::5] - 1]).view(np.float32).astype(source)
    cast = lambda x: al.cast(x, format)  # noqa: E731
    with np.errstate(invalid="ignore"):  # Some NaNs are signalling ones.
        assert_same(on_gpu(cast)(x), cast(x))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "uint64"])
def test_integers_wrap_and_divide_as_numpys(gpu, dtype):
    def f(x, y):
        return x + y, x * y, x - y, -x, abs(x), x // y, x % y, anp.fmod(x, y), x << y, x >> y

    info = np.iinfo(dtype)
    edges = np.array([info.min, info.max, info.max // 3, 0, 1, 7], dtype)
    edges = np.concatenate([edges, ~edges])
    x, y = map(al.constant, np.meshgrid(edges, edges))
    assert_same(on_gpu(f)(x, y), f(x, y))


def test_a_float_that_does_not_fit_becomes_the_same_integer_as_on_the_processor(gpu):
    f = lambda x: [x.astype(t) for t in ("uint8", "int32", "uint32", "int64", "uint64")]  # noqa: E731
    x = al.constant([np.nan, np.inf, -np.inf, -1.5, 300.7, 3e9, -3e9, 1e19, 1e30])
    assert_same(on_gpu(f)(x), f(x))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", Format(6, 9), *NARROW[:3]])
def test_products_of_any_layout(gpu, dtype):
    def f(x, y):
        heads = x.reshape(2, 6, 2, 4).swapaxes(1, 2)
        shared, turned = anp.broadcast_to(y[0], (8, 8)), y[::-1, ::2]
        pairs = (x, y), (x, y.T), (heads, heads.mT), (y, x.mT), (x, shared), (x[0], turned)
        pairs += (x, y[1]), (y[:, 2], y), (y[0], y[1])
        return [*[a @ b for a, b in pairs], (heads.mT @ heads[..., :3]).mT]

    x, y = (al.constant(whole_numbers(*shape), dtype) for shape in ((2, 6, 8), (8, 8)))
    compiled = on_gpu(f)
    for _ in range(3):
        for got, wanted in zip(compiled(x, y), f(x, y), strict=True):
            np.testing.assert_array_equal(got.numpy(), wanted.numpy(), strict=True)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_narrow_product_adds_in_float32(gpu, dtype):
    x = anp.ones((8, 2**15), dtype)  # A running total in 16 bits would stop at 2048 or 256.
    assert_same(on_gpu(lambda x: x @ x.T)(x), anp.full((8, 8), 2**15, dtype))


def test_a_float32_product_is_not_tf32(gpu):
    x = np.full((512, 1024), 1 + 2**-12, np.float32)  # So large that it is used where it lies.
    picks = np.eye(1024, 512, dtype=np.float32)
    compiled = on_gpu(lambda x, y: x @ y)
    for factor in 1, 2, 4:
        assert_same(compiled(x * factor, picks), x[:, :512] * factor)


def test_repeated_indices_add_up_and_the_last_one_sets(gpu):
    indices = np.random.default_rng(0).integers(-5, 5, 3000)
    rows = whole_numbers(3000, 3)
    f = lambda x, i, rows: (x.at[i].add(rows), x.at[i].set(rows))  # noqa: E731
    added, written = np.ones((6, 3), "f4"), np.ones((6, 3), "f4")
    np.add.at(added, indices, rows)
    written[indices] = rows
    assert_same(on_gpu(f)(np.ones((6, 3), "f4"), indices, rows), (added, written))


def test_a_running_product_does_not_overflow_in_the_middle(gpu):
    x = np.array([1e-30, 1e30, 1e30, 1e-30, 2], np.float32)
    assert_same(on_gpu(anp.cumprod)(x), np.cumprod(x), 1e-6)
