"""Machine code has no seat belts of its own. No input, error or thread may crash it."""

import _thread
import gc
import os
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import compiler, nn
from autograd_lab.compiler.cpu import effort, machine
from autograd_lab.ops.cross_entropy import sparse_softmax_cross_entropy
from autograd_lab.ops.effects import callback
from tests.native.support import assert_matches_eager, assert_same, native

TABLE = np.arange(15, dtype=np.float32).reshape(5, 3)


def program_for(f, *args):
    return compiler.compiled(native(f).inspect(*args).traced, "native")


def first_line(error):
    return str(error.value).splitlines()[0]


INDEXING = {
    "rows": lambda x, i: x[i],
    "one row": lambda x, i: x[i[1]],
    "elements": lambda x, i: x[:, 0][i],
    "gather": al.gather,
    "set": lambda x, i: x.at[i].set(1.0),
    "add": lambda x, i: x.at[i].add(1.0),
    "gradient": al.grad(lambda x, i: anp.sum(x[i] ** 2)),
    "vmap": lambda x, i: al.vmap(lambda column, j: column[j])(x.T, i),
    "in a scan": lambda x, i: al.scan(lambda total, j: (total + x[j], None), x[0], i)[0],
    "label": lambda x, i: sparse_softmax_cross_entropy(x.T, i),
}


@pytest.mark.parametrize("stray", [5, -6, 2**63 - 1, -(2**63)])
@pytest.mark.parametrize("name", INDEXING)
def test_an_index_out_of_range_raises_what_it_raises_eagerly(name, stray):
    f, table = INDEXING[name], al.constant(TABLE)
    good, bad = al.constant([4, 0, 2]), al.constant([4, stray, 2])
    with pytest.raises(IndexError) as eagerly:
        f(table, bad)
    jitted = native(f)
    with pytest.raises(IndexError) as natively:
        jitted(table, bad)
    assert first_line(natively) == first_line(eagerly)
    assert_same(jitted(table, good), f(table, good), 1e-6)


def test_any_index_into_an_empty_table_raises():
    with pytest.raises(IndexError, match="size 0"):
        native(lambda x, i: x[i])(np.zeros((0, 3), np.float32), np.array([0]))


def test_a_stray_index_in_a_branch_that_is_not_taken_is_no_error():
    f = native(lambda x, i: al.cond(i < 5, lambda: x[i], lambda: -x[0]))
    assert f(TABLE, 7).numpy().tolist() == [0, -1, -2]


def test_a_call_that_fails_assigns_nothing():
    count = al.Variable(0.0)

    @native
    def step(i):
        count.assign_add(1.0)
        return al.constant(TABLE)[i]

    step(1)
    with pytest.raises(IndexError):
        step(9)
    assert count.item() == 1


@pytest.mark.parametrize("shape", [(0,), (0, 3), (3, 0), (2, 0, 4)])
def test_empty_arrays_work(shape):
    def f(x):
        turned = anp.swapaxes(anp.atleast_2d(x), -1, -2)
        reductions = [how(x, axis) for how in (anp.sum, anp.prod, anp.all) for axis in (0, -1)]
        scanned = al.scan(lambda total, row: (total + anp.sum(row), row * 2), 1.0, x)
        picked = x[anp.zeros(0, "int64")]
        others = [anp.exp(x), x @ turned, turned @ anp.atleast_2d(x), anp.cumsum(x, 0), x[::-1]]
        return reductions, scanned, picked, others, anp.concatenate([x, x]), nn.softmax(x)

    assert_matches_eager(f, np.zeros(shape, np.float32))


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def misaligned(x):
    moved = np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    moved[...] = x
    return moved


@pytest.mark.parametrize(
    "lay_out",
    [
        read_only,
        misaligned,
        np.asfortranarray,
        lambda x: x[::-1, ::-1],
        lambda x: np.repeat(x, 3, 1)[:, ::3],
        lambda x: np.broadcast_to(x[0], x.shape),
        lambda x: x.astype(">f4"),
    ],
)
def test_an_input_may_lie_anyhow_in_memory_and_is_left_alone(lay_out):
    x = lay_out(np.arange(20 * 33, dtype=np.float32).reshape(20, 33) % 7)
    before = x.copy()
    product, sums = program_for(lambda x: (x @ x.T, anp.sum(x + 1, 0)), before.astype("f"))(x)
    np.testing.assert_array_equal(product, before @ before.T)
    np.testing.assert_array_equal(sums, np.sum(before + 1, 0))
    np.testing.assert_array_equal(x, before)


def test_an_array_of_the_wrong_shape_is_refused_before_it_is_read():
    program = program_for(lambda x: x + 1, TABLE)
    for wrong in [TABLE[:2]], []:
        with pytest.raises(ValueError, match="shapes"):
            program(*wrong)


def test_a_later_call_leaves_earlier_results_alone():
    f = native(lambda x: (x + 1, (x + 1)[::2], x, anp.sum(x)))
    first = f(TABLE)
    f(-TABLE)
    assert_same(first, (TABLE + 1, TABLE[::2] + 1, TABLE, np.float32(105)))


