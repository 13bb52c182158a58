"""Computes one recorded op again: as it was written, wider, or with unlimited exponents."""

import enum

import numpy as np

from autograd_lab.analysis.diagnosis.distance import LARGE
from autograd_lab.compiler.numpy_source import array_function
from autograd_lab.dtypes import Array, DType, Format
from autograd_lab.dtypes.formats import in_pieces
from autograd_lab.dtypes.packed import unpacked
from autograd_lab.dtypes.stored import fetched
from autograd_lab.dtypes.tensor_core import LOWEST_POWER
from autograd_lab.engine import CAST
from autograd_lab.ops.arithmetic import STAND_IN
from autograd_lab.ops.gathering import SCATTER_ADD
from autograd_lab.ops.matmul import MATMUL
from autograd_lab.precision.core_ops import CORE_MATMUL, Setup
from autograd_lab.program.recording import RecordedNode


class Arithmetic(enum.Enum):
    """How one op computes in a replay."""

    AS_WRITTEN = "as written"
    FLOAT32 = "float32"  # Narrow floats are not rounded.
    FLOAT64 = "float64"
    # Each dtype keeps its mantissa but gets float64's exponents. The error that is left is
    # rounding noise, so whatever the real step adds to it is overflow or underflow.
    UNBOUNDED = "unbounded"
    RANGE_ONLY = "range only"  # The reverse: float64's mantissa, and each dtype's own exponents.


def compute(node: RecordedNode, inputs: list[Array], how: Arithmetic) -> list[Array]:
    """The outputs of one op. Call it with NumPy's warnings off."""
    op, dtypes = node.op, [y.spec.dtype for y in node.outputs]
    if op.effect or op.kernel is None:
        return [y.array for y in node.outputs]
    if how is Arithmetic.RANGE_ONLY:
        results = compute(node, inputs, Arithmetic.FLOAT64)
        return results if op.exact and op is not CAST else list(map(_in_range, results, dtypes))
    inputs = unpacked(inputs)
    only_moves = op.exact and len({x.dtype for x in inputs if x.dtype.kind == "f"}) == 1
    if how in (Arithmetic.FLOAT64, Arithmetic.UNBOUNDED) and not only_moves:
        for i, x in enumerate(inputs):
            is_copied_anyway = op is SCATTER_ADD and i == 0  # It may be a whole embedding.
            if x.dtype.kind == "f" and not is_copied_anyway:
                inputs[i] = x.astype(np.float64, copy=False)
    if op is CAST and dtypes[0].is_float and how is not Arithmetic.AS_WRITTEN:
        wide = dtypes[0].compute if how is Arithmetic.FLOAT32 else np.float64
        is_as_it_is = only_moves and how is not Arithmetic.FLOAT32
        results = [inputs[0] if is_as_it_is else inputs[0].astype(wide, copy=False)]
    elif op is STAND_IN and how in (Arithmetic.FLOAT32, Arithmetic.FLOAT64):
        results = [inputs[1]]  # `quantize` stands a rounded value in for this one.
    elif op is CORE_MATMUL and how is not Arithmetic.AS_WRITTEN:
        results = [_core_product(inputs, node.params["setup"], how is Arithmetic.UNBOUNDED)]
    else:
        try:
            if how is Arithmetic.AS_WRITTEN:
                return inputs[: len(dtypes)] if op.run else unpacked(array_function(node)(*inputs))
            result = op.kernel(*inputs, **node.params)
        except (np.linalg.LinAlgError, IndexError, ValueError):
            # A kernel may refuse values that only this replay made, such as a singular matrix.
            return [y.array * np.nan if y.spec.dtype.is_float else y.array for y in node.outputs]
        results = list(result) if op.multiple else [result]
    if how is not Arithmetic.UNBOUNDED or (op.exact and op is not CAST):
        return results
    if not op.multiple and (op.expand or not (op.family or op.exact)):
        results = [_with_inner_rounding(node, inputs, results[0])]
    if op is CAST and _bits(node.inputs[0].spec.dtype) <= _bits(dtypes[0]):
        return results
    pairs = zip(results, map(_bits, dtypes), strict=True)
    return [_round_mantissa(y, bits, is_spare=_is_spare(y, inputs)) for y, bits in pairs]


