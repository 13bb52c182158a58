"""Runs a step once and records both passes, so that they can be replayed.

The user's function is called exactly once. Its casts, random draws and custom gradients all end
up as ordinary nodes of one flat program, and whatever it assigned is put back.
"""

import collections
import functools
import inspect
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from autograd_lab.analysis.diagnosis.replay import forget_weight_gradients
from autograd_lab.analysis.diagnosis.sandbox import nothing_changed
from autograd_lab.analysis.diagnosis.step import RecordedStep, Source, largest_scale, layer_scopes
from autograd_lab.analysis.diagnosis.subject import ModelLoss, Subject, scale_value
from autograd_lab.analysis.diagnosis.witness import Witness
from autograd_lab.base.location import Location, located, model_location
from autograd_lab.base.matching import leaf_names
from autograd_lab.base.tree import PyTree, flatten
from autograd_lab.engine.backward import backpropagate
from autograd_lab.engine.context import PHASE
from autograd_lab.engine.convert import as_tensor, identity
from autograd_lab.engine.observers import observing
from autograd_lab.engine.tape import Tape
from autograd_lab.engine.tensor import CAST, Tensor, TensorLike, filled
from autograd_lab.engine.variable import READ, Variable
from autograd_lab.ops import reductions
from autograd_lab.optimizers import LossScaleOptimizer, Optimizer
from autograd_lab.optimizers.base import INSTEAD_OF_UPDATES
from autograd_lab.program.recording import GradientSum, RecordedNode, Value

Names = dict[TensorLike, str]


class _Goal(NamedTuple):
    """A loss, with what is to be done about it. Without `is_loss` there is no backward pass."""

    outputs: list[Tensor]
    is_loss: bool
    weights: Iterable[Variable]  # If there are none, those that were read.
    loss_scale: Any
    optimizer: Optimizer | None
    is_update: bool = False  # The arguments of a step that trains are only its data.


def record(subject: Subject) -> list[RecordedStep]:
    """One step, or one for each update that a training step makes."""
    f, witness = subject.f, Witness()
    weights = f.weights if isinstance(f, ModelLoss) else ()  # They may have been frozen since.
    with nothing_changed():
        args, kwargs, names = _differentiable(subject)
        with observing(witness):
            with Tape([*names, *weights], watch_variables=True) as tape:
                goals = _run(subject._replace(args=args, kwargs=kwargs), witness)
            forward = list(witness.recording.nodes)
            read = [v for v in witness.variables.values() if v.trainable]
            go_back = functools.partial(_with_backward_pass, witness, tape, forward, names, read)
            steps = [go_back(goal, keep=goal is not goals[-1]) for goal in goals]
    witness.release()
    witness.recording.timeline.clear()  # It holds every gradient a second time.
    _relocate(witness.recording.nodes, model_location())
    for step in steps:
        forget_weight_gradients(step)
    return steps


def _with_backward_pass(
    witness: Witness,
    tape: Tape,
    forward: list[RecordedNode],
    arguments: Names,
    read: list[Variable],
    goal: _Goal,
    keep: bool,
) -> RecordedStep:
    recording, first = witness.recording, len(witness.recording.nodes)
    arguments = {} if goal.is_update else arguments
    weights = [v for v in list(goal.weights) or read if v not in arguments]
    names = arguments | {v: v.name or f"Variable {i + 1}" for i, v in enumerate(weights)}
    sources = [Source(name, x, witness.first_value_of(x)) for x, name in names.items()]
    loss, asked = goal.outputs[0], scale_value(goal.loss_scale)
    seed, scale, gradient_of = None, 1.0, {}
    if goal.is_loss:
        start = filled(loss.spec, min(asked, largest_scale(loss.spec.dtype)))
        seed, scale = witness.value_of(start), float(np.ravel(start.array)[0])
    if goal.is_loss and sources:
        gradients = backpropagate(tape, [loss], [start], list(names), keep=keep)
        for source, gradient in zip(sources, gradients, strict=True):
            if gradient is not None:
                with PHASE.using("backward"):
                    source.gradient = witness.value_of(as_tensor(gradient))
                witness.give_sums_an_owner(source.tensor.serial)
        gradient_of = _dense_gradients(witness)
    _number_namesakes(sources)
    outputs = list(map(witness.value_of, goal.outputs))
    return RecordedStep(
        *(witness, tape, model_location(), forward, recording.nodes[first:], outputs),
        *(sources if goal.is_loss else [], seed, gradient_of, scale, asked),
        *(goal.loss_scale, goal.optimizer),
    )


