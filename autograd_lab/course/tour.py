"""The picture of notebook 00: what each autoencoder has learnt to draw."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from autograd_lab.course.picture import Picture
from autograd_lab.views.charts import stills

_SHOWN = 12


def show_digits(originals: Any, redrawn: Mapping[str, Any]) -> Picture:
    """The first few `originals`, over a row for each run's copies and their mean squared error."""
    originals = np.asarray(originals)
    rows = {name: np.asarray(copies, np.float32) for name, copies in redrawn.items()}
    errors = {name: np.mean((copies - originals) ** 2) for name, copies in rows.items()}
    labels = ["test digits", *[f"{name}\nerror {error:.3f}" for name, error in errors.items()]]
    figure = stills.new_figure(0.62 * len(labels) + 0.1)
    panels = figure.subplots(len(labels), squeeze=False)[:, 0]
    for axes, label, images in zip(panels, labels, [originals, *rows.values()], strict=True):
        spaced = np.pad(images[:_SHOWN].reshape(-1, 8, 8), [(0, 0), (0, 0), (0, 1)])
        axes.imshow(np.hstack(list(spaced)), cmap="gray_r", vmin=0, vmax=1)
        axes.text(-2, 3.5, label, ha="right", va="center", **stills.TEXT | {"fontsize": 9.5})
        axes.set_axis_off()
    summary = ", ".join(f"{error:.2f} in {name}" for name, error in errors.items())
    return Picture(figure, f"Test digits and their copies, with a mean squared error of {summary}.")
