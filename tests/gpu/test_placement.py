"""Where tensors, Variables and gradients live, and what happens when a GPU is missing or full."""

import copy
import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab.compiler.cuda.executable import CudaExecutable
from autograd_lab.engine.placement import GPUS
from tests.gpu.support import random
from tests.native.support import assert_same


def test_what_is_made_in_a_block_lives_there(gpu):
    outside = al.constant([1.0, 2.0])
    assert al.devices()[:2] == ["cpu", "gpu:0"]
    with al.device("gpu"):
        made = [al.constant(1.0), anp.zeros(3), anp.arange(3), anp.eye(2), al.random.normal(2)]
        made += [al.Variable(outside), outside * 2, anp.ones_like(outside)]
        with al.device("cpu:0"):
            inner = [al.constant(1.0), made[0] + 1, al.Variable(made[0])]
    assert {x.device for x in made} == {"gpu:0"}
    assert {x.device for x in [outside, *inner, al.random.normal(2)]} == {"cpu"}
    assert [x.item() for x in inner] == [1, 2, 1]


def test_outside_a_block_an_op_follows_its_input_on_a_gpu(gpu):
    x = al.constant([1.0, 2.0]).to("gpu:0")
    results = [x + np.ones(2, "f4"), al.jit(lambda x, y: x + y)(np.ones(2, "f4"), x)]
    assert [(y.device, y.tolist()) for y in results] == [("gpu:0", [2, 3])] * 2
    tangent = al.jvp(anp.sort, (x,), (x,))[1]
    assert anp.zeros_like(x).device == al.vmap(anp.sin)(x).device == tangent.device == "gpu:0"


def test_results_that_the_host_counts_follow_their_input_too(gpu):
    here = al.constant([0.0, 2.0, 2.0])
    x = here.to("gpu")
    results = [*anp.nonzero(x), anp.argwhere(x), *anp.unique(x, True, True, True), here[x > 0]]
    results += [anp.full_like(x, 2), anp.full_like(x, here[0]), anp.array_equal(x, x[1:])]
    assert {y.device for y in results} == {"gpu:0"}


def test_reading_a_variable_copies_nothing(twins):
    with al.device("gpu"):
        w, h = al.Variable(anp.eye(256)), anp.ones((1, 256))
    h @ w
    before = twins[0].used
    with al.GradientTape():
        for _ in range(40):
            h = h @ al.stop_gradient(w) @ w
    assert twins[0].used - before < w.nbytes


def test_a_gradient_flows_through_a_copy_and_has_its_sources_device(gpu):
    here, there = al.Variable([1.0, 2.0]), al.constant([3.0, 4.0]).to("gpu:0")
    with al.GradientTape() as outer:
        with al.GradientTape() as tape:
            tape.watch(there)
            loss = (al.gather(here.to("gpu:0"), [0, 1]) ** 2 * there).to("cpu").sum()
        first = tape.gradient(loss, [here, there])
        total = anp.sum(first[0])
    assert (first[0].values.device, first[1].device) == ("cpu", "gpu:0")
    assert_same([first[0].dense(), first[1]], [np.float32([6, 16]), np.float32([1, 4])])
    second = outer.gradient(total, here)
    assert np.asarray(second).tolist() == [6, 8]


@pytest.mark.parametrize(("home", "block"), [("cpu", "gpu:0"), ("gpu:0", "cpu")])
def test_a_gradient_leaves_the_block_for_its_sources_device(gpu, home, block):
    x = al.constant([1.0, 2.0]).to(home)
    with al.device(block):
        with al.precision.LossScaleGradientTape(al.precision.DynamicLossScale()) as tape:
            tape.watch(x)
            loss = (x * x).sum()
        found = tape.gradient(loss, x), al.grad(lambda x: (x * x).sum())(x)
    assert [(g.device, g.tolist()) for g in found] == [(home, [2, 4])] * 2


def test_the_zeros_for_an_unconnected_source_have_its_device(gpu):
    x, unused = al.constant(1.0), al.constant(2.0).to("gpu:0")
    with al.GradientTape() as tape:
        y = x * x
    by_tape = tape.gradient(y, unused, unconnected_gradients="zero")
    assert by_tape.device == al.grad(lambda unused: x * x)(unused).device == "gpu:0"


def test_a_variable_keeps_its_device(gpu):
    here = al.Variable([1.0])
    with al.device("gpu:0"):
        there = al.Variable([1.0])
    here.assign(there * 5), there.assign([7.0])
    assert [(v.device, v.item()) for v in (here, there)] == [("cpu", 5), ("gpu:0", 7)]
    assert (here + 1).device == al.jit(lambda: here + 1)().device == "cpu"


def test_a_tensor_on_a_gpu_prints_converts_and_pickles_like_any_other(gpu):
    x = al.constant([[1.5, 2.0]], "bfloat16")
    there = x.to("gpu")
    assert repr(there) == repr(x).replace(")", ", device='gpu:0')")
    assert repr(al.Variable(there, name="w")).endswith("bfloat16, device='gpu:0', name='w')")
    assert "on gpu:0" in there._repr_html_()
    assert (str(there), there.nbytes, there.numpy().dtype) == (str(x), 4, x.dtype)
    assert float(there[0, 0]) == 1.5 and f"{there.sum():.1f}" == "3.5"
    opened = pickle.loads(pickle.dumps(there))
    assert (opened.device, copy.deepcopy(there).device) == ("cpu", "gpu:0")
    assert_same(opened, x)


