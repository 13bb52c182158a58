"""A Tensor in JupyterLab: in both themes, and in a notebook that is not trusted."""

import io

import numpy as np
import pytest
from PIL import Image

from tests.browser import charts

pytestmark = pytest.mark.browser


def contrast(cell):
    """Between the lightest and the darkest pixel, nearly as WCAG defines it."""
    pixels = np.array(Image.open(io.BytesIO(cell.screenshot())).convert("RGB"))[2:-2, 2:-2]
    light = (pixels / 255) ** 2.2 @ [0.2126, 0.7152, 0.0722] + 0.05
    return light.max() / light.min()


def test_it_is_readable_in_both_themes_when_untrusted(lab):
    small = "al.constant([88, -88, np.inf, np.nan, 1e-6], 'float16')"
    lab.run([charts.SETUP, small, "al.Variable(X[:40], name='$a$ <i>')"])
    lab.command("docmanager:save")
    lab.open(lab.path, trusted=False)
    table, heat = lab.page.locator(".al-tensor").first, lab.page.locator(".al-tensor").last
    charts.shows(heat, "Variable '$a$ <i>' shape (40, 64) float32")
    assert heat.get_by_role("img", name="Heat map").evaluate("(e) => e.naturalWidth") == 64 * 7
    heat.get_by_text("Numbers").click()
    assert heat.locator("pre").is_visible()
    cells = table.locator("td")
    colours = cells.evaluate_all("(all) => all.map((e) => getComputedStyle(e).backgroundColor)")
    assert len(set(colours)) == 5
    for dark in False, True:
        lab.look(dark=dark)
        assert min(map(contrast, cells.all())) > 3.5
