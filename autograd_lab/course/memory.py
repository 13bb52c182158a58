"""The picture and the exercise of notebook 07."""

import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import autograd_lab as al
from autograd_lab.base.functions import Function
from autograd_lab.course.exercise import Exercise, Mistake, close, filled
from autograd_lab.course.picture import Picture, new_plot
from autograd_lab.dtypes.packed import host_memory
from autograd_lab.transforms.op_callback import OpEvent
from autograd_lab.views import palette
from autograd_lab.views.charts import stills

_ROWS, _WIDTH = 16_384, 16  # One float32 activation takes exactly 1 MiB, and a weight only 1 KiB.


def weights_and_batch(depth: int) -> tuple[list[al.Tensor], al.Tensor]:
    """Rotations for weights, so that gradients survive any depth, and a batch of 1 MiB."""
    rng = np.random.default_rng(0)
    rotations = np.linalg.qr(rng.normal(size=(depth, _WIDTH, _WIDTH)))[0]
    batch = rng.normal(scale=0.3, size=(_ROWS, _WIDTH))
    return [al.constant(w, "float32") for w in rotations], al.constant(batch, "float32")


class Usage(NamedTuple):
    """One gradient's cost. `live` has the MiB in arrays that are still alive after each op."""

    live: list[float]
    forward_ops: int
    layers_run: int
    gradients: list[al.Tensor]

    @property
    def peak(self) -> int:
        return round(max(self.live))

    def __repr__(self) -> str:
        return f"peak {self.peak} MiB, {self.layers_run} layers computed"


def measure(network: Function, weights: Sequence[al.Tensor], x: al.Tensor) -> Usage:
    """Differentiates the sum of `network(weights, x)`, and counts what its ops allocate."""
    arrays: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()
    live: list[float] = []
    events: list[tuple[str, str]] = []

    def count(event: OpEvent) -> None:
        inputs = {id(_owner(x)) for x in event.inputs}
        for array in map(_owner, event.outputs):
            if isinstance(array, np.ndarray) and id(array) not in inputs:
                arrays[id(array)] = array
        if event.op in ("matmul", "tanh", "tanh_backward"):  # The others take no time.
            live.append(sum(array.nbytes for array in arrays.values()) / 2**20)
            events.append((event.op, event.phase))

    with al.op_callback(count):
        gradients = al.grad(lambda weights: filled(network(weights, x)).sum())(list(weights))
    ops, phases = [op for op, _ in events], [phase for _, phase in events]
    return Usage(live or [0.0], phases.count("forward"), ops.count("tanh"), gradients)


def _owner(tensor: Any) -> Any:
    """The array whose memory a tensor uses. A transpose or a slice has none of its own."""
    array: Any = host_memory(tensor.array)
    while isinstance(getattr(array, "base", None), np.ndarray):
        array = array.base
    return array


def show_memory(usages: Mapping[str, Usage]) -> Picture:
    """Live memory against time, counted in ops. A dot marks where the backward pass begins."""
    figure, axes = new_plot(3.3, "MiB alive during one gradient")
    for colour, (name, usage) in zip(stills.SERIES, usages.items(), strict=False):
        axes.plot(usage.live, color=colour, linewidth=1.8, label=f"{name}: {usage!r}")
        turn = usage.forward_ops - 1
        axes.plot(turn, usage.live[turn], "o", color=colour, markeredgecolor=palette.INK)
    axes.set_xlabel("ops run so far (● the backward pass begins)", **stills.TEXT)
    axes.set_xlim(left=0)
    axes.set_ylim(0, axes.get_ylim()[1] * (1 + 0.1 * len(usages)))
    axes.legend(frameon=False, fontsize=8.5, loc="upper right", labelcolor=palette.INK)
    return Picture(figure, "\n".join(f"{name}: {usage!r}" for name, usage in usages.items()))


_DEPTH, _BUDGET = 100, 24


def _plain(weights: Sequence[al.Tensor], h: al.Tensor) -> al.Tensor:
    for w in weights:
        h = al.numpy.tanh(h @ w)
    return h


def _judge(network: Function) -> str:
    weights, x = weights_and_batch(_DEPTH)
    wanted = measure(_plain, weights, x[:8]).gradients
    if not close(measure(network, weights, x[:8]).gradients, wanted, 1e-3, 1e-4):
        raise Mistake(
            f"The gradients have changed. Apply each of the {_DEPTH} weights once, in order, and "
            "pass each block's output on to the next."
        )
    usage = measure(network, weights, x)
    if usage.layers_run > 2 * _DEPTH:
        raise Mistake(
            f"That computes {usage.layers_run} layers, and the budget allows {2 * _DEPTH}. A "
            "`remat` inside a `remat` recomputes its layers twice."
        )
    if usage.peak <= _BUDGET:
        return f"A peak of {usage.peak} MiB, where the plain network needs {_DEPTH + 1}."
    start = f"The peak is {usage.peak} MiB, and the budget is {_BUDGET}."
    if usage.layers_run == _DEPTH:
        raise Mistake(f"{start} Nothing is recomputed, so the tape keeps every layer's output.")
    if 2 * usage.live[usage.forward_ops - 1] > usage.peak:
        raise Mistake(
            f"{start} Most of it is there when the forward pass ends: the tape keeps the input of "
            "every block, and you have too many blocks, or too many layers outside any."
        )
    raise Mistake(
        f"{start} Most of it appears in the backward pass, which recomputes a whole block at once: "
        "your blocks are too long."
    )


exercise = Exercise(
    _judge,
    hints=[
        "Cut `weights` into slices of k, and pass each to `al.remat(layers)` in turn.",
        "You keep 100 / k block inputs, and k more activations while one block is recomputed. "
        "Which k makes 100 / k + k least?",
    ],
    solution="""
        @al.remat
        def block(weights, h):
            for w in weights:
                h = anp.tanh(h @ w)
            return h


        def network(weights, h):
            k = 10  # The square root of the depth.
            for start in range(0, len(weights), k):
                h = block(weights[start : start + k], h)
            return h
    """,
)
