"""A staged `scan` as one op. Each rule is another scan: the backward one runs the other way."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from autograd_lab.base.tree import PyTree, map_leaves
from autograd_lab.dtypes import Spec
from autograd_lab.engine import Flags, Op, Tensor, bind, dense, filled, widen, with_dtype
from autograd_lab.engine.backward import total
from autograd_lab.ops.gathering import IndexedSlices
from autograd_lab.ops.shapes import STACK, batch_size, concatenate, moveaxis, with_shape
from autograd_lab.program.control import Control, split
from autograd_lab.program.executor import interpret
from autograd_lab.program.record import Program
from autograd_lab.program.stage import Staged, signature, stage, tensors_in
from autograd_lab.transforms.forward import Slopes, Tensors
from autograd_lab.transforms.staging import replay
from autograd_lab.transforms.staging.carry import wire

Body = Callable[[PyTree, PyTree], tuple[PyTree, PyTree]]
"""From the carry and one row, to the next carry and what is emitted."""

_MOST_SINGLE_STEPS = 3
_unpacked = operator.itemgetter("body", "consts", "carries", "length", "reverse")


def row_specs(xs: PyTree) -> Any:
    return map_leaves(lambda x: x.spec.row, xs)


def bind_scan(body: Staged, carry: PyTree, xs: PyTree, length: int, reverse: bool) -> Any:
    """One op for a `body` staged from `(carry, x)`. Returns `(carry, ys)`."""
    first = tensors_in(carry)
    values, inputs, consts = wire(body, first)
    carried, ys = split(body.results, len(first))
    # The op also emits each step's carry, for the backward rule. If unused, that is pruned away.
    history = inputs[consts:]
    outputs = [*carried, *body.assigned.values(), *ys, *history]
    program = Program([*inputs, *body.arguments[len(first) :]], body.nodes, outputs)
    params = {"consts": consts, "carries": len(history), "length": length, "reverse": reverse}
    found = bind(SCAN, *values, *tensors_in(xs), body=program, **params)
    last, assigned, stacked, _ = split(found, len(first), len(body.assigned), len(ys))
    return body.finish([*last, *stacked, *assigned])


def _stacked_specs(body: Program, carries: int, length: int) -> list[Spec]:
    return [y.stacked(length) for y in body.output_specs[carries:]]


def _result(*specs: Spec, body: Program, carries: int, length: int, **others: object) -> list[Spec]:
    return [*body.output_specs[:carries], *_stacked_specs(body, carries, length)]


def _in_python(*inputs: Tensor, **params: Any) -> Tensors:
    body, consts, carries, length, reverse = _unpacked(params)
    fixed, carry, xs = split(inputs, consts, carries)
    if not length:
        return [*carry, *[filled(spec, 0) for spec in _stacked_specs(body, carries, 0)]]
    rows: list[Any] = [None] * length
    for i in reversed(range(length)) if reverse else range(length):
        carry, rows[i] = split(interpret(body, [*fixed, *carry, *[x[i] for x in xs]]), carries)
    return [*carry, *[bind(STACK, *column, axis=0) for column in zip(*rows, strict=True)]]


class _Piece(NamedTuple):
    length: int
    ys: Any


def _scan_with_gaps(
    step: Body, carry: list[Any], full: Sequence[Any], xs: PyTree, length: int, reverse: bool
) -> tuple[list[Any], list[_Piece]]:
    """A scan whose carry may hold None. Zeros would not do, because 0 × inf is NaN.

    Steps run one by one until the Nones stay in place. If they never do, they become zeros with
    the specs in `full`. Returns the last carry, and the `ys` piece by piece.
    """

    def without_gaps(carry: list[Any]) -> list[Any]:
        pairs = zip(carry, full, strict=True)
        return [x if x is not None or spec is None else dense(None, spec) for x, spec in pairs]

    def step_without_gaps(carry: list[Any], x: Any) -> Any:
        carry, y = step(carry, x)
        return without_gaps(carry), y

    pieces: list[_Piece] = []
    while length:
        give_up = len(pieces) >= _MOST_SINGLE_STEPS
        carry = without_gaps(carry) if give_up else carry
        body = stage(step_without_gaps if give_up else step, (carry, row_specs(xs)), "scan")
        if signature(body.returns[0]) == signature(carry):
            carry, ys = bind_scan(body, carry, xs, length, reverse)
            pieces.append(_Piece(length, ys))
            break
        carry, y = body.inline(carry, _taken(xs, -1 if reverse else 0))
        pieces.append(_Piece(1, _taken(y, None)))
        xs, length = _taken(xs, slice(-1) if reverse else slice(1, None)), length - 1
    return carry, pieces[:: -1 if reverse else 1]


def _taken(tree: PyTree, index: Any) -> Any:
    return map_leaves(lambda x: _keeping_dtype(x[index], x), tree)


def _keeping_dtype(new: Tensor, old: Tensor) -> Tensor:
    return with_dtype(new, old.spec.dtype)  # Indexing and joining make a weak dtype strong.


def _joined(pieces: Sequence[_Piece], place: int) -> Tensor | None:
    parts = [piece.ys[place] for piece in pieces]
    like = next((part for part in parts if part is not None), None)
    if like is None or len(parts) == 1:
        return like
    specs = [like.spec.row.stacked(piece.length) for piece in pieces]
    return _keeping_dtype(concatenate(list(map(dense, parts, specs))), like)


def _backward(g: Slopes, out: Tensors, inputs: Tensors, needed: Flags, **params: Any) -> list[Any]:
    """Recomputes each step from its carry, and pulls back through it. Sums are not rounded."""
    body, consts, carries, length, reverse = _unpacked(params)
    fixed, _, xs = split(inputs, consts, carries)
    history = out[len(out) - carries :]
    active = replay.active_in_loop(body, needed, consts, carries)
    wide = [x.spec.dtype.strong.wide.spec(x.spec.shape) for x in body.inputs]
    specs = [spec if on else None for spec, on in zip(wide, active, strict=True)]
    sum_specs, carry_specs, _ = split(specs, consts, carries)
    summed: set[int] = set()

    def carried(g: Any, spec: Any) -> Tensor | None:
        return None if g is None or spec is None else widen(dense(g, spec))

    def step(carry: list[Any], x: Any) -> Any:
        (sums, g_carry), (before, row, g_y) = split(carry, consts), x
        given, seeds = [*fixed, *before, *row], g_carry + g_y
        found = replay.pull_back(replay.as_function(body), given, active, seeds, partial=True)
        terms, g_carry, g_row = split(found, consts, carries)
        for i, term in enumerate(terms):
            if isinstance(term, Tensor):
                sums[i] = sums[i] + widen(term)
                summed.add(i)
        # Sparse terms are emitted, so that a step costs nothing for the rows that it did not read.
        sparse = [term if isinstance(term, IndexedSlices) else None for term in terms]
        pairs = zip(g_row, row, strict=True)
        g_row = [g if g is None else total([g], x.spec, keep_sparse=False) for g, x in pairs]
        return [*sums, *map(carried, g_carry, carry_specs)], [*sparse, *g_row]

    zeros = [spec and dense(None, spec) for spec in sum_specs]
    start = [*zeros, *map(carried, g[:carries], carry_specs)]
    walked = (history, xs, g[carries:])
    last, pieces = _scan_with_gaps(step, start, specs[: len(start)], walked, length, not reverse)

    def fixed_gradient(i: int) -> Any:
        parts = [_all_rows(piece.ys[i]) for piece in pieces if piece.ys[i] is not None]
        parts += [last[i]] * (i in summed)
        return total(parts, fixed[i].spec, keep_sparse=True) if parts else None

    g_xs = [_joined(pieces, consts + i) for i in range(len(xs))]
    return [*map(fixed_gradient, range(consts)), *last[consts:], *g_xs]


def _all_rows(steps: IndexedSlices) -> IndexedSlices:
    count = steps.indices.size
    values = with_shape(steps.values, (count, *steps.dense_shape[1:]))
    return type(steps)(values, with_shape(steps.indices, (count,)), steps.dense_shape)


def _forward(inputs: Tensors, tangents: Slopes, **params: Any) -> tuple[Tensors, Slopes]:
    body, consts, carries, length, reverse = _unpacked(params)
    fixed, first, xs = split(inputs, consts, carries)
    d_fixed, d_first, d_xs = split(tangents, consts, carries)

    def step(carry: list[Any], x: Any) -> Any:
        (before, d_before), (row, d_row) = split(carry, carries), x
        found = replay.push_forward(body, fixed + before + row, d_fixed + d_before + d_row)
        (after, y), (d_after, d_y) = [split(values, carries) for values in found]
        return after + d_after, y + d_y

    given = [tangent is not None for tangent in tangents]
    active = replay.active_in_loop(body, given, consts, carries)[consts:]
    full = [None] * carries + [x.spec if on else None for x, on in zip(first, active, strict=False)]
    last, pieces = _scan_with_gaps(step, first + d_first, full, (xs, d_xs), length, reverse)
    ys = _stacked_specs(body, carries, length)
    stacked, d_stacked = split([_joined(pieces, i) for i in range(2 * len(ys))], len(ys))
    return last[:carries] + list(map(dense, stacked, ys)), last[carries:] + d_stacked


def _batch(op: Op, inputs: Tensors, mapped: Flags, **params: Any) -> Tensors:
    body, consts, carries, length, reverse = _unpacked(params)
    size = batch_size(inputs, mapped)
    steady = replay.mapped_in_loop(body, mapped, consts, carries, size)
    fixed, first, xs = split(replay.as_mapped(inputs, mapped, steady, size), consts, carries)
    _, carry_mapped, xs_mapped = split(steady, consts, carries)

    def step(carry: Tensors, row: Tensors) -> Any:
        outputs, differ = replay.on_examples(body, [*fixed, *carry, *row], steady)
        after = replay.as_mapped(outputs[:carries], differ[:carries], carry_mapped, size)
        return after, (outputs[carries:], differ[carries:])

    xs = _swap_examples_and_steps(xs, xs_mapped)
    last, ys = bind_scan(stage(step, (first, row_specs(xs)), "scan"), first, xs, length, reverse)
    return [*last, *_swap_examples_and_steps(*ys)]


def _swap_examples_and_steps(values: Sequence[Tensor], mapped: Flags) -> Tensors:
    pairs = zip(values, mapped, strict=True)
    return [_keeping_dtype(moveaxis(x, 0, 1), x) if is_mapped else x for x, is_mapped in pairs]


def one_example_at_a_time(op: Op, inputs: Tensors, mapped: Flags, **params: Any) -> Tensors:
    """The batching rule of last resort: a scan over the examples."""
    xs = [x if is_mapped else None for x, is_mapped in zip(inputs, mapped, strict=True)]

    def step(carry: None, row: list[Any]) -> Any:
        example = [shared if x is None else x for x, shared in zip(row, inputs, strict=True)]
        return None, bind(op, *example, **params)

    body = stage(step, (None, row_specs(xs)), "vmap")
    return bind_scan(body, None, xs, batch_size(inputs, mapped), reverse=False)[1]


SCAN = replay.control_op(
    Control.SCAN, _in_python, _result, _backward, keeps_outputs=True, forward=_forward, batch=_batch
)
