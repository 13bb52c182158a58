"""Before `save` writes, it loads: it makes a twin of the model, and sees what the config missed."""

from __future__ import annotations

import contextlib
import copy
import dis
import inspect
import random as python_random
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from autograd_lab import random
from autograd_lab.base.config import NAMED_CLASSES, Config, family_of, is_ours
from autograd_lab.base.functions import cell_contents
from autograd_lab.base.settings import using
from autograd_lab.base.tree import PyTree
from autograd_lab.engine import REPLICA, STRATEGY, Variable, eagerly
from autograd_lab.nn.config import REHEARSED, config_scope, separate_scope
from autograd_lab.nn.context import separate_pass
from autograd_lab.nn.graph import placeholders_for
from autograd_lab.nn.saving.changes import MISSING, has_settings, value_at, with_value
from autograd_lab.nn.saving.comparing import Comparison, Doubt, refusal
from autograd_lab.nn.saving.equality import PARTS, equal, kind_of
from autograd_lab.nn.saving.plain import Writer
from autograd_lab.nn.saving.rebuilding import compiled_parts, from_config, rebuilt, recompiled
from autograd_lab.nn.tracking import parts_of
from autograd_lab.nn.training.trainer import Trainer
from autograd_lab.program.compare import same_program
from autograd_lab.program.stage import stage

_STEPS = "train_step", "test_step", "predict_step", "compute_loss", "compute_metrics"


def changes_since_config(model: Trainer, description: Config, writer: Writer) -> Config:
    """What `description` lacks for the model to load as it is now. It raises if nothing will do."""
    _refuse_namesakes(writer)
    with _unnoticed(model), separate_scope(), config_scope(writer.custom_objects()):
        twin, found = _first_twin(description, writer)
        comparison = Comparison(model, model, twin, writer)
        comparison.match_structure()
        comparison.match_values()
        for doubt in _that_matter(comparison, description):
            comparison.keep(doubt)
        if comparison.changes:
            found["changes"] = comparison.changes
        if description["compile"] is not None and (
            changes := _compile_changes(comparison, description)
        ):
            found["compile_changes"] = changes
        _refuse_namesakes(writer)
        if "changes" in found:
            twin = _loaded(description | found, writer)
        _check(model, twin, writer)
    return found


def _first_twin(description: Config, writer: Writer) -> tuple[Trainer, Config]:
    try:
        with contextlib.suppress(Exception):
            return from_config(description, writer.arrays), {}
        with config_scope() as made:
            made.clear()  # Nothing of the first try may be shared with the second.
        return from_config(description | {"changes": []}, writer.arrays), {"changes": []}
    except Exception as error:
        raise _cannot_be_made("it", error) from error


def _compile_changes(of_model: Comparison, description: Config) -> list[Config]:
    model, writer = of_model.live, of_model.writer
    try:
        twin = recompiled(description, writer.arrays, writer.custom_objects())
    except Exception as error:
        raise _cannot_be_made("its optimizer, loss or metrics", error) from error
    live = compiled_parts(model)
    comparison = Comparison(model, live, {key: twin[key] for key in live}, writer)
    comparison.twins |= of_model.twins  # A loss may hold one of the layers.
    comparison.match_structure()
    comparison.match_values()
    for doubt in list(comparison.doubts.values()):
        if _seems_to_matter(doubt, comparison):
            comparison.keep(doubt)
    return comparison.changes


def _cannot_be_made(what: str, error: Exception) -> ValueError:
    return refusal(
        f"{what} cannot be made again from the config ({type(error).__name__}: {error}). "
        "`get_config` must give every argument that the constructor needs. Any kind of dict "
        "comes back as a plain one"
    )


def _loaded(description: Config, writer: Writer) -> Trainer:
    with separate_scope(), config_scope(writer.custom_objects()):
        return rebuilt(description, writer.arrays)


def _check(model: Trainer, twin: Trainer, writer: Writer) -> None:
    """The file names weights by their paths, so those must agree in the end."""
    for kind in PARTS:
        ours, theirs = parts_of(model, kind), parts_of(twin, kind)
        if differing := sorted(ours.keys() ^ theirs.keys()):
            raise refusal(f"{differing[0]!r} would be lost or added. Make it in the constructor")
    again = Comparison(model, model, twin, writer)
    again.match_structure()
    if again.changes:
        raise again.refusal(tuple(again.changes[0]["at"]), "it comes out differently each time")


def _refuse_namesakes(writer: Writer) -> None:
    known = writer.custom_objects()
    for cls in dict.fromkeys(NAMED_CLASSES.value or ()):
        if family_of(cls) is None and not equal(cls, known[cls.__name__], {}):
            raise refusal(
                f"two different things are both called {cls.__name__!r}, and a file tells them "
                "apart by name alone. Rename one of the classes"
            )


# Whether a difference matters. A log, a table or a helper is often only kept, and never used.


