"""Ops that rearrange elements: reshape, transpose, broadcast and join."""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from autograd_lab.base.functions import Function
from autograd_lab.base.location import located
from autograd_lab.dtypes import DTypeLike, Shape, Spec
from autograd_lab.dtypes.from_python import items_in
from autograd_lab.engine import OBSERVERS, Flags, JointRule, Op, Rule, as_tensor, promote
from autograd_lab.engine.tensor import LEVEL, Operand, Tensor, TensorLike, bind, filled, to_tensor
from autograd_lab.ops.axes import AxisLike, ShapeLike, as_axes, as_axis, as_shape

rearranging_op = functools.partial(Op, family="linear", exact=True)
"""An op that only moves elements about, so it is linear and needs no rounding."""

# Helpers for batching rules, where mapped tensors have their examples along axis 0.


def batch_size(inputs: Sequence[Tensor], mapped: Flags) -> int:
    return next(x.shape[0] for x, is_mapped in zip(inputs, mapped, strict=True) if is_mapped)


def map_all(inputs: Sequence[Tensor], mapped: Flags) -> list[Tensor]:
    """Repeats each input that is not mapped for every example."""
    size = batch_size(inputs, mapped)
    pairs = zip(inputs, mapped, strict=True)
    return [x if is_mapped else repeat_for_examples(x, size) for x, is_mapped in pairs]


def repeat_for_examples(x: Tensor, size: int) -> Tensor:
    return bind(BROADCAST_TO, x, shape=(size, *x.shape))


def align_examples(inputs: Sequence[Tensor], mapped: Flags, ndim: int = 0) -> list[Tensor]:
    """Puts 1s after the batch axis, so that broadcasting cannot confuse it with another."""
    pairs = list(zip(inputs, mapped, strict=True))
    ndim = max(ndim, *(x.ndim - is_mapped for x, is_mapped in pairs))
    return [
        bind(RESHAPE, x, shape=(x.shape[0], *(1,) * (ndim + 1 - x.ndim), *x.shape[1:]))
        if is_mapped and x.ndim <= ndim
        else x
        for x, is_mapped in pairs
    ]


def batch_all(op: Op, inputs: Sequence[Tensor], mapped: Flags, **params: Any) -> Any:
    """The batching rule of an op whose inputs all have the output's shape."""
    return bind(op, *map_all(inputs, mapped), **params)


def batch_along_axis(op: Op, inputs: Sequence[Tensor], mapped: Flags, **params: Any) -> Any:
    """The batching rule of an op whose `axis` or `axes` parameter only needs shifting."""
    if "axis" in params:
        params["axis"] += 1
    if "axes" in params:
        params["axes"] = tuple(axis + 1 for axis in params["axes"])
    return bind(op, *map_all(inputs, mapped), **params)


def axis_op(name: str, kernel: Function, rule: Rule, *formulas: str, **options: Any) -> Op:
    """An op that works along its `axis` or `axes`, and keeps the shape and dtype."""
    options |= {"formulas": formulas, "batch": batch_along_axis}
    return Op(name, kernel, lambda x, **params: x, [rule], **options)


def _reshape_result(x: Spec, shape: Shape) -> Spec:
    if math.prod(shape) != x.size or min(shape, default=0) < 0:
        raise located(
            ValueError, f"Cannot reshape the {x.size} elements of shape {x.shape} into {shape}."
        )
    return x.dtype.spec(shape)


RESHAPE: Op = rearranging_op(
    "reshape",
    lambda x, shape: x.reshape(shape),
    _reshape_result,
    rules=[lambda g, out, x, shape: bind(RESHAPE, g, shape=x.shape)],
    batch=lambda op, inputs, mapped, shape: bind(op, *inputs, shape=(len(inputs[0]), *shape)),
)


