"""What the passes make of a graph: which loops fuse, what is stored, and what stays native."""

import re
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import compiler, data, nn, optimizers, precision
from autograd_lab.compiler.cpu import NativeExecutable, machine
from tests.native.support import assert_matches_eager, assert_same, count_loops, loops_of, native

X = np.linspace(-1, 1, 6 * 40, dtype=np.float32).reshape(6, 40)


def whole_numbers(*shape, dtype="float32"):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def workspace_bytes(f, *args):
    return int(re.search(r"of ([\d,]+) bytes", loops_of(f, *args))[1].replace(",", ""))


def test_the_listing_shows_a_chain_and_its_sum_as_one_loop(cpu):
    listing = loops_of(lambda a, b: anp.sum(anp.sqrt(anp.exp(a)) * 3 + b, 1), X, X[0])
    assert listing.splitlines()[1:] == [
        "# The tmp arrays share a workspace of 0 bytes.",
        "for i, j in ndindex(6, 40):  # kernel 1",
        "    r0 = exp(in0[40*i + j])",
        "    r1 = sqrt(r0)",
        "    r2 = r1 * 3.0",
        "    r3 = r2 + in1[j]",
        "    out0[i] = sum over j of r3",
    ]


def test_views_cost_no_loop():
    assert count_loops(lambda x: anp.exp(x.T[::2, None, 1:] + 1).reshape(-1) * 2, X) == 1


def test_several_results_share_a_loop():
    def adam(w, g, m, v):
        m, v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * g * g
        return w - m / (anp.sqrt(v) + 1e-7), m, v

    assert (count_loops(adam, X, X, X, X), workspace_bytes(adam, X, X, X, X)) == (1, 0)


def test_a_loop_is_not_fused_with_one_that_reads_it_elsewhere():
    def f(x):
        y = x * 2
        return y + y[::-1], y - anp.sum(y, 1, keepdims=True), y.T @ y + (y.T @ y).T

    assert_matches_eager(f, whole_numbers(6, 40))


def test_temporaries_take_turns_in_the_workspace():
    def deep(x, w):
        for _ in range(30):
            x = anp.tanh(x @ w)
        return x

    assert workspace_bytes(deep, X, whole_numbers(40, 40)) == 2 * X.nbytes


def test_a_gradient_summed_over_many_steps_does_not_keep_every_term():
    def loss(w, x):
        for _ in range(30):
            x = anp.tanh(x @ w)
        return anp.sum(x)

    w = whole_numbers(256, 256)
    assert workspace_bytes(al.grad(loss), w, whole_numbers(1, 256)) <= 5 * w.nbytes


def test_remat_saves_memory_in_machine_code_too():
    def block(x, w):
        for _ in range(5):
            x = anp.tanh(x) @ w
        return x

    def peak(wrap):
        def loss(w, x):
            for _ in range(10):
                x = wrap(block)(x, w)
            return anp.sum(x)

        return workspace_bytes(al.grad(loss), whole_numbers(8, 8), whole_numbers(4096, 8))

    assert peak(al.remat) < 0.4 * peak(lambda f: f)


def test_a_large_workspace_is_not_kept_after_the_call():
    def f(x):
        return anp.sum(anp.cumsum(x[:, None] * x, 0))

    x = anp.ones(4096)
    assert workspace_bytes(f, x) > 2**26
    tracemalloc.start()
    try:
        native(f)(x)
        assert tracemalloc.get_traced_memory()[0] < 2**20
    finally:
        tracemalloc.stop()


def test_weights_are_transposed_once_before_a_scan():
    def f(w, xs):
        return al.scan(lambda h, x: (h @ w.T + x, None), xs[0], xs)[0]

    before, inside = loops_of(f, whole_numbers(40, 40), X).split("for step0")
    assert "= in0[i + 40*j]" in before
    assert "in0" not in inside


def test_what_a_scan_of_one_step_emits_is_not_taken_to_be_fixed():
    def f(xs):
        def step(h, x):
            y = x + h
            return h @ y.T, y

        return al.scan(step, xs[0], xs)

    assert_matches_eager(f, whole_numbers(1, 8, 8))


def test_carried_values_may_swap_shift_and_turn_over():
    def f(a, b):
        return al.scan(lambda c, _: ((c[1].T, c[0][::-1] + c[1]), c[0]), (a, b), None, length=5)

    assert_matches_eager(f, whole_numbers(19, 19), whole_numbers(19, 19) + 1)


