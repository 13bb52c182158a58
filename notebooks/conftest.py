"""Lets `pytest --nbval` check this folder with no other flags, wherever it has been copied.

Every printed line and every widget's one-line summary is compared with the stored one. Pictures are
not, because their bytes change with fonts and library versions.
"""

from typing import Any

PICTURES = ("text/html", "image/svg+xml", "image/png")


def pytest_collectstart(collector: Any) -> None:
    if not hasattr(collector, "skip_compare"):  # Only nbval's notebooks have it.
        return
    collector.skip_compare += PICTURES
    options = collector.config.option
    if not options.nbval_kernel_name:
        options.nbval_current_env = True  # The Python that runs pytest has the package.
