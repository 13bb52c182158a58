"""Runs a recorded step again on plain arrays, in other arithmetic or at another scale."""

import enum
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from autograd_lab.analysis.diagnosis.step import RecordedStep
from autograd_lab.compiler.numpy_source import array_function
from autograd_lab.dtypes import Array
from autograd_lab.engine import CAST
from autograd_lab.ops.arithmetic import STAND_IN
from autograd_lab.program.executor import execute
from autograd_lab.program.record import Atom
from autograd_lab.program.recording import RecordedNode, Value

Values = Mapping[Atom, Array]
Swaps = Mapping[tuple[RecordedNode, Value], Array]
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
    step: RecordedStep,
    arithmetic: Arithmetic = Arithmetic.AS_WRITTEN,
    where: Callable[[RecordedNode], bool] = lambda node: True,
    scale: float | None = None,
    swapped: Swaps | None = None,
    wanted: Sequence[Value] = (),
) -> Values:
    """The step's results, or the `wanted` values. Only ops that could differ are computed."""
    program = step.recording.program(wanted) if wanted else step.program
    widened: set[Value] = set()

    def evaluate(node: Any, inputs: list[Array]) -> list[Array]:
        how = arithmetic if where(node) else Arithmetic.AS_WRITTEN
        differs = how is not Arithmetic.AS_WRITTEN
        widened.update(node.outputs if differs else ())
        for place, value in enumerate(node.inputs):
            if value in widened and how is Arithmetic.AS_WRITTEN:  # A wide stretch casts back.
                inputs[place] = value.spec.dtype.convert(inputs[place])
            if swapped:
                inputs[place] = swapped.get((node.owner, value), inputs[place])
            differs = differs or inputs[place] is not value.kept.array
        return compute(node, inputs, how) if differs else [y.kept.array for y in node.outputs]

    inputs: list[Any] = list(program.inputs)
    arrays = [x.array for x in inputs]
    if scale is not None and scale != step.scale:
        arrays[inputs.index(step.seed)] = np.full_like(step.seed.array, scale)
    with np.errstate(all="ignore"):
        return dict(zip(program.outputs, execute(program, arrays, evaluate), strict=True))


def compute(node: RecordedNode, inputs: list[Array], how: Arithmetic) -> list[Array]:
    """The outputs of one op. Call it with NumPy's warnings off."""
    op, recorded = node.op, [y.array for y in node.outputs]
    dtypes = [y.spec.dtype for y in node.outputs]
    if op.effect or op.kernel is None:
        return recorded
    if how in (Arithmetic.FLOAT64, Arithmetic.UNBOUNDED):
        inputs = [_as_float64(x) for x in inputs]
    if op is CAST and dtypes[0].is_float and how is not Arithmetic.AS_WRITTEN:
        results = [inputs[0].astype(dtypes[0].compute if how is Arithmetic.FLOAT32 else np.float64)]
    elif op is STAND_IN and how in (Arithmetic.FLOAT32, Arithmetic.FLOAT64):
        results = [inputs[1]]  # `quantize` stands a rounded value in for this one.
    else:
        try:
            if how is Arithmetic.AS_WRITTEN:
                return array_function(node)(*inputs) if op.run is None else inputs[: len(dtypes)]
            result = op.kernel(*inputs, **node.params)
        except (np.linalg.LinAlgError, IndexError, ValueError):
            # A kernel may refuse values that only this replay made, such as a singular matrix.
            return [x * np.nan if x.dtype.kind == "f" else x for x in recorded]
        results = list(result) if op.multiple else [result]
    if how is not Arithmetic.UNBOUNDED:
        return results
    if not op.multiple and (op.expand or not (op.family or op.exact)):
        results = [_with_inner_rounding(node, inputs, results[0])]
    rounds = op is CAST or not op.exact
    return [
        _round_mantissa(x, dtype.format.mantissa_bits) if rounds and dtype.format else x
        for x, dtype in zip(results, dtypes, strict=True)
    ]


def _with_inner_rounding(node: RecordedNode, inputs: list[Array], wide: Array) -> Array:
    """A kernel of several steps, such as cross-entropy, also rounds inside. That is noise too."""
    dtype = node.outputs[0].spec.dtype
    narrow = [x.astype(np.float32) if x.dtype.kind == "f" else x for x in inputs]
    if dtype.compute != np.float32 or not all(map(np.array_equal, inputs, narrow)):
        return wide
    rounded = compute(node, narrow, Arithmetic.FLOAT32)[0]
    in_range = np.isfinite(rounded) & (np.abs(wide) >= np.finfo(np.float32).smallest_normal)
    return np.where(in_range, rounded, wide)


def _as_float64(x: Array) -> Array:
    return x.astype(np.float64, copy=False) if x.dtype.kind == "f" else x


def _round_mantissa(values: Array, mantissa_bits: int) -> Array:
    values = np.asarray(values, np.float64)
    if mantissa_bits >= 52:
        return values
    fraction, exponent = np.frexp(values)
    steps = 2.0 ** (mantissa_bits + 1)
    return np.ldexp(np.rint(fraction * steps) / steps, exponent)