def test_a_step_with_its_retries_and_its_update_is_one_native_call():
    scale, w = precision.DynamicLossScale(2.0**30), al.Variable(whole_numbers(40, 3) / 8)
    adam, before = optimizers.Adam(), w.numpy()

    @native
    def step(x):
        with precision.LossScaleGradientTape(scale) as tape:
            loss = anp.mean((x.astype("float16") @ w.astype("float16")).astype("float32") ** 2)
        adam.apply_gradients([(tape.gradient(loss, w), w)])

    step(0 * X)  # The first call makes Adam's slots.
    program = compiler.compiled(step.inspect(X).traced, "native")
    main, calls = program._main, []
    program._main = lambda *args: calls.append(args) or main(*args)
    step(X)
    assert len(calls) == 1
    assert scale().item() < 2**25
    assert np.all(w.numpy() != before)


SHAPES = [(1, 1, 1), (1, 32, 32), (1, 7, 200), (7, 1, 5), (13, 9, 1), (3, 8, 10), (29, 33, 67)]
SHAPES += [(9, 50, 41)]


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int32"])
@pytest.mark.parametrize(("rows", "inner", "columns"), SHAPES)
def test_a_product_is_right_in_every_layout(rows, inner, columns, dtype, cpu):
    def f(a, b, a_turned, b_turned):
        stacked = anp.stack([a, a + 1])
        return (
            a @ b,
            a_turned.T @ b_turned.T,
            a[::-1] @ b[:, ::-1],
            stacked @ anp.stack([b, -b]) + 0,
        )

    shapes = (rows, inner), (inner, columns), (inner, rows), (columns, inner)
    assert_matches_eager(f, *[whole_numbers(*s, dtype=dtype) for s in shapes], tolerance=1e-30)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "bool"])
@pytest.mark.parametrize("shape", [(9, 130), (257, 259), (9, 10, 17)])
def test_a_large_array_is_transposed_in_squares(shape, dtype, cpu):
    def f(x):
        moved = anp.moveaxis(x, -1, 0)
        return moved, x.T * x.T[::-1], anp.stack([moved, moved], -1), x.T.reshape(-1)

    assert_matches_eager(f, whole_numbers(*shape, dtype=dtype))
    assert "@transpose" in native(f).inspect(whole_numbers(*shape, dtype=dtype)).llvm


def test_a_function_that_is_not_vectorised_goes_to_numpy_on_large_arrays():
    f = native(lambda x: anp.arctan(x * 2) + 1)
    assert [f.inspect(anp.ones(n)).fallbacks for n in (100, 10_000)] == [(), ("arctan",)]
    assert_same(f(anp.ones(10_000)), np.full(10_000, np.arctan(2) + 1, "f"), 1e-6)


@pytest.mark.parametrize("length", [1024, 1025, 1055, 40_001])
def test_a_long_loop_of_several_vectors_at_a_time_ends_at_its_edge(length, cpu):
    def f(x):
        in_place = al.scan(lambda y, _: (anp.tanh(y) + 1, None), x, None, length=2)[0]
        return in_place, anp.sin(x[:, ::-1] * 1e6), anp.exp(x[::-1, 1:])

    x = np.random.default_rng(0).normal(size=(3, length)).astype("f")
    expected = np.tanh(np.tanh(x) + 1) + 1, np.sin(x[:, ::-1] * 1e6), np.exp(x[::-1, 1:])
    assert_same(native(f)(x), expected, 1e-6)


def test_a_product_keeps_inf_and_nan(cpu):
    a, b = whole_numbers(9, 17), whole_numbers(17, 33)
    a[2, 3], b[16, 32] = np.inf, np.nan
    with np.errstate(all="ignore"):
        assert_same(native(anp.matmul)(a, b), np.sum(a[:, :, None] * b, 1), 1e-30)


@pytest.fixture
def translated(monkeypatch):
    """The text of each module that LLVM is given from now on."""
    texts, translate = [], machine._translate
    monkeypatch.setattr(machine, "_recent", type(machine._recent)())
    monkeypatch.setattr(
        machine, "_translate", lambda text, *a, **k: texts.append(text) or translate(text, *a, **k)
    )
    return texts


def test_a_new_number_or_batch_size_compiles_no_new_kernel(translated):
    def step(rate):
        return native(lambda x, w: anp.tanh(x @ w + w[0]) * rate)

    w = whole_numbers(32, 32) / 16
    step(0.1)(whole_numbers(72, 32), w)
    translated.clear()
    x = whole_numbers(144, 32)
    assert_same(step(0.3)(x, w), np.tanh(x @ w + w[0]) * np.float32(0.3), 1e-6)
    assert [text.count("define ") for text in translated] == [1]  # Only `main`.


