"""Real JupyterLab in real Chromium, for the browser tests and for looking at a notebook.

python -m tests.browser.lab notebooks/00_tour.ipynb -o /tmp/shots [--dark] [--width 700]
"""

import argparse
import contextlib
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nbformat

CHROMIUM_NAMES = ("chromium", "chromium-browser", "google-chrome")
PATIENCE_MS = 180_000
OUTSIDE = re.compile(r"^(?:https?|wss?)://(?!127\.0\.0\.1[:/])")

SETTINGS = {
    "@jupyterlab/notebook-extension/tracker": {"windowingMode": "none", "scrollPastEnd": False},
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/docmanager-extension/plugin": {"autosave": False},
}


def find_chromium():
    return next(filter(None, map(shutil.which, CHROMIUM_NAMES)), None)


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=find_chromium(), args=["--disable-gpu"]
        )
        try:
            yield browser
        finally:
            browser.close()


def watched_page(browser, problems, **options):
    """A page that adds our code's errors, and any request to another machine, to `problems`."""

    def refuse(route):
        problems.append(f"outside request: {route.request.url}")
        route.abort()

    def is_ours(text):  # anywidget loads a widget's script as a blob, and reports its failures.
        return any(mark in text for mark in ("blob:", "file:", "anywidget"))

    def on_console(message):
        text = f"{message.text} ({message.location['url']})"
        if message.type == "error" and (is_ours(text) or message.text.startswith("Error: <")):
            problems.append(f"console error: {text}")

    def on_error(error):
        text = f"{error.name}: {error.message} {error.stack}"
        if is_ours(text) or error.name == "SyntaxError" or page.url.startswith("file:"):
            problems.append(f"uncaught error: {text}")

    context = browser.new_context(**{"viewport": {"width": 1150, "height": 1000}, **options})
    context.set_default_timeout(30_000)
    context.route(OUTSIDE, refuse)
    page = context.new_page()
    page.on("console", on_console)
    page.on("pageerror", on_error)
    return page


@contextlib.contextmanager
def jupyter_server(home, app="jupyterlab"):
    """Serves `home / "work"` on loopback, apart from the user's own settings. Yields its URL."""
    for name, values in SETTINGS.items():
        path = home / "settings" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    (home / "work").mkdir()
    token = secrets.token_hex(16)
    environment = {
        **os.environ,
        "JUPYTER_TOKEN": token,
        "JUPYTER_CONFIG_DIR": str(home / "config"),
        "JUPYTER_DATA_DIR": str(home / "data"),
        "JUPYTER_RUNTIME_DIR": str(home / "runtime"),
        "JUPYTERLAB_SETTINGS_DIR": str(home / "settings"),
        "JUPYTERLAB_WORKSPACES_DIR": str(home / "workspaces"),
        "IPYTHONDIR": str(home / "ipython"),
        "OPENBLAS_NUM_THREADS": "1",
    }
    command = [
        *(sys.executable, "-m", app, "--no-browser", "--allow-root", "--ip=127.0.0.1"),
        "--port=0",
        f"--ServerApp.root_dir={home / 'work'}",
        "--LabApp.expose_app_in_browser=True",
        "--JupyterNotebookApp.expose_app_in_browser=True",
        "--LabApp.extension_manager=readonly",
    ]
    log = home / "server.log"
    with log.open("w") as output:
        server = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + PATIENCE_MS / 1000
        while not (found := re.search(r"http://127\.0\.0\.1:[1-9]\d*", log.read_text())):
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{app} did not start:\n{log.read_text()}")
            time.sleep(0.2)
        yield f"{found[0]}/lab?token={token}"
    finally:
        server.terminate()
        try:
            server.wait(20)
        except subprocess.TimeoutExpired:
            server.kill()


