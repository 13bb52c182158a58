import pytest

import autograd_lab as al


def _by_tape(f):
    def gradient(x):
        with al.GradientTape() as tape:
            tape.watch(x)
            y = f(x)
        return tape.gradient(y, x, unconnected_gradients="zero")

    return gradient


@pytest.fixture(params=["grad", "tape", "forward", "jit-numpy", "jit-native"])
def derivative(request):
    """`derivative(f)` is the gradient function of the scalar `f`, by each route to one."""
    way = request.param
    if way == "jit-native":
        pytest.importorskip("llvmlite")

    def differentiate(f):
        if way.startswith("jit"):
            gradient = al.jit(al.grad(f), backend=way.removeprefix("jit-"))
        elif way == "forward":
            gradient = al.jacobian(f, mode="forward")
        else:
            gradient = al.grad(f) if way == "grad" else _by_tape(f)
        return lambda x: gradient(al.constant(x, getattr(x, "dtype", "float64")))

    return differentiate
