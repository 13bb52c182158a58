"""The places in the source where an edit can change a dtype, and the ops that each one runs."""

from __future__ import annotations

import ast
import collections
from dataclasses import dataclass, field
from typing import NamedTuple

from autograd_lab.analysis.diagnosis.step import RecordedStep
from autograd_lab.analysis.layers import torch_function_of
from autograd_lab.analysis.source import operands_of
from autograd_lab.base.config import is_ours
from autograd_lab.base.location import Location
from autograd_lab.dtypes import DType
from autograd_lab.engine import CAST, READ, Variable
from autograd_lab.nn.layer import Layer
from autograd_lab.nn.network import Network
from autograd_lab.program.recording import RecordedNode, Value
from autograd_lab.program.scopes import Scope
from autograd_lab.program.sites import Site


@dataclass(eq=False)
class Place:
    """An expression, or the call that makes one of our layers. An edit changes each of its runs."""

    location: Location | None
    layer: Layer | None
    is_editable: bool
    nodes: list[RecordedNode] = field(default_factory=list)


class Operand(NamedTuple):
    value: Value | None  # None if it is not a tensor of the recording.
    dtype: DType
    variable: Variable | None = None


class Places:
    """Those of one step. Reading a weight belongs to none: its layer's policy decides on that."""

    def __init__(self, step: RecordedStep) -> None:
        self.step, self.witness, self.sources = step, step.witness, step.witness.sources
        self.of: dict[RecordedNode, Place] = {}
        self.at_site: dict[Site | None, list[RecordedNode]] = collections.defaultdict(list)
        self.callers: set[Location] = set()  # Expressions that call other code of the user's.
        self._variables = {x.serial: x for x in self.witness.reads.values()}
        found: dict[tuple[object, ...], Place] = {}
        for node in step.forward:
            if node.rule_of is None:
                self.at_site[node.site].append(node)
                place = self._new_place(node)
                key = place.location, type(place.layer), place.is_editable
                if not (self.reads_a_weight(node) and place.layer is None):
                    self.of[node] = found.setdefault(key, place)
                    self.of[node].nodes.append(node)
        self.all = list(found.values())
        self.rules_using: dict[Value, list[RecordedNode]] = {}  # What the user's rules captured.
        for node in step.nodes:
            for x in node.inputs if node.rule_of and node.site else ():
                self.rules_using.setdefault(x, []).append(node)
        self.sites: dict[Location | None, list[Site]] = {}  # Each run of an expression.
        for site in filter(None, self.at_site):
            self.sites.setdefault(site.location, []).append(site)
        for call in {site.call for site in self.at_site if site}:
            self.callers.update(x.location for x in (call.caller.outward() if call.caller else ()))

    def _new_place(self, node: RecordedNode) -> Place:
        at = node.site.location if node.site else None
        if torch_function_of(node):  # Our `.astype` means nothing there.
            return Place(at, None, False)
        if node not in self.witness.inside_layers:
            return Place(at, None, at is not None and at != self.step.caller)
        layer = _outermost_of_ours(node.scopes)
        if layer is not None and node not in self.witness.under_autocast:
            return Place(layer._made_at, layer, True)
        is_editable = layer is not None and layer.dtype_policy.name == "float32"
        return Place(at, None, is_editable) if is_editable else Place(node.location, None, False)

    def runs_of(self, location: Location | None) -> list[Site]:
        return self.sites.get(location, [])

    def reads_a_weight(self, node: RecordedNode) -> bool:
        if node.op is not CAST:
            return node.op is READ
        return self.witness.casting_reads.get(node.inputs[0].maker) is node.outputs[0].spec.dtype

    def operands(self, site: Site) -> dict[ast.expr, Operand]:
        """The float tensors among an expression's parts, as far as they are known."""
        values, found = self.witness.recording.values, {}
        evaluation = self.witness.evaluations.get(site)
        for part, (serial, dtype) in evaluation.operands.items() if evaluation else ():
            found[part] = Operand(
                values.get(serial or -1), dtype, self._variables.get(serial or -1)
            )
        results = collections.defaultdict(list)
        for value in self.inputs(site):
            makers = value.maker.site.outward() if value.maker and value.maker.site else ()
            inner = next((x for x in makers if x.call is site.call and x is not site), None)
            results[self.sources.at(inner.location if inner else None)].append(value)
        for part in operands_of(self.sources.at(site.location)):
            is_one = len(results[part]) == 1 and not isinstance(part, _MAKES_A_CONTAINER)
            if is_one and part not in found:
                found[part] = Operand(results[part][0], results[part][0].spec.dtype)
        return found

    def inputs(self, site: Site) -> list[Value]:
        """The floats that come into an expression from elsewhere."""
        own = [node for node in self.at_site[site] if node in self.of]
        made = {y for node in own for y in node.outputs}
        used = dict.fromkeys(x for node in own for x in node.inputs if x not in made)
        return [x for x in used if x.spec.dtype.is_float and not x.spec.dtype.weak]

    def result(self, site: Site | None) -> Value | None:
        """What an expression gave, if that is one tensor."""
        nodes = self.at_site[site]
        used = {x for node in nodes for x in node.inputs}
        last = [y for node in nodes for y in node.outputs if y not in used]
        return last[0] if len(last) == 1 and not nodes[-1].op.multiple else None


_MAKES_A_CONTAINER = ast.ListComp | ast.GeneratorExp | ast.Starred | ast.DictComp


def layer_of(scope: Scope) -> Layer | None:
    owner = scope.owner() if scope.owner else None
    return owner if scope.kind == "layer" and isinstance(owner, Layer) else None


def _outermost_of_ours(scopes: tuple[Scope, ...]) -> Layer | None:
    """An attention layer makes Dense layers of its own, but the user wrote only the outer one."""
    found = None
    for layer in map(layer_of, reversed([x for x in scopes if x.kind == "layer"])):
        if layer is None or isinstance(layer, Network) or not is_ours(layer.call):
            break
        found = layer
    return found
