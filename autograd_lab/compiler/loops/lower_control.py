"""How cond, scan and while_loop are lowered. What a loop carries stays in one place in memory."""

from collections.abc import Sequence

from autograd_lab.compiler.loops.lower import Lowering, lowers
from autograd_lab.compiler.loops.operations import INT64
from autograd_lab.compiler.loops.tasks import Branch, Repeat
from autograd_lab.compiler.loops.views import View
from autograd_lab.program.control import split
from autograd_lab.program.record import Node, Program


@lowers("cond")
def _cond(
    to: Lowering, node: Node, flag: View, *inputs: View, if_true: Program, if_false: Program
) -> list[View]:
    results = [to.home(var) for var in node.outputs]
    branches = []
    for program in if_true, if_false:
        with to.block() as tasks:
            to.program(program, inputs, results)
        branches.append(tasks)
    to.tasks.append(Branch(to.in_memory(flag), *branches))
    return results


@lowers("scan")
def _scan(
    to: Lowering,
    node: Node,
    *inputs: View,
    body: Program,
    consts: int,
    carries: int,
    length: int,
    reverse: bool,
) -> list[View]:
    fixed, first, xs = split(inputs, consts, carries)
    carry, ys = split([to.home(var) for var in node.outputs], carries)
    _assign(to, carry, first)
    if length:
        counter = to.temporary((), INT64)
        rows_in, rows_out = ([x.row(counter.buffer, reverse) for x in group] for group in (xs, ys))
        with to.block(changing={x.buffer for x in (counter, *carry, *ys)}) as tasks:
            outputs = to.program(body, [*fixed, *carry, *rows_in], [*[None] * carries, *rows_out])
            _assign(to, carry, outputs[:carries])
        to.tasks.append(Repeat(counter, length, tasks))
    return [*carry, *ys]


@lowers("while_loop")
def _while_loop(to: Lowering, node: Node, *inputs: View, body: Program, consts: int) -> list[View]:
    fixed, first = split(inputs, consts)
    carry = [to.home(var) for var in node.outputs]
    _assign(to, carry, first)
    with to.block(changing={x.buffer for x in carry}) as tasks:
        _assign(to, carry, to.program(body, [*fixed, *carry], [None] * len(carry)))
    to.tasks.append(Repeat(carry[0], None, tasks))
    return carry


def _assign(to: Lowering, places: Sequence[View], values: Sequence[View]) -> None:
    """All at once, as in `a, b = b, a`: a value that lies in one of the places is saved first."""
    overwritten = {place.buffer for place in places}
    pairs = [(place, x) for place, x in zip(places, values, strict=True) if place != x]
    for place, x in [(place, to.copy(x) if x.buffer in overwritten else x) for place, x in pairs]:
        to.copy(x, place)
