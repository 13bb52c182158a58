"""Shape inference: running a layer on shapes alone, to build it and learn what it returns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from autograd_lab.base.functions import Function
from autograd_lab.base.location import located
from autograd_lab.base.settings import using
from autograd_lab.dtypes import Spec
from autograd_lab.engine.context import OBSERVERS, REPLICA, Assignments
from autograd_lab.engine.op import Op, Params
from autograd_lab.engine.tensor import LEVEL, Level, Tensor, filled
from autograd_lab.nn.context import separate_pass


class Placeholder(Tensor):
    """Zeros that take no memory, so a layer that looks at its values can be built too."""

    __slots__ = ()

    def _first_value(self) -> NoReturn:
        raise located(
            RuntimeError,
            "A layer cannot compute a Variable's first value in `call`. Make the Variable in "
            "`build` or `__init__`, with `add_weight`.",
        )


def placeholder(spec: Spec) -> Tensor:
    return Placeholder(filled(spec, 0).array, spec)


class _ShapesOnly(Level):
    """Checks each op's shapes and computes nothing. Assignments are dropped."""

    name = "shape inference"
    staged = True  # So that a loop's body is visited once.

    def apply(self, op: Op, inputs: Sequence[Any], params: Params) -> Any:
        spec = op.spec_for(*[x.spec for x in inputs], **params)
        return [placeholder(each) for each in spec] if op.multiple else placeholder(spec)

    def assign(self, assignments: Assignments) -> None:
        pass


def infer_shapes(fn: Function, *args: Any, **kwargs: Any) -> Any:
    """Calls `fn` without computing, changing a Variable, or telling any tape or observer."""
    with using({LEVEL: _ShapesOnly(Level()), OBSERVERS: (), REPLICA: None}), separate_pass():
        return fn(*args, **kwargs)
