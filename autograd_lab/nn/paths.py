"""Dotted paths, such as "blocks.0.attention.query_kernel", to the weights and layers in a layer.

Each step is an attribute, with its list positions and dict keys, or else the name of a layer.
"""

import functools
from collections import Counter
from collections.abc import Callable
from typing import Any

from autograd_lab.base.location import located
from autograd_lab.nn.tracking import Holder, own_parts, unused_name


def dotted(path: str) -> str:
    return path.replace("/", ".")


def _steps(holder: Any) -> list[tuple[str, Any]]:
    """A chain or a graph has no attributes for its layers, so there they go by name."""
    parts = [(dotted(path), part) for path, part in own_parts(holder)]
    listed = vars(holder).get("_layers", ()) if getattr(holder, "_only_connects", False) else ()
    names = Counter(dotted(layer.name) for layer in listed) + Counter(path for path, _ in parts)
    named = {id(layer): dotted(layer.name) for layer in listed if names[dotted(layer.name)] == 1}
    return [(named.get(id(part), path), part) for path, part in parts]


def by_dotted_path(holder: Holder, kind: type) -> dict[str, Any]:
    """All of a `kind` at any depth, once each."""
    found: dict[str, Any] = {}
    seen = {id(holder)}

    def visit(prefix: str, holder: Holder) -> None:
        for step, part in sorted(_steps(holder), key=lambda pair: isinstance(pair[1], Holder)):
            if id(part) not in seen:
                seen.add(id(part))
                found[path := unused_name(prefix + step, found)] = part
                if isinstance(part, Holder):
                    visit(f"{path}.", part)

    visit("", holder)
    return {path: part for path, part in found.items() if isinstance(part, kind)}


def finder(holder: Holder, kind: type) -> Callable[[str], Any]:
    """A function that gives what is at a path, however it is spelt, or else None."""
    usual = by_dotted_path(holder, kind)

    @functools.cache
    def steps_from(holder: Holder) -> dict[str, list[Any]]:
        parts = list(own_parts(holder))
        by_name: dict[str, list[Any]] = {}
        for _, part in parts:
            if isinstance(part, Holder):
                by_name.setdefault(dotted(vars(part)["name"]), []).append(part)
        return by_name | {dotted(path): [part] for path, part in parts}

    def reached(part: Any, words: list[str]) -> list[Any]:
        if not words or not isinstance(part, Holder):
            return [] if words or not isinstance(part, kind) else [part]
        return [
            end
            for count in range(1, len(words) + 1)
            for inner in steps_from(part).get(".".join(words[:count]), ())
            for end in reached(inner, words[count:])
        ]

    def find(path: str) -> Any:
        path = dotted(path)
        found = [usual[path]] if path in usual else reached(holder, path.split("."))
        if len(set(map(id, found))) > 1:
            raise located(
                ValueError, f"{path!r} leads to several places. Give those layers different names."
            )
        return found[0] if found else None

    return find
