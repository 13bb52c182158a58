"""What happens once in a layer's life: `build`, and the making of weights."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from autograd_lab.base.location import located
from autograd_lab.base.settings import using
from autograd_lab.base.tree import map_leaves
from autograd_lab.dtypes import Spec
from autograd_lab.engine import MUTED, REPLICA, Tensor, as_tensor, eagerly, filled
from autograd_lab.engine.journal import JOURNALS
from autograd_lab.nn.context import context
from autograd_lab.precision.policy import POLICY
from autograd_lab.precision.weights import WEIGHT_DTYPE

if TYPE_CHECKING:
    from autograd_lab.nn.layer import Layer


@contextlib.contextmanager
def making_weights() -> Iterator[None]:
    """Weights are real values even inside `jit`, belong to all replicas, and are on no tape."""
    with eagerly(), using({REPLICA: None, MUTED: False, JOURNALS: (), WEIGHT_DTYPE: None}):
        yield


def as_build_method(build: Callable[..., None]) -> Callable[..., None]:
    """Wraps a subclass's `build`, so that it does the right thing whoever calls it, and when.

    Layers made in `build` get the policy of the layer that makes them.
    """

    @functools.wraps(build)
    def wrapped(layer: Layer, *args: Any, **kwargs: Any) -> None:
        if layer._building:  # A subclass is calling `super().build`.
            return build(layer, *args, **kwargs)
        if layer.built:
            return None
        weights, regularized = dict(layer._weights), list(layer._regularized)
        layer._building = True
        try:
            with making_weights(), POLICY.using(layer.dtype_policy):
                build(layer, *args, **kwargs)
        except BaseException:
            # The next try must not find half of the weights already there.
            layer._weights, layer._regularized = weights, regularized
            raise
        finally:
            layer._building = False
        layer.built, layer._built_for = True, (args, kwargs)
        return None

    return wrapped


def shapes_for_build(layer: Layer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    """The first argument's shape, or for `build(query_shape, value_shape)` those arguments'."""

    def shapes(tree: Any) -> Any:
        return map_leaves(lambda leaf: getattr(leaf, "shape", None), tree)

    names = list(inspect.signature(layer.build).parameters)
    if len(names) < 2 or not all(name.endswith("_shape") for name in names):
        return [shapes(args[0] if args else None)][: len(names)]
    given = inspect.signature(layer.call).bind(*args, **kwargs).arguments
    return [shapes(given.get(name.removesuffix("_shape"))) for name in names]


def first_value(initializer: Callable[..., Any], spec: Spec, name: str) -> Tensor:
    if context.loading:  # The file is about to give the values.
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
