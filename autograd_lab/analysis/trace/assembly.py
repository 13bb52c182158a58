"""Reads a recording into the nodes and backward passes that a trace shows."""

from collections import Counter

from autograd_lab.analysis.trace.nodes import (
    BackwardPass,
    KeptGradient,
    RuleStep,
    SumStep,
    TraceNode,
)
from autograd_lab.analysis.trace.syntax import Expression, Reader
from autograd_lab.engine import IDENTITY, Tensor, eagerly
from autograd_lab.ops.arithmetic import add_n
from autograd_lab.program.control import Control
from autograd_lab.program.recording import (
    GradientSum,
    RecordedNode,
    RecordedPass,
    Recording,
    RuleRun,
    Value,
    VariableRead,
)
from autograd_lab.program.summaries import Kept, made_dense

ReplicaId = int | None


class _OpenPass:
    """A backward pass while it is being read."""

    def __init__(self, whole: BackwardPass) -> None:
        self.whole = whole
        self.latest: TraceNode | None = None  # The op whose rule ran last.
        self.parts: dict[TraceNode, list[tuple[TraceNode | None, KeptGradient]]] = {}
        self.differentiated: list[TraceNode] = []


class Assembly:
    """Bookkeeping and backward ops become nodes only if a gradient flows through them."""

    def __init__(self, recording: Recording, reader: Reader, automatic: bool) -> None:
        self.recording, self.reader, self.automatic = recording, reader, automatic
        self.timeline: list[TraceNode | BackwardPass] = []
        self.names: dict[int, str] = {}  # Of gradients, should the user's code take them up.
        self.made: dict[int, TraceNode] = {}
        self.leaves: dict[tuple[ReplicaId, object], TraceNode] = {}  # Each lane draws its own copy.
        self.versions: dict[tuple[ReplicaId, int], list[TraceNode]] = {}  # By Variable serial.
        self.aliases: set[int] = set()
        self.last_pass: dict[ReplicaId, BackwardPass] = {}
        events = [event for backward in recording.passes for event in backward.events]
        self.summed = {x.serial for x in events if isinstance(x, GradientSum)}
        self.differentiated = {serial for x in recording.passes for serial, _ in x.seeds}
        self.differentiated |= {
            y.serial for x in events if isinstance(x, RuleRun) for y in x.node.outputs
        }
        forward = [x for x in recording.nodes if x.phase == "forward" and not x.variable]
        self.uses = Counter(_origin(value) for node in forward for value in node.inputs)
        for item in recording.timeline:
            if isinstance(item, RecordedPass):
                self._pass(item)
            else:
                self._op(item, None)

    def _find(self, replica: ReplicaId, serial: int) -> TraceNode | None:
        return self.made.get(serial) or self.leaves.get((replica, serial))

    def _name(self, value: Value) -> str | None:
        return value.name or self.names.get(value.serial)

    def _input(self, replica: ReplicaId, value: Value) -> TraceNode:
        if value.is_literal:
            return TraceNode("number", value.kept, replica)
        node = self._find(replica, value.serial)
        if node is None:
            node = TraceNode("constant", value.kept, replica, self._name(value))
            self.leaves[replica, value.serial], node.is_array = node, value.is_array
            if value.maker is not None and value.maker.phase == "backward":
                node.kind = "gradient"
        return node

    def _read(self, read: RecordedNode, variable: VariableRead) -> None:
        """All the reads between two assignments are one leaf."""
        (value,), replica = read.outputs, read.replica
        node = self.leaves.get(key := (replica, _origin(value)))
        if node is None:
            name = None if variable.name is None else str(variable.name)
            node = self.leaves[key] = TraceNode("variable", value.kept, replica, name)
            self.versions.setdefault((replica, variable.serial), []).append(node)
        self._alias(value.serial, node)

    def _alias(self, serial: int, node: TraceNode) -> None:
        self.made[serial] = node
        self.aliases.add(serial)

    def _op(self, applied: RecordedNode, current: _OpenPass | None) -> None:
        if applied.variable is not None:
            return self._read(applied, applied.variable)
        is_hidden = applied.phase == "backward" or applied.is_bookkeeping
        if is_hidden and self.differentiated.isdisjoint([y.serial for y in applied.outputs]):
            return
        operands = tuple([self._input(applied.replica, x) for x in applied.inputs])
        expression = self.reader(applied.site) if applied.site and not current else None
        if applied.op is IDENTITY and self._is_handover(applied, expression):
            if operands[0].applied is None:  # A leaf goes by the name that the formulas use.
                operands[0].name = self._name(applied.outputs[0]) or operands[0].name
            return self._alias(applied.outputs[0].serial, operands[0])
        for position, y in enumerate(applied.outputs):
            node = self.made[y.serial] = TraceNode(
                "op", y.kept, applied.replica, self._name(y), operands, applied
            )
            if current:
                node.made_by = current.whole
                node.expression = current.latest.expression if current.latest else None
                current.differentiated.append(node)
                continue
            node.expression = expression
            # A remat's ops are heard first, and then the op that stands for them on the tape.
            inner = applied.inner_results[position] if applied.op.key == Control.CALL else None
            if inner is not None and inner.serial in self.made:
                node.follows = (self.made[inner.serial],)
            self.timeline.append(node)

    def _is_handover(self, copy: RecordedNode, expression: Expression | None) -> bool:
        """`grad` gives its argument a fresh identity. It is no node, if their gradients agree."""
        if expression and expression.op in ("identity", "constant"):
            return False
        return self.uses[_origin(copy.inputs[0])] == 1 or copy.outputs[0].serial not in self.summed

    def _pass(self, recorded: RecordedPass) -> None:
        replica, site = recorded.replica, None if self.automatic else recorded.site
        known = [(self._find(replica, serial), seed) for serial, seed in recorded.seeds]
        seeds = [(node, seed) for node, seed in known if node]
        current = _OpenPass(BackwardPass(seeds, recorded.scale, replica, site, self.automatic))
        for node, seed in seeds:
            current.parts.setdefault(node, []).append((None, seed))
            self.names.setdefault(seed.serial, "seed")
        for event in recorded.events:
            if isinstance(event, RuleRun):
                self._rule(event, current)
            elif isinstance(event, GradientSum):
                self._sum(event, current)
            else:
                self._op(event, current)
        self._end(current)

    def _rule(self, run: RuleRun, current: _OpenPass) -> None:
        serials = [y.serial for y in run.node.outputs]
        is_shown = serials[0] in self.made and serials[0] not in self.aliases
        if is_shown:
            current.latest = self.made[serials[0]]
        for applied in run.ops:
            self._op(applied, current)
        if is_shown and run.sent is not None:
            outputs = [self.made[serial] for serial in serials]
            current.whole.steps.append(RuleStep(outputs, run.sent, run.ops))
            for position, gradient in run.sent.items():
                receiver = outputs[0].inputs[position]
                current.parts.setdefault(receiver, []).append((outputs[0], gradient))

    def _sum(self, event: GradientSum, current: _OpenPass) -> None:
        (serial, total), replica = event, current.whole.replica
        node = self._find(replica, serial)
        has_unseen_parts = serial in self.recording.used_past_limit
        if node is None:
            # A Variable that was assigned under the tape has several nodes, and one gradient.
            versions = self.versions.get((replica, serial), [])
            self._complete(current, versions, total, has_unseen_parts)
        elif serial not in self.aliases or node.applied or self.automatic:
            self._complete(current, [node], total, has_unseen_parts)

    def _complete(
        self,
        current: _OpenPass,
        nodes: list[TraceNode],
        total: KeptGradient,
        has_unseen_parts: bool,
    ) -> None:
        reached = [node for node in nodes if node in current.parts]
        reached = reached or nodes[: int(has_unseen_parts)]
        parts = [part for node in reached for part in current.parts.pop(node, ())]
        if len(parts) > 1 or (reached and has_unseen_parts):
            current.whole.steps.append(SumStep(reached[0], parts, total, has_unseen_parts))
        for node in reached:
            current.whole.gradients[node] = node.gradient = total
            node.scale = current.whole.scale or 1.0
        if reached and isinstance(total, Kept):
            made = self.made.get(total.serial)
            if made is not None and made.made_by is current.whole:
                current.whole.made[reached[0]] = made
            elif reached[0].name:
                self.names.setdefault(total.serial, f"gradient of {reached[0].name}")

    def _end(self, current: _OpenPass) -> None:
        # Where the tape watched a Variable's reads, the engine never summed them.
        for node, parts in list(current.parts.items()):
            terms = [made_dense(gradient) for _, gradient in parts]
            if len(terms) == 1 or all(isinstance(term, Tensor) for term in terms):
                with eagerly():
                    self._complete(current, [node], add_n(terms) if terms[1:] else terms[0], False)
        whole = current.whole
        if whole.seeds or whole.steps:
            self.timeline += [whole, *current.differentiated]
            before = self.last_pass.get(whole.replica)
            if before and _is_retry(before, whole):
                before.retry, whole.attempt = whole, before.attempt + 1
            self.last_pass[whole.replica] = whole


def _origin(value: Value) -> object:
    """The same for all the reads that find one Variable holding one value."""
    read = value.maker
    return (read.variable.serial, *read.inputs) if read and read.variable else value


def _is_retry(before: BackwardPass, after: BackwardPass) -> bool:
    if before.scale is None or after.scale is None or after.scale >= before.scale:
        return False
    same_targets = [node for node, _ in before.seeds] == [node for node, _ in after.seeds]
    return same_targets and before.site is after.site
