"""Which value to differentiate, in code that took no gradient."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from autograd_lab.analysis.trace.syntax import Reader
from autograd_lab.engine import Tensor
from autograd_lab.program.recording import RecordedNode, Recording, Value
from autograd_lab.program.sites import Site
from autograd_lab.program.summaries import Kept

_COMPARING_BUILTINS = ("max", "min", "sorted")


class CellEnd(NamedTuple):
    """What the magic knows of how its code ended, and the ops do not tell."""

    value: object  # Of the last expression or assignment.
    tensors: Mapping[str, Tensor]  # That the code has names for.
    last_names: Collection[str]  # Those in its last statement.


def target_of(recording: Recording, reader: Reader, cell_end: CellEnd | None) -> Kept | None:
    if cell_end and isinstance(cell_end.value, Tensor):
        return cell_end.value
    may_be_plain = recording.nodes and (not cell_end or isinstance(cell_end.value, int | float))
    if may_be_plain and chose_a_plain_number(recording.nodes[-1], reader):
        return None
    last = None
    for node in reversed(recording.nodes):  # A loop's last op is often the comparison that ends it.
        if not node.variable and node.outputs and node.outputs[-1].spec.dtype.is_float:
            is_printed = is_for_printing(node.site, reader)
            last = last if last and is_printed else node
            if not is_printed:
                break
    if last is None or last.is_bookkeeping:
        return None
    is_printed = is_for_printing(last.site, reader)
    if cell_end is None or is_printed:
        return last.outputs[-1].kept
    return _likeliest_loss(recording, reader, cell_end).kept


def _likeliest_loss(recording: Recording, reader: Reader, cell_end: CellEnd) -> Value:
    """For a cell that ends in something else, such as a `print`."""
    inputs = [x for x in recording.values.values() if x.maker is None and not x.is_literal]
    differentiable = with_gradient_path(recording, inputs)
    made, used = list[Value](), set[Value]()
    for node in recording.nodes:
        floats = [y for y in node.outputs if y.spec.dtype.is_float]
        if not (node.variable or node.is_bookkeeping or is_for_printing(node.site, reader)):
            made += floats
            used.update(node.inputs if floats else ())
    scalars = {name: x.serial for name, x in cell_end.tensors.items() if not x.ndim}
    last_named = {scalars.get(name) for name in cell_end.last_names}

    def likelihood(x: Value) -> tuple[bool, ...]:
        is_called_loss = x.serial == scalars.get("loss")
        return x in differentiable, is_called_loss, x.serial in last_named, x not in used

    return max(reversed(made), key=likelihood)


def with_gradient_path(recording: Recording, sources: Iterable[Value]) -> set[Value]:
    """The `sources`, and each float from which a gradient would flow back to one of them."""
    found = set(sources)
    for node in recording.nodes:
        if any(x in found and node.op.carries_gradient(i) for i, x in enumerate(node.inputs)):
            found.update(y for y in node.outputs if y.spec.dtype.is_float)
    return found


def is_for_printing(site: Site | None, reader: Reader) -> bool:
    return site is not None and any(reader(x).is_printed for x in site.outward())


def comparing_builtin(node: RecordedNode, reader: Reader) -> str | None:
    """The name of Python's own `max` or the like, if this op is a comparison that it made."""
    called = reader(node.site).op if node.op.key in ("less", "greater") and node.site else None
    return called if called in _COMPARING_BUILTINS else None


def chose_a_plain_number(node: RecordedNode, reader: Reader) -> bool:
    """As `max(x, 0)` does for a negative `x`."""
    name = comparing_builtin(node, reader)
    if (
        name not in ("max", "min")
        or not node.inputs[1].is_literal
        or is_for_printing(node.site, reader)
    ):
        return False
    # A later argument wins if it is greater. If it is a plain number, Python turns the sign round.
    is_turned = node.op.key == ("less" if name == "max" else "greater")
    return bool(node.outputs[0].array) == is_turned
