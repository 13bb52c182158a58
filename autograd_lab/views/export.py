"""Pictures away from the kernel: matplotlib stills, and a widget as one offline HTML file."""

from __future__ import annotations

import base64
import functools
import html
import io
import json
import math
import os
import posixpath
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from autograd_lab.base.location import located

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STATIC = Path(__file__).parent.parent / "widgets" / "static"

_IMPORT = re.compile(r'^import\s+(\{[^}]*\})\s+from\s+"(\.[\w./-]+)";', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:async )?function|const|class) (\w+)", re.MULTILINE)


@functools.cache
def script(entry: str) -> str:
    """The ES module `entry` and those that it imports, as the one module that anywidget wants.

    It understands `import { a, b as c } from "./x.js";`, `export function`, `const` and `class`.
    """
    modules: dict[str, str] = {}

    def include(name: str) -> str:
        if name not in modules:
            text = (STATIC / name).read_text(encoding="utf-8")

            def imported(found: re.Match[str]) -> str:
                path = posixpath.normpath(posixpath.join(posixpath.dirname(name), found[2]))
                return f"const {found[1].replace(' as ', ': ')} = {include(path)};"

            text = _IMPORT.sub(imported, text)
            exported = ", ".join(found[2] for found in _EXPORT.finditer(text))
            body = _EXPORT.sub(r"\1 \2", text)
            modules[name] = (
                f'modules["{name}"] = (() => {{\n{body}\nreturn {{ {exported} }};\n}})();'
            )
        return f'modules["{name}"]'

    widget = f"const widget = {{ render: {include(entry)}.render }};"
    return "\n".join(["const modules = {};", *modules.values(), widget, "export default widget;"])


@functools.cache
def stylesheet(*names: str) -> str:
    return "\n".join((STATIC / name).read_text(encoding="utf-8") for name in ("theme.css", *names))


def to_json(data: Any) -> str:
    """JSON has no inf or NaN, so they travel as "Infinity", "-Infinity" and "NaN"."""
    options: dict[str, Any] = {"separators": (",", ":"), "allow_nan": False, "default": _plain}
    try:
        return json.dumps(data, check_circular=False, **options)
    except ValueError:
        return json.dumps(_plain(data), **options)


def _plain(data: Any) -> Any:
    if isinstance(data, np.ndarray | np.generic):
        data = data.tolist()
    if isinstance(data, dict):
        return {key: _plain(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_plain(item) for item in data]
    if isinstance(data, float) and not math.isfinite(data):
        return json.dumps(data)
    if data is None or isinstance(data, str | int | float):
        return data
    raise TypeError(f"A {type(data).__name__} cannot be sent to the browser.")


def offline_page(title: str, module: str, css: str, traits: Mapping[str, Any]) -> str:
    """A page that runs a widget's `module` on a copy of its `traits`, with no kernel or network."""
    parts = {
        "title": html.escape(title),
        "css": css,
        "traits": to_json(traits).replace("<", "\\u003c"),  # Or a name could close the <script>.
        "module": module,
    }
    template = (STATIC / "page.html").read_text(encoding="utf-8")
    return re.sub(r"\{\{(\w+)\}\}", lambda found: parts[found[1]], template)


def figure_bytes(figure: Figure, kind: str) -> bytes:
    """A matplotlib figure as "svg" or "png". The same figure always gives the same bytes."""
    import matplotlib

    buffer = io.BytesIO()
    metadata = {"Date": None, "Creator": None} if kind == "svg" else {"Software": None}
    with matplotlib.rc_context({"svg.hashsalt": "autograd_lab", "svg.fonttype": "none"}):
        figure.savefig(buffer, format=kind, dpi=144, metadata=metadata)
    return buffer.getvalue()


def still_html(svg: str, description: str) -> str:
    """An <img>, which is the one way to show SVG in trusted and untrusted notebooks alike."""
    source = "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()
    return f'<img class="al-still" alt="{html.escape(description)}" src="{source}">'


def save_as(path: str | os.PathLike[str], makers: Mapping[str, Callable[[], str | bytes]]) -> None:
    """Writes what the maker for the path's suffix returns."""
    path = Path(path).expanduser()
    make = makers.get(path.suffix.lower())
    if make is None:
        raise located(
            ValueError,
            f"Cannot tell the format of {path.name!r}. End the name with {', '.join(makers)}.",
        )
    content = make()  # Before the file is opened, so that a failure leaves an old one whole.
    path.write_bytes(content.encode() if isinstance(content, str) else content)
