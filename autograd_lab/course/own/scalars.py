"""The steps of notebook 20: a tape of single numbers."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab.course.exercise import Mistake, filled
from autograd_lab.course.own.op_checks import (
    FLOATS,
    Case,
    agree,
    case,
    check_op,
    expect,
    expect_dtype,
    expect_tensor,
    shown,
)
from autograd_lab.course.own.step import Framework, Step
from autograd_lab.course.own.tape_picture import MOST_RULE_CALLS, tape_graph
from autograd_lab.course.own.training_checks import (
    loss_and_gradients,
)
from autograd_lab.course.own.training_pictures import show_losses
from autograd_lab.course.own.workbench import Workbench
from autograd_lab.dtypes import Array

__all__ = ["show_losses", "tape_graph"]

start = functools.partial(Workbench, 20)


def _test_record(framework: Framework) -> str:
    x, y, rule = framework.Tensor(2.0), framework.Tensor(3.0), lambda g: (2 * g, 3 * g)
    with framework.Tape() as tape:
        first = expect_tensor(
            framework, "record", framework.record("one", np.float32(6), (x, y), rule)
        )
        with framework.Tape() as inner:
            framework.record("inner", np.float32(0), (x, x), rule)
        second = framework.record("two", np.arange(3.0), (first, x), rule)
    expect("For the value 6, the `.value` of the result", first.value, np.float32(6))
    expect_dtype("For a float32 value, the result", first.value, np.float32, "Pass it on as it is.")
    if not all(isinstance(entry, framework.Entry) for entry in tape.entries):
        raise Mistake("Each item of `entries` must be an `Entry`, so that its fields have names.")
    ops = [[entry.op for entry in each.entries] for each in (tape, inner)]
    if any(not isinstance(op, str) for op in ops[0]):
        raise Mistake("An entry's `op` is not the op's name. Is the order of its fields right?")
    if ops != [["one", "two"], ["inner"]]:
        raise Mistake(
            f"After the ops `one` and `two`, with `inner` on another tape between them, the tapes "
            f"hold {ops[0]} and {ops[1]}. Add one entry, at the end of the current tape."
        )
    for entry, inputs, output in zip(
        tape.entries, [[x, y], [first, x]], [first, second], strict=True
    ):
        if entry.output is not output:
            raise Mistake(
                "An entry's `output` must be the very Tensor that you return: that is how a later "
                "entry's input leads back to it."
            )
        if list(entry.inputs) != inputs or not agree(entry.rule(1.0), np.array([2.0, 3.0])):
            raise Mistake("An entry must hold the `inputs` and the `rule` that it was given.")
    try:
        alone = framework.record("three", np.float32(7), (x, y), rule)
    except AttributeError:
        alone = None
    if not isinstance(alone, framework.Tensor) or not agree(alone.value, np.float32(7)):
        raise Mistake("With no tape, `Tape.current` is None. The op must still return its Tensor.")
    if len(tape.entries) + len(inner.entries) != 3:
        raise Mistake("An op outside any tape was written on a tape that had closed.")
    return "That is all of the forward half. Every op that you write will go through it."


record = Step(
    "record",
    _test_record,
    [
        "Make the Tensor first, since both the entry and the caller need the same one.",
        "`Tape.current` is a tape or None. A tape's `entries` is a list of `Entry`.",
    ],
)


@functools.cache
def _elementwise_cases(name: str) -> list[Case]:
    rng, count = np.random.default_rng(0), 2 if name in ("multiply", "divide") else 1

    def draw(shape: tuple[int, ...]) -> Array:
        signs = 1 if name == "log" else rng.choice([-1, 1], shape)
        return rng.uniform(0.3, 3, shape) * signs

    operands = {
        "multiply": [[2.0, 5.0], [0.0, -3.0], [-3.0, 0.0]],
        "divide": [[3.0, 4.0], [0.0, -2.0]],
        "exp": [[2.0], [0.0], [-20.0]],
        "log": [[4.0], [1e-9], [1e9]],
        "tanh": [[0.5], [0.0], [-2.0]],
    }[name]
    arrays = [[np.array(x) for x in each] for each in operands]
    for dtype in FLOATS:
        arrays += [[np.asarray(draw(shape), dtype) for _ in range(count)] for shape in ((), (3, 4))]
    return [case(getattr(anp, name), each) for each in arrays]


def _test_ops(names: Sequence[str], praise: str, framework: Framework) -> str:
    for name in names:
        check_op(framework, name, _elementwise_cases(name))
    return praise


multiply = Step(
    "multiply",
    functools.partial(
        _test_ops, ["multiply", "divide"], "Both agree with the lab, forward and backward."
    ),
    [
        "Follow `add`. Work with `x.value` and `y.value`: `x * y` would call `multiply` again.",
        "The rule sends each input `g` times the op's slope for it. Those of `x * y` are `y` "
        "and `x`.",
        "The slopes of `x / y` are `1 / y` and `-x / y**2`.",
    ],
)

exp = Step(
    "exp",
    functools.partial(
        _test_ops, ["exp", "log", "tanh"], "All three agree with the lab. A new op costs two lines."
    ),
    [
        "With one input, `inputs` and the rule's result are tuples of one: `(x,)`, with the comma.",
        "The slopes are `exp(x)`, `1 / x` and `1 - tanh(x)**2`. Two of them can use the result.",
    ],
)


class _Program:
    """A tape with rules of the checker's own, so that only `backward` is on trial."""

    def __init__(self, framework: Framework) -> None:
        self.framework, self.tape, self.calls = framework, framework.Tape(), list[int]()

    def leaves(self, *values: object) -> list[Any]:
        return [self.framework.Tensor(value) for value in values]

    def op(self, name: str, value: Array, inputs: Sequence[Any], rule: Any) -> Any:
        position, output = len(self.tape.entries), self.framework.Tensor(value)

        def counted_rule(g: Array) -> Sequence[Array]:
            self.calls.append(position)
            if len(self.calls) > MOST_RULE_CALLS:
                raise Mistake(
                    "You follow each path on its own, and a tape of n ops can have 2ⁿ of them. "
                    "Visit each entry once, when the gradient of its output is complete."
                )
            return rule(g)

        self.tape.entries.append(self.framework.Entry(name, inputs, output, counted_rule))
        return output

    def add(self, x: Any, y: Any) -> Any:
        return self.op("add", x.value + y.value, (x, y), lambda g: (g, g))

    def multiply(self, x: Any, y: Any) -> Any:
        return self.op("multiply", x.value * y.value, (x, y), lambda g: (g * y.value, g * x.value))

    def tanh(self, x: Any) -> Any:
        return self.op("tanh", np.tanh(x.value), (x,), lambda g: (g / np.cosh(x.value) ** 2,))

    def gradients(self, loss: Any, *sources: Any) -> list[Any]:
        entries = list(self.tape.entries)
        found = filled(self.framework.backward(self.tape, loss))
        if not isinstance(found, Mapping):
            raise Mistake(f"`backward` must return a dict of gradients, but gave {shown(found)}.")
        if list(map(id, self.tape.entries)) != list(map(id, entries)):
            raise Mistake("`backward` changed `tape.entries`. Leave the tape as it is.")
        if any(isinstance(g, self.framework.Tensor) for g in found.values()):
            raise Mistake("Each gradient in the dict must be a plain array, and not a Tensor.")
        return [found.get(x, np.nan) for x in sources]


