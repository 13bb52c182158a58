"""Changes: the steps that lead from what a config makes to the model as it was saved.

Each has an *address*: the attribute names, list positions and dict keys that lead to a place.
"""

from __future__ import annotations

import argparse
import copy
import sys
from types import SimpleNamespace
from typing import Any

from autograd_lab.base.config import Config, Configurable
from autograd_lab.base.location import is_user_file
from autograd_lab.dtypes import as_dtype
from autograd_lab.engine import TensorLike, Variable, filled
from autograd_lab.nn.building import making_weights
from autograd_lab.nn.config import (
    REHEARSED,
    decode,
    is_named_tuple,
    policy_from_config,
    separate_scope,
)
from autograd_lab.nn.context import LOADING
from autograd_lab.nn.layer import Layer
from autograd_lab.nn.network import Network
from autograd_lab.nn.saving.file import Arrays
from autograd_lab.nn.saving.plain import from_json
from autograd_lab.optimizers.hyperparameters import LearningRate
from autograd_lab.precision.weights import AutoCastVariable
from autograd_lab.random import Generator

Address = tuple[Any, ...]
MISSING: Any = object()
"""What is at a place that does not exist."""


def apply(change: Config, root: Any, arrays: Arrays) -> Any:
    """Makes one change, and returns the root: a layer is changed in place, and a dict is not."""
    address = tuple(from_json(change["at"], arrays))
    with LOADING.using(True), separate_scope():
        kind, content = change["kind"], from_json(change.get("value"), arrays)
        old = value_at(root, address)
        if kind == "build":
            old.dtype_policy = policy_from_config(content["policy"])
            build_for(old, content["arguments"])
        elif kind == "reconnect":
            for layer in filter(lambda layer: not is_borrowed(layer), old._layers):
                layer._calls = []  # Their shapes are out of date.
            old._reconnect()
        else:
            root = with_value(root, address, _new_value(kind, content, old, root))
    return root


def _new_value(kind: str, content: Any, old: Any, root: Any) -> Any:
    match kind:
        case "set":
            return decode(content)
        case "delete":
            return MISSING
        case "share":
            return value_at(root, tuple(content))
        case "generator":
            return Generator(0)
        case "variable":
            spec = as_dtype(content["dtype"]).spec(tuple(content["shape"]))
            value = filled(spec, 0) if content["values"] is None else content["values"]
            with making_weights():
                cls = AutoCastVariable if content["autocast"] else Variable
                return cls(value, trainable=content["trainable"])
        case "dict" | "list" | "tuple":  # These keys, with what they hold so far.
            items = dict(zip(content, map(places_in(old).get, content), strict=True))
            if kind == "dict":
                return _like(old, items) if isinstance(old, dict) else items
            return list(items.values()) if kind == "list" else tuple(items.values())
        case "order":  # These attributes move to the end. Their order is that of the weights.
            for name in content:
                places_in(old)[name] = places_in(old).pop(name)
            return old
    raise ValueError(f"it has a change of the unknown kind {kind!r}")


def build_for(layer: Layer, arguments: Any) -> None:
    if arguments is not None and not layer.built:
        args, kwargs = arguments
        layer.build(*args, **kwargs)


def is_borrowed(layer: Layer) -> bool:
    """Whether a constructor took it from elsewhere, such as a global. `save` must not touch it."""
    return REHEARSED.value is not None and id(layer) not in REHEARSED.value


def has_settings(value: object) -> bool:
    """Whether its attributes are ours to look at. A file must not reach into anything else."""
    if isinstance(value, Configurable | LearningRate | SimpleNamespace | argparse.Namespace):
        return True
    if isinstance(value, type | TensorLike) or not hasattr(value, "__dict__"):
        return False
    module = type(value).__module__
    file = getattr(sys.modules.get(module), "__file__", None)
    return module.partition(".")[0] not in sys.stdlib_module_names and is_user_file(file or "")


def places_in(value: Any) -> dict[Any, Any]:
    """What an address can lead to from here."""
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if has_settings(value):
        return vars(value)
    return {"__wrapped__": value.__wrapped__} if is_wrapper(value) else {}


def is_wrapper(value: object) -> bool:
    """True of `al.remat(layer)` and the like."""
    return callable(value) and not isinstance(value, type) and hasattr(value, "__wrapped__")


def value_at(root: Any, address: Address) -> Any:
    for key in address:
        is_item = isinstance(root, list | tuple) and key in range(len(root))
        root = root[key] if is_item else places_in(root).get(key, MISSING)
    return root


def with_value(owner: Any, address: Address, value: Any) -> Any:
    """Copies all but layers on the way, since a list or a config object may also be a global."""
    if not address:
        return value
    key, places = address[0], places_in(owner)
    old = places.get(key, MISSING)
    new = with_value(old, address[1:], value)
    if new is old:
        return owner
    if isinstance(owner, Layer) and not is_borrowed(owner):
        if key == "_layers" and isinstance(owner, Network) and owner._graph is not None:
            for call in owner._graph.calls:
                call.layer = new[old.index(call.layer)]
    elif isinstance(owner, dict | list | tuple):
        return _like(owner, {**places, key: new})
    elif has_settings(owner) and not isinstance(owner, Layer):
        owner = copy.copy(owner)
    else:
        raise TypeError(f"{key!r} cannot be set in a {type(owner).__name__}")
    vars(owner)[key] = new
    if new is MISSING:
        del vars(owner)[key]
    return owner


def _like(container: Any, items: dict[Any, Any]) -> Any:
    if isinstance(container, dict):
        container = copy.copy(container)
        container.clear()
        for key, item in items.items():
            container[key] = item
        return container
    if is_named_tuple(container):
        return container._make(items.values())
    return list(items.values()) if isinstance(container, list) else tuple(items.values())
