"""What a student's function or class tells of itself: whose it is, and its source."""

import ast
import dis
import functools
import inspect
import linecache
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from types import CodeType, FunctionType, ModuleType

from autograd_lab.course.own.cells import Statement, names_bound_by, statements, statements_run
from autograd_lab.course.own.parts import REFERENCE_FILE, Namespace

_NO_WORK = {"NOP", "LOAD_CONST", "RETURN_CONST", "RETURN_VALUE"}


class NoSource(Exception):
    """The name in it stands for something that cannot be written to a file."""


def functions_of(definition: object) -> list[FunctionType]:
    """The function itself, or the methods that were written in a class, or in an object's."""
    if isinstance(definition, functools.partial):
        return functions_of(definition.func)
    if callable(definition) and not isinstance(inspect.unwrap(definition), type | FunctionType):
        definition = type(definition)
    members = vars(definition).values() if isinstance(definition, type) else [definition]
    found = [inspect.unwrap(x) for x in members if callable(x)]
    # A NamedTuple or a dataclass also has methods that Python made.
    return [
        x
        for x in found
        if isinstance(x, FunctionType)
        and (x is definition or x.__module__ == definition.__module__)
        and (x is definition or x.__code__.co_filename != "<string>")
    ]


def is_empty(function: FunctionType) -> bool:
    """Its body is `...`, as in the notebook, or does no more than that."""
    steps = [x for x in dis.get_instructions(function) if x.opname != "RESUME"]
    return all(x.opname in _NO_WORK and x.argval in (None, ...) for x in steps)


def is_blank(definition: object) -> bool:
    functions = functions_of(definition)
    return bool(functions) and all(map(is_empty, functions))


def is_reference(definition: object) -> bool:
    files = [x.__code__.co_filename for x in functions_of(definition)]
    return bool(files) and files[0].startswith(REFERENCE_FILE)


def source_of(definition: object) -> str:
    """The whole statement that made it. `inspect` cannot find a class of a notebook."""
    for function in functions_of(definition)[:1]:
        code = function.__code__
        cell = "".join(linecache.getlines(code.co_filename))
        if not cell:  # `%%time` keeps no lines, but IPython keeps every cell in `In`.
            name = function.__qualname__.partition(".")[0]
            for node, text in _bindings(name, function.__globals__.get("In", ())):
                if _work_of(code) in map(_work_of, _codes_in(node)):  # Its cell may have failed.
                    return text
        for node, text in statements(cell):
            if code.co_firstlineno <= (node.end_lineno or 0):
                return text
    raise NoSource(getattr(definition, "__name__", repr(definition)))


def _codes_in(node: ast.stmt) -> list[CodeType]:
    codes = [compile(ast.Module([node], []), "<cell>", "exec", dont_inherit=True)]
    for code in codes:  # It grows.
        codes += [x for x in code.co_consts if isinstance(x, CodeType)]
    return codes


def _work_of(code: CodeType) -> list[object]:
    """The names, numbers and operators that it uses, in order."""
    steps = [x for x in dis.get_instructions(code) if x.opcode not in dis.hasjrel]
    return [x.argval for x in steps if not isinstance(x.argval, CodeType | None)]


def with_helpers(
    names: Iterable[str], namespace: Namespace, known: Collection[str], cells: Sequence[str]
) -> str:
    """Source for `names`, after the imports, constants and helpers that it uses beyond `known`."""
    seen, pieces = set[str](), dict[str, None]()

    def add(name: str) -> None:
        seen.add(name)
        source = _binding(name, namespace, cells)
        for used in _globals_in(compile(source, "<source>", "exec")):
            is_own = used in namespace and used[:2] != "__"
            if is_own and used not in seen and used not in known:
                add(used)
        pieces[source] = None

    for name in names:
        add(name)
    return "\n\n\n".join(pieces)


def _binding(name: str, namespace: Namespace, cells: Sequence[str]) -> str:
    """The statement that gave `name` its value. `cells` are all the code that has run."""
    value = namespace[name]
    if isinstance(value, ModuleType):
        alone = f"import {value.__name__}" + f" as {name}" * (name != value.__name__)
        return next((x.text for x in _bindings(name, cells) if ast.unparse(x.node) == alone), alone)
    own_name = getattr(value, "__qualname__", "")
    functions = functions_of(value)
    if own_name == name and functions and functions[0].__globals__ is namespace:
        return source_of(value)
    # A constant, or what a function made, has no code that leads to its statement.
    return _last_binding(name, cells)


def _last_binding(name: str, cells: Sequence[str]) -> str:
    """After the earlier ones that it builds on."""
    chain: list[str] = []
    for node, text in _bindings(name, cells):
        chain.insert(0, text)
        if not _builds_on(name, node):
            return "\n".join(chain)
    raise NoSource(name)


def _bindings(name: str, cells: Sequence[str]) -> Iterator[Statement]:
    """The newest first."""
    for cell in reversed(cells):
        yield from reversed([x for x in statements_run(cell) if name in names_bound_by(x.node)])


def _builds_on(name: str, statement: ast.stmt) -> bool:
    """As `size += 1` and `exp = logged(exp)` do."""
    if isinstance(statement, ast.Assign) and not isinstance(statement.value, ast.Lambda):
        return any(isinstance(x, ast.Name) and x.id == name for x in ast.walk(statement.value))
    return isinstance(statement, ast.AugAssign)


def defined_differently(sources: Iterable[str]) -> list[str]:
    """The names to which these pieces of one file give different definitions."""
    found = defaultdict[str, set[str]](set)
    for source in sources:
        body = [x for x, _ in statements(source) if not isinstance(x, ast.Import | ast.ImportFrom)]
        for name, statement in {name: x for x in body for name in names_bound_by(x)}.items():
            found[name].add(ast.dump(statement))
    return [f"`{name}`" for name, versions in found.items() if len(versions) > 1]


def _globals_in(code: CodeType) -> Iterator[str]:
    loads = ("LOAD_GLOBAL", "LOAD_NAME")
    yield from (x.argval for x in dis.get_instructions(code) if x.opname in loads)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _globals_in(inner)
