"""A framework's file as a header and parts, and the swapping of parts in a namespace.

`reference.py` and a student's file have one form: each part begins at a `# %% Notebook` line.
"""

import ast
import contextlib
import functools
import linecache
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

Namespace = dict[str, Any]

REFERENCE_FILE = "<autograd_lab reference"
"""How the file name of the reference's code begins. `is_user_file` takes that for ours."""

HEADING = re.compile(r"^# %% Notebook (\d+), (given|exercise): (\w+)[ \t]*$", re.M)


class Part(NamedTuple):
    """One cell's worth of definitions. It goes by the first of them."""

    notebook: int
    kind: str  # "given" or "exercise".
    name: str
    source: str

    @property
    def defines(self) -> tuple[str, ...]:
        return _defined_in(self.source)

    def __str__(self) -> str:
        return f"# %% Notebook {self.notebook}, {self.kind}: {self.name}\n{self.source}"


@functools.lru_cache(maxsize=256)
def _defined_in(source: str) -> tuple[str, ...]:
    statements = ast.parse(source).body
    return tuple(x.name for x in statements if isinstance(x, ast.FunctionDef | ast.ClassDef))


def split(text: str) -> tuple[str, dict[str, Part]]:
    """A file's header, and its parts by name."""
    header, *fields = HEADING.split(text)
    rows = zip(*[iter(fields)] * 4, strict=True)
    parts = [Part(int(number), kind, name, source.strip()) for number, kind, name, source in rows]
    return header.strip(), {part.name: part for part in parts}


REFERENCE_PATH = Path(__file__).with_name("reference.py")
HEADER, REFERENCE = split(REFERENCE_PATH.read_text("utf-8"))


def up_to(notebook: int) -> list[Part]:
    return [part for part in REFERENCE.values() if part.notebook <= notebook]


class CellNotRun(NameError):
    """The student skipped the cell of one of the parts."""

    def _render_traceback_(self) -> list[str]:
        """What a notebook shows. A traceback would lead into the lesson's own code."""
        return [str(self)]


def defined(name: str, namespace: Namespace) -> Any:
    """The student's value for a function or a class of the reference."""
    if name not in namespace:
        is_class = any(f"class {name}" in part.source for part in REFERENCE.values())
        raise CellNotRun(
            f"`{name}` is not defined yet. Run the cell with `{'class' if is_class else 'def'} "
            f"{name}` in it, and then this one again."
        )
    return namespace[name]


def compiled(source: str, filename: str) -> CodeType:
    """With its lines kept, for tracebacks and for `definitions.py`."""
    linecache.cache[filename] = len(source), None, f"{source}\n".splitlines(True), filename
    return compile(source, filename, "exec")


@functools.cache
def reference_code(name: str) -> CodeType:
    """A solution's lines are not kept, or a traceback through it would show them."""
    part, filename = REFERENCE.get(name), f"{REFERENCE_FILE}: {name}>"
    if part and part.kind == "exercise":
        return compile(part.source, filename, "exec")
    return compiled(part.source if part else HEADER, filename)


@contextlib.contextmanager
def replaced(namespace: Namespace, values: Mapping[str, Any]) -> Iterator[None]:
    before = {name: namespace[name] for name in values if name in namespace}
    namespace.update(values)
    try:
        yield
    finally:
        for name in values:
            namespace.pop(name, None)
        namespace.update(before)


@contextlib.contextmanager
def standing_in(namespace: Namespace, names: Iterable[str]) -> Iterator[None]:
    """Puts the reference's definitions of these names among the student's, to call one another."""
    wanted = set(names)
    with contextlib.ExitStack() as stack:
        for part in None, *REFERENCE.values():
            if part is None or wanted.intersection(part.defines):
                made: Namespace = {}
                exec(reference_code(part.name if part else "header"), namespace, made)
                kept = {k: v for k, v in made.items() if (k in wanted if part else k != "__doc__")}
                stack.enter_context(replaced(namespace, kept))
        yield
