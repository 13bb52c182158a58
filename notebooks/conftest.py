"""Lets `pytest --nbval` check this folder with no other flags, wherever it has been copied.

Every printed line and every widget's one-line summary is compared with the stored one. Pictures are
not, because their bytes change with fonts and library versions.
"""

from pathlib import Path
from typing import Any

import pytest

from autograd_lab.course import real_model

PICTURES = ("text/html", "image/svg+xml", "image/png")


def pytest_collectstart(collector: Any) -> None:
    if not hasattr(collector, "skip_compare"):  # Only nbval's notebooks have it.
        return
    collector.skip_compare += PICTURES
    options = collector.config.option
    if not options.nbval_kernel_name:
        options.nbval_current_env = True  # The Python that runs pytest has the package.


def pytest_collection_modifyitems(items: list[Any]) -> None:
    cells = [item for item in items if hasattr(item, "cell")]
    reasons = {x.parent: reason for x in cells if (reason := _why_not_here(x.cell.source, x.path))}
    for item in cells:
        if item.parent in reasons:
            item.add_marker(pytest.mark.skip(reason=reasons[item.parent]))


def _why_not_here(source: str, notebook: Path) -> str:
    """Why a notebook with this cell cannot print what it has stored, if it cannot."""
    if "lesson.start(" in source and notebook.with_name("my_framework.py").exists():
        return "This lesson would run your my_framework.py, and so print your results."
    return real_model.why_not_here(source)
