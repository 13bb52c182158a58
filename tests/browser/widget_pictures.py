"""Photographs the charts and a report in JupyterLab, for docs/images.

python -m tests.browser.widget_pictures
"""

import contextlib
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.browser import charts
from tests.browser.lab import find_chromium, running_lab

SCALE = 1.5
IMAGES = Path(__file__).parents[2] / "docs" / "images"

THREE_RUNS = """
    import warnings; warnings.simplefilter("ignore")
    runs = widgets.TrainingMonitor(show=False)
    for runs.name, policy, scale in [
        ("float32", "float32", None),
        ("float16, scaled", "mixed_float16", "dynamic"),
        ("float16", "mixed_float16", None),
    ]:
        models.autoencoder(policy, scale).fit(X, X, len(X), 300, verbose=0, callbacks=[runs])
    runs.flow.step = 96
    runs.flow
"""
MONITOR = """
    model = models.classifier(
        loss_scale=precision.DynamicLossScale(2**22, 100), metrics=["accuracy"]
    )
    monitor = widgets.TrainingMonitor()
    history = model.fit(X, Y, epochs=30, validation_split=0.1, callbacks=[monitor], verbose=0)
"""
REPLICAS = """
    with distribute.MirroredStrategy(3).scope():
        model = models.classifier(loss_scale=precision.DynamicLossScale(2**20, 8))
    lanes = widgets.TrainingMonitor(show=False)
    model.fit(X, Y, epochs=2, callbacks=[lanes], verbose=0)
    lanes.timeline.show_tape(lanes.timeline.overflows[-1])
    lanes.timeline
"""
REPORT = """
    import autograd_lab.numpy as anp

    def rms_norm(x):
        return anp.sum(x / anp.sqrt(anp.mean(x * x)))

    al.diagnose(rms_norm, al.constant([300, 1], "float16"))
"""
RANGES = """
    widgets.RangeMap(al.diagnose(models.nested(6, loss_scale=2**12), X[:64], Y[:64]), depth=1)
"""


def photograph(lab, element, name):
    element.scroll_into_view_if_needed()
    lab.settle()
    element.screenshot(path=IMAGES / f"{name}.png")


@contextlib.contextmanager
def sharp_lab():
    """A scale that is only emulated rounds the font's metrics, and text then sits too high."""
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", f"--force-device-scale-factor={SCALE}"]
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=flags)
        with contextlib.closing(browser), running_lab(browser, device_scale_factor=SCALE) as lab:
            yield lab


def main():
    IMAGES.mkdir(exist_ok=True)
    with sharp_lab() as lab:
        charts.run(lab, THREE_RUNS, MONITOR, REPLICAS, "widgets.FloatExplorer()", REPORT, RANGES)
        lab.look(width=1000, height=2000)
        flow, monitor, lanes, explorer, ranges = map(lab.widget, range(5))
        photograph(lab, flow, "flow-sizes")
        charts.button(flow, "Exponents").click()
        photograph(lab, flow, "flow-exponents")
        photograph(lab, lanes, "timeline-replicas")
        photograph(lab, explorer, "float-explorer")
        photograph(lab, ranges, "range-map")
        photograph(lab, lab.page.locator(".al-report"), "diagnose-report")
        lab.look(dark=True, width=1000, height=2000)
        photograph(lab, monitor, "monitor-dark")
        assert not lab.problems, lab.problems


if __name__ == "__main__":
    main()
