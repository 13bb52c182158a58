"""Where the lessons are, and how copies of them are written."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from autograd_lab.base.files import replacing

if TYPE_CHECKING:
    from nbformat import NotebookNode

Writer = Callable[[Path], object]

_LINK_INSIDE_THE_COURSE = re.compile(r"\[([^\]\n]+)\]\([\w./]+\.(?:ipynb|md)(?:#[\w-]*)?\)")


def course_source() -> Path:
    """The wheel carries the notebooks inside the package, and a checkout has them beside it."""
    package = Path(__file__).parents[1]
    inside = package / "notebooks"
    folder = inside if inside.is_dir() else package.parent / "notebooks"
    if not any(folder.glob("*.ipynb")):
        raise FileNotFoundError(f"there are no notebooks in {folder}. Install the package again.")
    return folder


def lessons() -> Iterator[tuple[str, NotebookNode]]:
    """Each lesson by name, made to stand alone: its links to the other files become plain text."""
    import nbformat

    for path in sorted(course_source().glob("[0-9][0-9]_*.ipynb")):
        notebook = nbformat.read(path, as_version=4)
        for cell in notebook.cells:
            if cell.cell_type == "markdown":
                cell.source = _LINK_INSIDE_THE_COURSE.sub(r"\1", cell.source)
        yield path.stem, notebook


def write_missing(folder: Path, files: Mapping[Path, Writer]) -> tuple[int, int]:
    """Writes the files that `folder` lacks. Returns how many it wrote, and how many it left."""
    missing = [name for name in files if not os.path.lexists(folder / name)]
    for name in missing:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with replacing(folder / name) as unfinished:  # Half a file would pass for someone's edit.
            files[name](unfinished)
    return len(missing), len(files) - len(missing)
