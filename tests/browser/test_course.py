"""Every notebook in real JupyterLab, within what a free Binder machine offers."""

import json
import sys

import nbformat
import pytest

from autograd_lab.course.own import scalars
from tests.course.support import FOLDER, LESSONS, SPECS, code_cells, needs_a_real_model, read

pytestmark = pytest.mark.browser

ON_ONE_CORE = """
import os
for thread in os.listdir("/proc/self/task"):
    os.sched_setaffinity(int(thread), {min(os.sched_getaffinity(0))})
"""

# Processor time is what one quiet core would take, however busy the test's machine is.
SPENT = """
import os, pathlib, re, time
def peak(pid):
    status = pathlib.Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(re.search(r"VmHWM:\\s+(\\d+)", status)[1])
print([time.process_time(), peak(os.getpid()) + peak(os.getppid())])
"""


def assert_everything_is_drawn(lab):
    text = lab.page.locator(".jp-Notebook").inner_text()
    for failure in "model not found", "Error displaying widget", "Failed to load", "Loading widget":
        assert failure not in text
    assert not lab.page.locator(".jp-Notebook mjx-merror").count()
    widths = lab.page.locator(".jp-OutputArea img").evaluate_all(
        "(images) => Promise.all(images.map((i) => i.decode().then(() => i.naturalWidth)))"
    )
    assert all(widths)
    return len(widths)


@pytest.mark.slow
@pytest.mark.skipif(
    sys.platform != "linux", reason="It pins and measures the kernel through /proc."
)
@pytest.mark.parametrize("path", LESSONS + SPECS, ids=lambda path: path.stem)
def test_run_all_takes_one_core_one_gigabyte_and_one_minute(lab, path, record_property):
    allowance = 3 if needs_a_real_model(path) else 1
    lab.open(path)
    assert assert_everything_is_drawn(lab) or path in SPECS  # The stored stills.
    lab.python(ON_ONE_CORE)
    lab.command("notebook:run-all-cells")
    errors = [out for out in lab.outputs() if out["output_type"] == "error"]
    assert not errors, "\n".join(errors[0]["traceback"])
    lab.page.get_by_text("Loading widget...").first.wait_for(state="detached")
    lab.settle()
    assert_everything_is_drawn(lab)

    seconds, kernel_and_server = json.loads(lab.python(SPENT))
    record_property("seconds", round(seconds, 1))
    record_property("megabytes", round(kernel_and_server / 1e6))
    assert seconds < 60 * allowance
    assert kernel_and_server < 1e9 * allowance


@pytest.mark.slow
def test_the_solution_stays_folded_until_it_is_asked_for(lab):
    lab.open(FOLDER / "02_tape.ipynb")
    solution = lab.page.get_by_text("The loss never used this op")
    assert solution.count() == 1 and not solution.is_visible()
    lab.page.locator("summary", has_text="Solution").click()
    assert solution.is_visible()


@pytest.mark.slow
def test_the_live_graph_shows_what_a_wrong_backward_did(lab, tmp_path):
    notebook = read(FOLDER / "20_own_tape.ipynb")
    cells = code_cells(notebook)
    (answer,) = [cell for cell in cells if cell.source.startswith("def backward")]
    answer.source = scalars.backward.solution.replace("gradients[x] + part", "part")
    notebook.cells = cells[: cells.index(answer) + 3]  # Up to its check and its picture.
    nbformat.write(notebook, tmp_path / "wrong.ipynb")
    lab.run(tmp_path / "wrong.ipynb")
    assert (
        "Beware: the check fails for your backward"
        in lab.cell(len(notebook.cells) - 1).inner_text()
    )
    assert "∂L/∂x = 45" in " ".join(lab.widget(1).inner_text().split())
