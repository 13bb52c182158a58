"""GradientFlow in JupyterLab and as an offline page."""

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import optimizers, widgets
from tests.browser import charts
from tests.browser.charts import button, kernel_says, shows
from tests.diagnosis.programs import HOSTILE, X, autoencoder, network

pytestmark = pytest.mark.browser

TWO_RUNS = """
    flow = widgets.GradientFlow()
    for dtype in "float32", "float16":
        (loss, weights), optimizer = programs.autoencoder(dtype), optimizers.Adam(1e-2)
        for step in range(24):
            flow.record(loss, X, optimizer=optimizer, run=dtype)
            optimizer.minimize(lambda: loss(X), weights)
    flow
"""


def test_every_control(lab):
    widget = charts.run(lab, TWO_RUNS)
    verdict = widget.get_by_role("status")
    shows(verdict, "In float16")
    charts.assert_suits_themes_and_a_narrow_window(lab, widget)
    button(widget, "float32").click()
    kernel_says(lab, "flow.run", "float32")
    button(widget, "float16").press("Enter")

    step = widget.get_by_role("slider", name="Step")
    step.press("Home")
    step.press("ArrowRight")
    kernel_says(lab, "flow.run, flow.step", "float16 1")
    charts.click_middle(widget.get_by_role("img", name="Loss by step"))
    kernel_says(lab, "flow.step", "11")
    heat = widget.get_by_role("img", name="Gradient size by layer")
    heat.hover(position={"x": 60, "y": 30})
    shows(widget.locator(".al-readout"), "layer0, step 0")
    heat.click(position={"x": 60, "y": 30})
    kernel_says(lab, "flow.step", "0")

    button(widget, "Exponents").click()
    shows(verdict, "Measured in float16 at scale 1")
    shows(verdict, "flushed to 0: " + lab.python("print(f\"{flow.counts()['flushed']:,} \")"))
    scale = widget.get_by_role("slider", name="Loss scale")
    for _ in range(15):
        scale.press("ArrowRight")
    shows(verdict, "Predicted in float16 at scale 2¹⁵")
    shows(verdict, "overflowed: none")
    scale.press("End")
    kernel_says(lab, "flow.scale == 2**32", "True")
    shows(verdict, "overflowed: " + lab.python("print(f\"{flow.counts()['overflowed']:,} \")"))
    widget.get_by_role("combobox", name="Format").select_option("bfloat16")
    shows(verdict, "flushed to 0: none; overflowed: none")
    widget.get_by_role("combobox", name="Gradients of").select_option("weights")
    kernel_says(lab, "flow.format, flow.part", "bfloat16 weights")
    shows(verdict, lab.python("print(f\"Of {flow.counts()['count']:,} gradient\")"))
    button(widget, "Reset").click()
    kernel_says(lab, "flow.scale, flow.format", "None None")
    charts.assert_suits_themes_and_a_narrow_window(lab, widget)

    button(widget, "Updates").click()
    shows(verdict, "last bit of their float32 weight")
    charts.assert_suits_themes_and_a_narrow_window(lab, widget)
    lab.python("flow.view, flow.format = 'exponents', precision.Format(3, 4)")
    shows(verdict, "Predicted in e3m4")
    assert not lab.page.locator(".al-still").is_visible()


def test_the_slider_moves_the_histograms_and_not_the_walls(offline):
    page = offline(widgets.GradientFlow(autoencoder()[0], X[:64], view="exponents"))
    outline, wall = page.locator("path.al-twin").first, page.locator("svg rect").last
    before = outline.bounding_box()["x"], wall.bounding_box()["x"]
    page.get_by_role("slider", name="Loss scale").fill("12")
    assert outline.bounding_box()["x"] > before[0] + 50
    assert wall.bounding_box()["x"] == before[1]


def test_the_slider_says_where_this_step_is_green_and_where_all_were(offline):
    w, flow = al.Variable(1.0, name="w"), widgets.GradientFlow(view="exponents", part="weights")
    for size in 2.0**-4, 2.0**-30:  # float16 keeps what is from 2**-25 up to just under 2**16.
        flow.record(lambda x: w.astype("float16").astype("float32") * x, size)
    page = offline(flow)
    caption, verdict = page.locator(".al-green-scales"), page.get_by_role("status")
    shows(caption, "At step 1, scales from 2⁵ to 2⁴⁵ are green.")
    shows(caption, "At all 2 kept steps of the run, scales from 2⁵ to 2¹⁹ are green.")
    for step, exponent, green in (1, 4, False), (1, 5, True), (0, 19, True), (0, 20, False):
        page.get_by_role("slider", name="Step").fill(str(step))
        page.get_by_role("slider", name="Loss scale").fill(str(exponent))
        shows(caption, f"At step {step},")
        assert ("green" in verdict.get_attribute("style")) == green


def test_names_stay_text(offline):
    flow = widgets.GradientFlow()
    for name in HOSTILE:
        w = al.Variable(1.0, name=name)
        flow.record(lambda w=w: w * np.nan, run=name)
    page = offline(flow)
    for place, name in enumerate(HOSTILE):
        page.get_by_role("group", name="Run").get_by_role("button").nth(place).click()
        assert name in page.get_by_role("status").text_content()
        assert page.locator("svg title").first.text_content() == name
    assert page.locator("img").count() == 0


@pytest.mark.parametrize("factor", [0, np.nan, 1, None])
def test_odd_runs_draw_tidily(offline, factor):
    forward, _ = network([64, *[4] * 60], "float16", np.tanh)
    flow = widgets.GradientFlow()
    for _ in range(3):
        f = (lambda: al.constant(1.0)) if factor is None else lambda: factor * forward(X[:4]).sum()
        flow.record(f, optimizer=optimizers.SGD())
    page = offline(flow, viewport={"width": 600, "height": 900})
    for view in "Sizes", "Exponents", "Updates":
        button(page, view).click()
        shows(page.get_by_role("status"), ".")
        charts.assert_tidy(page.locator(".al-widget"))
