"""At random steps of random programs, the live tape and its still say the same."""

import itertools
import re
from xml.etree import ElementTree

import numpy as np
import pytest

from autograd_lab.views.tape.colours import COLOURINGS
from autograd_lab.widgets import TapeGraph
from tests.tracing import programs
from tests.tracing.random_programs import random_trace

pytestmark = pytest.mark.browser

_AT_STEPS = """(root, choices) => {
    const slider = root.querySelector("[type=range]"), menu = root.querySelector("select");
    const all = (selector, inside = root) => [...inside.querySelectorAll(selector)];
    const texts = (selector, inside) => all(selector, inside).map((x) => x.textContent);
    const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
    const colour = (element) => {
        for (pen.fillStyle of ["white", getComputedStyle(element).backgroundColor]) {
            pen.fillRect(0, 0, 1, 1);
        }
        return [...pen.getImageData(0, 0, 1, 1).data].slice(0, 3);
    };
    const parts = [".al-card-title span", ".al-card-value", ".al-card-gradient", ".al-badge"];
    return choices.map(([step, colouring]) => {
        slider.value = step;
        slider.dispatchEvent(new Event("input"));
        menu.value = colouring;
        menu.dispatchEvent(new Event("change"));
        return {
            cards: all(".al-card").map((card) => parts.map((part) => texts(part, card)[0])),
            fills: all(".al-card").map((x) => (x.matches(".al-unborn") ? null : colour(x))),
            frames: all(".al-frame-header").map((x) => texts("span", x).join(" ").trim()),
            legend: texts(".al-legend > *"),
            passes: all(".al-stretch").map((x) => x.title),
            story: texts(`.al-story :is(.al-phase, .al-title, .al-warning, dt, .al-equation, dd p,
                .al-results > *), .al-story > p, .al-note:not([hidden])`),
        };
    });
}"""
_HINTS = re.compile(r"Press .*|Play, or step .*")


def numbers_in(text):
    return re.findall(r"-?(?:\d[\d.]*(?:e-?\d+)?|inf|NaN)", text)


def assert_agree(offline, trace, seed):
    rng = np.random.default_rng(seed)
    graph = TapeGraph(trace, step=0, predict=seed % 2, unfold=seed % 3)
    steps = [*rng.permutation(len(graph.steps))[:30], len(graph.steps) - 1]
    choices = [(int(step), str(rng.choice(COLOURINGS))) for step in steps]
    root = offline(graph).locator(".al-widget")
    root.locator(".al-card").first.wait_for()
    shown = root.evaluate(_AT_STEPS, choices)
    for (graph.step, graph.color_by), live in zip(choices, shown, strict=True):
        still = graph._view().picture()
        assert live["cards"] == [list(card[:4]) for card in still.cards.values()]
        for fill, card in zip(live["fills"], still.cards.values(), strict=True):
            assert fill is None or fill == pytest.approx(list(bytes.fromhex(card.fill[1:])), abs=2)
        # From here on, what was really drawn. A text that was cut short has the rest as its title.
        drawn = ElementTree.fromstring(graph.to_svg()).findall("{*}text")
        texts = [(x[0] if len(x) else x).text.removeprefix("▸ ") for x in drawn]
        labels = [*itertools.chain(*live["cards"], live["frames"], live["legend"], live["passes"])]
        assert set(labels) - {""} <= set(texts)
        (start,) = [i for i, x in enumerate(drawn) if x.get("x") == "16" and x.get("font-weight")]
        caption = " ".join(texts[start:])
        story = [_HINTS.sub("", text) for text in live["story"]]
        assert numbers_in(caption) == numbers_in(" ".join(story))
        assert all("".join(text.split()) in "".join(caption.split()) for text in story)


@pytest.mark.parametrize("seed", range(8))
def test_random_programs(offline, seed):
    assert_agree(offline, random_trace(seed), seed)


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize(
    "make",
    [
        programs.two_replicas,
        programs.network,
        programs.second_derivative,
        lambda: programs.fitted(2),
    ],
    ids=["replicas", "retries", "nested tapes", "fit"],
)
def test_larger_programs(offline, make, seed):
    assert_agree(offline, make(), seed)
