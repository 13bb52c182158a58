"""`autograd-lab --colab ADDRESS`: copies of the lessons whose first cell installs the package."""

import argparse
import importlib.metadata
import re
from functools import partial
from pathlib import Path

from autograd_lab._cli.handouts import lessons, write_missing

DEFAULT_FOLDER = "autograd-lab-colab"
HELP = (
    f"write copies for Colab instead (default FOLDER: {DEFAULT_FOLDER}), which install the package "
    "from this address: a wheel's URL, or git+URL"
)

# Colab has a front end of its own, which is built on ipywidgets 7. The lessons need no pytest.
_LEFT_ALONE = ("jupyterlab", "ipywidgets", "pytest", "nbval")

_FIRST_CELL = """\
# @title Install autograd_lab. Run this first, and again in each new runtime.
import importlib
import subprocess
import sys

ADDRESS = {address!r}
# Its libraries are named one by one, so that Colab keeps its own Jupyter and ipywidgets.
LIBRARIES = [
{libraries}]

for arguments in ["--no-deps", ADDRESS], LIBRARIES:
    pip = [sys.executable, "-m", "pip", "install", *arguments]
    done = subprocess.run(pip, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"pip could not install {{' '.join(arguments)}}\\n{{done.stderr}}")
importlib.invalidate_caches()
print("autograd_lab is installed.")"""


def address(text: str) -> str:
    """What pip is given. A bare name is refused, since on PyPI it could be a stranger's package."""
    text = text.strip()
    if re.match(r"git\+\w+://|(https?|file)://[^?#]+\.(whl|zip|tar\.gz)($|[?#])", text):
        return text
    if re.match(r"https?://", text):
        raise argparse.ArgumentTypeError(
            f"{text} is not a .whl, .zip or .tar.gz file. If it is a repository, write git+{text}"
        )
    if text.endswith(".whl") and (path := Path(text).expanduser()).is_file():
        return str(path.resolve())
    if text.endswith(".whl") and text.startswith("/"):  # A path on Colab, such as one in Drive.
        return text
    raise argparse.ArgumentTypeError(
        f"{text!r} is not the URL or the path of a wheel, or git+URL. "
        "To make a wheel, run `pip wheel --no-deps .` in a clone."
    )


def write(folder: Path, address: str) -> None:
    import nbformat

    libraries = "".join(f"    {name!r},\n" for name in _libraries())
    source = _FIRST_CELL.format(address=address, libraries=libraries)
    files = {}
    for name, notebook in lessons():
        folded = {"cellView": "form"}
        notebook.cells.insert(0, nbformat.v4.new_code_cell(source, id="install", metadata=folded))
        files[Path(f"{name}.ipynb")] = partial(nbformat.write, notebook)
    written, kept = write_missing(folder, files)
    print(f"The copies for Colab are in {folder}. Files: {written} written, {kept} left as is.")
    if kept:
        print("Those that were there may not install from this address. Delete them to renew them.")
    if not re.match(r"(git\+)?https?://", address):
        print(f"Students' Colab has to reach {address}. A public https address is simplest.")


def _libraries() -> list[str]:
    """The package's own requirements, with their markers."""
    listed = importlib.metadata.requires("autograd-lab") or []
    return [line for line in listed if "extra ==" not in line and not line.startswith(_LEFT_ALONE)]
