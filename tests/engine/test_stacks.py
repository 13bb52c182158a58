"""Every stack of up to three transforms, over bodies whose derivatives are known."""

import itertools
import math

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from tests.engine.stacks import TRANSFORMS, stacked

X = 0.7
WEIGHT, CALLS = al.Variable(3.0, "float64"), al.Variable(0)


def with_a_variable(x):
    CALLS.assign_add(1)
    return anp.exp(WEIGHT * x)


@al.custom_gradient
def with_a_custom_gradient(x):
    """Its value is sin(x), but it claims the derivative exp(2x)."""
    residual = anp.exp(2 * x)
    return anp.sin(x), lambda g: g * residual


def with_scan(x):
    last, ys = al.scan(lambda c, k: (c * x, c * k), x, x * np.array([1.0, 2.0, 3.0]))
    return last + anp.sum(ys)


def with_cond(x):
    return al.cond(x > 0, anp.log, lambda x: anp.sqrt(-x), x)


def with_indexing(x):
    powers = anp.stack([x, x**2, x**3, x**4])
    return anp.sum(powers[np.array([3, 3, 0])]) + powers[1] + al.gather(powers, 2)


def with_while_loop(x):
    return al.while_loop(lambda y: abs(y) > 0.2, lambda y: y * x, x)


def polynomial(*coefficients):
    return lambda n: np.polynomial.Polynomial(coefficients).deriv(n)(X)


CLOSED_FORMS = {
    with_a_variable: lambda n: 3**n * math.exp(3 * X),
    with_a_custom_gradient: lambda n: 2 ** (n - 1) * math.exp(2 * X) if n else math.sin(X),
    with_scan: polynomial(0, 0, 1, 2, 4),
    with_cond: lambda n: [math.log(X), 1 / X, -1 / X**2, 2 / X**3][n],
    with_indexing: polynomial(0, 1, 1, 1, 2),
    with_while_loop: polynomial(0, 0, 0, 0, 0, 1),
}
STACKS = [names for depth in (1, 2, 3) for names in itertools.product(TRANSFORMS, repeat=depth)]


def check(body, stacks):
    wrong = {}
    for names in stacks:
        f, order = stacked(names, body)
        for _ in range(1 + (names[0] == "jit")):  # The second call takes the cached path.
            CALLS.assign(0)
            found = f(al.constant(X, "float64")).item()
            right = math.isclose(found, CLOSED_FORMS[body](order), rel_tol=1e-11)
            if not right or int(CALLS) != (body is with_a_variable):
                wrong[names] = found, int(CALLS)
    assert not wrong


pytestmark = [
    pytest.mark.filterwarnings("ignore:.*runs as plain Python"),
    pytest.mark.parametrize("body", CLOSED_FORMS, ids=lambda body: body.__name__),
]


@pytest.mark.parametrize("backend", ["numpy"], indirect=True)
def test_every_stack_gives_the_closed_form(body, backend):
    check(body, STACKS)


@pytest.mark.parametrize("backend", ["native"], indirect=True)
@pytest.mark.parametrize("depths", [(1, 2), pytest.param((3,), marks=pytest.mark.slow)], ids=str)
def test_every_compiled_stack_gives_the_closed_form(body, backend, depths):
    check(body, [names for names in STACKS if "jit" in names and len(names) in depths])
