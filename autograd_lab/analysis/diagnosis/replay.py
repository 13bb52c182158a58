"""Runs a recording's kernels again on plain arrays, in other arithmetic or at another scale."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from autograd_lab.analysis.diagnosis.recording import Entry, Recording
from autograd_lab.engine import CAST
from autograd_lab.ops.arithmetic import STAND_IN
from autograd_lab.transforms.custom import CUSTOM

Values = dict[int, Any]
Swaps = Mapping[tuple[Entry, int], Any]
"""For a forward op and one of its inputs: what the op and its backward rule get instead."""


class Arithmetic(enum.Enum):
    """How one op computes in a replay."""

    AS_WRITTEN = "as written"
    FLOAT32 = "float32"  # Narrow floats are not rounded.
    FLOAT64 = "float64"
    # Each dtype keeps its mantissa but gets float64's exponents. The error that is left is
    # rounding noise, so whatever the real step adds to it is overflow or underflow.
    UNBOUNDED = "unbounded"


def replay(
    recording: Recording,
    arithmetic: Arithmetic | Callable[[Entry], Arithmetic] = Arithmetic.AS_WRITTEN,
    scale: float | None = None,
    swapped: Swaps | None = None,
) -> Values:
    """Every tensor's value. Only the ops whose result could differ are computed again."""
    values = dict(recording.values)
    changed: set[int] = set()
    wide: set[int] = set()
    if scale is not None and scale != recording.scale:
        values[recording.seed] = np.full_like(values[recording.seed], scale)
        changed.add(recording.seed)
    swapping = {owner for owner, _ in swapped or ()}
    with np.errstate(all="ignore"):
        for entry in recording.entries:
            how = arithmetic if isinstance(arithmetic, Arithmetic) else arithmetic(entry)
            as_written = how is Arithmetic.AS_WRITTEN
            if as_written and changed.isdisjoint(entry.inputs) and entry.owner not in swapping:
                continue
            inputs = [values[serial] for serial in entry.inputs]
            for place, serial in enumerate(entry.inputs):
                if as_written and serial in wide:  # The cast back at the end of a wide stretch.
                    inputs[place] = recording.dtypes[serial].convert(inputs[place])
                if swapped:
                    inputs[place] = swapped.get((entry.owner, serial), inputs[place])
            values.update(zip(entry.outputs, compute(recording, entry, inputs, how), strict=True))
            changed.update(entry.outputs)
            if not as_written:
                wide.update(entry.outputs)
    return values


def compute(recording: Recording, entry: Entry, inputs: list[Any], how: Arithmetic) -> list[Any]:
    """The outputs of one op. Call it with NumPy's warnings off."""
    op = entry.op
    recorded = [recording.values[serial] for serial in entry.outputs]
    dtypes = [recording.dtypes[serial] for serial in entry.outputs]
    if (op.run is not None and op is not CUSTOM) or op.effect:
        return recorded
    if how in (Arithmetic.FLOAT64, Arithmetic.UNBOUNDED):
        inputs = [_as_float64(x) for x in inputs]
    if op is CAST and dtypes[0].is_float and how is not Arithmetic.AS_WRITTEN:
        result = inputs[0].astype(dtypes[0].compute if how is Arithmetic.FLOAT32 else np.float64)
    elif op is STAND_IN and how in (Arithmetic.FLOAT32, Arithmetic.FLOAT64):
        result = inputs[1]  # `quantize` stands a rounded value in for this one.
    else:
        try:
            result = op.kernel(*inputs, **entry.params)
        except (np.linalg.LinAlgError, IndexError, ValueError):
            # A kernel may refuse values that only this replay made, such as a singular matrix.
            return [x * np.nan if x.dtype.kind == "f" else x for x in recorded]
    results = list(result) if op.multiple else [result]
    if how is Arithmetic.UNBOUNDED and (op.expand or not (op.family or op.exact or op.multiple)):
        results = [_with_inner_rounding(recording, entry, inputs, results[0]), *results[1:]]
    for i, dtype in enumerate(dtypes):
        if dtype.format is None:
            continue
        if how is Arithmetic.AS_WRITTEN:
            results[i] = dtype.convert(results[i]) if not op.exact else results[i]
        elif how is Arithmetic.UNBOUNDED and (op is CAST or not op.exact):
            results[i] = _round_mantissa(results[i], dtype.format.mantissa_bits)
    return results


def _with_inner_rounding(recording: Recording, entry: Entry, inputs: list[Any], wide: Any) -> Any:
    """A kernel of several steps, such as cross-entropy, also rounds inside. That is noise too."""
    if entry.op.multiple or recording.dtypes[entry.outputs[0]].compute != np.float32:
        return wide
    narrow = [x.astype(np.float32) if x.dtype.kind == "f" else x for x in inputs]
    if not all(np.array_equal(x, y) for x, y in zip(inputs, narrow, strict=True)):
        return wide
    rounded = compute(recording, entry, narrow, Arithmetic.FLOAT32)[0]
    in_range = np.isfinite(rounded) & (np.abs(wide) >= np.finfo(np.float32).smallest_normal)
    return np.where(in_range, rounded, wide)


def _as_float64(x: Any) -> Any:
    return x.astype(np.float64, copy=False) if x.dtype.kind == "f" else x


def _round_mantissa(values: Any, mantissa_bits: int) -> Any:
    values = np.asarray(values, np.float64)
    if mantissa_bits >= 52:
        return values
    fraction, exponent = np.frexp(values)
    steps = 2.0 ** (mantissa_bits + 1)
    return np.ldexp(np.rint(fraction * steps) / steps, exponent)
