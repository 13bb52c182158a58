"""`fit` in a real kernel."""

import shutil
import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient

from autograd_lab._cli import course_source

CELL = """
from autograd_lab import nn, optimizers
model = nn.Sequential([nn.Dense(1, kernel_initializer="ones")])
model.compile(optimizers.SGD(0.1), "mse")
model.evaluate([1, 2], [3, 6])
model.fit([1, 2], [3, 6], epochs=3)
"""


@pytest.mark.slow
def test_the_bar_and_the_plot_show_and_pass_nbval(tmp_path):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(CELL)])
    NotebookClient(notebook, timeout=120, kernel_name="python3").execute()
    bar, plot = (output["data"] for output in notebook.cells[0].outputs)
    widgets = notebook.metadata.widgets["application/vnd.jupyter.widget-state+json"]["state"]
    assert "FloatProgressModel" in {widget["model_name"] for widget in widgets.values()}
    assert bar["text/html"].startswith("Epoch 3/3 took")  # The bar's last line takes its place.
    assert (plot["text/plain"], "image/png" in plot) == ("History(3 epochs: loss)", True)
    nbformat.write(notebook, tmp_path / "fit.ipynb")
    shutil.copy(course_source() / "conftest.py", tmp_path)  # That line is HTML, and has a time.
    command = [sys.executable, "-m", "pytest", "-q", "--nbval", "fit.ipynb"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
