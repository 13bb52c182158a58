"""Only lesson 17 is skipped where its model is not to be had."""

from autograd_lab.course import real_model
from tests.course.support import LESSONS, code_cells, read


def test_without_pytorch_only_the_real_models_lesson_cannot_run(monkeypatch):
    monkeypatch.setattr(real_model, "has", lambda name: name != "torch")
    reasons = {
        path.stem: reason
        for path in LESSONS
        for cell in code_cells(read(path))
        if (reason := real_model.why_not_here(cell.source))
    }
    assert reasons == {"17_real_model": "This lesson needs torch: %pip install torch"}
