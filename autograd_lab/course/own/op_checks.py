"""Checks a student's op against the lab's: its value and gradients, with shapes and dtypes."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

import autograd_lab as al
from autograd_lab.base.functions import Function
from autograd_lab.course.exercise import Mistake, filled
from autograd_lab.course.own.step import Framework
from autograd_lab.dtypes import Array

FLOATS = (np.float64, np.float32, np.float16)
_TOLERANCES = {8: 1e-7, 4: 1e-4, 2: 1e-2}  # By the bytes of an element.
_MOST_SHOWN = 6
_OPERATORS = ("add", "subtract", "multiply", "divide")


class Case(NamedTuple):
    """What the lab makes of `arrays` and `options`, and what it sends back for the gradient `g`."""

    arrays: Sequence[Array]
    options: Sequence[Any]
    value: Array
    g: Array
    gradients: Sequence[Array]
    advice: str  # For any wrong number.
    rule_advice: str  # For a wrong gradient.


def case(
    lab_op: Function,
    arrays: Sequence[Array],
    *options: Any,
    g: Array = None,
    advice: str = "",
    rule_advice: str = "",
) -> Case:
    arrays = list(map(np.asarray, arrays))
    value, rule = al.vjp(lambda *inputs: lab_op(*inputs, *options), *map(al.constant, arrays))
    if g is None:  # Never near 1, so that a rule cannot pass without it.
        rng = np.random.default_rng(value.size)
        g = rng.uniform(1.5, 3, value.shape) * rng.choice([-1, 1], value.shape)
    with np.errstate(all="ignore"):
        g = np.asarray(g).astype(value.dtype)
    return Case(
        arrays, options, value.numpy(), g, [x.numpy() for x in rule(g)], advice, rule_advice
    )


def agree(got: object, wanted: Array, tolerance: float | None = None) -> bool:
    """Whether `got` is numbers like `wanted`, to its dtype's precision. NaN agrees with NaN."""
    wanted = np.asarray(wanted)
    tolerance = _TOLERANCES[wanted.itemsize] if tolerance is None else tolerance
    try:
        got = np.asarray(got, np.float64)
    except (TypeError, ValueError):
        return False
    size = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
    return got.shape == wanted.shape and np.allclose(
        got, wanted.astype(np.float64), tolerance, tolerance * size, equal_nan=True
    )


def shown(value: object) -> str:
    """For a message: a few numbers themselves, and many by their shape."""
    array = np.asarray(value)
    if array.dtype.kind not in "fiub":
        return f"a {type(value).__name__}"
    if array.size > _MOST_SHOWN:
        return f"an array of shape {array.shape}"
    text = np.array2string(array.astype(float), separator=", ", formatter={"all": "{:.4g}".format})
    return " ".join(text.split())


def difference(got: object, wanted: Array) -> str:
    """Completes "... is", with the element that is furthest off if there are many."""
    got, wanted = np.asarray(got), np.asarray(wanted)
    if got.dtype == object and any(x is ... for x in got.flat):
        return "still `...`"
    if got.dtype.kind not in "fiub":
        return "not made of numbers. Compute with each Tensor's `.value`"
    if got.shape != wanted.shape:
        return f"of shape {got.shape}, and should be of shape {wanted.shape}"
    if wanted.size <= _MOST_SHOWN:
        return f"{shown(got)}, where the lab has {shown(wanted)}"
    gaps = np.nan_to_num(abs(got.astype(float) - wanted), nan=np.inf)
    gaps[(got == wanted) | (np.isnan(got) & np.isnan(wanted))] = 0
    index = tuple(map(int, np.unravel_index(gaps.argmax(), wanted.shape)))
    return f"{shown(got[index])} at {list(index)}, where the lab has {shown(wanted[index])}"


def expect(what: str, got: object, wanted: Array, advice: str = "", **how: Any) -> None:
    if not agree(got, wanted, **how):
        raise Mistake(f"{what} is {difference(got, wanted)}. {advice}".strip())


def expect_dtype(what: str, got: object, dtype: DTypeLike, advice: str = "") -> None:
    if (own := np.asarray(got).dtype) != dtype:
        advice = advice or (
            "NumPy widens an array that meets a wider one, such as one from `np.ones(shape)`, or "
            "an integer array. A Python number leaves the dtype alone."
        )
        raise Mistake(f"{what} is {own}, and should be {np.dtype(dtype)}. {advice}")


def expect_tensor(framework: Framework, name: str, result: object) -> Any:
    if not isinstance(filled(result), framework.Tensor):
        raise Mistake(f"`{name}` must return a Tensor, but gave {shown(result)}.")
    return result


