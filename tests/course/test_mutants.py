"""A checker must notice any one small change to its solution, unless that changes nothing."""

import ast
import copy

import pytest

from autograd_lab.course.own.step import Step
from tests.course.support import all_exercises, attempt

SWAPS = {
    ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Div, ast.Div: ast.Mult, ast.Pow: ast.Mult,
    ast.And: ast.Or, ast.Lt: ast.Gt, ast.Gt: ast.Lt, ast.LtE: ast.Gt, ast.GtE: ast.Gt,
    ast.Eq: ast.NotEq, ast.NotIn: ast.In,
}  # fmt: skip
NAMES = {"all": "any", "max": "min", "maximum": "minimum", "sum": "mean", "reversed": "list"}
NAMES |= {"jvp": "vjp", "grad": "jit"}

STILL_RIGHT = {
    "own.scalars.backward": ["for x, part in zip(entry.inputs, parts, strict=(False)):"],
    "four_bits.exercise": ["scale = np.where(amax > 0, amax / 6, (4))"],  # Any scale suits zeros.
    "vanishing_gradients.exercise": ["n = shape[(1)]"],  # Fan-out keeps the gradient's size.
}


def changed(node):
    """The node with one fault, or None."""
    node = copy.deepcopy(node)
    match node:
        case ast.BinOp(op=op) | ast.BoolOp(op=op) if type(op) in SWAPS:
            node.op = SWAPS[type(op)]()
        case ast.Compare(ops=[op]) if type(op) in SWAPS:
            node.ops = [SWAPS[type(op)]()]
        case ast.UnaryOp(operand=operand) | ast.Attribute(attr="T", value=operand):
            return operand
        case ast.Constant(value=bool(value)):
            node.value = not value
        case ast.Constant(value=int(value) | float(value)):
            node.value = 4 * value or 1
        case ast.Name(id=name, ctx=ast.Load()) if name in NAMES:
            node.id = NAMES[name]
        case ast.Attribute(attr=name) if name in NAMES:
            node.attr = NAMES[name]
        case _:
            return None
    return node


def rearranged(node):
    """More faults, for the parts of a framework: these are mostly calls, with little arithmetic."""
    match node:
        case ast.Call(func=ast.Attribute(attr="astype", value=value)):
            return value
        case ast.Call(func=ast.Name(id="cast"), args=[value, *_]):
            return value
        case ast.Tuple(elts=[first, second], ctx=ast.Load()):
            return ast.Tuple([second, first], ast.Load())
        case ast.Call(func=ast.Attribute(attr="step" | "append")):
            return ast.Constant(None)
        case ast.Compare(ops=[ast.IsNot()], left=left, comparators=others):
            return ast.Compare(left, [ast.Is()], others)
        case ast.Name(id="g", ctx=ast.Load()):
            return ast.parse("np.ones_like(g)", mode="eval").body
    return changed(node)


def mutants(source, change=changed):
    """Each as its changed line and its whole source."""
    lines = source.splitlines()
    nodes = list(ast.walk(ast.parse(source)))
    # The pair in `dict[Tensor, Array]` or `x[:, None]` is no value.
    indices = [
        x.slice for x in nodes if isinstance(x, ast.Subscript) and isinstance(x.slice, ast.Tuple)
    ]
    for node in nodes:
        if (
            node not in indices
            and (new := change(node)) is not None
            and node.lineno == node.end_lineno
        ):
            old = lines[node.lineno - 1].encode()  # Columns count bytes.
            parts = old[: node.col_offset].decode(), old[node.end_col_offset :].decode()
            line = f"({ast.unparse(new)})".join(parts)
            whole = [*lines[: node.lineno - 1], line, *lines[node.lineno :]]
            yield line.partition("#")[0].strip(), "\n".join(whole)


# The others train for seconds on each try, and have mutants written by hand.
EXERCISES = {k: v for k, v in all_exercises().items() if not k.startswith(("mystery", "real"))}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", EXERCISES)
def test_every_mutant_of_the_solution_is_wrong(name):
    exercise = EXERCISES[name]
    found = mutants(exercise.solution, rearranged if isinstance(exercise, Step) else changed)
    outcomes = {line: attempt(exercise, code).outcome for line, code in found}
    assert outcomes
    not_wrong = {line: outcome for line, outcome in outcomes.items() if outcome != "wrong"}
    assert not_wrong == dict.fromkeys(STILL_RIGHT.get(name, []), "right")
