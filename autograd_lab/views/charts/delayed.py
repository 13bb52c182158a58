"""The scene of a delayed scale: the limit that it sets, trailing the tensor's largest magnitude."""

import numpy as np

from autograd_lab.precision.delayed import WINDOW
from autograd_lab.views.charts.chart import Chart, Key, Panel, brief, mark, step_axis, twos_axis


def maxima_and_limits(history: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each of the last steps: the largest magnitude, and the largest that its scale allowed."""
    limits = np.lib.stride_tricks.sliding_window_view(history[:-1], WINDOW).max(axis=1)
    maxima = history[WINDOW:]
    has_begun = np.maximum(maxima, limits).cumsum() > 0
    return maxima[has_begun], np.where(limits > 0, limits, maxima)[has_begun]


def delayed_chart(history: np.ndarray) -> Chart:
    maxima, limits = maxima_and_limits(history)
    if not maxima.size:
        return {"panels": [], "verdict": ("muted", "No training step has recorded a value here.")}
    steps, is_clipped = np.arange(len(maxima)), maxima > limits
    with np.errstate(divide="ignore"):
        heights, ceilings = np.log2(maxima), np.log2(limits)
    drawn = np.concatenate([heights[maxima > 0], ceilings])
    x = steps.tolist()
    clipped = {"x": steps[is_clipped].tolist(), "y": brief(heights[is_clipped])}
    marks = [
        mark("line", ("blue", 1), x=x, y=brief(heights), width=1),
        mark("line", ("orange", 1), x=x, y=brief(ceilings), width=2),
        mark("points", ("overflow", 1), shape="skipped", small=True, **clipped),
    ]
    y = twos_axis(np.floor(drawn.min() - 0.1), np.ceil(drawn.max() + 0.1), 6)
    panel: Panel = {"x": step_axis(0, len(x) - 1), "y": y, "height": 170, "marks": marks}
    keys = [
        Key("largest magnitude", ("blue", 1)),
        Key("what the delayed scale can hold", ("orange", 1)),
        Key("clipped", ("overflow", 1), "skipped"),
    ]
    verdict = "green", f"Nothing was clipped in the last {len(x):,} steps."
    if is_clipped.any():
        verdict = (
            "orange",
            (
                f"Values were clipped in {is_clipped.sum():,} of the last {len(x):,} steps. "
                f"The worst was {(maxima / limits).max():.2f} times the limit."
            ),
        )
    caption = f"The limit is the largest magnitude of the {WINDOW:,} steps before."
    return {"panels": [panel], "keys": keys, "verdict": verdict, "caption": caption}
