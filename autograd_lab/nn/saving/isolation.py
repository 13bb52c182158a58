"""A save runs the user's constructors again. The rest of their program must not notice."""

from __future__ import annotations

import contextlib
import functools
import random as python_random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from autograd_lab import random
from autograd_lab.base.config import NAMED_CLASSES, is_ours
from autograd_lab.base.settings import using
from autograd_lab.engine import REPLICA, STRATEGY, Variable, eagerly
from autograd_lab.nn.config import IN_TRIAL, MADE_BY_LOAD
from autograd_lab.nn.layer import Layer
from autograd_lab.nn.tracking import own_parts, parts_of
from autograd_lab.precision.policy import POLICY, global_policy, set_global_policy
from autograd_lab.transforms.staging.reachable import reachable_state


@contextlib.contextmanager
def unnoticed(model: Layer) -> Iterator[None]:
    """Puts back the random streams, the global policy, and any count that a class keeps."""
    classes = {*map(type, model._all_layers()), *(NAMED_CLASSES.value or ())}
    alone = using({STRATEGY: None, REPLICA: None, POLICY: None})
    with eagerly(), alone, _giving_back_borrowed_parts(model), contextlib.ExitStack() as undo:
        undo.callback(set_global_policy, global_policy())
        streams = [random._default, python_random, np.random]
        for (_, name), slot in reachable_state(cls for cls in classes if not is_ours(cls)).items():
            if isinstance(slot.owner, type) and isinstance(name, str) and type(slot.seen) is int:
                undo.callback(_put_back, slot.owner, name, slot.seen)
            streams += filter(_is_stream, slot.seen if type(slot.seen) is tuple else [slot.seen])
        for stream in streams:
            undo.callback(_rewinder(stream))
        yield


def _put_back(cls: type, name: str, count: int) -> None:
    if vars(cls).get(name) != count:
        setattr(cls, name, count)


def _is_stream(value: object) -> bool:
    kinds = random.Generator, np.random.Generator, np.random.RandomState
    return issubclass(type(value), kinds) or type(value) is python_random.Random


def _rewinder(stream: Any) -> Callable[[], None]:
    if isinstance(stream, random.Generator):
        return functools.partial(setattr, stream._state, "array", stream._state.array)
    if isinstance(stream, np.random.Generator):
        return functools.partial(setattr, stream.bit_generator, "state", stream.bit_generator.state)
    if hasattr(stream, "getstate"):
        return functools.partial(stream.setstate, stream.getstate())
    return functools.partial(stream.set_state, stream.get_state(legacy=False))


@contextlib.contextmanager
def _giving_back_borrowed_parts(model: Layer) -> Iterator[None]:
    """A constructor may borrow a layer from a global, and freeze it or set its weights again."""
    before: dict[int, tuple[dict[str, Any], Any]] = {
        id(part): (dict(vars(part)), getattr(part, "array", None))
        for kind in (Layer, Variable)
        for part in parts_of(model, kind).values()
    }
    made: dict[int, object] = {}
    try:
        with using({IN_TRIAL: True, MADE_BY_LOAD: made}):
            yield
    finally:
        layers = [each for each in made.values() if isinstance(each, Layer)]
        held = [part for layer in layers for _, part in own_parts(layer) if id(part) not in made]
        held += [
            x for part in held if isinstance(part, Layer) for x in parts_of(part, object).values()
        ]
        for part in (part for part in held if id(part) in before):
            attributes, array = before[id(part)]
            vars(part).clear()
            vars(part).update(attributes)
            if isinstance(part, Variable):
                part.array = array
