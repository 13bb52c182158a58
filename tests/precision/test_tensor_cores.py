"""Tensor cores, against records of an H200 and against their rules in exact fractions."""

import contextlib
import itertools
import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import compiler, data, distribute, nn, optimizers, precision
from autograd_lab.analysis.training.saved_step import SavedStep, product_settings
from autograd_lab.course import records
from autograd_lab.precision import tensor_core_matmul, tensor_cores

E4M3, E5M2 = "float8_e4m3fn", "float8_e5m2"
PRODUCTS = records.products()
# Products in a block, bits kept in lining up and in the sum, and the lowest exponent to line up to.
RULES = {
    ("hopper", "float16", "float16"): (16, 25, 23, -133),
    ("hopper", "bfloat16", "bfloat16"): (16, 25, 23, -133),
    ("hopper", "float32", "float32"): (8, 25, 23, -133),
    **{("hopper", *pair): (32, 13, 13, -133) for pair in itertools.product([E4M3, E5M2], repeat=2)},
    ("ampere", "float16", "float16"): (8, 24, 23, -132),
    ("ampere", "bfloat16", "bfloat16"): (8, 24, 23, -132),
    ("ampere", "float32", "float32"): (4, 24, 23, -132),
    ("volta", "float16", "float16"): (4, 23, 23, -132),
}


@pytest.fixture(params=["native", "numpy"])
def either_kernel(request, monkeypatch):
    if request.param == "native" and not compiler.native_is_installed():
        pytest.skip("needs llvmlite")
    monkeypatch.setenv("AUTOGRAD_LAB_BACKEND", request.param)


def draw(*shape, dtype="float16", seed=0):
    return al.constant(np.random.default_rng([seed, *shape]).standard_normal(shape), dtype)


def wide(x):
    return np.asarray(x).astype(np.float32)


def assert_same_bits(found, expected):
    np.testing.assert_array_equal(wide(found).view(np.uint32), wide(expected).view(np.uint32))


def in_fractions(row, column, lowest, block, aligned, kept, floor):
    def exponent(x, least):
        return max(math.frexp(x)[1] - 1, least)

    def cut(x, last_bit):
        return int(x / Fraction(2) ** last_bit) * Fraction(2) ** last_bit

    total, pairs = Fraction(0), list(zip(row.tolist(), column.tolist(), strict=True))
    for start in range(0, len(pairs), block):
        terms = [(x, y) for x, y in pairs[start : start + block] if x and y]
        exponents = [exponent(x, lowest[0]) + exponent(y, lowest[1]) for x, y in terms]
        top = max([floor, *exponents, *[exponent(total, -126)] * bool(total)])
        values = [total, *(Fraction(x) * Fraction(y) for x, y in terms)]
        total = sum(cut(value, top - aligned) for value in values)
        total = cut(total, exponent(total, -126) - kept)
    return float(total)


def test_every_bit_of_the_recorded_products(either_kernel):
    assert len(PRODUCTS) == 20
    for a, b, fast, on_h200 in PRODUCTS.values():
        found = tensor_core_matmul(a, b, fast_accumulation=fast)
        assert found.dtype == np.float32
        assert_same_bits(found, on_h200)


@pytest.mark.parametrize(
    "block", [contextlib.nullcontext(), tensor_cores()], ids=["plain", "cores"]
)
def test_the_recorded_run_has_the_same_200_scales(block):
    record = records.load("scaled_run")
    with block:
        scales, losses = records.repeat_scaled_run()
    assert len(scales) == 200 and scales.tolist() == record["scales"].tolist()
    np.testing.assert_allclose(losses, record["losses"], rtol=0, atol=5e-4)


