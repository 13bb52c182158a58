"""Keeps whole numbers whole, though a layer casts them: in bfloat16, token 2909 would be 2912.

A layer cannot know whether its float inputs are measurements or ids, so it casts them all. But each
cast remembers what it was given, and so does each simple op after it. Where an integer is needed at
last, by an `Embedding` or `.astype(int)`, those few ops run again in float64.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_lab.base.tree import PyTree, flatten
from autograd_lab.dtypes import FLOAT64, DType
from autograd_lab.engine.op import Op, Params
from autograd_lab.engine.tensor import CAST, LEVEL, Listener, Literal, Tensor, bind, with_dtype
from autograd_lab.engine.unrounded import BEFORE_ROUNDING
from autograd_lab.ops import reductions
from autograd_lab.ops.arithmetic import floor, stop_gradient, where
from autograd_lab.precision.staged import call_if, warn

_MOST_OPS = 24  # A longer chain is arithmetic on measurements, and would keep them all alive.


@dataclass
class _Origin:
    """The op that made a tensor. `place` says which output that is, if there are several."""

    op: Op
    inputs: Sequence[Any]
    params: Params
    place: int
    depth: int
    forget: weakref.ref[Tensor]

    def __call__(self, x: Tensor) -> Tensor:
        if self.op is CAST and not self.inputs[0].spec.dtype.is_float:
            return self.inputs[0]
        return _in_float64(x, {})


def _in_float64(x: Tensor, done: dict[int, Tensor]) -> Tensor:
    """The values of `x`, except that whole numbers are as if nothing had been rounded."""
    if not x.spec.dtype.is_float:
        return x
    if x.serial not in done:
        done[x.serial] = rounded = with_dtype(x, FLOAT64)
        if isinstance(origin := BEFORE_ROUNDING.get(x.serial), _Origin):
            inputs = [_in_float64(each, done) for each in origin.inputs]
            if origin.op is CAST:
                exact = with_dtype(inputs[0], FLOAT64)
            else:
                exact = bind(origin.op, *inputs, **origin.params)
                exact = exact[origin.place] if origin.op.multiple else exact
            done[x.serial] = where(floor(exact) == exact, exact, rounded)
        elif type(x) is Literal and x.spec.dtype.narrow:
            _warn_if_rounded(x)
    return done[x.serial]


def _depth(inputs: Sequence[Any]) -> int:
    return max([getattr(BEFORE_ROUNDING.get(x.serial), "depth", 0) for x in inputs], default=0)


def _remember(op: Op, inputs: Sequence[Any], params: Params, outputs: Sequence[Tensor]) -> None:
    depth, pop = _depth(inputs) + 1, BEFORE_ROUNDING.pop
    for place, y in enumerate(outputs):
        if y.spec.dtype.is_float and depth <= _MOST_OPS:
            forget = weakref.ref(y, lambda _, serial=y.serial: pop(serial, None))  # type: ignore[misc]
            BEFORE_ROUNDING[y.serial] = _Origin(op, tuple(inputs), params, place, depth, forget)


def whole_up_to(dtype: DType) -> int:
    """From here on, `dtype` cannot tell a whole number from the next."""
    if dtype.is_float:
        return 2 ** (1 + (dtype.format.mantissa_bits if dtype.format else 52))
    return np.iinfo(dtype.compute).max + 1 if dtype.is_integer else 2


def _warn_if_rounded(x: Tensor) -> None:
    dtype, limit = x.spec.dtype, whole_up_to(x.spec.dtype)
    message = (
        f"A layer uses {dtype} values as integers, but that dtype rounds those above {limit}. Give "
        "the layer integers, or make it with autocast=False."
    )
    call_if(reductions.any(abs(stop_gradient(x)) >= limit), lambda: warn(message))


def cast_input(x: Tensor, dtype: DType) -> Tensor:
    """`x` in the float `dtype`, with a way back if whole numbers may have been rounded."""
    y = with_dtype(x, dtype)
    if y is not x and (whole_up_to(dtype) < whole_up_to(x.spec.dtype) or _depth([x])):
        _remember(CAST, [x], {}, [y])
    return y


class _Follower(Listener):
    def record(
        self, op: Op, inputs: Sequence[Any], params: Params, outputs: Sequence[Tensor]
    ) -> None:
        if op is CAST and inputs[0].spec.dtype.is_integer:  # As when ids are joined to floats.
            _remember(op, inputs, params, outputs)
        elif op is CAST and params["dtype"].is_integer and inputs[0].spec.dtype.narrow:
            _warn_if_rounded(inputs[0])  # With a way back, it would be float64 by now.
        elif op.exact or op.family == "elementwise":
            is_users = "." in op.key or op.name == "custom_gradient"  # It must not run twice.
            if not is_users and any(x.serial in BEFORE_ROUNDING for x in inputs):
                _remember(op, inputs, params, outputs)


def following(inputs: PyTree, dtype: DType | None) -> contextlib.AbstractContextManager[Any]:
    """The block in which a layer that computes in `dtype` runs on `inputs`."""
    is_narrow = dtype is not None and dtype.narrow
    if is_narrow or BEFORE_ROUNDING:
        is_followed = _Follower in map(type, LEVEL.value.listeners)
        tensors = (x for x in flatten(inputs)[0] if isinstance(x, Tensor))
        if not is_followed and (is_narrow or any(x.serial in BEFORE_ROUNDING for x in tensors)):
            return _Follower()
    return contextlib.nullcontext()
