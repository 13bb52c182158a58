"""Draws a student's tape in the lab's `TapeGraph`.

The lab computes nothing here. Each value is copied from their entries, each step back is a call
that their `backward` made, and each total is from the dict that it returned.
"""

import functools
import itertools
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

import autograd_lab as al
from autograd_lab.analysis.trace.formulas import enclosed
from autograd_lab.analysis.trace.naming import mention
from autograd_lab.analysis.trace.nodes import BackwardPass, RuleStep, SumStep, TraceGraph, TraceNode
from autograd_lab.analysis.trace.syntax import SHORT, Reader
from autograd_lab.analysis.wording import listed
from autograd_lab.course.own.parts import Namespace, defined, replaced
from autograd_lab.engine import Op, Tensor
from autograd_lab.engine.op import JointRule
from autograd_lab.ops.formulas import SIGNS
from autograd_lab.program.recording import RecordedNode, Recording, Value
from autograd_lab.views.tape.scene import Scene
from autograd_lab.views.tape.view import Pictures
from autograd_lab.widgets.tape_graph import TapeGraph

MOST_RULE_CALLS = 20_000


class _RuleCall(NamedTuple):
    output: Any  # The student's Tensor.
    g: Tensor
    parts: list[Tensor]


class _Drawn(Pictures):
    def __init__(self, graph: TraceGraph) -> None:
        self._scene = Scene(graph)
        # These would need the lab to know what the student's ops do inside.
        colourings = self._scene.colourings
        del colourings["arithmetic"], colourings["memory"]
        trouble = colourings["trouble"]
        trouble.legend[:] = [key for key in trouble.legend if key[1] != trouble.fills["flushed"]]


def tape_graph(program: Callable[..., Any], *args: Any, **looks: Any) -> TapeGraph:
    """Runs `program(*args)` on the student's tape, and their `backward`, once there is one.

    Tensors go by the program's local variables, or else by their `name`. `looks` are TapeGraph's.
    """
    namespace = program.__globals__
    tape, loss, local_names = _recorded(namespace, program, args)
    nodes = _nodes(tape.entries, local_names)
    timeline: list[TraceNode | BackwardPass] = [nodes[entry.output] for entry in tape.entries]
    notes = []
    if loss not in nodes:
        notes.append("The result is not the output of any entry on the tape.")
    elif "backward" in namespace:
        calls, gradients = _watch_backward(namespace["backward"], tape, loss)
        # `rule(g)[i]` for each input calls a rule again and again, yet sends each part only once.
        repeats = itertools.groupby(calls, lambda x: (x.output, x.g.numpy().tobytes()))
        readings = calls, [next(group) for _, group in repeats]
        backward = min((_backward_pass(nodes, loss, x, gradients) for x in readings), key=_faults)
        timeline.append(backward)
        notes += _not_kept(backward)
    graph = TraceGraph(timeline, Reader(), Recording(np.inf, np.inf), notes)
    return TapeGraph(_Drawn(graph), **looks)  # type: ignore[arg-type]


def _recorded(
    namespace: Namespace, program: Callable[..., Any], args: Sequence[Any]
) -> tuple[Any, Any, dict[int, str]]:
    """The tape, the result, and the program's name for each of its values, by id."""
    new_tape, record = defined("Tape", namespace), defined("record", namespace)
    frames: list[FrameType] = []

    def record_and_find_the_program(*arguments: Any, **keywords: Any) -> Any:
        frame: FrameType | None = sys._getframe()
        while frame is not None and not frames:
            frames.extend([frame] * (frame.f_code is program.__code__))
            frame = frame.f_back
        return record(*arguments, **keywords)

    with replaced(namespace, {"record": record_and_find_the_program}), new_tape() as tape:
        loss = program(*args)
    return tape, loss, {id(x): name for frame in frames for name, x in frame.f_locals.items()}


def _copied(array: object) -> Tensor:
    return al.constant(np.array(array))


@functools.cache
def _op(name: str) -> Op:
    """Only a name. Under a key of the lab's, the picture would show the lab's formulas."""
    keeps_all = JointRule(NotImplemented, keeps_outputs=True, keeps_inputs=True)
    return Op(name, None, NotImplemented, joint_rule=keeps_all, key=f"own.{name}")


