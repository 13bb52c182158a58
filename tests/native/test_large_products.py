"""Products that go by blocks: packing, long sums and epilogues. Whole numbers make them exact."""

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab.compiler.cpu import lower_products, product_blocks
from tests.native.support import assert_matches_eager, assert_same, loops_of, native


def whole_numbers(*shape, dtype="float32"):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


@pytest.fixture
def small_blocks(monkeypatch):
    """Every product counts as large, and has several blocks."""
    monkeypatch.setattr(lower_products, "LARGE_FROM", 1)
    monkeypatch.setattr(lower_products, "_FEW_RESULTS", 500)
    monkeypatch.setattr(product_blocks, "_LONGEST_SIDE", 20)
    monkeypatch.setattr(product_blocks, "_PAGE", 64)


SHAPES = [(1, 7, 200), (2, 2, 2), (13, 9, 3), (29, 33, 67), (64, 16, 128), (41, 1300, 70)]
SHAPES += [(5, 1025, 9), (3, 77, 500), (4, 2100, 300)]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("rows", "inner", "columns"), SHAPES)
def test_blocks_are_right_in_every_layout(rows, inner, columns, dtype, cpu, small_blocks):
    def f(np, a, b, a_turned, b_turned):
        stacked = np.stack([a, a + 1])
        spread = np.broadcast_to(a[0], a.shape) @ np.broadcast_to(b[:, :1], b.shape)
        plain = a @ b, a_turned.T @ b_turned.T, a[::-1, ::-1] @ b[:, ::-1]
        return plain, spread, stacked[:, None] @ np.stack([b, -b, b]) + 1

    shapes = (rows, inner), (inner, columns), (inner, rows), (columns, inner)
    args = [whole_numbers(*shape, dtype=dtype) for shape in shapes]
    assert_same(native(lambda *args: f(anp, *args))(*args), f(np, *args), 1e-30)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_layer_of_real_size_and_its_gradients_are_right(dtype, cpu):
    def loss(w, b, x):
        w, b, x = [each.astype(dtype) for each in (w, b, x)]
        return anp.sum(anp.maximum(x @ w + b + 0.5, 0).astype("float32"))

    w, b, x = whole_numbers(1030, 530), whole_numbers(530), whole_numbers(515, 1030)
    assert_matches_eager(al.grad(loss, (0, 1, 2)), w, b, x, tolerance=1e-30)


@pytest.mark.parametrize(
    "rows, inner, columns",
    [(4, 300_000, 5), (130, 70_000, 130), (1, 2048, 17_000), (1, 40_000, 1024)],
)
def test_a_long_sum_keeps_its_accuracy(rows, inner, columns):
    """Added one by one, these terms would be wrong by more than 1e-4."""
    a, b = np.full((rows, inner), 0.1, "f"), np.ones((inner, columns), "f")
    np.testing.assert_allclose(native(anp.matmul)(a, b), inner * float(a[0, 0]), rtol=1e-5)


def test_blocks_keep_inf_and_nan(small_blocks):
    a, b = whole_numbers(45, 17), whole_numbers(17, 133)
    a[2, 3], b[16, 132] = np.inf, np.nan
    with np.errstate(all="ignore"):
        assert_same(native(anp.matmul)(a, b), np.sum(a[:, :, None] * b, 1), 1e-30)


def test_a_product_that_only_its_epilogue_reads_is_never_stored():
    x, w = whole_numbers(512, 128), whole_numbers(128, 256)
    assert loops_of(lambda x, w: anp.maximum(x @ w + w[0], 0), x, w).splitlines()[1:] == [
        "# The tmp arrays share a workspace of 0 bytes.",
        "product0<512×256> = in0<512×128> @ in1<128×256>  # kernel 1",
        "for i, j in ndindex(512, 256):  # its epilogue, on each block as it is done",
        "    r0 = product0[256*i + j] + in1[j]",
        "    out0[256*i + j] = maximum(r0, 0.0)",
    ]


def in_a_scan(step):
    return lambda x, w: al.scan(lambda h, _: step(h, x, w), x, None, length=3)


FOLLOWERS = {
    "also a result": (True, lambda x, w: (y := x @ w, y * 2)),
    "read again": (True, lambda x, w: ((y := x @ w) + 1) @ y),
    "two products": (True, lambda x, w: x @ w + w @ x),
    "of other dtypes": (True, lambda x, w: ((y := x @ w) > x, y.astype("int8"))),
    "reshaped": (True, lambda x, w: (x @ w).reshape(-1) + 1),
    "stacked by a scan": (True, in_a_scan(lambda h, x, w: (h + 1, h @ w - x))),
    "transposed": (False, lambda x, w: (y := x @ w) + y.T),
    "over many arrays": (False, lambda x, w: (y := x @ w + x, y * w, y - w)),
    "summed": (False, lambda x, w: anp.sum(x @ w * x, 0)),
    "with a later value": (False, lambda x, w: (y := x @ w) - anp.max(y)),
    "with a checked value": (False, lambda x, w: x @ w + x[w[0].astype("int64")]),
    "over its own operand": (False, in_a_scan(lambda h, x, w: (anp.sign(h @ w), None))),
    "in place": (False, in_a_scan(lambda h, x, w: (h + (h[::-1] + 1) @ anp.sign(w) / 64, None))),
}


@pytest.mark.parametrize("size", [67, 1100])
@pytest.mark.parametrize("name", FOLLOWERS)
def test_a_loop_becomes_an_epilogue_only_where_that_is_safe(name, size, monkeypatch):
    monkeypatch.setattr(lower_products, "LARGE_FROM", 1)
    joins, f = FOLLOWERS[name]
    x, w = whole_numbers(size, size), whole_numbers(size, size)[::-1].copy()
    assert_matches_eager(f, x, w, tolerance=1e-6)
    assert ("epilogue" in loops_of(f, x, w)) == joins
