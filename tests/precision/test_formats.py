"""FP6, FP4, TF32, int8, every rounding mode, and the block formats, on each back end."""

import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import autograd_lab as al
from autograd_lab.precision import BlockFormat, Format, quantize
from tests.gpu.conftest import gpu  # noqa: F401
from tests.gpu.support import on_gpu
from tests.precision.test_quantize import every_number

RECORDS = Path(__file__).with_name("records")
BLOCKS, EDGES = (dict(np.load(RECORDS / name)) for name in ("blocks.npz", "block_edges.npz"))
MX = ["mxfp8_e4m3", "mxfp8_e5m2", "mxfp6_e3m2", "mxfp6_e2m3", "mxfp4_e2m1"]
WITHOUT_NAN = ["float6_e3m2fn", "float6_e2m3fn", "float4_e2m1fn"]
DIRECTED = ["nearest_away", "toward_zero", "up", "down"]


@pytest.fixture(params=["eager", "numpy", "native", "cuda"])
def run(request):
    if request.param == "cuda":
        request.getfixturevalue("gpu")
        return on_gpu
    if request.param == "native":
        pytest.importorskip("llvmlite")
    return lambda f: f if request.param == "eager" else al.jit(f, backend=request.param)


def assert_same_bits(found, expected):
    assert_array_equal(found, expected, strict=True)
    assert_array_equal(np.signbit(np.asarray(found)), np.signbit(expected))


def around(grid):
    """Every number, every tie, and the float32 on either side of each."""
    x = np.concatenate([grid, (grid[1:] + grid[:-1]) / 2]).astype("f")
    return np.concatenate([x, np.nextafter(x, np.inf), np.nextafter(x, -np.inf)])


def test_elements_equal_ml_dtypes_on_every_code_and_tie(run):
    dtypes = [getattr(ml_dtypes, name) for name in WITHOUT_NAN]
    x = np.concatenate([around(every_number(dtype)) for dtype in dtypes])
    x = np.append(x, np.float32([-0.0, 7, 30, 3e38, np.inf, -np.inf]))
    found = run(lambda x: [quantize(x, name) for name in WITHOUT_NAN])(al.constant(x))
    for rounded, dtype in zip(found, dtypes, strict=True):
        assert_same_bits(rounded, x.astype(dtype).astype("f"))


def by_search(x, grid, rounding):
    below, above = grid[np.searchsorted(grid, x, "right") - 1], grid[np.searchsorted(grid, x)]
    tie = np.where(x > 0, above, below)
    nearer = np.where(x - below < above - x, below, np.where(x - below > above - x, above, tie))
    inward = np.where(x > 0, below, above)
    return {"up": above, "down": below, "toward_zero": inward, "nearest_away": nearer}[rounding]


def assert_directed(run, name, dtype="float32"):
    grid = np.arange(-128.0, 128) if name == "int8" else every_number(getattr(ml_dtypes, name))
    x = around(grid).clip(grid[0], grid[-1]).astype(dtype)
    found = run(lambda x: [quantize(x, name, rounding) for rounding in DIRECTED])(al.constant(x))
    for rounded, rounding in zip(found, DIRECTED, strict=True):
        assert_array_equal(rounded, by_search(x.astype(float), grid, rounding), rounding)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_directed_rounding_on_each_back_end(run, dtype):
    assert_directed(run, "float8_e4m3fn", dtype)


@pytest.mark.parametrize("name", [*WITHOUT_NAN, "float8_e5m2", "bfloat16", "int8"])
def test_directed_rounding_picks_the_right_neighbour(name):
    assert_directed(lambda f: f, name)


def test_overflow_follows_the_direction_unless_it_saturates():
    x, top, inf = [1e9, -1e9, np.inf, np.nan], 57344, np.inf
    expected = {"toward_zero": [top, -top], "up": [inf, -top], "down": [top, -inf]}
    for rounding in "nearest", "stochastic", *DIRECTED:
        ends = expected.get(rounding, [inf, -inf])
        assert_array_equal(quantize(x, "float8_e5m2", rounding), [*ends, inf, np.nan])
        saturated = quantize(x, "float8_e5m2", rounding, saturate=True)
        assert_array_equal(saturated, [top, -top, top, np.nan])
        assert_array_equal(quantize(x, "float4_e2m1fn", rounding), [6, -6, 6, np.nan])
        assert_array_equal(quantize(x, "int8", rounding), [127, -128, 127, np.nan])


def test_tf32_has_float16s_digits_and_float32s_range():
    x = around(np.arange(1024.0, 2049))
    assert_array_equal(quantize(x * 2**100, "tf32"), x.astype("float16").astype("f") * 2**100)