def _nodes(entries: Sequence[Any], local_names: Mapping[int, str]) -> dict[Any, TraceNode]:
    tensors = list(dict.fromkeys(x for entry in entries for x in (*entry.inputs, entry.output)))
    names = {x: name for x in tensors if (name := local_names.get(id(x)) or x.name)}
    for name, count in Counter(names.values()).items():  # Two layers' `w` are `w1` and `w2`.
        alike = [x for x in names if names[x] == name] if count > 1 else []
        names.update({x: f"{name}{number}" for number, x in enumerate(alike, 1)})
    nodes = {}
    for x in tensors:
        kind: Any = "variable" if x in names else "constant" if np.ndim(x.value) else "number"
        nodes[x] = TraceNode(kind, _copied(x.value), None, names.get(x))
    for entry in entries:
        node = nodes[entry.output]
        node.kind, node.inputs = "op", tuple(nodes[x] for x in entry.inputs)
        operands = tuple(Value(x.kept) for x in node.inputs)
        node.applied = RecordedNode(
            _op(str(entry.op)), operands, {}, (Value(node.kept),), flushed=0
        )
        node.spelling = _spelling(node)
    return nodes


def _spelling(node: TraceNode) -> str:
    operands = list(map(mention, node.inputs))
    if node.op in SIGNS and len(operands) == 2:
        text = f" {SIGNS[node.op]} ".join(map(enclosed, operands))
    else:
        text = f"{node.op}({', '.join(operands)})"
    return text if len(text) <= SHORT else node.op


def _watch_backward(
    backward: Callable[..., Any], tape: Any, loss: Any
) -> tuple[list[_RuleCall], Mapping[Any, Any]]:
    calls: list[_RuleCall] = []

    def watched(entry: Any, g: Any) -> Any:
        if len(calls) >= MOST_RULE_CALLS:
            raise RuntimeError(f"`backward` made {len(calls):,} calls of rules: too many to draw.")
        upstream, parts = _copied(g), entry.rule(g)  # First, since a rule may change `g`.
        if isinstance(parts, np.ndarray | np.generic):
            raise TypeError(f"The rule of `{entry.op}` returned an array, and not a tuple of them.")
        parts = tuple(parts)
        calls.append(_RuleCall(entry.output, upstream, list(map(_copied, parts))))
        return parts

    tape.entries[:] = [x._replace(rule=functools.partial(watched, x)) for x in tape.entries]
    gradients = backward(tape, loss)
    if not isinstance(gradients, Mapping):
        raise TypeError(f"`backward` must return a dict, but gave {type(gradients).__name__}.")
    return calls, gradients


def _backward_pass(
    nodes: Mapping[Any, TraceNode],
    loss: Any,
    calls: Sequence[_RuleCall],
    gradients: Mapping[Any, Any],
) -> BackwardPass:
    totals = {nodes[x]: _copied(g) for x, g in gradients.items() if x in nodes and g is not None}
    seed = next((x.g for x in calls if x.output is loss), totals.get(nodes[loss]))
    whole = BackwardPass([] if seed is None else [(nodes[loss], seed)], None, None, None)
    whole.gradients.update(totals)
    for node, total in totals.items():
        node.gradient = total
    last_call = {x: i for i, call in enumerate(calls) for x in nodes[call.output].inputs}
    received: dict[TraceNode, list[Any]] = defaultdict(list)
    for i, call in enumerate(calls):
        node = nodes[call.output]
        sent: dict[int, Any] = dict(enumerate(call.parts[: len(node.inputs)]))
        whole.steps.append(RuleStep([node], sent, (), upstream=call.g))
        for position, part in sent.items():
            received[node.inputs[position]].append((node, part))
        for x in dict.fromkeys(node.inputs):
            if last_call[x] == i and x in totals and x in received:
                is_sum = _is_sum(totals[x], [part for _, part in received[x]])
                if len(received[x]) > 1 or not is_sum:
                    whole.steps.append(SumStep(x, received[x], totals[x], False, is_sum))
    return whole


def _faults(backward: BackwardPass) -> int:
    return sum(isinstance(step, SumStep) and not step.is_sum for step in backward.steps)


def _not_kept(backward: BackwardPass) -> list[str]:
    rules = [step for step in backward.steps if isinstance(step, RuleStep)]
    reached = dict.fromkeys(step.outputs[0].inputs[i] for step in rules for i in step.sent)
    lost = [mention(x) for x in reached if x not in backward.gradients and x.kind != "number"]
    return [f"A gradient was sent to {listed(lost)}, but `backward` did not keep it."] * bool(lost)


def _is_sum(total: Tensor, parts: Sequence[Tensor]) -> bool:
    """Up to rounding, since the student may add in any order, and in a wider dtype."""
    kept, arrays = total.numpy(), [part.numpy() for part in parts]
    if {x.shape for x in arrays} != {kept.shape}:
        return False
    eps = float(np.finfo(np.result_type(np.float16, kept.dtype)).eps)
    with np.errstate(all="ignore"):
        slack = np.nan_to_num(eps * len(arrays) * np.abs(arrays).sum(0, np.float64), posinf=0)
        sums = functools.reduce(np.add, arrays), np.sum(arrays, 0, np.float64)
        return any(np.allclose(kept, x, 0, slack, equal_nan=True) for x in sums)