def added_in_place(node: RecordedNode, inputs: list[Array], how: Arithmetic) -> list[Array] | None:
    """What `compute` gives, in the first input's memory, if it adds rows to a large float64 table.

    The gradient of a tied embedding is such a table, and the largest array of a replay by far.
    """
    if node.op is not SCATTER_ADD or how not in (Arithmetic.FLOAT64, Arithmetic.UNBOUNDED):
        return None
    table, rows, indices = unpacked(inputs)
    is_in_bounds = (
        -len(table) <= np.min(indices, initial=0) <= np.max(indices, initial=0) < len(table)
    )
    if not (
        table.dtype == np.float64 and table.size >= LARGE and table.flags.writeable and is_in_bounds
    ):
        return None
    np.add.at(table, indices, rows)
    bits = _bits(node.outputs[0].spec.dtype) if how is Arithmetic.UNBOUNDED else 52
    return [_round_mantissa(table, bits, is_spare=True)]


def _core_product(inputs: list[Array], setup: Setup, keeps_digits: bool) -> Array:
    """An ordinary wide product, or one with the tensor core's digits but not its range."""
    ordinary = MATMUL.kernel(*inputs)
    if not keeps_digits:
        return ordinary
    left, right = (Format(8, format.mantissa_bits) for format in setup.formats)
    in_float32 = [x.astype(np.float32) for x in inputs]
    result = CORE_MATMUL.kernel(*in_float32, setup=setup._replace(formats=(left, right)))
    return np.where(np.isfinite(result) & (np.abs(ordinary) >= LOWEST_POWER), result, ordinary)


def _in_range(values: Array, dtype: DType) -> Array:
    """Rounded only where they lie outside the normal numbers of `dtype`."""
    if dtype.format is None:
        return values
    low, high = dtype.format.smallest_normal, dtype.format.max

    def held(piece: Array) -> Array:
        is_normal = (np.abs(piece) >= low) & (np.abs(piece) <= high)
        return np.where(is_normal, piece, fetched(dtype.convert(piece)))

    return in_pieces(held, values)


def _bits(dtype: DType) -> int:
    """Of its mantissa. An integer is never rounded."""
    return dtype.format.mantissa_bits if dtype.format else 63


def _with_inner_rounding(node: RecordedNode, inputs: list[Array], wide: Array) -> Array:
    """A kernel of several steps, such as cross-entropy, also rounds inside. That is noise too."""
    if (
        node.outputs[0].spec.dtype.compute != np.float32
        or max(map(np.size, inputs), default=0) > 2**22
    ):
        return wide
    narrow = [x.astype(np.float32) if x.dtype.kind == "f" else x for x in inputs]
    if not all(map(np.array_equal, inputs, narrow)):
        return wide
    rounded = compute(node, narrow, Arithmetic.FLOAT32)[0]
    in_range = np.isfinite(rounded) & (np.abs(wide) >= np.finfo(np.float32).smallest_normal)
    return np.where(in_range, rounded, wide)


def _is_spare(result: Array, inputs: list[Array]) -> bool:
    is_own = isinstance(result, np.ndarray) and result.flags.owndata and result.flags.writeable
    return is_own and result.size >= LARGE and all(result is not x for x in inputs)


def _round_mantissa(values: Array, mantissa_bits: int, is_spare: bool) -> Array:
    def rounded(piece: Array) -> Array:
        # Veltkamp's splitting gives the same as the lines below, many times sooner, or else NaN.
        if piece.dtype.kind == "f" and (dropped := np.finfo(piece.dtype).nmant - mantissa_bits) > 0:
            high = piece * (2.0**dropped + 1)
            high -= high - piece
            if np.isfinite(high).all():
                return high
        fraction, exponent = np.frexp(piece)
        return np.ldexp(np.rint(fraction * steps) / steps, exponent)

    steps = 2.0 ** (mantissa_bits + 1)
    return values if mantissa_bits >= 52 else in_pieces(rounded, values, is_spare)
