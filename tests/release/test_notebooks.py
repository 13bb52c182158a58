"""Students' copies of the released notebooks still run. What they print may change."""

import subprocess
from pathlib import Path

import nbformat
import pytest
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient

COMMITS = {"0.1.0": "7af490e801c3e8456476b50421a0d68ea8c1d53a"}


def git(*arguments):
    command = ["git", "-C", Path(__file__).parents[2], *arguments]
    return subprocess.run(command, capture_output=True, check=True, encoding="utf-8").stdout


def released_notebooks():
    for version, commit in COMMITS.items():
        try:
            paths = git("ls-tree", "-r", "--name-only", commit, "notebooks").splitlines()
        except (OSError, subprocess.CalledProcessError):
            skip = pytest.mark.skip(reason=f"This copy has no git history with commit {commit}.")
            yield pytest.param(None, id=version, marks=skip)
            continue
        for path in paths:
            if path.endswith(".ipynb"):
                yield pytest.param(f"{commit}:{path}", id=f"{version}-{Path(path).stem}")


@pytest.mark.slow
@pytest.mark.parametrize("released", list(released_notebooks()))
def test_a_released_notebook_runs_without_error(released, tmp_path):
    notebook = nbformat.reads(git("show", released), as_version=4)
    this_python = AsyncKernelManager(
        kernel_name="python3", kernel_spec_manager=KernelSpecManager(kernel_dirs=[])
    )
    client = NotebookClient(notebook, km=this_python, timeout=900)
    client.execute(cwd=tmp_path, cleanup_kc=True)  # The first error in a cell is raised here.
