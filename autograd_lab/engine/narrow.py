"""How an op treats narrow floats: it computes in float32, rounds, and packs a large result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from autograd_lab.dtypes import Array, Spec, StoredArray
from autograd_lab.dtypes.bits import pack
from autograd_lab.dtypes.packed import (
    Packed,
    held,
    host_memory,
    is_packed,
    rounded_and_packed,
    unpacked,
)
from autograd_lab.dtypes.stored import fetched

if TYPE_CHECKING:
    from autograd_lab.engine.op import Op, Params

PIECE = 2**17  # Elements: few enough for the cache, and enough to repay the Python around them.

# By key: ops that never look at the elements, so that their kernels work on bits too.
HAND_ON = {"identity", "read_value", "stop_gradient", "stand_in", "round_gradient"}
_PICK = {"reshape", "transpose", "broadcast_to", "slice", "gather", "take", "take_laid_out"}
_JOIN = {"concatenate", "stack"}


def compute_and_round(op: Op, arrays: Sequence[Array], params: Params, spec: Any) -> Any:
    """`Op.compute`, where a result may be narrow or an input is a StoredArray."""
    operands = arrays
    for x in arrays:
        if isinstance(x, StoredArray):
            if (result := _without_unpacking(op, arrays, params, spec)) is not None:
                return result
            operands = unpacked(arrays)
            break
    if op.key == "cast" and is_packed(spec):  # Packing rounds, so the kernel need not.
        return rounded_and_packed(operands[0], spec.dtype)
    values = op.kernel(*operands, **params)
    if op.multiple:
        pairs = zip(values, spec, strict=True)
        return [_kept(x if op.exact else each.dtype.convert(x), arrays, each) for x, each in pairs]
    if op.exact or not spec.dtype.narrow:
        return _kept(values, arrays, spec)
    if is_packed(spec):
        return rounded_and_packed(values, spec.dtype)
    return spec.dtype.format.round(values)


def _kept(values: Array, inputs: Sequence[Array], spec: Spec) -> Array:
    """A view of what is in memory anyway costs less than a packed copy."""
    if not is_packed(spec):
        return values
    is_view = any(type(x) is np.ndarray and np.may_share_memory(x, values) for x in inputs)
    return values if is_view else held(values, spec)


def _without_unpacking(op: Op, arrays: Sequence[Array], params: Params, spec: Any) -> Any:
    """The result, or None if the kernel needs whole inputs in float32."""
    first, *others = arrays
    if op.key in HAND_ON:
        return first
    if op.key in _PICK and type(first) is Packed:
        bits = np.asarray(op.kernel(first.bits, *map(fetched, others), **params))
        is_worth_it = is_packed(spec) or (spec.ndim and np.may_share_memory(bits, first.bits))
        return Packed(bits, spec.dtype) if is_worth_it else fetched(Packed(bits, spec.dtype))
    if op.key in _JOIN and all(type(x) is Packed for x in arrays):
        return Packed(op.kernel(*[x.bits for x in arrays], **params), spec.dtype)
    if op.key == "unstack" and type(first) is Packed and first.ndim > 1:
        return [Packed(row, first.spec.dtype) for row in first.bits]
    is_worth_cutting = op.family == "elementwise" and op.key != "cast" and spec.size > 2 * PIECE
    if is_worth_cutting and all(map(_is_row_major, arrays)):
        return _in_pieces(op, arrays, params, spec)
    return None


def _is_row_major(x: Array) -> bool:
    """If all operands are, so is NumPy's result. The order of later sums depends on that."""
    memory = host_memory(x)
    return not x.ndim if memory is None else memory.flags.c_contiguous


def _in_pieces(op: Op, arrays: Sequence[Array], params: Params, spec: Spec) -> Array:
    """A few rows at a time, so that their float32 values never leave the cache."""
    shape = spec.shape
    if all(x.shape in (shape, ()) for x in arrays):  # Then a piece can end anywhere.
        shape, arrays = (spec.size,), [_flat(x) if x.ndim else x for x in arrays]
    is_cut = [x.ndim == len(shape) and len(x) > 1 for x in arrays]
    operands = [x if cut else fetched(x) for x, cut in zip(arrays, is_cut, strict=True)]
    result = Packed.empty(spec) if is_packed(spec) else np.empty(spec.shape, spec.dtype.compute)
    target = (result.bits if isinstance(result, Packed) else result).reshape(shape)
    step = max(PIECE * shape[0] // spec.size, 1)
    for start in range(0, shape[0], step):
        rows = slice(start, start + step)
        piece = [x[rows] if cut else x for x, cut in zip(operands, is_cut, strict=True)]
        values = op.kernel(*piece, **params)
        if isinstance(result, Packed):
            values = values if values.dtype == np.float32 else spec.dtype.convert(values)
            pack(values.ravel(), target[rows].ravel(), result.format)
        else:
            target[rows] = values
    return result


def _flat(x: Array) -> Array:
    return Packed(x.bits.ravel(), x.spec.dtype) if type(x) is Packed else x.ravel()
