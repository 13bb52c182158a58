"""Calls the user's function, and works out which losses it is after and what it does with them."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from autograd_lab.analysis.diagnosis.subject import ModelLoss, Subject
from autograd_lab.analysis.diagnosis.witness import Witness
from autograd_lab.base.location import located
from autograd_lab.base.tree import PyTree, flatten
from autograd_lab.engine import CAST, READ, Tensor, TensorLike, Variable, as_tensor
from autograd_lab.engine.convert import widen
from autograd_lab.importers.torch_function import hint_for_pytorch, refuse_pytorch
from autograd_lab.ops import reductions
from autograd_lab.optimizers import LossScaleOptimizer, Optimizer
from autograd_lab.optimizers.base import INSTEAD_OF_UPDATES, Gradients
from autograd_lab.program.recording import GradientSum, RecordedPass, Value


class Goal(NamedTuple):
    """A loss, with what is to be done about it. Without `is_loss` there is no backward pass."""

    outputs: list[Tensor]
    is_loss: bool
    weights: Iterable[Variable]  # If there are none, those that were read.
    loss_scale: Any
    optimizer: Optimizer | None
    is_update: bool = False  # The arguments of a step that trains are only its data.


def goals_of(subject: Subject, witness: Witness) -> list[Goal]:
    """One for each update, which an optimizer notes and does not make. Or else for the result."""
    model = subject.f if isinstance(subject.f, ModelLoss) else None
    own_step = model.run_own_step if model and model.has_own_step else None
    weights, goals = model.weights if model else (), []

    def note(optimizer: Optimizer | None, gradients: Gradients, loss: Tensor | None) -> None:
        scale: Any = getattr(optimizer, "loss_scale", 1.0)
        if loss is None and isinstance(optimizer, LossScaleOptimizer):
            loss = optimizer._remembered_loss()
        if loss is None:  # The optimizer's own scale took no part.
            passes = _passes_behind(witness, gradients.values())
            if not own_step and (not passes or set(gradients).isdisjoint(witness.reads.values())):
                return  # Its gradients come from elsewhere, so only its result can be judged.
            loss, scale = _differentiated(witness, passes or witness.recording.passes[-1:])
        scale = subject.loss_scale if subject.has_given_scale else scale
        if subject.optimizer is not (model.model.optimizer if model else None):
            optimizer = subject.optimizer
        goals.append(Goal([loss], True, list(gradients), scale, optimizer, is_update=True))

    with INSTEAD_OF_UPDATES.using(note), hint_for_pytorch():
        returned = own_step() if own_step else subject.f(*subject.args, **subject.kwargs)
    trained = [x for x in witness.assignments if x.variable.trainable]
    if not goals and (own_step or not model):  # It may assign the weights by itself.
        assigned = {x.variable: as_tensor(x.new.kept) for x in trained}
        note(None, dict.fromkeys(weights) | assigned, None)
    goals = [_without_own_factor(goal, returned, subject, witness) for goal in goals]
    goals = goals or [Goal(*_understood(returned), weights, subject.loss_scale, subject.optimizer)]
    # An update rule of the user's own can ruin a weight although its gradient is right.
    ruined = [as_tensor(x.new.kept) for x in trained if _is_finite(x.old) and not _is_finite(x.new)]
    return goals + [Goal(ruined, False, (), 1.0, None)] * bool(ruined)


def _passes_behind(witness: Witness, gradients: Iterable[object]) -> list[RecordedPass]:
    """The backward passes that these came from: several if gradients were accumulated."""

    def value_of(gradient: Any) -> Value | None:
        tensor = getattr(gradient, "values", gradient)  # The rows of a sparse one.
        return witness.recording.values.get(getattr(tensor, "serial", -1))

    passes = witness.recording.passes
    sums = [(each, x) for each in passes for x in each.events if isinstance(x, GradientSum)]
    summed_in = {value_of(x.total): each for each, x in sums}
    pending, seen, found = list(map(value_of, gradients)), set(), set()
    while pending:
        if (value := pending.pop()) is None or value in seen:
            continue
        seen.add(value)
        if value in summed_in:
            found.add(summed_in[value])
        elif value.maker:
            pending += value.maker.inputs
    return [each for each in passes if each in found]


def _differentiated(witness: Witness, passes: list[RecordedPass]) -> tuple[Tensor, float]:
    """The sum of what these passes started from, and their scale."""
    if not passes:
        raise located(ValueError, "This `train_step` takes no gradient, so it has no loss.")
    serials = dict.fromkeys(serial for each in passes for serial, _ in each.seeds)
    targets = [as_tensor(witness.recording.values[serial].kept) for serial in serials]
    terms = [x if x.size == 1 else reductions.sum(x) for x in targets]
    return sum(map(widen, terms[1:]), terms[0]), passes[-1].scale or 1.0


def _without_own_factor(goal: Goal, returned: PyTree, subject: Subject, witness: Witness) -> Goal:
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


def _understood(returned: PyTree) -> tuple[list[Tensor], bool]:
    """The loss and True, if it is alone, first or named "loss". Else all the floats, and False."""
    first = returned[0] if isinstance(returned, tuple | list) and returned else returned
    first = returned.get("loss") if isinstance(returned, dict) else first
    if (is_float_array(first) or type(first) is float) and (loss := as_tensor(first)).size == 1:
        return [loss], True
    if outputs := [as_tensor(leaf) for leaf in flatten(returned)[0] if is_float_array(leaf)]:
        return outputs, False
    for leaf in flatten(returned)[0]:
        refuse_pytorch(leaf)
    found = (
        "None" if returned is None else getattr(returned, "spec", f"a {type(returned).__name__}")
    )
    raise located(
        ValueError,
        f"The function must return the loss, a float scalar, or some arrays of floats, but "
        f"returned {found}.",
    )


def is_float_array(leaf: object) -> bool:
    if isinstance(leaf, np.ndarray | np.generic):
        return "float" in leaf.dtype.name
    return isinstance(leaf, TensorLike) and leaf.spec.dtype.is_float


def _is_finite(value: Value) -> bool:
    return bool(np.isfinite(value.array).all())
