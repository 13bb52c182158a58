"""Packing changes no result: each program runs with nearly all values packed, and with none."""

import random

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab.compiler import native_is_installed
from tests.functions.test_table import (
    SHAPE_DEPENDS_ON_VALUES,
    every_function,
    for_each_case,
    tensors,
    with_gradients,
)
from tests.native.test_random_layouts import SIZES, grow
from tests.storage.support import FORMATS, assert_packing_changes_nothing


@every_function
@pytest.mark.parametrize("way", ["eager", "numpy", pytest.param("native", marks=pytest.mark.slow)])
def test_every_function_and_its_gradient(name, way):
    if way != "eager" and name in SHAPE_DEPENDS_ON_VALUES:
        pytest.skip("it cannot be compiled")
    if way == "native" and not native_is_installed():
        pytest.skip("needs llvmlite")

    def check(f, inputs, case):
        def compute():
            g = with_gradients(f)
            return (g if way == "eager" else al.jit(g, backend=way))(*tensors(inputs, "float16"))

        assert_packing_changes_nothing(compute)

    for_each_case(name, check)


@pytest.mark.parametrize(
    "seed", [*range(12), *[pytest.param(x, marks=pytest.mark.slow) for x in range(12, 200)]]
)
def test_random_programs_of_views_sums_products_and_control_flow(seed, run):
    rng = random.Random(seed)
    shapes = [[rng.choice(SIZES) for _ in range(rng.randrange(4))] for _ in range(3)]

    def compute():
        def program(*inputs):
            return grow(random.Random(seed), list(inputs), 12)[-6:]

        numbers, dtype = np.random.default_rng(seed), list(FORMATS)[seed % 4]
        return run(program)(*[al.constant(numbers.normal(size=x), dtype) for x in shapes])

    assert_packing_changes_nothing(compute, least=rng.choice([2, 20]))


VIEWS = {
    "whole": lambda x: x,
    "transposed": lambda x: x.T,
    "backward": lambda x: x[::-1, ::-1],
    "with gaps": lambda x: x[:, :300],
    "strided": lambda x: x[::2, ::2],
    "broadcast": lambda x: anp.broadcast_to(x[0], x.shape),
}


@pytest.mark.parametrize("view", VIEWS)
def test_large_sums_and_products_add_in_the_same_order(view, run):
    """float32 results, since rounding to 16 bits would hide nearly every change of order."""

    def compute():
        def f(x, w):
            x = VIEWS[view](x)
            wide = [y.astype("float32") for y in (x, x * x, x + x[0], anp.tanh(x), x * x[:, :1])]
            sums = [y.sum(axis) for y in wide for axis in (0, 1, None)]
            return [*sums, x @ x.T, x @ w[: x.shape[1]], wide[0].T @ wide[1], anp.sort(x)]

        rng = np.random.default_rng(0)
        x, w = rng.normal(size=(400, 520)), rng.normal(size=(520, 70))
        return run(f)(al.constant(x, "float16"), al.constant(w, "float16"))

    assert_packing_changes_nothing(compute, least=2**15)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_a_models_gradients(policy, run):
    def compute():
        al.random.seed(0)
        layers = [al.nn.Dense(256, activation, dtype=policy) for activation in ("relu", "gelu")]
        model = al.nn.Sequential([*layers, al.nn.LayerNormalization(dtype=policy)])
        x = al.constant(np.random.default_rng(0).normal(size=(300, 256)), "float32")
        model(x)

        def step(x):
            with al.GradientTape() as tape:
                loss = anp.sum(model(x).astype("float32") * x)
            return loss, tape.gradient(loss, model.trainable_variables)

        return run(step)(x)

    assert_packing_changes_nothing(compute, least=2**15)
