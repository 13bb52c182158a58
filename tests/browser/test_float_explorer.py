"""FloatExplorer in JupyterLab, and its JavaScript arithmetic against Python's."""

import numpy as np
import pytest

from autograd_lab import precision, widgets
from tests.browser import charts
from tests.browser.charts import button, kernel_says, shows

pytestmark = pytest.mark.browser


def test_every_control(lab):
    widget = charts.run(lab, "explorer = widgets.FloatExplorer(1.0); explorer")
    verdict, number = widget.get_by_role("status"), widget.get_by_label("Number", exact=True)
    shows(verdict, "Stored exactly")
    button(widget, "mantissa bit 1").click()
    kernel_says(lab, "explorer.value", "1.5")
    button(widget, "sign bit 1").press("Space")
    lab.page.keyboard.press("Tab")
    lab.page.keyboard.press("Enter")  # The focus survived the redraw, and moved to the exponent.
    shows(widget.locator(".al-formula"), "stands for NaN")
    shows(verdict, "has no place on the number line")
    assert not widget.get_by_role("img", name="neighbours").count()
    kernel_says(lab, "explorer.bits", "1 11111 1000000000")
    button(widget, "mantissa bit 10").dispatch_event("click")
    kernel_says(lab, "explorer.bits", "1 11111 1000000001")
    shows(widget.locator(".al-fields"), "all ones: inf or NaN")
    button(widget, "mantissa bit 10").dispatch_event("click")
    lab.page.keyboard.press("Enter")
    kernel_says(lab, "explorer.value", "-1.5")
    for name, value in (
        ("Largest", "65504.0"),
        ("Next ▶", "inf"),
        ("Smallest", str(2.0**-24)),
        ("◀ Previous", "0.0"),
    ):
        button(widget, name).click()
        kernel_says(lab, "explorer.value", value)
    number.fill("2**-26")
    shows(verdict, "Underflow")
    number.fill("one")
    assert number.get_attribute("aria-invalid") == "true"
    number.fill("1e5")
    shows(verdict, "Overflow: float16 ends at 65504")
    widget.get_by_label("Format", exact=True).select_option("bfloat16")
    kernel_says(lab, "explorer.stored", "99840.0")
    for name, bits in ("Exponent bits", "6"), ("Mantissa bits", "2"):
        widget.get_by_label(name, exact=True).fill(bits)
    kernel_says(lab, "explorer.format.name, explorer.stored", "e6m2 98304.0")
    lab.python("explorer.value, explorer.format = 0.1, 'float32'")
    shows(widget.locator(".al-formula"), "0.10000000149011612")
    charts.assert_suits_themes_and_a_narrow_window(lab, widget)


@pytest.mark.parametrize(
    "format",
    ["float16", "bfloat16", "float8_e4m3fn", "float64", precision.Format(2, 1), "float4_e2m1fn"],
    ids=str,
)
def test_the_browser_rounds_as_python_does(offline, format):
    explorer = widgets.FloatExplorer(format=format)
    page, rng = offline(explorer), np.random.default_rng(0)
    limits = explorer.format
    ties = [limits.smallest_subnormal / 2, 1 + limits.eps / 2, 1 + 1.5 * limits.eps, limits.max]
    for explorer.value in [*ties, *rng.normal(size=12) * 10.0 ** rng.integers(-9, 6, 12)]:
        page.get_by_label("Number", exact=True).fill(repr(explorer.value))
        fields = page.locator(".al-bits").all_text_contents()
        assert " ".join(fields) == explorer.bits, explorer.value


def test_typed_arithmetic_has_pythons_value_or_a_reason(offline):
    page = offline(widgets.FloatExplorer(format="float64"))
    number = page.get_by_label("Number", exact=True)
    for text in (
        *("0**0", "(-2)**2", "-2**2", "2**3**2", "2**-24", "1 + 2**-10", "1-1e-3", "0.1+0.2"),
        *("3*(1/3 - 2)", "1/3/7", "1_000", "0e-400", "1 - 1", "5e-324"),
    ):
        number.fill(text)
        assert float(page.locator(".al-formula b").text_content()) == eval(text), text
    for text, reason in (
        ("1e-400", "too small even for float64"),
        ("2**-2000", "too small even for float64"),
        ("1e400", "too large even for float64"),
        ("1 + 2**-60", "lost even in float64"),
        ("1 - 1e20", "lost even in float64"),
        ("(-8)**0.5", "not a real number"),
        ("1 +", "Type a number"),
        ("0x10", "Type a number"),
    ):
        number.fill(text)
        shows(page.get_by_role("status"), reason)
        shows(page.get_by_role("status"), "Still shown: 5e-324")


def test_the_slider_of_a_block_makes_an_outlier(offline):
    page = offline(widgets.FloatExplorer([12, 1.1, -3, 0], "mxfp4_e2m1"))
    shows(page.get_by_role("status"), "scale to 2.")
    page.get_by_role("slider").fill("4")
    shows(page.get_by_role("status"), "scale to 32.")
    shows(page.get_by_role("status"), "2 of them become 0")
