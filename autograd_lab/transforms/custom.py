"""`custom_gradient`: a function that brings its own backward rule."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autograd_lab.core.convert import as_tensor, identity, is_eager
from autograd_lab.core.levels import Listener, Params, bind, state
from autograd_lab.core.location import located
from autograd_lab.core.observers import scope
from autograd_lab.core.op import Op
from autograd_lab.core.tensor import Literal, Tensor, TensorLike, next_serial
from autograd_lab.core.tree import flatten
from autograd_lab.core.variable import READ, Variable, describe
from autograd_lab.ir.control import CUSTOM, split
from autograd_lab.ops.gathering import IndexedSlices
from autograd_lab.ops.shapes import batch_size
from autograd_lab.transforms.batching import run_batched, spread
from autograd_lab.transforms.custom_staging import Pullback, portable
from autograd_lab.transforms.functional import function_name
from autograd_lab.transforms.pending import dense
from autograd_lab.transforms.tape import seed_for


def custom_gradient(f: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a function that returns `(value, backward)`. The new function returns the value.

    `backward` takes a gradient for each result, and returns one, or None, for each positional
    argument. If `f` reads trainable Variables, `backward(g, variables)` returns a pair: those
    gradients, and a list with one for each of the `variables`.
    """
    name = function_name(f)

    @functools.wraps(f, updated=())
    def with_custom_gradient(*args: Any, **kwargs: Any) -> Any:
        with scope("call", name):
            run = _Run(f, args, kwargs)
            operands = [*run.inputs, *[bind(READ, v) for v in run.variables]]
            strays = [bind(READ, x) if isinstance(x, Variable) else x for x in run.strays]
            # Eagerly the closure itself is kept, so `print` and the debugger work in it.
            residuals, pullback = ([], run.pullback) if is_eager() else portable(run)
            rule = _rule(name, pullback, len(operands), run.strays)
            inputs = [*run.values, *operands, *strays, *residuals]
            return run.structure.build(
                bind(CUSTOM, *inputs, count=len(run.values), name=name, rule=rule)
            )

    return with_custom_gradient


