"""Notebook 18: how a scale that a block shares lets four bits train a network."""

import numpy as np

from autograd_lab.base.functions import Function
from autograd_lab.course.exercise import Exercise, Mistake, close, filled
from autograd_lab.course.float_formats import show_number_lines
from autograd_lab.course.scores import show_accuracies
from autograd_lab.precision import quantize

__all__ = ["exercise", "fp4", "show_accuracies", "show_number_lines"]


def fp4(x: np.ndarray) -> np.ndarray:
    """The nearest of 0, 0.5, 1, 1.5, 2, 3, 4 and 6, with the sign of `x`."""
    return quantize(x, "float4_e2m1fn").numpy()


def _with_scale(x: np.ndarray, scale: np.ndarray | float) -> np.ndarray:
    return fp4(x / scale) * scale


def _judge(quantize_blocks: Function) -> str:
    def tried(blocks: np.ndarray) -> np.ndarray:
        got = np.asarray(filled(quantize_blocks(blocks.copy())), np.float64)
        if got.shape != blocks.shape:
            raise Mistake(f"Return the shape of `blocks`, {blocks.shape}, not {got.shape}.")
        return got

    # Square, so that a scale along the wrong axis gives a result that can be recognised.
    x = np.random.default_rng(0).normal(size=(16, 16)) * 2.0 ** np.arange(-6, 10)[:, None]
    amax, got = np.abs(x).max(axis=1, keepdims=True), tried(x)
    right = _with_scale(x, amax / 6)
    mistakes = [
        (x, "Nothing was rounded. Pass the scaled values through `lesson.fp4`."),
        (fp4(x), "That is plain FP4. Divide by the scale before rounding, and multiply after."),
        (fp4(x / (amax / 6)), "Those are the 4-bit elements. Multiply them by the scale again."),
        (_with_scale(x, amax.max() / 6), "All blocks share one scale. Give each row its own."),
        (_with_scale(x, amax.T / 6), "The rows' scales went to the columns. Use `keepdims=True`."),
        (_with_scale(x, np.abs(x).max(axis=0) / 6), "A block is a row, and not a column."),
        (_with_scale(x, amax), "The largest value becomes 1, which wastes 1.5 to 6. Make it 6."),
        (
            _with_scale(x, x.max(axis=1, keepdims=True) / 6),
            "A large negative value is clipped. Take the largest magnitude, with `np.abs`.",
        ),
    ]
    if not close(got, right, atol=0):
        known = (words for wrong, words in mistakes if close(got, wrong, atol=0))
        row, column = np.argwhere(~np.isclose(got, right, 1e-4, 0))[0]
        raise Mistake(
            next(known, None)
            or f"In a block whose largest magnitude is {amax[row, 0]:.4g}, {x[row, column]:.4g} "
            f"should become {right[row, column]:.4g}, not {got[row, column]:.4g}. The scale must "
            "turn that magnitude into 6."
        )
    if not close(tried(np.vstack([x[:2], np.zeros(16)])), np.vstack([right[:2], np.zeros(16)])):
        raise Mistake("A block of zeros must stay zeros. Its scale is 0, and 0 / 0 is NaN.")
    return "That is the heart of NVFP4, which also rounds each scale to 8 bits."


exercise = Exercise(
    _judge,
    hints=[
        "`np.abs(blocks).max(axis=1, keepdims=True)` is each row's largest magnitude. What must "
        "you divide the row by, so that this becomes 6?",
        "For a block of zeros any scale but 0 will do: `np.where(amax > 0, ..., 1)`.",
    ],
    solution="""
        def quantize_blocks(blocks):
            amax = np.abs(blocks).max(axis=1, keepdims=True)
            scale = np.where(amax > 0, amax / 6, 1)
            return lesson.fp4(blocks / scale) * scale
    """,
)
