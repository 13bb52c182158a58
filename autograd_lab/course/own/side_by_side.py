"""A part of the student's framework beside the lab's code for the same job, both read live."""

import ast
import dataclasses
import html
from pathlib import Path
from typing import Any

from autograd_lab.base.location import PACKAGE_DIR
from autograd_lab.course.own.cells import names_bound_by, text_of
from autograd_lab.course.own.definitions import is_blank, is_reference, source_of
from autograd_lab.course.own.parts import REFERENCE_PATH, Namespace, defined


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison:
    """Two panes, each a heading and its source. In a narrow window one lies above the other."""

    panes: tuple[tuple[str, str], ...]

    def __repr__(self) -> str:
        return " | ".join(heading for heading, _ in self.panes)

    def _repr_html_(self) -> str:
        # It comes with IPython.
        from pygments import formatters, highlight, lexers  # type: ignore[import-untyped]

        colours = formatters.HtmlFormatter(nowrap=True)
        panes = [
            '<div style="flex: 1 1 670px; min-width: 0; border-top: 2px solid #8888">'
            f'<p style="margin: 4px 0"><b>{html.escape(heading)}</b></p><div class="highlight">'
            '<pre style="font-size: 11px; line-height: 1.4; margin: 0; padding: 4px; '
            'white-space: pre; overflow-x: auto">'
            f"{highlight(source, lexers.PythonLexer(), colours)}</pre></div></div>"
            for heading, source in self.panes
        ]
        return f'<div style="display: flex; flex-wrap: wrap; gap: 12px">{"".join(panes)}</div>'


def side_by_side(namespace: Namespace, name: str, file: str, *ours: str) -> Comparison:
    """The student's definition of `name`, and those such as "Tape.record" in a file of the lab."""
    answer = defined(name, namespace)
    if is_blank(answer) or is_reference(answer):
        whose, theirs = "The reference's", _definition(REFERENCE_PATH.read_text("utf-8"), name)
    else:
        whose, theirs = "Your", source_of(answer)
    text = Path(PACKAGE_DIR, file).read_text("utf-8")
    source = "\n\n\n".join(_definition(text, dotted) for dotted in ours)
    return Comparison(((f"{whose} {name}", theirs), (f"The lab's {file}", source)))


def _definition(text: str, dotted: str) -> str:
    node: Any = ast.parse(text)
    for name in dotted.split("."):
        node = {bound: x for x in node.body for bound in names_bound_by(x)}[name]
    return text_of(node, text.splitlines(keepends=True))
