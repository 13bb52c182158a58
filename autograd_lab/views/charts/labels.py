"""How the charts spell numbers."""

import functools
import math

import numpy as np

from autograd_lab.analysis.wording import number

_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")

SHARES = ["0%", "<1%", *[f"{percent}%" for percent in range(1, 100)], ">99%", "100%"]


def share_index(part: np.ndarray | int, whole: np.ndarray | int) -> np.ndarray:
    """Places in `SHARES`. A share never reads as none or all unless it is."""
    percent = 100 * np.minimum(part / np.maximum(whole, 1), 1)
    rounded = np.where(percent < 1, 0, np.where(percent > 99, 100, np.rint(percent)))
    return rounded.astype(int) + (percent > 0) + (percent == 100)


def rough(value: float) -> str:
    """Two digits: 420, 0.0011 or 3.1e-8."""
    return number(float(f"{value:.2g}"), 2)


def power_of_two(exponent: float) -> str:
    return "2" + str(round(exponent)).translate(_RAISED) if round(exponent) else "1"


def power_of_ten(exponent: float) -> str:
    return "10" + str(round(exponent)).translate(_RAISED) if round(exponent) else "1"


@functools.lru_cache(256)
def scale_label(scale: float) -> str:
    exponent = math.log2(scale)
    return power_of_two(exponent) if exponent.is_integer() and scale > 8 else number(scale, 6)


def counted(count: int, word: str, words: str = "") -> str:
    return f"{count:,} {word if count == 1 else words or word + 's'}"
