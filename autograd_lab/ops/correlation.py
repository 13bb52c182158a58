"""Sliding one signal along another, without laying out all the windows in memory."""

import numpy as np

from autograd_lab.dtypes import Array, Spec
from autograd_lab.dtypes.summation import total_dtype
from autograd_lab.engine import Op, Tensor, bind
from autograd_lab.ops.shapes import batch_all
from autograd_lab.ops.slicing import UNSLICE


def _kernel(signal: Array, window: Array) -> Array:
    """Any leading axes come from vmap, and are the same for both."""
    out = np.empty((*signal.shape[:-1], signal.shape[-1] - window.shape[-1] + 1), signal.dtype)
    signal = signal.astype(total_dtype(signal.dtype, window.shape[-1]), copy=False)
    for example in np.ndindex(signal.shape[:-1]):
        out[example] = np.correlate(signal[example], window[example])
    return out


def _result(signal: Spec, window: Spec) -> Spec:
    return signal.dtype.spec((*signal.shape[:-1], signal.shape[-1] - window.shape[-1] + 1))


def with_zeros_around(x: Tensor, before: int, after: int) -> Tensor:
    *stacks, length = x.shape
    place = (*map(range, stacks), range(before, before + length))
    return bind(UNSLICE, x, windows=(place,), shape=(*stacks, before + length + after))


def _signal_rule(g: Tensor, out: Spec, signal: Spec, window: Tensor) -> Tensor:
    # A convolution is the same either way round, and cheaper with the shorter one sliding.
    short, long = sorted((window, g), key=lambda x: x.shape[-1])
    overhang = short.shape[-1] - 1
    return bind(CORRELATE, with_zeros_around(long, overhang, overhang), short[..., ::-1])


CORRELATE: Op = Op(
    "correlate",
    _kernel,
    _result,
    rules=[_signal_rule, lambda g, out, signal, window: bind(CORRELATE, signal, g)],
    formulas=["convolve(g, window)", ""],
    batch=batch_all,
    family="bilinear",
)
"""The dot product of `window` with each stretch of `signal` that it fits into."""
