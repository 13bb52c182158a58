import pytest

import autograd_lab as al
from autograd_lab.engine.tensor import Listener
from tests.functions.references import FUNCTIONS
from tests.functions.table import TABLE
from tests.functions.test_table import NOT_TENSORS, tensors, with_gradients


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


class _Calls(Listener):
    def __init__(self):
        self.by_op = {}

    def record(self, op, inputs, params, outputs):
        self.by_op.setdefault(op, []).append((inputs, params))


@pytest.fixture(scope="session")
def calls_in_the_table():
    """Each op's calls while the table's functions are differentiated twice."""
    with _Calls() as calls:
        for name in sorted(TABLE.keys() - NOT_TENSORS):
            for case in TABLE[name]:
                f = with_gradients(lambda *x, name=name, c=case: c.call(FUNCTIONS[name][0], x))
                for dtype in "float64", "float32":
                    with_gradients(f)(*tensors(case.draw(), dtype))
    return calls.by_op
