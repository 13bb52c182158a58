"""Test accuracies as bars. The picture has the exact figures, and its sentence only bounds."""

from collections.abc import Mapping

from autograd_lab.course.picture import Picture, new_plot
from autograd_lab.views import palette
from autograd_lab.views.charts import stills

GUESSING = 0.1  # There are ten digits.
POOR = 0.35


def bound(accuracy: float, good: float) -> str:
    """Rounding differs between processors, and training turns that into a point or two."""
    if accuracy > good:
        return f"over {good:.0%}"
    return f"under {min(POOR, good):.0%}" if accuracy < POOR else f"under {good:.0%}"


def show_accuracies(accuracies: Mapping[str, float], good: float = 0.85) -> Picture:
    """One bar for each run, blue if it is above `good`."""
    title = "Accuracy on digits that the network has not seen"
    figure, axes = new_plot(0.95 + 0.3 * len(accuracies), title)
    rows, values = range(len(accuracies)), list(map(float, accuracies.values()))
    colours = [palette.BLUE if value > good else palette.ORANGE for value in values]
    bars = axes.barh(rows, values, 0.65, color=colours)
    labels = axes.bar_label(bars, [f"{value:.1%}" for value in values], padding=4, **stills.TEXT)
    for label in labels:
        label.set_bbox({"facecolor": palette.PAPER, "edgecolor": "none", "pad": 1})
    axes.axvline(GUESSING, color=palette.MUTED, linestyle=":", linewidth=1, zorder=0)
    axes.set_xticks([GUESSING, 0.5, 1], ["10%: guessing", "50%", "100%"])
    axes.set_yticks(rows, list(map(str, accuracies)), **stills.TEXT)
    axes.set(xlim=(0, 1.08), ylim=(len(rows) - 0.45, -0.55))
    said = [f"{name} {bound(value, good)}" for name, value in accuracies.items()]
    return Picture(figure, f"Test accuracy: {'; '.join(said)}.")
