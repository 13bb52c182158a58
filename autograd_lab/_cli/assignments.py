"""`autograd-lab assignments`: the lessons' exercises as an nbgrader course.

In a lesson, an exercise is a cell that defines the answer, and a later one that says
`lesson.NAME.check(answer)`. The first gets the solution, and the second becomes its test.
"""

from __future__ import annotations

import argparse
import importlib
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from autograd_lab._cli.handouts import Writer, lessons, write_missing

if TYPE_CHECKING:
    from nbformat import NotebookNode

_IMPORT = re.compile(r"^from (autograd_lab\.course\S*) import (\w+) as lesson$", re.MULTILINE)
_CHECK = re.compile(r"lesson\.(\w+)\.check(\(.*\))")

_CONFIG = """\
c = get_config()  # noqa: F821

c.CourseDirectory.course_id = "autograd_lab"

# Students start from the code above each solution, so nothing should raise in its place.
c.ClearSolutions.code_stub = {"python": "# Your answer goes in this cell: edit the code above."}

# A test that a student has deleted is put back. Text on stderr, such as a log, costs no points.
c.OverwriteCells.add_missing_cells = True
c.IgnorePattern.enabled = True
c.IgnorePattern.pattern = "."

# Seconds for a cell. Some train a network, which a slow machine cannot do in nbgrader's 30.
c.ExecutePreprocessor.timeout = 300
"""

_FOR_STUDENTS = (
    "**This copy is marked.** Each exercise is worth one point. Write each answer in the cell that "
    "asks for it. Its test is the cell that calls `grade`, which fails until the answer is right, "
    "and says why.\n\n"
    "Before you hand it in, choose **Kernel ▸ Restart Kernel and Run All Cells**. That stops at "
    "the first test that fails, but the marking goes on past it."
)

_NEXT_STEPS = """\
In that folder, with nbgrader installed (pip install nbgrader):

    nbgrader generate_assignment 02_tape   # Then hand out release/02_tape.
    nbgrader autograde 02_tape             # Marks submitted/STUDENT/02_tape/02_tape.ipynb.
    nbgrader export                        # Writes grades.csv.

The released copies hold no solution, and offer none. But students install this
package, whose source has all the solutions, as its ordinary lessons do. So set these
for low stakes, or under supervision."""


def main(arguments: list[str]) -> int:
    import nbformat

    parser = argparse.ArgumentParser(
        prog="autograd-lab assignments",
        description="Write the lessons as an nbgrader course: nbgrader_config.py, and for each "
        "lesson source/NAME/NAME.ipynb with its solutions, tests and points. Files that are "
        "already in the folder are never changed.",
    )
    parser.add_argument("folder", metavar="FOLDER", type=Path)
    folder = parser.parse_args(arguments).folder.expanduser().resolve()
    if folder.is_file():
        parser.error(f"{folder} is a file, not a folder.")
    files: dict[Path, Writer] = {Path("nbgrader_config.py"): lambda to: to.write_text(_CONFIG)}
    try:
        for name, notebook in lessons():
            if _make_assignment(notebook):
                files[Path("source", name, f"{name}.ipynb")] = partial(nbformat.write, notebook)
        written, kept = write_missing(folder, files)
    except OSError as error:
        parser.exit(1, f"autograd-lab: cannot write the course to {folder}: {error}\n")
    print(f"The nbgrader course is in {folder}. Files: {written} written, {kept} left as is.")
    print(_NEXT_STEPS)
    return 0


def _make_assignment(notebook: NotebookNode) -> bool:
    """Rewrites the lesson in place. Returns whether it has any exercise."""
    import nbformat

    notebook.cells = list(_without_spoilers(notebook.cells))
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    (import_line,) = _IMPORT.finditer("\n".join(cell.source for cell in code))
    lesson = importlib.import_module(".".join(import_line.groups()))
    for cell in code:  # The stored verdicts have the solutions folded under them.
        cell.outputs, cell.execution_count = [], None
    checks = [(i, found) for i, cell in enumerate(code) if (found := _CHECK.fullmatch(cell.source))]
    for i, check in checks:
        name, answers = check.groups()
        exercise = getattr(lesson, name)
        defines_it = re.compile(rf"^(def|class) {exercise.answers[0]}\b", re.MULTILINE)
        *_, answer = (cell for cell in code[:i] if defines_it.search(cell.source))
        # The solution comes last, so it replaces the starting code when the source is run.
        answer.source += f"\n\n\n### BEGIN SOLUTION\n{exercise.solution}\n### END SOLUTION"
        answer.metadata.nbgrader = _role(f"{name}-answer", solution=True)
        # A test imports the checker itself, since students can edit every other cell.
        code[i].source = f"{import_line[0]}\n\nlesson.{name}.grade{answers}"
        code[i].metadata.nbgrader = _role(f"{name}-test", grade=True, locked=True, points=1)
    if left := [cell.source for cell in code if ".check(" in cell.source]:
        raise ValueError(f"This shows a solution. Give the check a cell of its own:\n{left[0]}")
    notebook.cells.insert(1, nbformat.v4.new_markdown_cell(_FOR_STUDENTS, id="for-students"))
    return bool(checks)


def _without_spoilers(cells: list[NotebookNode]) -> Iterator[NotebookNode]:
    """Drops cells that are tagged "solution", and the closing summary, which states answers."""
    for cell in cells:
        cell.source, summary, _ = cell.source.partition("## What to remember")
        if cell.source.strip() and "solution" not in cell.metadata.get("tags", ()):
            yield cell
        if summary:
            return


def _role(name: str, **role: object) -> dict[str, object]:
    nothing = dict.fromkeys(["grade", "solution", "locked", "task"], False)
    return {"schema_version": 3, "grade_id": name, **nothing, **role}
