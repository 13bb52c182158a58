"""TapeGraph in real JupyterLab, and as a saved page."""

import itertools
from pathlib import Path

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import nn, optimizers, precision
from autograd_lab.views.tape import view
from autograd_lab.widgets import LossScaleTimeline, TapeGraph
from tests.tracing import programs

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=30_000)
pytestmark = pytest.mark.browser

SET_UP = f"""\
%load_ext autograd_lab
import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r})
import autograd_lab as al, autograd_lab.numpy as anp
from autograd_lab.widgets import TapeGraph
from tests.tracing import programs
"""


class Graph:
    def __init__(self, root):
        self.root, self.page = root, root.page
        self.story, self.inspector = root.locator(".al-story"), root.locator(".al-inspector")
        self.viewport, self.cards = root.locator(".al-viewport"), root.locator(".al-card")
        self.cards.first.wait_for()

    def card(self, title):
        return self.root.get_by_title(title, exact=True).and_(self.cards).first

    def press(self, name):
        self.root.get_by_role("button", name=name, exact=True).click()

    def keys(self, *names):
        for name in names:
            self.page.keyboard.press(name)

    def is_at(self, step):
        expect(self.root.get_by_role("slider")).to_have_value(str(step))

    def place(self, title):
        """Where a box is on the screen, once the camera is at rest."""
        self.root.locator(".al-world").evaluate(
            "(world) => Promise.allSettled(world.getAnimations().map((x) => x.finished))"
        )
        return self.card(title).bounding_box()

    def fill(self, title):
        return self.card(title).evaluate("(card) => getComputedStyle(card).backgroundColor")


def opened(lab, *cells):
    lab.run([SET_UP, *cells])
    return Graph(lab.widget())


def in_kernel(lab, code, expected):
    """The kernel hears of a control a moment after the page."""
    for _ in range(100):
        if (printed := lab.python(f"print({code})")) == expected:
            return
        lab.page.wait_for_timeout(100)
    assert printed == expected


def test_stepping_predicting_and_inspecting(lab):
    graph = opened(lab, "graph = TapeGraph(programs.diamond())\ngraph")
    expect(graph.story).to_contain_text("∂loss/∂w = 1.711")
    expect(lab.page.locator(".al-still")).to_be_hidden()

    graph.press("First step")
    expect(graph.card("x * w")).to_have_text("x * w")
    graph.press("Next step")
    expect(graph.story).to_contain_text("2 * (-0.5) = -1")
    slider = graph.root.get_by_role("slider")
    slider.fill("7")
    expect(graph.story).to_contain_text("g * (1 - a**2) = 0.5 * (1 - 0.4621**2) = 0.3932")
    expect(graph.card("h = x * w + b")).to_contain_text("∇ 2 parts")
    slider.press("ArrowRight")
    expect(graph.story).to_contain_text("∂loss/∂h = 0.4621 + 0.3932 = 0.8553")
    in_kernel(lab, "graph.step", "8")
    graph.press("Previous step")
    graph.is_at(7)
    graph.root.locator(".al-stretch").get_by_text("backward").click()
    expect(graph.story).to_contain_text("Start from loss")

    graph.card("h = x * w + b").click()
    expect(graph.inspector).to_contain_text("shape ()  dtype float32")
    expect(graph.inspector.locator("mark")).to_have_text("x * w + b")
    expect(graph.inspector.locator(".al-inspected-gradient")).to_contain_text("not yet")
    in_kernel(lab, "graph.selected.value", "0.5")
    graph.keys("ArrowRight")  # A click gives the graph the keyboard.
    graph.is_at(6)

    lab.python("graph.predict = True; graph.step = 8")
    expect(graph.story).to_contain_text("0.4621 + 0.3932 = ?")
    expect(graph.root.get_by_label("Predict")).to_be_checked()
    assert "0.855" not in graph.root.text_content()
    graph.press("?")
    expect(graph.inspector.locator(".al-inspected-gradient")).to_contain_text("0.85534")
    graph.press("Next step")
    graph.is_at(9)
    graph.press("Next step")  # The first press answers, and only the second moves on.
    expect(graph.card("b")).to_contain_text("∇ 0.8553")
    graph.is_at(9)
    graph.root.get_by_label("Predict").uncheck()
    graph.press("Close")
    expect(graph.inspector).to_be_hidden()

    graph.press("Play")
    graph.is_at(11)
    graph.press("Play")  # From the end it starts again.
    graph.press("Pause")
    paused_at = slider.input_value()
    lab.page.wait_for_timeout(1600)
    assert slider.input_value() == paused_at != "11"
    graph.press("Last step")
    graph.story.get_by_role("button", name="∂loss/∂x").click()
    expect(graph.inspector).to_contain_text("variable")

    before = graph.place("x")
    graph.press("Zoom in")
    assert graph.place("x")["width"] == pytest.approx(1.25 * before["width"], abs=1)
    graph.press("Zoom out")
    lab.page.mouse.move(graph.place("x")["x"] + 10, before["y"] + 10)
    lab.page.mouse.down()
    lab.page.mouse.move(before["x"] + 90, before["y"] + 30, steps=4)
    lab.page.mouse.up()
    assert graph.place("x")["x"] == pytest.approx(before["x"] + 80, abs=2)
    lab.page.keyboard.down("Control")
    lab.page.mouse.wheel(0, 100)
    lab.page.keyboard.up("Control")
    lab.settle()
    assert graph.place("x")["width"] < before["width"] - 5
    graph.press("Fit the whole graph")
    assert graph.place("x") == pytest.approx(before, abs=2)
    graph.press("Turn the graph")
    assert graph.place("loss = a * h")["y"] > graph.place("x")["y"] + 200
    in_kernel(lab, "graph.direction", "down")


