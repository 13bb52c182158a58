"""A save runs the user's constructors again. The rest of their program must not notice."""

from __future__ import annotations

import contextlib
import inspect
import random as python_random
from collections.abc import Iterator
from types import FunctionType
from typing import Any

import numpy as np

from autograd_lab import random
from autograd_lab.base.config import NAMED_CLASSES, is_ours
from autograd_lab.base.functions import cell_contents
from autograd_lab.base.settings import using
from autograd_lab.engine import REPLICA, STRATEGY, Variable, eagerly
from autograd_lab.nn.config import REHEARSED
from autograd_lab.nn.layer import Layer
from autograd_lab.nn.tracking import own_parts, parts_of
from autograd_lab.nn.training.trainer import Trainer
from autograd_lab.precision.policy import POLICY, global_policy, set_global_policy


@contextlib.contextmanager
def unnoticed(model: Trainer) -> Iterator[None]:
    """Puts back the random streams, the global policy, and any count that a class keeps."""
    classes = {type(layer) for layer in model._all_layers()} | set(NAMED_CLASSES.value or ())
    classes = {base for cls in classes for base in cls.__mro__ if not is_ours(base)}
    members = [(cls, name, member) for cls in classes for name, member in vars(cls).items()]
    streams = [random._default, python_random, np.random]
    streams += _streams_in_reach([member for *_, member in members])
    states = [(stream, _state_of(stream)) for stream in streams]
    alone = using({STRATEGY: None, REPLICA: None, POLICY: None})
    with eagerly(), alone, _rehearsing(model):
        policy = global_policy()
        try:
            yield
        finally:
            set_global_policy(policy)
            for stream, state in states:
                _set_state(stream, state)
            for cls, name, member in members:
                if type(member) is int and vars(cls).get(name) != member:
                    setattr(cls, name, member)


@contextlib.contextmanager
def _rehearsing(model: Trainer) -> Iterator[None]:
    """A constructor may borrow a layer from a global, and freeze it or set its weights again."""
    before: dict[int, tuple[dict[str, Any], Any]] = {
        id(part): (dict(vars(part)), getattr(part, "array", None))
        for kind in (Layer, Variable)
        for part in parts_of(model, kind).values()
    }
    made: dict[int, object] = {}
    try:
        with REHEARSED.using(made):
            yield
    finally:
        twins = [each for each in made.values() if isinstance(each, Layer)]
        held = [part for twin in twins for _, part in own_parts(twin) if id(part) not in made]
        held += [
            x for part in held if isinstance(part, Layer) for x in parts_of(part, object).values()
        ]
        for part in (part for part in held if id(part) in before):
            attributes, array = before[id(part)]
            vars(part).clear()
            vars(part).update(attributes)
            if isinstance(part, Variable):
                part.array = array


def _streams_in_reach(members: list[Any]) -> list[Any]:
    """The generators among the members of classes, and among their globals and closures."""
    functions = [inspect.unwrap(f) for f in members if isinstance(f, FunctionType)]
    functions = [f for f in functions if isinstance(f, FunctionType)]
    for names in {id(f.__globals__): f.__globals__ for f in functions}.values():
        members += names.values()
    for f in functions:
        members += [*map(cell_contents, f.__closure__ or ()), *(f.__defaults__ or ())]
    kinds = random.Generator, np.random.Generator, np.random.RandomState
    return [x for x in members if issubclass(type(x), kinds) or type(x) is python_random.Random]


def _state_of(stream: Any) -> Any:
    if isinstance(stream, random.Generator):
        return stream._state.array
    if isinstance(stream, np.random.Generator):
        return stream.bit_generator.state
    return stream.getstate() if hasattr(stream, "getstate") else stream.get_state(legacy=False)


def _set_state(stream: Any, state: Any) -> None:
    if isinstance(stream, random.Generator):
        stream._state.array = state
    elif isinstance(stream, np.random.Generator):
        stream.bit_generator.state = state
    else:
        (stream.setstate if hasattr(stream, "setstate") else stream.set_state)(state)
