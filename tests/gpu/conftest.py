"""These tests run on the twin, or with AUTOGRAD_LAB_TEST_GPU=1 on a real GPU."""

import functools
import os
import shutil

import pytest

from autograd_lab.base import installed
from autograd_lab.compiler import devices
from autograd_lab.compiler.cuda import executable, memory, threads
from autograd_lab.compiler.cuda.gpu import Gpu
from autograd_lab.engine.placement import GPUS
from tests.gpu import twin

IS_REAL = bool(os.environ.get("AUTOGRAD_LAB_TEST_GPU"))
HAS_TWINS = not IS_REAL and shutil.which("g++") and installed.has("cuda")
if HAS_TWINS:
    twin.stand_in_for_nvidias_libraries()


@functools.cache
def _opened_once(number):
    from autograd_lab.compiler.cuda.driver import Driver

    return Gpu(f"gpu:{number}", Driver(number))


def use_twins(monkeypatch, count):
    if not HAS_TWINS:
        pytest.skip("the twins need g++ and NVIDIA's bindings, and no real GPU in their process")
    compile = "autograd_lab.compiler.cuda.driver.Driver.compile"
    monkeypatch.setattr(compile, twin.compile_for_the_twin)
    twin.pretend(monkeypatch, visible_gpus=count)
    monkeypatch.setattr(devices, "count_gpus", devices.count_gpus.__wrapped__)
    for gpu in map(_opened_once, range(count)):
        monkeypatch.setitem(GPUS, gpu.name, gpu)
    if twin.IS_SANITIZED:
        _allocate_each_buffer_exactly(monkeypatch)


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
    if not IS_REAL:
        use_twins(monkeypatch, 1)
    yield (gpu := GPUS[devices.opened("gpu:0")])
    gpu.driver.wait()  # A fault in work that is still queued belongs to this test.


@pytest.fixture
def twins(monkeypatch):
    """The `Counts` of two of them."""
    use_twins(monkeypatch, 2)
    yield [twin.counts_of(0), twin.counts_of(1)]
    for gpu in GPUS.values():
        gpu.driver.wait()


@pytest.fixture(params=["one by one", "in packs"])
def packs(request, monkeypatch):
    """Also runs a test with the kernels that only large loops usually get."""
    if request.param == "in packs":
        for name, value in {"PACKS_FROM": 2, "BUSY": 64, "FITS_THE_CACHE": 16}.items():
            monkeypatch.setattr(threads, name, value)