def test_a_format_without_nan_is_a_format_like_any_other():
    assert (Format(2, 1, finite=True).max, Format(2, 1, finite=True, nan=False).max) == (4, 6)
    x = al.constant([1.3, 1e3], Format(3, 3, finite=True, nan=False))
    assert pickle.loads(pickle.dumps(x)).tolist() == [1.25, 30]
    assert (al.constant([2.5, 4], ml_dtypes.float4_e2m1fn) * 2).tolist() == [4, 6]


def test_block_formats_equal_the_records(run):
    def rounded(x):
        return {name: quantize(x, name) for name in [*MX, "nvfp4"]}

    for name, found in run(rounded)(al.constant(BLOCKS["x"])).items():
        assert_same_bits(found, BLOCKS[name])


def test_block_formats_equal_the_references_at_the_edges(run):
    def rounded(x, y):
        return {name: quantize(x, name) for name in MX} | {"nvfp4": quantize(y, "nvfp4")}

    for name, found in run(rounded)(*map(al.constant, (EDGES["x"], EDGES["nvfp4.x"]))).items():
        assert_same_bits(found, EDGES[name])


@pytest.mark.parametrize("name", ["mxfp4_e2m1", "nvfp4"])
def test_blocks_lie_along_any_axis_and_under_vmap(name):
    x = BLOCKS["x"]
    assert_array_equal(quantize(x.T, name, axis=0), BLOCKS[name].T)
    mapped = al.vmap(lambda x: quantize(x, name))(np.stack([x, x * 2**-90]))
    assert_array_equal(mapped, [BLOCKS[name], BLOCKS[name] * 2**-90])
    assert_array_equal(al.grad(lambda x: quantize(x, name).sum())(x), np.ones_like(x))


def test_nan_spoils_what_shares_its_scale_and_zeros_stay_zeros():
    x = np.append(np.nan, np.ones(39)).astype("f")
    assert_array_equal(quantize(x, "mxfp4_e2m1"), [np.nan] * 32 + [1] * 8)
    assert np.isnan(quantize(x, "nvfp4").numpy()).all()
    assert quantize(np.zeros(20, "f"), "nvfp4").tolist() == [0] * 20
    assert quantize(np.float32([6e-38, 0]), "nvfp4").tolist() == pytest.approx([6e-38, 0], 0.07, 0)
    assert quantize(np.zeros((3, 0), "f"), "nvfp4").shape == (3, 0)


def test_a_block_format_of_ones_own():
    x = BLOCKS["x"][:, :8] + np.float32(0.01)
    scale = np.abs(x).max(1, keepdims=True) / np.float32(127)
    assert_array_equal(quantize(x, BlockFormat("int8", 8, "float32")), np.rint(x / scale) * scale)
    mx = BlockFormat(ml_dtypes.float4_e2m1fn, 2, ml_dtypes.float8_e8m0fnu)
    roomy = BlockFormat("float4_e2m1fn", 2, "e8m0", round_scale_up=True)
    assert quantize([7.5, 0.5], mx).tolist() == [6, 0.5]
    assert quantize([7.5, 0.5], roomy).tolist() == [8, 0]
    tiles = quantize([[1, 1, 1], [1, 64, 1], [1, 1, 1.0]], mx, axis=(0, 1))
    assert tiles.tolist() == [[0, 0, 1], [0, 64, 1], [1, 1, 1]]


@pytest.mark.parametrize("format", ["float4_e2m1fn", "int8", "mxfp4_e2m1", "nvfp4"])
def test_stochastic_rounding_is_right_on_average(format):
    al.random.seed(0)
    row = np.float32([6, 0.1, -0.7, 2.2, 4.9, -5.5])
    mean = quantize(np.tile(row, (20_000, 1)), format, "stochastic").numpy().mean(0, float)
    assert mean == pytest.approx(row, abs=0.03)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Format(2, 1, nan=False), "finite=True"),
        (lambda: quantize([1.0], "mxfp4"), "mxfp4_e2m1"),
        (lambda: quantize([1.0], "int4x"), 'also takes "int8"'),
        (lambda: quantize([1.0], "nvfp4", axis=1), "axis 1"),
        (lambda: al.cast(1.0, "nvfp4"), "precision.quantize"),
        (lambda: BlockFormat("int8", 0, "e8m0"), "block_size"),
        (lambda: BlockFormat("int8", 8, "int8"), "`scale`"),
        (lambda: BlockFormat("bfloat16", 8, "e8m0"), "7 exponent bits"),
        (lambda: BlockFormat("int8", 8, "e8m0", tensor_scale=True), "tensor_scale"),
    ],
)
def test_bad_arguments_name_their_fix(make, words):
    with pytest.raises((TypeError, ValueError), match=words):
        make()


def test_a_small_block_gets_a_subnormal_scale():
    x = np.float32([1e-3, 5e-4, -2e-4, 2e-5])
    scale = np.float32(np.float16(x[0] / 127))
    assert_array_equal(quantize(x, BlockFormat("int8", 32, "float16")), np.rint(x / scale) * scale)
