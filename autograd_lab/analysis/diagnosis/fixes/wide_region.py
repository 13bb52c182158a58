"""Which values become wide if some places compute in a wider dtype, and which are cast back.

A result stays wide only if all that use it can take it. So the rest of the program keeps its
dtypes, and a replay can stand for the edit.
"""

from collections.abc import Iterable
from typing import NamedTuple

from autograd_lab.analysis.diagnosis.arithmetic import Arithmetic
from autograd_lab.analysis.diagnosis.findings import Edit
from autograd_lab.analysis.diagnosis.fixes.places import Operand, Place, Places, layer_of
from autograd_lab.analysis.diagnosis.replay import Swaps, Variation
from autograd_lab.analysis.source import is_builtin_sum
from autograd_lab.base.config import is_ours
from autograd_lab.base.location import Location
from autograd_lab.dtypes import FLOAT64, DType
from autograd_lab.engine import CAST
from autograd_lab.nn.layers.operators import Operation
from autograd_lab.program.recording import RecordedNode, Value


class Plan(NamedTuple):
    places: list[Place]
    variation: Variation
    edits: tuple[Edit, ...] = ()
    refusal: str = ""  # Why some of the places that were asked for are left out.


class CannotEdit(Exception):
    """No edit of this place is known whose effect is certain."""

    def __init__(self, place: Place, reason: str) -> None:
        self.place, self.reason = place, reason


def is_narrower(dtype: DType, wide: DType) -> bool:
    return dtype.is_float and not dtype.weak and dtype not in (wide, FLOAT64)


def would_change(place: Place, wide: DType) -> bool:
    return any(is_narrower(y.spec.dtype, wide) for node in place.nodes for y in node.outputs)


def without_edit(places: Places, chosen: Iterable[Place], wide: DType) -> Plan:
    """Wider arithmetic in these places, with no regard to how it could be written."""
    chosen = list(chosen)
    nodes = {node for place in chosen for node in place.nodes}
    users = [x for node in nodes for y in node.outputs for x in places.step.users.get(y, ())]
    nodes.update(x for x in users if not is_narrower(x.outputs[0].spec.dtype, wide))
    variation = Variation(
        Arithmetic(wide.name), lambda node: node.owner in nodes, lifts_clamps=True
    )
    return Plan(chosen, variation)


class WideRegion:
    """The ops of the `chosen` places, and where their wide values end."""

    def __init__(self, places: Places, chosen: list[Place], wide: DType) -> None:
        self.places, self.step, self.wide = places, places.step, wide
        self.chosen = dict.fromkeys(chosen)
        self.nodes = {node for place in chosen for node in place.nodes}
        self.wide_without_edit: set[RecordedNode] = set()  # They just take a wide value.
        self.rounded: set[Value] = set()
        self.casts_back = [pair for place in self.chosen for pair in self._casts_back(place)]
        for place, location in self.casts_back:
            self.rounded.update(self.results(place, location))

    def variation(self, swapped: Swaps) -> Variation:
        nodes = self.nodes | self.wide_without_edit
        # A gradient has the dtype of its value.
        gradients = [g for x, g in self.step.gradient_of.items() if x in self.rounded]
        gradients += [
            g for source, g in self.step.connected.items() if source.value.spec.dtype.narrow
        ]
        return Variation(
            Arithmetic(self.wide.name),
            lambda node: node.owner in nodes,
            swapped=swapped,
            rounded=self.rounded.union(gradients),
        )

    def _casts_back(self, place: Place) -> list[tuple[Place, Location]]:
        """The expressions whose results must be cast back, for the sake of this place."""
        found: dict[Location | None, None] = {}
        takers: list[RecordedNode] = []
        for node in place.nodes:
            for value in filter(self.is_narrow, node.outputs):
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
                        raise CannotEdit(place, "a value inside it is used elsewhere")
                elif not self.nodes.isdisjoint(entries):
                    self.rounded.add(value)
        if place.layer is None and self._is_asked_for_its_dtype(place):
            found[place.location] = None
        if None in found or self.step.caller in found:
            raise CannotEdit(place, "there is no expression to cast back")
        if not found:
            self.wide_without_edit.update(x for taker in takers for x in self._same_run(taker))
        return [(place, location) for location in found if location]

    def _is_apart(self, user: RecordedNode, node: RecordedNode) -> bool:
        """One call of a model runs many layers."""
        return self.places.of.get(user) is not self.places.of[node] or user.scopes != node.scopes

    def is_narrow(self, value: Value) -> bool:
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
        if is_written and not self.step.witness.checked_calls.isdisjoint(calls[0] ^ calls[1]):
            return False
        if user.owner in self.nodes:
            return True
        run = self._same_run(user)
        return bool(run) and not any(map(self.is_narrow, [y for x in run for y in x.outputs]))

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

    def results(self, place: Place, location: Location) -> list[Value]:
        if isinstance(place.layer, Operation):
            results = [node.outputs[0] for node in place.nodes if node.op is not CAST]
        else:
            results = [self.places.result(site) for site in self.places.runs_of(location)]  # type: ignore[misc]
            if is_builtin_sum(self.places.sources.at(location)):  # Only its last total comes out.
                totals = {node.inputs[0] for node in place.nodes if node.op is not CAST}
                results = [x for x in results if x not in totals]
        if None in results or len({x.spec.dtype for x in results}) != 1:
            raise CannotEdit(place, "its results have no one dtype")
        return results

    def dtype_after_edit(self, operand: Operand | None) -> DType | None:
        if operand is None:
            return None
        return self.wide if operand.value and self.is_widened(operand.value) else operand.dtype

    def is_widened(self, value: Value) -> bool:
        return value.maker in self.nodes and value not in self.rounded and self.is_narrow(value)
