"""`RangeMap`: how near each layer comes to the ends of a float format."""

import traitlets

from autograd_lab.analysis.training.fates import as_format
from autograd_lab.base.location import located
from autograd_lab.dtypes import STANDARD_FORMATS, DTypeLike, Format
from autograd_lab.importers.torch_function import refuse_pytorch
from autograd_lab.views.charts.chart import Chart
from autograd_lab.views.charts.folding import depth_shown
from autograd_lab.views.charts.ranges import RangeScene
from autograd_lab.views.report import Report
from autograd_lab.widgets.base import LabWidget
from autograd_lab.widgets.controls import FormatAndDepth


class RangeMap(LabWidget, FormatAndDepth):
    """Shows the `ranges` of a report from `diagnose` between the walls of a float format.

    `format` is a float dtype, its name or a `precision.Format`. With None, each layer stands
    between the walls of the dtype that it ran in. `depth` folds the layers by that many parts of
    their dotted names, and None folds only a long list. Both can be set, and follow the controls.
    """

    _script = "range_map.js"
    _styles = ("charts.css",)

    def __init__(
        self, report: Report, format: DTypeLike | None = None, depth: int | None = None
    ) -> None:
        refuse_pytorch(report)
        if not isinstance(report, Report):
            raise located(
                TypeError,
                f"RangeMap shows a report, but got {type(report).__name__}. Write "
                "RangeMap(al.diagnose(f, *args)).",
            )
        super().__init__()
        self._scene = RangeScene(report)
        self._show(self._scene.live(None))
        self.format, self.depth = format, depth

    @traitlets.observe("format")
    def _offer_own_format(self, _change: object) -> None:
        if self.format not in (None, *STANDARD_FORMATS):
            self._show(self._scene.live(self._format))

    @property
    def _format(self) -> Format | None:
        return None if self.format is None else as_format(self.format)

    def _summary(self) -> str:
        return self._scene.summary(self._format)

    def _charts(self) -> list[Chart]:
        return [self._scene.chart(self._format, depth_shown(self._scene.layers, self.depth))]
