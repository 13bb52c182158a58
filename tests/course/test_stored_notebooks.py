"""What the notebooks hold as they lie in the repository. Nothing is run here."""

import copy
import re

import nbformat
import pytest

from autograd_lab.course import refresh
from tests.course.support import FOLDER, LESSONS, SPECS, code_cells, plain_text, read

every_notebook = pytest.mark.parametrize("path", LESSONS + SPECS, ids=lambda path: path.stem)
every_lesson = pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)


def prose(path):
    if path.suffix == ".md":
        return path.read_text(encoding="utf-8")
    return "\n\n".join(cell.source for cell in read(path).cells if cell.cell_type == "markdown")


def links(text):
    return re.findall(r"\[([^\]\n]+)\]\(([^)\s]+)\)", re.sub(r"```.*?```", "", text, flags=re.S))


def title(path):
    return read(path).cells[0].source.splitlines()[0].removeprefix("# ")


def test_the_course_is_complete():
    assert [path.name[:2] for path in LESSONS] == [f"{number:02}" for number in range(25)]
    subjects = {"tapes", "transforms", "loss_scaling", "policies_and_models", "replicas"}
    assert {path.stem for path in SPECS} == subjects | {"hardware"}


@every_notebook
def test_every_code_cell_was_run_in_order(path):
    # nbval passes a cell that was never run, whatever it prints.
    counts = [cell.execution_count for cell in code_cells(read(path))]
    assert counts and counts == list(range(1, len(counts) + 1))


@every_notebook
def test_it_is_valid_and_clean(path):
    notebook = read(path)
    nbformat.validate(notebook)
    cleaned = copy.deepcopy(notebook)
    refresh.clean(cleaned)
    assert cleaned == notebook, "Store it with `python -m autograd_lab.course.refresh`."
    assert not list(refresh.faults(notebook))


@every_notebook
def test_no_cell_stops_run_all(path):
    kinds = [out.output_type for cell in code_cells(read(path)) for out in cell.outputs]
    assert "error" not in kinds


@every_notebook
def test_nbval_checks_most_of_it(path):
    cells = [cell for cell in code_cells(read(path)) if plain_text(cell)]
    ignored = [
        c for c in cells if re.search("nbval.(ignore|skip)", f"{c.metadata}{c.source}", re.I)
    ]
    assert 3 * len(ignored) <= len(cells)


@pytest.mark.parametrize("path", [FOLDER / "README.md", *LESSONS, *SPECS], ids=lambda p: p.stem)
def test_links_stay_inside_the_course(path):
    for text, target in links(prose(path)):
        if not target.startswith(("https://", "#")):
            linked = (path.parent / target.partition("#")[0]).resolve()
            assert linked.exists() and linked.is_relative_to(FOLDER.resolve()), target
            if linked.suffix == ".ipynb" and (number := re.search(r"\b[0-2]\d\b", text)):
                assert linked.name.startswith(number[0]), (text, target)


@every_lesson
def test_a_lesson_asks_one_question_and_leads_on(path):
    assert re.fullmatch(rf"{path.name[:2]} · .+\?", title(path))
    following = [*LESSONS, FOLDER / "README.md"][LESSONS.index(path) + 1]
    assert following.name in [target for _, target in links(read(path).cells[-1].source)]
    assert re.search(r"^## In PyTorch, JAX and Keras\n.*^\|", prose(path), re.M | re.S)


@every_lesson
def test_a_lesson_shows_a_picture_with_no_kernel(path):
    shown = [out.get("data", {}) for cell in code_cells(read(path)) for out in cell.outputs]
    assert any("image/png" in data or "<img" in data.get("text/html", "") for data in shown)


@pytest.mark.parametrize("path", LESSONS[1:], ids=lambda path: path.stem)
def test_a_lesson_has_an_unsolved_exercise_with_its_help_folded(path):
    assert "\n## Exercise" in prose(path)
    checks = [cell for cell in code_cells(read(path)) if ".check(" in cell.source]
    assert checks
    for cell in checks:
        verdict = cell.outputs[-1].data
        assert verdict["text/plain"].startswith(("✎ Your turn.", "✗ Not yet."))
        assert "Solution</summary>" in verdict["text/html"]
        assert "<details open" not in verdict["text/html"]


def test_the_index_lists_every_notebook_by_its_title():
    listed = {target: text for text, target in links(prose(FOLDER / "README.md"))}
    assert {path.name: listed.get(path.name) for path in LESSONS} == {
        path.name: title(path) for path in LESSONS
    }
    assert {f"specs/{path.name}" for path in SPECS} <= listed.keys()
