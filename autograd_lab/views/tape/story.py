"""Tells a trace step by step. Every sentence of the steps is written here."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from autograd_lab.analysis.trace.costs import used_by_rule
from autograd_lab.analysis.trace.formulas import (
    Blank,
    Formula,
    forward_formula,
    rule_formula,
    sum_formula,
)
from autograd_lab.analysis.trace.naming import derivative, mention, target_name
from autograd_lab.analysis.trace.nodes import (
    BackwardPass,
    KeptGradient,
    RuleStep,
    SumStep,
    TraceGraph,
    TraceNode,
)
from autograd_lab.analysis.trace.trouble import Spotter, Trouble, flushed
from autograd_lab.analysis.wording import number
from autograd_lab.ops.formulas import SIGNS
from autograd_lab.program.summaries import made_dense
from autograd_lab.views.charts.labels import counted
from autograd_lab.views.tape.equations import Worked, worked
from autograd_lab.views.tape.items import GradientState, Item, Items
from autograd_lab.views.tape.values import Shown, format_bound, format_shape, format_value

MOST_ROWS = 8
MOST_RESULTS = 24
QUESTIONS = {
    "forward": "What is the result?",
    "rule": "What does the rule send on?",
    "sum": "What is the sum?",
}
"""What a student predicts, by the kind of step."""


class Row(NamedTuple):
    """Reads `label name: formula numbers result`. The formula and the numbers end in their sign."""

    label: str
    name: str = ""
    formula: str = ""
    numbers: str = ""
    result: str = ""
    is_answer: bool = False
    note: str = ""


class Alert(NamedTuple):
    kind: str  # That of the Trouble.
    badge: str
    text: str
    blame: str = ""  # What the lane of a replica says, if it began there.


@dataclass(slots=True)
class StoryStep:
    kind: Literal["start", "forward", "seed", "rule", "sum", "end"]
    heading: Sequence[str]  # Words and code, in turn.
    phase: str
    node: int | None = None
    backward: int | None = None
    rows: Sequence[Row] = ()
    remarks: Sequence[str] = ()
    alert: Alert | None = None
    flows: Sequence[tuple[int, int, str]] = ()  # To a node, from its user, with a number or "".
    arrays: Sequence[tuple[str, int, bool]] = ()  # A caption, a value, and if it is the answer.
    results: Sequence[tuple[int | None, str, str]] = ()  # A node, its derivative and the number.


@dataclass(slots=True)
class Pass:
    original: BackwardPass
    name: str
    target: str
    scale: str  # Empty if it is 1.
    start: int
    end: int = 0
    until: int | None = None  # The step at which a later pass wipes its gradients.
    is_finite: bool = True


class Story:
    def __init__(self, graph: TraceGraph, items: Items) -> None:
        self.item_of, self.shown = items.item_of, items.values
        self._spotter = Spotter(graph.ops, lambda value: items.values(value).size)
        empty = ["The rounded boxes are the inputs." if items.nodes else "There are no steps."]
        self.steps = [StoryStep("start", ["Nothing has run yet"], "start", remarks=empty)]
        self.passes: list[Pass] = []
        self.gradients: dict[Item, list[GradientState]] = defaultdict(list)
        self._parts: dict[TraceNode, list[str]] = {}  # So far, at each fan-out of this pass.
        with np.errstate(all="ignore"):  # Each equation is worked out, with any inf or NaN in it.
            for entry in graph.timeline:
                if isinstance(entry, TraceNode):
                    self._forward(entry)
                elif entry.steps or any(node in self.item_of for node, _ in entry.seeds):
                    self._backward(entry)
        if self.passes:
            self._recap()

    def _add(self, step: StoryStep, node: TraceNode, trouble: Trouble | None) -> None:
        step.node = self.item_of[node].index
        if trouble is not None:
            step.alert = _alert(trouble)
            if step.kind != "forward" and trouble.kind != "flushed":
                self.passes[-1].is_finite = False
        self.steps.append(step)

    def _not_finite(
        self, node: TraceNode, result: Shown, inputs: Iterable[KeptGradient]
    ) -> Trouble | None:
        return self._spotter.not_finite(node, result.original, result.dtype, inputs)

    def _name(self, node: TraceNode) -> str:
        return item.name if (item := self.item_of.get(node)) else mention(node)

    def _forward(self, node: TraceNode) -> None:
        assert node.applied is not None
        item, result = self.item_of[node], self.shown(node.kept)
        item.born = len(self.steps)
        operands = [self.shown(x.kept) for x in node.inputs]
        numbers = worked(forward_formula(node), [result, result, *operands], result)
        if result.dtype.is_bool and node.applied.op.key in SIGNS:
            numbers = numbers._replace(numbers=f"({numbers.numbers})")
        is_update = item.owner and any(scope.kind == "optimizer" for scope in node.scopes)
        phase = "gradient's ops" if node.made_by else "update" if is_update else "forward"
        step = StoryStep("forward", _heading("", item), phase)
        step.rows = (_equation("value", "", "", numbers, result),)
        step.remarks = [node.remark] if node.remark else ()
        if result.size == math.inf and self._spotter.is_mask(node.kept):
            step.remarks = [*step.remarks, "Its infinity is a mask: an exponential will give 0."]
        if result.bound or any(x.bound for x in operands):
            given = zip(map(self._name, node.inputs[:3]), operands, strict=False)
            step.arrays = _arrays(given, [("result", result)])
        trouble = None
        if not result.size < math.inf:
            trouble = self._not_finite(node, result, [x.kept for x in node.applied.inputs])
        if not trouble and result.dtype.narrow:
            trouble = flushed([node.applied])
        self._add(step, node, trouble)

    def _backward(self, backward: BackwardPass) -> None:
        index, start = len(self.passes), len(self.steps)
        self._wipe(backward)
        scale = "" if backward.scale in (None, 1) else f"{backward.scale:.10g}"
        told = Pass(backward, _pass_name(backward), target_name(backward), scale, start)
        self.passes.append(told)
        self._parts = {step.node: [] for step in backward.steps if isinstance(step, SumStep)}
        for node, seed in backward.seeds:
            if node in self.item_of:
                self._seed(node, self.shown(seed), told)
        for entry in backward.steps:
            if isinstance(entry, RuleStep):
                self._rule(entry, told)
            elif entry.node in self.item_of:
                self._sum(entry, told)
        told.end = len(self.steps)
        self.steps.append(self._end(told))
        for step in self.steps[start:]:
            step.backward = index

    def _wipe(self, backward: BackwardPass) -> None:
        """A pass wipes what an earlier one left on the same nodes: an attempt, or an inner tape."""
        held = [self.gradients[self.item_of[x]] for x in backward.gradients if x in self.item_of]
        for index in {states[-1].backward for states in held if states and states[-1].text}:
            self.passes[index].until = len(self.steps)
            for node in self.passes[index].original.gradients.keys() & self.item_of.keys():
                self._hold(node, "", None)

    def _hold(self, node: TraceNode, text: str, value: int | None) -> None:
        state = GradientState(len(self.steps), text, value, len(self.passes) - 1)
        self.gradients[self.item_of[node]].append(state)

    def _arrive(self, node: TraceNode, part: Shown, told: Pass) -> None:
        parts = self._parts.get(node)
        if parts is None:
            total = self.shown(told.original.gradients.get(node, part.original))
            return self._hold(node, f"∇ {total.bound or total.text}", total.index)
        parts.append(part.text)
        text = "∇ " + (f"{part.text} + …" if len(parts) == 1 else " + ".join(parts[:9]))
        if part.shape or len(text) > max(len(self.item_of[node].title), 14):
            text = f"∇ {counted(len(parts), 'part')}"
        self._hold(node, text, None)

    def _derivative(self, told: Pass, node: TraceNode) -> str:
        found = derivative(told.target, self.item_of[node].name)
        return f"{told.scale} · {found}" if told.scale else found

    def _seed(self, node: TraceNode, seed: Shown, told: Pass) -> None:
        self._arrive(node, seed, told)
        if told.scale:
            why = "The pass starts from the loss scale instead of 1, so every gradient in it is "
            why += "that many times larger."
        else:
            is_one = not seed.shape and seed.size == 1
            why = "A value's derivative by itself is 1."
            why = why if is_one else "The seed weights the result."
            why += " From here the ops are undone in reverse order."
        step = StoryStep("seed", _heading("Start from ", self.item_of[node]), told.name)
        step.remarks = [why, *self._unasked(told)]
        step.rows = [Row("seed", formula=f"{self._derivative(told, node)} = ", result=seed.full)]
        self._add(step, node, self._not_finite(node, seed, []))

    def _unasked(self, told: Pass) -> list[str]:
        """Says which value the trace chose, if the code did not."""
        if not told.original.automatic:
            return []
        target = told.original.seeds[0][0]
        what = told.target if told.target == target.source else f"{told.target} = {target.source}"
        where = f"{what}, on line {target.lineno}" if target.source else told.target
        return [f"The code took no gradient, so the trace differentiates {where}."]

    def _rule(self, rule: RuleStep, told: Pass) -> None:
        gradients = told.original.gradients
        if rule.upstream is not None:
            gradients = {rule.outputs[0]: rule.upstream}
        arrived = [x for x in rule.outputs if x in gradients]
        if not arrived:
            return
        node, upstream = arrived[0], [gradients[x] for x in arrived]
        assert node.applied is not None
        item, g, arguments = self.item_of[node], self.shown(upstream[0]), (node, *node.inputs)
        names = ["g", *[self._name(x) for x in arguments]]
        values = [g, *[self.shown(x.kept) for x in arguments]]
        if "g" in names[1:]:  # One of the user's values has the gradient's usual name.
            names[0] = "ḡ"
        if len(upstream) > 1:  # Each output of the op has a gradient.
            every = ", ".join([self.shown(x).text for x in upstream])
            values[0] = replace(g, text=f"({every})")
        rows = [Row("arrives", "", f"{names[0]} = ", f"{self._derivative(told, node)} = ", g.full)]
        flows, read, answers, trouble = [], {names[0]: g}, [], None
        for position, gradient in rule.sent.items():
            receiver, sent = node.inputs[position], self.shown(gradient)
            if (to := self.item_of.get(receiver)) is None:
                continue
            self._arrive(receiver, sent, told)
            flows.append((to.index, item.index, sent.spelled))
            if not sent.size < math.inf and not trouble:
                used = [x.kept for x in used_by_rule(node.applied, [position])]
                trouble = self._not_finite(node, sent, upstream + used)
            if len(rows) > MOST_ROWS:
                continue
            formula, note = rule_formula(node, position), ""
            if rule.upstream is not None:  # All that is known of it is what it returned.
                formula = Formula(f"rule({{}})[{position}]", (Blank(0, is_bare=True),))
            if formula.summed_from:
                shape = format_shape(sent.shape) if sent.shape else "a scalar"
                note = f"The sum undoes broadcasting from {shape} to {format_shape(node.shape)}."
            # Words about `g` alone, as in "its part of g", read no better with its number.
            has_numbers = formula.calculate or any(place for place, _ in formula.blanks)
            numbers = worked(formula, values, sent) if has_numbers else Worked("")
            rows.append(_equation("to ", to.name, formula.filled(names), numbers, sent, note))
            if sent.bound or g.bound:
                read.update({names[place]: values[place] for place, _ in formula.blanks})
                answers.append((f"to {to.name}", sent))
        step = StoryStep("rule", _heading("Back through ", item), told.name, flows=tuple(flows))
        step.rows = (*rows, *_more(len(flows)))
        if answers or g.bound:
            step.arrays = _arrays([*read.items()][:3], answers)
        self._add(step, node, trouble or flushed(rule.ops))

    def _sum(self, fan_out: SumStep, told: Pass) -> None:
        node, count, total = fan_out.node, len(fan_out.parts), self.shown(fan_out.total)
        item, rows, flows, terms = self.item_of[node], [], [], []
        self._hold(node, f"∇ {total.bound or total.text}", total.index)
        for sender, gradient in fan_out.parts[:MOST_ROWS]:
            terms.append(part := self.shown(gradient))
            label, name = ("from ", self.item_of[sender].name) if sender else ("the seed", "")
            rows.append(Row(label, name, result=part.full))
            if sender:
                flows.append((item.index, self.item_of[sender].index, part.spelled))
        is_cut = fan_out.has_unseen_parts or count > MOST_ROWS
        numbers = worked(sum_formula(len(terms), is_cut), terms, total)
        rows += [*_more(count), _equation("sum", "", self._derivative(told, node), numbers, total)]
        why = f" was used {count:,} times, so its gradients add"
        why = " also has gradients from ops past the limit" if fan_out.has_unseen_parts else why
        if not fan_out.is_sum:
            rows[-1] = Row("kept", result=total.full, is_answer=True)
            why = " ends with a gradient that is not the sum of what it was sent"
        step = StoryStep("sum", ("", item.name, why), told.name, rows=rows, flows=flows)
        parts = [(f"part {place}", x) for place, x in enumerate(terms[:4], 1)]
        step.arrays = _arrays(parts, [("sum", total)])
        self._add(step, node, self._not_finite(node, total, (part for _, part in fan_out.parts)))

    def _end(self, told: Pass) -> StoryStep:
        backward = told.original
        if backward.retry:
            why = f"The scale {backward.scale:.10g} is too large"
            if told.is_finite:
                why = "A gradient overflowed elsewhere, so this attempt is dropped too"
            remark = "The tape drops these gradients and repeats only the backward pass, at a "
            remark += f"scale of {backward.retry.scale:.10g}."
            return StoryStep("end", [why], told.name, remarks=[remark])
        leaves = [x for x in backward.gradients if x.applied is None and x in self.item_of]
        if backward.automatic:  # It also reaches arrays that the library made for itself.
            leaves = [x for x in leaves if not x.is_anonymous] or leaves
        leaves.sort(key=lambda leaf: (leaf.kind != "variable", self.item_of[leaf].index))
        results: list[tuple[int | None, str, str]] = []
        arrays, remarks, scale = [], self._unasked(told), backward.scale or 1
        if backward.replica is not None:
            results.append((None, f"replica {backward.replica}:", ""))
        for leaf in leaves[:MOST_RESULTS]:
            item, gradient = self.item_of[leaf], self.shown(backward.gradients[leaf])
            name = derivative(told.target, item.name)
            if gradient.bound:
                is_bounded = 0 < gradient.size < math.inf
                said = f"{name} {'' if is_bounded else 'has ' if gradient.size else '= '}"
                results.append((item.index, said, format_bound(gradient.size / scale)))
            else:
                unscaled = format_value(made_dense(gradient.original), scale)
                results.append((item.index, f"{name} = ", unscaled))
            arrays.append((f"∇ {item.name}", gradient))
        if len(leaves) > MOST_RESULTS:
            results.append((None, f"and {len(leaves) - MOST_RESULTS:,} more", ""))
        if told.scale:
            remarks.append(
                f"These are divided by the loss scale, {told.scale}. The gradients in the boxes "
                "still hold it."
            )
        if backward.attempt > 1:
            remarks.append(self._earlier_attempts(backward))
        heading = ["The gradients of ", told.target, " met an inf or a NaN" * (not told.is_finite)]
        step = StoryStep("end", heading, told.name, remarks=remarks, results=results)
        step.arrays = _arrays(arrays, [])
        return step

    def _earlier_attempts(self, backward: BackwardPass) -> str:
        own = [x.original for x in self.passes if x.original.replica == backward.replica]
        failed = (x.original for x in self.passes if x.original.retry and not x.is_finite)
        blamed = dict.fromkeys(str(x.replica) for x in failed if x.replica is not None)
        where = f" on replica {' and '.join(blamed)}" if blamed else ""
        first, count = own[-backward.attempt :][0].scale, backward.attempt - 1
        if count == 1:
            return f"The first attempt, at {first:.10g}, overflowed{where}."
        return f"The first {count} attempts, from {first:.10g} down, overflowed{where}."

    def _recap(self) -> None:
        """The last step is what opens first, so it has the gradients: those of every replica."""
        last = self.passes[-1]
        recap = replace(self.steps[last.end])
        if last.original.replica is not None:
            latest = {x.original.replica: x for x in self.passes if x.original.replica is not None}
            ends = [self.steps[x.end] for x in latest.values()][:MOST_ROWS]
            recap.results = [result for end in ends for result in end.results]
        self.steps[len(self.steps) - (self.steps[-1].kind == "end") :] = [recap]


def _heading(words: str, item: Item) -> tuple[str, ...]:
    return (words, item.title, " in ", item.owner) if item.owner else (words, item.title)


def _pass_name(backward: BackwardPass) -> str:
    name = "backward"
    if backward.attempt > 1 or backward.retry:
        name = f"attempt {backward.attempt}"
    elif any(node.made_by for node in backward.gradients):
        name = "backward, higher order"
    return name if backward.replica is None else f"{name} on replica {backward.replica}"


def _equation(
    label: str, name: str, formula: str, filled: Worked, result: Shown, note: str = ""
) -> Row:
    """Without a side that says the same as another."""
    numbers, sign, why, longer = filled
    numbers = "" if numbers in ("", formula, result.text) else f"{numbers} {sign} "
    formula = "" if formula in ("", result.text) else f"{formula} {'=' if numbers else sign} "
    note = f"{note} {why}" if note and why else note or why
    return Row(label, name, formula, numbers, longer or result.full, True, note)


def _more(count: int) -> list[Row]:
    return [Row("", note=f"and {count - MOST_ROWS:,} more")] if count > MOST_ROWS else []


def _arrays(
    given: Iterable[tuple[str, Shown]], answers: Iterable[tuple[str, Shown]]
) -> tuple[tuple[str, int, bool], ...]:
    """Those that have heat maps."""
    found = [(name, x.index, False) for name, x in given if x.bound]
    return tuple([*found, *[(name, x.index, True) for name, x in answers if x.bound]][:6])


def _alert(trouble: Trouble) -> Alert:
    kind, dtype, is_nan, came_from, share, is_to_blame = trouble
    if kind == "flushed" and dtype.format:
        what = "Everything" if share == 1 else f"{min(share, 0.99):.0%} of the values"
        smallest = number(dtype.format.smallest_subnormal, 2)
        text = f"{what} underflowed to 0 here. {dtype}'s smallest number is {smallest}."
        return Alert(kind, "→ 0", text)
    badge = "NaN" if is_nan else "inf"
    if came_from == "finite":
        text = f"{badge} begins here: all that came in was finite."
        if dtype.narrow and dtype.format and (not is_nan or dtype.format.finite):
            text += f" {dtype} ends at {dtype.format.max:.5g}."
    elif kind == "made":
        text = "NaN begins here, from an inf, as in inf - inf or 0 * inf."
    else:
        origin = "another replica" if came_from == "replica" else "an earlier step"
        text = f"The {badge} came in from {origin}."
    blame = "made a NaN" if is_nan else "overflowed"
    return Alert(kind, badge, text, blame if is_to_blame else "")