class _Run:
    """One call of the user's function: what went in, what came out, and how to go back."""

    def __init__(self, f: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.function, self.kwargs, self.name = f, kwargs, function_name(f)
        leaves, self.args_structure = flatten(tuple(args))
        # Fresh identities tell a use of an argument from a use of the same tensor by closure.
        self.leaves = [identity(x) if isinstance(x, TensorLike | np.ndarray) else x for x in leaves]
        self.inputs = [x for x in self.leaves if isinstance(x, Tensor)]
        level, origins = state.level, _Origins()
        level.listen(origins)
        try:
            returned = f(*self.args_structure.build(self.leaves), **kwargs)
            if not (isinstance(returned, tuple) and len(returned) == 2 and callable(returned[1])):
                raise located(
                    TypeError, f"Under custom_gradient, {self.name} must return (value, backward)."
                )
            values, self.structure = flatten(returned[0])
            self.values = [as_tensor(value) for value in values]
        finally:
            level.unlisten(origins)
        self.backward, self.assigns = returned[1], origins.assigns
        self.takes_variables = _takes_variables(self.backward)
        self.variables = [v for v in origins.variables if self.takes_variables and v.trainable]
        known = {x._serial for x in (*self.inputs, *self.variables)}
        reaching = {x._serial: x for value in self.values for x in origins.of(value)}
        self.strays = [x for serial, x in sorted(reaching.items()) if serial not in known]

    def again(self, inputs: Sequence[Tensor]) -> _Run:
        fresh = iter(inputs)
        leaves = [next(fresh) if isinstance(x, Tensor) else x for x in self.leaves]
        return _Run(self.function, self.args_structure.build(leaves), self.kwargs)

    def pullback(self, g: Sequence[Any], *_: Any) -> list[Any]:
        """A checked gradient, or None, for each of the inputs and then each of the variables."""
        upstream = self.structure.build(g)
        upstream = upstream if isinstance(upstream, tuple | list) else [upstream]
        for_variables: Any = []
        if self.variables:
            found = self.backward(*upstream, variables=list(self.variables))
            found, for_variables = self._counted(found, 2, "results, for arguments and `variables`")
            for_variables = self._counted(for_variables, len(self.variables), "Variables")
        elif self.takes_variables:
            found = self.backward(*upstream, variables=[])
            is_pair = isinstance(found, tuple | list) and len(found) == 2
            found = found[0] if is_pair and isinstance(found[1], list) and not found[1] else found
        else:
            found = self.backward(*upstream)
        pairs = zip(
            [*self._for_inputs(found), *for_variables], self.inputs + self.variables, strict=True
        )
        return [self._checked(gradient, x) for gradient, x in pairs]

    def _for_inputs(self, found: Any) -> list[Any]:
        parts = self.args_structure.children
        leaves = split(self.leaves, *[part.leaf_count for part in parts])[:-1]
        arguments = list(zip(parts, leaves, strict=True))
        with_tensors = [pair for pair in arguments if any(isinstance(x, Tensor) for x in pair[1])]
        is_sequence = isinstance(found, tuple | list)
        if len(with_tensors) == 1 and not is_sequence:
            found, is_sequence = [found], True
        elif len(arguments) == 1 and parts[0].kind is not None and is_sequence:
            wrapped = len(found) == 1 and isinstance(found[0], tuple | list | dict)
            found = found if wrapped else [found]
        if is_sequence and len(found) == len(with_tensors):  # `self` and options may be left out.
            arguments = with_tensors
        gradients = []
        for (part, own), given in zip(
            arguments, self._counted(found, len(arguments), "arguments"), strict=True
        ):
            what = f"The gradient that the rule of {self.name} returns"
            flat = [None] * len(own) if given is None else part.leaves_of(given, what)
            gradients += [g for g, x in zip(flat, own, strict=True) if isinstance(x, Tensor)]
        return gradients

    def _counted(self, found: Any, count: int, what: str) -> Sequence[Any]:
        found = found if isinstance(found, tuple | list) else [found]
        if len(found) != count:
            raise located(
                ValueError,
                f"The backward rule of {self.name} returned {len(found)} gradient(s), but there "
                f"are {count} {what}. Return one for each, with None where nothing flows.",
            )
        return found

    def _checked(self, gradient: Any, x: Any) -> Any:
        if gradient is None or not x._spec.dtype.is_float:
            return None
        what = f"The gradient that the rule of {self.name} returned"
        if isinstance(gradient, IndexedSlices):
            fits = gradient.shape == x.shape and gradient.values._spec.dtype is x._spec.dtype
            return gradient if fits else seed_for(x, gradient.dense(), what)
        return seed_for(x, gradient, what)


def _takes_variables(backward: Callable[..., Any]) -> bool:
    code = getattr(backward, "__code__", None)
    if code is None:
        try:
            return "variables" in inspect.signature(backward).parameters
        except ValueError:
            return False
    return "variables" in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


class _Origins(Listener):
    """Follows which older tensors and Variables each new tensor has a derivative for."""

    def __init__(self) -> None:
        self.first_serial = next_serial()
        self.origins: dict[int, frozenset[TensorLike]] = {}
        self.variables: dict[Variable, None] = {}
        self.assigns = False

    def of(self, x: TensorLike) -> frozenset[TensorLike]:
        if not x._spec.dtype.is_float or type(x) is Literal:
            return frozenset()
        if x._serial < self.first_serial or isinstance(x, Variable):
            return frozenset([x])
        return self.origins.get(x._serial, frozenset())

    def record(self, op: Op, inputs: Sequence[Any], params: Params, output: Any) -> None:
        if op is READ:
            self.variables[inputs[0]] = None
        found = [self.of(x) for i, x in enumerate(inputs) if op.carries_gradient(i)]
        for out in output if op.multiple else [output]:
            self.origins[out._serial] = frozenset().union(*found)

    def note_exit(self, value: TensorLike, way: str, variable: Variable | None = None) -> None:
        self.assigns |= variable is not None


Rule = Callable[[Sequence[Any], Sequence[Tensor], Sequence[bool]], list[Any]]


def _rule(name: str, pullback: Pullback, count: int, strays: Sequence[TensorLike]) -> Rule:
    """The op's operands are `count` that the pullback serves, then strays, then residuals."""
    complaints = [
        f"{name} uses {describe(x)} without taking it as a positional argument, so its backward "
        "rule gives no gradient for it. Pass it as an argument, or wrap it in stop_gradient"
        + (", or let the rule take `variables`." if isinstance(x, Variable) else ".")
        for x in strays
    ]

    def rule(g: Sequence[Any], operands: Sequence[Tensor], needed: Sequence[bool]) -> list[Any]:
        for complaint, is_needed in zip(complaints, needed[count:], strict=False):
            if is_needed:
                raise located(TypeError, complaint)
        if not any(needed[:count]):
            return [None] * len(operands)
        served, _, residuals = split(operands, count, len(complaints))
        return pullback(g, served, residuals) + [None] * (len(operands) - count)

    return rule


def _backward(
    g: Any, _out: Any, inputs: Any, needed: Any, count: int, name: str, rule: Rule
) -> Any:
    pairs = zip(g, _out, strict=True)
    g = [dense(part, y._spec) if y._spec.dtype.is_float else None for part, y in pairs]
    return [None] * count + rule(g, inputs[count:], needed[count:])


def _batch(op: Op, inputs: Any, mapped: Any, count: int, name: str, rule: Rule) -> Any:
    size, operands_mapped = batch_size(inputs, mapped), mapped[count:]

    def for_all_examples(g: Sequence[Any], operands: Any, needed: Any) -> list[Any]:
        def for_one(*values: Any) -> list[Any]:
            pairs = zip(rule(values[:count], values[count:], needed), values[count:], strict=True)
            return [part if part is None else dense(part, x._spec) for part, x in pairs]

        flags = [part is not None for part in g] + operands_mapped
        # The engine sums the examples' gradients for an operand that they share.
        return spread(*run_batched(for_one, [*g, *operands], flags), size)

    values = spread(inputs[:count], mapped[:count], size)
    return bind(op, *values, *inputs[count:], count=count, name=name, rule=for_all_examples)


CUSTOM.backward_all, CUSTOM.batch = _backward, _batch
