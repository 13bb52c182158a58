"""What the browser tests of the charts share."""

import textwrap
import time
from pathlib import Path

SETUP = f"""
import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r})
import numpy as np
import autograd_lab as al
from autograd_lab import distribute, optimizers, precision, widgets
from tests.diagnosis import models, programs
from tests.diagnosis.programs import HOSTILE, X, Y
"""


def run(lab, *cells):
    lab.run([SETUP, *map(textwrap.dedent, cells)])
    return lab.widget()


def button(widget, name):
    return widget.get_by_role("button", name=name, exact=True)


def kernel_says(lab, expression, expected):
    """Waits, because what the browser sets reaches Python a moment later."""
    deadline = time.monotonic() + 20
    while (found := lab.python(f"print({expression})")) != expected and time.monotonic() < deadline:
        time.sleep(0.2)
    assert found == expected, f"{expression} is {found}, not {expected}"


def shows(locator, text):
    from playwright.sync_api import expect

    expect(locator).to_contain_text(text, timeout=30_000)


def click_middle(locator):
    """With the real pointer, so whatever lies on top gets the click."""
    locator.scroll_into_view_if_needed()
    box = locator.bounding_box()
    locator.page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


_FAULTS = """(root) => {
    const frame = root.getBoundingClientRect();
    const seen = [...root.querySelectorAll("button, select, input, text, .al-verdict, .al-key")]
        .filter((e) => !e.closest(".al-tape") && e.getBoundingClientRect().width)
        .map((e) => [e, e.getBoundingClientRect()]);
    const faults = seen.filter(([, box]) => box.left < frame.left || box.right > frame.right)
        .map(([e]) => `outside: ${e.textContent}`);
    const labels = seen.filter(([e]) => e.tagName === "text");
    labels.forEach(([e, a], i) => labels.slice(i + 1).forEach(([other, b]) => {
        const across = Math.min(a.right, b.right) - Math.max(a.left, b.left);
        const down = Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top);
        if (across > 1 && down > 4) faults.push(`${e.textContent} overlaps ${other.textContent}`);
    }));
    if (/undefined|\\[object/.test(root.textContent)) faults.push("a missing value shows");
    return faults;
}"""


def assert_tidy(widget):
    """Waits, because a chart is painted again a moment after its window has changed size."""
    deadline = time.monotonic() + 10
    while (faults := widget.evaluate(_FAULTS)) and time.monotonic() < deadline:
        time.sleep(0.2)
    assert not faults, faults


def assert_suits_themes_and_a_narrow_window(lab, widget):
    for dark in True, False:
        lab.look(dark=dark, width=700)
        paper, ink = widget.evaluate(
            """(e) => ["backgroundColor", "color"].map(
                (name) => Number(getComputedStyle(e)[name].match(/\\d+/)[0]))"""
        )
        assert (paper < 60 and ink > 200) if dark else (paper > 200 and ink < 60)
        assert_tidy(widget)
    lab.look()
