"""These tests need `make with-site`. Without it they are skipped, unless CI requires them."""

import importlib.util
import os
import shutil

import pytest

from docs.site import runtime
from tests.browser.lab import chromium, find_chromium


def need(is_there, reason, variable):
    if not is_there:
        (pytest.fail if os.environ.get(variable) == "1" else pytest.skip)(reason)


@pytest.fixture(scope="session", autouse=True)
def tools():
    is_installed = all(map(importlib.util.find_spec, ["myst_nb", "furo"]))
    is_there = is_installed and runtime.FETCHED.exists() and shutil.which("node")
    need(
        is_there, "The site's tools are missing: run `make with-site`.", "AUTOGRAD_LAB_REQUIRE_SITE"
    )


@pytest.fixture(scope="module")
def browser():
    is_there = importlib.util.find_spec("playwright") and find_chromium()
    need(
        is_there, "There is no Playwright, or no Chromium on PATH.", "AUTOGRAD_LAB_REQUIRE_BROWSER"
    )
    with chromium() as browser:
        yield browser
