"""Reads a recorder's log into nodes and backward passes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from autograd_lab.analysis.trace.nodes import Applied, BackwardPass, Node, Rule, Sum
from autograd_lab.analysis.trace.recorder import Recorder
from autograd_lab.analysis.trace.syntax import Expression, Reader
from autograd_lab.analysis.trace.values import Kept, dense
from autograd_lab.engine import IDENTITY, Literal, Op, Params, Tensor, eagerly
from autograd_lab.ops.arithmetic import add_n
from autograd_lab.program.scopes import Scope
from autograd_lab.program.sites import Site

HIDDEN_SCOPES = ("bookkeeping", "loss_scale")
"""Ops in these are the library's own accounts, and show only if a gradient flows through them."""

Replica = int | None


class _OpenPass:
    """A backward pass while it is being read."""

    def __init__(self, whole: BackwardPass) -> None:
        self.whole = whole
        self.rule: Rule | None = None
        self.latest: Node | None = None  # The op whose rule ran last.
        self.parts: dict[Node, list[tuple[Node | None, Any]]] = {}
        self.differentiated: list[Node] = []


class Assembly:
    """Each kind of log entry has a method of its name, with a leading underscore."""

    def __init__(self, recorder: Recorder, reader: Reader, automatic: bool) -> None:
        self.automatic = automatic
        self.timeline: list[Node | BackwardPass] = []
        self.reader = reader
        self.names = dict(recorder.names)
        self.made: dict[int, Node] = {}
        self.leaves: dict[tuple[Replica, int], Node] = {}  # Each lane draws its own copy.
        self.versions: dict[tuple[Replica, int], list[Node]] = {}  # By the Variable's serial.
        self.aliases: set[int] = set()
        self.hidden: set[int] = set()
        self.open: dict[Replica, _OpenPass] = {}
        self.last_pass: dict[Replica, BackwardPass] = {}
        self.differentiated: set[int] = set()
        self.summed: set[int] = set()
        self.used_past_limit = recorder.used_past_limit
        self.uses: Counter[int] = Counter()
        self._survey(recorder.log)
        for kind, *entry in recorder.log:
            getattr(self, f"_{kind}")(*entry)
        for replica in list(self.open):  # The log was full, or the run was interrupted.
            self._end(replica)

    def _survey(self, log: Sequence[tuple[Any, ...]]) -> None:
        first_reads = {}
        for entry in log:
            if entry[0] == "rule":
                self.differentiated.update(entry[2])
            elif entry[0] == "sum":
                self.summed.add(entry[2])
            elif entry[0] == "pass":
                self.differentiated.update(serial for serial, _ in entry[2])
            elif entry[0] == "read":
                first_reads[entry[4].serial] = entry[3]
            elif entry[0] == "op" and entry[-1] == "forward":
                for x in entry[3]:
                    self.uses[first_reads.get(x.serial, x.serial)] += 1

    def _find(self, replica: Replica, serial: int) -> Node | None:
        return self.made.get(serial) or self.leaves.get((replica, serial))

    def _input(self, replica: Replica, x: Kept) -> Node:
        if type(x) is Literal:
            return Node("number", x, replica)
        node = self._find(replica, x.serial)
        if node is None:
            node = Node("constant", x, replica, self.names.get(x.serial))
            self.leaves[replica, x.serial] = node
            if x.serial in self.hidden:
                node._text = "gradient"
        return node

    def _read(
        self, replica: Replica, variable: int, first: int, kept: Kept, name: str | None, _: bool
    ) -> None:
        node = self.leaves.get((replica, first))
        if node is None:
            node = Node("variable", kept, replica, None if name is None else str(name))
            self.leaves[replica, first] = node
            self.versions.setdefault((replica, variable), []).append(node)
        self._alias(kept.serial, node)

    def _alias(self, serial: int, node: Node) -> None:
        self.made[serial] = node
        self.aliases.add(serial)

    def _op(
        self,
        replica: Replica,
        op: Op,
        inputs: Sequence[Kept],
        params: Params,
        outputs: Sequence[Kept],
        site: Site | None,
        scopes: tuple[Scope, ...],
        phase: str,
    ) -> None:
        applied, current = Applied(op, inputs, params, outputs), self.open.get(replica)
        if current and current.rule:
            current.rule.ops.append(applied)
        if phase == "backward" or any(scope.kind in HIDDEN_SCOPES for scope in scopes):
            serials = [y.serial for y in outputs]
            if self.differentiated.isdisjoint(serials):
                self.hidden.update(serials if phase == "backward" else ())
                return
        operands = tuple([self._input(replica, x) for x in inputs])
        expression = self.reader(site) if site else None
        if op is IDENTITY and self._is_handover(operands[0], outputs[0], expression):
            if operands[0]._applied is None:  # A leaf goes by the name that the formulas use.
                operands[0].name = self.names.get(outputs[0].serial, operands[0].name)
            return self._alias(outputs[0].serial, operands[0])
        for y in outputs:
            node = self.made[y.serial] = Node(op.name, y, replica, self.names.get(y.serial))
            node.inputs, node._applied = operands, applied
            if current:
                node._made_by = current.whole
                node._expression = current.latest._expression if current.latest else None
                current.differentiated.append(node)
            else:
                node._site, node._expression, node._scopes = site, expression, scopes
                if "program" in params:
                    node._follows = self._made_inside(node)
                self.timeline.append(node)

    def _is_handover(self, source: Node, copy: Kept, expression: Expression | None) -> bool:
        """`grad` gives its argument a fresh identity. It is no node, if their gradients agree."""
        if expression and expression.op in ("identity", "constant"):
            return False
        return self.uses[source._kept.serial] == 1 or copy.serial not in self.summed

    def _made_inside(self, call: Node) -> tuple[Node, ...]:
        """A remat's ops are heard first, and then the op that stands for them on the tape."""
        buffer = getattr(call._kept, "array", call)
        for node in reversed(self.timeline):
            if (
                not isinstance(node, Node)
                or call._scopes[-1:] != node._scopes[: len(call._scopes)][-1:]
            ):
                break
            if getattr(node._kept, "array", None) is buffer:
                return (node,)
        return ()

    def _pass(
        self, replica: Replica, seeds: list[tuple[int, Kept]], scale: Tensor | None, site: Site
    ) -> None:
        known = [(self._find(replica, serial), seed) for serial, seed in seeds]
        whole = BackwardPass(
            [(node, seed) for node, seed in known if node],
            None if scale is None else float(scale.array),
            replica,
            None if self.automatic else site,
            self.automatic,
        )
        current = self.open[replica] = _OpenPass(whole)
        for node, seed in whole.seeds:
            current.parts.setdefault(node, []).append((None, seed))
            self.names.setdefault(seed.serial, "seed")

    def _rule(self, replica: Replica, serials: Sequence[int]) -> None:
        current = self.open[replica]
        if serials[0] in self.made and serials[0] not in self.aliases:
            current.rule = Rule([self.made[serial] for serial in serials])
            current.latest = current.rule.outputs[0]

    def _sent(self, replica: Replica, sent: dict[int, Any]) -> None:
        current = self.open[replica]
        rule, current.rule = current.rule, None
        if rule is not None:
            rule.sent = sent
            current.whole.steps.append(rule)
            sender = rule.outputs[0]
            for position, gradient in sent.items():
                current.parts.setdefault(sender.inputs[position], []).append((sender, gradient))

    def _sum(self, replica: Replica, serial: int, total: Any) -> None:
        current, node = self.open[replica], self._find(replica, serial)
        has_unseen_parts = serial in self.used_past_limit
        if node is None:
            # A Variable that was assigned under the tape has several nodes, and one gradient.
            versions = self.versions.get((replica, serial), [])
            self._complete(current, versions, total, has_unseen_parts)
        elif serial not in self.aliases or node._applied or self.automatic:
            self._complete(current, [node], total, has_unseen_parts)

    def _complete(
        self, current: _OpenPass, nodes: list[Node], total: Any, has_unseen_parts: bool = False
    ) -> None:
        reached = [node for node in nodes if node in current.parts] or nodes[
            : int(has_unseen_parts)
        ]
        parts = [part for node in reached for part in current.parts.pop(node, ())]
        if len(parts) > 1 or (reached and has_unseen_parts):
            current.whole.steps.append(Sum(reached[0], parts, total, has_unseen_parts))
        for node in reached:
            current.whole.gradients[node] = node._gradient = total
            node._scale = current.whole.scale or 1.0
        if reached and isinstance(total, Tensor):
            made = self.made.get(total.serial)
            if made is not None and made._made_by is current.whole:
                current.whole.made[reached[0]] = made
            elif reached[0].name:
                self.names.setdefault(total.serial, f"gradient of {reached[0].name}")

    def _end(self, replica: Replica) -> None:
        current = self.open.pop(replica, None)
        if current is None:
            return
        # Where the tape watched a Variable's reads, the engine never summed them.
        for node, parts in list(current.parts.items()):
            terms = [dense(gradient) for _, gradient in parts]
            if len(terms) == 1 or all(isinstance(term, Tensor) for term in terms):
                with eagerly():
                    self._complete(current, [node], add_n(terms) if terms[1:] else terms[0])
        whole = current.whole
        if whole.seeds or whole.steps:
            self.timeline += [whole, *current.differentiated]
            before = self.last_pass.get(replica)
            if before and _is_retry(before, whole):
                before.retry, whole.attempt = whole, before.attempt + 1
            self.last_pass[replica] = whole


def _is_retry(before: BackwardPass, after: BackwardPass) -> bool:
    if before.scale is None or after.scale is None or after.scale >= before.scale:
        return False
    same_targets = [node for node, _ in before.seeds] == [node for node, _ in after.seeds]
    return same_targets and before.site is after.site
