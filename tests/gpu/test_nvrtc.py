"""NVIDIA's own compiler accepts the text, for an old GPU and a new one. This needs no GPU."""

import contextlib

import pytest

import autograd_lab as al
from autograd_lab.compiler.cuda import compilation
from autograd_lab.compiler.cuda.schedule import source_of
from tests.functions.test_table import UNUSUAL, changed, for_each_case, tensors, with_gradients
from tests.gpu.test_op_table import COMPILED, TOLERANCES, sampled
from tests.native.test_random_layouts import check

pytest.importorskip("cuda.bindings")
from autograd_lab.compiler.cuda.nvrtc import compile_for


def kernels_of(f, *args):
    return compilation.Compilation(al.jit(f).inspect(*args).traced).usual.kernels


def assert_compiles(source):
    for architecture in 75, 90:
        assert compile_for(architecture, source).startswith(b"\x7fELF")


@pytest.mark.parametrize("name", sampled(COMPILED, 20))
def test_every_function_compiles(name):
    kernels = {}

    def collect(f, inputs, case):
        for dtype in [*TOLERANCES, "float8_e4m3fn"]:
            kernels.update(kernels_of(with_gradients(f), *tensors(inputs, dtype)))
        for change in UNUSUAL[2:]:
            with contextlib.suppress(TypeError):  # Such as the sign of a bool.
                kernels.update(kernels_of(f, *tensors(changed(inputs, change))))

    for_each_case(name, collect)
    assert_compiles(source_of(list(kernels.values())))


@pytest.mark.parametrize("seed", sampled(range(60), 15))
def test_random_programs_compile(packs, seed):
    def compiled(program):
        def run(*inputs):
            assert_compiles(al.jit(program).inspect(*inputs).cuda)
            return program(*inputs)

        return run

    check(seed, compiled)


def test_a_kernel_of_many_sums_fits_a_blocks_shared_memory():
    f = al.jit(lambda xs: [[(x > k).sum() for k in range(16)] for x in xs])
    assert_compiles(f.inspect([al.numpy.ones(100 + i) for i in range(16)]).cuda)


def test_a_mistake_in_the_text_is_reported_with_its_line():
    with pytest.raises(RuntimeError, match=r"sm_90:\n.*\(2\).*nonsense"):
        compile_for(90, "\n__global__ void f() { nonsense; }")