def _try_a_chain(framework: Framework) -> None:
    program = _Program(framework)
    x, y, z = program.leaves(*np.array([2, 3, 5], np.float32))
    loss = program.multiply(product := program.multiply(x, y), z)
    seed, *found = program.gradients(loss, loss, x, y, z, product)
    if not agree(seed, np.float32(1)):
        raise Mistake("The dict must hold the gradient of `loss` for itself, which is 1.")
    advice = ""
    if not program.calls:
        advice = "You never call an entry's `rule`, and only that knows the op's slopes."
    elif program.calls[0] == 0 or 0 not in program.calls:
        advice = "An op needs what the later ones send it, so walk the whole tape, newest first."
    elif agree(found[:2], np.array([3, 2], np.float32)):
        advice = "Call each rule with the gradient of that entry's output."
    what = "For `(x * y) * z` at 2, 3, 5, the list of gradients for x, y, z and `x * y`"
    if np.isnan(found).any():
        raise Mistake(f"For `(x * y) * z`, your dict lacks a gradient for some tensors. {advice}")
    expect(what, found, np.array([15, 10, 6, 5], np.float32), advice)
    advice = "Start from a 1 of the loss's own dtype: `np.ones_like` makes one."
    expect_dtype("For a float32 loss, its own gradient", seed, np.float32, advice)


def _try_reuse(framework: Framework) -> None:
    program = _Program(framework)
    x, y = program.leaves(3.0, 5.0)
    loss = program.add(program.multiply(x, x), program.multiply(x, y))
    advice = "`x` is used three times, and its gradient is the sum of all that it is sent."
    what = "For `x * x + x * y` at 3, 5, the gradient of x"
    expect(what, program.gradients(loss, x)[0], np.float64(11), advice)


def _try_dead_ends(framework: Framework) -> None:
    program = _Program(framework)
    x, infinite = program.leaves(3.0, np.inf)
    program.multiply(x, infinite)
    program.add(loss := program.multiply(x, x), x)
    advice = "A tape can hold ops that the loss never used. Their outputs have no gradient"
    try:
        (found,) = program.gradients(loss, x)
    except (KeyError, TypeError):
        raise Mistake(f"{advice}: skip them.") from None
    if not program.calls:
        raise Mistake(f"{advice}: skip them, and go on to the entries before them.")
    advice += ", and 0 will not do, since 0 * inf is NaN. Skip them, and start from `loss`."
    expect("For `x * x` at 3, among other ops, the gradient of x", found, np.float64(6), advice)


