"""Shared scales: what `FloatExplorer` shows of a block, and the timeline of delayed scaling."""

import math

import numpy as np
import traitlets

from autograd_lab.base.location import located
from autograd_lab.dtypes import as_dtype
from autograd_lab.engine import Operand, as_tensor
from autograd_lab.nn import Layer
from autograd_lab.precision import BlockFormat
from autograd_lab.precision.delayed import SUFFIX
from autograd_lab.views.charts.blocks import ScaledBlock
from autograd_lab.views.charts.chart import Chart
from autograd_lab.views.charts.delayed import delayed_chart, maxima_and_limits
from autograd_lab.widgets.base import LabWidget


class ChartPicker(LabWidget):
    """One of several finished charts, chosen with a slider or from a list."""

    _script = "chart_picker.js"
    _styles = ("charts.css",)

    _chosen = traitlets.Int(0).tag(sync=True)

    def __init__(self, title: str, label: str, charts: dict[str, Chart], *, slides: bool) -> None:
        super().__init__()
        self._title, self._label, self._options = title, label, list(charts.items())
        self._show({"title": title, "label": label, "options": self._options, "slides": slides})

    def _summary(self) -> str:
        return self._options[self._chosen][1]["verdict"][1]

    def _charts(self) -> list[Chart]:
        name, chart = self._options[self._chosen]
        return [chart | {"title": f"{self._title}. {self._label}: {name}"}]


class BlockExplorer(ChartPicker):
    """What `FloatExplorer` gives for a block format. It is read-only: make one for each block."""

    def __init__(self, values: Operand, format: BlockFormat) -> None:
        given = np.asarray(as_tensor(values, "float32"))
        if given.ndim != 1 or not 2 <= len(given) <= format.block_size:
            raise located(
                ValueError,
                f"One block is a vector of 2 to {format.block_size} values, but got shape "
                f"{given.shape}. Take a slice, such as `x[0, :{format.block_size}]`.",
            )
        if not np.isfinite(given).all() or as_dtype(format.element).itemsize > 1:
            raise located(
                ValueError, "A block is drawn for finite values, and elements of 8 bits or fewer."
            )
        self._block = ScaledBlock(given, format)
        # Far enough to leave the other values nothing, and short of float32's end.
        sizes = self._block.elements[self._block.elements > 0]
        most = min(math.log2(sizes[-1] / sizes[0]) + 2, 126 - math.log2(abs(given).max() or 1))
        factors = [2**k for k in range(max(math.ceil(most), 0) + 1)]
        charts = {f"× {n:,}": self._block.with_outlier(float(n)).chart() for n in factors}
        super().__init__(f"A block of {format.element}", "Largest value", charts, slides=True)

    @property
    def value(self) -> np.ndarray:
        """The values that were given, in float32."""
        return self._block.values.copy()

    @property
    def format(self) -> BlockFormat:
        return self._block.format

    @property
    def stored(self) -> np.ndarray:
        """The values as they were given, rounded to the format."""
        return self._block.stored

    @property
    def scale(self) -> float:
        """The scale that they share."""
        return self._block.scale


class DelayedScaleTimeline(ChartPicker):
    """What `LossScaleTimeline` gives for delayed scales: their histories as they are now."""

    def __init__(self, model: Layer) -> None:
        weights = model.named_weights()
        histories = {
            name.removesuffix(SUFFIX): x for name, x in weights.items() if name.endswith(SUFFIX)
        }
        if not histories:
            raise located(
                ValueError,
                f"{model!r} has no delayed scales yet: they start with its first matrix product. "
                "Train it first, and then make the timeline.",
            )
        charts = {name: delayed_chart(history.numpy()) for name, history in histories.items()}
        super().__init__("Delayed scaling", "Tensor", charts, slides=False)
        runs = [maxima_and_limits(history.numpy()) for history in histories.values()]
        worst_clips = [(maxima / limits).max(initial=0) for maxima, limits in runs]
        self._chosen = int(np.argmax(worst_clips))
