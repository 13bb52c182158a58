"""The team of threads: the same bits for any number of them, and no way to hang or crash."""

import _thread
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from llvmlite import binding

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import compiler, nn
from autograd_lab.compiler.cpu import effort, threads
from tests.native.support import assert_same, native


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("f")


@pytest.fixture
def use_threads(monkeypatch):
    return lambda count: monkeypatch.setattr(threads, "count", lambda: count)


@al.value_and_grad
def step(w, x):
    return anp.sum(nn.softmax(anp.tanh(x @ w + w[0]) @ w.T) * x)


W, X = normal(150, 270) / 12, normal(333, 150)


SHAPES = [(1000,), (1024,), (70,), (130,), (3, 37), (200, 17), (5, 7, 45), (67, 1100)]


@pytest.mark.parametrize("shape", SHAPES)
def test_a_loop_in_parts_gives_the_bits_that_it_gives_whole(shape, monkeypatch, use_threads):
    def f(x):
        grown = al.scan(lambda y, _: (y * 1.5 + x, None), x, None, length=3)[0]
        sums = anp.sum(anp.exp(x), -1), anp.sum(anp.tanh(x), 0), anp.cumsum(x, 0)
        picks = anp.arange(len(x)) // 2
        moved = x[picks], x.at[picks].add(x), x.T + 0, x[..., None] @ anp.ones((1, 3))
        return sums, grown, moved, anp.stack([x, x])[..., None, :] @ anp.ones((shape[-1], 2))

    x = normal(*shape)
    monkeypatch.setattr(effort, "PART", 2**62)
    whole = native(f)(x)
    monkeypatch.setattr(effort, "PART", 1)
    use_threads(3)
    assert "@share" in native(f).inspect(x).llvm
    assert_same(native(f)(x), whole)


def test_any_number_of_threads_gives_the_same_bits_on_every_call(use_threads):
    use_threads(1)
    alone = native(step)(W, X)
    assert_same(alone, step(al.constant(W), al.constant(X)), 1e-4)
    for count in 2, 3, 16:  # More threads than cores, as on a busy machine.
        use_threads(count)
        jitted = native(step)
        for _ in range(30):
            assert_same(jitted(W, X), alone)


def test_the_text_that_inspect_shows_is_a_whole_module():
    module = binding.parse_assembly(native(step).inspect(W, X).llvm)
    module.verify()
    assert module.get_function("share").is_declaration


def test_several_callers_can_want_the_team_at_once(use_threads):
    use_threads(3)
    jitted, jobs = native(step), [X + i for i in range(4)]
    expected = [jitted(W, x) for x in jobs]
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(lambda x: jitted(W, x), jobs * 25)), expected * 25)


def test_the_caller_does_the_parts_of_threads_that_could_not_start(monkeypatch, use_threads):
    expected = native(step)(W, X)
    monkeypatch.setattr(threads, "_start_thread", lambda *_: -1)
    monkeypatch.setattr(threads, "team", threads.Team)
    use_threads(4)
    assert_same(native(step)(W, X), expected)


def thread_states():
    states = {}
    for name in os.listdir("/proc/self/task"):
        with open(f"/proc/self/task/{name}/stat") as file:
            states[name] = file.read().rpartition(")")[2].split()[0]
    return states


needs_proc = pytest.mark.skipif(not os.path.exists("/proc/self/task"), reason="needs Linux's /proc")


@needs_proc
def test_idle_threads_go_to_sleep(monkeypatch, use_threads):
    monkeypatch.setattr(threads, "team", threads.Team)
    use_threads(3)
    x, before = al.constant(X), thread_states()
    native(step)(W, x)
    team = thread_states().keys() - before.keys()
    assert len(team) == 2
    for _ in range(6000):
        if {thread_states()[name] for name in team} == {"S"}:
            return
        time.sleep(0.01)
    pytest.fail("The threads are still spinning.")


@needs_proc
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_process_forked_while_the_team_works_gets_its_own(use_threads):
    use_threads(3)
    jitted, done = native(step), threading.Event()
    expected = jitted(W, X)

    def keep_busy():
        while not done.is_set():
            jitted(W, X)

    def in_child():
        before = len(thread_states())
        assert_same(jitted(W, X), expected)
        assert len(thread_states()) == before + 2

    thread = threading.Thread(target=keep_busy)
    thread.start()
    try:
        for _ in range(5):
            child = multiprocessing.get_context("fork").Process(target=in_child)
            child.start()
            child.join(60)
            code = child.exitcode
            child.kill()
            assert code == 0
    finally:
        done.set()
        thread.join()


def test_ctrl_c_stops_shared_work_and_leaves_the_team_usable(use_threads):
    use_threads(3)
    expected = native(step)(W, X)
    f = native(lambda x: al.scan(lambda y, _: (anp.tanh(y @ x), None), x, None, length=10**15))
    assert "@share" in f.inspect(normal(200, 200)).llvm  # It is compiled before the timer starts.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.1, _thread.interrupt_main).start()
            f(normal(200, 200))
    finally:
        signal.signal(signal.SIGINT, handler)
    assert_same(native(step)(W, X), expected)


def test_python_gets_a_turn_between_long_tasks(monkeypatch):
    monkeypatch.setattr(effort, "POLL_EVERY", 1)
    x = anp.ones((4, 4))
    program = compiler.compiled(native(lambda x: x @ x @ x @ x).inspect(x).traced, "native")
    main, calls = program._main, []
    program._main = lambda *args: calls.append(args) or main(*args)
    assert_same(program(x.numpy()), [np.full((4, 4), 64, "f")])
    assert len(calls) == 3


def test_python_exits_cleanly_while_the_threads_still_spin():
    script = """
import numpy as np, autograd_lab as al
from autograd_lab.compiler.cpu import threads
threads.count, threads._SPINS = lambda: 3, 2**62
x = np.ones((300, 300), "f")
print(al.jit(lambda x: x @ x, backend="native")(x)[0, 0].item())
"""
    run = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=120
    )
    assert (run.returncode, run.stdout, run.stderr) == (0, "300.0\n", "")
