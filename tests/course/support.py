"""Answers exercises and runs notebooks, as a student would."""

import ast
import importlib
import linecache
import pkgutil
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from autograd_lab import course
from autograd_lab.course import real_model
from autograd_lab.course.exercise import Exercise
from autograd_lab.course.own import parts
from autograd_lab.course.own.step import Step

FOLDER = Path(__file__).parents[2] / "notebooks"
LESSONS = sorted(FOLDER.glob("[0-9][0-9]_*.ipynb"))
SPECS = sorted(FOLDER.glob("specs/*.ipynb"))

IMPORTS = """
import numpy as np
import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import data, distribute, nn, optimizers, precision, testing
"""


def all_exercises():
    """Every exercise in the package, by "module.name"."""
    found = {}
    for _, path, _ in pkgutil.walk_packages(course.__path__, f"{course.__name__}."):
        module, name = importlib.import_module(path), path.removeprefix(f"{course.__name__}.")
        found |= {f"{name}.{k}": v for k, v in vars(module).items() if isinstance(v, Exercise)}
    return found


def attempt(exercise, source):
    """The verdict on `source`, which sees the usual imports, and its module as `lesson`."""
    filename = f"cell-{abs(hash(source))}"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    names = {"__name__": "__main__", "lesson": sys.modules[exercise._judge.__module__]}
    exec(IMPORTS, names)
    if isinstance(exercise, Step):  # It also sees the rest of the framework.
        for name in "header", *[part.name for part in parts.up_to(exercise.part.notebook)]:
            exec(parts.reference_code(name), names)
    exec(compile(source, filename, "exec"), names)
    return exercise.check(*(names[name] for name in exercise.answers))


def assert_names_the_mistake(exercise, old, new, words):
    """The solution with `old` replaced by `new` fails, with `words` in the checker's message."""
    assert old in exercise.solution
    verdict = attempt(exercise, exercise.solution.replace(old, new))
    assert verdict.outcome == "wrong", verdict
    assert words in verdict.message


def needs_a_real_model(path):
    """Skips the test if it does, and that is not to be had."""
    if "real_model" in path.stem:
        try:
            real_model.require()
        except real_model.Unavailable as reason:
            pytest.skip(str(reason))
    return "real_model" in path.stem


def read(path):
    return nbformat.read(path, as_version=4)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def plain_text(cell):
    """All that the cell's outputs say, leaving out pictures."""
    parts = [out.get("text") or out.get("data", {}).get("text/plain", "") for out in cell.outputs]
    return "\n".join(parts)


def nbval(notebook, folder):
    """Runs `pytest --nbval` on a folder that holds only this notebook and the course's conftest."""
    nbformat.write(notebook, folder / "copy.ipynb")
    shutil.copy(FOLDER / "conftest.py", folder)
    command = [sys.executable, "-m", "pytest", "--nbval", "--color=no", "-q", str(folder)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=900)


def starter(part):
    """A part of the reference framework with `...` after each docstring, as its notebook begins."""
    lines, members = part.source.splitlines(), ast.parse(part.source).body
    members += [y for x in members if isinstance(x, ast.ClassDef) for y in x.body]
    for function in reversed([x for x in members if isinstance(x, ast.FunctionDef)]):
        docstring = function.body[0]
        lines[docstring.end_lineno : function.end_lineno] = [" " * docstring.col_offset + "..."]
    return "\n".join(lines)


def run_cell(source, names):
    """As IPython does: with its lines kept, and listed in `In`."""
    names.setdefault("In", []).append(source)
    exec(parts.compiled(source, f"cell-{abs(hash(source))}"), names)