def test_an_unrolled_loop_has_as_few_kernels_as_a_short_one():
    def kernels(steps):
        def f(x, w):
            for i in range(steps):
                x = anp.tanh(x @ w + (i + 0.1))
            return x

        return native(f).inspect(X, whole_numbers(40, 40)).llvm.count("define ")

    assert kernels(200) == kernels(2) == 3


@pytest.mark.parametrize("seed", range(3))
def test_hasty_and_careful_code_give_the_same_bits(seed, cpu, monkeypatch):
    """Else a result would depend on what had been compiled before."""

    def loss(w, x):
        y = nn.gelu(anp.sin(x @ w)).astype("float16") ** 3
        return anp.sum(nn.log_softmax(y.astype("float32")) * anp.tanh(x[:, :1]) / 3)

    rng, results = np.random.default_rng(seed), []
    w, x = rng.normal(size=(21, 19)).astype("f"), rng.normal(size=(5 + seed, 21)).astype("f")
    for threshold in 0, 2**62:
        monkeypatch.setattr(machine, "_recent", type(machine._recent)())
        monkeypatch.setattr(machine, "CAREFUL_FROM", threshold)
        results.append(native(al.value_and_grad(loss))(w, x))
    assert_same(*results)


def test_baseline_code_uses_nothing_that_an_old_processor_lacks(monkeypatch):
    monkeypatch.setenv("AUTOGRAD_LAB_CPU", "baseline")
    from llvmlite import binding

    from autograd_lab.compiler.cpu.processor import current

    if not binding.get_process_triple().startswith("x86_64"):
        pytest.skip("the instructions that it looks for are x86's")
    llvm = native(lambda x: anp.floor(anp.exp(x @ x.T).astype("float16"))).inspect(X).llvm
    assembly = current().target(careful=True).emit_assembly(binding.parse_assembly(llvm))
    assert "mulps" in assembly
    assert not re.search(r"\tv[a-z]|[yz]mm|roundps|__truncsfhf2", assembly)


def test_an_unknown_processor_is_refused(monkeypatch):
    monkeypatch.setenv("AUTOGRAD_LAB_CPU", "pentium")
    with pytest.raises(ValueError, match='"baseline"'):
        native(anp.exp)(X)


def test_without_llvmlite_jit_uses_numpy():
    script = """
import sys; sys.modules["llvmlite"] = None
import autograd_lab as al
f = al.jit(al.grad(lambda x: x**2))
print(f(3.0).item(), f.inspect(3.0).llvm)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert run.stdout == "6.0 None\n"


MODELS = {
    "dense": lambda: [nn.Dense(16, "gelu"), nn.Dropout(0.1), nn.BatchNormalization()],
    "images": lambda: [nn.Reshape((8, 8, 1)), nn.Conv2D(4, 3, padding="same"), nn.MaxPooling2D()],
    "recurrent": lambda: [nn.Reshape((8, 8)), nn.GRU(8, return_sequences=True), nn.LSTM(8)],
    "embedding": lambda: [
        nn.Lambda(lambda x: (x * 16).astype("int64")),
        nn.Embedding(17, 4),
        nn.LayerNormalization(),
    ],
}


@pytest.mark.parametrize("name", MODELS)
def test_fit_stays_native_and_trains_as_the_numpy_back_end_does(name, monkeypatch):
    programs, start = [], NativeExecutable.__init__
    monkeypatch.setattr(
        NativeExecutable, "__init__", lambda p, g: programs.append(p) or start(p, g)
    )
    (x, y), _ = data.load_digits()

    def losses(backend):
        monkeypatch.setenv("AUTOGRAD_LAB_BACKEND", backend)
        al.random.seed(0)
        with precision.policy_scope("mixed_float16"):
            layers = [nn.Input((64,)), *MODELS[name](), nn.Flatten(), nn.Dense(10, "softmax")]
            model = nn.Sequential(layers)
            model.compile("adam", "sparse_categorical_crossentropy", ["accuracy"])
        return model.fit(x[:128], y[:128], epochs=3, verbose=0)["loss"]

    np.testing.assert_allclose(losses("native"), losses("numpy"), rtol=2e-3)
    assert {program.fallbacks for program in programs} == {()}
