"""The level behind `vmap`: each tensor stands for one example, and each op runs on them all."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autograd_lab.base.functions import Function
from autograd_lab.base.location import located
from autograd_lab.base.settings import using
from autograd_lab.dtypes import Array, Shape, Spec, as_dtype
from autograd_lab.engine.assignment import describe
from autograd_lab.engine.backward import ADD_N, UNBROADCAST, match_spec
from autograd_lab.engine.context import AUTOCAST, Assignments
from autograd_lab.engine.op import Flags, Op, Params, Rule
from autograd_lab.engine.tensor import LEVEL, Level, Tensor, bind
from autograd_lab.engine.traced import TracedTensor, TracedValueError, TransformLevel
from autograd_lab.ops import reductions
from autograd_lab.ops.elementwise import batch_elementwise
from autograd_lab.ops.shapes import batch_all, map_all, repeat_for_examples, stack, with_shape


class BatchedTensor(TracedTensor):
    """Has the shape of one example. `examples` has them all, along axis 0."""

    __slots__ = ("examples",)

    def __init__(self, level: Level, examples: Tensor) -> None:
        super().__init__(level, examples.spec.row)
        self.examples = examples

    @property
    def device(self) -> str:
        return self.examples.device

    def _concrete(self, use: str) -> Array:
        raise located(
            TracedValueError,
            f"{use} needs one value, but under vmap this tensor has one for each example. Use "
            "where() or cond() to choose, and the functions of autograd_lab.numpy to compute.",
        )

    def _same_integer(self) -> int | None:
        if isinstance(self.examples, TracedTensor):
            return self.examples._same_integer()
        values = np.unique(self.examples.array)
        return int(values[0]) if len(values) == 1 else None

    def __repr__(self) -> str:
        return f"Tensor(<one example of {self.examples!r}>)"


class BatchLevel(TransformLevel):
    name = "vmap"

    def owns(self, x: object) -> bool:
        return type(x) is BatchedTensor and x.level is self

    def apply(self, op: Op, inputs: Sequence[Any], params: Params) -> Any:
        mapped = [self.owns(x) for x in inputs]
        with using({LEVEL: self.parent, AUTOCAST: None}):
            if True not in mapped:
                return bind(op, *inputs, **params)
            # Shapes are checked for one example, so that an error speaks of what the user wrote.
            spec = op.spec_for(*[x.spec for x in inputs], **params)
            whole = [x.examples if own else x for x, own in zip(inputs, mapped, strict=True)]
            output = batching_rule(op)(op, whole, mapped, **params)
        if op.multiple:
            return [self._wrap(*pair) for pair in zip(output, spec, strict=True)]
        return self._wrap(output, spec)

    def _wrap(self, output: Tensor, spec: Spec) -> Tensor:
        return BatchedTensor(self, output) if output.ndim > spec.ndim else output

    def assign(self, assignments: Assignments) -> None:
        for variable, value in assignments:
            if self.owns(value):
                raise located(
                    ValueError,
                    f"Under vmap each example would assign its own value to {describe(variable)}. "
                    "Return the values, and assign their sum or mean outside vmap.",
                )
        with LEVEL.using(self.parent):
            self.parent.assign(assignments)


def batching_rule(op: Op) -> Function:
    """The op's own, or else the one that its kind allows."""
    by_kind = batch_elementwise if op.family == "elementwise" else _ENGINE_RULES.get(op)
    return op.batch or by_kind or batch_by_looping


def _batch_unbroadcast(op: Op, inputs: list[Tensor], _: Flags, axes: Shape, shape: Shape) -> Tensor:
    (x,) = inputs
    summed = reductions.sum(x, [axis + 1 for axis in axes])
    return with_shape(summed, (len(x), *shape))


_ENGINE_RULES: dict[Op, Function] = {ADD_N: batch_all, UNBROADCAST: _batch_unbroadcast}


def batch_by_looping(op: Op, inputs: Sequence[Tensor], mapped: Flags, /, **params: Any) -> Tensor:
    """For a kernel of which nothing is known: one op that calls it for each example."""
    return bind(_looped(op), *map_all(inputs, mapped), **params)


@functools.lru_cache(maxsize=256)
def _looped(op: Op) -> Op:
    def kernel(*arrays: Array, **params: Any) -> Array:
        rows = [op.kernel(*example, **params) for example in zip(*arrays, strict=True)]
        if rows:
            return np.stack(rows)
        spec = result(*[as_dtype(x.dtype).spec(x.shape) for x in arrays], **params)
        return np.empty(spec.shape, spec.dtype.compute)

    def result(*specs: Spec, **params: Any) -> Spec:
        return op.spec_for(*[x.row for x in specs], **params).stacked(specs[0].shape[0])

    def rule_for(position: int) -> Rule:
        def rule(g: Tensor, *saved: Tensor, **params: Any) -> Tensor | None:
            def for_one(g: Tensor, *saved: Tensor) -> list[Any]:
                needed = tuple([place == position for place in range(len(op.rules))])
                found = op.backward(g, saved, needed, params).get(position)
                return [None if found is None else match_spec(found, saved[1 + position].spec)]

            return map_rows(for_one, g, *saved)[0]

        return rule

    rules = [rule and rule_for(position) for position, rule in enumerate(op.rules)]
    return type(op)(op.name, kernel, result, rules, key=f"{op.key}.looped")


def run_batched(
    fn: Callable[..., Sequence[Any]], inputs: Sequence[Tensor], mapped: Flags
) -> tuple[list[Any], list[bool]]:
    """Runs `fn` on all examples. Returns its outputs, and which of them differ by example."""
    level = BatchLevel(LEVEL.value)
    pairs = zip(inputs, mapped, strict=True)
    examples = [BatchedTensor(level, x) if is_mapped else x for x, is_mapped in pairs]
    outputs = level.run(lambda: fn(*examples))
    differ = [level.owns(out) for out in outputs]
    return [out.examples if d else out for out, d in zip(outputs, differ, strict=True)], differ


def spread(values: Sequence[Any], mapped: Flags, size: int) -> list[Any]:
    """Gives each value that is not mapped a row for every example. None stays None."""
    pairs = zip(values, mapped, strict=True)
    return [x if is_mapped or x is None else repeat_for_examples(x, size) for x, is_mapped in pairs]


def map_rows(fn: Callable[..., Sequence[Any]], *tensors: Tensor) -> list[Any]:
    """`fn` on each row, stacked: through vmap, or one by one if `fn` looks at the numbers."""
    try:
        return spread(*run_batched(fn, tensors, [True] * len(tensors)), len(tensors[0]))
    except TracedValueError:
        columns = zip(*[fn(*rows) for rows in zip(*tensors, strict=True)], strict=True)
        return [None if column[0] is None else stack(column) for column in columns]
