"""Configs of layers and their parts, which may hold each other and be shared.

A config names classes and never imports them. A name is looked up among our own classes, or in
the `custom_objects` that the caller gives.
"""

import collections
import contextlib
import difflib
import inspect
import itertools
import re
from collections.abc import Iterator, Mapping
from typing import Any, Self

from autograd_lab.base.config import BUILT_IN, Config, Configurable, class_name, family_of, is_ours
from autograd_lab.base.functions import Function
from autograd_lab.base.location import located
from autograd_lab.base.settings import Setting, using
from autograd_lab.base.tree import PyTree
from autograd_lab.engine import TensorLike
from autograd_lab.precision.policy import POLICY, Policy, as_policy

Identifier = str | Config | Function | None
"""An activation, a loss or the like: its name, its config, its class, or the thing itself."""

_SIMPLE = (str, int, float, type(None))
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


_name_counters: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)

MADE_BY_LOAD: Setting[dict[int, object] | None] = Setting(None)
"""The objects that the current load has made, by id."""
IN_TRIAL = Setting(False)
"""Whether that load is only the trial that comes before a save."""


def fresh_name(kind: str) -> str:
    """For "Dense": "dense", then "dense_1" and so on."""
    name = snake_case(kind).lstrip("_")
    if IN_TRIAL.value:  # A save must not change the name of the user's next layer.
        return f"{name}_{len(MADE_BY_LOAD.value or ())}"
    return f"{name}_{number}" if (number := next(_name_counters[name])) else name


class AutoConfigurable(Configurable):
    """Has `get_config` and `from_config` without writing them.

    Our classes keep each constructor argument in an attribute of the same name. A user's class
    need not, so it is described by the arguments that it was given.
    """

    _given: inspect.BoundArguments | None
    _given_then: inspect.BoundArguments | None  # With copies of the lists and dicts.
    __repr__ = object.__repr__  # `get_config` may refuse a user's class, and `repr` must not.

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        self = super().__new__(cls)
        self._given = self._given_then = None
        if not is_ours(cls):
            with contextlib.suppress(TypeError):  # `__init__` is about to say what is wrong.
                bind = inspect.signature(cls.__init__).bind
                self._given = bind(None, *args, **kwargs)
                self._given_then = bind(None, *_copied(args), **_copied(kwargs))
        if MADE_BY_LOAD.value is not None:
            MADE_BY_LOAD.value[id(self)] = self
        return self

    def get_config(self) -> Config:
        """The constructor's arguments, as data that `from_config` takes."""
        return encode(self._arguments())

    @classmethod
    def from_config(
        cls, config: Config, custom_objects: Mapping[str, object] | None = None
    ) -> Self:
        """A new object, with fresh state, from what `get_config` returned."""
        with config_scope(custom_objects):
            return cls._from_config(config)

    @classmethod
    def _from_config(cls, config: Config) -> Self:
        return cls(**decode(config))

    def _was_given(self, name: str) -> bool:
        given = self._given
        return given is not None and (name in given.arguments or name in given.kwargs)

    def _arguments(self) -> Config:
        ours = [cls for cls in type(self).__mro__ if is_ours(cls)]
        if self._given is None or type(self).get_config is not ours[0].get_config:  # type: ignore[attr-defined]
            return {name: _plain(getattr(self, name)) for name in _parameter_names(ours)}
        now, then = self._by_name(self._given), self._by_name(self._given_then)
        # The caller may have changed a dict since. That concerns us only if we still hold it.
        held = set(map(id, vars(self).values()))
        return {name: value if id(value) in held else then[name] for name, value in now.items()}

    def _by_name(self, given: Any) -> Config:
        arguments: Config = {}
        for name, value in list(given.arguments.items())[1:]:
            kind = given.signature.parameters[name].kind
            if kind is inspect.Parameter.VAR_POSITIONAL:
                raise located(
                    TypeError,
                    f"{type(self).__name__} took `*{name}`, which a config cannot name. Pass those "
                    "arguments by keyword, or define `get_config` and `from_config`.",
                )
            arguments |= value if kind is inspect.Parameter.VAR_KEYWORD else {name: value}
        return arguments


def _copied(value: Any, depth: int = 8) -> Any:
    if not depth or type(value) not in (dict, list, tuple):
        return value
    return map_items(lambda item: _copied(item, depth - 1), value)


def _plain(value: Any) -> Any:
    """A config shows our activations by name, as Keras does."""
    return value.__name__ if callable(value) and family_of(value) == "activations" else value


def _parameter_names(classes: list[Any]) -> Iterator[str]:
    """The named parameters of the first `__init__`, and of those that its `**kwargs` go to."""
    for cls in classes:
        if "__init__" in vars(cls):
            parameters = list(inspect.signature(cls.__init__).parameters.values())[1:]
            yield from (p.name for p in parameters if p.kind not in _VARIADIC)
            if not any(p.kind is inspect.Parameter.VAR_KEYWORD for p in parameters):
                return


_CUSTOM_OBJECTS: Setting[Mapping[str, Any]] = Setting({})
_SEEN: Setting[dict[object, Any] | None] = Setting(None)


@contextlib.contextmanager
def config_scope(custom_objects: Mapping[str, object] | None = None) -> Iterator[dict[Any, Any]]:
    """One outermost `get_config` or `from_config`. Within it, a shared object stays shared."""
    if not isinstance(custom_objects, Mapping | None):
        raise located(TypeError, "`custom_objects` must be a dict, such as {'MyLayer': MyLayer}.")
    seen = {} if _SEEN.value is None else _SEEN.value
    with using({_CUSTOM_OBJECTS: {**_CUSTOM_OBJECTS.value, **(custom_objects or {})}, _SEEN: seen}):
        yield seen


