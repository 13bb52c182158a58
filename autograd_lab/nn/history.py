"""`History`: what `fit` returns."""

from __future__ import annotations

import io
import math
from collections.abc import Callable
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from autograd_lab.base.installed import has, require
from autograd_lab.nn.callback import Callback, Logs

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_TRAINING, _VALIDATION = "#0072b2", "#e69f00"  # Readers who are colour-blind can tell them apart.


class History(Callback):
    """The figures of each epoch: `history["loss"]` is a list. In a notebook it shows as a plot."""

    def __init__(self) -> None:
        self.history: dict[str, list[Any]] = {}
        self.epoch: list[int] = []
        self._epochs_of: dict[str, list[int]] = {}  # Validation may pass over some.

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        self.epoch.append(epoch)
        for name, value in logs.items():
            self.history.setdefault(name, []).append(value)
            self._epochs_of.setdefault(name, []).append(epoch)

    def __getitem__(self, name: str) -> list[Any]:
        return self.history[name]

    def figure(self) -> Figure:
        """A matplotlib figure, with a panel for the loss and for each metric."""
        require("matplotlib", "Plotting a History")
        from matplotlib.figure import Figure

        return self._draw(Figure)

    def plot(self) -> None:
        """Shows `figure()` through pyplot."""
        require("matplotlib", "Plotting a History")
        from matplotlib import pyplot

        self._draw(pyplot.figure)
        pyplot.show()

    def _draw(self, new_figure: Callable[..., Figure]) -> Figure:
        curves = [name for name, values in self.history.items() if isinstance(values[0], Real)]
        names = list(dict.fromkeys(name.removeprefix("val_") for name in curves))
        columns = min(max(len(names), 1), 3)
        rows = max(math.ceil(len(names) / columns), 1)
        figure = new_figure(figsize=(0.8 + 3.4 * columns, 2.8 * rows), layout="constrained")
        for place, name in enumerate(names, 1):
            self._draw_panel(figure.add_subplot(rows, columns, place), name)
        return figure

    def _draw_panel(self, axes: Axes, name: str) -> None:
        shown = []
        kinds = (name, "training", _TRAINING, "-"), (f"val_{name}", "validation", _VALIDATION, "--")
        for key, label, colour, style in kinds:
            if key in self.history:
                epochs, values = np.add(self._epochs_of[key], 1), np.array(self.history[key], float)
                marker = "o" if len(values) <= 12 else ""
                axes.plot(epochs, values, style, color=colour, label=label, marker=marker, ms=4)
                shown.append(values)
                for epoch in epochs[~np.isfinite(values)][:1]:  # A curve would just end.
                    axes.axvline(epoch, color=colour, linestyle=":", label=f"{label}: not finite")
        finite = np.concatenate(shown)[np.isfinite(np.concatenate(shown))]
        if finite.size and 0 < 30 * finite.min() < finite.max():
            axes.set_yscale("log")
        axes.set_title(name, parse_math=False)
        axes.set_xlabel("epoch")
        axes.locator_params("x", integer=True, min_n_ticks=1)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        if len(axes.lines) > 1:
            axes.legend(frameon=False)

    def _repr_png_(self) -> tuple[bytes, dict[str, int]] | None:
        if not self.epoch or not has("matplotlib"):
            return None
        figure, file = self.figure(), io.BytesIO()
        figure.savefig(file, format="png", dpi=150)
        return file.getvalue(), {"width": round(90 * figure.get_figwidth())}

    def __repr__(self) -> str:
        count = f"{len(self.epoch)} epoch{'' if len(self.epoch) == 1 else 's'}"
        return f"History({count}: {', '.join(self.history)})" if self.epoch else f"History({count})"
