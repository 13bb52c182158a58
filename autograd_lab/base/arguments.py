"""Checks on a user's argument. Each takes its name and value, and returns the plain value."""

import math
import numbers
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from autograd_lab.base.location import located

T = TypeVar("T")


def number_that(name: str, value: Any, allows: Callable[[float], bool], wanted: str) -> float:
    """A number, or a tensor of one, that `allows` accepts. `wanted` words the error."""
    plain = value.item() if getattr(value, "shape", None) == () else value
    if isinstance(plain, numbers.Real) and not isinstance(plain, bool):
        result = math.inf if isinstance(plain, int) and abs(plain) > 1e308 else float(plain)
        if allows(result):
            return result
    raise _refusal(name, value, wanted)


def number(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> float:
    limits = f" from {low} to {high}" if high < math.inf else f", {low} or more"
    wanted = "a finite number" + (limits if low > -math.inf else "")
    return number_that(name, value, lambda x: math.isfinite(x) and low <= x <= high, wanted)


def non_negative(name: str, value: object) -> float:
    return number(name, value, low=0)


def positive(name: str, value: object) -> float:
    return number_that(name, value, lambda x: 0 < x < math.inf, "a finite number above 0")


def fraction(name: str, value: object) -> float:
    return number_that(name, value, lambda x: 0 <= x < 1, "at least 0 and below 1")


def whole_number(name: str, value: Any, least: int = 0, most: int = 2**63) -> int:
    wanted = f"a whole number, {least} " + ("or more" if most == 2**63 else f"to {most}")
    number_that(name, value, lambda x: least <= x <= most and x % 1 == 0, wanted)
    return int(value)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise _refusal(name, value, "True or False")
    return bool(value)


def one_of(name: str, value: T, *choices: object) -> T:
    if getattr(value, "shape", ()) or value not in choices:  # An array has no truth value.
        *others, last = (f'"{c}"' if isinstance(c, str) else repr(c) for c in choices)
        raise _refusal(name, value, f"{', '.join(others)} or {last}")
    return value


def under_either_name(**names: T | None) -> T:
    """The value of a required argument that has two names: ours, and Keras's."""
    given = [value for value in names.values() if value is not None]
    if len(given) != 1:
        ours, other = names
        raise located(TypeError, f"Give `{ours}` once, under that name or as `{other}`.")
    return given[0]


def _refusal(name: str, value: object, wanted: str) -> ValueError:
    return located(ValueError, f"`{name}` must be {wanted}, but got: {value!r:.200}")
