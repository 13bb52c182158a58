"""Random programs that assign, draw, call back and differentiate inside their control flow.

Eagerly, control flow is plain Python and assignments happen at once. Staging must change nothing:
not the derivatives, not the Variables afterwards, and not the number of callbacks.
"""

import random

import pytest
from numpy.testing import assert_allclose

import autograd_lab as al
import autograd_lab.numpy as anp

pytestmark = pytest.mark.filterwarnings("ignore:.*runs as plain Python")

UNARY = [
    *["sin", "weigh", "read", "assign", "bump", "gather", "take", "stop", "custom", "noise"],
    *["callback", "tape", "grad", "jvp"],
]
BINARY = [
    *["add", "multiply", "discard", "scan", "reverse", "numbers", "cond", "parity", "or_number"],
    *["while", "map", "remat", "jit"],
]


def random_program(choices, size):
    if size <= 1:
        return (choices.choice(["x", "x", "y", "constant"]),)
    if choices.random() < 0.5:
        return choices.choice(UNARY), random_program(choices, size - 1)
    left = choices.randint(1, size - 1)
    parts = [random_program(choices, n) for n in (left, size - left)]
    return choices.choice(BINARY), *parts


class World:
    def __init__(self):
        self.w = al.Variable([0.6, -0.9, 0.4], "float64")
        self.u = al.Variable([0.2, 0.3, -0.5], "float64")
        self.count, self.generator, self.calls = al.Variable(0), al.random.Generator(0), []

    def summary(self):
        return [self.u.value, self.count.value, self.generator.normal(), len(self.calls)]

    def gradients(self, target, tape, *others):
        found = tape.gradient(target, [*others, self.w, self.u], unconnected_gradients="zero")
        return [g.dense() if isinstance(g, al.IndexedSlices) else g for g in found]

    def run(self, program, x, y):
        kind, *parts = program

        def first(x=x, y=y):
            return self.run(parts[0], x, y)

        def second(x=x, y=y):
            return self.run(parts[1], x, y)

        def then(effect):
            value = first()
            effect(value)
            return value

        @al.custom_gradient
        def weighed(z):
            w = self.w.value
            return z * w, lambda g, variables: (g * w, [g * z])

        def taped():
            with al.GradientTape() as tape:
                target = (first() * self.w).sum()
            return anp.sin(sum(self.gradients(target, tape)))

        def scanned():
            def step(pair, k):
                return (pair[1], first(pair[0] * k, y)), second(x, pair[1])

            last, ys = al.scan(step, (x, y), y, reverse=kind == "reverse")
            return (last[0] + ys.mean(0)) / 2

        def from_numbers(pair, k):
            return (pair[0] + 1, pair[1] / 2 + first(x * pair[0] / 2, y)[1] * k), None

        return {
            "x": lambda: x,
            "y": lambda: y,
            "constant": lambda: anp.array([0.3, 0.1, -0.7], "float64"),
            "sin": lambda: anp.sin(first()),
            "weigh": lambda: first() * self.w,
            "read": lambda: first() * self.u,
            "assign": lambda: then(lambda value: self.u.assign(anp.cos(value))),
            "bump": lambda: then(lambda _: self.count.assign_add(1)) + self.u.assign_add(0.1),
            "gather": lambda: first() + al.gather(self.w, [2, 0, 2]) * al.gather(self.u, [1, 1, 0]),
            "take": lambda: first()[::-1] * self.w[self.count % 3],
            "stop": lambda: al.stop_gradient(first()) * y,
            "custom": lambda: weighed(first()),
            "noise": lambda: first() * self.generator.uniform(3, dtype="float64"),
            "callback": lambda: then(lambda value: al.callback(self.calls.append, value)),
            "tape": taped,
            "grad": lambda: anp.sin(al.grad(lambda z: first(z) @ y)(x)),
            "jvp": lambda: anp.sin(al.jvp(first, (x,), (y,))[1]),
            "add": lambda: (first() + second()) / 2,
            "multiply": lambda: first() * second(),
            "discard": lambda: (first(), second())[1],
            "scan": scanned,
            "reverse": scanned,
            "numbers": lambda: x * al.scan(from_numbers, (0, 0.0), second())[0][1],
            "cond": lambda: al.cond(x[0] - y[1] > -0.1234, first, second),
            "parity": lambda: al.cond(self.count % 2 == 0, first, second),
            "or_number": lambda: second() * al.cond(x[0] > 0.1234, lambda: first()[0], lambda: 0.1),
            "while": lambda: al.while_loop(
                lambda pair: pair[0] < 1 + (x[0] > 0.1234),
                lambda pair: (pair[0] + 1, second(pair[1], y)),
                (0, first()),
            )[1],
            "map": lambda: al.vmap(lambda row: second(row, y))(anp.stack([x, first()])).mean(0),
            "remat": lambda: al.remat(second)(first()),
            "jit": lambda: al.jit(second)(first()),
        }[kind]()


def reverse(f, world):
    def derivatives(x):
        with al.GradientTape() as tape:
            tape.watch(x)
            value = f(x)
        return value, *world.gradients(value, tape, x)

    return derivatives


def reverse_twice(f, world):
    return reverse(lambda x: sum(g @ g for g in reverse(f, world)(x)[1:]), world)


def forward_over_reverse(f, world):
    return lambda x: al.jvp(reverse(f, world), (x,), (x,))[1]


def mapped_reverse(f, world):
    return lambda x: al.vmap(reverse(f, world))(anp.stack([x, -x]))


def outcome(seed, inside=lambda f: f, outside=lambda f: f):
    choices, world = random.Random(seed), World()
    program = random_program(choices, choices.randint(3, 7))
    derive = choices.choice([reverse, reverse_twice, forward_over_reverse, mapped_reverse])
    f = inside(lambda x: world.run(program, x, anp.cos(x)) @ anp.array([0.5, -1, 0.25]))
    x = al.constant([choices.choice([0.8, -0.6]), 0.3, -0.4], "float64")
    return [*outside(derive(f, world))(x), *world.summary()]


@pytest.mark.parametrize("count", [30, pytest.param(300, marks=pytest.mark.slow)])
def test_staging_changes_nothing(backend, count):
    compared = 0
    for seed in range(count):
        try:
            expected = outcome(seed)
            stagings = [{"outside": al.jit}, {"inside": al.jit}, {"inside": al.remat}]
            outcomes = [outcome(seed, **staging) for staging in stagings]
        except ValueError as error:
            if "each example would assign" not in str(error):
                raise
            continue
        compared += 1
        for found in outcomes:
            for a, b in zip(found, expected, strict=True):
                assert_allclose(a, b, rtol=1e-9, atol=1e-9, err_msg=f"seed {seed}")
    assert compared > 0.8 * count
