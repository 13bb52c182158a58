"""Which globals, closure variables and attributes a function's bytecode reads, and changes."""

import dis
import functools
from types import CodeType
from typing import Any, NamedTuple

Place = tuple[str, Any]
"""Where a value lives: "global", "cell" or "attribute", and its name."""

_LOADS = {
    "LOAD_GLOBAL": "global",
    "LOAD_NAME": "global",
    "LOAD_DEREF": "cell",
    "LOAD_ATTR": "attribute",
    "LOAD_METHOD": "attribute",
    "LOAD_SUPER_ATTR": "attribute",
}
_STORES = {"STORE_GLOBAL": "global", "STORE_DEREF": "cell", "STORE_ATTR": "attribute"}
_CHANGING_METHODS = {
    ("attribute", name)
    for name in ("add", "append", "clear", "extend", "insert", "pop", "setdefault", "update")
}


class Mentions(NamedTuple):
    loaded: set[Place]
    stored: set[Place]  # As in `count += 1` or `counts["calls"] += 1`.
    filled: set[Place]  # As in `tape.append(x)`.


@functools.lru_cache(maxsize=1024)
def mentions(code: CodeType) -> Mentions:
    """What `code` and the functions defined inside it name, apart from their own variables."""
    found = Mentions(set(), set(), set())
    # `a.b`, `a.b[i]` and `a.b[i].append` all start at one column, which leads back to `b`.
    latest: dict[Any, Place] = {}
    for instruction in dis.get_instructions(code):
        kind, name, position = instruction.opname, instruction.argval, instruction.positions
        start = position and (position.lineno, position.col_offset)
        place = (_LOADS[kind], name) if kind in _LOADS else None
        if start in latest and kind == "STORE_SUBSCR":
            found.stored.add(latest[start])
        elif start in latest and place in _CHANGING_METHODS:
            found.filled.add(latest[start])
        if place:
            found.loaded.add(place)
            latest[start] = place
        elif kind in _STORES:
            found.stored.add((_STORES[kind], name))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            for mine, theirs in zip(found, mentions(constant), strict=True):
                mine |= theirs
        elif isinstance(constant, str) and "getattr" in code.co_names:
            found.loaded.add(("attribute", constant))
    own = {("cell", name) for name in code.co_cellvars}
    return Mentions(*[places - own for places in found])
