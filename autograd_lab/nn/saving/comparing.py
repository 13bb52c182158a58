"""Walks a model and its rebuilt twin side by side, and changes the twin until they are alike."""

from __future__ import annotations

import functools
import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_lab.base.config import NAMED_CLASSES, Config, Configurable, is_ours
from autograd_lab.base.location import located
from autograd_lab.base.tree import map_leaves
from autograd_lab.engine import Tensor, TracedTensor, Variable
from autograd_lab.nn.building import Placeholder
from autograd_lab.nn.config import (
    AutoConfigurable,
    config_scope,
    decode,
    encode,
    policy_config,
    separate_scope,
)
from autograd_lab.nn.context import LOADING
from autograd_lab.nn.layer import Layer
from autograd_lab.nn.metrics import Metric
from autograd_lab.nn.network import Network
from autograd_lab.nn.saving.changes import (
    MISSING,
    Address,
    apply,
    has_settings,
    is_borrowed,
    is_wrapper,
    places_in,
    value_at,
)
from autograd_lab.nn.saving.equality import PARTS, equal, ingredients, kind_of
from autograd_lab.nn.saving.plain import Writer, from_json
from autograd_lab.nn.saving.rebuilding import rebuilt
from autograd_lab.nn.tracking import parts_of
from autograd_lab.nn.training.trainer import Trainer
from autograd_lab.optimizers import Optimizer
from autograd_lab.optimizers.hyperparameters import LearningRate
from autograd_lab.precision.loss_scale import LossScale
from autograd_lab.precision.weights import AutoCastVariable
from autograd_lab.random import Generator

_BULKY = 4096  # Numbers. An attribute that has more is saved only if something uses it.


@dataclass(eq=False)
class Doubt:
    """A difference that counts only if the model's results depend on it."""

    address: Address
    value: Any
    writer: Writer

    @property
    def obstacle(self) -> str | None:
        """Why a file cannot hold the value, if it cannot."""
        return self._trial[0]

    @property
    def is_cheap(self) -> bool:
        """Whether it may as well be saved: it is small, and adds nothing to `custom_objects`."""
        return _size(self.value) <= _BULKY and self._trial == (None, False)

    @functools.cached_property
    def _trial(self) -> tuple[str | None, bool]:
        value, writer = self.value, Writer({})
        if _closes_over_a_part(value):
            return "it is a function that holds a layer or a Variable", True
        unfit = f"it is a {type(value).__name__}, which a file cannot hold"
        writer.functions, known = dict(self.writer.functions), self.writer.custom_objects()
        try:
            with NAMED_CLASSES.using(list(NAMED_CLASSES.value or ())), separate_scope():
                described = writer.plain(encode(value), "value")
                needed = writer.custom_objects()
            with separate_scope(), config_scope(needed), LOADING.using(True):
                again = decode(from_json(described, writer.arrays))
        except Exception:  # It may be anything at all, with a `get_config` of any kind.
            return unfit, True
        # What an object's config leaves out is found afterwards, as for any other object.
        is_whole = _holds(value, (Configurable,)) or equal(value, again, {})
        return None if is_whole else unfit, len(needed) > len(known)


