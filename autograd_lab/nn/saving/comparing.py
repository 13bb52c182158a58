"""Walks a model and its loaded copy side by side, and changes the copy until they are alike."""

from __future__ import annotations

import functools
import inspect
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from autograd_lab.base.config import NAMED_CLASSES, Config, Configurable, is_ours
from autograd_lab.base.location import located
from autograd_lab.base.tree import map_leaves
from autograd_lab.engine import Tensor, TracedTensor, Variable
from autograd_lab.nn.building import Placeholder
from autograd_lab.nn.config import AutoConfigurable, config_scope, decode, encode, separate_scope
from autograd_lab.nn.context import LOADING
from autograd_lab.nn.layer import Layer
from autograd_lab.nn.metrics import Metric
from autograd_lab.nn.network import Network
from autograd_lab.nn.saving.changes import (
    MISSING,
    PARTS,
    Address,
    apply,
    has_settings,
    is_borrowed,
    is_wrapper,
    places_in,
    value_at,
)
from autograd_lab.nn.saving.equality import equal, ingredients, kind_of
from autograd_lab.nn.saving.plain import Writer, from_json
from autograd_lab.nn.tracking import is_flat, parts_of
from autograd_lab.nn.training.trainer import Trainer
from autograd_lab.optimizers import Optimizer
from autograd_lab.optimizers.hyperparameters import LearningRate
from autograd_lab.precision.loss_scale import LossScale
from autograd_lab.precision.weights import AutoCastVariable
from autograd_lab.random import Generator

_BULKY = 4096  # Numbers. An attribute that has more is saved only if something uses it.


