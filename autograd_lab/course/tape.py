"""The exercise of notebook 02: a backward pass over a tape of plain numbers."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from autograd_lab.base.functions import Function
from autograd_lab.course.exercise import Exercise, Mistake, Unanswered, close, filled

_MOST_CALLS = 100_000


class _Number:
    def __init__(self, value: float) -> None:
        self.value = value

    def __repr__(self) -> str:
        return f"Number({self.value})"


class _Tape:
    """The notebook's tape, with rules that note each call, so that the judge sees the walk."""

    def __init__(self) -> None:
        self.entries: list[tuple[_Number, tuple[_Number, ...], Function]] = []
        self.calls: list[tuple[int, Any]] = []  # The entry's position, and the gradient it got.

    def add(self, x: _Number, y: _Number) -> _Number:
        return self._record(x.value + y.value, (x, y), [1.0, 1.0])

    def multiply(self, x: _Number, y: _Number) -> _Number:
        return self._record(x.value * y.value, (x, y), [y.value, x.value])

    def _record(self, value: float, inputs: tuple[_Number, ...], slopes: list[float]) -> _Number:
        position, output = len(self.entries), _Number(value)

        def rule(g: float) -> tuple[float, ...]:
            self.calls.append((position, g))
            if len(self.calls) > _MOST_CALLS:
                raise Mistake(
                    "You follow each path on its own, and a tape of n ops can have 2ⁿ of them: "
                    "this one would take years. Visit each entry once, when the gradient of its "
                    "output is complete."
                )
            return tuple(g * slope for slope in slopes)

        self.entries.append((output, inputs, rule))
        return output

    def walk(self, backward: Function, loss: _Number) -> Mapping[_Number, Any]:
        gradients = filled(backward(list(self.entries), loss))
        if not isinstance(gradients, Mapping):
            raise Mistake(f"`backward` should return the dict of gradients, not `{gradients!r}`.")
        return gradients


def _try_a_chain(backward: Function) -> None:
    tape, (x, y, z) = _Tape(), map(_Number, (2.0, 3.0, 5.0))
    gradients = tape.walk(backward, tape.multiply(tape.multiply(x, y), z))
    if close([gradients.get(n) for n in (x, y, z)], [15, 10, 6]):
        return
    if not tape.calls:
        if not any(gradients.values()):
            raise Mistake("Nothing flowed. Start from the gradient of the loss for itself: 1.0.")
        if list(gradients.values()) == [1]:
            raise Unanswered("No rule has been called yet. Write the loop over the tape.")
        raise Mistake("You never call an entry's `rule`, and only that knows the op's slopes.")
    (first, seed), *later = tape.calls
    if first == 0 or (not later and close(gradients.get(z), 6)):
        raise Mistake(
            "In `(x * y) * z`, the rule of `x * y` did not run after the other one. It needs the "
            "gradient that the later op sends it, so walk the whole tape, newest entry first."
        )
    if not close(seed, 1):
        raise Mistake(f"The last op's rule got {seed}. The gradient of the loss for itself is 1.0.")
    if close([gradients.get(x), gradients.get(y)], [3, 2]):
        raise Mistake(
            "For `(x * y) * z` at 2, 3, 5 you give x a gradient of 3, not 15: you dropped the "
            "upstream gradient. Call each rule with the gradient of that entry's output."
        )
    _expect("(x * y) * z` at 2, 3, 5", [gradients.get(n) for n in (x, y, z)], [15, 10, 6])


def _try_a_diamond(backward: Function) -> None:
    tape, (x, two, three) = _Tape(), map(_Number, (1.0, 2.0, 3.0))
    h = tape.multiply(three, x)
    gradients = tape.walk(backward, tape.multiply(tape.multiply(h, three), tape.add(h, two)))
    if any(close(gradients.get(h), part) for part in (15, 9)):
        raise Mistake(
            f"A value with two uses was sent 15 and 9, and you kept only {gradients[h]:g}. That is "
            "`=` where `+=` is needed: a gradient is the sum over all of a value's uses."
        )
    _expect("(3 * x * 3) * (3 * x + 2)` at x = 1", [gradients.get(x)], [72])


def _try_a_square_with_a_dead_end(backward: Function) -> None:
    tape, x = _Tape(), _Number(3.0)
    tape.add(x, x)
    loss = tape.multiply(x, x)
    tape.add(loss, loss)
    try:
        found = tape.walk(backward, loss).get(x)
    except (KeyError, TypeError):
        found = None
    if close(found, 3):
        raise Mistake("In `x * x` one value is both inputs. It must receive both gradients.")
    if not close(found, 6):
        raise Mistake(
            "A tape can hold ops that the loss never used. Their outputs have no gradient, so "
            "skip them, or count their gradient as 0."
        )


def _try_a_tangle(backward: Function) -> None:
    """Each op uses the one before it, and one of the few before that."""
    rng, tape = np.random.default_rng(0), _Tape()
    numbers = [_Number(value) for value in (0.5, -0.5, 0.0)]
    for turn in range(80):
        op = tape.add if abs(numbers[-1].value) < 0.5 or not turn % 3 else tape.multiply
        other = numbers[-rng.integers(1, 4)]
        numbers.append(op(numbers[-1], other))
        if abs(numbers[-1].value) > 1:
            numbers.append(tape.multiply(numbers[-1], _Number(-0.9 / numbers[-1].value)))
    # Forward, one value at a time: slow, and nothing like the answer.
    wanted = []
    for start in numbers:
        slopes = {start: 1.0}
        for output, inputs, rule in tape.entries:
            pairs = zip(inputs, rule(1.0), strict=True)
            slopes.setdefault(output, sum(slopes.get(x, 0) * slope for x, slope in pairs))
        wanted.append(slopes[numbers[-1]])
    tape.calls.clear()
    gradients = tape.walk(backward, numbers[-1])
    if not close([gradients.get(x, 0) for x in numbers], wanted, atol=1e-12):
        raise Mistake(
            "Short tapes are right, but not a long one on which values are used many times. Every "
            "`Number` needs its gradient, those in the middle too, whatever its sign."
        )


def _expect(case: str, got: list[Any], wanted: list[float]) -> None:
    if not close(got, wanted):
        raise Mistake(f"For `{case} your gradients are {got}, but should be {wanted}.")


def _judge(backward: Function) -> str:
    _try_a_chain(backward)
    _try_a_diamond(backward)
    _try_a_square_with_a_dead_end(backward)
    _try_a_tangle(backward)
    return "That loop is reverse-mode differentiation. Every framework has it at its heart."


exercise = Exercise(
    _judge,
    hints=[
        "Begin with `for output, inputs, rule in reversed(tape):`. The upstream gradient of that "
        "entry is `gradients[output]`, if it has one.",
        "`rule(g)` returns one gradient for each input, so `zip(inputs, rule(g))` pairs them up.",
        "An input may have a gradient from another use already: add to `gradients.get(x, 0.0)`.",
    ],
    solution="""
        def backward(tape, loss):
            gradients = {loss: 1.0}
            for output, inputs, rule in reversed(tape):
                if output not in gradients:
                    continue  # The loss never used this op.
                for x, part in zip(inputs, rule(gradients[output])):
                    gradients[x] = gradients.get(x, 0.0) + part
            return gradients
    """,
)
