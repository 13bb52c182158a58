"""`autograd-lab --colab ADDRESS`. `tests/project/test_install.py` runs the copies."""

import subprocess

import nbformat
import pytest

from autograd_lab import _cli
from tests.course.support import LESSONS, code_cells, read


def pip_calls(cell, monkeypatch, status=0):
    calls = []

    def run(command, **_):
        calls.append(command[4:])
        return subprocess.CompletedProcess(command, status, "", "No such wheel")

    monkeypatch.setattr(subprocess, "run", run)
    exec(cell.source, {})
    return calls


@pytest.mark.parametrize(
    "address",
    [
        "git+https://example.org/lab.git@v1",
        "https://example.org/autograd_lab-1-py3-none-any.whl?a={b}&c=$d",
        '/content/drive/My Drive/it\'s "ours"\\/autograd_lab-1-py3-none-any.whl',
    ],
)
def test_each_lesson_gains_a_first_cell_that_gives_pip_the_address(address, tmp_path, monkeypatch):
    assert _cli.main([str(tmp_path), f"--colab={address}"]) == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == [path.name for path in LESSONS]
    for lesson in LESSONS:
        copy = read(tmp_path / lesson.name)
        nbformat.validate(copy)
        assert code_cells(copy)[1:] == code_cells(read(lesson))
        assert not any(".ipynb)" in cell.source for cell in copy.cells)
    package, libraries = pip_calls(copy.cells[0], monkeypatch)
    assert package == ["--no-deps", address]
    assert "numpy>=2.0" in libraries and any(x.startswith("anywidget") for x in libraries)
    assert not any(x.startswith(("ipywidgets", "jupyterlab", "torch")) for x in libraries)
    with pytest.raises(RuntimeError, match="No such wheel"):
        pip_calls(copy.cells[0], monkeypatch, status=1)


def test_a_wheel_on_this_machine_is_found_from_any_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lab.whl").touch()
    assert _cli.main(["--colab", "lab.whl"]) == 0
    assert "Colab has to reach" in capsys.readouterr().out
    first = read(tmp_path / "autograd-lab-colab" / "00_tour.ipynb").cells[0]
    assert pip_calls(first, monkeypatch)[0] == ["--no-deps", str(tmp_path / "lab.whl")]


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("autograd-lab", "pip wheel"),
        ("missing.whl", "pip wheel"),
        ("", "pip wheel"),
        ("https://example.org/lab", "write git+https://example.org/lab"),
    ],
)
def test_an_address_that_cannot_work_is_refused(address, words, tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        _cli.main([str(tmp_path), "--colab", address])
    assert words in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
