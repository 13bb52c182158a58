"""How each kind of op is lowered: views, elementwise ops, reductions, joins and indexing."""

from autograd_lab.compiler.loops import operations, python_tasks
from autograd_lab.compiler.loops.lower import Lowering, lowers
from autograd_lab.compiler.loops.operations import BOOL, FLOAT64, INT64
from autograd_lab.compiler.loops.tasks import Branch, Pause, Statement
from autograd_lab.compiler.loops.views import View, number
from autograd_lab.dtypes import DType, Shape
from autograd_lab.dtypes.summation import total_dtype
from autograd_lab.ops.reductions import Axes, count, reduced_shape
from autograd_lab.ops.slicing import Windows
from autograd_lab.program.record import Node

lowers("reshape")(lambda to, node, x, shape: to.reshaped(x, shape))
lowers("transpose")(lambda to, node, x, axes: x.transposed(axes))
lowers("broadcast_to")(lambda to, node, x, shape: x.broadcast(shape))
lowers("slice")(lambda to, node, x, window: x.sliced(window))
lowers("unstack")(lambda to, node, x: [x.along(0, i) for i in range(x.shape[0])])
lowers("wrap_index")(lambda to, node, indices, size: _checked(to, node, indices, size))


@lowers(*operations.ELEMENTWISE)
def _elementwise(to: Lowering, node: Node, *args: View, **params: object) -> View | None:
    key = node.op.key
    flags, operands = (args[:1], args[1:]) if key == "where" else ((), args)
    dtype = operands[0].dtype
    if any(x.dtype != dtype for x in operands) or not operations.takes(key, dtype):
        return None
    into = to.result(node)
    if into.dtype != operations.result_dtype(key, dtype):
        return None
    exponent = params.get("exponent")
    if not to.computes(key, dtype, into.size, exponent):
        return None
    return to.apply(key, *flags, *operands, param=exponent, into=into)


@lowers("cast")
def _cast(to: Lowering, node: Node, x: View, dtype: DType) -> View:
    if dtype.narrow:
        if x.dtype != dtype.compute:  # Going through float32 would round twice.
            x = to.converted(x, FLOAT64)
        into = to.result(node) if x.dtype == dtype.compute else None
        x = to.apply("round", x, param=dtype.format, into=into)
    if x.dtype == dtype.compute:
        return x
    return to.apply("convert", x, param=dtype.compute, into=to.result(node))


@lowers("add_n")
def _add_n(to: Lowering, node: Node, total: View, *terms: View) -> View:
    for term in terms[:-1]:
        total = to.apply("add", total, term)
    return to.apply("add", total, terms[-1], into=to.result(node)) if terms else total


COMBINE = {"sum": "add", "unbroadcast": "add", "cumsum": "add"}
COMBINE |= {"prod": "multiply", "cumprod": "multiply"}
COMBINE |= {"max": "maximum", "min": "minimum", "any": "maximum", "all": "minimum"}


@lowers("sum", "unbroadcast", "prod", "max", "min", "any", "all")
def _reduce(to: Lowering, node: Node, x: View, axes: Axes, **params: object) -> View:
    if count(x.shape, axes) == 1:
        return to.reshaped(x, node.outputs[0].spec.shape)
    return reduce(to, COMBINE[node.op.key], x, axes, to.result(node))


def reduce(to: Lowering, op: str, x: View, axes: Axes, into: View) -> View:
    given = x
    target = to.reshaped(into, reduced_shape(x.shape, axes, keepdims=True)).broadcast(x.shape)
    if all(x.strides[axis] for axis, size in enumerate(x.shape) if size > 1):
        order = sorted(range(len(x.shape)), key=lambda axis: -abs(x.strides[axis]))
        if [a for a in order if x.shape[a] > 1] != [a for a, n in enumerate(x.shape) if n > 1]:
            x, target = x.transposed(order), target.transposed(order)  # Walk as it lies in memory.
    kept = [stride != 0 for stride, size in zip(target.strides, x.shape, strict=True) if size > 1]
    in_order = kept == sorted(kept, reverse=True)  # Each result is finished before the next.
    if x.size and (in_order or to.reduces_any_axes):
        to.loop(Statement(op, target, (x,), mode="reduce"))
    elif op == "add" and (wide := total_dtype(x.dtype, x.size // max(into.size, 1))) != x.dtype:
        totals = reduce(to, op, to.converted(given, wide), axes, to.temporary(into.shape, wide))
        to.apply("convert", totals, param=into.dtype, into=into)
    else:
        to.copy(number(operations.neutral(op, x.dtype), x.dtype), into)
        to.loop(Statement(op, target, (x,), mode="accumulate"))
    return into


@lowers("concatenate", "stack")
def _join(to: Lowering, node: Node, *parts: View, axis: int) -> View:
    out, start = to.result(node), 0
    for part in parts:
        part = part.with_axis(axis) if node.op.key == "stack" else part
        to.copy(part, out.along(axis, range(start, start + part.shape[axis])))
        start += part.shape[axis]
    return out


@lowers("unslice")
def _unslice(to: Lowering, node: Node, *parts: View, windows: Windows, shape: Shape) -> View:
    out = to.result(node)
    to.copy(number(0, out.dtype), out)
    for part, window in zip(parts, windows, strict=True):
        place = out.sliced(window)
        to.apply("add", place, part, into=place)
    return out


def _checked(to: Lowering, node: Node, indices: View, size: int) -> View:
    """Counts negative indices from the left. If one is out of range, Python raises the error."""
    indices = to.converted(indices, INT64)
    if not indices.size:
        return indices
    wrapped = to.apply("wrap", indices, param=size)
    stray = to.apply("outside", wrapped, param=size)
    wrapped = to.harmless(wrapped, stray)
    if stray.size > 1:
        axes = tuple(range(len(stray.shape)))
        stray = reduce(to, "maximum", stray, axes, to.temporary((), BOOL))
    # An op that was expanded explains the mistake in its own words, given its own integers.
    culprit, inputs = to.expanding[0] if to.expanding else (None, [])
    shown = [to.in_memory(x) for x in (indices, *inputs) if x.dtype.kind in "iu"]
    complain = python_tasks.index_error(node, size, culprit)
    to.tasks.append(Branch(stray, [Pause("raise IndexError", complain, shown)], []))
    return wrapped


def by_rows(to: Lowering, node: Node, table: View, indices: View) -> tuple[View, View]:
    """The table's first row and the checked indices, both in the shape of the rows they pick."""
    shape, row_axes = indices.shape + table.shape[1:], len(table.shape) - 1
    indices = _checked(to, node, indices, table.shape[0])
    spread = indices.strided(shape, indices.strides + (0,) * row_axes)
    return to.in_memory(table).along(0, 0).broadcast(shape), spread


@lowers("gather", "take")
def _take(to: Lowering, node: Node, table: View, indices: View) -> View:
    out = to.result(node)
    args = by_rows(to, node, table, indices)
    if table.size:  # Or else every index is stray.
        to.loop(Statement("take", out, args, table.strides[0]), alone=True)
    return out
