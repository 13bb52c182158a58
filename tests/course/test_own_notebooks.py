"""Notebooks 20 to 24 hold the reference's given parts and none of its solutions."""

import ast
import html
import re
import subprocess
import sys

import pytest

from autograd_lab.course import own, refresh
from autograd_lab.course.own import parts
from autograd_lab.course.own.side_by_side import side_by_side
from autograd_lab.course.own.step import STEPS
from tests.course.support import LESSONS, code_cells, plain_text, read, starter
from tests.course.test_own_checkers import RIGHT, notebook_with, written

OWN = {int(path.name[:2]): path for path in LESSONS if "_own_" in path.name}


def parts_of(number):
    return [part for part in parts.REFERENCE.values() if part.notebook == number]


@pytest.mark.parametrize("number", OWN)
def test_each_part_is_a_cell_and_each_starter_is_followed_by_its_check(number):
    cells = [cell.source for cell in code_cells(read(OWN[number]))]
    (line,) = [x for x in cells[0].splitlines() if x.endswith(" as lesson")]
    lesson, places = getattr(own, line.split()[3]), []
    for part in parts_of(number):
        places.append(cells.index(part.source if part.kind == "given" else starter(part)))
        if part.kind == "exercise":
            (name,) = [k for k, v in vars(lesson).items() if v is STEPS[part.name]]
            assert cells[places[-1] + 1] == f"lesson.{name}.check({', '.join(part.defines)})"
    assert places == sorted(places)


@pytest.mark.parametrize("number", OWN)
def test_stored_results_say_that_they_are_the_references(number):
    cells = [cell for cell in code_cells(read(OWN[number])) if "mine.running()" in cell.source]
    assert cells and all(plain_text(x).startswith("This is the reference") for x in cells)


@pytest.mark.parametrize("number", OWN)
def test_no_cell_relies_on_what_a_student_calls_a_parameter(number):
    theirs = {name for step in STEPS.values() for name in step.answers}
    for cell in code_cells(read(OWN[number])):
        calls = [x for x in ast.walk(ast.parse(cell.source)) if isinstance(x, ast.Call)]
        assert not [x.lineno for x in calls if x.keywords and ast.unparse(x.func) in theirs]


def test_the_stored_guided_read_is_todays_source_and_is_left_out_of_assignments():
    cells = [cell for cell in code_cells(read(OWN[24])) if "side_by_side" in cell.source]
    assert cells
    for cell in cells:
        assert "solution" in cell.metadata.tags
        arguments = map(ast.literal_eval, ast.parse(cell.source).body[0].value.args[1:])
        now = side_by_side(notebook_with(), *arguments)
        stored = html.unescape(re.sub("<[^>]+>", "", cell.outputs[0].data["text/html"]))
        assert all(source in stored for _, source in now.panes), "Refresh notebook 24."


TRAIN = """
import sys
sys.modules["autograd_lab"] = None
from my_framework import *
x = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)
y = (x[:, 0] * x[:, 1] > 0).astype(int)
rng = np.random.default_rng(0)
model = Sequential(MixedDense(Dense(4, 16, rng)), relu, MixedDense(Dense(16, 2, rng)))
optimizer, scale = Adam(model.weights, 0.03), LossScale(2.0**24, 20)
for batch in batches(x, y, 300):
    scaled_train_step(lambda x, y: mixed_cross_entropy(model(x), y), optimizer, scale, *batch)
assert accuracy(model, x, y) > 0.9
"""


@pytest.mark.slow
def test_a_student_with_a_style_of_their_own_ends_with_a_framework_that_stands_alone(tmp_path):
    for number, path in OWN.items():
        notebook = read(path)
        cells = code_cells(notebook)
        for part in parts_of(number):
            for cell in cells:
                if part.kind == "exercise" and cell.source == starter(part):
                    cell.source = written(part.name, RIGHT[part.name][2])
        refresh.run(notebook, tmp_path)
        for cell in cells:
            if ".check(" in cell.source:
                assert "✓ Correct." in plain_text(cell) and "But" not in plain_text(cell)
            if "mine.running()" in cell.source:
                assert plain_text(cell).startswith("This is your own code at work.\n")
    assert "mixed precision over 94%" in "".join(map(plain_text, cells))
    assert [path.name for path in tmp_path.iterdir()] == ["my_framework.py"]
    subprocess.run([sys.executable, "-c", TRAIN], cwd=tmp_path, check=True)