def test_folding_colours_retries_and_the_keyboard(lab):
    graph = opened(lab, "graph = TapeGraph(programs.network())\ngraph", "pass")
    expect(graph.story).to_contain_text("from 2097152 down, overflowed")
    expect(graph.root.locator(".al-failed").first).to_contain_text("attempt 1")

    graph.card("one").get_by_role("button").click()
    graph.card("one/kernel").click()
    expect(graph.inspector).to_contain_text("shape (64, 64)  dtype float32")
    expect(graph.inspector.get_by_role("img")).to_have_count(2)
    graph.inspector.get_by_role("img").first.hover(position={"x": 1, "y": 1})
    expect(graph.inspector).to_contain_text("[0, 0]")

    colours = graph.root.get_by_label("Colour by")
    assert graph.fill("one/kernel") == graph.fill("one/bias") != graph.fill("matmul")
    expect(graph.root.locator(".al-legend")).to_contain_text("float16")
    colours.select_option("gradient")
    assert graph.fill("one/kernel") != graph.fill("images")
    colours.select_option("trouble")
    assert graph.fill("one/kernel") == graph.fill("images")
    in_kernel(lab, "graph.color_by", "trouble")

    graph.root.locator(".al-frame-header").get_by_text("one", exact=True).click()
    expect(graph.card("one/kernel")).to_have_count(0)
    graph.press("Find trouble")
    expect(graph.story).to_contain_text("inf begins here")
    expect(graph.root.locator(".al-current .al-made")).to_have_text("∇ inf")
    assert graph.fill("add") != graph.fill("images")
    for _ in range(2):
        graph.press("Fold")
    expect(graph.card("model").locator(".al-badge")).to_have_text("∇ inf")
    graph.press("Show")
    expect(graph.card("three/kernel")).to_be_visible()
    graph.press("Unfold")
    expect(graph.root.get_by_role("button", name="Unfold", exact=True)).to_be_disabled()
    before = graph.place("images")
    graph.root.locator(".al-overview").click(position={"x": 3, "y": 3})
    assert graph.place("images") != before
    graph.press("Fold")

    graph.viewport.focus()
    cells = lab.page.locator(".jp-Notebook .jp-Cell").count()
    graph.keys("Escape", "Home", "ArrowRight", "ArrowRight", "ArrowLeft")
    graph.is_at(1)
    graph.keys("Shift+ArrowRight")
    expect(graph.story).to_contain_text("relu")
    graph.keys("ArrowDown", "ArrowDown")
    expect(graph.card("two")).to_contain_class("al-selected")
    graph.keys("Enter")
    expect(graph.card("two/kernel")).to_be_visible()
    graph.keys("Backspace", "ArrowUp")
    expect(graph.card("one")).to_contain_class("al-selected")
    before = graph.place("one")
    graph.keys("a", "w")
    assert graph.place("one")["x"] == pytest.approx(before["x"] + 80, abs=2)
    graph.keys("d", "d", "s", "+", "+", "-")
    assert graph.place("one")["width"] == pytest.approx(1.25 * before["width"], abs=1)
    graph.keys("0", "Space")
    expect(graph.root.get_by_role("button", name="Pause")).to_be_visible()
    graph.keys("Space", "End")
    expect(graph.story).to_contain_text("The gradients")
    # None of those keys reached JupyterLab, where `a` adds a cell and `d d` deletes one.
    assert lab.page.locator(".jp-Notebook .jp-Cell").count() == cells
    expect(graph.viewport).to_be_focused()
    graph.root.get_by_role("button", name="Keys").press("Enter")
    expect(graph.root.locator(".al-keys")).to_contain_text("play or pause")


