import contextlib
import subprocess
import sys
from html.parser import HTMLParser
from urllib.parse import unquote, urlsplit

from docs.site.runtime import HERE
from tests.browser.lab import watched_page
from tests.site.serving import served


def build(*arguments, script=HERE / "build.py", **options):
    command = [sys.executable, script, *arguments]
    return subprocess.run(command, capture_output=True, text=True, **options)


def built(folder, *arguments):
    done = build("--output", folder, *arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return folder


@contextlib.contextmanager
def visiting(browser, site, path="", **options):
    """A page of the site. It may raise no error, miss no file, and ask no other server."""
    problems, asked = [], []
    with served(site) as server:
        page = watched_page(browser, problems, **options)
        page.on("pageerror", lambda error: problems.append(error.message))
        page.context.on("request", lambda request: asked.append(request.url))  # A worker's too.
        page.set_default_timeout(90_000)
        page.asked = asked
        try:
            page.goto(server.url + path)
            yield page
        finally:
            page.context.close()
    assert not [url for url in asked if not url.startswith((server.url, "data:", "blob:"))]
    assert not problems + server.missing


class _Links(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.ids, self.links = {""}, []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        found = dict(attributes)
        self.ids.add(found.get("id"))
        self.links += [(tag, found[name]) for name in ("href", "src") if found.get(name)]


def bad_links(site):
    """Those that lead nowhere or to the server's root, and whatever is loaded from outside."""
    pages = {path: _Links(path) for path in site.resolve().rglob("*.html")}
    for path, page in pages.items():
        for tag, link in page.links:
            parts = urlsplit(link)
            target = (path.parent / unquote(parts.path)).resolve() if parts.path else path
            if parts.scheme or parts.netloc:
                is_good = tag == "a" or parts.scheme == "data"
            else:
                has_anchor = target not in pages or unquote(parts.fragment) in pages[target].ids
                is_good = target.is_file() and target.is_relative_to(site.resolve()) and has_anchor
            if not is_good:
                yield f"{path.name}: {link}"
