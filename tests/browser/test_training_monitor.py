"""TrainingMonitor and the report of `diagnose`, in JupyterLab."""

import re
import textwrap

import pytest

from autograd_lab import precision, widgets
from tests.browser import charts
from tests.browser.charts import button, kernel_says, shows
from tests.diagnosis import models
from tests.diagnosis.programs import HOSTILE, X, Y

pytestmark = pytest.mark.browser

FIT = """
    import pathlib, time

    def wait_for_the_test(epoch, logs):
        time.sleep(0.01)
        model.stop_training = pathlib.Path("enough").exists()

    pathlib.Path("enough").unlink(missing_ok=True)
    model = models.classifier(loss_scale=precision.DynamicLossScale(2**22))
    monitor = widgets.TrainingMonitor()
    history = model.fit(X, Y, epochs=5000, callbacks=[monitor, wait_for_the_test], verbose=0)
"""


def test_it_fills_while_fit_runs_and_leaves_a_still(lab):
    lab.open([charts.SETUP, textwrap.dedent(FIT)])
    lab.page.evaluate("() => { jupyterapp.commands.execute('notebook:run-all-cells') }")
    try:
        lab.page.locator(".al-monitor").wait_for(timeout=120_000)
        widget = lab.widget()
        shows(widget, "Every layer gets a gradient")
        steps = widget.locator(".al-figure b").first
        count = steps.text_content()
        lab.page.wait_for_function(
            "([e, old]) => e.querySelector('.al-figure b').textContent !== old",
            arg=[widget.element_handle(), count],
        )
    finally:
        (lab.folder / "enough").touch()
    shows(steps, lab.python("print(f'{45 * len(history.epoch):,}')"))
    charts.assert_suits_themes_and_a_narrow_window(lab, widget)

    button(widget, "Exponents").click()
    kernel_says(lab, "monitor.flow.view", "exponents")
    lab.python("monitor.flow.step = 0")
    shows(widget.locator(".al-verdict"), "One inf is enough")
    button(widget, "0").click()
    shows(widget.locator(".al-tape"), "inf begins here")
    stills = [x for x in lab.outputs() if "al-still" in str(x.get("data", {}).get("text/html"))]
    assert len(stills) == 1
    assert "mixed_float16" in str(stills[0])
    assert not lab.page.locator(".al-still").is_visible()


def test_a_saved_monitor_works_offline(offline):
    monitor = widgets.TrainingMonitor(name=HOSTILE[0])
    model = models.classifier(loss_scale=precision.DynamicLossScale(2**21))
    model.fit(X, Y, epochs=2, validation_split=0.2, callbacks=[monitor], verbose=0)
    page = offline(monitor)
    shows(page.locator(".al-status"), "val_loss")
    shows(page.locator(".al-timeline"), f"Loss scale of {HOSTILE[0]}")
    button(page, "Updates").click()
    shows(page.locator(".al-verdict"), "last bit")
    button(page, str(monitor.timeline.overflows[-1])).click()
    shows(page.locator(".al-tape"), "inf begins here")
    assert page.locator("img[src=x]").count() == 0


def test_two_runs_have_their_headlines_and_timelines_and_one_colour_scale(lab):
    fit = "models.{}.fit(X, {}, epochs={}, callbacks=[monitor], verbose=0);"
    widget = charts.run(
        lab,
        "monitor = widgets.TrainingMonitor('wide')",
        fit.format("classifier(loss_scale=precision.DynamicLossScale(2**22))", "Y", 1),
        "monitor.name = 'deep'",
        fit.format("autoencoder(loss_scale='dynamic')", "X", 2),
    )
    ramps = set()
    for name, steps in ("wide", 45), ("deep", 90):
        button(widget, name).click()
        shows(widget.locator(".al-status"), f"{name}run{steps}steps")
        shows(widget, f"Loss scale of {name}")
        ramps.add(widget.locator(".al-gradient-flow .al-key").first.text_content())
    assert len(ramps) == 1
    assert widget.locator(".al-timeline .al-chart > svg").count() == 2
    button(widget, "0").first.click()
    shows(widget.locator(".al-tape"), "inf begins here")


def test_it_comes_back_when_its_cell_runs_again_and_reopens_as_its_last_still(lab):
    fit = "model.fit(X, Y, callbacks=[monitor]);"
    setup = "model, monitor = models.classifier(loss_scale='dynamic'), widgets.TrainingMonitor()"
    charts.run(lab, setup, "widgets.LossScaleTimeline(model)", fit, fit)
    lab.page.evaluate("() => { jupyterapp.shell.currentWidget.content.activeCellIndex = 3 }")
    lab.command("notebook:run-cell")
    shows(lab.cell(3).locator(".al-status"), "135steps")
    assert lab.page.locator(".al-monitor").count() == 1

    lab.python("")
    lab.command("docmanager:save")
    lab.open(lab.path)  # In a new kernel, which knows none of the widgets.
    for name in "LossScaleTimeline", "TrainingMonitor":
        lab.page.locator(f"img[alt^={name}][alt*='135 steps']").wait_for()
    lab.page.get_by_text("model not found").first.wait_for(state="attached")
    text = lab.page.locator(".jp-Notebook").inner_text()
    assert "model not found" not in text
    assert len(re.findall(r"Epoch 1/1 took \d\d:\d\d, loss \d", text)) == 2

    lab.open(lab.path, trusted=False)
    lab.page.locator("img[alt^=TrainingMonitor][alt*='135 steps']").wait_for()
    text = "".join(lab.page.locator(".jp-OutputArea").all_inner_texts())
    assert re.fullmatch(r"(\s*Epoch 1/1 took [\w :,.]+)+\s*", text)


def test_long_metric_names_leave_the_progress_bar_its_width(lab):
    cell = """
        import pathlib, time

        def wait_for_the_test(epoch, logs):
            time.sleep(0.05)
            model.stop_training = pathlib.Path("measured").exists()

        names = [f"the_accuracy_on_digits_of_kind_{i}" for i in range(6)]
        metrics = [al.nn.metrics.SparseCategoricalAccuracy(name=name) for name in names]
        model = models.classifier(metrics=metrics)
        model.fit(X, Y, epochs=5000, callbacks=[wait_for_the_test]);
    """
    lab.open([charts.SETUP, textwrap.dedent(cell)])
    lab.page.evaluate("() => { jupyterapp.commands.execute('notebook:run-all-cells') }")
    try:
        lab.page.locator(".widget-hbox", has_text="kind_5").wait_for(timeout=120_000)
        assert lab.page.locator(".widget-hprogress").bounding_box()["width"] > 250
        assert lab.page.locator(".widget-hbox").evaluate("(e) => e.scrollWidth <= e.clientWidth")
    finally:
        (lab.folder / "measured").touch()


def test_a_report_shows_names_as_text_and_fits_a_narrow_window(lab):
    cells = [
        "ws = [al.Variable(1.0, name=name) for name in HOSTILE]\n"
        "al.diagnose(lambda: al.stop_gradient(sum(ws)))",
        "al.diagnose(models.autoencoder(), X, X)",
    ]
    lab.run([charts.SETUP, *cells])
    lab.look(dark=True, width=700)
    names, underflow = lab.page.locator(".al-report").all()
    assert all(name in names.text_content() for name in HOSTILE)
    assert names.locator("img, mjx-container").count() == 0
    shows(underflow, "Underflow in the backward pass")
    assert underflow.evaluate("(e) => e.scrollWidth <= e.clientWidth")
