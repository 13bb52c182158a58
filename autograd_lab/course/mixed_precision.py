"""Notebook 10: what mixed precision costs, and which ops must stay in float32."""

from collections.abc import Mapping
from typing import Any

import numpy as np

import autograd_lab as al
from autograd_lab.base.functions import Function
from autograd_lab.course.exercise import Exercise, Mistake, Unanswered, close, filled, ops_of
from autograd_lab.course.picture import Picture, new_plot
from autograd_lab.course.scores import show_accuracies
from autograd_lab.transforms.op_callback import OpEvent
from autograd_lab.views import palette
from autograd_lab.views.charts import stills

__all__ = ["exercise", "show_accuracies", "show_noise"]


def show_noise(rounding: Mapping[str, float], sampling: float) -> Picture:
    """The gradient's relative error from each format's rounding, and from the choice of batch."""
    errors = {f"rounding: {name}": error for name, error in rounding.items()}
    errors["using 32 digits, not all"] = sampling
    figure, axes = new_plot(0.95 + 0.3 * len(errors), "How far each of these moves the gradient")
    colours = [palette.BLUE] * len(rounding) + [palette.ORANGE]
    bars = axes.barh(list(errors), list(errors.values()), 0.65, color=colours)
    labels = [f"{error:.0%}" if error > 0.02 else f"{error:.2%}" for error in errors.values()]
    axes.bar_label(bars, labels, padding=4, **stills.TEXT)
    axes.xaxis.set_major_formatter(lambda value, _: f"{value:.0%}")
    axes.tick_params(axis="y", labelcolor=palette.INK, labelsize=8.5)
    axes.margins(x=0.1)
    axes.invert_yaxis()
    verdict = "less" if max(rounding.values()) < sampling else "more"
    return Picture(
        figure, f"At its worst, rounding moves the gradient {verdict} than the batch does."
    )


def _reference(x: Any) -> np.ndarray:
    x = np.asarray(x, np.float64)
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + 1e-6)


def _as_given(x: al.Tensor) -> al.Tensor:
    return x / al.numpy.sqrt(al.numpy.mean(x * x, axis=-1, keepdims=True) + 1e-6)


def _judge(rms_norm: Function) -> str:
    _judge_ordinary_rows(rms_norm)
    _judge_large_rows(rms_norm)
    if not close(rms_norm(al.constant([[0.0, 0.0]], "float16")), [[0, 0]]):
        raise Mistake("A row of zeros gives 0 / 0, which is NaN. Keep the `+ 1e-6`.")
    _judge_rows_of_every_size(rms_norm)
    x = al.constant([[300.0, 400.0]], "float16")
    with al.GradientTape() as tape:
        tape.watch(x)
        first = rms_norm(x)[0, 0]
    rms = np.sqrt(125_000)
    if not close(tape.gradient(first, x), np.array([[0.64, -0.48]]) / rms, rtol=0.02):
        raise Mistake(
            "The values are right, but the gradient is not. `.numpy()` and `stop_gradient` take a "
            "value off the tape, and `.astype` keeps it on."
        )
    return (
        "Up to float32, compute, and back down: the layer is float16 outside and float32 inside. "
        "`nn.LayerNormalization` and `nn.softmax` do the same."
    )


def _judge_ordinary_rows(rms_norm: Function) -> None:
    x = al.constant([[3.0, 4.0, -1.0], [0.5, 0.0, 2.0]], "float16")
    y = filled(rms_norm(x))
    if not isinstance(y, al.Tensor):
        raise Mistake(f"Return a Tensor, so that gradients can flow. This is a {type(y).__name__}.")
    if not close(y, _reference(x), rtol=3e-3):
        if close(y, _reference(x), rtol=0.05):
            raise Mistake(
                "Ordinary rows are now a little off. Does something round them, as bfloat16 does, "
                "or shrink them until the `1e-6` counts?"
            )
        raise Mistake(
            "Ordinary rows come out wrong now. Each must be divided by the root of the mean of its "
            "own squares, with `axis=-1, keepdims=True` and the `1e-6` as they were."
        )
    if y.dtype != x.dtype:
        raise Mistake(
            f"The result is {y.dtype}. It takes twice the memory, and whatever is added to it "
            "turns wide too. Cast it back with `.astype(x.dtype)`."
        )


def _judge_rows_of_every_size(rms_norm: Function) -> None:
    """In one batch, so that no factor for the whole of it will do."""
    sizes = np.reshape([65504, 3000, 20, 1, 0.02, 0.002], (2, 3, 1))
    x = al.constant(sizes * np.random.default_rng(0).uniform(-1, 1, (2, 3, 512)), "float16")
    y, right = rms_norm(x), _reference(x)
    if np.shape(y) != x.shape:
        raise Mistake(f"An input of shape {x.shape} gives {np.shape(y)}. Work along `axis=-1`.")
    for place in np.ndindex(2, 3):
        if not close(y[place], right[place], rtol=5e-3, atol=1e-3):
            raise Mistake(
                f"In a batch of shape {x.shape}, the row with values up to {sizes[place][0]:g} is "
                "wrong. Each row along `axis=-1` counts by itself, with the `1e-6` as it was."
            )


def _judge_large_rows(rms_norm: Function) -> None:
    for row in [300.0, 1.0], [60_000.0, -50_000.0]:
        x = al.constant([row], "float16")
        events: list[OpEvent] = []
        with al.op_callback(events.append):
            y = rms_norm(x)
        if close(y, _reference(x), rtol=3e-3):
            continue
        culprit = next((e for e in events if not np.isfinite(e.outputs[0].numpy()).all()), None)
        if culprit is None:
            raise Mistake(f"{row} should give {_reference(x)[0].round(3)}, but gives {y[0]}.")
        if culprit.op == "cast":
            raise Mistake(
                f"You cast back too soon. For {row} the squares and their mean are beyond 65504. "
                "Only after the root do they fit in float16 again."
            )
        if ops_of(rms_norm, x) == ops_of(_as_given, x) and close(y, _as_given(x)):
            raise Unanswered("[300, 1] still overflows. Change `rms_norm`, and run this again.")
        raise Mistake(
            f"For {row}, `{culprit.op}` still runs in float16 and gives inf. A later cast cannot "
            "bring the number back: cast to float32 before you square."
        )


exercise = Exercise(
    _judge,
    hints=[
        "The input fits in float16, and so does the result. Which values in between do not?",
        '`x.astype("float32")` is exact, and has a backward rule like any other op. Everything '
        "computed from it is float32 too, until you cast back.",
    ],
    solution="""
        def rms_norm(x):
            wide = x.astype("float32")
            mean_square = anp.mean(wide * wide, axis=-1, keepdims=True)
            return (wide / anp.sqrt(mean_square + 1e-6)).astype(x.dtype)
    """,
)
