"""LossScaleTimeline in JupyterLab and as an offline page."""

import pytest

from autograd_lab import optimizers, widgets
from tests.browser import charts
from tests.browser.charts import button, kernel_says, shows
from tests.diagnosis.test_timeline import million_steps, scaled_sgd, trained

pytestmark = pytest.mark.browser

REPLICAS = """
    strategy = distribute.MirroredStrategy(2)
    with strategy.scope():
        w = al.Variable(1.0, name="w")
        scale = precision.DynamicLossScale(1024, increment_period=50)
        optimizer = optimizers.LossScaleOptimizer(optimizers.SGD(1e-4), scale)

    def loss(x):
        product = w.astype("float16") * x.astype("float16")
        return product.astype("float32").sum()

    timeline = widgets.LossScaleTimeline(optimizer)
    timeline
"""
TRAIN = """
    for step in range(130):
        batch = strategy.split(np.float32([1, 100 if step in (20, 100) else 1]))
        timeline.record(loss, batch)
        strategy.run(lambda x: optimizer.minimize(lambda: loss(x), [w]), (batch,))
"""


def test_every_control(lab):
    widget = charts.run(lab, REPLICAS, TRAIN)
    readout, tape = widget.locator(".al-readout"), widget.locator(".al-tape-slot")
    shows(widget, "2 skipped")
    assert widget.locator("[data-replica]").evaluate_all("l => l.map(e => e.dataset.replica)") == [
        "1",
        "1",
    ]
    charts.assert_suits_themes_and_a_narrow_window(lab, widget)

    charts.click_middle(widget.locator(".al-chart [data-mark=skipped]").first)
    shows(tape, "Step 20, skipped at scale 2¹⁰: replica 1 overflowed")
    shows(tape, "inf begins here")
    shows(tape, 'w.astype("float16") * x.astype("float16")')
    button(tape, "Close the tape").click()
    assert tape.is_hidden()

    for key in "Home", "ArrowRight", "ArrowRight":
        lab.page.keyboard.press(key)
    shows(readout, "Step 70: scale 2⁹")
    shows(readout, "then the scale grew")
    for key in "End", "ArrowLeft", "Enter":
        lab.page.keyboard.press(key)
    shows(tape, "Step 100, skipped")
    lab.page.keyboard.press("Escape")
    assert tape.is_hidden()
    button(widget, "20").click()
    shows(tape, "inf begins here")
    lab.python("timeline.show_tape(100)")
    shows(tape, "Step 100")

    for name, window, skips in ("First steps", "first", 2), ("Whole run", "all", 4):
        button(widget, name).click()
        kernel_says(lab, "timeline.window", window)
        assert widget.locator(".al-chart [data-mark=skipped]").count() == skips
    button(widget, "Last steps").click()
    kernel_says(lab, "timeline.spans[0].first_step", "70")

    # It follows the history even when nobody calls `record`.
    lab.python("scale.update([np.inf])")
    shows(widget, "3 skipped")


def test_a_saved_page_opens_the_last_tapes_without_a_kernel(offline):
    page = offline(trained([1e4] * 5, scaled_sgd())[0])
    button(page, "4").click()
    shows(page.locator(".al-tape"), "inf begins here")
    button(page, "0").click()
    shows(page.locator(".al-tape-slot"), "only the last few")


def test_a_click_on_a_skip_that_is_no_longer_kept_says_why(offline):
    page = offline(trained([1e4] * 20, optimizers.LossScaleOptimizer(optimizers.SGD(), 1024))[0])
    charts.click_middle(page.locator(".al-chart [data-mark=skipped]").first)
    shows(page.locator(".al-readout"), "Its tape was not kept")
    shows(page.locator(".al-readout"), "from step 4 on. To see it, train again")


def test_an_empty_timeline_says_so(offline):
    shows(
        offline(widgets.LossScaleTimeline(scaled_sgd())).get_by_role("status"), "not been updated"
    )


@pytest.mark.slow
def test_a_million_steps_are_a_few_thousand_elements(offline):
    page = offline(widgets.LossScaleTimeline(million_steps()))
    shows(page.locator(".al-widget"), "499 skipped")
    page.locator(".al-chart > svg").wait_for()
    assert page.locator(".al-widget *").count() < 3000
    charts.assert_tidy(page.locator(".al-widget"))
