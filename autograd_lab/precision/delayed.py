"""Delayed scaling: a tensor's scale comes from the largest magnitudes that it had before.

Hardware can then scale and round a tensor in one pass. The price is that a sudden rise is clipped.
"""

from autograd_lab.distribute.replica import current_replica
from autograd_lab.dtypes import DType
from autograd_lab.engine import Tensor, Variable, bind
from autograd_lab.numpy import concatenate, isfinite, isinf, where
from autograd_lab.ops import reductions
from autograd_lab.precision.examples import over_examples
from autograd_lab.precision.rounding import largest, round_elements, scale_for

WINDOW = 1024
"""A scale comes from the largest magnitudes of so many steps."""
HISTORY_LENGTH = 2 * WINDOW  # So that the timeline can work out the scales of a whole window.
SUFFIX = "_amax_history"  # Of the weights that hold the histories.
PARTS = "_input", "", "_gradient"  # Between a kernel's name and the suffix.


def round_delayed(x: Tensor, dtype: DType, history: Variable, record: bool) -> Tensor:
    """`x` rounded so that the recent maximum of `history` would fill the range of `dtype`."""
    past, amax = history.read_value(), reductions.max(abs(x))
    expected = reductions.max(past[-WINDOW:])
    expected = where(expected > 0, expected, amax)  # Before the first step there is no history.
    scale = scale_for(expected, largest(dtype))
    if record:
        latest = current_replica().all_reduce("max", bind(LARGEST_OF_EXAMPLES, amax))
        # One overflow must not spoil the scales of the next thousand steps.
        history.assign(where(isfinite(latest), concatenate([past[1:], latest[None]]), past))
    rounded = round_elements(x / scale, dtype, "nearest", saturate=True) * scale
    return where(isinf(x), x, rounded)  # Clipping an inf would hide it from a loss scale.


LARGEST_OF_EXAMPLES = over_examples("largest_of_examples", reductions.max)
"""One number for all the examples of every enclosing `vmap`, since they share one history."""
