"""The notebooks in a kernel, away from the checkout."""

import copy
import re

import nbformat
import pytest

from autograd_lab.course import refresh
from tests.course.support import (
    FOLDER,
    LESSONS,
    SPECS,
    code_cells,
    nbval,
    needs_a_real_model,
    plain_text,
    read,
)


def test_a_copied_notebook_passes_nbval_with_no_flags_and_any_kernel_name(tmp_path):
    notebook = read(FOLDER / "02_tape.ipynb")
    notebook.metadata.kernelspec.name = "not-installed"
    result = nbval(notebook, tmp_path)
    assert result.returncode == 0, result.stdout


def test_changing_a_stored_number_fails_nbval(tmp_path):
    text = nbformat.writes(read(FOLDER / "02_tape.ipynb"))
    for old, new in ("846,976", "846,977"), ("(4 ops", "(5 ops"):  # A print; a widget.
        assert old in text
        text = text.replace(old, new)
    result = nbval(nbformat.reads(text, as_version=4), tmp_path)
    assert "2 failed" in result.stdout
    assert "846,977" in result.stdout and "(5 ops" in result.stdout


def test_without_pytorch_the_lesson_on_a_real_model_is_skipped_with_a_reason(tmp_path, monkeypatch):
    (tmp_path / "no_torch.py").write_text("import sys; sys.modules['torch'] = None")
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p no_torch -rs")
    result = nbval(read(FOLDER / "17_real_model.ipynb"), tmp_path)
    assert result.returncode == 0 and "This lesson needs torch" in result.stdout, result.stdout


def test_beside_a_students_framework_the_lessons_that_would_run_it_are_skipped(tmp_path):
    (tmp_path / "my_framework.py").touch()
    result = nbval(read(FOLDER / "21_own_arrays.ipynb"), tmp_path)
    assert result.returncode == 0 and re.search(r"^\d+ skipped", result.stdout, re.M), result.stdout


@pytest.mark.slow
@pytest.mark.parametrize("path", LESSONS + SPECS, ids=lambda path: path.stem)
def test_running_each_cell_twice_changes_no_output(path, tmp_path):
    notebook = read(path)
    cells = []
    for cell in code_cells(notebook):
        again = copy.deepcopy(cell)
        again.id = f"again-{len(cells)}"
        if "%load_ext" in cell.source:  # IPython remarks that it is loaded already.
            again.metadata.tags = ["nbval-ignore-output"]
        cells += [cell, again]
    notebook.cells = cells
    result = nbval(notebook, tmp_path)
    assert result.returncode == 0, result.stdout


@pytest.mark.slow
@pytest.mark.parametrize("path", LESSONS[1:], ids=lambda path: path.stem)
def test_each_solution_works_when_pasted_into_its_notebook(path, tmp_path):
    needs_a_real_model(path)
    notebook = read(path)
    cells, checks = [], []
    for cell in code_cells(notebook):
        if found := re.search(r"^(\S+)\.check\(", cell.source, re.M):
            paste = f"get_ipython().run_cell({found[1]}.solution).raise_error()"
            cells.append(nbformat.v4.new_code_cell(paste))
            checks.append(cell)
        cells.append(cell)
    notebook.cells = cells
    refresh.run(notebook, tmp_path)
    assert checks
    for cell in checks:
        assert "✓ Correct." in plain_text(cell)