def reshape(x: Operand, shape: ShapeLike) -> Tensor:
    """The same elements in a new shape. One size may be -1, for whatever is left."""
    x, shape = as_tensor(x), as_shape(shape)
    if shape.count(-1) == 1:
        known = -math.prod(shape)
        if known > 0 and x.size % known == 0:
            shape = tuple(x.size // known if size == -1 else size for size in shape)
    return bind(RESHAPE, x, shape=shape)


def with_shape(x: Tensor, shape: Shape) -> Tensor:
    """`reshape`, skipped where it would change nothing."""
    return x if x.shape == shape else bind(RESHAPE, x, shape=shape)


def expand_dims(a: Operand, axis: int | Sequence[int]) -> Tensor:
    """Inserts an axis of size 1 at each position in `axis`."""
    x = as_tensor(a)
    ndim = x.ndim + len(as_shape(axis))
    new, sizes = as_axes(axis, ndim), iter(x.shape)
    return bind(RESHAPE, x, shape=tuple(1 if i in new else next(sizes) for i in range(ndim)))


TRANSPOSE: Op = rearranging_op(
    "transpose",
    lambda x, axes: x.transpose(axes),
    lambda x, axes: x.dtype.spec(tuple(x.shape[axis] for axis in axes)),
    rules=[lambda g, out, x, axes: bind(TRANSPOSE, g, axes=tuple(map(axes.index, sorted(axes))))],
    batch=lambda op, inputs, mapped, axes: bind(op, *inputs, axes=(0, *(a + 1 for a in axes))),
)


def transpose(a: Operand, axes: AxisLike = None) -> Tensor:
    """Reorders the axes. By default it reverses them."""
    x = as_tensor(a)
    order = tuple(reversed(range(x.ndim))) if axes is None else as_axes(axes, x.ndim)
    if len(order) != x.ndim:
        raise located(ValueError, f"transpose needs all {x.ndim} axes, but got {axes}.")
    return bind(TRANSPOSE, x, axes=order)


def moveaxis(a: Operand, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """Moves axes to new positions, and keeps the others in order."""
    x = as_tensor(a)
    sources, destinations = as_axes(source, x.ndim), as_axes(destination, x.ndim)
    if len(sources) != len(destinations):
        raise located(ValueError, "moveaxis needs one destination for each source.")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(place, axis)
    return bind(TRANSPOSE, x, axes=tuple(order))


def with_axis_at(x: Tensor, source: int, destination: int) -> Tensor:
    """`moveaxis`, skipped where it would change nothing."""
    same = as_axis(source, x.ndim) == as_axis(destination, x.ndim)
    return x if same else moveaxis(x, source, destination)


def matrix_transpose(x: Operand) -> Tensor:
    """Swaps the last two axes."""
    x = as_tensor(x)
    ndim = x.spec.ndim
    if ndim < 2:
        raise located(ValueError, f"A matrix needs two axes, but got shape {x.shape}.")
    return bind(TRANSPOSE, x, axes=(*range(ndim - 2), ndim - 1, ndim - 2))


def _broadcast_result(x: Spec, shape: Shape) -> Spec:
    pairs = zip(reversed(x.shape), reversed(shape), strict=False)
    if x.ndim > len(shape) or min(shape, default=0) < 0 or any(a not in (1, b) for a, b in pairs):
        raise located(ValueError, f"Cannot broadcast shape {x.shape} to {shape}.")
    return x.dtype.spec(shape)


def _batch_broadcast(op: Op, inputs: Sequence[Tensor], mapped: Flags, shape: Shape) -> Tensor:
    (x,) = align_examples(inputs, mapped, len(shape))
    return bind(op, x, shape=(len(x), *shape))


BROADCAST_TO = rearranging_op(
    "broadcast_to",
    np.broadcast_to,
    _broadcast_result,
    rules=[lambda g, out, x, shape: g],  # The engine sums over whatever was broadcast.
    batch=_batch_broadcast,
)


def broadcast_to(array: Operand, shape: ShapeLike) -> Tensor:
    """Repeats `array` along new axes and along axes of size 1."""
    return bind(BROADCAST_TO, as_tensor(array), shape=as_shape(shape))


def spread_to(x: Tensor, shape: Shape) -> Tensor:
    """`broadcast_to`, skipped where it would change nothing."""
    return x if x.shape == shape else bind(BROADCAST_TO, x, shape=shape)


def _concatenate_result(*parts: Spec, axis: int) -> Spec:
    before, after = parts[0].shape[:axis], parts[0].shape[axis + 1 :]
    for part in parts:
        if (part.ndim, part.shape[:axis], part.shape[axis + 1 :]) != (parts[0].ndim, before, after):
            raise located(
                ValueError,
                f"concatenate: shapes {parts[0].shape} and {part.shape} must be equal on every "
                f"axis but axis {axis}.",
            )
    return parts[0].dtype.spec((*before, sum(part.shape[axis] for part in parts), *after))


def _concatenate_backward(
    g: Tensor, out: Spec, parts: Sequence[Spec], needed: Flags, axis: int
) -> list[Tensor | None]:
    ends = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
    return [
        g[(slice(None),) * axis + (slice(start, stop),)] if is_needed else None
        for (start, stop), is_needed in zip(itertools.pairwise(ends), needed, strict=True)
    ]


CONCATENATE = rearranging_op(
    "concatenate",
    lambda *parts, axis: np.concatenate(parts, axis),
    _concatenate_result,
    joint_rule=JointRule(_concatenate_backward),
    formulas=["its part of g"],
    batch=batch_along_axis,
)


def promote_parts(
    name: str, parts: Iterable[Operand], dtype: DTypeLike | None = None
) -> list[Tensor]:
    """Call it before any reshaping, while plain numbers can still adapt to the tensors."""
    parts = [x if dtype is None else as_tensor(x, dtype) for x in parts]
    if not parts:
        raise located(ValueError, f"{name} needs at least one tensor.")
    return promote(*parts)


def concatenate(
    arrays: Iterable[Operand], axis: int | None = 0, *, dtype: DTypeLike | None = None
) -> Tensor:
    """Joins tensors along an existing axis, or flattened if `axis` is None."""
    parts = promote_parts("concatenate", arrays, dtype)
    if axis is None:
        parts, axis = [reshape(part, -1) for part in parts], 0
    return bind(CONCATENATE, *parts, axis=as_axis(axis, parts[0].ndim))


def _stack_result(*parts: Spec, axis: int) -> Spec:
    shape = parts[0].shape
    for part in parts:
        if part.shape != shape:
            raise located(
                ValueError,
                f"Cannot stack shapes {shape} and {part.shape}: the result would be ragged. Pad "
                "them to one shape, or use concatenate.",
            )
    return parts[0].dtype.spec((*shape[:axis], len(parts), *shape[axis:]))


STACK = rearranging_op(
    "stack",
    lambda *parts, axis: np.stack(parts, axis) if axis else np.array(parts),
    _stack_result,
    joint_rule=JointRule(lambda g, out, parts, needed, axis: unstack(with_axis_at(g, axis, 0))),
    formulas=["its slice of g"],
    batch=batch_along_axis,
)


def stack(arrays: Iterable[Operand], axis: int = 0, *, dtype: DTypeLike | None = None) -> Tensor:
    """Joins tensors of one shape along a new axis."""
    parts = promote_parts("stack", arrays, dtype)
    return bind(STACK, *parts, axis=as_axis(axis, parts[0].ndim + 1))


@to_tensor.register(list)
@to_tensor.register(tuple)
def _from_nested(value: Sequence[Operand]) -> Tensor:
    """Tensors in a list are joined by an op, so that their gradients are not lost."""
    has_tensors = any(isinstance(item, TensorLike) for item in items_in(value))
    return stack(value) if has_tensors else to_tensor.dispatch(object)(value)


UNSTACK = rearranging_op(
    "unstack",
    list,
    lambda x: [x.row] * x.shape[0],
    joint_rule=JointRule(
        lambda g, out, inputs, needed: [stack([filled(out[0], 0) if x is None else x for x in g])]
    ),
    formulas=["the rows' gradients, stacked"],
    batch=lambda op, inputs, mapped: unstack(moveaxis(inputs[0], 0, 1)),
    multiple=True,
)


def unstack(x: Tensor) -> list[Tensor]:
    """The rows of `x`. One op for them all costs a tenth of one for each."""
    # In a program or a picture each row is a node, which can be removed or shown by itself.
    if LEVEL.value.staged or OBSERVERS.value or not len(x):
        return list(x)
    return bind(UNSTACK, x)
