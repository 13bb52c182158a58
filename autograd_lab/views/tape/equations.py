"""Puts numbers into a formula, so that the equation is true to the digits that it shows.

Four digits are often too few: 1.00001 - 1 is not 1 - 1. So each equation is worked out as it is
written, and its operands get more digits until it holds.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from autograd_lab.analysis.trace.calculator import Calculation
from autograd_lab.analysis.trace.formulas import Formula
from autograd_lab.views.tape.values import ARRAY_DIGITS, SCALAR_DIGITS, Shown, written

_ALL_DIGITS = 17
_JUST_OVER_1 = 1 + 1e-14


class Worked(NamedTuple):
    """The formula with its numbers, and what stands between that and the result."""

    numbers: str
    sign: str = "="
    note: str = ""


def worked(formula: Formula, values: Sequence[Shown], result: Shown) -> Worked:
    """`values` are those that the formula's blanks count through."""
    numbers = _filled(formula, [x.text for x in values])
    used = [values[place] for place, _ in formula.blanks]
    if result.bound or numbers == result.text or not numbers or any(x.bound for x in used):
        return Worked(numbers)
    if formula.calculate:
        try:
            if _reads_as(formula.calculate([x.read for x in values]), result.text, result.read):
                return Worked(numbers)
            return _with_more_digits(formula, formula.calculate, values, result)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            pass  # It needs an array that is not spelled out, or is more than a calculator does.
    is_exact = not result.dtype.narrow and all(np.array_equal(x.read, x.numbers) for x in used)
    return Worked(numbers, "=" if is_exact else "≈")


def _filled(formula: Formula, texts: Sequence[str]) -> str:
    words = [
        texts[i] if is_bare or texts[i][0] != "-" else f"({texts[i]})"
        for i, is_bare in formula.blanks
    ]
    return formula.template.format(*words)


def _reads_as(value: Any, text: str, read: Any) -> bool:
    """Whether `value` rounds to the number or the array `read`, which is written as `text`."""
    if read.ndim:
        values = np.broadcast_to(value, read.shape).flat
        elements = zip(values, _elements(text), read.flat, strict=True)
        return all(_rounds_to(*element, ARRAY_DIGITS) for element in elements)
    return _rounds_to(value, text, read, SCALAR_DIGITS)


def _rounds_to(value: Any, text: str, read: Any, least_digits: int) -> bool:
    if type(read) is not np.float64:
        return bool(value == read)
    if text == "NaN":
        return bool(value != value)
    digits = least_digits if len(text) <= least_digits + 1 else max(_digits(text), least_digits)
    value, read = float(value), float(read)
    return (  # A tie, such as 0.42765, may round either way.
        float(f"{value * _JUST_OVER_1:.{digits}g}") == read
        or float(f"{value / _JUST_OVER_1:.{digits}g}") == read
    )


def _elements(text: str) -> list[str]:
    return text.replace("[", "").replace("]", "").split(", ")


def _digits(number: str) -> int:
    return len(number.partition("e")[0].replace(".", "").lstrip("-0"))


def _with_more_digits(
    formula: Formula, calculate: Calculation, values: Sequence[Shown], result: Shown
) -> Worked:
    text, goal, sign, note = result.text, result.read, "=", ""
    exact = calculate([x.numbers for x in values])
    if not _reads_as(exact, text, goal):  # No digits would help.
        exact = np.broadcast_to(exact, goal.shape)[()]
        least = ARRAY_DIGITS if goal.ndim else SCALAR_DIGITS
        text, goal = written(exact, max(least, *map(_digits, _elements(text))))
        sign, note = "≈", f"Without {result.dtype.strong}'s rounding it is {text}."
        if (np.isnan(goal) & ~np.isnan(result.read)).any():
            sign, note = "→", "The formula has no value here, so the op chooses one."
    texts, numbers = [x.text for x in values], [x.read for x in values]
    places = {place for place, _ in formula.blanks if values[place].dtype.is_float}
    is_tried = sign == "=" and not any(values[place].shape for place in places)
    for digits in range(SCALAR_DIGITS + is_tried, _ALL_DIGITS + 1):
        for place in places:
            texts[place], numbers[place] = written(values[place].numbers, digits, signed=True)
        if _reads_as(calculate(numbers), text, goal):
            break
    return Worked(_filled(formula, texts), sign, note)
