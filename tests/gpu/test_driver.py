"""The calls of the driver and of cuBLAS: what they need, what they leave, and how they fail."""

import ctypes
import importlib.metadata
import re

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import nn
from autograd_lab.engine.placement import GPUS
from tests.gpu import twin
from tests.gpu.support import on_gpu, random
from tests.native.support import assert_same

cuda = pytest.importorskip("cuda.bindings.driver")


def test_no_context_is_left_current_for_other_libraries_to_find(gpu):
    before = int(cuda.cuCtxGetCurrent()[1])
    x = random(4, 4).to("gpu")
    with pytest.raises(IndexError):
        (x @ x)[al.constant([4])]
    assert int(cuda.cuCtxGetCurrent()[1]) == before


def test_a_graph_that_is_interrupted_while_it_is_recorded_does_no_harm(gpu, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    f, x = lambda x: nn.softmax(x @ x) @ x + 1, random(8, 8)
    compiled = on_gpu(f)
    compiled(x)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(gpu.driver, "multiply", interrupt)
        compiled(x)
    assert_same([compiled(x), compiled(x)], [f(x)] * 2, 1e-5)


@pytest.mark.parametrize(
    "send",
    [
        lambda x: al.constant(x).to("gpu"),
        lambda x: al.constant(1.0).to("gpu") * x,
        on_gpu(lambda x: x * 1),
    ],
)
def test_a_batch_in_pinned_memory_may_be_overwritten_at_once(gpu, send):
    """PyTorch's loaders can pin their batches. The driver reads those late, and makes no copy."""
    cuda.cuCtxPushCurrent(gpu.driver._context)
    address = cuda.cuMemHostAlloc(4 * 2**16, 0)[1]
    cuda.cuCtxPopCurrent()
    batch = np.ctypeslib.as_array((ctypes.c_float * 2**16).from_address(address))
    batch[:] = 1
    there = send(batch)
    batch[:] = 2
    assert set(there.tolist()) == {1}


def fill_with_blocks_kept_for_reuse(counts, monkeypatch):
    GPUS["gpu:0"].memory.release()
    GPUS["gpu:0"].memory.allocate(2**26)
    monkeypatch.setattr(counts, "capacity", counts.used + 2**16)


def test_memory_that_is_kept_for_reuse_is_given_up_for_new_kernels(twins, monkeypatch):
    x = al.constant([1.0, 2.0]).to("gpu")
    fill_with_blocks_kept_for_reuse(twins[0], monkeypatch)
    assert al.jit(lambda x: x * 8191.5)(x).tolist() == [8191.5, 16383]


def test_memory_that_is_kept_for_reuse_is_given_up_for_cublas(twins, monkeypatch):
    x = al.constant([[1.0, 2.0], [3.0, 4.0]]).to("gpu")
    (x @ x).numpy()
    monkeypatch.delattr(GPUS["gpu:0"].driver, "_blas")
    monkeypatch.delattr(GPUS["gpu:0"].driver, "_blas_workspace")
    fill_with_blocks_kept_for_reuse(twins[0], monkeypatch)
    assert al.jit(lambda x: x @ x)(x).tolist() == [[7, 10], [15, 22]]


def test_too_little_memory_for_a_kernel_says_what_to_do(twins, monkeypatch):
    x = al.constant([1.0, 2.0]).to("gpu")
    GPUS["gpu:0"].memory.release()
    monkeypatch.setattr(twins[0], "capacity", twins[0].used + 2**16)
    with pytest.raises(MemoryError, match=r"gpu:0 has too little memory.*smaller batch"):
        al.jit(lambda x: x * 8193.5)(x)


@pytest.mark.parametrize(
    ("facts", "reason"),
    [
        ({"visible_gpus": 0}, "found no GPU.*NO_DEVICE"),
        ({"driver_version": 12040}, "driver is for CUDA 12. Update it to CUDA 13"),
        ({"architecture": 61}, "is an sm_61.*only for sm_75 to"),
    ],
)
def test_a_machine_that_will_not_do_says_why(twins, monkeypatch, facts, reason):
    twin.pretend(monkeypatch, **facts)
    monkeypatch.delitem(GPUS, "gpu:0"), monkeypatch.delitem(GPUS, "gpu:1")
    with pytest.raises(RuntimeError, match=reason):
        al.device("gpu")


def test_the_twin_of_cublas_has_the_real_constants_and_signatures():
    try:
        header = twin.nvidia_header("nvidia-cublas", "cublas_api.h").read_text()
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("cuBLAS is not installed")
    real = re.sub(r"\s|CUBLASWINAPI", "", header)
    ours = re.sub(r"\s", "", (twin.HERE / "blas.cpp").read_text())
    constants = re.findall(r"CUBLAS_\w+=-?\d+", ours)
    signatures = re.findall(r"cublasStatus_tcublas\w+\(.*?\)", ours)
    assert len(constants) == 10 and len(signatures) == 5
    assert [x for x in constants if not re.search(rf"{x}\b", real)] == []
    assert [x for x in signatures if x not in real] == []
