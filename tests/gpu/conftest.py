"""These tests run on the twin, or with AUTOGRAD_LAB_TEST_GPU=1 on a real GPU."""

import functools
import os
import shutil

import pytest

from autograd_lab.compiler import devices
from autograd_lab.compiler.cuda import executable, memory, threads
from autograd_lab.compiler.cuda.gpu import Gpu
from autograd_lab.engine.placement import GPUS
from tests.gpu.twin import IS_SANITIZED, TwinDriver

IS_REAL = bool(os.environ.get("AUTOGRAD_LAB_TEST_GPU"))


@functools.cache
def twin(name):
    return Gpu(name, TwinDriver())


def use_twins(monkeypatch, *names):
    if not shutil.which("g++"):
        pytest.skip("g++ is not installed")
    monkeypatch.setattr(devices, "count_gpus", lambda: (0, ""))
    for name in names:
        monkeypatch.setitem(GPUS, name, twin(name))
    if IS_SANITIZED:
        _allocate_each_buffer_exactly(monkeypatch)
    return [GPUS[name] for name in names]


def _allocate_each_buffer_exactly(monkeypatch):
    """Inside the workspace, or in a block's spare bytes, the sanitizer would see no stray write."""

    def start_of(call, buffer):
        if buffer.kind != "temporary":
            return call.starts[buffer.place]
        # They last as long as the program's recorded graphs do, which may be beyond this test.
        blocks = vars(call.prepared.schedule).setdefault("blocks", {})
        key = call.workspace, buffer
        if key not in blocks:
            blocks[key] = call.gpu.memory.allocate(buffer.nbytes)
        return blocks[key].address

    monkeypatch.setattr(memory, "size_class", lambda nbytes: max(nbytes, 1))
    monkeypatch.setattr(memory, "_size_class_of", memory._size_class_of.__wrapped__)
    monkeypatch.setattr(executable._Call, "start_of", start_of)


@pytest.fixture
def gpu(monkeypatch):
    return GPUS[devices.opened("gpu:0")] if IS_REAL else use_twins(monkeypatch, "gpu:0")[0]


@pytest.fixture
def twins(monkeypatch):
    """Two of them, whatever the machine has. They count what they are asked to do."""
    return use_twins(monkeypatch, "gpu:0", "gpu:1")


@pytest.fixture(params=["one by one", "in packs"])
def packs(request, monkeypatch):
    """Also runs a test with the kernels that only large loops usually get."""
    if request.param == "in packs":
        for name, value in {"PACKS_FROM": 2, "BUSY": 64, "FITS_THE_CACHE": 16}.items():
            monkeypatch.setattr(threads, name, value)
