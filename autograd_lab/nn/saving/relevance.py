"""Whether a difference matters. A log, a table or a helper is often only kept, and never used."""

from __future__ import annotations

import contextlib
import copy
import dis
import inspect
from types import CodeType, FunctionType
from typing import Any

from autograd_lab.base.config import Config, is_ours
from autograd_lab.base.tree import PyTree
from autograd_lab.engine import Variable
from autograd_lab.nn.context import separate_pass
from autograd_lab.nn.graph import placeholders_for
from autograd_lab.nn.saving.changes import MISSING, has_settings, value_at, with_value
from autograd_lab.nn.saving.comparing import Comparison, Doubt
from autograd_lab.nn.saving.equality import equal, kind_of
from autograd_lab.nn.saving.isolation import unnoticed
from autograd_lab.nn.tracking import parts_of
from autograd_lab.nn.training.trainer import Trainer
from autograd_lab.program.compare import same_program
from autograd_lab.program.stage import stage

_STEPS = "train_step", "test_step", "predict_step", "compute_loss", "compute_metrics"


def that_matter(comparison: Comparison, description: Config) -> list[Doubt]:
    doubts = [doubt for doubt in comparison.doubts.values() if _can_be_a_setting(doubt, comparison)]
    if not doubts:
        return []
    description = description | {"changes": comparison.changes}

    def forward_pass(*added: Doubt) -> Any:
        return _forward_pass(comparison, description, added)

    whole = forward_pass(*doubts)
    if not _same_pass(whole, forward_pass(*doubts)):  # It cannot be staged, or not twice alike.
        return [doubt for doubt in doubts if seems_to_matter(doubt, comparison)]
    needed = []
    if not _same_pass(whole, forward_pass()):
        needed = list(doubts)
        for doubt in sorted(doubts, key=lambda doubt: not doubt.obstacle):
            others = [other for other in needed if other is not doubt]
            if _same_pass(whole, forward_pass(*others)):
                needed = others
    return needed + [
        doubt
        for doubt in doubts
        if not any(doubt is other for other in needed) and _matters_to_a_step(doubt, comparison)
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

    with contextlib.suppress(Exception), unnoticed(model), separate_pass():
        twin = comparison.rebuild(description)
        for doubt in added:
            with_value(twin, doubt.address, _copy_for(twin, doubt.value, model))
        staged = stage(both_ways, [placeholders_for(model._input_symbols)], "save")
        paths = {
            id(v): path for each in (model, twin) for path, v in parts_of(each, Variable).items()
        }
        read = [paths.get(id(variable), variable.array) for variable in staged.read]
        return staged.program, [list(staged.captured), read]
    return None


def _same_pass(first: Any, second: Any) -> bool:
    if first is None or second is None:
        return False
    return same_program(first[0], second[0]) and equal(first[1], second[1], {})


# Code that cannot be staged is judged by the names of the attributes that it reads.


def seems_to_matter(doubt: Doubt, comparison: Comparison) -> bool:
    """Whether it took the place of another kind of thing, or a method on the way to it reads it."""
    owners, twin = _owners(doubt, comparison), value_at(comparison.twin, doubt.address)
    if twin is not MISSING and twin is not None and kind_of(twin) != kind_of(doubt.value):
        return True
    classes = {cls for owner, _ in owners for cls in type(owner).__mro__}
    read = {name for cls in classes for method in vars(cls).values() for name in _reads(method)}
    return (not owners or owners[-1][1] in read | {*_STEPS}) and _is_replaced(doubt, comparison)


def _matters_to_a_step(doubt: Doubt, comparison: Comparison) -> bool:
    """A step cannot be staged, because no targets are at hand."""
    read, waiting = set(), set(_STEPS)
    while waiting:
        read |= waiting
        methods = (inspect.getattr_static(type(comparison.live), name, None) for name in waiting)
        waiting = {name for method in methods if not is_ours(method) for name in _reads(method)}
        waiting -= read
    owner, name = _owners(doubt, comparison)[-1]
    if name not in read:
        return False
    twin = value_at(comparison.twin, doubt.address)
    # A `compile` of the user's own sets such attributes, and is called again after loading.
    is_new = (twin is MISSING or twin is None) and not hasattr(type(owner), name)
    if is_new and (doubt.obstacle or callable(doubt.value)):
        return False
    return _is_replaced(doubt, comparison)


def _owners(doubt: Doubt, comparison: Comparison) -> list[tuple[object, str]]:
    """Each object on the way to the value, with the name of its attribute that leads on."""
    steps = [
        (value_at(comparison.live, doubt.address[:n]), key) for n, key in enumerate(doubt.address)
    ]
    return [(owner, name) for owner, name in steps if has_settings(owner)]


def _is_replaced(doubt: Doubt, comparison: Comparison) -> bool:
    """False of a queue or the like that the constructor made, and that has only been used since."""
    twin = value_at(comparison.twin, doubt.address)
    return not doubt.obstacle or callable(twin) or kind_of(twin) != kind_of(doubt.value)


def _reads(method: object) -> set[str]:
    function = getattr(method, "fget", method)
    function = inspect.unwrap(function) if callable(function) else function
    return _attributes_read(function.__code__) if isinstance(function, FunctionType) else set()


def _attributes_read(code: CodeType) -> set[str]:
    loads = ("LOAD_ATTR", "LOAD_METHOD")
    names = {each.argval for each in dis.get_instructions(code) if each.opname in loads}
    inner = (_attributes_read(each) for each in code.co_consts if isinstance(each, CodeType))
    return names.union(*inner)
