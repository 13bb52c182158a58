"""A checker must notice any one small change to its solution, unless that changes nothing."""

import ast
import copy

import pytest

from tests.course.support import all_exercises, attempt

SWAPS = {
    ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Div, ast.Div: ast.Mult, ast.Pow: ast.Mult,
    ast.And: ast.Or, ast.Lt: ast.Gt, ast.Gt: ast.Lt, ast.LtE: ast.Gt, ast.GtE: ast.Gt,
    ast.Eq: ast.NotEq, ast.NotIn: ast.In,
}  # fmt: skip
NAMES = {"all": "any", "max": "min", "maximum": "minimum", "sum": "mean", "reversed": "list"}
NAMES |= {"jvp": "vjp", "grad": "jit"}

STILL_RIGHT = {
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


def mutants(source):
    """Each as its changed line and its whole source."""
    lines = source.splitlines()
    for node in ast.walk(ast.parse(source)):
        if (new := changed(node)) is not None and node.lineno == node.end_lineno:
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
    outcomes = {line: attempt(exercise, code).outcome for line, code in mutants(exercise.solution)}
    assert outcomes
    not_wrong = {line: outcome for line, outcome in outcomes.items() if outcome != "wrong"}
    assert not_wrong == dict.fromkeys(STILL_RIGHT.get(name, []), "right")