def separate_scope() -> using:
    """For a config that shares no object with the one around it."""
    return _SEEN.using(None)


def custom_object(name: str) -> Any:
    return _CUSTOM_OBJECTS.value.get(name)


def map_items(fn: Function, value: PyTree) -> PyTree:
    """A dict, list or tuple with `fn` applied to each item. Anything else stays as it is."""
    if isinstance(value, dict):
        return {key: fn(item) for key, item in value.items()}
    if isinstance(value, list):
        return [fn(item) for item in value]
    if is_named_tuple(value):
        return type(value)._make(map(fn, value))
    return tuple(map(fn, value)) if type(value) is tuple else value


def is_named_tuple(value: object) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_fields") and hasattr(value, "_make")


def encode(value: PyTree) -> PyTree:
    """`value` with each object that has a config replaced by a description. Functions stay."""
    if isinstance(value, _SIMPLE):
        return value
    with config_scope() as seen:
        if isinstance(value, type | dict | TensorLike) or not hasattr(value, "get_config"):
            return map_items(encode, value)
        number, _ = seen.setdefault(id(value), (len(seen), value))
        return {
            "family": family_of(type(value)),
            "class_name": class_name(value),
            "config": encode(value.get_config()),
            "id": number,
        }


def is_description(value: object) -> bool:
    return isinstance(value, dict) and "class_name" in value and "config" in value


def decode(value: PyTree) -> PyTree:
    """Undoes `encode`."""
    if isinstance(value, _SIMPLE):
        return value
    with config_scope() as seen:
        if not is_description(value):
            return map_items(decode, value)
        key = value.get("id", object()), value["class_name"], repr(value["config"])
        if key not in seen:
            cls = look_up(value.get("family"), value["class_name"])
            # Our `from_config` decodes for itself. Any other expects its arguments ready made.
            ready = family_of(cls) is not None and issubclass(cls, AutoConfigurable)
            seen[key] = cls.from_config(value["config"] if ready else decode(value["config"]))
        return seen[key]


def look_up(family: str | None, name: str, alias: str | None = None) -> Any:
    if family is not None:
        if (family, name) not in BUILT_IN:
            raise located(ValueError, f"autograd_lab has no {name!r} among its {family}.")
        return BUILT_IN[family, name]
    for key in alias, name:
        if key is not None and key in _CUSTOM_OBJECTS.value:
            return _CUSTOM_OBJECTS.value[key]
    is_own_name = name.isidentifier() and name != alias
    raise located(
        ValueError,
        f"{name!r} is your own code, which a config only names. Pass it in, as in "
        f"custom_objects={{{name!r}: {name if is_own_name else 'the_function'}}}.",
    )


def by_name(
    identifier: Identifier, family: str, aliases: Mapping[str, Function] | None = None
) -> Any:
    """Resolves a string, class or config to an object of `family`. A function stays as it is."""
    if isinstance(identifier, dict) and is_description(identifier):
        return decode({"family": family} | identifier)
    if isinstance(identifier, str):
        named = {name: thing for (kind, name), thing in BUILT_IN.items() if kind == family}
        known = {snake_case(name): thing for name, thing in named.items()}
        known |= dict(aliases or {}) | named
        if identifier not in known:
            choices = sorted(name for name in known if name == name.lower())
            close = difflib.get_close_matches(identifier.lower(), choices, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"Use one of {', '.join(choices)}."
            raise located(ValueError, f"{identifier!r} is not one of the {family}. {hint}")
        identifier = known[identifier]
    if isinstance(identifier, type):
        return identifier()
    if not callable(identifier):
        raise located(
            TypeError, f"Expected a name, a function or one of the {family}, not {identifier!r}."
        )
    return identifier


# Beside its constructor's arguments, a layer's config holds its name, policy and `trainable`.


def policy_config(policy: Policy) -> Config:
    return {"name": policy.name, "loss_scale": encode(policy.loss_scale)}


def policy_from_config(value: Any) -> Policy:
    if isinstance(value, dict):
        return Policy(value["name"], decode(value["loss_scale"]))
    return as_policy(value)


def restore_layer(cls: Any, config: Config) -> Any:
    """`cls(**config)`, which also works if `cls` does not hand `name` and `dtype` to its base."""
    arguments = decode(config)
    name, trainable = arguments.pop("name", None), arguments.pop("trainable", True)
    described = arguments.pop("dtype_policy" if "dtype_policy" in arguments else "dtype", None)
    policy = made_under = policy_from_config(described)
    if isinstance(described, dict) and "made_under" in described:
        made_under = policy_from_config(described["made_under"])
    if isinstance(arguments.get("dtype"), dict):
        arguments["dtype"] = policy_from_config(arguments["dtype"])
    if "name" in named_parameters(cls) and name is not None:
        arguments["name"] = name

    layer = cls.__new__(cls, **arguments)
    vars(layer)["_restored"] = name, policy, trainable
    with POLICY.using(made_under):
        layer.__init__(**arguments)
    return layer


def named_parameters(cls: Any) -> list[str]:
    """Those of a constructor that the user wrote."""
    if is_ours(cls.__init__):
        return []
    return list(inspect.signature(cls.__init__).parameters)
