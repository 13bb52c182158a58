"""RangeMap in JupyterLab and as an offline page."""

import pytest

import autograd_lab as al
from autograd_lab import nn, optimizers, widgets
from tests.browser import charts
from tests.browser.charts import kernel_says, shows
from tests.diagnosis import models
from tests.diagnosis.programs import HOSTILE, X, Y

pytestmark = pytest.mark.browser


def test_every_control(lab):
    cell = "ranges = widgets.RangeMap(al.diagnose(models.nested(50, 2**12), X[:8], Y[:8])); ranges"
    widget = charts.run(lab, cell)
    verdict, picture = widget.get_by_role("status"), widget.get_by_role("img", name="102 rows")
    shows(verdict, "The least headroom in float16")
    shows(picture, "block_49.*")
    charts.assert_suits_themes_and_a_narrow_window(lab, widget)

    widget.get_by_role("combobox", name="Format").select_option("float8_e4m3fn")
    shows(verdict, "would outgrow float8_e4m3fn")
    widget.get_by_role("combobox", name="Layers").select_option(label="all 102")
    shows(picture, "block_49.down")
    kernel_says(lab, "ranges.format, ranges.depth", "float8_e4m3fn 2")
    charts.assert_tidy(widget)

    lab.python("ranges.format = precision.Format(6, 5)")
    shows(verdict, "e6m5 is only a forecast")
    widget.get_by_role("combobox", name="Format").select_option(label="as it ran")
    kernel_says(lab, "ranges.format", "None")


def test_a_name_stays_text_and_a_flat_model_has_nothing_to_fold(offline):
    model = models.compiled(
        lambda: [nn.Dense(10, name=HOSTILE[0])], "mixed_float16", optimizers.SGD()
    )
    page = offline(widgets.RangeMap(al.diagnose(model, X[:4], Y[:4])))
    shows(page.get_by_role("status"), HOSTILE[0])
    assert page.get_by_role("combobox", name="Layers").is_hidden()