def sent_back(tape: Any, output: Any, g: Array) -> dict[Any, Array]:
    """A backward pass of the checker's own, which holds each rule to its contract."""
    gradients = {output: g}
    for entry in reversed(tape.entries):
        if entry.output not in gradients:
            continue
        upstream = gradients[entry.output]
        lent = np.array(upstream)
        parts = entry.rule(lent)
        rule = f"The rule of `{entry.op}`"
        if not np.array_equal(lent, upstream, equal_nan=True):
            raise Mistake(f"{rule} changes `g` in place, and other tensors may share that array.")
        if not isinstance(parts, tuple | list | Iterator):
            raise Mistake(
                f"{rule} must return a tuple, with a gradient for each input, even if there is "
                "only one: `(gradient,)`."
            )
        if len(parts := list(parts)) != len(entry.inputs):
            raise Mistake(
                f"{rule} returns {len(parts)} gradients, but its entry lists "
                f"{len(entry.inputs)} inputs. There must be one for each."
            )
        for x, part in zip(entry.inputs, parts, strict=True):
            if not hasattr(x, "value"):
                raise Mistake(f"The `inputs` of `{entry.op}` must be Tensors, not their values.")
            if entry.op in _OPERATORS and x.value.shape != lent.shape == np.shape(part):
                raise Mistake(
                    f"`{entry.op}` needs two Tensors of one shape. Use its operator, which "
                    "broadcasts them first."
                )
            if np.shape(part) != x.value.shape or np.asarray(part).dtype.kind != "f":
                raise Mistake(
                    f"For an input of shape {x.value.shape} and an output of shape {lent.shape}, "
                    f"what the rule of `{entry.op}` sends back is {_misfit(part, x.value)}."
                )
            gradients[x] = gradients[x] + part if x in gradients else part
    return gradients


def _misfit(part: Array, value: Array) -> str:
    if np.asarray(part).dtype.kind in "iub" and np.shape(part) == value.shape:
        return "not of a float dtype"
    return difference(part, value)


def check_op(
    framework: Framework, name: str, cases: Sequence[Case], dtype_advice: str = "", **how: Any
) -> None:
    """The op may be one entry on the tape, or be made of other ops."""
    for arrays, options, value, g, wanted, advice, rule_advice in cases:
        inputs = [framework.Tensor(x.copy()) for x in arrays]
        with framework.Tape() as tape:
            output = getattr(framework, name)(*inputs, *options)
        spelled = [
            shown(x) if isinstance(x, np.ndarray) else _option(x) for x in (*arrays, *options)
        ]
        call = f"`{name}({', '.join(spelled)})`"
        expect_tensor(framework, name, output)
        expect(f"The value of {call}", output.value, value, advice, **how)
        expect_dtype(
            f"For {arrays[0].dtype}, the value of {call}", output.value, value.dtype, dtype_advice
        )
        if any(isinstance(entry.inputs, framework.Tensor) for entry in tape.entries):
            raise Mistake(f"The `inputs` of `{name}` must be a tuple: `(x,)`, with the comma.")
        is_one_op = [list(entry.inputs) for entry in tape.entries] == [inputs]
        if is_one_op and str(label := tape.entries[0].op) not in name:
            raise Mistake(f"`{name}` goes on the tape as `{label}`. Record it under its own name.")
        gradients = sent_back(tape, output, g)
        for x, array, right, which in zip(inputs, arrays, wanted, _places(inputs), strict=True):
            if not np.array_equal(x.value, array, equal_nan=True):
                raise Mistake(f"`{name}` changes its {which}, which other ops may still need.")
            if x not in gradients:
                raise Mistake(
                    f"No gradient reaches the {which} of `{name}`. Return what `record` returns, "
                    "and give it that Tensor among its `inputs`."
                )
            what = f"what {call} sends to its {which}"
            reason = _likely_cause(gradients[x], right, g, wanted) or rule_advice or advice
            expect(f"With `g` = {shown(g)}, {what}", gradients[x], right, reason, **how)
            expect_dtype(f"For {array.dtype}, {what}", gradients[x], right.dtype, dtype_advice)


def _option(value: object) -> str:
    return f"np.{value.__name__}" if isinstance(value, type) else str(value)


def _places(inputs: Sequence[object]) -> list[str]:
    return ["input"] if len(inputs) == 1 else ["first input", "second input"]


def _likely_cause(got: Array, right: Array, g: Array, every: Sequence[Array]) -> str:
    if agree(-got, right):
        return "The sign is wrong."
    if any(agree(got, other) for other in every):
        return "That is the other input's gradient."
    if g.shape in ((), right.shape) and agree(got * g, right):
        return "That is the op's own slope. Multiply it by the upstream gradient `g`."
    return ""
