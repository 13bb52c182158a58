"""The notebooks with their pictures alive. A stored one has only stills, so it is run again."""

import functools
import hashlib
import html
import re
from collections.abc import Collection
from pathlib import Path

import nbformat
from nbclient.exceptions import CellExecutionError, DeadKernelError
from nbformat import NotebookNode

import autograd_lab
from autograd_lab.base.files import replacing
from autograd_lab.course import real_model, refresh

PAGE = "application/x-autograd-lab-page"

# A live widget renews its still when training ends, so the page is as late as the still.
_SEND_PAGES_WITH_STILLS = f"""
def _send_pages():
    from autograd_lab.widgets.base import LabWidget

    still = LabWidget._still
    LabWidget._still = lambda widget: still(widget) | {{{PAGE!r}: widget.to_html()}}

_send_pages()
"""


def lesson(path: Path, cache: Path, only: Collection[str] | None) -> NotebookNode:
    """The notebook, run if it has widgets, and if its name starts with one of `only`."""
    stored = nbformat.read(path, as_version=4)
    is_chosen = only is None or path.name.startswith(tuple(only))
    if not (is_chosen and any(map(_is_still, _outputs(stored)))):
        return stored
    code_cells = [cell for cell in stored.cells if cell.cell_type == "code"]
    code = [cell.source for cell in code_cells]
    key = hashlib.sha256(repr([_SEND_PAGES_WITH_STILLS, _package_digest(), code]).encode())
    cached = cache / f"{path.stem}.{key.hexdigest()[:16]}.ipynb"
    if not cached.exists():
        if reason := real_model.why_not_here("\n".join(code)):
            print(f"{path.name} keeps its stills. {reason}", flush=True)
            return stored
        _run(code_cells, path, cached)
    for cell, ran in zip(code_cells, nbformat.read(cached, as_version=4).cells, strict=True):
        cell.outputs = ran.outputs
    return stored


def _run(cells: list[NotebookNode], path: Path, cached: Path) -> None:
    print(f"Running {path.name}", flush=True)
    notebook = nbformat.v4.new_notebook()
    notebook.cells = [nbformat.v4.new_code_cell(_SEND_PAGES_WITH_STILLS), *cells]
    try:
        refresh.run(notebook, path.parent)
    except (CellExecutionError, DeadKernelError) as error:
        raise SystemExit(f"{error}\n{path} fails, so the site cannot show it.") from None
    del notebook.cells[0]
    refresh.clean(notebook)
    cached.parent.mkdir(parents=True, exist_ok=True)
    for outdated in cached.parent.glob(f"{path.stem}.*.ipynb"):
        outdated.unlink()
    with replacing(cached) as unfinished:
        nbformat.write(notebook, unfinished)


@functools.cache
def _package_digest() -> str:
    files = sorted(Path(autograd_lab.__file__).parent.rglob("*"))
    contents = [x.read_bytes() for x in files if x.is_file() and x.suffix != ".pyc"]
    return hashlib.sha256(b"\0".join(contents)).hexdigest()


def take_pictures(notebook: NotebookNode, name: str) -> dict[str, str]:
    """Puts a frame in place of each live picture, and returns the frames' pages by file name."""
    pages: dict[str, str] = {}
    for cell in notebook.cells:
        outputs: list[NotebookNode] = []
        for output in cell.get("outputs", []):
            if _is_still(output) and outputs and _stands_for_a_widget(outputs[-1]):
                outputs.pop()
            if PAGE in output.get("data", {}):
                file = f"{name}.picture-{len(pages) + 1}.html"
                pages[file] = output.data[PAGE]
                title = re.findall(r'alt="([^"]*)"', output.data["text/html"])[0]
                frame = f'class="picture" loading="lazy" title="{title}" src="{html.escape(file)}"'
                output.data = {"text/html": f"<iframe {frame}></iframe>"}
            outputs.append(output)
        if outputs:
            cell.outputs = outputs
    return pages


def _outputs(notebook: NotebookNode) -> list[NotebookNode]:
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def _is_still(output: NotebookNode) -> bool:
    return '<img class="al-still"' in output.get("data", {}).get("text/html", "")


def _stands_for_a_widget(output: NotebookNode) -> bool:
    """Before its still, a widget leaves its one-line summary, which Jupyter never shows live."""
    data = output.get("data", {})
    return "text/plain" in data and data.get("text/html", "<span></span>") == "<span></span>"
