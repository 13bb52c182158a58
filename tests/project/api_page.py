"""Writes docs/api.md from the docstrings: `python -m tests.project.api_page`."""

import importlib
import inspect
import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "api.md"
PACKAGES = ["", "precision", "optimizers", "nn", "data", "distribute", "widgets", "testing"]
LISTED_ELSEWHERE = {"autograd_lab.numpy", "autograd_lab.random", "autograd_lab.nn.layers"}
OPENING = """# API reference

<!-- `python -m tests.project.api_page` writes this page from the docstrings. -->

`autograd_lab.numpy` and `autograd_lab.random` have [their own page](functions.md). A Tensor also
has NumPy's operators and methods.
"""


def public_names():
    """`(module, name, value)` for everything in an `__all__`, submodules included."""
    queue = [importlib.import_module(f"autograd_lab.{name}".rstrip(".")) for name in PACKAGES]
    while queue:
        module, inner = queue.pop(0), []
        for name in sorted(getattr(module, "__all__", ()), key=str.lower):
            value = getattr(module, name)
            if not inspect.ismodule(value):
                yield module, name, value
            elif value.__name__ not in LISTED_ELSEWHERE:
                inner.append(value)
        queue[:0] = inner


def own_doc(value):
    """Not one inherited from outside the package, which would vary with what is installed."""
    if inspect.isclass(value):
        return inspect.cleandoc(vars(value).get("__doc__") or "")
    return inspect.cleandoc(value.__doc__ or "")


def _arguments(value):
    if inspect.isclass(value):
        value = value.__init__
        if not getattr(value, "__module__", "").startswith("autograd_lab"):
            return ""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(value).parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    return re.sub(r"<[^<>]* at 0x\w+>", "...", str(inspect.Signature(parameters))).replace("'", '"')


def _members(kind, documented):
    elsewhere = {each for base in kind.__mro__[1:] if base in documented for each in base.__mro__}
    for base in kind.__mro__:
        if base.__module__.startswith("autograd_lab") and base not in elsewhere:
            for name, member in vars(base).items():
                function = getattr(member, "fget", None) or getattr(member, "__func__", member)
                is_numpys = getattr(function, "__module__", None) != base.__module__
                if name[0] != "_" and inspect.isfunction(function) and not is_numpys:
                    yield name, member, function


def _entry(name, value, documented):
    bases = [b.__name__ for b in getattr(value, "__mro__", ())[1:] if b in documented]
    yield f"### `{name}{_arguments(value)}`"
    yield " ".join([own_doc(value), *[f"Extends `{base}`." for base in bases[:1]]]).strip()
    lines = {}
    for member_name, member, function in (
        _members(value, documented) if inspect.isclass(value) else ()
    ):
        inherited = any(hasattr(b, member_name) for b in value.__mro__[1:] if b in documented)
        if function.__doc__ or not inherited:
            call = "" if isinstance(member, property) else _arguments(function)
            text = " ".join(own_doc(function).split())
            lines.setdefault(member_name, f"- `{member_name}{call}`" + (text and f": {text}"))
    yield "\n".join(lines.values())


def current_page():
    names = list(public_names())
    documented = {value for _, _, value in names if inspect.isclass(value)}
    modules = list(dict.fromkeys(module for module, _, _ in names))
    links = [f"[{m.__name__}](#{m.__name__.replace('.', '')})" for m in modules]
    parts = [OPENING.strip(), " · ".join(links)]
    for module in modules:
        parts += [f"## {module.__name__}", own_doc(module)]
        for owner, name, value in names:
            parts += _entry(name, value, documented) if owner is module else []
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