def test_the_magic_says_what_a_newcomer_needs(lab):
    start = "import math\nx, w, rate = al.Variable(2.0), al.Variable(-3.0), 0.5"
    cut = "%%autograd_trace\nloss = math.sin(x) * w * rate\nprint(loss, loss * 100)"
    question = "%autograd_trace --predict x * w"
    graph = opened(lab, start, cut, question, "programs.fitted()", "programs.network(1)")
    expect(graph.card("rate")).to_contain_text("0.5no gradient")
    expect(graph.root.locator(".al-note:visible").first).to_contain_text(
        "Line 2: The value left the tape in math.sin(x)."
    )
    expect(graph.story).to_contain_text("differentiates loss = math.sin(x) * w * rate, on line 2")
    graph.card("rate").click()
    expect(graph.inspector).to_contain_text("none: a plain Python value is a constant")

    graph = Graph(lab.widget(1))
    expect(graph.story).to_contain_text("2 * (-3) = ?")
    assert "-6" not in graph.root.text_content()
    assert "-6" not in lab.page.locator(".al-still").nth(1).get_attribute("alt")

    graph = Graph(lab.widget(2))
    expect(graph.cards).to_have_count(5)
    expect(graph.root.locator(".al-frame-header").first).to_contain_text("step 3")

    graph = Graph(lab.widget(3))
    graph.card("three").click()
    expect(graph.inspector.locator(".al-title")).to_have_text("three")
    graph.keys("Enter")
    expect(graph.inspector.locator(".al-title")).to_have_text("add in three")
    graph.press("Fold")
    colours, legend = graph.root.get_by_label("Colour by"), graph.root.locator(".al-legend")
    for colouring, badge, total in [
        ("arithmetic", "266 kFLOP", "422 kFLOP without the backward pass"),
        ("memory", "8.19 kB", "the tape keeps 16.5 kB"),
    ]:
        colours.select_option(colouring)
        expect(graph.card("one").locator(".al-badge")).to_have_text(badge)
        expect(legend).to_contain_text(total)
        assert len({graph.fill(title) for title in ("images", "one", "three")}) == 3


def test_ticking_predict_at_the_end_goes_to_the_first_question(offline):
    graph = Graph(offline(TapeGraph(programs.diamond())).locator(".al-widget"))
    graph.root.get_by_label("Predict").check()
    graph.is_at(1)
    expect(graph.story).to_contain_text("2 * (-0.5) = ?")


def test_a_skipped_steps_tape_opens_at_the_overflow_and_not_at_the_mask(offline):
    w = al.Variable(np.ones((3, 3)), "float32")
    optimizer = optimizers.LossScaleOptimizer(optimizers.SGD(), precision.DynamicLossScale(2**15))
    timeline = LossScaleTimeline(optimizer)

    def loss():
        mask = al.cast(np.triu(np.full((3, 3), -1e9), 1), "float16")
        return (nn.softmax(w.astype("float16") + mask) * 8).astype("float32").sum()

    timeline.record(loss)
    optimizer.minimize(loss, [w])
    timeline._opened = timeline.overflows[0]
    graph = Graph(offline(timeline).locator(".al-tape"))
    expect(graph.story).to_contain_text("Back through … * 8")
    expect(graph.story).to_contain_text("inf begins here")
    expect(graph.card("mask = cast to float16").locator(".al-badge")).to_be_empty()


