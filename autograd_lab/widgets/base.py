"""What all the widgets share: their files, their repr, their still and their saving."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, ClassVar

import anywidget
import traitlets
from IPython.core.getipython import get_ipython
from IPython.display import DisplayHandle, display

from autograd_lab.base.installed import has
from autograd_lab.views import export
from autograd_lab.views.charts import stills
from autograd_lab.views.charts.chart import Chart

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Without its kernel a widget is an error message: JupyterLab never falls back to another type.
_HIDE_DEAD_WIDGET = (
    "<style>.jp-OutputArea-child:has(+ .jp-OutputArea-child .al-still)"
    ":has(> .jupyter-widgets):not(:has(.al-widget)) { display: none; }</style>"
)


class LabWidget(anywidget.AnyWidget):
    """A subclass names its files in `static/`, and writes `_summary`, and `_charts` or `figure`.

    Its script exports `render({ model, el })`, and reads what `_show` sent with `dataOf(model)`.
    """

    _script: ClassVar[str]
    _styles: ClassVar[tuple[str, ...]] = ()
    _in_place_of_text: ClassVar[dict[str, str]] = {}

    # One string: ipywidgets would walk a large dict item by item, and refuses inf and NaN.
    _data = traitlets.Unicode("null").tag(sync=True)

    def __init_subclass__(cls, **options: Any) -> None:
        if "_script" in vars(cls):
            cls._esm = export.script(cls._script)
            cls._css = export.stylesheet(*cls._styles)
        super().__init_subclass__(**options)

    def _show(self, data: object) -> None:
        """Sends dicts, lists, numbers, strings and NumPy arrays to the browser."""
        self._data = export.to_json(data)

    def _summary(self) -> str:
        """The key numbers, rounded so that they are the same on every machine."""
        raise NotImplementedError

    def _charts(self) -> list[Chart]:
        raise NotImplementedError

    def figure(self) -> Figure:
        """A still, as a matplotlib figure."""
        return stills.figure_of(self._charts())

    def to_svg(self) -> str:
        """A still, as the text of an SVG file."""
        return export.figure_bytes(self.figure(), "svg").decode()

    def to_html(self) -> str:
        """The live widget as one HTML page, which needs no kernel and no network."""
        return export.offline_page(type(self).__name__, self._esm, self._css, self._plain_state())

    def _plain_state(self) -> dict[str, Any]:
        """The synced traits that this package defines: all that `localModel` needs."""
        inherited = {*anywidget.AnyWidget.class_trait_names(), "_esm", "_css", "_anywidget_id"}
        return {name: getattr(self, name) for name in sorted(set(self.keys) - inherited)}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a still (.svg or .png), or the live widget as one offline page (.html)."""
        export.save_as(
            path,
            {
                ".svg": self.to_svg,
                ".png": lambda: export.figure_bytes(self.figure(), "png"),
                ".html": self.to_html,
            },
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._summary()})"

    def _ipython_display_(self) -> None:
        self._display_live()
        self._display_still()

    def _display_live(self) -> None:
        self._display_as(repr(self))

    def _display_as(self, text: str) -> None:
        """`text` is what a terminal shows in the widget's place, and what nbval checks."""
        # Colab shows a widget only with this metadata.
        bundle, metadata = super()._repr_mimebundle_() or ({}, {})
        display(bundle | {"text/plain": text} | self._in_place_of_text, raw=True, metadata=metadata)

    def _display_still(self) -> DisplayHandle | None:
        """A second output for when the notebook is reopened. CSS hides it under a live widget."""
        if not (hasattr(get_ipython(), "kernel") and has("matplotlib")):
            return None
        return display(self._still(), raw=True, display_id=True)

    def _still(self) -> dict[str, str]:
        return {"text/html": _HIDE_DEAD_WIDGET + export.still_html(self.to_svg(), repr(self))}
