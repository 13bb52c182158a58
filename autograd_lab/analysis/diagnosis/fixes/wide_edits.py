"""Writes the edit for a `WideRegion`: operands are cast up on the way in, and results back."""

import ast
import collections
import sys
from collections.abc import Container, Iterable

from autograd_lab import precision
from autograd_lab.analysis.diagnosis.findings import line_name
from autograd_lab.analysis.diagnosis.fixes.patches import Block, Change, Editor, edits_for, spelling
from autograd_lab.analysis.diagnosis.fixes.places import Operand, Place, Places
from autograd_lab.analysis.diagnosis.fixes.wide_region import (
    CannotEdit,
    Plan,
    WideRegion,
    is_narrower,
    would_change,
)
from autograd_lab.analysis.diagnosis.replay import Variation, lifted
from autograd_lab.analysis.source import called_name, is_builtin_sum, is_cast, operands_of
from autograd_lab.base.config import is_ours
from autograd_lab.base.location import Location
from autograd_lab.dtypes import FLOAT64, DType
from autograd_lab.dtypes.formats import STANDARD_FORMATS
from autograd_lab.engine import Variable, cast
from autograd_lab.nn.graph import Symbol
from autograd_lab.nn.layers.operators import Operation
from autograd_lab.program.recording import RecordedNode, Value
from autograd_lab.program.sites import Site

_SIMPLE_STATEMENTS = ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Return | ast.Expr
_DTYPE_IS_ARGUMENT = {"astype": 1, "cast": 1, "constant": 1, "array": 1, "asarray": 1, "arange": 3}
_ASSIGNMENTS = [x.__name__ for x in (Variable.assign, Variable.assign_add, Variable.assign_sub)]


def edited(places: Places, chosen: Iterable[Place], wide: DType) -> Plan:
    """The edit for as many of the `chosen` as can be edited."""
    left = [place for place in chosen if place.is_editable]
    refused: dict[Place, str] = {}
    while True:
        try:
            return _Writer(places, left, wide, refused).plan(next(iter(refused.values()), ""))
        except CannotEdit as error:
            refused[error.place] = (
                f"at {line_name(error.place.location) or 'one op'}, {error.reason}"
            )
            left = [place for place in left if place not in refused]


