"""Each bit pattern of each format, in tensors large enough to be packed, against NumPy's casts."""

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab.dtypes.packed import Packed
from tests.storage.support import FORMATS, assert_same_bits, bits

pytestmark = [
    pytest.mark.parametrize("dtype", FORMATS.values(), ids=FORMATS),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]
SIZE = 2**18 + 3  # Several pieces, and no whole number of vectors.


def codes(dtype):
    return np.arange(SIZE).astype(f"u{dtype.itemsize}").view(dtype)


def quieted(x):
    """A conversion instruction makes a signalling NaN a quiet one."""
    x = np.array(x)
    if x.dtype == np.float16:
        bits(x)[np.isnan(x)] |= 1 << 9
    return x


def test_a_tensor_gives_back_what_a_small_one_does(dtype):
    x = codes(dtype)
    tensor = al.constant(x)
    assert type(tensor.array) is Packed
    assert tensor.array.bits.nbytes == tensor.nbytes == x.nbytes
    pieces = [al.constant(piece).numpy() for piece in np.array_split(x, 9)]
    assert_same_bits(quieted(tensor.numpy()), quieted(np.concatenate(pieces)))


def test_widening(dtype, run):
    x = codes(dtype)
    wide = run(lambda x: x.astype("float32"))(al.constant(x)).numpy()
    assert_same_bits(wide, x.astype(np.float32), any_nan=True)
    np.testing.assert_array_equal(np.signbit(wide), np.signbit(x))


def test_moving_and_negating_keep_even_a_nans_bits(dtype, run):
    x = codes(dtype)
    order = np.random.default_rng(0).permutation(SIZE)

    def f(xp, x):
        square = x[: 256 * 512].reshape(256, 512)
        moved = [x[::-1], x[order], square.T, xp.concatenate([x, x]), xp.stack([x, x], 1)]
        return [*moved, -x, abs(x), xp.where(order % 2 == 0, x, x[::-1])]

    got = run(lambda x: f(anp, x))(al.constant(x))
    wanted = [y.astype(dtype) for y in f(np, x.astype(np.float32))]
    assert_same_bits(list(map(quieted, got)), list(map(quieted, wanted)))


@pytest.mark.parametrize("wide", [np.float32, np.float64])
def test_rounding_at_each_number_and_around_each_tie(dtype, wide, run):
    numbers = np.unique(codes(dtype).astype(np.float64))
    numbers = numbers[np.isfinite(numbers)]
    beyond = 2 * numbers[-1] - numbers[-2]
    numbers = np.array([-beyond, *numbers, beyond])
    ties = ((numbers[1:] + numbers[:-1]) / 2).astype(np.float32)
    special = [0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1e-45, -1e-45, 3.4e38, -3.4e38]
    x = np.concatenate(
        [numbers, ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties), special]
    )
    x = np.resize(x.astype(np.float32), max(x.size, SIZE))
    got = run(lambda x: x.astype(dtype))(al.constant(x.astype(wide)))
    assert type(got.array) is Packed
    assert_same_bits(got, x.astype(dtype))


def test_arithmetic_rounds_after_each_op(dtype, run):
    rng = np.random.default_rng(0)
    a, b, c = codes(dtype), rng.permutation(codes(dtype)), rng.permutation(codes(dtype))
    if dtype.itemsize == 1:  # Every pair.
        b = (np.arange(SIZE) // 256).astype(np.uint8).view(dtype)

    def rounded(ufunc, x, y):
        return ufunc(x.astype(np.float32), y.astype(np.float32)).astype(dtype)

    got = run(lambda a, b, c: [a * b + c, a / b, a - b, a < b])(*map(al.constant, (a, b, c)))
    wanted = [rounded(np.add, rounded(np.multiply, a, b), c), rounded(np.divide, a, b)]
    wanted += [rounded(np.subtract, a, b), a.astype(np.float32) < b.astype(np.float32)]
    assert_same_bits(got, wanted, any_nan=True)


def test_a_nan_passes_through_arithmetic_with_its_bits(dtype, run):
    x = codes(dtype)
    got = run(lambda x, y: x * y)(al.constant(x), al.constant(2, dtype))
    assert_same_bits(got, (x.astype(np.float32) * 2).astype(dtype))


def test_extremes_start_from_an_infinity_that_the_format_may_lack(dtype, run):
    x = np.random.default_rng(0).normal(size=(3, SIZE)).astype(np.float32).astype(dtype)
    got = run(lambda x: [x.max(0), x.min(0)])(al.constant(x))
    wide = x.astype(np.float32)
    for y, wanted in zip(got, [wide.max(0), wide.min(0)], strict=True):
        np.testing.assert_array_equal(y.numpy().astype(np.float32), wanted)


def test_a_nan_with_any_payload_stays_a_nan(dtype, run):
    """Rounding by integer addition could carry it to a zero, or cut it down to an infinity."""
    nans = np.array([0x7F80_0001, 0x7FFF_FFFF, 0xFFFF_8000, 0xFF80_7FFF], np.uint32)
    nans, ones = nans.view(np.float32), al.constant(np.ones((SIZE, 4)), dtype)
    large, small = al.constant(np.resize(nans, ones.shape)), al.constant(nans, dtype)

    def f(large, small, ones):
        moved = anp.where(ones > 0, small, ones)
        return [large.astype(dtype), large.astype(dtype) * ones, ones * small + ones, moved]

    for y in run(f)(large, small, ones):
        assert np.isnan(y.numpy().astype(np.float32)).all()


def test_a_nan_that_arithmetic_makes_stays_a_nan(dtype, run):
    zeros = al.constant(np.zeros(SIZE), dtype)
    assert np.isnan(run(lambda x: x / x * x + x)(zeros).numpy().astype(np.float32)).all()
