"""The pictures and the exercise of notebook 16."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from autograd_lab.base.functions import Function
from autograd_lab.course.exercise import Exercise, Mistake, close, filled
from autograd_lab.course.picture import Picture, new_plot
from autograd_lab.course.timing import Timings, time_elementwise, time_product
from autograd_lab.views import palette
from autograd_lab.views.charts import stills

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Chip(NamedTuple):
    """The three limits of a machine, for one dtype."""

    launch: float  # Seconds that any call takes.
    bandwidth: float  # Bytes to or from memory in a second.
    rate: float  # Multiplications and additions in a second.

    def __repr__(self) -> str:
        return (
            f"launch {self.launch * 1e6:.0f} µs, bandwidth {self.bandwidth / 1e12:.1f} TB/s, "
            f"rate {self.rate / 1e12:.0f} TFLOP/s"
        )


# Seconds on an NVIDIA H200. docs/gpu.md says how they were measured.
_SIDE = 8192
_PRODUCT = {"float32": 21.6e-3, "float16": 1.65e-3, "bfloat16": 1.56e-3}
_STEPS = {
    "a small network": {"float32": 0.116e-3, "bfloat16": 0.100e-3},
    "a network 4,096 wide": {"float32": 44.3e-3, "bfloat16": 4.43e-3},
    "a transformer": {"float32": 20.5e-3, "bfloat16": 5.72e-3},
}
H200 = {dtype: Chip(7e-6, 4.3e12, 2 * _SIDE**3 / seconds) for dtype, seconds in _PRODUCT.items()}

_COLOURS = {"float32": palette.BLUE, "float16": palette.ORANGE, "bfloat16": palette.GREEN}
_LINES = {"float32": "-", "float16": "-", "bfloat16": "--"}  # The last two often coincide.
_TIMES = {1e-6: "1 µs", 1e-5: "10 µs", 1e-4: "0.1 ms", 1e-3: "1 ms", 1e-2: "10 ms", 1e-1: "0.1 s"}


def race_elementwise(f: Function, device: str) -> Picture:
    """Times `f(a, b, c)` on `device`."""
    timings = time_elementwise(f, device)
    figure, (_, gains) = _race(timings, timings.sizes, "elements in each vector")
    gains.axhline(2, color=palette.MUTED, linestyle=":", linewidth=1)
    gains.annotate("half the bytes", (timings.sizes[0], 2.04), **stills.FAINT)
    gains.set_ylim(top=max(gains.get_ylim()[1], 2.4))
    return Picture(figure, "Your machine's time in each dtype, against the length.")


def race_product(f: Function, device: str) -> Picture:
    """Times `f(a, b)` on `device`, and marks what the H200 took."""
    timings = time_product(f, device)
    sides = [2**i for i in range(5, _SIDE.bit_length())]
    figure, (times, gains) = _race(timings, sides, "rows and columns of each matrix")
    for dtype, seconds in _PRODUCT.items():
        size = 8 if dtype == "bfloat16" else 15  # It lies on top of float16's.
        star: dict[str, Any] = {"color": _COLOURS[dtype], "marker": "*", "markersize": size}
        times.plot(_SIDE, seconds, **star)
        gains.plot(_SIDE, _PRODUCT["float32"] / seconds, **star)
    gain = _PRODUCT["float32"] / _PRODUCT["float16"]
    for axes, height in (times, _PRODUCT["float16"]), (gains, gain):
        axes.annotate("   H200", (_SIDE, height), va="center", **stills.TEXT)
        axes.set_xlim(right=2.8 * _SIDE)  # A GPU's own lines reach the stars from the left.
    gains.set_ylim(top=max(gains.get_ylim()[1], 1.15 * gain))
    return Picture(figure, f"Your machine's times. On an H200, float16 is {gain:.0f}× as fast.")


def _race(timings: Timings, sizes: list[int], label: str) -> tuple[Figure, Sequence[Axes]]:
    figure = stills.new_figure(3.1)
    times, gains = panels = figure.subplots(1, 2)
    for dtype, seconds in timings.seconds.items():
        style = {"color": _COLOURS[dtype], "linestyle": _LINES[dtype], "marker": "."}
        times.plot(timings.sizes, seconds, label=dtype, **style)
        gains.plot(timings.sizes, timings.speedups(dtype), **style)
    stills.tidy(times, f"Time of one call on {timings.machine}").set_yscale("log")
    times.yaxis.set_major_formatter(lambda seconds, _: _TIMES.get(float(f"{seconds:.0e}"), ""))
    times.legend(frameon=False, fontsize=8.5, labelcolor=palette.INK, loc="upper left")
    stills.tidy(gains, "Speed against float32").set_ylim(bottom=0)
    gains.yaxis.set_major_formatter("{x:g}×")
    ticks = sizes[::-2]
    for axes in panels:
        axes.set_xscale("log")
        axes.set_xticks(ticks, [f"{n / 1e6:.0f} M" if n > 1e6 else f"{n:,}" for n in ticks])
        axes.minorticks_off()
        axes.set_xlabel(label, **stills.TEXT)
    return figure, panels


def show_steps() -> Picture:
    """The recorded steps, each as a share of its own time in float32."""
    figure, axes = new_plot(2.7, "Time of one training step on an H200")
    rows, steps = np.arange(len(_STEPS)), _STEPS.values()
    for dtype, shift in ("float32", -0.19), ("bfloat16", 0.19):
        shares = [step[dtype] / step["float32"] for step in steps]
        bars = axes.barh(rows + shift, shares, 0.36, color=_COLOURS[dtype])
        labels = [f"{dtype}: {1000 * step[dtype]:#.3g} ms" for step in steps]
        axes.bar_label(bars, labels, padding=4, **stills.TEXT)
    gains = {name: f"{x['float32'] / x['bfloat16']:.1f}× as fast" for name, x in _STEPS.items()}
    axes.set_yticks(rows, list(map("\n".join, gains.items())), **stills.TEXT)
    axes.set(xlim=(0, 1.3), ylim=(len(rows) - 0.5, -0.5), xticks=[])
    axes.spines["bottom"].set_visible(False)
    return Picture(figure, f"In bfloat16: {'; '.join(map(' is '.join, gains.items()))}.")


def _judge(product_seconds: Function) -> str:
    rng = np.random.default_rng(0)

    def share(shape: list[int], itemsize: int, limit: str, others: float = 0.001) -> float:
        """The answer over the right one, where the other two times are a share of `limit`'s."""
        m, k, n = shape
        needs = {"bandwidth": (m * k + k * n + m * n) * itemsize, "rate": 2 * m * k * n}
        wanted = 10 ** rng.uniform(-5, -2)
        times = dict.fromkeys(Chip._fields, wanted * others) | {limit: wanted}
        chip = Chip(times["launch"], *[needs[name] / times[name] for name in needs])
        found = filled(product_seconds(m, k, n, itemsize, chip))
        if np.ndim(found) or not close(found, found) or not 0 <= float(found) < math.inf:
            raise Mistake(f"`product_seconds` should return a time, but gave `{found!r}`.")
        return float(found) / wanted

    def sides() -> list[int]:
        return rng.integers(1000, 9000, 3).tolist()

    def is_near(shares: list[float], wanted: float) -> bool:
        return close(shares, [wanted] * len(shares), rtol=0.02)

    arithmetic = [share(sides(), itemsize, "rate") for itemsize in (1, 2, 4, 2, 4)]
    if is_near(arithmetic, 0.001):
        raise Mistake("That is the time of a quick part, but a job waits for its slowest part.")
    if is_near(arithmetic, 0.5):
        raise Mistake("Half the arithmetic is missing: each term is multiplied, and then added.")
    if not is_near(arithmetic, 1):
        raise Mistake(
            "On a chip where arithmetic is the slow part, the time is wrong. Each of the m × n "
            "results takes k multiplications and k additions, whatever the dtype."
        )
    # With one side short, the matrix that lacks it has nearly all the bytes.
    for short, matrix in enumerate(["right matrix, k × n", "result, m × n", "left matrix, m × k"]):
        shapes = [[2 if axis == short else n for axis, n in enumerate(sides())] for _ in range(3)]
        shares = [
            share(shape, size, "bandwidth") for shape, size in zip(shapes, (1, 2, 4), strict=True)
        ]
        if max(shares) < 0.1:
            raise Mistake(f"When memory is the slow part, you leave out the {matrix}.")
        if is_near([shares[0], 2 * shares[1], 4 * shares[2]], 1):
            raise Mistake("You count elements, but `bandwidth` is in bytes. Use `itemsize`.")
        if not is_near(shares, 1):
            raise Mistake(
                "On a chip where memory is the slow part, the time is wrong. Each element of the "
                "three matrices moves once, and has `itemsize` bytes."
            )
    if not is_near([share(sides(), 2, "launch") for _ in range(3)], 1):
        raise Mistake("When the work takes next to no time, a call still takes `chip.launch`.")
    if not is_near([share(sides(), 2, limit, others=0.6) for limit in Chip._fields], 1):
        raise Mistake(
            "When the three parts take about as long as each other, the time is wrong. They "
            "overlap, so do not add them up: only the slowest counts."
        )

    def gain(m: int, side: int) -> str:
        wide = product_seconds(m, side, side, 4, H200["float32"])
        return f"{float(wide / product_seconds(m, side, side, 2, H200['float16'])):.0f}×"

    return (
        f"That is the roofline model. On the H200 it says that float16 gains {gain(32, 64)} for a "
        f"layer of this course, {gain(_SIDE, _SIDE)} for a large one on a large batch, and "
        f"{gain(1, _SIDE)} for the same layer on a single row."
    )


exercise = Exercise(
    _judge,
    hints=[
        "Work out three times: `chip.launch`, the bytes over `chip.bandwidth`, and the arithmetic "
        "over `chip.rate`.",
        "The matrices have m × k, k × n and m × n elements. Each of the m × n results is a sum of "
        "k products.",
    ],
    solution="""
        def product_seconds(m, k, n, itemsize, chip):
            nbytes = (m * k + k * n + m * n) * itemsize
            flops = 2 * m * k * n
            return max(chip.launch, nbytes / chip.bandwidth, flops / chip.rate)
    """,
)
