"""Configs: plain data that describes a layer, an optimizer or the like, and names its class."""

from typing import Any, ClassVar, Self

from autograd_lab.base.location import located
from autograd_lab.base.settings import Setting

Config = dict[str, Any]

BUILT_IN: dict[tuple[str, str], Any] = {}
"""Our classes and functions, by family (such as "losses") and name."""

NAMED_CLASSES: Setting[dict[type, str] | None] = Setting(None)
"""Collects the user's classes that a config names, for a `save` that must find them again."""

_OUR_PACKAGES = tuple(f"autograd_lab.{p}." for p in ("precision", "optimizers", "nn", "testing"))


def register(family: str, *things: Any) -> None:
    BUILT_IN.update({(family, thing.__name__): thing for thing in things})


def defined_in(module: dict[str, Any]) -> list[str]:
    """For `__all__`: the public classes and functions that these `globals()` did not import."""
    return [
        name
        for name, value in module.items()
        if name[0] != "_" and getattr(value, "__module__", None) == module["__name__"]
    ]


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


def class_name(instance: object) -> str:
    cls = type(instance)
    if NAMED_CLASSES.value is not None and family_of(cls) is None:
        NAMED_CLASSES.value[cls] = cls.__name__
    return cls.__name__


def serialize(instance: Configurable) -> Config:
    """The class name and the config of `instance`, as plain data."""
    return {"class_name": class_name(instance), "config": instance.get_config()}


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
