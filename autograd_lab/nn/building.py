"""Building a layer: the shapes of its arguments, its first values, and runs on shapes alone."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from autograd_lab.base.functions import Function
from autograd_lab.base.location import located
from autograd_lab.base.settings import using
from autograd_lab.base.tree import PyTree, map_leaves
from autograd_lab.dtypes import Spec
from autograd_lab.engine import MUTED, as_tensor, eagerly
from autograd_lab.engine.context import OBSERVERS, REPLICA, Assignments
from autograd_lab.engine.journal import JOURNALS
from autograd_lab.engine.op import Op, Params
from autograd_lab.engine.placement import DEVICE
from autograd_lab.engine.tensor import LEVEL, Level, Tensor, filled
from autograd_lab.nn.context import LOADING, separate_pass
from autograd_lab.precision.weights import WEIGHT_DTYPE


@contextlib.contextmanager
def making_weights(device: str | None = None) -> Iterator[None]:
    """Weights are real values even inside `jit`, belong to all replicas, and are on no tape."""
    apart = using({REPLICA: None, MUTED: False, JOURNALS: (), WEIGHT_DTYPE: None})
    with eagerly(), apart, DEVICE.using(device or DEVICE.value):
        yield


def shapes_for_build(
    build: Function, call: Function, args: tuple[PyTree, ...], kwargs: dict[str, PyTree]
) -> list[Any]:
    """The first argument's shape, or for `build(query_shape, value_shape)` those arguments'."""

    def shapes(tree: Any) -> PyTree:
        return map_leaves(lambda leaf: getattr(leaf, "shape", None), tree)

    names = list(inspect.signature(build).parameters)
    if len(names) < 2 or not all(name.endswith("_shape") for name in names):
        return [shapes(args[0] if args else None)][: len(names)]
    given = inspect.signature(call).bind(*args, **kwargs).arguments
    return [shapes(given.get(name.removesuffix("_shape"))) for name in names]


def initial_value(initializer: Function, spec: Spec, name: str) -> Tensor:
    if LOADING.value:  # The file is about to give the values.
        return filled(spec, 0)
    try:
        inspect.signature(initializer).bind(spec.shape, dtype=None)
        options = {"dtype": spec.dtype.storage}
    except (TypeError, ValueError):
        options = {}
    value = as_tensor(initializer(spec.shape, **options), spec.dtype)
    if value.shape != spec.shape:
        raise located(
            ValueError,
            f"The initializer of {name!r} gave shape {value.shape}, where {spec.shape} was needed.",
        )
    return value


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