@pytest.mark.parametrize("case", RULES, ids="-".join)
def test_ragged_sizes_zeros_and_subnormals_follow_the_rules(case, either_kernel):
    (chip, *dtypes), rng = case, np.random.default_rng(0)
    lowest = [ml_dtypes.finfo(dtype).minexp for dtype in dtypes]

    def operand(shape, dtype, power):
        values = rng.standard_normal(shape) * 2.0 ** (power + rng.integers(-5, 5, shape))
        x = al.constant(values * (rng.random(shape) < 0.8), dtype)
        return precision.quantize(x, precision.Format(8, 10)) if dtype == "float32" else x

    sizes = [(0, 0), (lowest[0], 0), lowest, [power // 2 - 7 for power in lowest]]
    for inner, (left, right) in zip([1, 33, 70, 45, 21], [(0, 0), *sizes], strict=True):
        a, b = operand((2, inner), dtypes[0], left), operand((inner, 17), dtypes[1], right)
        expected = [[in_fractions(x, y, lowest, *RULES[case]) for y in wide(b).T] for x in wide(a)]
        np.testing.assert_array_equal(tensor_core_matmul(a, b, chip), np.float32(expected))


def test_float8_totals_move_to_float32_every_128_terms(either_kernel):
    a, b = abs(draw(2, 300, dtype=E4M3)), abs(draw(300, 3, dtype=E5M2))
    parts = [tensor_core_matmul(a[:, k : k + 128], b[k : k + 128]) for k in (0, 128, 256)]
    assert_same_bits(tensor_core_matmul(a, b), parts[0] + parts[1] + parts[2])
    assert (tensor_core_matmul(a, b, fast_accumulation=True) < tensor_core_matmul(a, b)).all()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", E5M2])
@pytest.mark.parametrize("gap", [0, 200])
def test_inf_nan_and_zeros_are_as_in_ieee_754(dtype, gap, either_kernel):
    pairs = np.array(list(itertools.product([0, -0.0, 1, -2, np.inf, -np.inf, np.nan], repeat=2)))
    with np.errstate(invalid="ignore"):
        expected = (pairs[:, None] * pairs).sum(-1) + 0.0
    a = al.constant(np.insert(pairs, [1] * gap, 0, axis=1), dtype)
    assert_same_bits(tensor_core_matmul(a, a.T), np.where(np.isnan(expected), np.nan, expected))


def test_only_a_total_can_overflow_and_then_it_stays_inf(either_kernel):
    a = np.zeros((3, 32))
    a[0, [0, 1]] = a[1, [0, 16]] = 2.0**100, -(2.0**100)
    a[2, 0] = -(2.0**27)
    found = tensor_core_matmul(al.constant(a, "bfloat16"), anp.full(32, 2.0**100, "bfloat16"))
    assert found.tolist() == [0, np.inf, -(2.0**127)]


def test_float32_is_rounded_to_the_nearest_tf32_with_ties_to_even():
    a = np.float32([[1 + 2**-11], [1 + 3 * 2**-11], [1 + 2**-11 + 2**-20]])
    assert tensor_core_matmul(a, np.float32([1])).tolist() == [1, 1 + 2**-9, 1 + 2**-10]


SHAPES = [
    ((20,), (20,)), ((3, 20), (20,)), ((20,), (20, 3)), ((20,), (2, 20, 3)), ((2, 3, 20), (20,)),
    ((2, 3, 20), (20, 4)), ((3, 20), (2, 20, 4)), ((2, 1, 3, 20), (4, 20, 2)),
    ((0, 20), (20, 3)), ((2, 0), (0, 3)), ((0, 2, 20), (0, 20, 3)),
]  # fmt: skip


@pytest.mark.parametrize("left, right", SHAPES)
def test_vectors_and_stacks_and_their_gradients(left, right, either_kernel):
    a, b = draw(*left), draw(*right, seed=1)
    rows, columns = wide(a), wide(b)[:, None] if b.ndim == 1 else wide(b)
    one = np.vectorize(
        lambda x, y: in_fractions(x, y, (-14, -14), 16, 25, 23, -133), "f", signature="(k),(k)->()"
    )
    expected = one(np.atleast_2d(rows)[..., None, :], columns.swapaxes(-1, -2)[..., None, :, :])
    assert_same_bits(tensor_core_matmul(a, b), expected.reshape((wide(a) @ wide(b)).shape))
    a, b = anp.round(2 * a), anp.round(2 * b)  # Whole numbers, so that any arithmetic is exact.
    gradients = al.grad(lambda a, b: anp.sum(anp.clip(a @ b, -9, 9) ** 2), (0, 1))
    with tensor_cores():
        found = gradients(a, b)
    for ours, ordinary in zip(found, gradients(a, b), strict=True):
        np.testing.assert_array_equal(ours, ordinary, strict=True)


def pulled_back(a, b, g, f=anp.matmul):
    with al.GradientTape() as tape:
        tape.watch([a, b])
        out = f(a, b)
    return [out, *tape.gradient(out, [a, b], g)]


def telling(dtype, seed=0):
    """`a, b, g` for which all three products show how they were added, even in 16 bits.

    In each, two large terms cancel, and the small ones in their block have lost bits to them.
    """
    a, b, g = (wide(draw(20, 20, seed=seed + i)) / 64 for i in range(3))
    a[:, :2], b[:2] = 128, [[128], [-128]]
    a[2:4], g[2:4] = 128, [[128], [-128]]
    b[:, 4:6], g[:, 4:6] = 128, [128, -128]
    return [al.constant(x, dtype) / 4 for x in (a, b, g)]


def three_products(a, b, g):
    return [tensor_core_matmul(x, y).astype(a.dtype) for x, y in [(a, b), (g, b.T), (a.T, g)]]


WAYS = {
    "eager": pulled_back,
    "jit": al.jit(pulled_back),
    "jit in NumPy": al.jit(pulled_back, backend="numpy"),
    "of jit": lambda *args: pulled_back(*args, al.jit(anp.matmul)),
    "of remat": lambda *args: pulled_back(*args, al.remat(anp.matmul)),
    "of vmap by rows": lambda *args: pulled_back(*args, al.vmap(anp.matmul, (0, None))),
    "of vmap by columns": lambda *args: pulled_back(*args, al.vmap(anp.matmul, (None, 1), 1)),
    "vmap": lambda *args: [x[1] for x in al.vmap(pulled_back)(*[anp.stack([-x, x]) for x in args])],
    "einsum": lambda *args: pulled_back(*args, lambda a, b: anp.einsum("ij,jk", a, b)),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_all_three_products_run_on_the_cores(way, dtype):
    args = telling(dtype)
    ordinary = WAYS[way](*args)
    with tensor_cores(tf32=True):
        found = WAYS[way](*args)
    for ours, expected, other in zip(found, three_products(*args), ordinary, strict=True):
        assert ours.dtype == dtype and (ours != other).any()
        assert_same_bits(ours, expected)


def test_a_backward_product_runs_where_its_forward_one_did():
    args = telling("float16")
    np.testing.assert_array_equal(
        pulled_back(*args, tensor_cores()(anp.matmul)), three_products(*args)
    )
    with tensor_cores():
        found = pulled_back(*args, tensor_cores(None)(anp.matmul))
    np.testing.assert_array_equal(found, pulled_back(*args))


def test_forward_mode_and_a_step_that_a_widget_saved():
    a, b, g = telling("float16")
    with tensor_cores():
        tangent = al.jvp(lambda x: x @ b, (g,), (a,))[1]
        saved = SavedStep(anp.matmul, (a, b), {}, product_settings())
    for found in tangent, saved.revisit(lambda: a @ b):
        assert_same_bits(found, three_products(a, b, g)[0])


@pytest.mark.parametrize("dtype, tf32", [("float32", False), ("float64", True), ("int32", True)])
def test_other_products_are_left_alone(dtype, tf32):
    a, b, _ = (x.astype(dtype) for x in telling("float32"))
    with tensor_cores(tf32=tf32):
        found = a @ b
    np.testing.assert_array_equal(found, a @ b, strict=True)


def scaled_in_numpy(x, x_dtype, y, y_dtype):
    def split(z, dtype):
        scale = abs(z).max() / np.float32(ml_dtypes.finfo(dtype).max)
        return (z / scale).astype(dtype), scale

    (x, x_scale), (y, y_scale) = split(wide(x), x_dtype), split(wide(y), y_dtype)
    total = tensor_core_matmul(x, y, fast_accumulation=True)
    return (total * (x_scale * y_scale)).astype("bfloat16")


class Float8Product(nn.Layer):
    def call(self, x, y):
        return x @ y


@pytest.mark.parametrize("way", ["eager", "jit", "vmap"])
def test_mixed_float8_gives_the_cores_float8_numbers_and_scales_their_total(way):
    layer = Float8Product(dtype="mixed_float8")
    a, b, g = (
        draw(70, 70, dtype="bfloat16", seed=i) * size for i, size in enumerate([1e4, 1, 1e-9])
    )

    def run(*args):
        return pulled_back(*args, layer)

    with tensor_cores(fast_accumulation=True):
        if way == "vmap":  # Each example has scales of its own.
            found = [x[1] for x in al.vmap(run)(*[anp.stack([77 * x, x]) for x in (a, b, g)])]
        else:
            found = (al.jit(run) if way == "jit" else run)(a, b, g)
    assert_same_bits(found[0], scaled_in_numpy(a, E4M3, b, E4M3))
    assert_same_bits(found[1], scaled_in_numpy(g, E5M2, b.T, E4M3))
    assert_same_bits(found[2], scaled_in_numpy(a.T, E4M3, g, E5M2))


def test_mixed_float8_sums_the_gradient_of_a_matrix_that_a_stack_shares():
    layer = Float8Product(dtype="mixed_float8")
    a, b, g = (draw(*shape, dtype="bfloat16") for shape in [(1, 4, 8), (3, 8, 5), (3, 4, 5)])
    with tensor_cores():
        found = pulled_back(a, b, g, layer)
    for ours, plain in zip(found, pulled_back(a, b, g, layer), strict=True):
        assert ours.shape == plain.shape
        assert np.linalg.norm(wide(ours) - wide(plain)) < 0.01 * np.linalg.norm(wide(plain))


def test_diagnose_blames_a_shared_float8_scale_as_it_does_without_the_cores():
    layer = nn.Dense(1, kernel_initializer="ones", dtype="mixed_float8")
    x = np.float32([[1e7, 1e7], [1, 2], [3, 1], [2, 2]])
    layer(x)

    def findings():
        report = al.diagnose(lambda: layer(x)[1:].astype("float32").sum())
        return [(each.kind, each.message, each.fix) for each in report.findings]

    with tensor_cores():
        found = findings()
    assert found == findings() and "e4m3" in found[0][1]


def test_a_float8_tangent_gets_a_scale_of_its_own():
    layer, a, b = Float8Product(dtype="mixed_float8"), draw(4, 40), draw(40, 3)
    with tensor_cores():
        tangent = al.jvp(lambda x: layer(x, b.astype("bfloat16")), (wide(a),), (1e6 * wide(a),))[1]
    exact = 1e6 * wide(a) @ wide(b)
    assert np.linalg.norm(wide(tangent) - exact) < 0.15 * np.linalg.norm(exact)


@pytest.mark.parametrize("replicas", [1, 2])
def test_fit_and_predict_follow_the_block(replicas):
    a, b, g = telling("float16")
    with distribute.MirroredStrategy(replicas).scope():
        model = nn.Sequential([nn.Dense(20, use_bias=False, dtype="mixed_float16")])
        model(a), model.set_weights([b])
        model.compile(optimizers.SGD(0), "mae")
    on_cores = three_products(a, b, g)[0].numpy()
    assert model.fit(a.numpy(), on_cores, verbose=0).history["loss"][0] > 0
    with tensor_cores():
        assert model.fit(a.numpy(), on_cores, verbose=0).history["loss"] == [0]
        assert_same_bits(model.predict(a.numpy(), verbose=0), on_cores)


@pytest.mark.parametrize(
    "policy", ["mixed_float8", pytest.param("mixed_float16", marks=pytest.mark.slow)]
)
def test_it_trains_the_digits(policy):
    train, test = data.load_digits()
    al.random.seed(0)
    with precision.policy_scope(policy):
        model = nn.Sequential([nn.Dense(32, "relu"), nn.Dense(10)])
    model.compile(optimizers.Adam(0.01), nn.losses.SparseCategoricalCrossentropy(True), ["acc"])
    with tensor_cores():
        model.fit(*train, epochs=5, verbose=0)
        assert model.evaluate(*test, verbose=0)[1] > 0.92


@pytest.mark.parametrize("size, kinds", [(1, []), (300, ["overflow"])])
def test_diagnose_replays_such_a_product_in_wider_arithmetic(size, kinds):
    w, x = al.Variable(np.full((20, 2), size, "float32")), al.constant(np.full((2, 20), size, "f"))

    def loss():
        with precision.autocast("float16"):
            return (x @ w).astype("float32").sum()

    with tensor_cores():
        report = al.diagnose(loss)
    assert [(x.kind, x.op) for x in report.findings[:1]] == [(kind, "matmul") for kind in kinds]
    assert [x.fix for x in report.findings] == [x.fix for x in al.diagnose(loss).findings]


@pytest.mark.parametrize(
    "left, right, options, message",
    [
        ("float16", "bfloat16", {}, "one format.* float16 and bfloat16"),
        ("float16", "float32", {}, "float32 counts as tf32"),
        ("float64", "float64", {}, "got float64. Cast"),
        ("int8", "int8", {}, "got int8"),
        (E4M3, E4M3, {"chip": "ampere"}, "take float16, bfloat16, tf32, but not float8"),
        (precision.Format(3, 4), precision.Format(3, 4), {}, "but not e3m4"),
        ("float16", "float16", {"chip": "h100"}, "hopper"),
        ("float16", "float16", {"fast_accumulation": "no"}, "fast_accumulation"),
    ],
)
def test_what_no_core_takes_is_refused(left, right, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tensor_core_matmul(draw(2, 2, dtype=left), draw(2, 2, dtype=right), **options)


def test_a_recipe_is_refused_and_its_backward_pass_stays_off_the_cores():
    with precision.policy_scope("mixed_nvfp4"):
        layer = nn.Dense(16)
    x = np.random.default_rng(0).normal(size=(16, 16)).astype("f")
    with tensor_cores(), pytest.raises(NotImplementedError, match="mixed_float8"):
        layer(x)

    def gradient(block):
        al.random.seed(0)
        with al.GradientTape() as tape:
            y = layer(x, training=True)
        with block:
            return tape.gradient(y, layer.kernel)

    assert_same_bits(gradient(tensor_cores(tf32=True)), gradient(tensor_cores(None)))


def test_shapes_are_checked_as_the_user_wrote_them():
    with pytest.raises(ValueError, match=r"shapes \(2, 2, 3\) and \(4,\) do not fit"):
        tensor_core_matmul(draw(2, 2, 3), draw(4))
