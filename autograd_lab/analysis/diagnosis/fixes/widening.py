"""The edit that makes some places compute in a wider dtype, and exactly what it does to the step.

Operands are cast up on the way in. A result stays wide only if all that use it can take it, and is
otherwise cast back. So the rest of the program keeps its dtypes, and a replay can stand for it.
"""

from __future__ import annotations

import ast
import collections
import sys
from collections.abc import Iterable
from typing import NamedTuple

from autograd_lab import precision
from autograd_lab.analysis.diagnosis.findings import Edit
from autograd_lab.analysis.diagnosis.fixes.patches import Block, Change, Editor, edits_for, spelling
from autograd_lab.analysis.diagnosis.fixes.places import Operand, Place, Places, layer_of
from autograd_lab.analysis.diagnosis.replay import Arithmetic, Variation, lifted
from autograd_lab.analysis.source import called_name, is_builtin_sum, operands_of
from autograd_lab.base.config import is_ours
from autograd_lab.base.location import Location
from autograd_lab.dtypes import FLOAT64, DType
from autograd_lab.engine import CAST, cast
from autograd_lab.nn.graph import Symbol
from autograd_lab.nn.layers.operators import Operation
from autograd_lab.program.recording import RecordedNode, Value
from autograd_lab.program.sites import Site

_SIMPLE_STATEMENTS = ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Return | ast.Expr
_DTYPE_IS_ARGUMENT = {"astype": 1, "cast": 1, "constant": 1, "array": 1, "asarray": 1, "arange": 3}


class Plan(NamedTuple):
    places: list[Place]
    variation: Variation
    edits: tuple[Edit, ...] = ()


class _Stuck(Exception):
    """No edit of this place is known whose effect is certain."""

    def __init__(self, place: Place) -> None:
        self.place = place


def is_narrower(dtype: DType, wide: DType) -> bool:
    return dtype.is_float and not dtype.weak and dtype not in (wide, FLOAT64)


def edited(places: Places, chosen: Iterable[Place], wide: DType) -> Plan:
    """The edit for as many of the `chosen` as can be edited."""
    left = [place for place in chosen if place.is_editable]
    refused: set[Place] = set()
    while True:
        try:
            return _Widening(places, left, wide, refused).plan()
        except _Stuck as stuck:
            refused.add(stuck.place)
            left = [place for place in left if place not in refused]


def imagined(places: Places, chosen: Iterable[Place], wide: DType) -> Plan:
    """Wider arithmetic in these places, with no regard to how it could be written."""
    chosen = list(chosen)
    nodes = {node for place in chosen for node in place.nodes}
    users = [x for node in nodes for y in node.outputs for x in places.step.users.get(y, ())]
    nodes.update(x for x in users if not is_narrower(x.outputs[0].spec.dtype, wide))
    variation = Variation(
        Arithmetic(wide.name), lambda node: node.owner in nodes, lifts_clamps=True
    )
    return Plan(chosen, variation)