class _Writer:
    def __init__(
        self, places: Places, chosen: list[Place], wide: DType, refused: Container[Place]
    ) -> None:
        self.places, self.step, self.witness = places, places.step, places.witness
        self.wide, self.wide_text = wide, f'"{wide}"'
        self.changes: list[Change] = []
        self.removed_clamps: list[tuple[RecordedNode, Value]] = []
        products = [x for x in chosen if not self.witness.cast_products.isdisjoint(x.nodes)]
        beside = [x for place in products for x in self._turn_autocast_off(place, refused)]
        self.region = WideRegion(places, chosen + beside, wide)

    def plan(self, refusal: str) -> Plan:
        for place, location in self.region.casts_back:
            self._cast_back(place, location)
        for place in self.region.chosen:
            (self._widen_expression if place.layer is None else self._widen_layer)(place)
        edits = edits_for(self.places.sources, self.changes)
        variation = self.region.variation(lifted(self.removed_clamps)) if edits else Variation()
        return Plan(list(self.region.chosen), variation, edits, refusal)

    def _cast_back(self, place: Place, location: Location) -> None:
        expression, editor = self.places.sources.at(location), self._editor(location)
        if not isinstance(expression, ast.expr) or is_cast(expression):
            raise CannotEdit(place, "its result cannot be cast back")
        dtype, sites = (
            self.region.results(place, location)[0].spec.dtype,
            self.places.runs_of(location),
        )
        text, seen = f'"{dtype}"', [self.witness.evaluations.get(site) for site in sites]
        # Named after a value or the layer, it stays right when the policy changes.
        if seen and all(x is not None and x.own_dtype is dtype for x in seen):
            text = "self.compute_dtype"
        elif runs := [self.places.operands(site) for site in sites]:
            names = [x for x in runs[0] if isinstance(x, ast.Name)]
            same = [
                x
                for x in names
                if all(self.region.dtype_after_edit(run.get(x)) is dtype for run in runs)
            ]
            text = f"{same[0].id}.dtype" if same else text
        if text.startswith('"') and dtype.name not in STANDARD_FORMATS:
            raise CannotEdit(place, "a Format has no name to write")
        self.changes += editor.astype(expression, text)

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
            raise CannotEdit(place, "the layer does not get its dtype there")
        self.changes += changes

    def _widen_expression(self, place: Place) -> None:
        expression = self.places.sources.at(place.location)
        if expression is None or place.location is None:
            raise CannotEdit(place, "its source is not at hand")
        if isinstance(expression, ast.Call) and is_builtin_sum(expression):
            return self._widen_terms(place, expression)
        if place.location in self.places.callers or called_name(expression) in _ASSIGNMENTS:
            raise CannotEdit(place, "it calls other code, or assigns to a Variable")
        editor = self._editor(place.location)
        if isinstance(expression, ast.Call):
            if self._widen_dtype_argument(place, expression, editor):
                return
            self._remove_clamp(place, expression, editor)
        for part in self._operands_to_cast(place, expression):
            self.changes += editor.astype(part, self.wide_text)

    def _widen_dtype_argument(self, place: Place, call: ast.Call, editor: Editor) -> bool:
        """Returns whether the call has one, and that is all it takes."""
        name = called_name(call)
        if name not in _DTYPE_IS_ARGUMENT and not any(x.arg == "dtype" for x in call.keywords):
            if any(isinstance(x, ast.Constant) and "float" in str(x.value) for x in call.args):
                raise CannotEdit(place, "it may name its dtype by position")
            return False
        is_method = name == "astype" and len(call.args) < 2
        position = 0 if is_method else _DTYPE_IS_ARGUMENT.get(name)
        changes = editor.set_argument(call, "dtype", self.wide_text, position)
        if changes is None:
            raise CannotEdit(place, "its dtype may be among unpacked arguments")
        self.changes += changes
        inputs = [
            x for site in self.places.runs_of(place.location) for x in self.places.inputs(site)
        ]
        return position is not None or not any(map(self.region.is_narrow, inputs))

    def _operands_to_cast(self, place: Place, expression: ast.AST) -> list[ast.expr]:
        sites, dtype_of = self.places.runs_of(place.location), self.region.dtype_after_edit
        runs = [self.places.operands(site) for site in sites]
        is_wide_already = all(
            any(dtype_of(x) in (self.wide, FLOAT64) for x in run.values())
            or any(
                map(self.region.is_widened, self.places.inputs(site))
            )  # They may come in a list.
            for site, run in zip(sites, runs, strict=True)
        )
        target = expression.target if isinstance(expression, ast.AugAssign) else None
        parts = [
            x
            for x in operands_of(expression)
            if x is not target and all(x in run and run[x].dtype is not FLOAT64 for run in runs)
            if any(dtype_of(run[x]) is not self.wide for run in runs)
        ]
        is_product = isinstance(getattr(expression, "op", None), ast.MatMult)
        if isinstance(expression, ast.BinOp | ast.AugAssign | ast.Compare) and not is_product:
            parts.sort(key=lambda x: sum(dtype_of(run[x]) is self.wide for run in runs))
            parts = [] if is_wide_already else parts[:1]  # Promotion widens the other operand.
        elif any(self._narrow_inputs(site) > len(parts) for site in sites):
            raise CannotEdit(place, "not all of its operands are written there")
        if not (parts or is_wide_already):
            raise CannotEdit(place, "it has no operand to cast")
        return parts

    def _widen_terms(self, place: Place, call: ast.Call) -> None:
        """Python's `sum` is wide if its terms are."""
        assert place.location is not None
        made = {y for node in place.nodes for y in node.outputs}
        terms = [x for node in place.nodes for x in node.inputs[-1:] if x not in made]
        if any(self.region.is_narrow(x) and not self.region.is_widened(x) for x in terms):
            namespace = self.witness.namespaces.get(place.location.filename, {})
            if (name := spelling(namespace, cast, sys.modules["autograd_lab"])) is None:
                raise CannotEdit(place, "its file does not import `cast`")
            editor = self._editor(place.location)
            self.changes += editor.cast_each(call.args[0], name, self.wide_text)

    def _narrow_inputs(self, site: Site) -> int:
        made = [Operand(x, x.spec.dtype) for x in self.places.inputs(site) if x.maker]
        return sum(
            is_narrower(self.region.dtype_after_edit(x) or self.wide, self.wide) for x in made
        )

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

    def _turn_autocast_off(self, place: Place, refused: Container[Place]) -> list[Place]:
        """That takes a `with` around the statement, so its other places become wide too."""
        at, expression = place.location, self.places.sources.at(place.location)
        if at is None or expression is None:
            raise CannotEdit(place, "its source is not at hand")
        file = self.places.sources[at.filename]
        statement = next(x for x in file.around(expression) if isinstance(x, ast.stmt | ast.Lambda))
        before = file.lines[statement.lineno - 1][: statement.col_offset]
        if not isinstance(statement, _SIMPLE_STATEMENTS) or before.strip():
            raise CannotEdit(place, "its statement cannot go under a `with`")
        lines = range(statement.lineno, (statement.end_lineno or 0) + 1)

        def is_in_it(other: Location | None) -> bool:
            return other is not None and other.filename == at.filename and other.lineno in lines

        others = [x for x in self.places.all if is_in_it(x.location) and x.layer is None]
        is_blocked = any(x in refused or not x.is_editable for x in others)
        if is_blocked or any(map(is_in_it, self.places.callers)):
            raise CannotEdit(place, "the rest of its statement cannot be made wide")
        self.changes.append(Block(at.filename, lines[0], lines[-1], self._autocast_header(at)))
        return [x for x in others if would_change(x, self.wide)]

    def _autocast_header(self, at: Location) -> str:
        namespace = self.witness.namespaces.get(at.filename, {})
        package = sys.modules["autograd_lab"]
        name = spelling(namespace, precision.autocast, precision)
        if name is None and (by_package := spelling(namespace, precision.autocast, package)):
            name = by_package.replace(".", ".precision.")
        opening = "" if name else "from autograd_lab.precision import autocast\n"
        return f"{opening}with {name or 'autocast'}(None):"
