"""Configs as JSON. What JSON lacks becomes `{"$": kind, "value": ...}`. Code is only ever named."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_lab import numpy as anp
from autograd_lab.base.config import NAMED_CLASSES, class_name, family_of
from autograd_lab.base.location import located
from autograd_lab.dtypes import Format, as_dtype
from autograd_lab.engine import Tensor, TensorLike, as_tensor
from autograd_lab.nn.config import custom_object, is_named_tuple, look_up, map_items
from autograd_lab.nn.saving.file import Arrays
from autograd_lab.nn.tracking import unused_name

_ARRAY_FUNCTIONS = anp._FUNCTIONS | {
    f"linalg.{name}": getattr(anp.linalg, name) for name in anp.linalg.__all__
}


def _tagged(kind: str, value: object = None, **more: Any) -> dict[str, Any]:
    return {"$": kind, "value": value, **more}


class Writer:
    """Turns values into JSON. Arrays go into `arrays`, and the JSON names them."""

    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays
        self.functions: dict[str, Any] = {}  # By the key that `custom_objects` will need.

    def custom_objects(self) -> dict[str, Any]:
        """All that `load_model` may be asked for, so far."""
        return {name: cls for cls, name in (NAMED_CLASSES.value or {}).items()} | self.functions

    def plain(self, value: Any, place: str = "", layer: str | None = None) -> Any:
        """`place` is where the value stands, such as "dense.activation"."""
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            value = value.item()
        if value is None or type(value) in (str, int, bool):
            return value
        if isinstance(value, str | int):  # Such as an enum's member, of which JSON keeps the value.
            return json.loads(json.dumps(value))
        if isinstance(value, float):
            return value if math.isfinite(value) else _tagged("float", str(value))
        if isinstance(value, dict):
            return self._dict(value, place, layer)
        if isinstance(value, list | tuple):
            items = [self.plain(item, place, layer) for item in value]
            if is_named_tuple(value):
                return _tagged("tuple", items, named=class_name(value))
            return items if isinstance(value, list) else _tagged("tuple", items)
        if isinstance(value, slice):
            return _tagged("slice", self.plain([value.start, value.stop, value.step], place))
        if value is ...:
            return _tagged("ellipsis")
        if isinstance(value, np.dtype | Format) or _is_scalar_type(value):
            return _tagged("dtype", as_dtype(value).name)
        if isinstance(value, Tensor) or (
            isinstance(value, np.ndarray) and value.dtype.kind not in "OUS"
        ):
            tensor, key = as_tensor(value), f"constants/array_{len(self.arrays)}"
            self.arrays[key] = np.asarray(tensor.array)
            kind = "tensor" if isinstance(value, Tensor) else "array"
            return _tagged(kind, key, dtype=tensor.spec.dtype.name)
        if callable(value) and not isinstance(value, TensorLike):
            return self._function(value, place)
        raise located(
            TypeError,
            f"Cannot save {place!r}: it is a {type(value).__name__}, and a file holds only "
            "numbers, strings, arrays and objects that have `get_config`. Give the class that "
            "takes it a `get_config` and a `from_config` that use those.",
        )

    def _dict(self, value: dict[Any, Any], place: str, layer: str | None) -> Any:
        if isinstance(value.get("name"), str) and "trainable" in value:
            layer = value["name"]

        def item(key: Any) -> Any:
            inner = str(key) if layer is None else layer if key == "function" else f"{layer}.{key}"
            return self.plain(value[key], inner, layer)

        if all(isinstance(key, str) for key in value) and "$" not in value:
            return {key: item(key) for key in value}
        return _tagged("dict", [[self.plain(key, place), item(key)] for key in value])

    def _function(self, function: Any, place: str) -> Any:
        """A lambda has no name, and two closures may share one. Those are named by their place."""
        name = getattr(function, "__name__", "")
        if family := family_of(function):
            return _tagged("function", name, family=family)
        if _ARRAY_FUNCTIONS.get(name) is function:
            return _tagged("function", name, family="numpy")
        if _ARRAY_FUNCTIONS.get(f"linalg.{name}") is function:
            return _tagged("function", f"linalg.{name}", family="numpy")
        key = next((key for key, known in self.functions.items() if known == function), None)
        if key is None:
            is_free = name.isidentifier() and name not in self.functions
            key = name if is_free else unused_name(place, self.functions)
            self.functions[key] = function
        return _tagged("function", key, place=place)


def _is_scalar_type(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, np.generic)


def from_json(value: object, arrays: Arrays) -> Any:
    """Undoes `Writer.plain`. Functions come from the current `custom_objects`."""
    if not (isinstance(value, dict) and "$" in value):
        return map_items(lambda item: from_json(item, arrays), value)
    kind, content = value["$"], from_json(value["value"], arrays)
    if kind == "function" and value.get("family") == "numpy" and content in _ARRAY_FUNCTIONS:
        return _ARRAY_FUNCTIONS[content]
    if kind == "tuple" and (named := custom_object(value.get("named", ""))):
        return named._make(content)  # Without its class it is a plain tuple, which may well do.
    if kind == "function":
        return look_up(value.get("family"), content, value.get("place"))
    if kind in ("tensor", "array"):
        tensor = as_tensor(arrays[content], value["dtype"])
        return tensor if kind == "tensor" else np.array(tensor)
    return _MAKERS[kind](content)


_MAKERS: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "dict": dict,
    "tuple": tuple,
    "slice": lambda parts: slice(*parts),
    "ellipsis": lambda _: ...,
    "dtype": lambda name: as_dtype(name).storage,
}