CONTRASTS = """(root) => {
    const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
    const luminance = (colours) => {
        for (const colour of colours) { pen.fillStyle = colour; pen.fillRect(0, 0, 1, 1) }
        const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((x) => (x / 255) ** 2.2);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const isText = (node) => node.nodeType === 3 && node.data.trim();
    return [...root.querySelectorAll(":not(option, :disabled)")]
        .filter((element) => element.checkVisibility() && [...element.childNodes].some(isText))
        .map((element) => {
            const behind = [];
            for (let x = element; x !== root.parentNode; x = x.parentNode) {
                behind.unshift(getComputedStyle(x).backgroundColor);
            }
            const ratio = luminance(behind) / luminance([getComputedStyle(element).color]);
            return [Math.max(ratio, 1 / ratio), element.textContent];
        });
}"""


def test_the_magic_in_both_themes_at_700_pixels_and_reopened(lab):
    cell = "%%autograd_trace --step 3\nh = al.constant(3.0) * 2\nloss = h * h"
    opened(lab, cell, "TapeGraph(programs.network(), 'trouble')", "programs.two_replicas()")
    expect(lab.widget(0)).to_contain_text("line 3")
    expect(lab.widget(2).locator(".al-lane")).to_have_text(["−replica 0", "−replica 1overflowed"])
    papers = []
    for dark in False, True:
        lab.look(dark, width=700)
        for root in map(lab.widget, range(3)):
            assert min(root.evaluate(CONTRASTS))[0] >= 4.5, min(root.evaluate(CONTRASTS))
            edge = root.bounding_box()
            for control in root.locator(".al-bar :is(button, input, select)").all():
                box = control.bounding_box()
                assert edge["x"] < box["x"] < box["x"] + box["width"] < edge["x"] + edge["width"]
        papers.append(root.evaluate("(root) => getComputedStyle(root).backgroundColor"))
    assert papers == ["rgb(255, 255, 255)", "rgb(22, 25, 30)"]

    lab.command("docmanager:save")
    lab.open(lab.path)  # In a new kernel, which knows none of the widgets.
    stills = lab.page.locator(".jp-Notebook img[alt^=TapeGraph]")
    expect(stills).to_have_count(3)
    expect(stills.first).to_be_visible()
    assert stills.first.evaluate("(image) => image.naturalWidth") > 300


def test_names_stay_text_and_a_large_trace_asks_its_kernel_for_heat_maps(lab):
    alerts = []
    lab.page.once("dialog", lambda dialog: alerts.append(dialog.dismiss()))
    large = "TapeGraph(programs.recurrence(400, size=2000), step=600)"
    named = "TapeGraph(programs.named(programs.HOSTILE_NAMES), unfold=1)"
    assert_names_are_text(opened(lab, named, large))
    assert not alerts

    graph = Graph(lab.widget(1))
    graph.press("Show")
    graph.root.locator(".al-current").click()
    expect(graph.inspector.get_by_role("img")).to_have_count(1)
    expect(graph.story.get_by_role("img")).to_have_count(2)
    for _ in range(3):
        graph.press("Unfold")
    expect(graph.root.get_by_role("alert")).to_contain_text(f"more than {view.MOST_BOXES} boxes")


def assert_names_are_text(graph):
    graph.press("Unfold")
    graph.press("Fit the whole graph")
    for index, name in enumerate(programs.HOSTILE_NAMES):
        card = graph.root.locator(".al-leaf").nth(index)
        assert card.locator(".al-card-title").text_content() == name
        card.click()
        assert graph.inspector.locator(".al-title").inner_text() == name
        assert name in graph.story.inner_text()
        assert name in graph.root.locator(".al-folded .al-card-title span").all_text_contents()
    expect(graph.root.locator("img, #bold, mjx-container")).to_have_count(0)


