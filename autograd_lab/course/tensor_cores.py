"""The pictures and the exercise of notebook 19."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from autograd_lab.base.functions import Function
from autograd_lab.base.location import located
from autograd_lab.course import records
from autograd_lab.course.exercise import Exercise, Mistake, close, filled
from autograd_lab.course.picture import Picture, new_plot
from autograd_lab.engine import Operand, as_tensor
from autograd_lab.precision import tensor_core_matmul
from autograd_lab.precision.chips import CHIPS
from autograd_lab.views import palette
from autograd_lab.views.charts import stills

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FLOAT16, _FLOAT8 = CHIPS["hopper"]["float16"], CHIPS["hopper"]["float8"]
_E4M3 = "float8_e4m3fn"


def exponent(x: Any) -> Any:
    """The e with 2**e <= |x| < 2**(e + 1), for each element. For 0 it is lower than any other."""
    return np.where(np.asarray(x) == 0, -500.0, np.frexp(x)[1] - 1.0)[()]


def recorded(name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`a`, `b` and the H200's `a @ b`."""
    a, b, _, on_h200 = records.products()[name]
    return a.numpy(), b.numpy(), on_h200


def added_in_float32(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a @ b`, one term after another, with each sum rounded to the nearest float32."""
    return np.cumsum(a.astype(np.float32)[:, :, None] * b.astype(np.float32), axis=1)[:, -1]


def _cut(x: Any, last_bit: float, to_whole: Function = np.trunc) -> Any:
    return to_whole(x / 2.0**last_bit) * 2.0**last_bit


def show_block(a: Sequence[float], b: Sequence[float]) -> Picture:
    """The bits of one block of float16 products, as a Hopper tensor core lines them up."""
    x, y = (_in_float64(z, "float16") for z in (a, b))
    if x.ndim != 1 or x.shape != y.shape or not 0 < len(x) <= _FLOAT16.block:
        raise located(ValueError, f"Give two lists of equal length, from 1 to {_FLOAT16.block}.")
    terms = x * y
    if not (np.isfinite(terms).all() and terms.any()):
        raise located(ValueError, "Give numbers that float16 can hold, with some product not 0.")
    exponents = np.maximum(exponent(x), -14) + np.maximum(exponent(y), -14)
    largest = int(exponents[terms != 0].max())
    last_bit = largest - _FLOAT16.aligned_bits
    total = _cut(terms, last_bit).sum()
    sum_last_bit = max(int(exponent(total)) - _FLOAT16.sum_bits, last_bit)
    rows = [(f"{p:.5g} × {q:.5g}", p * q, last_bit) for p, q in zip(x, y, strict=True)]
    rows.append(("sum of the kept bits", total, sum_last_bit))

    figure, axes = new_plot(
        1.3 + 0.27 * len(rows), "One block, with a column for each power of two"
    )
    spans = [_draw_bits(axes, row, *rows[row][1:]) for row in range(len(rows))]
    left, right = max(largest, *(max(s) for s in spans if s)), min(min(s) for s in spans if s)
    right = min(right, last_bit - 8)
    axes.set(xlim=(left + 1, right - 1), ylim=(len(rows) - 0.4, -1.6))
    axes.set_yticks(range(len(rows)), [f"{label}   {'+−'[int(v < 0)]}" for label, v, _ in rows])
    ticks = range(largest, right - 1, -5)
    axes.set_xticks(ticks, [f"$2^{{{power}}}$" for power in ticks])
    axes.axhline(len(rows) - 1.5, color=palette.MUTED, linewidth=0.8)
    axes.axvline(last_bit - 0.5, color=palette.INK, linewidth=1.2)
    kept = f"kept: down to {_FLOAT16.aligned_bits} places below the largest exponent"
    axes.text(last_bit, -1, kept, ha="right", va="center", **stills.TEXT).set_color(palette.BLUE)
    axes.text(last_bit - 1, -1, "cut off", va="center", **stills.TEXT).set_color(palette.RED)
    losing = np.count_nonzero(_cut(terms, last_bit) != terms)
    return Picture(
        figure,
        f"{losing} of the {len(terms)} products lose bits. The core gives "
        f"{_cut(total, sum_last_bit):.9g}, and the exact sum is {terms.sum():.9g}.",
    )


def _draw_bits(axes: Axes, row: int, value: float, last_bit: int) -> list[int]:
    """Draws a magnitude from its first 1 to its last, and returns the powers of those places."""
    numerator, denominator = float(abs(value)).as_integer_ratio()
    digits = f"{numerator:b}".rstrip("0")
    powers = [numerator.bit_length() - denominator.bit_length() - i for i in range(len(digits))]
    for power, digit in zip(powers, digits, strict=True):
        hue = palette.BLUE if power >= last_bit else palette.RED
        axes.bar(power, 0.8, 0.9, row - 0.4, color=palette.tint(hue, 0.5 if digit == "1" else 0.15))
        axes.text(power, row, digit, ha="center", va="center", **stills.TEXT)
    return powers


def _in_float64(x: Operand, dtype: str) -> np.ndarray:
    return as_tensor(np.asarray(x, np.float64)).astype(dtype).numpy().astype(np.float64)


def _error(a: np.ndarray, b: np.ndarray, found: Operand) -> float:
    exact = a.astype(np.float64) @ b.astype(np.float64)
    return float(np.mean(abs(np.asarray(found) - exact) / exact))


def show_drift() -> Picture:
    """The error of a sum of positive products against its length, beside the H200's records."""
    lengths, rng = [2**power for power in range(5, 14)], np.random.default_rng(0)
    left, right = (abs(rng.standard_normal(shape)) for shape in [(8, 2**13), (2**13, 8)])
    lines = {
        "float8 core, fast accumulation": (_E4M3, f"{_E4M3}_fast", palette.RED),
        "float8 core": (_E4M3, _E4M3, palette.ORANGE),
        "float16 core": ("float16", "float16", palette.BLUE),
        "float16 operands, added in float32": ("float16", None, palette.GREEN),
    }
    figure, axes = new_plot(3.6, "Mean relative error of adding positive products")
    at_the_end = {}
    for label, (dtype, record, colour) in lines.items():
        a, b = (as_tensor(z).astype(dtype).numpy() for z in (left, right))
        errors, fast = [], "fast" in label
        for x, y in [(a[:, :k], b[:k]) for k in lengths]:
            found = tensor_core_matmul(x, y, "hopper", fast) if record else added_in_float32(x, y)
            errors.append(_error(x, y, found))
        axes.loglog(lengths, errors, color=colour, marker=".")
        axes.text(lengths[-1] * 1.15, errors[-1], label, va="center", **stills.TEXT)
        at_the_end[label] = errors[-1]
        if record:
            a, b, on_h200 = recorded(f"{record}.positive")
            axes.plot(len(b), _error(a, b, on_h200), "*", color=colour, markersize=12)
    axes.plot([], [], "*", color=palette.MUTED, markersize=12, label="recorded on an H200")
    axes.legend(loc="upper left", frameon=False, fontsize=stills.TEXT["fontsize"])
    axes.set_xticks(lengths, [f"{k:,}" for k in lengths])
    axes.minorticks_off()
    axes.set_xlabel("terms in the sum", **stills.TEXT)
    listed = "; ".join(f"{label}: {error:.0e}" for label, error in at_the_end.items())
    return Picture(figure, f"The errors at {lengths[-1]:,} terms. {listed}.")


def _add_block(total: float, a: np.ndarray, b: np.ndarray, *slips: str) -> float:
    """The right answer, or what a student gets who makes those `slips`."""
    to_whole: Function = (
        np.floor if "floor" in slips else np.round if "round" in slips else np.trunc
    )
    exponents = exponent(a * b) if "product" in slips else exponent(a) + exponent(b)
    largest = exponent(a).max() + exponent(b).max() if "apart" in slips else exponents.max()
    largest = largest if "largest" in slips else max(largest, exponent(total))
    last_bit = largest - _FLOAT8.aligned_bits
    terms = a * b if "terms" in slips else _cut(a * b, last_bit, to_whole)
    total = terms.sum() + (total if "total" in slips else _cut(total, last_bit, to_whole))
    return total if "sum" in slips else _cut(total, exponent(total) - _FLOAT8.sum_bits, to_whole)


_SLIPS = {
    "floor": "You cut downward, so a negative number grows in size. Cut toward zero.",
    "round": "You round to nearest. The core only drops bits: cut toward zero.",
    "product": "You take the exponent of each finished product. The core adds the exponents of its "
    "two factors: for 1.5 × 1.5 that gives 0, not 1.",
    "apart": "You add the largest exponent of `a` to the largest of `b`, but those may belong to "
    "different products. Add the exponents of each pair first, and then take the largest.",
    "largest": "The running total may have the largest exponent. Let it take part.",
    "terms": "Cut each product before you add them.",
    "total": "The running total is lined up and cut like any product.",
    "sum": "The sum is cut too, to 13 places below its own exponent.",
}


def _judge(add_block: Function) -> str:
    def answer(total: float, a: np.ndarray, b: np.ndarray) -> float:
        found = filled(add_block(total, a.copy(), b.copy()))
        if np.ndim(found) or not close(found, found):
            raise Mistake(f"`add_block` should return one number, but gave `{found!r}`.")
        return float(found)

    rng, cases = np.random.default_rng(0), []
    for size in [0, 0.01, 1, 30, 3000] * 12:
        shape = 2, _FLOAT8.block  # No subnormals: the exercise does not speak of them.
        a, b = _in_float64(rng.choice([-1, 1], shape) * 2 ** rng.uniform(-6, 3, shape), _E4M3)
        total = size * rng.standard_normal()
        cases.append((float(_cut(total, exponent(total) - _FLOAT8.sum_bits)), a, b))
    found, wanted = [answer(*case) for case in cases], [_add_block(*case) for case in cases]
    if found != wanted:
        for slips in [*itertools.combinations(_SLIPS, 1), *itertools.combinations(_SLIPS, 2)]:
            if all(x == _add_block(*case, *slips) for x, case in zip(found, cases, strict=True)):
                raise Mistake(" ".join(_SLIPS[slip] for slip in slips))
        total, ours, yours = next(
            (case[0], x, y) for case, x, y in zip(cases, wanted, found, strict=True) if x != y
        )
        raise Mistake(
            f"For one block with a running total of {total!r}, the core gives {float(ours)!r} and "
            f"you give {yours!r}. Go through the three steps again. Check which exponent each "
            "starts from, and that its last bit is worth `2.0 ** (exponent - 13)`."
        )

    a, b, on_h200 = (z.astype(np.float64) for z in recorded(f"{_E4M3}_fast.positive"))
    totals, blocks = [0.0] * len(a), len(b) // _FLOAT8.block
    for rows, column in zip(np.split(a, blocks, 1), np.split(b[:, 0], blocks), strict=True):
        totals = [answer(total, row, column) for total, row in zip(totals, rows, strict=True)]
    if totals != on_h200[:, 0].tolist():
        raise Mistake("Single blocks are right, but not the H200's record, which has some zeros.")
    return (
        f"Called {blocks} times over, your function gives a column of a product that an H200 "
        f"computed: all {len(a)} numbers, in every bit."
    )


exercise = Exercise(
    _judge,
    hints=[
        "To cut `x`, count how many whole times `2.0 ** last_bit` goes into it, with `np.trunc`, "
        "and multiply back.",
        "The products' exponents are `exponent(a) + exponent(b)`. Take the largest of those and "
        "`exponent(total)`. Then `last_bit` is 13 less.",
    ],
    solution="""
        def cut(x, last_bit):
            return np.trunc(x / 2.0**last_bit) * 2.0**last_bit


        def add_block(total, a, b):
            exponent = lesson.exponent
            largest = max((exponent(a) + exponent(b)).max(), exponent(total))
            total = cut(a * b, largest - 13).sum() + cut(total, largest - 13)
            return cut(total, exponent(total) - 13)
    """,
)