class Comparison:
    """`original` and `loaded` are dicts of a "model" and of what it was compiled with."""

    def __init__(self, original: Config, loaded: Config, writer: Writer) -> None:
        self.original, self.loaded, self.writer = original, loaded, writer
        self.changes: list[Config] = []
        self.left_out: dict[Address, Any] = {}  # Worth saving, or refusing, only if they are used.
        self._stored = set(map(id, parts_of(original["model"], Variable).values()))
        self._copies: dict[int, object] = {}  # Of each part that the walk has met, by its id.
        self._first_met: dict[int, Address] = {}
        self._taken: set[int] = set()
        self._values: deque[tuple[Address, Any, bool]] = deque()

    def match_parts(self) -> None:
        """Gives the copy the same layers and weights, in the same places, shared alike."""
        for key, value in self.original.items():
            self._visit((key,), value)

    def match_values(self) -> None:
        """Comes second, because a function's closure may hold any of those parts."""
        while self._values:
            address, value, is_needed = self._values.popleft()
            loaded = value_at(self.loaded, address)
            # What a trace left behind in an attribute has no values, so nothing can depend on it.
            if _holds(value, (TracedTensor, Placeholder)) or equal(value, loaded, self._copies):
                continue
            if value is MISSING:
                self._change(address, "delete")
            elif is_needed or _holds(loaded, PARTS) or self._is_cheap(value):
                self.keep(address, value)
            else:
                self.left_out[address] = value

    def keep(self, address: Address, value: Any) -> None:
        if reason := obstacle(value):
            raise refusal_at(address, reason)
        self._change(address, "set", value)
        if _holds(value, (Configurable,)):  # Its config may not tell all either.
            around = tuple(id(value_at(self.original, address[:n])) for n in range(len(address)))
            self._visit_inside(address, value, True, around)

    def _is_cheap(self, value: Any) -> bool:
        """Whether it may as well be saved: it is small, and adds nothing to `custom_objects`."""
        if _size(value) > _BULKY or _closes_over_a_part(value):
            return False
        needed, known = code_needed_for(value), self.writer.custom_objects().values()
        return needed is not None and all(code in known for code in needed)

    def _visit(
        self, address: Address, value: Any, is_needed: bool = False, around: tuple[int, ...] = ()
    ) -> None:
        loaded = value_at(self.loaded, address)
        if isinstance(value, PARTS):
            return self._match_part(address, value, loaded)
        if id(value) in around or (isinstance(value, Optimizer) and address != ("optimizer",)):
            return None  # A second optimizer is not saved.
        if not _have_same_places(value, loaded, self._copies):
            if not _holds(value, PARTS):
                return self._values.append((address, value, is_needed))
            if is_wrapper(value):
                raise refusal_at(address, "it is a transformed layer, which a file cannot hold")
            blank = dict.fromkeys(value) if isinstance(value, dict) else [None] * len(value)
            self._change(address, "keys", tuple(blank) if isinstance(value, tuple) else blank)
            is_needed = True
        return self._visit_inside(address, value, is_needed, around)

    def _visit_inside(
        self, address: Address, value: Any, is_needed: bool, around: tuple[int, ...]
    ) -> None:
        places = places_in(value)
        keys = _settings(value, value_at(self.loaded, address)) if has_settings(value) else places
        for key in keys:
            self._visit((*address, key), places.get(key, MISSING), is_needed, (*around, id(value)))

    def _match_part(self, address: Address, part: Any, loaded: Any) -> None:
        if id(part) in self._copies:
            if self._copies[id(part)] is not loaded:
                self._change(address, "share", list(self._first_met[id(part)]))
            return
        if address != ("model",) and (id(loaded) in self._taken or not self._fits(part, loaded)):
            self._make(address, part)
            loaded = value_at(self.loaded, address)
        self._copies[id(part)], self._first_met[id(part)] = loaded, address
        self._taken.add(id(loaded))
        if not isinstance(part, Layer):
            return
        if _connections(part) != _connections(loaded):
            raise refusal_at(address, "its config gives it other inputs, or other connections")
        if part.built and not loaded.built:
            self._change(address, "build", part._built_for)
        self._visit_inside(address, part, False, ())
        order = [name for name in _settings(part, loaded) if _holds(vars(part).get(name), PARTS)]
        if order != [name for name in vars(loaded) if name in order]:
            self._change(address, "order", order)

    def _fits(self, part: Any, loaded: Any) -> bool:
        """Whether `loaded` can stand for `part`, once its attributes and its values are set."""
        if loaded is part:
            return True
        if isinstance(part, Variable):
            return (
                isinstance(loaded, Variable)
                and isinstance(loaded, AutoCastVariable) == isinstance(part, AutoCastVariable)
                and loaded.spec.matches(part.spec)
                and (id(part) in self._stored or equal(part.array, loaded.array, {}))
            )
        if isinstance(part, Generator):
            return isinstance(loaded, Generator)
        return (
            equal(type(part), type(loaded), {})
            and not is_borrowed(loaded)
            and _connections(part) == _connections(loaded)
            and _plain_arguments(part) == _plain_arguments(loaded)
        )

    def _make(self, address: Address, part: Any) -> None:
        if isinstance(part, Layer):
            self._change(address, "set", part)
        elif isinstance(part, Generator):
            self._change(address, "generator")
        elif type(part) in (Variable, AutoCastVariable):
            variable = {
                "shape": list(part.shape),
                "dtype": part.spec.dtype.name,
                "autocast": isinstance(part, AutoCastVariable),
                "trainable": part._trainable,
                "values": None if id(part) in self._stored else Tensor(part.array, part.spec),
            }
            self._change(address, "variable", variable)
        else:
            raise refusal_at(address, f"it is a {type(part).__name__}, which only code makes")

    def _change(self, address: Address, kind: str, value: Any = None) -> None:
        try:
            with separate_scope():
                change = {"at": list(address), "kind": kind, "value": encode(value)}
            change = {key: self.writer.plain(x, dotted(address)) for key, x in change.items()}
            with config_scope(self.writer.custom_objects()):
                self.loaded = apply(change, self.loaded, self.writer.arrays)
        except Exception as error:
            reason = f"it cannot be made again ({type(error).__name__}: {error})"
            raise refusal_at(address, reason) from error
        self.changes.append(change)


def obstacle(value: Any) -> str | None:
    """Why a file cannot hold the value, if it cannot."""
    if _closes_over_a_part(value):
        return "it is a function that holds a layer or a Variable"
    if code_needed_for(value) is None:
        return f"it is a {type(value).__name__}, which a file cannot hold"
    return None


def code_needed_for(value: Any) -> list[Any] | None:
    """The `custom_objects` with which it comes back from a file. None if it does not."""
    writer = Writer({})
    try:
        with NAMED_CLASSES.using({}), separate_scope():
            described, needed = writer.plain(encode(value), "value"), writer.custom_objects()
        with separate_scope(), config_scope(needed), LOADING.using(True):
            again = decode(from_json(described, writer.arrays))
    except Exception:  # It may be anything at all, with a `get_config` of any kind.
        return None
    is_whole = _holds(value, (Configurable,)) or equal(value, again, {})
    return list(needed.values()) if is_whole else None


def refusal(reason: str) -> ValueError:
    return located(
        ValueError,
        f"Cannot save this model, because it would not load as it is now: {reason}. Or keep only "
        "the weights, with `save_weights`. Nothing was written.",
    )