def _that_matter(comparison: Comparison, description: Config) -> list[Doubt]:
    doubts = [doubt for doubt in comparison.doubts.values() if _can_be_a_setting(doubt, comparison)]
    if not doubts:
        return []
    description = description | {"changes": comparison.changes}

    def forward_pass(*added: Doubt) -> Any:
        return _forward_pass(comparison, description, added)

    whole = forward_pass(*doubts)
    if not _same_pass(whole, forward_pass(*doubts)):  # It cannot be staged, or not twice alike.
        return [doubt for doubt in doubts if _seems_to_matter(doubt, comparison)]
    needed = []
    if not _same_pass(whole, forward_pass()):
        needed = list(doubts)
        for doubt in sorted(doubts, key=lambda doubt: not doubt.obstacle):
            others = [other for other in needed if other is not doubt]
            if _same_pass(whole, forward_pass(*others)):
                needed = others
    # No targets are at hand, so a step cannot be staged.
    steps = [getattr(type(comparison.live), name) for name in _STEPS]
    return needed + [
        doubt
        for doubt in doubts
        if not any(doubt is other for other in needed)
        and _seems_to_matter(doubt, comparison, [step for step in steps if not is_ours(step)])
    ]


def _can_be_a_setting(doubt: Doubt, comparison: Comparison) -> bool:
    """False of an open file or a lock, which cannot be copied, and must not be used by a twin."""
    try:
        _copy_for(comparison.twin, doubt.value, comparison.live)
    except Exception:
        return False
    return True


def _copy_for(twin: Trainer, value: Any, model: Trainer) -> Any:
    theirs = parts_of(twin, object)
    memo = {id(part): theirs.get(path, part) for path, part in parts_of(model, object).items()}
    return copy.deepcopy(value, memo | {id(model): twin})


def _forward_pass(comparison: Comparison, description: Config, added: tuple[Doubt, ...]) -> Any:
    """The program of a new twin that has these values too, and what it reads. None if it fails."""
    model = comparison.live
    if model._input_symbols is None:
        return None

    def both_ways(x: PyTree) -> PyTree:
        return [(twin(x, training=training), twin.losses) for training in (False, True)]

    with contextlib.suppress(Exception), _unnoticed(model), separate_pass():
        twin = _loaded(description, comparison.writer)
        for doubt in added:
            with_value(twin, doubt.address, _copy_for(twin, doubt.value, model))
        staged = stage(both_ways, [placeholders_for(model._input_symbols)], "save")
        paths = {
            id(v): path for each in (model, twin) for path, v in parts_of(each, Variable).items()
        }
        return staged.program, [list(staged.captured), [paths.get(id(v)) for v in staged.read]]
    return None


def _same_pass(first: Any, second: Any) -> bool:
    if first is None or second is None:
        return False
    return same_program(first[0], second[0]) and equal(first[1], second[1], {})


def _seems_to_matter(doubt: Doubt, comparison: Comparison, methods: Any = None) -> bool:
    """For code that cannot be staged: whether it reads the attribute, and would find it changed.

    An object of the class that the constructor gave it is taken for one that has only been used.
    """
    twin = value_at(comparison.twin, doubt.address)
    is_used_up = kind_of(twin) == kind_of(doubt.value) and not callable(twin)
    # A `compile` of your own sets attributes, and has to be called again after loading.
    if (doubt.obstacle and is_used_up) or (methods is not None and _is_unset(twin, doubt)):
        return False
    path = [value_at(comparison.live, doubt.address[:n]) for n in range(len(doubt.address))]
    if methods is None:
        classes = {cls for owner in path if has_settings(owner) for cls in type(owner).__mro__}
        methods = [method for cls in classes for method in vars(cls).values()]
    names = [key for owner, key in zip(path, doubt.address, strict=True) if has_settings(owner)]
    functions = [inspect.unwrap(getattr(method, "fget", method)) for method in methods]
    codes = [f.__code__ for f in functions if isinstance(f, FunctionType)]
    return not names or any(names[-1] in _attributes_read(code) for code in codes)


def _is_unset(twin: object, doubt: Doubt) -> bool:
    return (twin is MISSING or twin is None) and bool(doubt.obstacle or callable(doubt.value))


def _attributes_read(code: CodeType) -> set[str]:
    loads = ("LOAD_ATTR", "LOAD_METHOD")
    names = {each.argval for each in dis.get_instructions(code) if each.opname in loads}
    inner = (_attributes_read(each) for each in code.co_consts if isinstance(each, CodeType))
    return names.union(*inner)


@contextlib.contextmanager
def _unnoticed(model: Trainer) -> Iterator[None]:
    """The user's constructors run again here, and their later random numbers must not change."""
    streams = [random._default, python_random, np.random, *_streams_in_reach(model)]
    states = [(stream, _state_of(stream)) for stream in streams]
    try:
        with eagerly(), using({REHEARSED: {}, STRATEGY: None, REPLICA: None}):
            yield
    finally:
        for stream, state in states:
            _set_state(stream, state)


def _streams_in_reach(model: Trainer) -> list[Any]:
    """The generators among the globals and closures of the user's classes."""
    classes = {type(layer) for layer in model._all_layers()} | set(NAMED_CLASSES.value or ())
    members = [
        member
        for cls in {base for cls in classes for base in cls.__mro__ if not is_ours(base)}
        for member in vars(cls).values()
    ]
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
