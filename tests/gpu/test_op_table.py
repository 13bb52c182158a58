"""Every public function and its gradient through the CUDA text, against eager NumPy."""

import contextlib

import pytest

import autograd_lab as al
from tests.functions.test_table import (
    SHAPE_DEPENDS_ON_VALUES,
    TENSOR_NAMES,
    UNUSUAL,
    assert_close,
    changed,
    for_each_case,
    tensors,
    with_gradients,
)
from tests.gpu.support import on_gpu

COMPILED = [name for name in TENSOR_NAMES if name not in SHAPE_DEPENDS_ON_VALUES]
TOLERANCES = {"float32": None, "float64": None, "float16": 4e-3, "bfloat16": 3e-2}


def sampled(names, every):
    slow = pytest.mark.slow
    return [pytest.param(x, marks=slow if i % every else ()) for i, x in enumerate(names)]


@pytest.mark.parametrize("name", sampled(COMPILED, 6))
def test_compiled_in_every_float_type(gpu, name):
    def check(f, inputs, case):
        f = with_gradients(f)
        # One program for all the dtypes, since starting a compiler takes longest.
        each = lambda examples: [f(*inputs) for inputs in examples]  # noqa: E731
        compiled = on_gpu(each)
        for example in range(3):  # The second call records a graph, and the third replays it.
            examples = [tensors(case.draw(example), dtype) for dtype in TOLERANCES]
            results = zip(compiled(examples), each(examples), TOLERANCES.values(), strict=True)
            for actual, desired, tolerance in results:
                assert_close(actual, desired, tolerance)

    for_each_case(name, check)


@pytest.mark.parametrize("name", sampled(COMPILED, 12))
def test_compiled_on_integers_bools_ties_and_nans(gpu, name):
    def check(f, inputs, case):
        f = with_gradients(f)
        compiled = on_gpu(f)
        for change in UNUSUAL:
            unusual = tensors(changed(inputs, change))
            try:
                desired = f(*unusual)
            except (TypeError, ValueError):
                continue  # Such as a matrix that is singular now.
            assert_close(compiled(*unusual), desired)

    for_each_case(name, check)


@pytest.mark.parametrize("name", sampled(TENSOR_NAMES, 25))
def test_eager(gpu, name):
    def check(f, inputs, case):
        f = with_gradients(f)
        desired = f(*tensors(inputs, "float32"))
        with al.device("gpu:0"):
            there = tensors(inputs, "float32")
        with contextlib.nullcontext() if there else al.device("gpu:0"):
            actual = f(*there)  # Without a block, the results follow the inputs.
        assert_close(actual, desired)
        assert all(x.device == "gpu:0" for x in actual)

    for_each_case(name, check)