def _dense_gradients(witness: Witness) -> dict[Value, Value]:
    values = witness.recording.values
    sums = [x for x in witness.recording.passes[-1].events if isinstance(x, GradientSum)]
    serials = [(x.serial, x.total.serial) for x in sums if isinstance(x.total, Tensor)]
    return {values[x]: values[g] for x, g in serials if x in values and g in values}


def _understood(returned: PyTree) -> tuple[list[Tensor], bool]:
    """The loss and True, if it is alone, first or named "loss". Else all the floats, and False."""
    first = returned[0] if isinstance(returned, tuple | list) and returned else returned
    first = returned.get("loss") if isinstance(returned, dict) else first
    if (_is_float_array(first) or type(first) is float) and (loss := as_tensor(first)).size == 1:
        return [loss], True
    if outputs := [as_tensor(leaf) for leaf in flatten(returned)[0] if _is_float_array(leaf)]:
        return outputs, False
    found = (
        "None" if returned is None else getattr(returned, "spec", f"a {type(returned).__name__}")
    )
    raise located(
        ValueError,
        f"The function must return the loss, a float scalar, or some arrays of floats, but "
        f"returned {found}.",
    )


def _run(subject: Subject, witness: Witness) -> list[_Goal]:
    """Calls the function, but notes each update of an optimizer in place of making it."""
    f, recording, goals = subject.f, witness.recording, []
    is_model = isinstance(f, ModelLoss)
    weights = f.weights if isinstance(f, ModelLoss) else ()
    model_optimizer = f.model.optimizer if isinstance(f, ModelLoss) else None

    def latest_target() -> tuple[Tensor, float]:
        if not recording.passes:
            raise located(ValueError, "This `train_step` takes no gradient, so it has no loss.")
        latest = recording.passes[-1]
        targets = [recording.values[serial].kept for serial, _ in latest.seeds]
        sums = [x if x.size == 1 else reductions.sum(x) for x in targets if isinstance(x, Tensor)]
        return sum(sums[1:], sums[0]), latest.scale or 1.0

    def note(optimizer: Optimizer | None, weights: list[Variable], target: Tensor | None) -> None:
        scale: Any = getattr(optimizer, "loss_scale", 1.0)
        if target is None and isinstance(optimizer, LossScaleOptimizer):
            target = optimizer._remembered_loss()
        if target is None and not (is_model or recording.passes):
            return  # Its gradients come from elsewhere, so only what it returns can be judged.
        if target is None:  # The optimizer's own scale took no part.
            target, scale = latest_target()
        scale = subject.loss_scale if subject.has_given_scale else scale
        if subject.optimizer not in (model_optimizer, optimizer):
            optimizer = subject.optimizer
        goals.append(_Goal([target], True, weights, scale, optimizer, is_update=True))

    has_own_step = isinstance(f, ModelLoss) and f.has_own_step
    run = f.run_own_step if isinstance(f, ModelLoss) and has_own_step else f
    with INSTEAD_OF_UPDATES.using(note):
        returned = run(*subject.args, **subject.kwargs)
    trained = [x for x in witness.assignments if x.variable.trainable]
    if not goals and has_own_step:  # It assigns the weights by itself.
        note(None, list(weights), None)
    elif not goals and trained and not is_model:
        note(None, list({x.variable: None for x in trained}), None)
    goals = [_without_own_factor(goal, returned, subject, witness) for goal in goals]
    if not goals:
        goals = [_Goal(*_understood(returned), weights, subject.loss_scale, subject.optimizer)]
    # An update rule of the user's own can ruin a weight although its gradient is right.
    ruined = [x.new for x in trained if _is_finite(x.old) and not _is_finite(x.new)]
    values = [x.kept for x in ruined if isinstance(x.kept, Tensor)]
    return goals + [_Goal(values, False, (), 1.0, None)] * bool(values)