class Lab:
    """One JupyterLab tab, with one notebook open at a time: loading the tab is what is slow."""

    def __init__(self, browser, url, folder, **options):
        self.folder = folder
        self.problems = []
        self.page = watched_page(browser, self.problems, **options)
        self._count = 0
        self.page.goto(url, timeout=PATIENCE_MS)
        self.page.wait_for_function("window.jupyterapp", timeout=PATIENCE_MS)
        self.page.evaluate("jupyterapp.restored.then(() => jupyterapp.shell.collapseLeft())")

    def command(self, name, **arguments):
        script = "async ([name, args]) => { await jupyterapp.commands.execute(name, args) }"
        self.page.evaluate(script, [name, arguments])

    def _on_notebook(self, body, argument=None):
        script = f"async (argument) => {{ const panel = jupyterapp.shell.currentWidget; {body} }}"
        return self.page.evaluate(script, argument)

    def open(self, notebook, trusted=True):
        """Opens a copy of the notebook at this path, or a new one with these code cells."""
        self.close()
        if isinstance(notebook, str | Path):
            content = nbformat.read(notebook, as_version=4)
        else:
            content = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, notebook)))
        content.metadata.setdefault("kernelspec", {"name": "python3", "display_name": "Python 3"})
        if not trusted:  # Jupyter trusts only the very content that it has saved itself.
            content.metadata["from"] = "a stranger"
        self._count += 1
        self.path = self.folder / f"notebook-{self._count}.ipynb"
        nbformat.write(content, self.path)
        self.command("docmanager:open", path=self.path.name)
        self.page.wait_for_function(
            """(name) => {
                const panel = jupyterapp.shell.currentWidget;
                const kernel = panel?.sessionContext?.session?.kernel;
                return panel?.context?.path === name && kernel?.connectionStatus === "connected";
            }""",
            arg=self.path.name,
            timeout=PATIENCE_MS,
        )
        self.python("")

    def run(self, notebook, allow_errors=False):
        """`open`, then Run All. Returns when the cells are done and their widgets are drawn."""
        self.open(notebook)
        self.command("notebook:run-all-cells")
        if not allow_errors:
            errors = [out for out in self.outputs() if out["output_type"] == "error"]
            assert not errors, "\n".join(errors[0]["traceback"])
        self.page.wait_for_function(
            """() => ![...document.querySelectorAll(".jp-OutputArea-output")].some(
                (output) => output.textContent === "Loading widget...")"""
        )
        self.settle()

    def outputs(self):
        """Every cell's outputs, as they would be saved."""
        cells = self._on_notebook("return panel.content.model.toJSON().cells")
        return [output for cell in cells for output in cell.get("outputs", [])]

    def python(self, code):
        """Runs `code` in the notebook's kernel, and returns what it printed."""
        printed, reply = self._on_notebook(
            """const { kernel } = panel.sessionContext.session;
            const future = kernel.requestExecute({ code: argument });
            let printed = "";
            future.onIOPub = (message) => { printed += message.content.text ?? "" };
            const reply = await future.done;
            return [printed, reply.content];""",
            code,
        )
        assert reply["status"] == "ok", "\n".join(reply.get("traceback", []))
        return printed.strip()

    def cell(self, index):
        return self.page.locator(".jp-Notebook .jp-Cell").nth(index)

    def widget(self, index=0):
        found = self.page.locator(".jp-Notebook .al-widget:not(.al-widget *)").nth(index)
        found.wait_for()
        return found

    def look(self, dark=False, width=1150, height=1000):
        """Sets the theme and the window's size."""
        self.page.set_viewport_size({"width": width, "height": height})
        theme = "JupyterLab Dark" if dark else "JupyterLab Light"
        if self.page.evaluate("document.body.dataset.jpThemeName") != theme:
            self.command("apputils:change-theme", theme=theme)
            self.page.wait_for_function("(t) => document.body.dataset.jpThemeName === t", arg=theme)
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")
        self.settle()

    def settle(self):
        """Lets the page lay itself out and draw."""
        self.page.wait_for_timeout(300)
        self.page.evaluate(
            "new Promise((r) => requestAnimationFrame(() => requestAnimationFrame(r)))"
        )

    def screenshots(self, folder, prefix="page"):
        """Photographs the notebook one screen at a time, and returns the files."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        view = self.page.locator(".jp-NotebookPanel .jp-WindowedPanel-outer")
        total, screen = view.evaluate("(e) => [e.scrollHeight, e.clientHeight]")
        paths = []
        for top in range(0, max(total - 80, 1), screen - 80):
            view.evaluate("(e, top) => { e.scrollTop = top }", top)
            self.settle()
            paths.append(Path(folder) / f"{prefix}-{len(paths) + 1:02}.png")
            view.screenshot(path=paths[-1])
        return paths

    def close(self):
        """Closes the notebook without saving, and ends its kernel."""
        self._on_notebook(
            """if (!panel?.sessionContext) return;
            await panel.sessionContext.shutdown();
            panel.dispose();"""
        )


@contextlib.contextmanager
def running_lab(browser=None, **options):
    """A `Lab` with a server of its own. `options` go to Playwright's `new_context`."""
    with contextlib.ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = stack.enter_context(jupyter_server(home))
        lab = Lab(browser or stack.enter_context(chromium()), url, home / "work", **options)
        stack.callback(lab.page.context.close)
        yield lab


def main():
    parser = argparse.ArgumentParser(description="Run notebooks in JupyterLab and photograph them.")
    parser.add_argument("notebooks", nargs="+", type=Path)
    parser.add_argument("-o", "--output", required=True, help="a folder for the pictures")
    parser.add_argument("--dark", action="store_true")
    parser.add_argument("--width", type=int, default=1150)
    parser.add_argument("--no-run", action="store_true", help="show the stored outputs")
    arguments = parser.parse_args()
    with running_lab() as lab:
        lab.look(arguments.dark, arguments.width, height=1500)
        for notebook in arguments.notebooks:
            (lab.open if arguments.no_run else lab.run)(notebook)
            print(*lab.screenshots(arguments.output, notebook.stem), sep="\n")
        sys.exit("\n".join(lab.problems) or None)


if __name__ == "__main__":
    main()