def refusal_at(address: Address, reason: str) -> ValueError:
    return refusal(
        f"`{dotted(address)}` is not what the constructor makes from the config, and {reason}. "
        "Set it in the constructor, from arguments that are numbers, strings, arrays, layers or "
        "functions"
    )


def dotted(address: Address) -> str:
    names = (str(key).lstrip("_") for key in address if key != "__wrapped__")
    return ".".join(names).removeprefix("model.")


def _have_same_places(value: Any, loaded: Any, copies: dict[int, object]) -> bool:
    """Whether to compare them place by place, and not as wholes."""
    if kind_of(value) != kind_of(loaded):
        return False
    if isinstance(value, dict | list | tuple):
        return not _is_data(value) and list(places_in(value)) == list(places_in(loaded))
    if is_wrapper(value):
        return _holds(value, PARTS)
    return has_settings(value) and value is not loaded and equal(type(value), type(loaded), copies)


def _settings(value: Any, loaded: Any) -> list[str]:
    """The attributes of either, but for those that a file holds elsewhere, or need not hold."""
    if isinstance(value, LearningRate):  # Its Variable is saved with the optimizer's state.
        return [] if isinstance(value.source, Variable) else ["source"]
    bases = Trainer, Layer, Optimizer, Metric, LossScale, AutoConfigurable
    ignored = _bookkeeping(next((base for base in bases if isinstance(value, base)), None))
    names = [name for name in vars(value) | vars(loaded) if name not in ignored]
    if isinstance(value, Metric | LossScale):  # Their sums and counters are state, not settings.
        return [name for name in names if not _holds(vars(value).get(name), (Variable,))]
    return names


@functools.cache
def _bookkeeping(base: type | None) -> frozenset[str]:
    """Asked of a bare instance, so that no list here can fall behind those classes."""
    names = {name for name in vars(base()) if name.startswith("_")} if base else set()
    if base in (Trainer, Layer):
        names |= {"name", "dtype_policy", "built"}
    if base is Trainer:
        names |= {"optimizer", "history", "run_eagerly", "stop_training", "_runner"}
    if base is LossScale:
        names.add("_updated_by_tape")
    return frozenset(names - {"_weights", "_regularized", "_rate"})


def _connections(layer: Layer) -> object:
    """What no change of attributes can put right: a model's inputs, and its graph."""
    if not isinstance(layer, Network) or layer._output_symbols is None:
        return None
    inputs = map_leaves(lambda symbol: f"{symbol.shape} {symbol._dtype}", layer._input_symbols)
    if layer._graph is None:
        return inputs
    graph, writer = layer._graph.connections(), Writer({})
    try:
        with NAMED_CLASSES.using({}), separate_scope():
            described = writer.plain(encode(graph))
    except TypeError:  # A call has an argument that only the constructor can make.
        return inputs, [call["layer"] for call in graph["calls"]]
    return inputs, described, [array.tobytes() for array in writer.arrays.values()]


def _plain_arguments(layer: Layer) -> object:
    """A layer that was given other numbers is another layer, and has another config."""
    ours = next(cls for cls in type(layer).__mro__ if is_ours(cls))
    if layer._given is None or type(layer).get_config is not ours.get_config:  # type: ignore[attr-defined]
        return None
    given, restored = layer._given.arguments.items(), ("name", "dtype", "trainable")
    return {key: x for key, x in given if isinstance(x, int | str) and key not in restored}


def _leaves(value: Any, around: tuple[int, ...] = ()) -> Iterator[Any]:
    """What is in its containers, which may hold themselves. A flat one counts as one leaf."""
    if not isinstance(value, dict | list | tuple) or is_flat(value):
        yield value
    elif id(value) not in around:
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item, (*around, id(value)))


def _holds(value: Any, kinds: tuple[type, ...]) -> bool:
    return any(isinstance(inspect.unwrap(x) if is_wrapper(x) else x, kinds) for x in _leaves(value))


def _is_data(value: Any) -> bool:
    data = str | int | float | np.generic | np.ndarray | dict | list | tuple | None
    return all(isinstance(leaf, data) for leaf in _leaves(value))


def _size(value: Any) -> int:
    return sum(
        x.size if isinstance(x, np.ndarray | Tensor) else len(x) if is_flat(x) else 1
        for x in _leaves(value)
    )


def _closes_over_a_part(value: Any, depth: int = 4) -> bool:
    """Passed to `load_model`, such a function would go on using the model that was saved."""
    is_open = depth and (callable(value) or isinstance(value, tuple))
    held = ingredients(value) if is_open and not isinstance(value, Configurable | type) else None
    return any(isinstance(x, PARTS) or _closes_over_a_part(x, depth - 1) for x in held or ())
