"""Changes: the steps that lead from what a config makes to the model as it was saved.

Each has an *address*: the attribute names, list positions and dict keys that lead to a place. It
starts in a dict of the model and of what it was compiled with. A file may have been edited, so a
change alters in place only the layers that this load made, and copies whatever else is on its way.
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
from autograd_lab.nn.config import MADE_BY_LOAD, decode, is_named_tuple, separate_scope
from autograd_lab.nn.context import LOADING
from autograd_lab.nn.layer import Layer
from autograd_lab.nn.network import Network
from autograd_lab.nn.saving.file import Arrays
from autograd_lab.nn.saving.plain import from_json
from autograd_lab.optimizers.hyperparameters import LearningRate
from autograd_lab.precision.weights import AutoCastVariable
from autograd_lab.random import Generator

PARTS = (Layer, Variable, Generator)
"""These have an identity: two that look alike are still two."""
MISSING: Any = object()
"""What is at a place that does not exist."""

Address = tuple[Any, ...]


def apply(change: Config, root: Config, arrays: Arrays) -> Config:
    """`root` after one change."""
    address, content = tuple(from_json(change["at"], arrays)), from_json(change["value"], arrays)
    old = value_at(root, address)
    with LOADING.using(True), separate_scope():
        return with_value(root, address, _changed(change["kind"], content, old, root))


def _changed(kind: str, content: Any, old: Any, root: Config) -> Any:
    is_ours_to_change = isinstance(old, Layer) and not is_borrowed(old)
    match kind:
        case "set":
            return decode(content)
        case "delete":
            return MISSING
        case "share" if isinstance(part := value_at(root, tuple(content)), PARTS):
            return part
        case "generator":
            return Generator(0)
        case "variable":
            spec = as_dtype(content["dtype"]).spec(tuple(content["shape"]))
            value = filled(spec, 0) if content["values"] is None else content["values"]
            with making_weights():
                cls = AutoCastVariable if content["autocast"] else Variable
                return cls(value, trainable=content["trainable"])
        case "keys":
            items = {key: value_at(old, (key,)) for key in places_in(content)}
            return _like(old if isinstance(old, type(content)) else content, items)
        case "build" if is_ours_to_change:
            build_for(old, content)
            return old
        case "order" if is_ours_to_change:  # It decides the order of the weights.
            vars(old).update({name: vars(old).pop(name) for name in content})
            return old
    raise ValueError(f"it has a change of the kind {kind!r}, which does not fit its place")


def build_for(layer: Layer, arguments: Any) -> None:
    if arguments is not None and not layer.built:
        args, kwargs = arguments
        type(layer).build(layer, *args, **kwargs)  # Not what a change may have put in its place.
    layer.built = True


def is_borrowed(layer: Layer) -> bool:
    """Whether a constructor took it from elsewhere, such as a global."""
    return id(layer) not in (MADE_BY_LOAD.value or ())


def has_settings(value: object) -> bool:
    """Whether its attributes are ours to look at. A file must not reach into anything else."""
    if isinstance(value, Configurable | LearningRate | SimpleNamespace | argparse.Namespace):
        return True
    if isinstance(value, type | TensorLike) or not hasattr(value, "__dict__"):
        return False
    module = type(value).__module__
    file = getattr(sys.modules.get(module), "__file__", None)
    return module.partition(".")[0] not in sys.stdlib_module_names and is_user_file(file or "")


def is_wrapper(value: object) -> bool:
    """True of `al.remat(layer)` and the like."""
    return callable(value) and not isinstance(value, type) and hasattr(value, "__wrapped__")


def places_in(value: Any) -> dict[Any, Any]:
    """What an address can lead to from here."""
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if has_settings(value):
        return vars(value)
    return {"__wrapped__": value.__wrapped__} if is_wrapper(value) else {}


def value_at(root: Any, address: Address) -> Any:
    for key in address:
        is_item = isinstance(root, list | tuple) and key in range(len(root))
        root = root[key] if is_item else places_in(root).get(key, MISSING)
    return root


def with_value(owner: Any, address: Address, value: Any) -> Any:
    """Copies all but layers on the way, since a list or a config object may also be a global."""
    if not address:
        return value
    key, old = address[0], value_at(owner, address[:1])
    new = with_value(old, address[1:], value)
    if new is old:
        return owner
    if isinstance(owner, dict | list | tuple):
        return _like(owner, {**places_in(owner), key: new})
    if not isinstance(owner, Layer) or is_borrowed(owner):
        is_copied = has_settings(owner) and not isinstance(owner, Layer)
        original, owner = owner, copy.copy(owner) if is_copied else owner
        if owner is original:  # An enum's member, for one, is its own copy.
            raise TypeError(f"{key!r} cannot be set in a {type(owner).__name__}")
    elif key == "_layers" and isinstance(owner, Network) and owner._graph is not None:
        for call in owner._graph.calls:
            call.layer = new[old.index(call.layer)]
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
