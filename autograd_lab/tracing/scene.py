"""A record as plain data, ready to draw. The live widget and the stills both start from it.

values  what is known of each array: text, dtype, shape, statistics, perhaps a heat map
nodes   title, group, inputs, value; the step at which it is `born`; `grads` and `marks`, each of
        which holds `from` one step `until` another
groups  what folds, with `parent`; the root is group 0
steps   what the slider moves through: start, forward, seed, rule, sum and end
"""

from __future__ import annotations

import functools
import math
from typing import Any

from autograd_lab.tracing import export, formulas, trouble
from autograd_lab.tracing.groups import Group, group, in_lanes
from autograd_lab.tracing.naming import mention, title
from autograd_lab.tracing.record import BackwardPass, Node, Record, Rule, Sum
from autograd_lab.tracing.syntax import Expression
from autograd_lab.tracing.value_table import ValueTable
from autograd_lab.tracing.values import format_number

FOREVER = 2**31 - 1
MOST_TERMS = 8
MOST_RESULTS = 24

Data = dict[str, Any]


class Scene:
    def __init__(self, record: Record) -> None:
        self.notes = record.notes
        self.values = ValueTable()
        self.nodes: list[Data] = []
        self.groups: list[Data] = []
        self.steps: list[Data] = [{"kind": "start"}]
        self.passes: list[Data] = []
        self.sources: list[Data] = []
        self.originals: list[Node] = []  # One for each of `nodes`.
        self._ids: dict[Node, int] = {}
        self._source_ids: dict[Any, int] = {}
        self._last_pass: dict[Node, int] = {}
        self._held_by: dict[int, list[Data]] = {}  # What each pass shows until another wipes it.

        ops = in_lanes(record.ops)
        self._add_groups(group(ops, record.reader), ops)
        for item in record.timeline:
            if isinstance(item, Node):
                self._forward(item)
            else:
                self._backward(item)

    @functools.cached_property
    def json(self) -> str:
        names = ("nodes", "groups", "steps", "passes", "sources", "notes", "gradient_decades")
        data = {name: getattr(self, name) for name in names}
        return export.to_json({"values": self.values.entries, **data})

    @functools.cached_property
    def gradient_decades(self) -> tuple[int, int]:
        """Powers of ten below and above the sizes of all gradients: the ends of a colour scale."""
        held = (entry for node in self.nodes for entry in node["grads"])
        sizes = [size for entry in held if (size := self.values.entries[entry["value"]]["size"])]
        low = math.floor(math.log10(min(sizes, default=1)))
        return low, max(math.ceil(math.log10(max(sizes, default=1))), low + 1)

    def _add_groups(self, root: Group, ops: list[Node]) -> None:
        groups = {found: index for index, found in enumerate([root, *root.descendants()])}
        homes = {child: index for found, index in groups.items() for child in found.children}
        for node in ops:
            for x in (*node.inputs, node):
                if x in homes and x not in self._ids:
                    self._add_node(x, homes[x])
        for found in groups:
            self.groups.append(
                {
                    "kind": found.kind,
                    "label": found.label,
                    "parent": groups.get(found.parent, -1),  # type: ignore[arg-type]
                    "ops": found.stop - found.start,
                    "boxes": len(found.children),
                    "face": self._ids[_face(found, ops)] if ops else None,
                }
            )

    def _add_node(self, node: Node, home: int) -> None:
        self._ids[node] = len(self.nodes)
        self.originals.append(node)
        entry: Data = {
            "title": title(node),
            "name": mention(node),
            "op": node.op,
            "group": home,
            "inputs": list(dict.fromkeys(self._ids[x] for x in node.inputs if x in self._ids)),
            "value": self.values.add(node._kept),
            "born": -1,
            "grads": [],
            "marks": [],
        }
        if (expression := node._expression) is not None:
            if expression not in self._source_ids:
                self._source_ids[expression] = len(self.sources)
                place = expression.location
                source = {"text": expression.text, "line": place.line, "lineno": place.lineno}
                self.sources.append(source | {"column": _column(expression)})
            entry["source"] = self._source_ids[expression]
        self.nodes.append(entry)

    def _spell(self, node: Node) -> str:
        return self.values.text(node._kept)

    def _add_step(self, step: Data, node: Node, found: trouble.Trouble | None) -> None:
        step["node"] = self._ids[node]
        if found is not None:
            step["trouble"] = found._asdict()
            self._hold(node, "marks", {**found._asdict(), "backward": "pass" in step})
        self.steps.append(step)

    def _hold(self, node: Node, field: str, entry: Data) -> None:
        """Shows `entry` on the node from the step that is being made."""
        entry.update({"from": len(self.steps), "until": FOREVER})
        self.nodes[self._ids[node]][field].append(entry)
        if field == "grads" or entry["backward"]:
            entry["pass"] = len(self.passes)
            self._held_by.setdefault(len(self.passes), []).append(entry)

    def _not_finite(self, result: Any, inputs: list[Any]) -> trouble.Trouble | None:
        found = self.values.statistics(result)
        if found.finite:
            return None
        dtype = self.values.dtype(result)
        return trouble.not_finite(found, list(map(self.values.statistics, inputs)), dtype)

    def _forward(self, node: Node) -> None:
        assert node._applied is not None
        self.nodes[self._ids[node]]["born"] = len(self.steps)
        step = {"kind": "forward", "numbers": formulas.forward_formula(node, self._spell)}
        found = self._not_finite(node._kept, list(node._applied.inputs))
        self._add_step(step, node, found or trouble.flushed([node._applied]))

    def _backward(self, backward: BackwardPass) -> None:
        targets = [node for node, _ in backward.seeds if node in self._ids]
        if not targets and not backward.steps:
            return
        # A pass wipes what an earlier one left on the same nodes: an attempt, or an inner tape.
        number, start = len(self.passes), len(self.steps)
        for earlier in {self._last_pass[x] for x in backward.gradients if x in self._last_pass}:
            for entry in self._held_by.pop(earlier, ()):
                entry["until"] = start
        self._last_pass.update(dict.fromkeys(backward.gradients, number))

        fanned = {step.node for step in backward.steps if isinstance(step, Sum)}
        for node, seed in backward.seeds:
            if node in self._ids:
                self._arrive(node, seed, backward, fanned)
                step = {"kind": "seed", "pass": number, "g": self.values.add(seed)}
                self._add_step(step, node, self._not_finite(seed, []))
        for item in backward.steps:
            if isinstance(item, Rule):
                self._rule(item, backward, fanned)
            else:
                self._sum(item)
        leaves = [x for x in backward.gradients if x._applied is None and x in self._ids]
        leaves.sort(key=self._ids.__getitem__)
        results = [
            [self._ids[x], self.values.unscaled(backward.gradients[x], backward.scale or 1)]
            for x in leaves[:MOST_RESULTS]
        ]
        self.steps.append({"kind": "end", "pass": number, "results": results, "count": len(leaves)})
        kinds = {step["trouble"]["kind"] for step in self.steps[start:] if "trouble" in step}
        self.passes.append(
            {
                "target": (targets[0].name if len(targets) == 1 else None) or "L",
                "scale": backward.scale and format_number(backward.scale),
                "replica": backward.replica,
                "attempt": backward.attempt,
                "retry": backward.retry and format_number(backward.retry.scale or 1),
                "automatic": backward.automatic,
                "finite": not kinds & {"made", "carried"},
                "higher": any(x._made_by for x in backward.gradients),
                "start": start,
                "until": FOREVER,
            }
        )
        self._held_by.setdefault(number, []).append(self.passes[-1])

    def _arrive(self, node: Node, part: Any, backward: BackwardPass, fanned: set[Node]) -> None:
        if node in fanned:
            self._hold(node, "grads", {"value": self.values.add(part), "partial": True})
        else:
            total = backward.gradients.get(node, part)
            self._hold(node, "grads", {"value": self.values.add(total)})

    def _rule(self, rule: Rule, backward: BackwardPass, fanned: set[Node]) -> None:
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
            send["reads"] = [self._ids[x] for x in read if x.shape and x in self._ids]
            if note := formulas.engine_note(node, position):
                send["note"] = note
            sends.append(send)
            found = found or self._not_finite(gradient, upstream + [x._kept for x in read])
        step = {"kind": "rule", "pass": len(self.passes), "sends": sends}
        step |= {"g": self.values.add(upstream[0]), "called": formulas.upstream_name(node)}
        self._add_step(step, node, found or trouble.flushed(rule.ops))

    def _sum(self, fan_out: Sum) -> None:
        if fan_out.node not in self._ids:
            return
        total = self.values.add(fan_out.total)
        self._hold(fan_out.node, "grads", {"value": total})
        terms = [
            [self._ids.get(sender), self.values.add(part)]  # type: ignore[arg-type]
            for sender, part in fan_out.parts[:MOST_TERMS]
        ]
        step = {"kind": "sum", "pass": len(self.passes), "terms": terms, "value": total}
        step["count"] = len(fan_out.parts)
        found = self._not_finite(fan_out.total, [part for _, part in fan_out.parts])
        self._add_step(step, fan_out.node, found)

    def first_trouble(self, *kinds: str) -> int | None:
        """The first step with trouble of one of these kinds."""
        marked = (i for i, x in enumerate(self.steps) if x.get("trouble", {}).get("kind") in kinds)
        return next(marked, None)

    def enclosing(self, node: int) -> list[int]:
        """The groups around a node, innermost first, without the root."""
        found, index = [], self.nodes[node]["group"]
        while index > 0:
            found.append(index)
            index = self.groups[index]["parent"]
        return found


def _column(expression: Expression) -> int:
    """Where the expression starts in its stripped line, or -1 if it runs over several."""
    line = expression.location.line
    exact = line.startswith(expression.text, expression.column)
    return expression.column if exact else line.find(expression.text)


def _face(folded: Group, ops: list[Node]) -> Node:
    """The node whose value stands for a folded group: its last op, or last with a gradient."""
    if folded.start == folded.stop:  # It holds only leaves.
        last = folded.children[-1]
        return _face(last, ops) if isinstance(last, Group) else last
    inside = (ops[i] for i in range(folded.stop - 1, folded.start - 1, -1))
    return next((node for node in inside if node._gradient is not None), ops[folded.stop - 1])