class Comparison:
    def __init__(self, model: Trainer, live: Any, twin: Any, writer: Writer) -> None:
        """`live` is the model itself, or else what it was compiled with."""
        self.live, self.twin, self.writer = live, twin, writer
        self.changes: list[Config] = []
        self.doubts: dict[Address, Doubt] = {}
        self.twins: dict[int, object] = {}  # Of each part that the walk has met, by its id.
        self._stored = set(map(id, parts_of(model, Variable).values()))
        self._first_met: dict[int, Address] = {}
        self._taken: set[int] = set()
        self._values: list[tuple[Address, Any, bool]] = []
        self._chains: list[Address] = []

    def match_structure(self) -> None:
        """Gives the twin the same layers and weights, in the same places, shared alike."""
        self._visit(self.live, (), False, ())

    def match_values(self) -> None:
        """Comes second, because a function's closure may hold any of those parts."""
        for address, value, is_vital in self._values:
            self._match_value(address, value, is_vital)
        for address in reversed(self._chains):
            place = self.writer.plain([*address, "_layers"])
            if any(change["at"][: len(place)] == place for change in self.changes):
                self._change(address, "reconnect")

    def _visit(self, live: Any, address: Address, is_vital: bool, around: tuple[int, ...]) -> None:
        twin = value_at(self.twin, address)
        if isinstance(live, PARTS):
            return self._match_part(live, twin, address)
        if id(live) in around or (isinstance(live, Optimizer) and address != ("optimizer",)):
            return None  # A second optimizer is not saved.
        is_alike = kind_of(live) == kind_of(twin)
        if isinstance(live, dict | list | tuple):
            keys = list(places_in(live))
            is_alike = is_alike and keys == list(places_in(twin))
            if _holds(live, PARTS):
                is_vital = True
                if not is_alike:
                    kind = next(k for k in (dict, list, tuple) if isinstance(live, k))
                    self._change(address, kind.__name__, keys)
            elif not is_alike or _is_data(live):
                return self._values.append((address, live, is_vital))
        elif is_wrapper(live) and isinstance(inspect.unwrap(live), Layer):
            if not is_alike:
                raise self.refusal(address, "it is a transformed layer, which a file cannot hold")
            keys = ["__wrapped__"]
        elif is_alike and has_settings(live) and live is not twin:
            keys = _settings(live, twin)
            self._values.append(((*address, "__class__"), live, True))
        else:
            return self._values.append((address, live, is_vital))
        places = places_in(live)
        for key in keys:
            self._visit(places.get(key, MISSING), (*address, key), is_vital, (*around, id(live)))
        return None

    def _match_part(self, live: Any, twin: Any, address: Address) -> None:
        if id(live) in self.twins:
            if self.twins[id(live)] is twin:
                return
            if id(live) not in self._first_met:
                raise self.refusal(address, "it is a part of the model, but no config says so")
            return self._change(address, "share", list(self._first_met[id(live)]))
        if address and (id(twin) in self._taken or not self._can_become(twin, live)):
            self._make(live, address)
            twin = value_at(self.twin, address)
        self.twins[id(live)], self._first_met[id(live)] = twin, address
        self._taken.add(id(twin))
        if isinstance(live, Layer):
            self._match_layer(live, twin, address)

    def _can_become(self, twin: Any, live: Any) -> bool:
        if twin is live:
            return True
        if isinstance(live, Variable):
            return (
                isinstance(twin, Variable)
                and isinstance(twin, AutoCastVariable) == isinstance(live, AutoCastVariable)
                and twin.spec.matches(live.spec)
                and (id(live) in self._stored or equal(live.array, twin.array, {}))
            )
        if isinstance(live, Generator):
            return isinstance(twin, Generator)
        return (
            equal(type(live), type(twin), {})
            and not is_borrowed(twin)
            and _wiring(live) == _wiring(twin)
            and _plain_arguments(live) == _plain_arguments(twin)
        )

    def _make(self, live: Any, address: Address) -> None:
        if isinstance(live, Variable):
            if type(live) not in (Variable, AutoCastVariable):
                raise self.refusal(address, f"it is a {type(live).__name__}, which only code makes")
            variable = {
                "shape": list(live.shape),
                "dtype": live.spec.dtype.name,
                "autocast": isinstance(live, AutoCastVariable),
                "trainable": live._trainable,
                "values": None if id(live) in self._stored else Tensor(live.array, live.spec),
            }
            self._change(address, "variable", variable)
        elif isinstance(live, Generator):
            self._change(address, "generator")
        else:
            self.store(address, live)

    def _match_layer(self, live: Any, twin: Any, address: Address) -> None:
        if _wiring(live) != _wiring(twin):
            raise self.refusal(address, "its config gives it other inputs, or other connections")
        if live._built_for is not None and not twin.built:
            with separate_scope():
                build = {"policy": policy_config(live.dtype_policy), "arguments": live._built_for}
            self._change(address, "build", build)
        if getattr(live, "_is_chain", False) and live._output_symbols is not None:
            self._chains.append(address)
        names = _settings(live, twin)
        for name in names:
            self._visit(vars(live).get(name, MISSING), (*address, name), False, ())
        order = [name for name in names if _holds(vars(live).get(name), PARTS)]
        if order != [name for name in vars(twin) if name in order]:
            self._change(address, "order", order)

    def _match_value(self, address: Address, live: Any, is_vital: bool) -> None:
        if address[-1] == "__class__":
            if equal(type(live), type(value_at(self.twin, address[:-1])), {}):
                return
            address = address[:-1]
        twin = value_at(self.twin, address)
        # What a trace left behind in an attribute has no values, so nothing can depend on it.
        if _holds(live, (TracedTensor, Placeholder)) or equal(live, twin, self.twins):
            return
        if live is MISSING:
            return self._change(address, "delete")
        doubt = Doubt(address, live, self.writer)
        if is_vital or doubt.is_cheap:
            self.keep(doubt)
        else:
            self.doubts[address] = doubt

    def keep(self, doubt: Doubt) -> None:
        if doubt.obstacle:
            raise self.refusal(doubt.address, doubt.obstacle)
        self.store(doubt.address, doubt.value)
        if _holds(doubt.value, (Configurable,)):
            known = len(self._values)
            self._visit(doubt.value, doubt.address, True, ())
            inner, self._values[known:] = self._values[known:], []
            for address, value, is_vital in inner:
                if address != doubt.address:
                    self._match_value(address, value, is_vital)

    def store(self, address: Address, value: Any) -> None:
        with separate_scope():
            self._change(address, "set", encode(value))

    def _change(self, address: Address, kind: str, value: Any = None) -> None:
        change = {"at": list(address), "kind": kind, "value": value}
        try:
            change = {key: self.writer.plain(x, dotted(address)) for key, x in change.items()}
            with config_scope(self.writer.custom_objects()):
                self.twin = apply(change, self.twin, self.writer.arrays)
        except Exception as error:
            reason = f"it cannot be made again ({type(error).__name__}: {error})"
            raise self.refusal(address, reason) from error
        self.changes.append(change)

    def rebuild(self, description: Config) -> Trainer:
        """Another twin, made as `load_model` will make it."""
        with separate_scope(), config_scope(self.writer.custom_objects()):
            return rebuilt(description, self.writer.arrays)

    def refusal(self, address: Address, reason: str) -> ValueError:
        return refusal(
            f"`{dotted(address) or 'model'}` is not what the constructor makes from the config, "
            f"and {reason}. Set it in the constructor, from arguments that are numbers, strings, "
            "arrays, layers or functions"
        )


