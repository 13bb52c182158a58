"""`scan`: a Python loop on real values, and a single op in a program, however long it is."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from autograd_lab.base.functions import function_name, require_functions
from autograd_lab.base.location import located
from autograd_lab.base.matching import leaves_along
from autograd_lab.base.tree import PyTree, flatten, map_leaves
from autograd_lab.dtypes import common_dtype
from autograd_lab.engine import LEVEL, OBSERVERS, Tensor, as_tensor, with_dtype
from autograd_lab.ops.shapes import concatenate, stack, unstack
from autograd_lab.program.scopes import NO_SCOPE, scope
from autograd_lab.program.stage import Staged, tensors_in
from autograd_lab.transforms.staging.arguments import traceable
from autograd_lab.transforms.staging.carry import final_carry, next_carry, stage_round
from autograd_lab.transforms.staging.scan_op import Body, bind_scan, row_specs


def scan(
    f: Body, init: PyTree, xs: PyTree = None, length: int | None = None, reverse: bool = False
) -> tuple[Any, Any]:
    """Runs `carry, y = f(carry, x)` for each `x` along axis 0 of `xs`, starting from `init`.

    Returns the last carry and the stacked `y`s. All three may be nested structures, and the carry
    must keep its shapes and dtypes. With `reverse` it starts at the end, but `ys[i]` still belongs
    to `xs[i]`. Without `xs`, give `length`.
    """
    require_functions("scan", f=f)
    if isinstance(xs, list) and xs and all(map(_is_plain_number, flatten(xs)[0])):
        xs = as_tensor(xs)  # Plain numbers have no axis of their own, so the list is the axis.
    xs = map_leaves(as_tensor, xs)
    sequences, xs_structure = flatten(xs)
    count = _length(sequences, length)
    leaves, structure = flatten(init)
    carry = [traceable(leaf) for leaf in leaves]

    def step(carry: list[Tensor], x: Any) -> tuple[list[Tensor], Any]:
        result = f(structure.build(carry), x)
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise located(
                TypeError,
                "The body of scan must return a pair (carry, y). With nothing to emit, return "
                "(carry, None).",
            )
        return next_carry(structure, carry, result[0], "scan"), map_leaves(traceable, result[1])

    if LEVEL.value.staged or not count:
        carry, ys = _staged_scan(step, carry, xs, count, bool(reverse))
        return final_carry(structure, carry), ys

    emitted: list[PyTree] = []
    unsettled = 0  # The first steps may compute from a plain number, and so in another dtype.
    with scope("loop", f"scan({function_name(f)})"):
        # One op gives all rows, but a picture is clearer if each step takes its own.
        observed = bool(OBSERVERS.value)
        order = range(count)[:: -1 if reverse else 1]
        columns = [map((x if observed else unstack(x)).__getitem__, order) for x in sequences]
        for i in order:
            with scope("step", f"step {i}") if observed else NO_SCOPE:
                after, y = step(carry, xs_structure.build(map(next, columns)))
            emitted.append(y)
            for place, new in enumerate(after):
                if new.spec.dtype is not carry[place].spec.dtype:
                    unsettled = len(emitted)
            carry = after
        return final_carry(structure, carry), _stacked(emitted, unsettled, reverse)


def _is_plain_number(x: Any) -> bool:
    if isinstance(x, Tensor):  # It may have come through the arguments of jit.
        return x.spec.dtype.weak and not x.ndim
    return type(x) in (bool, int, float)


def _length(sequences: Sequence[Tensor], length: int | None) -> int:
    sizes = [x.shape[0] if x.ndim else "a scalar" for x in sequences]
    sizes += [] if length is None else [operator.index(length)]
    if len(set(sizes)) != 1 or not isinstance(sizes[0], int) or sizes[0] < 0:
        raise located(
            ValueError,
            f"scan needs one number of steps from axis 0 of `xs` and from `length`, but got "
            f"{sizes or 'neither'}. A list of tensors counts as several sequences: stack it.",
        )
    return sizes[0]


def _stacked(emitted: list[Any], unsettled: int, reverse: bool) -> Any:
    structure = flatten(emitted[-1])[1]

    def stacked(column: Sequence[Tensor]) -> Tensor:
        dtype = common_dtype({y.spec.dtype for y in column[unsettled:] or column[-1:]})
        if dtype.weak or not dtype.is_float:  # A `0` in the last steps must not round the others.
            dtype = common_dtype({y.spec.dtype for y in column})
        return stack([with_dtype(y, dtype.strong) for y in column[:: -1 if reverse else 1]])

    rows = [leaves_along(structure, y, "Each `y` of scan") for y in emitted]
    return structure.build(map(stacked, zip(*rows, strict=True)))


def _staged_scan(step: Body, carry: list[Tensor], xs: PyTree, length: int, reverse: bool) -> Any:
    first_ys: list[Tensor] = []

    def strong_step(carry: list[Tensor], x: Any) -> tuple[list[Tensor], Any]:
        carry, y = step(carry, x)
        return carry, map_leaves(as_tensor, y)

    def run_alone(first: Staged) -> list[Tensor]:
        nonlocal xs, length
        if not length:
            return carry
        after, y = first.inline(carry, map_leaves(lambda x: x[-1 if reverse else 0], xs))
        xs, length = map_leaves(lambda x: x[:-1] if reverse else x[1:], xs), length - 1
        first_ys.extend(tensors_in(y))
        return after

    def joined(y: Tensor, rest: Tensor) -> Tensor:
        return concatenate([with_dtype(y, rest.spec.dtype)[None], rest][:: -1 if reverse else 1])

    body, start = stage_round(strong_step, carry, row_specs(xs), "scan", run_alone)
    last, ys = bind_scan(body, start, xs, length, reverse)
    if first_ys:
        leaves, structure = flatten(ys)
        ys = structure.build(map(joined, first_ys, leaves))
    return last, ys