def _without_own_factor(goal: _Goal, returned: PyTree, subject: Subject, witness: Witness) -> _Goal:
    """A step that differentiates `loss * 1024`, and returns `loss`, scales it by hand."""
    node = witness.value_of(goal.outputs[0]).maker
    has_a_scale = not subject.has_given_scale and goal.loss_scale != 1
    if node is None or node.op.key != "multiply" or has_a_scale:
        return goal
    losses = {x.serial for x in flatten(returned)[0] if isinstance(x, Tensor)}
    for loss, factor in (node.inputs, node.inputs[::-1]):
        uncast = loss.maker.inputs[0] if loss.maker and loss.maker.op is CAST else loss
        is_scale = not factor.maker or factor.maker.op is READ
        if losses & {loss.serial, uncast.serial} and is_scale and 1 < factor.array.item() < np.inf:
            scale = subject.loss_scale if subject.has_given_scale else factor.array.item()
            return goal._replace(outputs=[as_tensor(loss.kept)], loss_scale=scale)
    return goal


def _is_finite(value: Value) -> bool:
    return bool(np.isfinite(value.array).all())


def _relocate(nodes: Iterable[RecordedNode], caller: Location | None) -> None:
    """An op of a model that has no line of its own stands at the line that made its layer."""
    for node in nodes:
        if node.location == caller:
            layers = [x.owner() for x in layer_scopes(node) if x.owner]
            made_at = getattr(layers[-1], "_made_at", None) if layers else None
            node.location = (made_at or caller) if node.phase == "forward" else None


def _is_float_array(leaf: object) -> bool:
    if isinstance(leaf, np.ndarray | np.generic):
        return "float" in leaf.dtype.name
    return isinstance(leaf, TensorLike) and leaf.spec.dtype.is_float


def _differentiable(subject: Subject) -> tuple[list[PyTree], dict[str, PyTree], Names]:
    """The arguments with a fresh Tensor for each float, and the names of those."""
    f, every_leaf = subject.f, flatten((subject.args, subject.kwargs))[0]
    # A Python float would become a float32 Tensor, and so widen a narrow step and hide its fault.
    narrow = any(_is_float_array(leaf) and leaf.dtype.itemsize < 4 for leaf in every_leaf)
    code = getattr(inspect.unwrap(f), "__code__", None)  # Such as a function under `jit`.
    known = code.co_varnames[inspect.ismethod(f) : code.co_argcount] if code else ()
    sources: Names = {}

    def prepared(arg: PyTree, name: str, with_numbers: bool) -> PyTree:
        leaves, structure = flatten(arg)
        for i, (leaf, path) in enumerate(zip(leaves, leaf_names(structure, name), strict=True)):
            if isinstance(leaf, Variable):
                if leaf.trainable:
                    sources[leaf] = leaf.name or path
            elif _is_float_array(leaf) or (type(leaf) is float and with_numbers):
                leaves[i] = identity(leaf)
                sources[leaves[i]] = path
        return structure.build(leaves)

    args = [
        prepared(arg, known[place] if place < len(known) else f"argument {place}", not narrow)
        for place, arg in enumerate(subject.args)
    ]
    return args, {name: prepared(x, name, False) for name, x in subject.kwargs.items()}, sources


def _number_namesakes(sources: list[Source]) -> None:
    counts: collections.Counter[str] = collections.Counter()
    for source in sources:
        counts[source.name] += 1
        if counts[source.name] > 1:
            source.name = f"{source.name} ({counts[source.name]})"
