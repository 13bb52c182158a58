"""The site as `make site` builds it, with every lesson run."""

import sys

import pytest

from docs.site import lessons
from docs.site.runtime import ROOT
from tests.site.support import bad_links, built, visiting


@pytest.mark.slow
@pytest.mark.browser
def test_every_widget_of_every_lesson_is_drawn(browser, tmp_path):
    site = built(tmp_path)
    assert not list(bad_links(site))
    for path in sorted(ROOT.glob("notebooks/*.ipynb")):
        stored = path.read_text("utf-8")
        with visiting(browser, site, f"notebooks/{path.stem}.html") as page:
            frames = page.locator("iframe.picture").all()
            stills = page.locator("img.al-still").count() if "import real_model" in stored else 0
            assert len(frames) + stills == stored.count('<img class=\\"al-still'), path.name
            for frame in frames:
                frame.scroll_into_view_if_needed()
                frame.content_frame.locator(".al-widget").first.wait_for()
            page.evaluate("window.MathJax?.startup.promise")
            assert not page.locator("[data-mjx-error]").count(), path.name


def test_without_pytorch_the_real_model_keeps_its_stills(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "transformers", None)
    notebook = lessons.lesson(ROOT / "notebooks" / "17_real_model.ipynb", tmp_path, None)
    assert not lessons.take_pictures(notebook, "17")
    assert "al-still" in str(notebook)
    assert "keeps its stills" in capsys.readouterr().out


@pytest.mark.slow
def test_a_lesson_runs_again_only_when_its_code_has_changed(tmp_path, capsys):
    path, stored = tmp_path / "a.ipynb", (ROOT / "notebooks" / "02_tape.ipynb").read_text("utf-8")
    for old, new, runs in ("", "", True), ("# 02", "# Two", False), ("import ", "import  ", True):
        path.write_text(stored.replace(old, new), "utf-8")
        notebook = lessons.lesson(path, tmp_path / "cache", None)
        assert ("Running" in capsys.readouterr().out) == runs
        assert new in str(notebook)
        assert lessons.take_pictures(notebook, "a")
