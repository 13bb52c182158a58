"""What this Python has. In Pyodide, the Python of web pages, much is missing."""

import importlib.util
import sys

from autograd_lab.base.location import located

IN_PYODIDE = sys.platform == "emscripten"
HAS_THREADS = not IN_PYODIDE


def has(library: str) -> bool:
    return importlib.util.find_spec(library) is not None


def require(library: str, feature: str) -> None:
    if not has(library):
        command = f'await micropip.install("{library}")' if IN_PYODIDE else f"pip install {library}"
        message = f"{feature} needs {library}. Run `{command}`."
        error = located(ModuleNotFoundError, message)
        error.name = library
        raise error
