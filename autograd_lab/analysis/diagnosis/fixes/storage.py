"""Edits that keep a Variable in float32, while the code that reads it sees what it saw before."""

import ast
import inspect
from collections.abc import Collection, Container

from autograd_lab.analysis.diagnosis.findings import Edit
from autograd_lab.analysis.diagnosis.fixes.patches import Change, Editor, edits_for
from autograd_lab.analysis.diagnosis.fixes.places import Places, layer_of
from autograd_lab.analysis.diagnosis.step import RecordedStep
from autograd_lab.analysis.source import called_name
from autograd_lab.base.location import Location
from autograd_lab.engine import CAST, Variable
from autograd_lab.nn.layer import Layer
from autograd_lab.precision.weights import AutoCastVariable
from autograd_lab.program.recording import RecordedNode

_PARAMETERS = {
    Variable.__name__: list(inspect.signature(Variable).parameters),
    Layer.add_weight.__name__: list(inspect.signature(Layer.add_weight).parameters)[1:],
}
"""Of the calls that make a Variable, without `self`."""


def made_at(step: RecordedStep, variable: Variable) -> Location | None:
    """The line with its `Variable` or `add_weight`, or else the one that made its layer."""
    own, layer = variable._made_at, _layer_holding(step, variable)
    is_written_out = called_name(step.witness.sources.at(own)) in _PARAMETERS
    return own if is_written_out or layer is None else layer._made_at


def _layer_holding(step: RecordedStep, variable: Variable) -> Layer | None:
    reads = [node for node, x in step.witness.reads.items() if x is variable]
    layers = [layer for node in reads for layer in map(layer_of, node.scopes) if layer]
    return next((x for x in layers if any(w is variable for w in x._weights.values())), None)


def kept_wide(
    step: RecordedStep, variables: Collection[Variable], wide_users: Container[RecordedNode] = ()
) -> tuple[Edit, ...]:
    """The `wide_users` are to get the float32 value. Empty if any one edit cannot be made."""
    places, changes = Places(step), []
    origins = {variable._made_at for variable in variables}
    alike = {v for v in step.witness.reads.values() if v._made_at in origins}
    for variable in {*variables, *[v for v in alike if v.spec.dtype.narrow]}:
        found = _at_its_making(places, variable, wide_users)
        if found is None:
            return ()
        changes += found
    return edits_for(places.sources, sorted(changes))


def _at_its_making(
    places: Places, variable: Variable, wide_users: Container[RecordedNode]
) -> list[Change] | None:
    at, layer = variable._made_at, _layer_holding(places.step, variable)
    call = places.sources.at(at)
    parameters = _PARAMETERS.get(called_name(call))
    if at is None or parameters is None or not isinstance(call, ast.Call):
        return _at_its_policy(places, layer) if layer else None
    position = parameters.index("dtype")
    is_given = len(call.args) > position or any(x.arg == "dtype" for x in call.keywords)
    if layer and not is_given and variable.spec.dtype.narrow and not wide_users:
        return _at_its_policy(places, layer)
    editor = Editor(places.sources, at.filename)
    stops_casting = bool(wide_users) and isinstance(variable, AutoCastVariable)
    if stops_casting and "autocast" not in parameters:
        return None
    parts = [
        editor.set_argument(call, "dtype", '"float32"', position)
        if variable.spec.dtype.narrow
        else [],
        editor.set_argument(call, "autocast", "False", parameters.index("autocast"))
        if stops_casting
        else [],
        _at_its_reads(places, variable, wide_users, stops_casting),
    ]
    return None if None in parts else [change for part in parts for change in part or ()]


def _at_its_policy(places: Places, layer: Layer) -> list[Change] | None:
    """Turns "bfloat16" into "mixed_bfloat16", where that name was given."""
    name, at = layer.dtype_policy.name, layer.dtype_policy._made_at
    if at is None or name.startswith("mixed_"):
        return None
    editor, call = Editor(places.sources, at.filename), places.sources.at(at)
    # A `policy_scope` makes its policy when the `with` begins, which is no expression.
    nearby = ast.walk(call) if call else editor.file.on_line(at.lineno)
    named = [x for x in nearby if isinstance(x, ast.Constant) and x.value == name]
    return editor.replace(named[0], f'"mixed_{name}"') if len(named) == 1 else None


def _at_its_reads(
    places: Places, variable: Variable, wide_users: Container[RecordedNode], stops_casting: bool
) -> list[Change] | None:
    changes: list[Change] = []
    for read, source in places.witness.reads.items():
        if source is not variable or (read in places.witness.casting_reads and not stops_casting):
            continue
        operands = places.operands(read.site) if read.site else {}
        named = {part: x.dtype for part, x in operands.items() if x.variable is variable}
        if read.site and any(
            map(places.sources[read.site.location.filename].asks_for_dtype, named)
        ):
            return None
        users = [x for x in places.at_site[read.site] if x in places.of]
        is_cast = len(users) == 1 and users[0].op is CAST
        stays_wide = all(x in wide_users or not x.outputs[0].spec.dtype.narrow for x in users)
        if is_cast or (users and stays_wide) or read.outputs[0] not in places.step.users:
            continue
        if not named or read.site is None or read in places.witness.inside_layers:
            return None
        editor = Editor(places.sources, read.site.location.filename)
        changes += [x for part, dtype in named.items() for x in editor.astype(part, f'"{dtype}"')]
    return changes
