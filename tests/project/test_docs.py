import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.project import api_page

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted([*ROOT.glob("docs/*.md"), *ROOT.glob("C*.md")])]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def python_in(page):
    return [code for kind, code in BLOCK.findall(page.read_text("utf-8")) if kind == "python"]


def prose_of(page):
    return BLOCK.sub("", page.read_text("utf-8"))


@pytest.mark.parametrize("page", [*filter(python_in, PAGES)], ids=lambda page: page.name)
def test_the_code_on_each_page_runs(page, tmp_path, monkeypatch):
    if "import torch" in "".join(python_in(page)) and not importlib.util.find_spec("torch"):
        pytest.skip("PyTorch is not installed")
    monkeypatch.setenv("MPLBACKEND", "agg")
    script = tmp_path / "page.py"
    script.write_text("\n".join(python_in(page)), "utf-8")
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub("`[^`]*`", "", prose_of(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert not [
        page.name for page in PAGES[1:] if f"({page.relative_to(ROOT).as_posix()}" not in readme
    ]


def test_the_api_reference_is_current():
    found = api_page.PAGE.read_text("utf-8")
    assert found == api_page.current_page(), "Run `python -m tests.project.api_page`."


def test_every_public_name_has_a_docstring():
    assert not [name for _, name, value in api_page.public_names() if not api_page.own_doc(value)]
