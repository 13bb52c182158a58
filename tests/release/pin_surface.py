"""Writes `VERSION/surface.txt`: `python -m tests.release.pin_surface`, once, at a release."""

import dataclasses
import importlib
import inspect
import json
import re
import sys
from pathlib import Path

from IPython.core.interactiveshell import InteractiveShell

import autograd_lab as al
from tests.release import signatures, surface

CHECKOUT = Path(al.__file__).parents[1]
NOT_IN_API_PAGE = ["diagnosis", "tracing", "numpy", "numpy.linalg", "random"]
LOADED_ON_USE = {
    "autograd_lab.numpy": ["bfloat16", "bool", "finfo", "float8_e4m3fn", "float8_e5m2"]
}
NOT_OPERATORS = {
    "__init__", "__new__", "__init_subclass__", "__getattr__", "__setattr__", "__delattr__",
    "__post_init__", "__reduce__", "__getstate__", "__setstate__", "__getnewargs__", "__replace__",
    "__repr__", "__str__", "__hash__", "__dir__", "__del__", "__deepcopy__",
}  # fmt: skip
# These only raise an error that gives advice.
REFUSALS = re.compile(
    r"(Tensor|Variable)\.(backward|cuda|detach|grad|half|requires_grad_?|to|unsqueeze"
    r"|fill|partition|put|resize|sort|__setitem__"
    r"|__i(add|sub|mul|truediv|floordiv|mod|pow|matmul)__)\b|PerReplica\.__"
)


def public_names():
    """`{module: {name: value}}`."""
    page = (CHECKOUT / "docs" / "api.md").read_text(encoding="utf-8")
    paths = re.findall(r"^## (\S+)", page, re.MULTILINE)
    paths += [f"autograd_lab.{name}" for name in NOT_IN_API_PAGE]
    found = {}
    for path in paths:
        module = importlib.import_module(path)
        found[path] = {name: getattr(module, name) for name in sorted(module.__all__)}
    return found


def member_lines(kind):
    lines = {}
    if dataclasses.is_dataclass(kind) or issubclass(kind, tuple):
        lines = {name: name for name in inspect.get_annotations(kind) if name[0] != "_"}
    for name in {n for base in kind.__mro__ if signatures.is_ours(base) for n in vars(base)}:
        member = inspect.getattr_static(kind, name)
        is_method = inspect.isfunction(getattr(member, "__func__", member))
        if name.startswith("_") and name != "__call__":
            generated = name == "__eq__" and dataclasses.is_dataclass(kind)
            if is_method and name.endswith("__") and name not in NOT_OPERATORS and not generated:
                lines[name] = name  # Python passes an operator's arguments by position.
        elif is_method:
            lines[name] = name + signatures.to_text(signatures.of_method(kind, name))
        elif isinstance(member, property):
            lines[name] = f"{name} =" if member.fset else name
    return lines


def lines_for(name, value, homes):
    if inspect.ismodule(value) or not callable(value):
        yield name
        return
    parameters = signatures.of_callable(value)
    yield name + signatures.to_text([p for p in parameters if p.name != "unknown"])  # A refusal.
    if inspect.isclass(value):
        base = next((base for base in value.__mro__[1:] if base in homes), None)
        inherited = member_lines(base).values() if base else ()
        if base:
            yield f"{name} < {homes[base]}"
        own = set(member_lines(value).values()).difference(inherited)
        lines = sorted(f"{name}.{line}" for line in own)
        yield from (line for line in lines if not REFUSALS.match(line))


def used_in(notebook):
    """`(module, name)` for what a notebook's code and its exercises' solutions use."""
    cells = json.loads(notebook.read_text(encoding="utf-8"))["cells"]
    text = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    imports = re.findall(r"^(?:from|import) autograd_lab.*", text, re.MULTILINE)
    imported = {}
    exec("\n".join(imports), imported)
    for module, names in re.findall(r"^from (autograd_lab\S*) import (.*)", text, re.MULTILINE):
        yield from ((module, name.split()[0]) for name in names.split(","))
    for value in vars(imported["lesson"]).values() if "lesson" in imported else ():
        text += "\n" + value.solution if type(value).__name__ == "Exercise" else ""
    for first, rest in re.findall(r"(?<![\w.])(\w+)\.([\w.]+)", text):
        value = imported.get(first)
        for name in rest.split("."):
            if not inspect.ismodule(value) or not hasattr(value, name):
                break
            yield value.__name__, name
            value = getattr(value, name)


def sections():
    names, homes = public_names(), {}
    for module, values in names.items():
        for name, value in values.items():
            if inspect.isclass(value):
                homes.setdefault(value, f"{module}.{name}")
    found = {
        module: [line for name, value in values.items() for line in lines_for(name, value, homes)]
        for module, values in names.items()
    }
    bare = {pair for path in CHECKOUT.glob("notebooks/**/*.ipynb") for pair in used_in(path)}
    bare |= {("autograd_lab", name) for name in dir(al)}
    for module, late in LOADED_ON_USE.items():
        bare |= {(module, name) for name in [*dir(sys.modules[module]), *late] if name[0] != "_"}
    for module, name in sorted(bare):
        if name not in names.get(module, ()):
            found.setdefault(module, []).append(name)

    for command in "autograd-lab", "autograd-lab trace":
        found[f"$ {command}"] = surface.flags(surface.command_line(CHECKOUT), command)
    shell = InteractiveShell.instance()
    al.load_ipython_extension(shell)
    found["%autograd_trace"] = surface.options_in(shell.find_magic("autograd_trace").__doc__)
    return found


if __name__ == "__main__":
    parts = [f"# What autograd_lab {al.__version__} promised. ../surface.py explains the lines."]
    parts += ["\n".join([f"[{title}]", *lines]) for title, lines in sections().items()]
    target = Path(__file__).parent / al.__version__ / "surface.txt"
    target.parent.mkdir(exist_ok=True)
    target.write_text("\n\n".join(parts) + "\n", encoding="utf-8")
