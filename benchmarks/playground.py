"""Times the site's front page in Chromium, from opening it until its tape is drawn.

    python benchmarks/playground.py

It builds the site first, which needs `make with-site`. Each visit has a new browser, and so nothing
in its cache.
"""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import figure, print_table

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT))

from tests.browser.lab import chromium  # noqa: E402
from tests.site.serving import served  # noqa: E402

VISITS = 5
MEGABITS = 50


def visit(url: str) -> tuple[float, float]:
    """The seconds until the first tape, and from a click until the next."""
    with chromium() as browser:
        page = browser.new_page()
        page.set_default_timeout(120_000)
        start = time.perf_counter()
        page.goto(url, wait_until="commit")
        page.frame_locator("#result iframe").get_by_text("∇ 2.584").wait_for()
        first = time.perf_counter()
        page.get_by_role("button", name="A neuron").click()
        page.frame_locator("#result iframe").locator(".al-card", has_text="loss").wait_for()
        return first - start, time.perf_counter() - first


def main() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        site = Path(folder, "site")
        build = [sys.executable, ROOT / "docs/site/build.py", "--output", site, "--run-only"]
        subprocess.run(build, check=True, stdout=sys.stderr)
        for name, rate in (
            ("From this machine", None),
            (f"At {MEGABITS} Mbit/s", MEGABITS * 1e6 / 8),
        ):
            with served(site, rate) as server:
                firsts, nexts = zip(*[visit(server.url) for _ in range(VISITS)], strict=True)
            figures = statistics.median(firsts), max(firsts), statistics.median(nexts)
            rows.append([name, *map(figure, figures), figure(server.bytes_sent / VISITS / 1e6)])
    print_table(["Served", "First tape, s", "Slowest, s", "Next tape, s", "Download, MB"], rows)


if __name__ == "__main__":
    main()
