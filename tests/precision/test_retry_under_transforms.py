"""The retry inside and outside each transform. Every case overflows float16 at its first scale."""

import itertools

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab.precision import DynamicLossScale, FixedLossScale, LossScaleGradientTape


def cube(x):
    half = al.cast(x, "float16")
    return al.cast(half * half * half, "float32")


def scaled_grad(f, scale):
    def gradient(x):
        x = al.identity(x)
        with LossScaleGradientTape(scale) as tape:
            tape.watch(x)
            y = f(x)
        return tape.gradient(y, x)

    return gradient


def by_tape(f):
    def gradient(x):
        x = al.identity(x)
        with al.GradientTape() as tape:
            tape.watch(x)
            y = f(x)
        return tape.gradient(y, x)

    return gradient


SAME_VALUE = {
    "jit": lambda f: al.jit(f),
    "remat": lambda f: al.remat(f),
    "vmap": lambda f: lambda x: al.vmap(f)(anp.stack([x, x / 2]))[0],
    "scan": lambda f: (
        lambda x: al.scan(lambda c, row: (c, f(row)), 0.0, anp.stack([x / 2, x]))[1][1]
    ),
    "cond": lambda f: lambda x: al.cond(x > 0, f, lambda x: -x, x),
}
DERIVATIVE = {
    "grad": al.grad,
    "tape": by_tape,
    "jvp": lambda f: lambda x: al.jvp(f, (x,), (1.0,))[1],
}
TRANSFORMS = SAME_VALUE | DERIVATIVE
PAIRS = [pair for pair in itertools.product(TRANSFORMS, repeat=2) if pair != ("vmap", "cond")]
CUBE_AT_2 = [8, 12, 12, 6]  # The value, and its derivatives in turn.


def stacked(names, f):
    for name in reversed(names):
        f = TRANSFORMS[name](f)
    return f


def order(names):
    return 1 + sum(name in DERIVATIVE for name in names)


def assert_retried_to_4096(scale):
    """12 * 4096 fits in float16, and 12 * 8192 does not."""
    assert scale() == 4096
    assert [u.scale for u in scale.history if u.outcome == "retried"] == [32768, 16384, 8192]


@pytest.mark.parametrize("names", [(name,) for name in TRANSFORMS] + PAIRS, ids="-".join)
def test_transforms_outside_the_retry(names):
    scale = DynamicLossScale()
    result = stacked(names, scaled_grad(cube, scale))(al.constant(2.0))
    assert result.item() == CUBE_AT_2[order(names)]
    assert_retried_to_4096(scale)


@pytest.mark.parametrize("outer", [(), ("jit",)], ids=["eager", "jit"])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform_inside_the_retry(name, outer):
    scale = DynamicLossScale()
    result = stacked(outer, scaled_grad(TRANSFORMS[name](cube), scale))(al.constant(2.0))
    assert result.item() == CUBE_AT_2[order([name])]
    assert_retried_to_4096(scale)


@pytest.mark.parametrize("outer", [(), ("jit",)], ids=["eager", "jit"])
def test_gradient_descent_in_a_while_loop(outer):
    scale = DynamicLossScale()

    def descend(x):
        def step(carry):
            return carry[0] + 1, carry[1] - scaled_grad(cube, scale)(carry[1]) / 12

        return al.while_loop(lambda carry: carry[0] < 2, step, (0, x))[1]

    assert stacked(outer, descend)(al.constant(2.0)).item() == 0.75
    assert_retried_to_4096(scale)


def test_a_compiled_retry_follows_its_data_without_tracing_again():
    scale, traces = DynamicLossScale(), []

    @al.jit
    def gradient(x):
        traces.append(x)
        return scaled_grad(cube, scale)(x)

    found = [(gradient(al.constant(x)).item(), scale().item()) for x in (0.5, 2.0, 8.0)]
    assert found == [(0.75, 32768), (12, 4096), (192, 256)]
    assert len(traces) == 1


def test_a_fixed_scale_made_inside_jit_does_not_trace_again():
    gradient = al.jit(lambda x: scaled_grad(cube, FixedLossScale(8))(x))
    assert [gradient(al.constant(x)).item() for x in (1.0, 2.0, 3.0)] == [3, 12, 27]
    assert gradient.trace_count == 1


def test_one_examples_overflow_repeats_the_pass_for_all():
    scale = DynamicLossScale()
    gradients = al.vmap(scaled_grad(cube, scale))(np.float32([0.5, 2.0]))
    assert gradients.tolist() == [0.75, 12]
    assert_retried_to_4096(scale)


def test_examples_that_take_different_branches_cannot_share_a_scale():
    with pytest.raises(ValueError, match="its own value to Variable 'loss_scale'"):
        stacked(["vmap", "cond"], scaled_grad(cube, DynamicLossScale()))(al.constant(2.0))


def test_an_open_persistent_tape_differentiates_its_own_retried_gradient():
    x = al.Variable(2.0)

    def second_derivative(scale):
        with LossScaleGradientTape(scale, persistent=True) as tape:
            slope = tape.gradient(cube(x), x)
        return tape.gradient(slope, x)

    assert second_derivative(DynamicLossScale()) == 12
    scale = DynamicLossScale()
    assert al.jit(lambda: second_derivative(scale))() == 12