class _Widening:
    def __init__(
        self, places: Places, chosen: list[Place], wide: DType, refused: set[Place]
    ) -> None:
        self.places, self.step, self.witness = places, places.step, places.witness
        self.wide, self.wide_text = wide, f'"{wide}"'
        self.changes: list[Change] = []
        self.chosen = dict.fromkeys(chosen)
        for place in chosen:
            if not self.witness.cast_products.isdisjoint(place.nodes):
                self._turn_autocast_off(place, refused)
        self.nodes = {node for place in self.chosen for node in place.nodes}
        self.following: set[RecordedNode] = set()  # They take a wide value, and need no edit.
        self.rounded: set[Value] = set()
        self.removed_clamps: list[tuple[RecordedNode, Value]] = []

    def plan(self) -> Plan:
        exits = [pair for place in self.chosen for pair in self._exits(place)]
        for place, location in exits:
            self.rounded.update(self._results(place, location))
        for place, location in exits:
            self._cast_back(place, location)
        for place in self.chosen:
            (self._widen_expression if place.layer is None else self._widen_layer)(place)
        edits = edits_for(self.places.sources, self.changes)
        nodes = self.nodes | self.following if edits else set()
        # A gradient has the dtype of its value.
        gradients = [g for x, g in self.step.gradient_of.items() if x in self.rounded]
        gradients += [
            g for source, g in self.step.connected.items() if source.value.spec.dtype.narrow
        ]
        variation = Variation(
            Arithmetic(self.wide.name),
            lambda node: node.owner in nodes,
            swapped=lifted(self.removed_clamps),
            rounded=self.rounded.union(gradients),
        )
        return Plan(list(self.chosen), variation, edits)

    # Where wide values end

    def _exits(self, place: Place) -> list[tuple[Place, Location]]:
        """The expressions whose results must be cast back, for the sake of this place."""
        found: dict[Location | None, None] = {}
        takers: list[RecordedNode] = []
        for node in place.nodes:
            for value in filter(self._is_narrow, node.outputs):
                users = self.step.users.get(value, []) + self.places.rules_using.get(value, [])
                outside = [x for x in users if x.site is not node.site or self._is_apart(x, node)]
                entries = [x for x in outside if self._is_cast_on_entry(node, x)]
                others = [x for x in outside if x not in entries]
                takers += others
                if any(not self._takes_wide(node, x) for x in others):
                    is_own = isinstance(place.layer, Operation)
                    at = node.site.location if node.site else None
                    found[place.location if is_own else at] = None
                    if not is_own and self.places.result(node.site) is not value:
                        raise _Stuck(place)
                elif not self.nodes.isdisjoint(entries):
                    self.rounded.add(value)
        if place.layer is None and self._is_asked_for_its_dtype(place):
            found[place.location] = None
        if None in found or self.step.caller in found:
            raise _Stuck(place)
        if not found:
            self.following.update(x for taker in takers for x in self._same_run(taker))
        return [(place, location) for location in found if location]

    def _is_apart(self, user: RecordedNode, node: RecordedNode) -> bool:
        """One call of a model runs many layers."""
        return self.places.of.get(user) is not self.places.of[node] or user.scopes != node.scopes

    def _is_narrow(self, value: Value) -> bool:
        return is_narrower(value.spec.dtype, self.wide)

    def _is_cast_on_entry(self, maker: RecordedNode, user: RecordedNode) -> bool:
        """Whether a layer that keeps its policy takes the value in, and so casts it by itself."""
        place = self.places.of.get(user)
        own = place.layer if place in self.chosen and place else None
        for layer in map(layer_of, [x for x in user.scopes if x not in maker.scopes]):
            if layer is not None and layer.autocast:
                is_widened = (
                    own is not None and layer._made_at == own._made_at and is_ours(layer.call)
                )
                return not is_widened and layer.dtype_policy._compute is maker.outputs[0].spec.dtype
        return False

    def _takes_wide(self, maker: RecordedNode, user: RecordedNode) -> bool:
        calls = [
            {x.call for x in node.site.outward()} if node.site else set() for node in (maker, user)
        ]
        is_written = user.rule_of is None or user.site is not None
        if is_written and not self.witness.checked_calls.isdisjoint(calls[0] ^ calls[1]):
            return False
        if user.owner in self.nodes:
            return True
        run = self._same_run(user)
        return bool(run) and not any(map(self._is_narrow, [y for x in run for y in x.outputs]))

    def _same_run(self, node: RecordedNode) -> list[RecordedNode]:
        """The ops of the same call of one of our functions, or of one layer."""
        if node.owner in self.nodes or node not in self.places.of:
            return []
        others = self.places.at_site[node.site]
        return [x for x in others if x.scopes == node.scopes and not self.places.reads_a_weight(x)]

    def _is_asked_for_its_dtype(self, place: Place) -> bool:
        """Code such as `mask.astype(scores.dtype)` would follow a change that no op shows."""
        expression = self.places.sources.at(place.location)
        if expression is None or place.location is None:
            return False
        file = self.places.sources[place.location.filename]
        return any(map(file.asks_for_dtype, getattr(file.parents[expression], "targets", ())))

    def _sites(self, location: Location | None) -> list[Site]:
        return self.places.sites.get(location, [])

    def _results(self, place: Place, location: Location) -> list[Value]:
        if isinstance(place.layer, Operation):
            results = [node.outputs[0] for node in place.nodes if node.op is not CAST]
        else:
            results = [self.places.result(site) for site in self._sites(location)]  # type: ignore[misc]
            if is_builtin_sum(self.places.sources.at(location)):  # Only its last total comes out.
                totals = {node.inputs[0] for node in place.nodes if node.op is not CAST}
                results = [x for x in results if x not in totals]
        if None in results or len({x.spec.dtype for x in results}) != 1:
            raise _Stuck(place)
        return results

    def _cast_back(self, place: Place, location: Location) -> None:
        expression, editor = self.places.sources.at(location), self._editor(location)
        if not isinstance(expression, ast.expr) or called_name(expression) in ("astype", "cast"):
            raise _Stuck(place)
        dtype, sites = self._results(place, location)[0].spec.dtype, self._sites(location)
        text, seen = f'"{dtype}"', [self.witness.evaluations.get(site) for site in sites]
        # Named after a value or the layer, it stays right when the policy changes.
        if seen and all(x is not None and x.own_dtype is dtype for x in seen):
            text = "self.compute_dtype"
        elif runs := [self.places.operands(site) for site in sites]:
            names = [x for x in runs[0] if isinstance(x, ast.Name)]
            same = [x for x in names if all(self._stays(run.get(x)) is dtype for run in runs)]
            text = f"{same[0].id}.dtype" if same else text
        if text.startswith('"') and dtype.storage.metadata:  # A Format has no name to write.
            raise _Stuck(place)
        self.changes += editor.astype(expression, text)

    def _stays(self, operand: Operand | None) -> DType | None:
        """The dtype that an operand has after the edit."""
        if operand is None:
            return None
        return self.wide if operand.value and self._is_widened(operand.value) else operand.dtype

    def _is_widened(self, value: Value) -> bool:
        return value.maker in self.nodes and value not in self.rounded and self._is_narrow(value)

    # Where they begin

    def _editor(self, location: Location) -> Editor:
        return Editor(self.places.sources, location.filename)

    def _widen_layer(self, place: Place) -> None:
        call, layer = self.places.sources.at(place.location), place.layer
        assert layer is not None
        changes = None
        if place.location and isinstance(layer, Operation) and isinstance(call, ast.expr):
            pairs = zip(
                operands_of(call), layer._calls[0].args[0] if layer._calls else (), strict=False
            )
            symbols = [part for part, x in pairs if isinstance(x, Symbol)]
            if symbols and layer.operation != "astype":
                changes = self._editor(place.location).astype(symbols[0], self.wide_text)
        elif place.location and isinstance(call, ast.Call):
            is_made_here = called_name(call) == type(layer).__name__
            if not is_ours(type(layer).__init__):
                is_made_here = ast.unparse(call.func) == "super().__init__"
            if is_made_here:
                changes = self._editor(place.location).set_argument(call, "dtype", self.wide_text)
        if changes is None:
            raise _Stuck(place)
        self.changes += changes

    def _widen_expression(self, place: Place) -> None:
        expression, sites = self.places.sources.at(place.location), self._sites(place.location)
        name = called_name(expression)
        if isinstance(expression, ast.Call) and is_builtin_sum(expression):
            return self._widen_terms(place, expression)
        calls_code = place.location in self.places.callers or name.startswith("assign")
        if expression is None or place.location is None or calls_code:
            raise _Stuck(place)
        editor = self._editor(place.location)
        if isinstance(expression, ast.Call):
            if name in _DTYPE_IS_ARGUMENT or any(x.arg == "dtype" for x in expression.keywords):
                is_method = name == "astype" and len(expression.args) < 2
                position = 0 if is_method else _DTYPE_IS_ARGUMENT.get(name)
                changes = editor.set_argument(expression, "dtype", self.wide_text, position)
                if changes is None:
                    raise _Stuck(place)
                self.changes += changes
                is_made_from_nothing = not any(map(self._is_narrow, self._inputs(place)))
                if position is not None or is_made_from_nothing:
                    return
            elif any(
                isinstance(x, ast.Constant) and "float" in str(x.value) for x in expression.args
            ):
                raise _Stuck(place)  # It may name its dtype by position.
            self._remove_clamp(place, expression, editor)
        runs = [self.places.operands(site) for site in sites]
        is_wide = [
            any(self._stays(x) in (self.wide, FLOAT64) for x in run.values())
            or any(map(self._is_widened, self.places.inputs(site)))  # They may come in a list.
            for site, run in zip(sites, runs, strict=True)
        ]
        parts = [x for x in operands_of(expression) if all(x in run for run in runs)]
        parts = [x for x in parts if any(self._stays(run[x]) is not self.wide for run in runs)]
        parts = [x for x in parts if all(run[x].dtype is not FLOAT64 for run in runs)]
        if isinstance(expression, ast.AugAssign):
            parts = [x for x in parts if x is not expression.target]
        is_product = isinstance(getattr(expression, "op", None), ast.MatMult)
        if isinstance(expression, ast.BinOp | ast.AugAssign | ast.Compare) and not is_product:
            parts.sort(key=lambda x: sum(self._stays(run[x]) is self.wide for run in runs))
            parts = [] if all(is_wide) else parts[:1]  # Promotion widens the other operand.
        elif any(self._narrow_inputs(site) > len(parts) for site in sites):
            raise _Stuck(place)
        if not (parts or all(is_wide)):
            raise _Stuck(place)
        for part in parts:
            self.changes += editor.astype(part, self.wide_text)

    def _widen_terms(self, place: Place, call: ast.Call) -> None:
        """Python's `sum` is wide if its terms are."""
        assert place.location is not None
        made = {y for node in place.nodes for y in node.outputs}
        terms = [x for node in place.nodes for x in node.inputs[-1:] if x not in made]
        if any(self._is_narrow(x) and not self._is_widened(x) for x in terms):
            namespace = self.witness.namespaces.get(place.location.filename, {})
            if (name := spelling(namespace, cast, sys.modules["autograd_lab"])) is None:
                raise _Stuck(place)
            editor = self._editor(place.location)
            self.changes += editor.cast_each(call.args[0], name, self.wide_text)

    def _inputs(self, place: Place) -> list[Value]:
        return [x for site in self._sites(place.location) for x in self.places.inputs(site)]

    def _narrow_inputs(self, site: Site) -> int:
        made = [Operand(x, x.spec.dtype) for x in self.places.inputs(site) if x.maker]
        return sum(is_narrower(self._stays(x) or self.wide, self.wide) for x in made)

    def _remove_clamp(self, place: Place, call: ast.Call, editor: Editor) -> None:
        clamps = [pair for pair in self.step.clamps if pair[0] in place.nodes]
        bounds = collections.Counter(node for node, _ in clamps)
        if clamps and all(bounds[node] == len(node.inputs) - 1 for node in place.nodes):
            node = clamps[0][0]
            clamped = [x for x in node.inputs if (node, x) not in clamps]
            operands = self.places.operands(node.site) if node.site else {}
            if parts := [part for part, x in operands.items() if [x.value] == clamped]:
                self.changes += editor.unwrap(call, parts[0])
                self.removed_clamps += clamps

    def _turn_autocast_off(self, place: Place, refused: set[Place]) -> None:
        """That takes a `with` around the statement, so all of the statement becomes wide."""
        at, expression = place.location, self.places.sources.at(place.location)
        if at is None or expression is None:
            raise _Stuck(place)
        file = self.places.sources[at.filename]
        statement = next(x for x in file.around(expression) if isinstance(x, ast.stmt | ast.Lambda))
        before = file.lines[statement.lineno - 1][: statement.col_offset]
        if not isinstance(statement, _SIMPLE_STATEMENTS) or before.strip():
            raise _Stuck(place)
        lines = range(statement.lineno, (statement.end_lineno or 0) + 1)

        def is_in_it(other: Location | None) -> bool:
            return other is not None and other.filename == at.filename and other.lineno in lines

        others = [x for x in self.places.all if is_in_it(x.location) and x.layer is None]
        is_blocked = any(x in refused or not x.is_editable for x in others)
        if is_blocked or any(map(is_in_it, self.places.callers)):
            raise _Stuck(place)
        for other in others:
            if any(self._is_narrow(y) for node in other.nodes for y in node.outputs):
                self.chosen[other] = None
        self.changes.append(Block(at.filename, lines[0], lines[-1], self._autocast_header(at)))

    def _autocast_header(self, at: Location) -> str:
        namespace, package = (
            self.witness.namespaces.get(at.filename, {}),
            sys.modules["autograd_lab"],
        )
        name = spelling(namespace, precision.autocast, precision)
        if name is None and (by_package := spelling(namespace, precision.autocast, package)):
            name = by_package.replace(".", ".precision.")
        opening = "" if name else "from autograd_lab.precision import autocast\n"
        return f"{opening}with {name or 'autocast'}(None):"