def refusal(reason: str) -> ValueError:
    return located(
        ValueError,
        f"Cannot save this model, because it would not load as it is now: {reason}. Or keep only "
        "the weights, with `save_weights`. Nothing was written.",
    )


def dotted(address: Address) -> str:
    return ".".join(str(key).lstrip("_") for key in address if key != "__wrapped__")


def _settings(live: Any, twin: Any) -> list[str]:
    """The attributes of either, but for those that a file holds elsewhere, or need not hold."""
    names = [name for name in {**vars(live), **vars(twin)} if name not in _bookkeeping(live)]
    if isinstance(live, Metric | LossScale):  # Their sums and counters are state, not settings.
        return [name for name in names if not _holds(vars(live).get(name), (Variable,))]
    if isinstance(live, LearningRate):  # Its Variable is saved with the optimizer's state.
        return [] if isinstance(live.source, Variable) else ["source"]
    return names


def _bookkeeping(value: object) -> frozenset[str]:
    bases = Trainer, Layer, Optimizer, Metric, LossScale, AutoConfigurable
    return _own_attributes(next((base for base in bases if isinstance(value, base)), None))


@functools.cache
def _own_attributes(base: type | None) -> frozenset[str]:
    """Asked of a bare instance, so that no list here can fall behind those classes."""
    names = {name for name in vars(base()) if name.startswith("_")} if base else set()
    if base in (Trainer, Layer):
        names |= {"name", "dtype_policy", "built"}
    if base is Trainer:
        names |= {"optimizer", "history", "run_eagerly", "stop_training", "_runner"}
    if base is LossScale:
        names.add("_updated_by_tape")
    return frozenset(names - {"_weights", "_regularized", "_rate"})


def _wiring(layer: Layer) -> object:
    """What no change of attributes can put right: a model's inputs, and a graph's connections."""
    if not isinstance(layer, Network) or layer._output_symbols is None:
        return None
    inputs = map_leaves(lambda symbol: f"{symbol.shape} {symbol._dtype}", layer._input_symbols)
    if layer._graph is None:
        return inputs
    graph = layer._graph.connections()
    with NAMED_CLASSES.using([]), separate_scope():
        writer = Writer({})
        try:
            return (
                inputs,
                writer.plain(encode(graph)),
                [x.tobytes() for x in writer.arrays.values()],
            )
        except TypeError:  # A call has an argument that only the constructor can make.
            return inputs, [call["layer"] for call in graph["calls"]]


def _plain_arguments(layer: Layer) -> object:
    """A layer that was given other numbers is another layer, and has another config."""
    ours = next(cls for cls in type(layer).__mro__ if is_ours(cls))
    if layer._given is None or type(layer).get_config is not ours.get_config:  # type: ignore[attr-defined]
        return None
    given = layer._given.arguments.items()
    return {key: x for key, x in given if isinstance(x, int | str) and key not in _LAYERS_OWN}


_LAYERS_OWN = "name", "dtype", "trainable"


def _holds(value: Any, kinds: tuple[type, ...], depth: int = 16) -> bool:
    """Whether it is one of these, or has one in its lists, tuples and dicts."""
    if isinstance(value, str | int | float):
        return False
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return depth > 0 and any(_holds(item, kinds, depth - 1) for item in items)
    if is_wrapper(value) and not isinstance(value, kinds):
        value = inspect.unwrap(value)
    return isinstance(value, kinds)


def _is_data(value: Any, depth: int = 16) -> bool:
    if isinstance(value, dict | list | tuple):
        return depth > 0 and all(_is_data(item, depth - 1) for item in places_in(value).values())
    return isinstance(value, str | int | float | np.generic | np.ndarray | None)


def _closes_over_a_part(value: Any, depth: int = 4) -> bool:
    """Passed to `load_model`, such a function would go on using the model that was saved."""
    is_open = depth and (callable(value) or isinstance(value, tuple))
    held = ingredients(value) if is_open and not isinstance(value, Configurable | type) else None
    return any(isinstance(x, PARTS) or _closes_over_a_part(x, depth - 1) for x in held or ())


def _size(value: Any, depth: int = 16) -> int:
    if isinstance(value, dict | list | tuple) and depth:
        return sum(_size(item, depth - 1) for item in places_in(value).values())
    return value.size if isinstance(value, np.ndarray | Tensor) else 1
