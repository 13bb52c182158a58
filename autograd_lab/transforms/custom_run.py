"""One call of a function under `custom_gradient`, and the checks on what its rule returns."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from autograd_lab.base.functions import Function, function_name
from autograd_lab.base.location import located
from autograd_lab.base.matching import leaves_along
from autograd_lab.base.tree import PyTree, flatten
from autograd_lab.dtypes import Way
from autograd_lab.engine import IDENTITY, READ, Op, Params, Variable, as_tensor, is_tracked
from autograd_lab.engine.tensor import (
    Listener,
    Literal,
    Tensor,
    TensorLike,
    as_operand,
    bind,
    next_serial,
    with_dtype,
)
from autograd_lab.ops.gathering import IndexedSlices
from autograd_lab.program.control import split
from autograd_lab.transforms.seeds import seed_for


class CustomCall:
    """One call of the user's function: what went in, what came out, and how to go back."""

    def __init__(self, f: Function, args: Sequence[PyTree], kwargs: dict[str, Any]) -> None:
        self.function, self.kwargs, self.name = f, kwargs, function_name(f)
        leaves, self.args_structure = flatten(tuple(args))
        # Fresh identities tell a use of an argument from a use of the same tensor by closure.
        self.leaves = [_fresh(x) if isinstance(x, TensorLike | np.ndarray) else x for x in leaves]
        self.inputs = [x for x in self.leaves if isinstance(x, Tensor)]
        self.numbers = {x for x in self.inputs if x.spec.dtype.weak and not is_tracked(x)}
        with _Origins() as origins:
            returned = f(*self.args_structure.build(self.leaves), **kwargs)
            if not (isinstance(returned, tuple) and len(returned) == 2 and callable(returned[1])):
                raise located(
                    TypeError, f"Under custom_gradient, {self.name} must return (value, backward)."
                )
            values, self.structure = flatten(returned[0])
            self.values = [as_tensor(value) for value in values]
        self.backward, self.assigns = returned[1], origins.assigns
        self.takes_variables = _takes_variables(self.backward)
        self.variables = [v for v in origins.variables if self.takes_variables and v.trainable]
        known = {x.serial for x in (*self.inputs, *self.variables)}
        self.strays = [x for x in origins.of(self.values) if x.serial not in known]

    def again(self, inputs: Sequence[Tensor]) -> CustomCall:
        fresh = iter(inputs)
        leaves = [next(fresh) if isinstance(x, Tensor) else x for x in self.leaves]
        return CustomCall(self.function, self.args_structure.build(leaves), self.kwargs)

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
        gradients = [*self._for_inputs(found), *for_variables]
        pairs = zip(gradients, self.inputs + self.variables, strict=True)
        return [self._checked(gradient, x) for gradient, x in pairs]

    def _for_inputs(self, found: Any) -> list[Any]:
        parts = self.args_structure.children
        leaves = split(self.leaves, *[part.leaf_count for part in parts])[:-1]
        arguments = list(zip(parts, leaves, strict=True))
        with_tensors = [pair for pair in arguments if any(isinstance(x, Tensor) for x in pair[1])]
        is_sequence = isinstance(found, tuple | list)
        # Under jit a plain number is a tensor too, but the rule may still take it for an option.
        not_numbers = [pair for pair in with_tensors if not all(map(self._is_option, pair[1]))]
        if (len(found) if is_sequence else 1) == len(not_numbers):
            with_tensors = not_numbers
        if len(with_tensors) == 1 and not is_sequence:
            found, is_sequence = [found], True
        elif len(arguments) == 1 and parts[0].kind is not None and is_sequence:
            wrapped = len(found) == 1 and isinstance(found[0], tuple | list | dict)
            found = found if wrapped else [found]
        if is_sequence and len(found) == len(with_tensors):  # `self` and options may be left out.
            arguments = with_tensors
        gradients = dict.fromkeys(self.inputs)
        found = self._counted(found, len(arguments), "arguments")
        for (part, own), given in zip(arguments, found, strict=True):
            what = f"The gradient that the rule of {self.name} returns"
            flat = [None] * len(own) if given is None else leaves_along(part, given, what)
            gradients |= {x: g for g, x in zip(flat, own, strict=True) if isinstance(x, Tensor)}
        return list(gradients.values())

    def _is_option(self, leaf: Any) -> bool:
        return not isinstance(leaf, Tensor) or leaf in self.numbers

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
        if gradient is None or not x.spec.dtype.is_float:
            return None
        what = f"The gradient that the rule of {self.name} returned"
        if isinstance(gradient, IndexedSlices):
            fits = gradient.shape == x.shape and gradient.values.spec.dtype is x.spec.dtype
            return gradient if fits else seed_for(x, gradient.dense(), what)
        if x.spec.dtype.weak:
            gradient = with_dtype(as_operand(gradient), x.spec.dtype.strong)
        return seed_for(x, gradient, what)


def _fresh(x: Any) -> Tensor:
    return bind(IDENTITY, as_operand(x))


def _takes_variables(backward: Function) -> bool:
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
        self.older: dict[int, TensorLike] = {}
        self.parents: dict[int, list[int]] = {}
        self.variables: dict[Variable, None] = {}
        self.assigns = False

    def of(self, values: Sequence[Tensor]) -> list[TensorLike]:
        reached = set(self._serials(values))
        for serial in reversed(self.parents):
            if serial in reached:
                reached.update(self.parents[serial])
        return [self.older[serial] for serial in sorted(reached & self.older.keys())]

    def _serials(self, values: Sequence[TensorLike]) -> list[int]:
        floats = [x for x in values if x.spec.dtype.is_float and type(x) is not Literal]
        for x in floats:
            if x.serial < self.first_serial or isinstance(x, Variable):
                self.older[x.serial] = x
        return [x.serial for x in floats]

    def record(
        self, op: Op, inputs: Sequence[Any], params: Params, outputs: Sequence[Tensor]
    ) -> None:
        if op is READ:
            self.variables[inputs[0]] = None
        parents = self._serials([x for i, x in enumerate(inputs) if op.carries_gradient(i)])
        for out in outputs:
            self.parents[out.serial] = parents

    def note_exit(self, value: TensorLike, way: Way, variable: TensorLike | None) -> None:
        self.assigns |= variable is not None and variable.serial < self.first_serial
