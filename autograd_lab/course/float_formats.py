"""Notebook 09: what each float format can hold, and how to add up in a narrow one."""

import math
from collections.abc import Mapping

import numpy as np

import autograd_lab as al
from autograd_lab.base.functions import Function
from autograd_lab.course.exercise import Exercise, Mistake, Unanswered, filled, ops_of
from autograd_lab.course.picture import Picture, new_plot
from autograd_lab.precision import Format
from autograd_lab.transforms.op_callback import OpEvent
from autograd_lab.views import palette
from autograd_lab.views.charts import stills

_LINE_END = 16
_MOST_BITS = 12


def show_number_lines(*formats: Format) -> Picture:
    """A tick for every number from 0 to 16 that each format has."""
    title = f"Every number that the format has, from 0 to {_LINE_END}"
    figure, axes = new_plot(0.9 + 0.5 * len(formats), title)
    names, notes = [], []
    for row, format in enumerate(formats):
        values = _all_values(format)
        subnormal = values < format.smallest_normal
        axes.axhline(row, color=palette.LINE, linewidth=0.8, zorder=0)
        for chosen, colour in (subnormal, palette.ORANGE), (~subnormal, palette.BLUE):
            axes.vlines(values[chosen], row - 0.28, row + 0.28, color=colour, linewidth=1.1)
        names.append(f"{format.exponent_bits} exponent, {format.mantissa_bits} mantissa")
        notes.append(f"{format.smallest_subnormal:.2g} to {format.max:g}")
    axes.set_yticks(range(len(formats)), names, **stills.TEXT)
    axes.set_xticks([0, 1, 2, 4, 8, _LINE_END])
    axes.set(xlim=(-0.15, _LINE_END + 0.15), ylim=(len(formats) - 0.5, -0.5))
    stills.notes_beside(axes, range(len(formats)), notes)
    return Picture(figure, "; ".join(map(": ".join, zip(names, notes, strict=True))))


def _all_values(format: Format) -> np.ndarray:
    if format.bits > _MOST_BITS:
        raise ValueError(
            f"{format.name} has too many numbers to draw. Use {_MOST_BITS} bits or fewer."
        )
    values = [0.0]
    while values[-1] < format.max:
        values.append(values[-1] + float(format.spacing(values[-1])))
    return np.array(values)


def show_rounding_errors(formats: Mapping[str, Format]) -> Picture:
    """The worst relative error with which each format stores a number, against its size."""
    figure, axes = new_plot(3.2, "The worst error in storing a number of this size")
    sizes = np.logspace(-10, 8, 4000)
    for (name, format), colour in zip(formats.items(), stills.SERIES, strict=False):
        errors = np.minimum(format.spacing(sizes) / 2 / sizes, 1)
        errors[sizes > format.max] = 1
        axes.loglog(sizes, errors, color=colour, label=name, linewidth=1.3)
    axes.set_yticks([1e-4, 1e-3, 1e-2, 0.1, 1], ["0.01%", "0.1%", "1%", "10%", "all is lost"])
    axes.set(xlim=(sizes[0], sizes[-1]), ylim=(1e-4, 1.5))
    axes.minorticks_off()
    figure.legend(loc="outside lower center", ncols=len(formats), frameon=False, fontsize=8.5)
    said = [f"{name} {format.eps / 2:.2%}" for name, format in formats.items()]
    return Picture(figure, f"The worst error inside each range: {', '.join(said)}.")


_WIDE_ACCUMULATORS = {"sum", "mean", "cumsum", "matmul", "add_n", "einsum", "dot", "scatter_add"}


def _one_by_one(values: al.Tensor) -> al.Tensor:
    total = values[0]
    for value in values[1:]:
        total = total + value
    return total


def _judge(add_up: Function) -> str:
    total = _total(add_up, np.ones(10_000))
    values = np.random.default_rng(0).uniform(0, 1, 3001).astype(np.float16)
    few_values = al.constant(values[:99])
    is_alike = add_up(few_values) == _one_by_one(few_values)
    if total == 2048 and is_alike and ops_of(add_up, few_values) == ops_of(_one_by_one, few_values):
        raise Unanswered("It still stops at 2048. Change `add_up`, then run this cell again.")
    for count in 1, 7, 12, *range(2, 40):
        if (few := _total(add_up, np.arange(1, count + 1))) != (right := sum(range(count + 1))):
            fault = "left out: what happens to an odd one?" if few < right else "counted twice."
            raise Mistake(
                f"The numbers 1 to {count} add up to {right}, but you get {few:g}. No rounding is "
                f"involved, so some are {fault}"
            )
    if total != 10_000:
        raise Mistake(
            f"Ten thousand ones give {total:g}. Somewhere a small number still meets a much larger "
            "total, where float16's gap is 4 or 8. Add only numbers of about the same size."
        )
    if (signed := _total(add_up, np.array([5, -3, 0, -8, 2]))) != -4:
        raise Mistake(f"5, -3, 0, -8 and 2 add up to -4, but you get {signed:g}.")
    total, exact = _total(add_up, values), math.fsum(values)
    if not abs(total - exact) <= 3:  # Three of float16's gaps at this size.
        raise Mistake(
            f"The ones are right, but 3,001 random numbers give {total:g} in place of {exact:.0f}. "
            "Does a long run of them still go into one total?"
        )
    return (
        "Exactly 10,000, with nothing wider than float16. The order of a sum changes its result: "
        "that is also why two processors rarely agree on the last digits of a training run."
    )


def _total(add_up: Function, values: np.ndarray) -> float:
    """The student's sum, once it is clear that float16 additions made it."""
    tensor = al.constant(values, "float16")
    ops: set[tuple[str, str]] = set()

    def note(event: OpEvent) -> None:
        ops.update((event.op, x.dtype.name) for x in event.outputs)

    with al.op_callback(note):
        total = filled(add_up(tensor))
    if shortcuts := {op for op, _ in ops} & _WIDE_ACCUMULATORS:
        raise Mistake(
            f"`{min(shortcuts)}` adds up in float32 behind the scenes. Use only `+`, `-`."
        )
    if wide := {dtype for _, dtype in ops} & {"float32", "float64"}:
        raise Mistake(f"That works in {min(wide)}. The challenge is to stay in float16.")
    if len(values) > 1 and ("add", "float16") not in ops:
        raise Mistake("No float16 Tensors were added. Use `+`, and not `.numpy()` or `.item()`.")
    if not isinstance(total, al.Tensor) or total.size != 1:
        raise Mistake("Return the total as one float16 number.")
    return float(total.item())


exercise = Exercise(
    _judge,
    hints=[
        "1024 + 1024 is exact, and so is 2048 + 2048. Trouble comes only when a small number is "
        "added to a large one.",
        "Add up the first half, add up the second half, and add the two results. How would you add "
        "up each half?",
        "Another way is Kahan's: after each addition, work out what was lost, "
        "`(new_total - total) - value`, and take that off the next value.",
    ],
    solution="""
        def add_up(values):
            if len(values) == 1:
                return values[0]
            half = len(values) // 2
            return add_up(values[:half]) + add_up(values[half:])
    """,
)
