"""Lets `pytest --nbval` check this folder with no other flags, wherever it has been copied.

Every printed line and every widget's one-line summary is compared with the stored one. Pictures are
not, because their bytes change with fonts and library versions.
"""

from typing import Any

import pytest

PICTURES = ("text/html", "image/svg+xml", "image/png")


def pytest_collectstart(collector: Any) -> None:
    if not hasattr(collector, "skip_compare"):  # Only nbval's notebooks have it.
        return
    collector.skip_compare += PICTURES
    options = collector.config.option
    if not options.nbval_kernel_name:
        options.nbval_current_env = True  # The Python that runs pytest has the package.


def pytest_collection_modifyitems(items: list[Any]) -> None:
    """The lesson on a real model needs PyTorch and a download. Without them it is skipped."""
    from autograd_lab.course import real_model

    cells = [item for item in items if hasattr(item, "cell")]
    notebooks = {x.parent for x in cells if "import real_model" in x.cell.source}
    try:
        if notebooks:
            real_model.require()
    except real_model.Unavailable as reason:
        for item in cells:
            if item.parent in notebooks:
                item.add_marker(pytest.mark.skip(reason=str(reason)))
