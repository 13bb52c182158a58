"""Writes the list in docs/functions.md: `python -m tests.functions.reference_page`."""

import inspect
from pathlib import Path

import autograd_lab.numpy as anp
from autograd_lab import random
from tests.functions.references import FUNCTIONS

PAGE = Path(__file__).parents[2] / "docs" / "functions.md"
MARKER = "<!-- `python -m tests.functions.reference_page` writes the rest of this page. -->"


def _arguments(function):
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
    ]
    return str(inspect.Signature(parameters)).replace("<class 'int'>", "int").replace("'", '"')


def _table(title, functions):
    """One row for each function, under its own name, with its other names beside it."""
    names = {}
    for name, function in functions.items():
        names.setdefault(function, []).append(name)
    rows = []
    for function, spellings in names.items():
        name, *aliases = sorted(spellings, key=lambda alias: alias != function.__name__)
        summary = inspect.getdoc(function).splitlines()[0]
        if aliases:
            summary += f" Also {', '.join(f'`{alias}`' for alias in aliases)}."
        rows.append(f"| `{name}{_arguments(function)}` | {summary} |")
    return "\n".join(
        [f"## {title}", "", "| Function | What it gives |", "|---|---|", *sorted(rows)]
    )


def _prefixed(prefix):
    return {
        name.removeprefix(prefix): ours
        for name, (ours, _) in FUNCTIONS.items()
        if name.startswith(prefix)
    }


def current_page():
    tables = [
        _table(module.__doc__, {name: getattr(module, name) for name in module.__all__})
        for module in anp._SECTIONS
    ]
    draws = {name: getattr(random, name) for name in random.__all__ if name != "Generator"}
    tables += [
        _table("Linear algebra, in `anp.linalg`", _prefixed("linalg.")),
        _table("Stable functions, in `nn`", _prefixed("nn.")),
        _table("Random numbers, in `al.random` and on a `Generator`", draws),
    ]
    prose = PAGE.read_text(encoding="utf-8").partition(MARKER)[0]
    return prose + "\n\n".join([MARKER, *tables]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
