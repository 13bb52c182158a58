"""The settings of loss scales, optimizers and schedules: checked on entry, saved as plain data."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from autograd_lab.base.location import located
from autograd_lab.engine import TensorLike

Config = dict[str, Any]


BUILT_IN: dict[tuple[str, str], Any] = {}
"""Our classes and functions, by family (such as "losses") and name."""

_OUR_PACKAGES = tuple(f"autograd_lab.{p}." for p in ("precision", "optimizers", "nn", "testing"))


def register(family: str, *things: Any) -> None:
    BUILT_IN.update({(family, thing.__name__): thing for thing in things})


def family_of(thing: object) -> str | None:
    """None for a user's class or function, even one that is named like ours."""
    return next((family for (family, _), known in BUILT_IN.items() if known is thing), None)


def is_ours(code: object) -> bool:
    """Whether a class or function is one of our parts for training, and not a user's."""
    return str(getattr(code, "__module__", "")).startswith(_OUR_PACKAGES)


class Configurable:
    """Can be described by plain data, and made again from that."""

    _family: ClassVar[str]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if is_ours(cls) and hasattr(cls, "_family") and not cls.__name__.startswith("_"):
            register(cls._family, cls)

    def get_config(self) -> Config:
        """The arguments that make a new object like this one, as plain data."""
        return {}

    @classmethod
    def from_config(cls, config: Config) -> Self:
        """A new object from what `get_config` returned."""
        return cls(**config)

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.get_config().items())
        return f"{type(self).__name__}({arguments})"


def serialize(instance: Configurable) -> Config:
    """The class name and the config of `instance`, as plain data."""
    return {"class_name": type(instance).__name__, "config": instance.get_config()}


def find_class(saved: object, base: type[Configurable], custom_objects: Config | None) -> Any:
    """The class that `serialize` named: one of the user's, or one of ours."""
    if not isinstance(saved, dict) or not isinstance(saved.get("config"), dict):
        raise located(ValueError, f'Expected "class_name" and "config", but got: {saved!r:.200}')
    name = str(saved.get("class_name"))
    found = (custom_objects or {}).get(name, BUILT_IN.get((base._family, name)))
    if not (isinstance(found, type) and issubclass(found, base)):
        raise located(
            ValueError,
            f"Unknown {base.__name__} {name!r}. Pass custom_objects={{{name!r}: your class}}.",
        )
    return found


def restored(saved: Any, base: type[Configurable], custom_objects: Config | None) -> Any:
    """The loss scale or schedule that `serialize` described. Anything else is returned as it is."""
    if not isinstance(saved, dict):
        return saved
    return find_class(saved, base, custom_objects).from_config(saved["config"])


def checked_number(
    value: object, name: str, wanted: str, allows: Callable[[float], bool] = lambda x: True
) -> float:
    """`value` as a float, if it is a number that `allows` accepts. `wanted` words the error."""
    number = value
    if isinstance(value, TensorLike | np.ndarray) and not value.ndim:
        number = value.item()
    if isinstance(number, numbers.Real) and not isinstance(number, bool):
        result = math.inf if isinstance(number, int) and abs(number) > 1e308 else float(number)
        if allows(result):
            return result
    raise located(ValueError, f"`{name}` must be {wanted}, but got: {value!r:.200}")


def checked_count(value: object, name: str, least: int = 1) -> int:
    wanted = f"a whole number of at least {least}"
    return int(checked_number(value, name, wanted, lambda x: least <= x < 2**62 and x % 1 == 0))


def checked_size(value: object, name: str) -> float:
    return checked_number(value, name, "a finite number of at least 0", lambda x: 0 <= x < math.inf)


def checked_positive(value: object, name: str) -> float:
    return checked_number(value, name, "a finite number above 0", lambda x: 0 < x < math.inf)


def checked_fraction(value: object, name: str) -> float:
    return checked_number(value, name, "at least 0 and below 1", lambda x: 0 <= x < 1)


def checked_flag(value: object, name: str) -> bool:
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise located(ValueError, f"`{name}` must be True or False, but got: {value!r:.200}")
    return bool(value)


def one_of(name: str, value: object, *choices: Any) -> Any:
    if value not in choices:
        listed = " or ".join(map(repr, choices))
        raise located(ValueError, f"`{name}` must be {listed}, but got: {value!r}")
    return value
