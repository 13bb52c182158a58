"""The pictures and the exercise of notebook 06."""

import dataclasses
import html
import inspect
import math
from collections.abc import Mapping, Sized

import numpy as np

import autograd_lab as al
from autograd_lab.base.functions import Function
from autograd_lab.course.exercise import Exercise, Mistake, Unanswered, close, filled
from autograd_lab.course.grids import blank_page, write
from autograd_lab.course.picture import Picture
from autograd_lab.engine import LEVEL
from autograd_lab.program.record import Program
from autograd_lab.transforms.staging.jit import Jitted
from autograd_lab.views import palette


@dataclasses.dataclass(frozen=True, repr=False)
class Listing:
    """Native code in a box that scrolls. It differs by processor, so only its title is checked."""

    title: str
    text: str | None
    machine: str = "this processor"

    def __repr__(self) -> str:
        return f"{self.title}, for {self.machine}"

    def _repr_html_(self) -> str:
        text = self.text or "This needs llvmlite, which is not installed here."
        return (
            f"<b>{html.escape(repr(self))}</b>"
            '<pre style="max-height: 320px; overflow: auto; white-space: pre; padding: 6px 14px; '
            f'border-left: 4px solid {palette.LINE}">{html.escape(text)}</pre>'
        )


def without_helpers(cuda: str) -> str:
    """From the first kernel on. What stands before it is the same in every program."""
    return cuda[cuda.index('extern "C"') :]


_PER_LINE = 9


def show_graphs(graphs: Mapping[str, Program]) -> Picture:
    """Each graph's ops as boxes in the order in which they run. A scan's body is drawn once."""
    boxes = {name: _boxes(graph) for name, graph in graphs.items()}
    height = sum(_height(ops) for ops in boxes.values())
    figure, axes = blank_page(_PER_LINE + 0.2, height, 0.62)
    axes.set_aspect("auto")
    top = 0.0
    for name, ops in boxes.items():
        write(axes, 0.1, top + 0.2, f"{name}: {len(ops)} ops", ha="left", fontweight="bold")
        for place, (op, repeats) in enumerate(ops):
            line, column = divmod(place, _PER_LINE)
            x, y = 0.6 + column, top + 0.7 + 0.55 * line
            colour = palette.ORANGE if repeats else palette.VALUE
            box = {"boxstyle": "round", "facecolor": palette.tint(colour, 0.2), "edgecolor": colour}
            write(axes, x, y, f"{op:^8}", fontsize=8, family="monospace", bbox=box)
            if column:
                write(axes, x - 0.5, y, "→", color=palette.MUTED, fontsize=7)
            if repeats and place + 1 == len(ops):
                write(axes, x + 0.55, y, f"↺ {repeats:,} times, inside one scan", ha="left")
        top += _height(ops)
    return Picture(figure, "; ".join(f"{name}: {len(ops)} ops" for name, ops in boxes.items()))


def _height(ops: Sized) -> float:
    return 0.7 + 0.55 * math.ceil(len(ops) / _PER_LINE)


def _boxes(graph: Program, repeats: int = 0) -> list[tuple[str, int]]:
    """Each op's name, and the length of the scan that it is in, or 0."""
    found = []
    for node in graph.nodes:
        if node.op.name == "scan":
            found += _boxes(node.params["body"], node.params["length"])
        else:
            found.append((node.op.name, repeats))
    return found


_STEPS = 12


def _running_jit() -> Jitted | None:
    """The jitted function that is being traced, found on the call stack."""
    owners = (frame.frame.f_locals.get("self") for frame in inspect.stack(0))
    return next((owner for owner in owners if isinstance(owner, Jitted)), None)


def _descend(w: np.ndarray, rates: list[float]) -> np.ndarray:
    for rate in rates:
        w = w - rate * w**3
    return w


def _judge(train: Function) -> str:
    start = np.array([1.0, -1.2, 0.7], np.float32)
    rates = np.random.default_rng(0).uniform(0.05, 0.6, _STEPS).tolist()
    traces: dict[object, Jitted | None] = {}  # By the level on which each ran.

    def loss(w: al.Tensor) -> al.Tensor:
        staging = [level for level in LEVEL.value.chain() if level.staged]
        traces[staging[-1] if staging else None] = _running_jit()
        return (w * w * w * w).sum() / 4

    found = filled(train(loss, al.constant(start), list(rates)))
    if any(close(found, _descend(start, [rate] * _STEPS)) for rate in rates):
        raise Mistake("Every step used the same rate. Each must use its own, from `rates`.")
    if not close(found, _descend(start, rates)):
        raise Mistake(
            "The weights come out wrong. Take one step of gradient descent for each rate, in order."
        )
    if None in traces or not traces:
        raise Mistake("The weights are right, but the steps ran outside `jit`. Keep them compiled.")
    functions = set(traces.values())
    if len(functions) == _STEPS and all(
        x and len(inspect.signature(x).parameters) == 1 for x in functions
    ):
        raise Unanswered(
            f"{_STEPS} steps still take {_STEPS} traces, since each jits a new function of `w`."
        )
    if len(functions) > 1:
        raise Mistake(
            f"{_STEPS} steps took {len(traces)} traces. Each call of `al.jit` makes a new "
            "function, which remembers no trace."
        )
    if len(traces) > 1:
        raise Mistake(
            f"There is one jitted function now, but {_STEPS} steps still took {len(traces)} "
            "traces. The rate is a constant in the graph, so each new rate needs a new graph. Make "
            "it an input: an argument that is not static."
        )
    return f"{_STEPS} steps, one trace. What changes from call to call belongs in the arguments."


exercise = Exercise(
    _judge,
    hints=[
        "The traces are stored in the function that `al.jit` returns. How many do you make?",
        "`step` reads `rate` from outside, so its value is baked in. Pass it as an argument.",
    ],
    solution="""
        def train(loss, w, rates):
            def step(w, rate):
                return w - rate * al.grad(loss)(w)

            fast_step = al.jit(step)  # Once, outside the loop.
            for rate in rates:
                w = fast_step(w, rate)
            return w
    """,
)
