"""What a layer's `build` needs: the shapes of the arguments, and the weights' initial values."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

from autograd_lab.base.functions import Function
from autograd_lab.base.location import located
from autograd_lab.base.settings import using
from autograd_lab.base.tree import PyTree, map_leaves
from autograd_lab.dtypes import Spec
from autograd_lab.engine import MUTED, REPLICA, Tensor, as_tensor, eagerly, filled
from autograd_lab.engine.journal import JOURNALS
from autograd_lab.nn.context import LOADING
from autograd_lab.precision.weights import WEIGHT_DTYPE


@contextlib.contextmanager
def making_weights() -> Iterator[None]:
    """Weights are real values even inside `jit`, belong to all replicas, and are on no tape."""
    with eagerly(), using({REPLICA: None, MUTED: False, JOURNALS: (), WEIGHT_DTYPE: None}):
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
