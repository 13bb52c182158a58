"""`autograd-lab --check`, on an installation with parts that are broken on purpose."""

import os
import re

import pytest

from autograd_lab import _cli
from autograd_lab._cli import check


@pytest.fixture
def report(monkeypatch, tmp_path, capsys):
    def run(parts, **broken):
        for name, source in broken.items():
            (tmp_path / f"{name}.py").write_text(source)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
        monkeypatch.setattr(check, "_PARTS", {name: check._PARTS[name] for name in parts})
        return _cli.main(["--check"]), " ".join(capsys.readouterr().out.split())

    return run


def test_a_missing_or_crashing_extra_gets_advice_and_the_course_still_runs(report):
    parts = "Tapes, and jit on NumPy", "PyTorch models", "Replicas over MPI"
    missing = "raise ModuleNotFoundError(name='torch')"
    status, said = report(parts, torch=missing, mpi4py="import os; os._exit(7)")
    assert "yes Tapes, and jit on NumPy numpy 2." in said
    assert "no PyTorch models torch is not installed. For from_torch" in said
    assert "no Replicas over MPI It crashed, with status 7. Only for several" in said
    assert status == 0 and said.endswith("The course can run here.")


def test_a_broken_part_that_the_course_needs_fails_the_check(report):
    status, said = report(["Saving models"], safetensors="raise OSError('bad ELF header')")
    assert "NO Saving models bad ELF header pip install --upgrade safetensors" in said
    assert status == 1 and said.endswith("The course needs: Saving models.")


@pytest.mark.slow
def test_all_that_the_tests_install_works(report):
    status, said = report(check._PARTS)
    assert status == 0
    for part in "JupyterLab", "jit to machine code", "Replicas on threads", "Replicas over MPI":
        assert f"yes {part}" in said
    assert re.search(r"yes GPU gpu:0 is|no GPU .*(NVIDIA|driver)", said)
