"""The pictures and the exercise of notebook 16."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from autograd_lab.base.functions import Function
from autograd_lab.course.exercise import Exercise, Mistake, close, filled
from autograd_lab.course.picture import Picture, new_plot
from autograd_lab.course.timing import Timings, recorded, time_elementwise, time_product
from autograd_lab.views import palette
from autograd_lab.views.charts import stills

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLOURS = {"float32": palette.BLUE, "float16": palette.ORANGE, "bfloat16": palette.GREEN}
_LINES = {"float32": "-", "float16": "-", "bfloat16": "--"}  # The last two often coincide.
_TIMES = {1e-6: "1 µs", 1e-5: "10 µs", 1e-4: "0.1 ms", 1e-3: "1 ms", 1e-2: "10 ms", 1e-1: "0.1 s"}
_STEPS = ["a small network", "a network 4,096 wide", "a transformer"]


def race_elementwise(f: Function, device: str) -> Picture:
    """Times `f(a, b, c)` on `device`, and draws that beside the recorded GPU."""
    return _race(time_elementwise(f, device), recorded("elementwise"), "elements in each vector")


def race_product(f: Function, device: str) -> Picture:
    """Times `f(a, b)` on `device`, and draws that beside the recorded GPU."""
    return _race(time_product(f, device), recorded("product"), "rows and columns of each matrix")


def _race(here: Timings, there: Timings, size_label: str) -> Picture:
    figure = stills.new_figure(4.6)
    panels = figure.subplots(2, 2, sharex="col", sharey="row", height_ratios=[3, 2])
    titles = f"Measured just now: {here.machine}", f"Recorded: {there.machine}"
    for timings, title, (above, below) in zip((here, there), titles, panels.T, strict=True):
        for dtype, seconds in timings.seconds.items():
            style = {"color": _COLOURS[dtype], "linestyle": _LINES[dtype], "marker": "."}
            above.plot(timings.sizes, seconds, label=dtype, **style)
            below.plot(timings.sizes, timings.speedups(dtype), **style)
        _time_axis(stills.tidy(above, title))
        _size_axis(stills.tidy(below), timings.sizes, size_label)
        below.set_title(_at_the_largest(timings), loc="right", **stills.TEXT)
    panels[0, 0].legend(frameon=False, fontsize=8.5, labelcolor=palette.INK)
    panels[1, 0].set_ylabel("speed against float32", **stills.TEXT)
    panels[1, 0].set_ylim(bottom=0)
    panels[1, 0].yaxis.set_major_formatter("{x:g}×")
    # Only the recorded figures are the same on every machine.
    return Picture(figure, f"Your timings, beside an {there.machine}'s. {_at_the_largest(there)}")


def _at_the_largest(timings: Timings) -> str:
    gains = [f"{dtype} {timings.speedups(dtype)[-1]:.1f}×" for dtype in ("float16", "bfloat16")]
    return f"At the largest size: {', '.join(gains)}"


def _time_axis(axes: Axes) -> None:
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter(lambda seconds, _: _TIMES.get(float(f"{seconds:.0e}"), ""))
    axes.minorticks_off()
    if axes.get_subplotspec().is_first_col():  # type: ignore[union-attr]
        axes.set_ylabel("time of one call", **stills.TEXT)


def _size_axis(axes: Axes, sizes: list[int], label: str) -> None:
    axes.set_xscale("log")
    ticks = sizes[:: -2 if len(sizes) > 6 else -1]
    axes.set_xticks(ticks, [f"{n / 1e6:.0f} M" if n > 1e6 else f"{n:,}" for n in ticks])
    axes.minorticks_off()
    axes.set_xlabel(label, **stills.TEXT)


def show_steps() -> Picture:
    """The recorded steps of `benchmarks/gpu.py`, each as a share of its own time in float32."""
    timings = recorded("steps")
    figure, axes = new_plot(2.7, f"One training step on the {timings.machine}")
    rows, wide = np.arange(len(_STEPS)), np.array(timings.seconds["float32"])
    for dtype, shift in ("float32", -0.19), ("bfloat16", 0.19):
        seconds = np.array(timings.seconds[dtype])
        bars = axes.barh(rows + shift, seconds / wide, 0.36, color=_COLOURS[dtype])
        axes.bar_label(
            bars, [f"{dtype}: {1000 * s:.3g} ms" for s in seconds], padding=4, **stills.TEXT
        )
    gains = [f"{gain:.1f}× as fast" for gain in timings.speedups("bfloat16")]
    axes.set_yticks(rows, list(map("{}\n{}".format, _STEPS, gains)), **stills.TEXT)
    axes.set(xlim=(0, 1.3), ylim=(len(rows) - 0.5, -0.5), xticks=[])
    axes.spines["bottom"].set_visible(False)
    return Picture(figure, f"In bfloat16: {'; '.join(map('{} {}'.format, _STEPS, gains))}.")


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


def recorded_chip(dtype: str) -> Chip:
    """The recorded GPU's limits, from the ends of its curves."""
    elementwise, product = recorded("elementwise"), recorded("product")
    bandwidth = 4 * 4 * elementwise.sizes[-1] / elementwise.seconds["float32"][-1]
    seconds = product.seconds[dtype]
    return Chip(seconds[0], bandwidth, 2 * product.sizes[-1] ** 3 / seconds[-1])


def show_prediction(product_seconds: Function) -> Picture:
    """The recorded products as dots and, once the exercise is solved, its formula as lines."""
    timings, is_solved = recorded("product"), bool(exercise.check(product_seconds))
    figure, axes = new_plot(3.3, f"Square products on the {timings.machine}")
    sides = np.geomspace(timings.sizes[0], timings.sizes[-1], 60).round().astype(int).tolist()
    for dtype, itemsize in ("float32", 4), ("float16", 2):
        colour, chip = _COLOURS[dtype], recorded_chip(dtype)
        axes.plot(timings.sizes, timings.seconds[dtype], "o", color=colour, label=dtype)
        if is_solved:
            seconds = [float(product_seconds(n, n, n, itemsize, chip)) for n in sides]
            axes.plot(sides, seconds, color=colour, label=f"your formula for {dtype}")
    _time_axis(axes)
    _size_axis(axes, timings.sizes, "rows and columns of each matrix")
    axes.legend(frameon=False, fontsize=8.5, labelcolor=palette.INK)
    ending = "with your formula through them" if is_solved else "waiting for your formula"
    return Picture(figure, f"The recorded times, {ending}.")


def _judge(product_seconds: Function) -> str:
    rng = np.random.default_rng(0)

    def share(shape: list[int], itemsize: int, limit: str) -> float:
        """The answer over the right one, on a chip where only `limit` matters."""
        m, k, n = shape
        needs = {"bandwidth": (m * k + k * n + m * n) * itemsize, "rate": 2 * m * k * n}
        wanted = 10 ** rng.uniform(-5, -2)
        times = dict.fromkeys(Chip._fields, wanted / 1000) | {limit: wanted}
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
    return "That is the roofline model. Whichever limit is slowest decides what 16 bits can gain."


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