def test_a_saved_page_works_offline_and_keeps_names_as_text(offline):
    named = TapeGraph(programs.named(programs.HOSTILE_NAMES), unfold=1)
    graph = Graph(offline(named).locator(".al-widget"))
    assert_names_are_text(graph)
    graph.press("First step")
    graph.press("Next step")
    expect(graph.story).to_contain_text("1 * 3 = 3")
    graph.press("Unfold")
    headers = graph.root.locator(".al-frame-header span").all_text_contents()
    assert set(headers) >= set(programs.HOSTILE_NAMES)


EVERY_STEP = """(root) => {
    const slider = root.querySelector("[type=range]");
    return Array.from({ length: Number(slider.max) + 1 }, (_, step) => {
        slider.value = step;
        slider.dispatchEvent(new Event("input"));
        return root.querySelector(".al-main").innerText;
    });
}"""


@pytest.mark.parametrize(
    "make",
    [
        programs.network,
        programs.second_derivative,
        programs.two_replicas,
        lambda: programs.recurrence(8, size=50, max_bytes=2000, max_ops=20),
        lambda: programs.recurrence(0),
    ],
    ids=["retries", "nested tapes", "replicas", "past the limits", "empty"],
)
def test_every_step_can_be_shown(offline, make):
    graph = TapeGraph(make(), unfold=5)
    root = offline(graph).locator(".al-widget")
    root.locator(".al-phase").wait_for()
    root.locator(".al-viewport").press("ArrowUp")
    texts = root.evaluate(EVERY_STEP)
    assert len(texts) == len(graph.steps)
    assert not [
        text for text in texts if "undefined" in text or "null" in text or "[object" in text
    ]
    expect(root.locator(".al-note:visible")).to_have_text(graph.trace.notes)


GEOMETRY = """(root) => {
    const cards = [...root.querySelectorAll(".al-card")];
    const paths = [...root.querySelectorAll(".al-edge path:first-child")];
    const along = (path, i) => path.getPointAtLength((path.getTotalLength() * i) / 60);
    const points = (path) => Array.from({ length: 61 }, (_, i) => along(path, i));
    const end = (piece) => piece.split(" ").slice(-2).map(Number);
    return [
        cards.map((x) => ["left", "top", "width", "height"].map((k) => parseFloat(x.style[k]))),
        paths.map((path) => points(path).map((p) => [p.x, p.y])),
        paths.map((path) => path.getAttribute("d").slice(1).split("C").map(end)),
    ];
}"""


@pytest.mark.parametrize("seed", range(4))
def test_boxes_never_overlap_and_arrows_go_around_them(offline, seed):
    graph = TapeGraph(programs.tangle(seed), unfold=seed + 1, direction=["right", "down"][seed % 2])
    boxes, paths, drawn = Graph(offline(graph).locator(".al-widget")).root.evaluate(GEOMETRY)
    layout = graph._view().picture().layout
    layout.arrange(down=graph.direction == "down")
    in_still = [
        [*layout.turned(x.u, x.v), *layout.turned(x.length, x.breadth)] for x in layout.boxes
    ]
    assert (boxes, drawn) == (in_still, [[*map(list, layout.corners(*x))] for x in layout.edges])

    def covers(box, x, y, margin):
        return -margin < x - box[0] < box[2] + margin and -margin < y - box[1] < box[3] + margin

    for a, b in itertools.combinations(boxes, 2):
        assert any(a[i] + a[i + 2] <= b[i] or b[i] + b[i + 2] <= a[i] for i in (0, 1))
    for points in paths:
        assert all(any(covers(box, *end, 2) for box in boxes) for end in (points[0], points[-1]))
        assert not any(covers(box, *point, -2) for box in boxes for point in points)


def test_a_small_array_keeps_its_cells_apart_on_its_box(offline):
    small, large = al.Variable(np.eye(3)), al.Variable(np.eye(30))
    with al.trace() as trace:
        small.sum() + large.sum()
    graph = Graph(offline(TapeGraph(trace)).locator(".al-widget"))
    expect(graph.card("small").locator("canvas").first).to_have_css("image-rendering", "pixelated")
    expect(graph.card("large").locator("canvas").first).to_have_css("image-rendering", "auto")
