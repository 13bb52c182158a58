"""Whether a difference matters. A log, a table or a helper is often only kept, and never used."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterable, Iterator
from logging import Logger
from typing import Any

import numpy as np

from autograd_lab.base.config import is_ours
from autograd_lab.base.tree import PyTree
from autograd_lab.engine import Variable
from autograd_lab.nn.context import separate_pass
from autograd_lab.nn.graph import placeholders_for
from autograd_lab.nn.saving.changes import MISSING, Address, has_settings, value_at, with_value
from autograd_lab.nn.saving.comparing import Comparison, code_needed_for, dotted, obstacle
from autograd_lab.nn.saving.equality import equal, kind_of
from autograd_lab.nn.saving.isolation import unnoticed
from autograd_lab.nn.tracking import is_flat, parts_of
from autograd_lab.nn.training.trainer import Trainer
from autograd_lab.precision.staged import warn
from autograd_lab.program.compare import same_program
from autograd_lab.program.stage import stage
from autograd_lab.transforms.staging.reachable import reachable_state

_STEPS = "train_step", "test_step", "predict_step", "compute_loss", "compute_metrics"


def worth_keeping(comparison: Comparison, load: Callable[[], Trainer]) -> list[Address]:
    """Of the values that were left out, those in use. `load` makes a copy without them."""
    if not comparison.left_out:
        return []
    model, roots = comparison.original["model"], list(comparison.original.values())
    values = {at: comparison.left_out[at] for at in _copies_for(model, comparison.left_out, model)}
    in_model = {at: x for at, x in values.items() if at[0] == "model"}
    used = _used_in_forward_pass(model, in_model, load) if in_model else []
    # A step or a loss cannot be staged, because no targets are at hand.
    has_own_step = any(step in vars(model) or not is_ours(getattr(model, step)) for step in _STEPS)
    unsure = [at for at in values if used is None or has_own_step or at not in in_model]
    kept = dict.fromkeys([*(used or ()), *_named_by(roots, unsure, comparison)])
    # Nor can a method such as `generate`. The model predicts and trains without what that reads.
    classes = {cls for layer in model._all_layers() for cls in type(layer).__mro__}
    methods = [method for cls in classes if not is_ours(cls) for method in vars(cls).values()]
    others = [address for address in comparison.left_out if address not in kept]
    for address in _named_by(roots + methods, others, comparison):
        if code_needed_for(comparison.left_out[address]) == []:
            kept[address] = None
        else:
            warn(f"`{dotted(address)}` is not saved, but a method reads it. Set it after loading.")
    return list(kept)


def _used_in_forward_pass(
    model: Trainer, values: dict[Address, Any], load: Callable[[], Trainer]
) -> list[Address] | None:
    """Those without which it stages another program. None if that cannot be told."""

    def staged_with(addresses: Iterable[Address]) -> Any:
        with contextlib.suppress(Exception), unnoticed(model), separate_pass():
            loaded = load()
            for at, value in _copies_for(
                loaded, {at: values[at] for at in addresses}, model
            ).items():
                with_value(loaded, at[1:], value)
            return _forward_pass(loaded, model)
        return None

    def is_enough(addresses: Iterable[Address]) -> bool:
        other = whole and staged_with(addresses)
        return bool(other) and same_program(whole[0], other[0]) and equal(whole[1], other[1], {})

    whole = staged_with(values)
    if is_enough([]):
        return []
    if not is_enough(values):
        return None
    # Each try loads the model, so a setting that all the blocks have is tried once.
    used = list(values)
    for name in dict.fromkeys(address[-1] for address in values):
        if is_enough(others := [address for address in used if address[-1] != name]):
            used = others
    return used


def _forward_pass(loaded: Trainer, model: Trainer) -> tuple[Any, Any]:
    """Its program, and what that reads."""

    def both_ways(x: PyTree) -> PyTree:
        return [(loaded(x, training=training), loaded.losses) for training in (False, True)]

    staged = stage(both_ways, [placeholders_for(model._input_symbols)], "save")
    paths = {id(v): path for m in (model, loaded) for path, v in parts_of(m, Variable).items()}
    read = [paths.get(id(variable), variable.array) for variable in staged.read]
    return staged.program, [list(staged.captured), read]


def _named_by(
    roots: list[object], addresses: list[Address], comparison: Comparison
) -> Iterator[Address]:
    """The settings whose attributes are named by code that `roots` reach, as `jit` finds them."""
    state = reachable_state(roots) if addresses else {}
    for address in addresses:
        steps = [(value_at(comparison.original, address[:n]), key) for n, key in enumerate(address)]
        slots = [state.get((id(owner), key)) for owner, key in steps if has_settings(owner)]
        if all(slot and slot.is_named for slot in slots) and _is_a_setting(address, comparison):
            yield address


def _is_a_setting(address: Address, comparison: Comparison) -> bool:
    value, loaded = comparison.left_out[address], value_at(comparison.loaded, address)
    if isinstance(value, Logger) or str(address[-1]).endswith("_initializer"):
        return False
    if not (callable(value) or obstacle(value)):
        return True
    if loaded is MISSING or loaded is None:
        # A `compile` of the user's own sets such attributes, and is called again after loading.
        return is_ours(comparison.original["model"].compile)
    # What is left is a queue, a timer or the like, which has only been used since it was made.
    is_table = hasattr(value, "equals")
    return is_table or callable(loaded) or kind_of(loaded) != kind_of(value)


def _copies_for(loaded: Trainer, values: dict[Address, Any], model: Trainer) -> dict[Address, Any]:
    """`call` may change them. What has no copy, such as an open file, is left out."""
    theirs, copies = parts_of(loaded, object), {}
    parts = {id(part): theirs.get(path, part) for path, part in parts_of(model, object).items()}
    parts[id(model)] = loaded
    for address, value in values.items():
        if isinstance(value, np.ndarray):  # It may be a whole data set. This view is read-only.
            copies[address] = np.broadcast_to(value, value.shape, subok=True)
        else:
            with contextlib.suppress(Exception):
                copies[address] = (
                    copy.copy(value) if is_flat(value) else copy.deepcopy(value, dict(parts))
                )
    return copies