def test_callbacks_fire_in_order_with_values_that_they_may_keep():
    seen = []

    def step(total, x):
        callback(seen.append, total)
        al.cond(x[0] > 6, lambda: callback(seen.append, -x), lambda: None)
        return total + x, None

    native(lambda xs: al.scan(step, anp.zeros(3), xs)[0])(TABLE)
    assert [x[1].item() for x in seen] == [0, 1, 5, 12, -10, 22, -13]


@pytest.mark.parametrize("error", [AssertionError("mine"), KeyboardInterrupt(), SystemExit(3)])
def test_a_callbacks_exception_arrives_intact(error):
    def complain(x):
        if x > 2:
            raise error

    def step(x):
        callback(complain, x)
        return x + 1

    f = native(lambda limit: al.while_loop(lambda x: x < limit, step, 0))
    with pytest.raises(type(error)) as caught:
        f(10)
    assert caught.value is error
    assert f(3).item() == 3


def test_a_callback_may_call_the_function_that_called_it():
    inner = []

    @native
    def f(x):
        y = anp.exp(x) @ x.T
        al.cond(x[0, 0] > 0, lambda: callback(lambda: inner.append(f(0 * TABLE))), lambda: None)
        return y + 1

    x = TABLE / 10 + 1
    assert_same([f(x), *inner], [np.exp(x) @ x.T + 1, np.ones((5, 5), "f")], 1e-6)


def test_an_op_without_a_native_form_calls_numpy_and_is_listed():
    def f(a, b):
        return al.scan(lambda x, row: (anp.linalg.solve(a, x + row), anp.sort(x)), b[0], b)

    a, b = al.constant(np.eye(3, dtype="f") * 2 + 1), al.constant(TABLE)
    assert_same(native(f)(a, b), f(a, b), 1e-6)
    assert sorted(native(f).inspect(a, b).fallbacks) == ["argsort", "solve"]


def test_a_numpy_kernels_error_arrives_intact():
    with pytest.raises(ValueError, match="negative integer powers"):
        native(anp.power)(np.array([2]), np.array([-1]))


ENDLESS = {
    "while": lambda x: al.while_loop(lambda y: y > 0, lambda y: y * 1.0, x),
    "nested": lambda x: al.while_loop(lambda y: y > 0, ENDLESS["while"], x),
    "scan": lambda x: al.scan(lambda y, _: (anp.sin(y), None), x, None, length=10**15),
}


@pytest.mark.parametrize("name", ENDLESS)
def test_ctrl_c_stops_an_endless_loop(name):
    """The timer's thread can run only because the machine code has released the GIL."""
    f = native(ENDLESS[name])
    assert f.inspect(1.0).fallbacks == ()  # It is compiled before the timer starts.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.1, _thread.interrupt_main).start()
            f(1.0)
    finally:
        signal.signal(signal.SIGINT, handler)


def test_a_loop_goes_on_correctly_after_each_poll(monkeypatch):
    monkeypatch.setattr(effort, "POLL_EVERY", 1)

    def f(xs):
        def step(total, x):
            return al.while_loop(lambda y: y[0] < 10 * x[0], lambda y: y + x, total), total

        return al.scan(step, xs[0], xs, reverse=True)

    assert_matches_eager(f, TABLE + 1)


def test_threads_can_compile_and_call_one_function_at_once():
    def f(w, xs):
        return al.scan(lambda h, x: (anp.tanh(h @ w + x), h), xs[0], xs)[1]

    rng, jitted = np.random.default_rng(0), native(f)
    jobs = [(rng.normal(0, 0.1, (24, 24)), rng.normal(size=(500, 24))) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda job: jitted(*job), jobs * 25))
    assert_same(results, [jitted(*job) for job in jobs] * 25)
    assert_same(results[0], f(*map(al.constant, jobs[0])), 1e-12)


def test_code_is_freed_when_no_program_or_cache_needs_it(monkeypatch):
    monkeypatch.setattr(machine, "REMEMBERED", 4)
    first = native(lambda x: x * 0.123)
    expected, engines = first(TABLE), []
    for i in range(12):
        engines.append(
            weakref.ref(program_for(lambda x, i=i: x + i / 7, TABLE)._code.keep_alive[0])
        )
    gc.collect()
    assert sum(engine() is not None for engine in engines) <= 4
    assert_same(first(TABLE), expected)


RECOMPILING = """
import gc, os, numpy as np, autograd_lab as al, autograd_lab.numpy as anp
for i in range(4000):
    al.jit(lambda x: anp.sum(x * (i + 0.5), 1), backend="native")(np.ones((2, i + 2), "f"))
    if i in (1999, 3999):  # By the first of these, the caches are full.
        gc.collect()
        print(int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE"))
"""


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="needs Linux's /proc")
def test_two_thousand_more_compilations_take_no_more_memory():
    run = subprocess.run([sys.executable, "-c", RECOMPILING], capture_output=True, check=True)
    before, after = map(int, run.stdout.split())
    assert after - before < 5 * 2**20
