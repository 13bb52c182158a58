"""Runs notebooks afresh and stores their outputs, ready to commit or to hand to a class.

python -m autograd_lab.course.refresh notebooks/           # Every notebook in a folder.
python -m autograd_lab.course.refresh notebooks/00_tour.ipynb
"""

import argparse
import itertools
import re
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, DeadKernelError
from nbformat import NotebookNode

from autograd_lab.base.files import replacing

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
MAX_BYTES = 1_000_000

METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}

_ERASED = re.compile(r"[^\n]*\r +\r")  # A line of progress, which ends by blanking itself.
_LOCAL_PATH = re.compile(r"ipykernel_\d+|site-packages|(?<![\w/.])/(?:home|Users|tmp)/|\b[A-Z]:\\")


def run(notebook: NotebookNode, folder: Path) -> None:
    """Runs every cell in a new kernel of this Python, whatever kernels the user has installed."""
    specs = KernelSpecManager(kernel_dirs=[])
    manager = AsyncKernelManager(kernel_name="python3", kernel_spec_manager=specs)
    client = NotebookClient(
        notebook,
        km=manager,
        resources={"metadata": {"path": str(folder)}},
        record_timing=False,
        store_widget_state=False,
        extra_arguments=["--IPKernelApp.log_level=ERROR"],
    )
    client.execute(cleanup_kc=True)


def clean(notebook: NotebookNode) -> None:
    """Leaves what shows with no kernel, and is the same on every machine."""
    notebook.metadata = nbformat.from_dict(METADATA)
    for cell in notebook.cells:
        cell.metadata = nbformat.from_dict({k: v for k, v in cell.metadata.items() if k == "tags"})
        if cell.cell_type != "code":
            continue
        cell.outputs = _with_streams_joined(cell.outputs)
        for output in cell.outputs:
            if output.output_type == "error":
                output.traceback = [f"{output.ename}: {output.evalue}"]
            # A view with no kernel behind it reads "model not found". Its still is the next output.
            output.get("data", {}).pop(WIDGET_VIEW, None)


def _with_streams_joined(outputs: list[NotebookNode]) -> list[NotebookNode]:
    """The kernel cuts printed text into pieces by the clock, which would make diffs noisy."""
    joined = []
    for stream, group in itertools.groupby(outputs, key=lambda output: output.get("name")):
        if stream is None:
            joined += list(group)
        else:
            text = "".join(piece.text for piece in group)
            if not _ERASED.fullmatch(text):
                joined.append(nbformat.v4.new_output("stream", name=stream, text=text))
    return joined


def faults(notebook: NotebookNode) -> Iterator[str]:
    """What should keep a cleaned notebook from being stored."""
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            text = output.get("text") or output.get("evalue") or ""
            text += output.get("data", {}).get("text/plain", "")
            if found := _LOCAL_PATH.search(text):
                yield f"cell [{cell.execution_count}] prints a path of this machine: {found[0]}"
    if (size := len(nbformat.writes(notebook).encode())) > MAX_BYTES:
        yield f"it takes {size:,} bytes, and the limit is {MAX_BYTES:,}: draw fewer stills"


def refresh(path: Path) -> list[str]:
    """Rewrites the notebook and returns no faults, or returns them and leaves the file alone."""
    try:
        notebook = nbformat.read(path, as_version=4)
    except (OSError, ValueError, AttributeError, nbformat.ValidationError) as error:
        return [f"cannot read it as a notebook: {error}"]
    try:
        run(notebook, path.parent)
    except (CellExecutionError, DeadKernelError) as error:
        return [re.sub(r"\x1b\[[\d;]*m", "", str(error))]
    clean(notebook)
    if found := list(faults(notebook)):
        return found
    with replacing(path) as unfinished:
        nbformat.write(notebook, unfinished)
    return []


def notebooks_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(p for p in path.rglob("*.ipynb") if p.parent.name != ".ipynb_checkpoints")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m autograd_lab.course.refresh", description=__doc__.splitlines()[0]
    )
    parser.add_argument("paths", metavar="PATH", nargs="+", type=Path, help="a notebook or folder")
    paths = [found for path in parser.parse_args(arguments).paths for found in notebooks_in(path)]
    if not paths:
        parser.error("there are no notebooks there")
    status = 0
    for path in paths:
        start = time.perf_counter()
        if found := refresh(path):
            print(f"{path} is unchanged, because", *found, sep="\n", file=sys.stderr)
            status = 1
        else:
            print(f"{path}: {time.perf_counter() - start:.0f} s, {path.stat().st_size // 1000} kB")
    return status


if __name__ == "__main__":
    sys.exit(main())