def test_a_compiled_function_that_changes_device_runs_as_python_and_says_so(gpu):
    with pytest.warns(UserWarning, match="runs on one device"):
        assert al.jit(lambda x: x.to("gpu") * 2)(1.0).device == "gpu:0"
    with al.device("gpu:0"):
        assert al.jit(lambda x: anp.ones(2).to(x.device) * x)(3.0).tolist() == [3, 3]


def test_compiled_code_knows_the_device_of_its_arguments(gpu):
    seen, here = [], al.constant([1.0, -2.0])
    f = al.jit(lambda x: seen.append(x.device) or x.to(x.device) * 2)
    assert [f(x).device for x in (here, here.to("gpu"))] == seen == ["cpu", "gpu:0"]
    doubled = al.vmap(lambda x: al.cond(x > 0, lambda: x.to("gpu"), lambda: x * 2))
    assert doubled(here.to("gpu")).tolist() == [1, -4]


def test_a_compiled_function_that_goes_to_another_gpu_says_so(twins):
    w = al.constant(2.0).to("gpu:1")
    with pytest.warns(UserWarning, match="runs on one device"):
        assert al.jit(lambda x: w.to("gpu:1") * 2)(w.to("gpu:0")).device == "gpu:1"


def test_tensors_move_between_two_gpus(twins):
    x, y = al.constant(2.0).to("gpu:0"), al.constant(3.0).to("gpu:1")
    assert [(z.device, z.item()) for z in (x * y, y - x)] == [("gpu:0", 6), ("gpu:1", 1)]


def test_recorded_graphs_stay_right_when_another_thread_prepares_the_program_too(gpu, monkeypatch):
    """Threads that make the first call together each prepare it, and only one's work is kept."""
    run = CudaExecutable._run
    monkeypatch.setattr(CudaExecutable, "_run", lambda x, *a: x._prepared.clear() or run(x, *a))
    f, x = al.jit(lambda x: al.nn.softmax(x @ x) @ x + 1), random(8, 8)
    with al.device("gpu:0"):
        results = [f(x) for _ in range(10)]
    assert_same(results, [f(x)] * 10, 1e-5)


def test_several_threads_share_a_gpu(gpu):
    f = al.jit(lambda x: al.nn.softmax(x @ x) @ x + 1)
    inputs, results = [random(8, 8, seed=seed) for seed in range(4)], {}

    def work(i):
        with al.device("gpu:0"):
            results[i] = [f(inputs[i]) for _ in range(30)]

    threads = [threading.Thread(target=work, args=(i,)) for i in range(4)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    for i, x in enumerate(inputs):
        assert_same(results[i], [f(x)] * 30, 1e-5)


def test_too_little_memory_is_a_clear_error_that_loses_no_variable(gpu):
    with al.device("gpu:0"):
        v = al.Variable([1.0, 2.0])

        @al.jit
        def step():
            v.assign_add([1.0, 1.0])
            return anp.broadcast_to(v, (2**38, 2)) * 2

        with pytest.raises(MemoryError, match=r"gpu:0 has too little memory.*smaller batch"):
            step()
        assert (v * 1).tolist() == [1, 2]


def test_an_eager_step_that_runs_out_of_memory_leaves_the_loss_scale(twins, monkeypatch):
    with al.device("gpu"):
        w, gradient = al.Variable(anp.ones(2**18)), anp.ones(2**18)
        scale = al.precision.DynamicLossScale(4, increment_period=1)
        optimizer = al.optimizers.LossScaleOptimizer(al.optimizers.Adam(), scale)
        optimizer.apply_gradients([(gradient, w)])
    GPUS["gpu:0"].memory.release()
    monkeypatch.setattr(twins[0], "capacity", twins[0].used + 3 * 2**19)
    with pytest.raises(MemoryError, match="needs 1 MiB more, and 0 of"):
        optimizer.apply_gradients([(gradient, w)])
    assert (optimizer.iterations.item(), scale().item(), len(scale.history)) == (1, 8, 1)


def test_memory_that_is_kept_for_reuse_is_given_up_when_it_is_needed(twins, monkeypatch):
    GPUS["gpu:0"].memory.release()
    monkeypatch.setattr(twins[0], "capacity", twins[0].used + 3 * 2**20)
    for size in 500_000, 600_000, 400_000, 700_000:
        assert al.constant(np.ones(size, "f4")).to("gpu").numpy().sum() == size


@pytest.mark.parametrize("wrong", ["gpu:99", "tpu", "cpu:1"])
def test_a_missing_device_lists_those_that_are_there(gpu, wrong):
    with pytest.raises(RuntimeError, match=f"no device '{wrong}'.*'cpu', 'gpu:0'"):
        al.constant(1.0).to(wrong)


def test_to_says_that_it_is_not_for_dtypes():
    for dtype in "float16", np.float16:
        with pytest.raises(TypeError, match=r"\.astype"):
            al.constant(1.0).to(dtype)


@pytest.mark.parametrize(
    ("setup", "reason"),
    [
        ("sys.modules['cuda'] = None", "[gpu] extra"),
        ("os.environ['CUDA_VISIBLE_DEVICES'] = ''", "driver"),
    ],
)
def test_without_a_gpu_the_error_says_why(setup, reason):
    pytest.importorskip("cuda.bindings")
    code = f"import os, sys; {setup}; import autograd_lab as al; print(al.devices())"
    code += "; al.device('gpu')"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "['cpu']\n"
    assert "RuntimeError: There is no device 'gpu'" in done.stderr and reason in done.stderr
