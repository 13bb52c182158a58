"""Fixtures that fail a test on an error from our scripts, or on a request to another machine."""

import importlib.util
import os

import pytest

from tests.browser.lab import chromium, find_chromium, running_lab, watched_page


@pytest.fixture(scope="package")
def browser():
    missing = None
    if importlib.util.find_spec("playwright") is None:
        missing = "Playwright is not installed: it comes with the `dev` extra."
    elif find_chromium() is None:
        missing = "There is no Chromium on PATH."
    if missing:
        required = os.environ.get("AUTOGRAD_LAB_REQUIRE_BROWSER") == "1"
        (pytest.fail if required else pytest.skip)(missing)
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="package")
def shared_lab(browser):
    with running_lab(browser) as lab:
        yield lab


@pytest.fixture
def lab(shared_lab):
    """JupyterLab in the light theme. `lab.run(cells)` runs a notebook in a fresh kernel."""
    shared_lab.problems.clear()
    shared_lab.look()
    yield shared_lab
    shared_lab.close()
    assert not shared_lab.problems


@pytest.fixture
def offline(browser, tmp_path):
    """`offline(widget)` saves it as HTML, opens the file with the network off, returns the page."""
    problems, pages = [], []

    def open_saved(widget, **options):
        path = tmp_path / f"saved-{len(pages)}.html"
        widget.save(path)
        pages.append(watched_page(browser, problems, offline=True, **options))
        pages[-1].goto(path.as_uri())
        pages[-1].locator(".al-widget").first.wait_for()
        return pages[-1]

    yield open_saved
    for page in pages:
        page.context.close()
    assert not problems
