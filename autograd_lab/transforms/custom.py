"""`custom_gradient`: a function that brings its own backward rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from autograd_lab.base.functions import Function, function_name, wrapper_for
from autograd_lab.base.location import located
from autograd_lab.engine.assignment import describe
from autograd_lab.engine.backward import dense
from autograd_lab.engine.op import Flags, JointRule, Op
from autograd_lab.engine.tensor import Tensor, TensorLike, as_operand, bind
from autograd_lab.engine.traced import is_eager
from autograd_lab.engine.variable import Variable
from autograd_lab.ops.shapes import batch_size
from autograd_lab.program.control import Control, split
from autograd_lab.program.scopes import scope
from autograd_lab.program.stage import read_all
from autograd_lab.transforms.batching import run_batched, spread
from autograd_lab.transforms.custom_run import CustomCall
from autograd_lab.transforms.custom_staging import Pullback, portable


def custom_gradient(f: Function) -> Function:
    """Decorates a function that returns `(value, backward)`. The new function returns the value.

    `backward` takes a gradient for each result, and returns one, or None, for each positional
    argument. If `f` reads trainable Variables, `backward(g, variables)` returns a pair: those
    gradients, and a list with one for each of the `variables`.
    """
    name = function_name(f)

    @wrapper_for(f)
    def with_custom_gradient(*args: Any, **kwargs: Any) -> Any:
        with scope("call", name):
            run = CustomCall(f, args, kwargs)
            operands = [*run.inputs, *read_all(run.variables)]
            strays = [as_operand(x) for x in run.strays]
            # Eagerly the closure itself is kept, so `print` and the debugger work in it.
            residuals, pullback = ([], run.pullback) if is_eager() else portable(run)
            rule = _rule(name, pullback, len(operands), run.strays)
            inputs = [*run.values, *operands, *strays, *residuals]
            outputs = bind(CUSTOM, *inputs, count=len(run.values), name=name, rule=rule)
            return run.structure.build(outputs)

    return with_custom_gradient


CustomRule = Callable[[Sequence[Any], Sequence[Tensor], Flags], list[Any]]


def _rule(name: str, pullback: Pullback, count: int, strays: Sequence[TensorLike]) -> CustomRule:
    """The op's operands are `count` that the pullback serves, then strays, then residuals."""
    complaints = [
        f"{name} uses {describe(x)} without taking it as a positional argument, so its backward "
        "rule gives no gradient for it. Pass it as an argument, or wrap it in stop_gradient"
        + (", or let the rule take `variables`." if isinstance(x, Variable) else ".")
        for x in strays
    ]

    def rule(g: Sequence[Any], operands: Sequence[Tensor], needed: Flags) -> list[Any]:
        for complaint, is_needed in zip(complaints, needed[count:], strict=False):
            if is_needed:
                raise located(TypeError, complaint)
        if not any(needed[:count]):
            return [None] * len(operands)
        served, _, residuals = split(operands, count, len(complaints))
        return pullback(g, served, residuals) + [None] * (len(operands) - count)

    return rule


def _backward(
    g: Any, out: Any, inputs: list[Tensor], needed: Flags, count: int, name: str, rule: CustomRule
) -> Any:
    pairs = zip(g, out, strict=True)
    g = [dense(part, y.spec) if y.spec.dtype.is_float else None for part, y in pairs]
    return [None] * count + rule(g, inputs[count:], needed[count:])


def _batch(
    op: Op, inputs: list[Tensor], mapped: Flags, count: int, name: str, rule: CustomRule
) -> Any:
    size, operands_mapped = batch_size(inputs, mapped), mapped[count:]

    def for_all_examples(g: Sequence[Any], operands: list[Tensor], needed: Flags) -> list[Any]:
        def for_one(*values: Any) -> list[Any]:
            pairs = zip(rule(values[:count], values[count:], needed), values[count:], strict=True)
            return [part if part is None else dense(part, x.spec) for part, x in pairs]

        flags = [part is not None for part in g] + list(operands_mapped)
        # The engine sums the examples' gradients for an operand that they share.
        return spread(*run_batched(for_one, [*g, *operands], flags), size)

    values = spread(inputs[:count], mapped[:count], size)
    return bind(op, *values, *inputs[count:], count=count, name=name, rule=for_all_examples)


CUSTOM = Op(
    Control.CUSTOM.value,
    lambda *values, count, name, rule: values[:count],
    lambda *specs, count, name, rule: list(specs[:count]),
    joint_rule=JointRule(_backward, keeps_inputs=True),
    run=lambda *inputs, count, name, rule: [Tensor(x.array, x.spec) for x in inputs[:count]],
    batch=_batch,
    formulas=["its own rule"],
    multiple=True,
    exact=True,
)
