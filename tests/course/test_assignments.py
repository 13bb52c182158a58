"""`autograd-lab assignments`, and its course through real nbgrader."""

import csv
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import warnings

import nbformat
import pytest

from autograd_lab import _cli
from autograd_lab.course.exercise import Exercise
from tests.course.support import LESSONS, all_exercises, code_cells, read

NAMES = [path.stem for path in LESSONS[1:]]
NOISY = """
import logging
logging.basicConfig()
get_ipython().events.register("pre_run_cell", lambda _: logging.warning("two\\nlines"))
"""


@pytest.fixture
def course(tmp_path):
    assert _cli.main(["assignments", str(tmp_path / "my class")]) == 0
    return tmp_path / "my class"


def roles(notebook):
    return [(x.metadata.nbgrader, x.source) for x in notebook.cells if "nbgrader" in x.metadata]


def test_every_exercise_has_its_solution_and_a_test_with_a_point(course):
    assert sorted(path.name for path in (course / "source").iterdir()) == NAMES
    solutions = []
    for name in NAMES:
        notebook = read(course / "source" / name / f"{name}.ipynb")
        nbformat.validate(notebook)
        assert not any(cell.outputs for cell in code_cells(notebook))
        text = "\n".join(cell.source for cell in notebook.cells)
        assert not re.search(r"\.ipynb\)|\.check\(|What to remember|Next:", text)
        cells = roles(notebook)
        for (answer, source), (test, _) in zip(cells[::2], cells[1::2], strict=True):
            assert answer.solution and test.grade and test.locked and test.points == 1
            solutions.append(source.split("### BEGIN SOLUTION\n")[1].split("\n### END")[0])
    assert sorted(solutions) == sorted(x.solution for x in all_exercises().values())


def test_the_instructors_edits_stay_and_they_are_told_where_solutions_are(course, capsys):
    edited = course / "source" / "02_tape" / "02_tape.ipynb"
    edited.write_text("mine")
    (course / "nbgrader_config.py").unlink()
    _cli.main(["assignments", str(course)])
    assert edited.read_text() == "mine" and (course / "nbgrader_config.py").exists()
    printed = capsys.readouterr().out
    assert "1 written" in printed and "source has all the solutions" in printed


def test_with_no_folder_the_word_is_a_folder_as_it_was_in_the_release(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert _cli.main(["assignments", "--copy-only"]) == 0
    assert (tmp_path / "assignments" / "00_tour.ipynb").exists()


def test_grading_shows_no_help_and_keeps_warnings_off_stderr(capsys, monkeypatch):
    def judge(answer):
        warnings.warn("harmless", stacklevel=1)
        assert answer == 1, "not one"
        return "It is one."

    monkeypatch.setattr(warnings, "showwarning", lambda text, *_: print(text, file=sys.stderr))
    exercise = Exercise(judge, hints=["secret"], solution="answer = 1  # secret")
    exercise.grade(1)
    assert capsys.readouterr() == ("harmless\n✓ Correct. It is one.\n", "")
    for answer, words in (2, "not one"), (..., "Your turn"):
        with pytest.raises(AssertionError, match=words) as raised:
            exercise.grade(answer)
        assert "secret" not in "".join(raised.value._render_traceback_())


def nbgrader(course, *arguments):
    command = [sys.executable, "-m", "nbgrader", *arguments]
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])  # For `alembic`.
    environment = os.environ | {"PATH": path}
    done = subprocess.run(command, cwd=course, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.skipif(
    not (importlib.util.find_spec("nbgrader") or os.environ.get("AUTOGRAD_LAB_REQUIRE_NBGRADER")),
    reason="nbgrader is not installed: pip install '.[marks]'",
)
@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * (x[:2] != "03")) for x in NAMES]
)
def test_the_solutions_get_full_marks_and_a_blank_copy_none(course, name):
    nbgrader(course, "generate_assignment", name)
    file = f"{name}/{name}.ipynb"
    solved, source = read(course / "release" / file), read(course / "source" / file)
    released = "\n".join(cell.source for cell in solved.cells)
    for cell, whole in zip(solved.cells, source.cells, strict=True):
        if cell.metadata.get("nbgrader", {}).get("solution"):
            starter, cell.source = whole.source.split("### BEGIN SOLUTION\n")
            assert cell.source.split("\n### END")[0] not in released
            assert starter in released
    # Neither of these may cost a point: a line on stderr, and deleting the last test.
    *_, last_test = (x for x in solved.cells if x.metadata.get("nbgrader", {}).get("grade"))
    solved.cells.remove(last_test)
    solved.cells.insert(0, nbformat.v4.new_code_cell(NOISY))

    for student in "blank", "solved":
        shutil.copytree(course / "release" / name, course / "submitted" / student / name)
    nbformat.write(solved, course / "submitted" / "solved" / file)
    nbgrader(course, "autograde", name)
    nbgrader(course, "export")
    with (course / "grades.csv").open() as grades:
        rows = list(csv.DictReader(grades))
    points = len(roles(source)) // 2
    marks = {row["student_id"]: (float(row["score"]), float(row["max_score"])) for row in rows}
    assert marks == {"blank": (0, points), "solved": (points, points)}
    shown = json.dumps(read(course / "autograded" / "blank" / file), ensure_ascii=False)
    assert "Your turn" in shown and "Solution</summary>" not in shown and "Hint 1" not in shown
