"""Runs a step once and records both passes, so that they can be replayed.

The user's function is called exactly once. Its casts, random draws and custom gradients all end
up as ordinary nodes of one flat program, and whatever it assigned is put back.
"""

import functools
import inspect
from collections.abc import Iterable

import numpy as np

from autograd_lab.analysis.diagnosis.forgetting import forget_weight_gradients
from autograd_lab.analysis.diagnosis.goals import Goal, goals_of, is_float_array
from autograd_lab.analysis.diagnosis.sandbox import nothing_changed
from autograd_lab.analysis.diagnosis.step import RecordedStep, Source, largest_scale
from autograd_lab.analysis.diagnosis.subject import ModelLoss, Subject, scale_value
from autograd_lab.analysis.diagnosis.witness import Witness
from autograd_lab.analysis.layers import layer_scopes
from autograd_lab.analysis.wording import told_apart
from autograd_lab.base.location import Location, model_location
from autograd_lab.base.matching import leaf_names
from autograd_lab.base.tree import PyTree, flatten
from autograd_lab.engine.backward import backpropagate
from autograd_lab.engine.context import PHASE
from autograd_lab.engine.convert import as_tensor, identity
from autograd_lab.engine.observers import observing
from autograd_lab.engine.tape import Tape
from autograd_lab.engine.tensor import Tensor, TensorLike, filled
from autograd_lab.engine.variable import Variable
from autograd_lab.program.recording import GradientSum, RecordedNode, Value

Names = dict[TensorLike, str]


def record(subject: Subject) -> list[RecordedStep]:
    """One step, or one for each update that a training step makes."""
    f, witness = subject.f, Witness()
    weights = f.weights if isinstance(f, ModelLoss) else ()  # They may have been frozen since.
    with nothing_changed():
        args, kwargs, names = _differentiable(subject)
        with observing(witness):
            with Tape([*names, *weights], watch_variables=True) as tape:
                goals = goals_of(subject._replace(args=args, kwargs=kwargs), witness)
            forward = list(witness.recording.nodes)
            read = [v for v in witness.variables.values() if v.trainable]
            go_back = functools.partial(_with_backward_pass, witness, tape, forward, names, read)
            steps = [go_back(goal, keep=goal is not goals[-1]) for goal in goals]
    witness.release()
    witness.recording.timeline.clear()  # It holds every gradient a second time.
    _relocate(witness.recording.nodes, model_location())
    for place, step in enumerate(steps):
        forget_weight_gradients([x.gradient for x in step.weights if x.gradient])
        step.again = functools.partial(_again, subject, place)
    return steps


def _again(subject: Subject, place: int) -> RecordedStep:
    return record(subject)[place]


def _with_backward_pass(
    witness: Witness,
    tape: Tape,
    forward: list[RecordedNode],
    arguments: Names,
    read: list[Variable],
    goal: Goal,
    keep: bool,
) -> RecordedStep:
    recording, first = witness.recording, len(witness.recording.nodes)
    arguments = {} if goal.is_update else arguments
    weights = [v for v in list(goal.weights) or read if v not in arguments]
    names = arguments | {v: v.name or f"Variable {i + 1}" for i, v in enumerate(weights)}
    named = zip(told_apart([*names.values()]), names, strict=True)
    sources = [Source(name, x, witness.first_value_of(x)) for name, x in named]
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
    return RecordedStep(
        witness=witness,
        tape=tape,
        caller=model_location(),
        forward=forward,
        backward=recording.nodes[first:],
        outputs=list(map(witness.value_of, goal.outputs)),
        sources=sources if goal.is_loss else [],
        seed=seed,
        gradient_of=gradient_of,
        scale=scale,
        asked_scale=asked,
        loss_scale=goal.loss_scale,
        optimizer=goal.optimizer,
    )


def _dense_gradients(witness: Witness) -> dict[Value, Value]:
    values = witness.recording.values
    sums = [x for x in witness.recording.passes[-1].events if isinstance(x, GradientSum)]
    serials = [(x.serial, x.total.serial) for x in sums if isinstance(x.total, Tensor)]
    return {values[x]: values[g] for x, g in serials if x in values and g in values}


def _relocate(nodes: Iterable[RecordedNode], caller: Location | None) -> None:
    """An op of a model that has no line of its own stands at the line that made its layer."""
    for node in nodes:
        if node.location == caller:
            layers = [x.owner() for x in layer_scopes(node) if x.owner]
            made_at = getattr(layers[-1], "_made_at", None) if layers else None
            node.location = (made_at or caller) if node.phase == "forward" else None


def _differentiable(subject: Subject) -> tuple[list[PyTree], dict[str, PyTree], Names]:
    """The arguments with a fresh Tensor for each float, and the names of those."""
    f, every_leaf = subject.f, flatten((subject.args, subject.kwargs))[0]
    # A Python float would become a float32 Tensor, and so widen a narrow step and hide its fault.
    narrow = any(is_float_array(leaf) and leaf.dtype.itemsize < 4 for leaf in every_leaf)
    code = getattr(inspect.unwrap(f), "__code__", None)  # Such as a function under `jit`.
    known = code.co_varnames[inspect.ismethod(f) : code.co_argcount] if code else ()
    sources: Names = {}

    def prepared(arg: PyTree, name: str, with_numbers: bool) -> PyTree:
        leaves, structure = flatten(arg)
        for i, (leaf, path) in enumerate(zip(leaves, leaf_names(structure, name), strict=True)):
            if isinstance(leaf, Variable):
                if leaf.trainable:
                    sources[leaf] = leaf.name or path
            elif is_float_array(leaf) or (type(leaf) is float and with_numbers):
                leaves[i] = identity(leaf)
                sources[leaves[i]] = path
        return structure.build(leaves)

    args = [
        prepared(arg, known[place] if place < len(known) else f"argument {place}", not narrow)
        for place, arg in enumerate(subject.args)
    ]
    return args, {name: prepared(x, name, False) for name, x in subject.kwargs.items()}, sources
