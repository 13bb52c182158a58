"""On random runs and choices, a live view and its still have the same numbers and labels."""

import re
import unicodedata

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import distribute, optimizers, precision, widgets
from tests.browser.charts import button
from tests.diagnosis import models
from tests.diagnosis.programs import X, Y
from tests.diagnosis.test_timeline import Line, scaled_sgd

pytestmark = pytest.mark.browser

# Each piece of text, with how far down it is. Axes may drop ticks, so those are left out.
_LIVE = """(root) => [...root.querySelectorAll(
    ".al-chart text:not([text-anchor=middle]), .al-key, .al-verdict, .al-green-scales")]
    .map((e) => [[...e.childNodes].filter((x) => x.tagName !== "title")
        .map((x) => x.textContent).join(""), e.getBoundingClientRect().top])"""


def plain(text):
    return " ".join(unicodedata.normalize("NFKC", text).split())


def still_texts(widget):
    figure = widget.figure()
    found = figure.findobj(lambda x: hasattr(x, "get_text") and x.get_visible())
    return {plain(x.get_text()) for x in found}


def assert_agree(page, widget):
    page.locator(".al-chart > svg").first.wait_for()
    live = [(plain(text), top) for text, top in page.locator("main").evaluate(_LIVE) if text]
    assert len(live) > 3
    assert {text for text, _ in live} <= still_texts(widget)
    # Beside each row's name stands the same note.
    rows = {}
    for axes in widget.figure().axes:
        for text in axes.texts:
            if text.get_verticalalignment() == "center":
                rows.setdefault(text.get_position()[1], []).append(plain(text.get_text()))
    for name, *notes in rows.values():
        (level,) = [top for text, top in live if text == name]
        assert [text for text, top in live if abs(top - level) < 4 and text != name] == notes


@pytest.mark.parametrize("seed", range(3))
def test_gradient_flow(offline, seed):
    rng, flow = np.random.default_rng(seed), widgets.GradientFlow()
    count = [2, 5, 40][seed]
    weights = [al.Variable(rng.normal(size=30), "float32", f"part{i}/w") for i in range(count)]
    for _ in range(3):
        sizes = 2.0 ** (rng.integers(-34, 4, (count, 1)) + 3 * rng.normal(size=(count, 30)))
        sizes[rng.random(count) < 0.1] = 0

        def loss(sizes=sizes):
            narrow = [w.astype("float16").astype("float32") for w in weights]
            return sum((narrow[i] * np.float32(sizes[i])).sum() for i in rng.permutation(count))

        flow.record(loss, loss_scale=2 ** int(rng.integers(8)), optimizer=optimizers.SGD())
    page = offline(flow)
    for flow.view in "sizes", "updates", "exponents":
        flow.step = rng.integers(3)
        button(page, flow.view.title()).click()
        page.get_by_role("slider", name="Step").fill(str(flow.step))
        assert_agree(page, flow)
    for _ in range(4):
        exponent = int(rng.integers(33))
        flow.scale, flow.part = 2**exponent, str(rng.choice(["all", "weights", "outputs"]))
        flow.format = str(rng.choice(["float16", "bfloat16", "float8_e5m2", "float8_e4m3fn"]))
        page.get_by_role("slider", name="Loss scale").fill(str(exponent))
        page.get_by_role("combobox", name="Format").select_option(flow.format)
        page.get_by_role("combobox", name="Gradients of").select_option(flow.part)
        assert_agree(page, flow)


def test_gradient_flow_folded(offline):
    flow, model = widgets.GradientFlow(), models.nested(20)
    for start in 0, 8:
        flow.record(model, X[start : start + 8], Y[start : start + 8])
    page = offline(flow)
    for flow.depth in None, 2, 1:
        if flow.depth:
            page.get_by_role("combobox", name="Layers").select_option(str(flow.depth))
        for flow.view in "sizes", "updates", "exponents":
            button(page, flow.view.title()).click()
            assert_agree(page, flow)
        assert ("block_3.*" in still_texts(flow)) == (flow.depth != 2)


@pytest.mark.parametrize("scale", [1, 2**12, 2**24])
def test_range_map(offline, scale):
    report = al.diagnose(models.nested(20), X[:8], Y[:8], loss_scale=scale)
    ranges, rng = widgets.RangeMap(report, precision.Format(4, 2)), np.random.default_rng(scale)
    page = offline(ranges)
    page.locator(".al-chart > svg").wait_for()
    for ranges.format in "e4m2", None, "float16", "bfloat16", "float8_e4m3fn":
        ranges.depth = int(rng.integers(1, 3))
        page.get_by_role("combobox", name="Format").select_option(ranges.format or "")
        page.get_by_role("combobox", name="Layers").select_option(str(ranges.depth))
        live = [plain(text) for text, _ in page.locator("main").evaluate(_LIVE)]
        assert {*live, plain(page.locator(".al-caption").inner_text())} <= still_texts(ranges)
        for panel, axes in zip(page.locator("svg > g").all(), ranges.figure().axes, strict=True):
            rows = [plain(text) for text, _ in panel.evaluate(_LIVE)][2:]  # After the headings.
            assert rows == [plain(text.get_text()) for text in axes.texts]


@pytest.mark.parametrize("replicas", [1, 3])
def test_loss_scale_timeline(offline, replicas):
    rng, strategy = np.random.default_rng(replicas), distribute.MirroredStrategy(replicas)
    with strategy.scope():
        loss, optimizer = Line(), scaled_sgd(period=7)
    for batch in np.float32(10 ** rng.normal(size=(130, replicas))):
        strategy.run(
            lambda x: optimizer.minimize(lambda: loss(x), [loss.w]), (strategy.split(batch),)
        )
    timeline = widgets.LossScaleTimeline(optimizer)
    page = offline(timeline)
    for timeline.window, name in ("last", "Last steps"), ("all", "Whole run"):
        button(page, name).click()
        assert_agree(page, timeline)


@pytest.mark.parametrize("format", ["float16", "float8_e4m3fn", precision.Format(6, 5)], ids=str)
def test_float_explorer(offline, format):
    explorer, rng = widgets.FloatExplorer(format=format), np.random.default_rng(0)
    page = offline(explorer)
    page.locator(".al-chart > svg").first.wait_for()
    for explorer.value in rng.normal(size=5) * 10.0 ** rng.integers(-6, 3, 5):
        page.get_by_label("Number", exact=True).fill(repr(explorer.value))
        line = page.get_by_role("img", name="neighbours").locator("text").all_text_contents()
        axes = explorer.figure().axes[1]
        ticks = {float(x.get_text()) for x in axes.get_xticklabels()}
        assert len(ticks) == 3
        assert ticks <= {float(x) for x in line if re.match(r"-?\d", x)}
        error = re.search(r"error (\S+),", page.get_by_role("status").text_content())[1]
        assert float(axes.texts[0].get_text().split()[-1]) == float(error)


def test_training_monitor_with_two_runs(offline):
    monitor = widgets.TrainingMonitor()
    for monitor.name, exponent in ("high", 22), ("low", 8):
        model = models.classifier(loss_scale=precision.DynamicLossScale(2**exponent, 3))
        model.fit(X[:320], Y[:320], callbacks=[monitor], verbose=0)
    page = offline(monitor)
    for monitor.flow.run in "high", "low":
        button(page, monitor.flow.run).click()
        assert_agree(page, monitor)
        figures = [x.split("\n") for x in page.locator(".al-figure").all_inner_texts()]
        assert ", ".join(f"{name}: {text}" for text, name in figures) in still_texts(monitor)
