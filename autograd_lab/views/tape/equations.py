"""Puts numbers into a formula, so that the equation is true to the digits that it shows.

Four digits are often too few: 1.00001 - 1 is not 1 - 1. So each equation is worked out as it is
written, and its operands get more digits until it holds.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from autograd_lab.analysis.trace.formulas import Formula
from autograd_lab.views.tape.values import ARRAY_DIGITS, SCALAR_DIGITS, Shown, written

_ALL_DIGITS = 17
_NO_VALUE = "The formula has no value here, so the op chooses one."


class Worked(NamedTuple):
    """The formula with its numbers, and what stands between that and the result."""

    numbers: str
    sign: str = "="
    note: str = ""
    result: str = ""  # If the equation needs more of its digits than the box has.


def worked(formula: Formula, values: Sequence[Shown], result: Shown) -> Worked:
    """`values` are those that the formula's blanks count through."""
    if formula.template == "{}" and values[formula.blanks[0].place] is result:  # It hands `g` on.
        return Worked("")
    texts, reads, is_spelled = [""] * len(values), [None] * len(values), not result.bound
    for place, _ in formula.blanks:
        value = values[place]
        texts[place], reads[place] = value.text, value.read
        is_spelled = is_spelled and not value.bound
    numbers = _filled(formula, texts)
    if not is_spelled or numbers == result.text or not numbers:
        return Worked(numbers)
    if formula.calculate:
        if result.dtype.is_integer and (note := _out_of_range(formula, values, result)):
            return Worked(numbers, "→", note)
        try:
            is_suspect = result.text in texts and _is_a_sum(formula.template)
            if is_suspect and (shown := _with_its_small_term(formula, values, result)):
                return shown
            if _reads_as(formula.calculate(reads), result.text, result.read):
                return Worked(numbers)
            return _with_more_digits(formula, values, result)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            pass  # It needs an array that is not spelled out, or is more than a calculator does.
    used = [values[place] for place, _ in formula.blanks]
    is_exact = not result.dtype.narrow and all(np.array_equal(x.read, x.numbers) for x in used)
    return Worked(numbers, "=" if is_exact else "≈")


def _out_of_range(formula: Formula, values: Sequence[Shown], result: Shown) -> str:
    """A note if an integer result wrapped round. Even int64 does, so floats are the judge."""
    assert formula.calculate is not None
    try:
        exact = np.asarray(formula.calculate([np.asarray(x.numbers, float)[()] for x in values]))
    except (IndexError, TypeError, ValueError):  # It indexes or works on bits.
        return ""
    limits = np.iinfo(result.numbers.dtype)
    if exact.dtype.kind != "f" or np.all(abs(exact - result.numbers) < limits.max):
        return ""
    if not np.isfinite(exact).all():
        return _NO_VALUE
    text = written(exact, SCALAR_DIGITS)[0]
    return f"{limits.dtype} holds {limits.min} to {limits.max}, so {text} wraps round."


def _is_a_sum(template: str) -> bool:
    return template != "{}" and not template.replace("{}", "").strip(" +-")


def _with_its_small_term(formula: Formula, values: Sequence[Shown], result: Shown) -> Worked | None:
    """`1 + 0.0001 = 1` holds to four digits, but hides whether the dtype kept the small term."""
    assert formula.calculate is not None
    large = next((values[i] for i, _ in formula.blanks if values[i].text == result.text), None)
    if large is None or not (result.dtype.is_float and result.size < math.inf):
        return None
    exact = formula.calculate([x.numbers for x in values])
    if np.array_equal(exact, large.numbers):
        return None
    for digits in range(ARRAY_DIGITS if result.shape else SCALAR_DIGITS, _ALL_DIGITS + 1):
        text, goal = written(exact, digits)
        if text != written(large.numbers, digits)[0]:
            break
    longer = replace(large)
    longer.text, longer.read = written(large.numbers, digits)
    numbers = _enough_for(formula, [longer if x is large else x for x in values], text, goal)
    own = written(result.numbers, digits)[0]
    if own == text:
        return Worked(numbers, result=own)
    return Worked(numbers, "≈", _unrounded(result, text), own)


def _unrounded(result: Shown, text: str) -> str:
    return f"Without {result.dtype.strong.name}'s rounding it is {text}."


def _with_more_digits(formula: Formula, values: Sequence[Shown], result: Shown) -> Worked:
    """For operands that, as their boxes have them, do not work out to the result."""
    assert formula.calculate is not None
    text, goal, sign, note = result.text, result.read, "=", ""
    exact = formula.calculate([x.numbers for x in values])
    if not _reads_as(exact, text, goal):  # No digits would help.
        if goal.ndim:
            digits = max(ARRAY_DIGITS, *map(_digits, _elements(text)))
            text, goal = written(np.broadcast_to(exact, goal.shape), digits)
        else:
            text, goal = written(exact[()], max(SCALAR_DIGITS, _digits(text)))
        sign, note = "≈", _unrounded(result, text)
        if np.isnan(goal).sum() > np.isnan(result.read).sum():
            sign, note = "→", _NO_VALUE
    return Worked(_enough_for(formula, values, text, goal), sign, note)


def _enough_for(formula: Formula, values: Sequence[Shown], text: str, goal: Any) -> str:
    """The formula, with as many digits in its operands as it takes to work out to `goal`."""
    assert formula.calculate is not None
    texts, reads = [x.text for x in values], [x.read for x in values]
    places = [place for place, _ in formula.blanks if values[place].dtype.is_float]
    fewest = ARRAY_DIGITS if any(values[place].shape for place in places) else SCALAR_DIGITS
    for digits in range(fewest + 1, _ALL_DIGITS + 1):
        if _reads_as(formula.calculate(reads), text, goal):
            break
        for place in places:
            texts[place], reads[place] = written(values[place].numbers, digits, signed=True)
    return _filled(formula, texts)


def _filled(formula: Formula, texts: Sequence[str]) -> str:
    words = [
        texts[i] if is_bare or texts[i][0] != "-" else f"({texts[i]})"
        for i, is_bare in formula.blanks
    ]
    return formula.template.format(*words)


def _reads_as(value: Any, text: str, read: Any, least_digits: int = SCALAR_DIGITS) -> bool:
    """Whether `value` rounds to the number or the array `read`, which is written as `text`."""
    if type(read) is np.float64:
        if text == "NaN":
            return math.isnan(value)
        value, read = float(value), float(read)
        return value == read or abs(value - read) <= _slack(text, least_digits)
    if not read.ndim:
        return bool(value == read)
    elements = zip(np.broadcast_to(value, read.shape).flat, _elements(text), read.flat, strict=True)
    return all(_reads_as(*element, ARRAY_DIGITS) for element in elements)


@functools.lru_cache(maxsize=64)  # One result is compared again for each digit that is added.
def _slack(number: str, least_digits: int) -> float:
    """Half a unit of the last digit. A tie, such as 0.42765, may round either way."""
    size = abs(float(number))
    if not 0 < size < math.inf:
        return 0
    last = math.floor(math.log10(size)) + 1 - max(_digits(number), least_digits)
    return 0.5 * 10.0**last * (1 + 1e-10)


def _elements(text: str) -> list[str]:
    return text.replace("[", "").replace("]", "").split(", ")


def _digits(number: str) -> int:
    return len(number.partition("e")[0].replace(".", "").lstrip("-0"))
