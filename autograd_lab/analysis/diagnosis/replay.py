"""Runs a recorded step again on plain arrays, in other arithmetic or at another scale.

Each value is shown to a visitor and freed after its last use, so a replay holds little memory.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autograd_lab.analysis.diagnosis import progress
from autograd_lab.analysis.diagnosis.step import RecordedStep
from autograd_lab.compiler.numpy_source import array_function
from autograd_lab.dtypes import Array, DType
from autograd_lab.dtypes.formats import in_pieces
from autograd_lab.engine import CAST, Tensor
from autograd_lab.engine.backward import ADD_N
from autograd_lab.ops.arithmetic import STAND_IN
from autograd_lab.ops.gathering import SCATTER_ADD
from autograd_lab.program.executor import execute
from autograd_lab.program.record import Program
from autograd_lab.program.recording import RecordedNode, Value

Swaps = Mapping[tuple[RecordedNode, Value], Array]
"""For a forward op and one of its inputs: what the op and its backward rule get instead."""

LARGE = 2**17
"""From so many elements on, an array is worth some trouble to save its memory."""


class Arithmetic(enum.Enum):
    """How one op computes in a replay."""

    AS_WRITTEN = "as written"
    FLOAT32 = "float32"  # Narrow floats are not rounded.
    FLOAT64 = "float64"
    # Each dtype keeps its mantissa but gets float64's exponents. The error that is left is
    # rounding noise, so whatever the real step adds to it is overflow or underflow.
    UNBOUNDED = "unbounded"


@dataclass(frozen=True)
class Variation:
    """How a replay differs from the real run. The ops `where` it says use `arithmetic`."""

    arithmetic: Arithmetic = Arithmetic.AS_WRITTEN
    where: Callable[[RecordedNode], bool] = lambda node: True
    scale: float | None = None
    swapped: Swaps = field(default_factory=dict)
    rounded: Container[Value] = ()  # Cast back to their own dtype before anything uses them.
    pinned: Container[Value] = ()  # These stay what they were in the real run.
    lifts_clamps: bool = False


def from_op(first: int, arithmetic: Arithmetic) -> Variation:
    """The ops from number `first` on use `arithmetic`, and nothing holds them to a narrow range."""
    return Variation(arithmetic, lambda node: node.index >= first, lifts_clamps=True)


def replay(
    step: RecordedStep,
    variation: Variation,
    visit: Callable[[Value, Array], None],
    program: Program | None = None,
) -> None:
    """Shows `visit` every value of the step, or of a part of it. Only what differs is computed."""
    widened: set[Value] = set()
    swapped = dict(variation.swapped)
    if variation.lifts_clamps:
        swapped |= lifted([pair for pair in step.clamps if variation.where(pair[0])])

    def evaluate(node: Any, inputs: list[Array]) -> list[Array]:
        how = variation.arithmetic if variation.where(node) else Arithmetic.AS_WRITTEN
        is_plain = how is Arithmetic.AS_WRITTEN
        for place, value in enumerate(node.inputs):
            # A wide stretch casts back. An op's own rule still sees what the op gave.
            is_cast_back = value in variation.rounded and value.maker is not node.owner
            if value in widened and (is_plain or is_cast_back):
                inputs[place] = value.spec.dtype.convert(inputs[place])
            if swapped:
                inputs[place] = swapped.get((node.owner, value), inputs[place])
        outputs = list(map(_held, node.outputs))
        is_same = all(x is _held(value) for x, value in zip(inputs, node.inputs, strict=True))
        if not (is_plain and is_same) or any(y is None for y in outputs):
            outputs = compute(node, inputs, how)
        for place, value in enumerate(node.outputs):
            if value in variation.pinned:
                outputs[place] = value.array
            elif not is_plain:
                widened.add(value)
            y = outputs[place]
            visit(value, value.spec.dtype.convert(y) if value in variation.rounded else y)
        return outputs

    progress.count_replay()
    program = step.program if program is None else program
    values: list[Any] = list(program.inputs)
    arrays = [x.array for x in values]
    if step.seed and step.seed in values and variation.scale not in (None, step.scale):
        arrays[values.index(step.seed)] = np.full_like(step.seed.array, variation.scale)
    with np.errstate(all="ignore"):
        for value, array in zip(values, arrays, strict=True):
            visit(value, array)
        execute(program, arrays, evaluate)


def values_in(step: RecordedStep, variation: Variation, wanted: Iterable[Value]) -> dict:
    """The `wanted` values of a replay, which goes no further than they need."""
    found = dict.fromkeys(wanted)

    def keep(value: Value, array: Array) -> None:
        if value in found:
            found[value] = array

    replay(step, variation, keep, step.program_for(found))
    return found


def lifted(clamps: Iterable[tuple[RecordedNode, Value]]) -> Swaps:
    """Bounds that no finite value reaches. A clamp hides an overflow, and the twin must see it."""
    return {(node, x): np.copysign(np.finfo(np.float32).max, x.array) for node, x in clamps}


def compute(node: RecordedNode, inputs: list[Array], how: Arithmetic) -> list[Array]:
    """The outputs of one op. Call it with NumPy's warnings off."""
    op, dtypes = node.op, [y.spec.dtype for y in node.outputs]
    if op.effect or op.kernel is None:
        return [y.array for y in node.outputs]
    only_moves = op.exact and len({x.dtype for x in inputs if x.dtype.kind == "f"}) == 1
    if how in (Arithmetic.FLOAT64, Arithmetic.UNBOUNDED) and not only_moves:
        inputs = [x.astype(np.float64, copy=False) if x.dtype.kind == "f" else x for x in inputs]
    if op is CAST and dtypes[0].is_float and how is not Arithmetic.AS_WRITTEN:
        wide = dtypes[0].compute if how is Arithmetic.FLOAT32 else np.float64
        is_as_it_is = only_moves and how is not Arithmetic.FLOAT32
        results = [inputs[0] if is_as_it_is else inputs[0].astype(wide, copy=False)]
    elif op is STAND_IN and how in (Arithmetic.FLOAT32, Arithmetic.FLOAT64):
        results = [inputs[1]]  # `quantize` stands a rounded value in for this one.
    else:
        try:
            if how is Arithmetic.AS_WRITTEN:
                return array_function(node)(*inputs) if op.run is None else inputs[: len(dtypes)]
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
        fraction, exponent = np.frexp(piece)
        return np.ldexp(np.rint(fraction * steps) / steps, exponent)

    steps = 2.0 ** (mantissa_bits + 1)
    return values if mantissa_bits >= 52 else in_pieces(rounded, values, is_spare)


class _Forgotten(Tensor):
    """Stands for a large value that is quick to compute again."""

    __slots__ = ("_value",)

    def __init__(self, value: Value) -> None:
        self.spec, self.serial, self._value = value.spec, value.serial, value

    @property
    def array(self) -> Array:
        node = self._value.maker
        assert node is not None
        with np.errstate(all="ignore"):
            return compute(node, [x.array for x in node.inputs], Arithmetic.AS_WRITTEN)[0]


def _held(value: Value) -> Array:
    return None if type(value.kept) is _Forgotten else value.array


def forget_weight_gradients(step: RecordedStep) -> None:
    """They take as much memory as the model does, and nearly every replay computes its own."""
    values = [source.gradient for source in step.weights if source.gradient]
    for _ in range(6):  # Back through casts and sums, to the products that made them.
        makers = [x.maker for x in values if x.maker and x.spec.size >= LARGE]
        makers = [x for x in makers if x.rule_of and not (x.op.multiple or x.op.run or x.op.effect)]
        for node in makers:
            node.outputs[0].kept = _Forgotten(node.outputs[0])
        makers = [x for x in makers if x.op.exact or x.op in (ADD_N, SCATTER_ADD)]
        values = [x for node in makers for x in node.inputs]
