"""Random programs under random stacks of transforms, against derivatives from plain NumPy.

The reference runs a program on a small circle of complex inputs, and reads its Taylor coefficients
off a Fourier transform. That is exact to about ten digits, and shares no code with the engine.
"""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import autograd_lab as al
import autograd_lab.numpy as anp
from tests.engine.stacks import TRANSFORMS, stacked

WEIGHTS = np.array([0.6, -0.9, 0.4])
MATRIX = np.array([[0.5, -0.2, 0.1], [0.3, 0.4, -0.6], [-0.1, 0.7, 0.2]])
VARIABLE = al.Variable(WEIGHTS)

UNARY = ["sin", "matmul", "take", "reverse", "total", "weigh", "custom"]
BINARY = ["add", "multiply", "compose", "scan", "cond", "repeat", "map", "remat", "jit"]
programs = st.recursive(
    st.sampled_from([("x",), ("y",), ("constant",)]),
    lambda inner: (
        st.tuples(st.sampled_from(UNARY), inner) | st.tuples(st.sampled_from(BINARY), inner, inner)
    ),
    max_leaves=7,
)


def run(program, x, y, lib):
    """A vector of three, from two such vectors."""
    kind, *parts = program
    xp = lib.xp

    def first(x=x, y=y):
        return run(parts[0], x, y, lib)

    def second(x=x, y=y):
        return run(parts[1], x, y, lib)

    def scanned():
        last, ys = lib.scan(lambda c, k: (first(c * k, y), second(x, c)), x, y)
        return (last + xp.mean(ys, axis=0)) / 2

    return {
        "x": lambda: x,
        "y": lambda: y,
        "constant": lambda: xp.array(WEIGHTS),
        "sin": lambda: xp.sin(first()),
        "matmul": lambda: first() @ MATRIX,
        "take": lambda: first()[np.array([2, 0, 2])],
        "reverse": lambda: first()[::-1],
        "total": lambda: xp.mean(first()) * WEIGHTS,
        "weigh": lambda: first() * lib.weights,
        "custom": lambda: lib.sine(first()),
        "add": lambda: (first() + second()) / 2,
        "multiply": lambda: first() * second(),
        "compose": lambda: second(first(), x),
        "scan": scanned,
        "cond": lambda: lib.cond(x[0] - y[1] + 0.1234, first, second),
        "repeat": lambda: lib.repeat(lambda c: second(c, y), first()),
        "map": lambda: xp.mean(lib.vmap(lambda row: second(row, y))(xp.stack([x, first()])), 0),
        "remat": lambda: lib.remat(second)(first()),
        "jit": lambda: lib.jit(second)(first()),
    }[kind]()


@al.custom_gradient
def sine(x):
    slope = anp.cos(x)
    return anp.sin(x), lambda g: g * slope


ENGINE = SimpleNamespace(
    xp=anp,
    weights=VARIABLE,
    sine=sine,
    scan=al.scan,
    cond=lambda value, a, b: al.cond(value > 0, a, b),
    repeat=lambda f, x: al.scan(lambda c, _: (f(c), None), x, length=2, reverse=True)[0],
    vmap=al.vmap,
    remat=al.remat,
    jit=al.jit,
)


def python_scan(f, carry, xs):
    ys = []
    for x in xs:
        carry, y = f(carry, x)
        ys.append(y)
    return carry, np.array(ys)


def reference(decide):
    return SimpleNamespace(
        xp=np,
        weights=WEIGHTS,
        sine=np.sin,
        scan=python_scan,
        cond=lambda value, a, b: a() if decide(value) else b(),
        repeat=lambda f, x: f(f(x)),
        vmap=lambda f: lambda rows: np.array([f(row) for row in rows]),
        remat=lambda f: f,
        jit=lambda f: f,
    )


def as_scalar_function(program, lib):
    return lambda t: run(program, t * WEIGHTS, lib.xp.cos(t * MATRIX[1]), lib) @ MATRIX[0]


def derivative(program, t, order, radius=0.05, points=32):
    taken = []
    as_scalar_function(program, reference(lambda v: taken.append(v > 0) or v > 0))(t)
    values = []
    for z in t + radius * np.exp(2j * np.pi * np.arange(points) / points):
        same = iter(taken)  # The branches of the centre, so that the function is analytic.
        values.append(as_scalar_function(program, reference(lambda _, s=same: next(s)))(z))
    return np.fft.fft(values)[order].real / points / radius**order * math.factorial(order)


@pytest.mark.parametrize("count", [60, pytest.param(600, marks=pytest.mark.slow)])
def test_random_program_under_a_random_stack(backend, count):
    check_random_stacks(count)


def check_random_stacks(count):
    @settings(max_examples=count, derandomize=True, deadline=None, database=None)
    @given(
        programs,
        st.lists(st.sampled_from(list(TRANSFORMS)), min_size=1, max_size=3),
        st.sampled_from([-0.8, 0.3, 1.4]),
    )
    def check(program, names, t):
        f, order = stacked(names, as_scalar_function(program, ENGINE))
        expected = pytest.approx(derivative(program, t, order), rel=1e-7, abs=1e-8)
        assert f(al.constant(t, "float64")).item() == expected

    check()
