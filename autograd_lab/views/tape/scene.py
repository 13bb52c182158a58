"""A record as plain data, ready to draw. The live widget and the stills both start from it.

values  what is known of each array: see `ValueTable`
nodes   title, group, inputs, value; the step at which it is `born`; `grads` and `marks`, each of
        which holds `from` one step, `until` another if a later pass wipes it
groups  what folds, with `parent`; the root is group 0
steps   what the slider moves through: start, forward, seed, rule, sum and end
passes  each backward pass, with its scale, its replica and its outcome
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any

from autograd_lab.analysis.trace import formulas, trouble
from autograd_lab.analysis.trace.groups import Group, group, in_lanes
from autograd_lab.analysis.trace.naming import mention, target_name, title
from autograd_lab.analysis.trace.nodes import BackwardPass, RuleStep, SumStep, TraceGraph, TraceNode
from autograd_lab.analysis.trace.syntax import Expression
from autograd_lab.views import export
from autograd_lab.views.tape.value_table import ValueTable

MOST_TERMS = 8
MOST_RESULTS = 24

Data = dict[str, Any]


class Scene:
    def __init__(self, record: TraceGraph) -> None:
        self.notes = record.notes
        self.values = ValueTable()
        self.nodes: list[Data] = []
        self.groups: list[Data] = []
        self.steps: list[Data] = [{"kind": "start"}]
        self.passes: list[Data] = []
        self.sources: list[Data] = []
        self.originals: list[TraceNode] = []  # One for each of `nodes`.
        self._ids: dict[TraceNode, int] = {}
        self._source_ids: dict[Expression, int] = {}
        self._last_pass: dict[TraceNode, int] = {}
        self._held_by: dict[int, list[Data]] = {}  # What each pass shows until another wipes it.

        ops = in_lanes(record.ops)
        self._add_groups(group(ops, record.reader), ops)
        for item in record.timeline:
            if isinstance(item, TraceNode):
                self._forward(item)
            else:
                self._backward(item)
        if self.passes and self.steps[-1]["kind"] != "end":  # The last step is what opens first.
            self.steps.append(next(x for x in reversed(self.steps) if x["kind"] == "end"))

    def to_json(self, cells: int) -> str:
        """With the statistics and heat maps of the outermost arrays, up to this many cells."""
        names = ("nodes", "groups", "steps", "passes", "sources", "notes", "gradient_decades")
        data = {name: getattr(self, name) for name in names}
        details = self.values.first_details(self._values_outermost_first(), cells)
        return export.to_json({"values": self.values.entries, "details": details, **data})

    def _values_outermost_first(self) -> Iterator[int]:
        depths = [0]
        for found in self.groups[1:]:
            depths.append(depths[found["parent"]] + 1)
        shown = [(depths[node["group"]], index) for index, node in enumerate(self.nodes)]
        shown += [(depths[found["parent"]], found["face"]) for found in self.groups[1:]]
        for _, index in sorted(shown):
            yield self.nodes[index]["value"]
            yield from (x["value"] for x in self.nodes[index]["grads"] if "partial" not in x)
        yield from range(len(self.values.entries))

    @functools.cached_property
    def gradient_decades(self) -> tuple[int, int]:
        """Powers of ten below and above the sizes of all gradients: the ends of a colour scale."""
        held = (entry for node in self.nodes for entry in node["grads"])
        sizes = [size for entry in held if (size := self.values.entries[entry["value"]]["size"])]
        low = math.floor(math.log10(min(sizes, default=1)))
        return low, max(math.ceil(math.log10(max(sizes, default=1))), low + 1)

    def first_trouble(self, *kinds: str) -> int | None:
        """The first step with trouble of one of these kinds."""
        marked = ((i, x["trouble"]) for i, x in enumerate(self.steps) if "trouble" in x)
        return next((index for index, found in marked if found["kind"] in kinds), None)

    def enclosing(self, node: int) -> list[int]:
        """The groups around a node, innermost first, without the root."""
        found, index = [], self.nodes[node]["group"]
        while index > 0:
            found.append(index)
            index = self.groups[index]["parent"]
        return found

    def _add_groups(self, root: Group, ops: list[TraceNode]) -> None:
        groups: dict[Any, int] = {found: i for i, found in enumerate([root, *root.descendants()])}
        homes = {child: index for found, index in groups.items() for child in found.children}
        for node in ops:
            for x in (*node.inputs, node):
                if x not in self._ids and x in homes:
                    self._add_node(x, homes[x])
        for found in groups:
            self.groups.append(
                {
                    "kind": found.kind,
                    "label": found.label,
                    "parent": groups.get(found.parent, -1),
                    "ops": found.stop - found.start,
                    "boxes": len(found.children),
                    "face": self._ids[_face(found, ops)] if ops else None,
                }
            )

    def _add_node(self, node: TraceNode, home: int) -> None:
        ids = self._ids
        ids[node] = len(self.nodes)
        self.originals.append(node)
        entry: Data = {
            "title": title(node),
            "name": mention(node),
            "op": node.op,
            "group": home,
            "inputs": list({ids[x]: None for x in (*node.inputs, *node._follows) if x in ids}),
            "value": self.values.add(node._kept),
            "born": -1,
            "grads": [],
            "marks": [],
        }
        if (expression := node._expression) is not None:
            if expression not in self._source_ids:
                self._source_ids[expression] = len(self.sources)
                self.sources.append(_source(expression))
            entry["source"] = self._source_ids[expression]
        self.nodes.append(entry)

    def _spell(self, node: TraceNode) -> str:
        return self.values.text(node._kept)

    def _add_step(self, step: Data, node: TraceNode, found: trouble.Trouble | None) -> None:
        step["node"] = self._ids[node]
        if found is not None:
            is_shared = node.op == "all_reduce"  # Its other inputs are in the other lanes.
            if is_shared and found.kind == "made" and self.first_trouble("made"):
                text = f"The {found.badge} came in from another replica."
                found = trouble.Trouble("carried", found.badge, text)
            step["trouble"] = found._asdict()
            self._hold(node, "marks", found._asdict(), backward="pass" in step)
            if found.kind == "made" and node.replica is not None and not is_shared:
                self._blame_lane(step["node"], found)
        self.steps.append(step)

    def _blame_lane(self, node: int, found: trouble.Trouble) -> None:
        """No retry wipes this: it is how one sees, at the end, which replica overflowed."""
        for lane in (self.groups[index] for index in self.enclosing(node)):
            if lane["kind"] == "lane":
                text = "overflowed" if found.badge == "inf" else "made a NaN"
                lane.setdefault("blame", {"from": len(self.steps), "text": text})

    def _hold(self, node: TraceNode, field: str, entry: Data, backward: bool = True) -> None:
        """Shows `entry` on the node from the step that is being made."""
        entry["from"] = len(self.steps)
        self.nodes[self._ids[node]][field].append(entry)
        if backward:
            entry["pass"] = len(self.passes)
            self._held_by[len(self.passes)].append(entry)

    def _not_finite(self, result: Any, inputs: Any) -> trouble.Trouble | None:
        size = self.values.largest(result)
        if size < math.inf:
            return None
        dtype = self.values.dtype_at(self.values.add(result))
        return trouble.not_finite(size, list(map(self.values.largest, inputs)), dtype)

    def _forward(self, node: TraceNode) -> None:
        assert node._applied is not None
        self.nodes[self._ids[node]]["born"] = len(self.steps)
        step: Data = {"kind": "forward", "numbers": formulas.forward_formula(node, self._spell)}
        if node._made_by is not None:
            step["phase"] = "gradient's ops"
        elif any(scope.kind == "optimizer" for scope in node._scopes):
            step["phase"] = "update"
        found = self._not_finite(node._kept, [x.kept for x in node._applied.inputs])
        self._add_step(step, node, found or trouble.flushed([node._applied]))

    def _backward(self, backward: BackwardPass) -> None:
        if not backward.steps and not any(node in self._ids for node, _ in backward.seeds):
            return
        # A pass wipes what an earlier one left on the same nodes: an attempt, or an inner tape.
        number, start = len(self.passes), len(self.steps)
        for earlier in {self._last_pass[x] for x in backward.gradients if x in self._last_pass}:
            for entry in self._held_by.pop(earlier, ()):
                entry["until"] = start
        self._last_pass.update(dict.fromkeys(backward.gradients, number))
        summary: Data = {
            "target": target_name(backward),
            "scale": backward.scale and f"{backward.scale:.10g}",
            "replica": backward.replica,
            "attempt": backward.attempt,
            "retry": backward.retry and f"{backward.retry.scale:.10g}",
            "automatic": backward.automatic,
            "higher": any(x._made_by for x in backward.gradients),
            "start": start,
        }
        self._held_by[number] = [summary]

        fanned = {step.node for step in backward.steps if isinstance(step, SumStep)}
        for node, seed in backward.seeds:
            if node in self._ids:
                self._arrive(node, seed, backward, fanned)
                step = {"kind": "seed", "pass": number, "g": self.values.add(seed)}
                self._add_step(step, node, self._not_finite(seed, []))
        for item in backward.steps:
            if isinstance(item, RuleStep):
                self._rule(item, backward, fanned)
            else:
                self._sum(item)
        self._end(backward)
        kinds = {step["trouble"]["kind"] for step in self.steps[start:] if "trouble" in step}
        summary["finite"] = kinds.isdisjoint(("made", "carried"))
        self.passes.append(summary)

    def _arrive(
        self, node: TraceNode, part: Any, backward: BackwardPass, fanned: set[TraceNode]
    ) -> None:
        if node in fanned:
            self._hold(node, "grads", {"value": self.values.add(part), "partial": 1})
        else:
            total = backward.gradients.get(node, part)
            self._hold(node, "grads", {"value": self.values.add(total)})

    def _rule(self, rule: RuleStep, backward: BackwardPass, fanned: set[TraceNode]) -> None:
        arrived = [x for x in rule.outputs if x in backward.gradients]
        if not arrived:
            return
        node, upstream = arrived[0], [backward.gradients[x] for x in arrived]
        g = ", ".join(map(self.values.text, upstream))
        sends, found = [], None
        for position, gradient in rule.sent.items():
            receiver = node.inputs[position]
            if receiver not in self._ids:
                continue
            self._arrive(receiver, gradient, backward, fanned)
            names, numbers, read = formulas.rule_formula(node, position, g, self._spell)
            send = {"to": self._ids[receiver], "rule": names, "numbers": numbers}
            send["value"] = self.values.add(gradient)
            if arrays := [self._ids[x] for x in read if x.shape and x in self._ids]:
                send["reads"] = arrays
            if note := formulas.broadcast_note(node, position):
                send["note"] = note
            sends.append(send)
            found = found or self._not_finite(gradient, upstream + [x._kept for x in read])
        step = {"kind": "rule", "pass": len(self.passes), "sends": sends}
        step["g"], step["called"] = self.values.add(upstream[0]), formulas.upstream_name(node)
        self._add_step(step, node, found or trouble.flushed(rule.ops))

    def _sum(self, fan_out: SumStep) -> None:
        if fan_out.node not in self._ids:
            return
        total = self.values.add(fan_out.total)
        self._hold(fan_out.node, "grads", {"value": total})
        terms = [
            [sender and self._ids[sender], self.values.add(part)]
            for sender, part in fan_out.parts[:MOST_TERMS]
        ]
        step = {"kind": "sum", "pass": len(self.passes), "terms": terms, "value": total}
        step["count"] = len(fan_out.parts)
        if fan_out.has_unseen_parts:
            step["unseen"] = True
        found = self._not_finite(fan_out.total, [part for _, part in fan_out.parts])
        self._add_step(step, fan_out.node, found)

    def _end(self, backward: BackwardPass) -> None:
        leaves = [x for x in backward.gradients if x._applied is None and x in self._ids]
        if backward.automatic:  # It also reaches arrays that the library made for itself.
            leaves = [x for x in leaves if mention(x) != "constant"] or leaves
        leaves.sort(key=lambda leaf: (leaf.op != "variable", self._ids[leaf]))
        results = []
        for leaf in leaves[:MOST_RESULTS]:
            gradient = backward.gradients[leaf]
            said = self.values.unscaled(gradient, backward.scale or 1)
            results.append([self._ids[leaf], said, self.values.add(gradient)])
        step = {"kind": "end", "pass": len(self.passes), "results": results, "count": len(leaves)}
        self.steps.append(step)


def held(entries: list[Data], step: int) -> list[Data]:
    """Those of a node's `grads` or `marks` that show at this step."""
    return [entry for entry in entries if entry["from"] <= step < entry.get("until", math.inf)]


def _source(expression: Expression) -> Data:
    """`column` is where the text starts in the line, or -1 if it runs over several."""
    text, place = expression.text, expression.location
    is_exact = place.line.startswith(text, expression.column)
    column = expression.column if is_exact else place.line.find(text)
    return {"text": text, "line": place.line, "lineno": place.lineno, "column": column}


def _face(folded: Group, ops: list[TraceNode]) -> TraceNode:
    """The node that stands for a folded group: its last with a gradient, or else its last float."""
    if folded.start == folded.stop:  # It holds only leaves.
        last = folded.children[-1]
        return _face(last, ops) if isinstance(last, Group) else last
    floats = [x for x in reversed(ops[folded.start : folded.stop]) if x._kept.spec.dtype.is_float]
    with_gradient = (node for node in floats if node._gradient is not None)
    return next(with_gradient, floats[0] if floats else ops[folded.stop - 1])