def _try_shared_arrays(framework: Framework) -> None:
    program = _Program(framework)
    x, y = program.leaves(np.array([1.0, 2.0]), np.array([3.0, 4.0]))
    both = program.add(program.multiply(x, x), program.add(x, y))
    loss = program.op("sum", both.value.sum(), (both,), lambda g: (g * np.ones(2),))
    advice = (
        "The rule of `add` sends one array to both of its inputs, so `+=` on the gradient of one "
        "changes the other's too. Make a new array with `+`."
    )
    what = "For `sum(x * x + (x + y))` on arrays, the pair of gradients"
    expect(what, program.gradients(loss, x, y), np.array([[3.0, 5.0], [1.0, 1.0]]), advice)


def _tangle(ops: Any, values: Sequence[Any]) -> Any:
    """Each op uses the one before it, and any of the earlier ones."""
    rng, values = np.random.default_rng(0), list(values)
    for _ in range(30):
        product = ops.multiply(values[-1], values[rng.integers(len(values))])
        values.append(ops.tanh(ops.add(product, values[rng.integers(len(values))])))
    return functools.reduce(ops.add, values)


_TANGLE_START = np.array([0.5, -0.8, 0.0, 1.2])


@functools.cache
def _gradient_of_the_tangle() -> Array:
    return al.grad(lambda values: _tangle(anp, values))(_TANGLE_START).numpy()


def _try_long_tapes(framework: Framework) -> None:
    program = _Program(framework)
    y, x = program.leaves(1.0, 1.0)
    first = y
    for _ in range(60):
        y = program.add(y, y)
    what = "After doubling 60 times, the gradient"
    expect(what, program.gradients(y, first)[0], np.float64(2**60))

    program = _Program(framework)
    leaves = program.leaves(*_TANGLE_START)
    found = program.gradients(_tangle(program, leaves), *leaves)
    expect("On a long random tape, the list of gradients", found, _gradient_of_the_tangle())

    program = _Program(framework)
    try:
        (found,) = program.gradients(functools.reduce(program.add, [x] * 3500), x)
    except RecursionError:
        raise Mistake("A tape of 3,500 ops is too deep for recursion. Use a loop.") from None
    expect("For a sum of 3,500 times `x`, the gradient", found, np.float64(3500))


def _test_backward(framework: Framework) -> str:
    for trial in _try_a_chain, _try_reuse, _try_dead_ends, _try_shared_arrays, _try_long_tapes:
        trial(framework)
    return "You will not have to touch this loop again, not for arrays and not for float16."


backward = Step(
    "backward",
    _test_backward,
    [
        "Start the dict with the loss's own gradient, `np.ones_like(loss.value)`. Then go through "
        "`reversed(tape.entries)`, and skip an entry whose output is not in the dict.",
        "`entry.rule(g)` returns one gradient for each of `entry.inputs`, so `zip` pairs them up.",
        "An input may have a gradient already. Then store the sum, as a new array.",
    ],
)


def _test_value_and_grad(framework: Framework) -> str:
    def loss_of(w: Any, b: Any, x: float, y: float) -> Any:
        error = w * x + b - y
        return error * error * w

    w, unused, b = map(framework.Tensor, (1.5, np.ones((2, 3), np.float32), -0.5))
    for batch in (2.0, 1.0), (-3.0, 4.0):  # Twice, since nothing may be left from the first call.
        result = framework.value_and_grad(functools.partial(loss_of, w, b), [b, unused, w], *batch)
        loss, (for_b, for_unused, for_w) = loss_and_gradients("value_and_grad", result, 3)
        right, wanted = al.value_and_grad(loss_of, (1, 0))(np.array(1.5), np.array(-0.5), *batch)
        expect("The loss", loss, right.numpy())
        advice = "Call `loss_of` inside the tape's block, and keep the order of `weights`."
        expect("The list of gradients", [for_b, for_w], anp.stack(wanted).numpy(), advice)
        what, advice = (
            "The gradient of a weight that the loss does not use",
            "`np.zeros_like` fits.",
        )
        expect(what, for_unused, np.zeros((2, 3)), advice)
        expect_dtype(what, for_unused, np.float32, advice)
    if framework.Tape.current is not None:
        framework.Tape.current = None
        raise Mistake("Your tape is still open afterwards. Use it in a `with` statement.")
    return "That is your framework's front door. Its users need never see a tape."


value_and_grad = Step(
    "value_and_grad",
    _test_value_and_grad,
    [
        "Call `loss_of(*batch)` inside `with Tape() as tape:`, and `backward` after the block.",
        "A weight that the loss never used is not in the dict. `dict.get` takes a default.",
    ],
)
