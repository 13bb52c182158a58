"""Each widget's main path in Notebook 7, and in Firefox."""

import contextlib
import shutil
import time

import nbformat
import pytest

from tests.browser import charts
from tests.browser.lab import PATIENCE_MS, jupyter_server, watched_page

pytestmark = [pytest.mark.browser, pytest.mark.slow]

CELLS = [
    charts.SETUP + "from tests.tracing.programs import diamond",
    "graph = widgets.TapeGraph(diamond()); graph",
    "explorer = widgets.FloatExplorer(1.0); explorer",
    "monitor = widgets.TrainingMonitor()\n"
    "model = models.classifier(loss_scale=precision.DynamicLossScale(2**22))\n"
    "model.fit(X, Y, callbacks=[monitor]);",
    "al.constant([1, np.inf, 1e-6], 'float16')",
]
PANEL = "window.jupyterapp?.shell.currentWidget"


class Chromium:
    def __init__(self, request, stack):
        self.problems = []
        self.page = watched_page(request.getfixturevalue("browser"), self.problems)
        stack.callback(self.page.context.close)
        self.go, self.evaluate = self.page.goto, self.page.evaluate

    def click(self, xpath):
        self.page.locator(f"xpath={xpath}").first.click()


class Firefox:
    """Through Selenium, since Playwright wants its own build of Firefox."""

    problems = ()

    def __init__(self, request, stack):
        webdriver = pytest.importorskip("selenium.webdriver")
        binary, driver = shutil.which("firefox"), shutil.which("geckodriver")
        if not (binary and driver):
            pytest.skip("Firefox and geckodriver are not both on PATH.")
        options = webdriver.FirefoxOptions()
        options.add_argument("-headless")
        service = webdriver.FirefoxService(driver)  # Or Selenium would download one.
        self.driver = stack.enter_context(webdriver.Firefox(options, service))
        self.driver.set_window_size(1150, 1100)
        self.go = self.driver.get

    def evaluate(self, expression):
        return self.driver.execute_script(f"return {expression}")

    def click(self, xpath):
        element = self.driver.find_element("xpath", xpath)
        self.driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
        element.click()


@pytest.mark.parametrize(
    ("kind", "app"), [(Chromium, "notebook"), (Firefox, "jupyterlab"), (Firefox, "notebook")]
)
def test_main_paths(request, tmp_path, kind, app):
    pytest.importorskip(app)
    with contextlib.ExitStack() as stack:
        tab = kind(request, stack)
        url = stack.enter_context(jupyter_server(tmp_path, app))
        notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
        notebook.metadata["kernelspec"] = {"name": "python3", "display_name": "Python 3"}
        nbformat.write(notebook, tmp_path / "work" / "a.ipynb")
        page = {"jupyterlab": "/lab/tree/a.ipynb?", "notebook": "/notebooks/a.ipynb?"}[app]
        use_widgets(tab, url.replace("/lab?", page))
        assert not tab.problems


def use_widgets(tab, url):
    def wait_for(expression, text):
        deadline = time.monotonic() + PATIENCE_MS / 1000
        while text not in (found := str(tab.evaluate(expression))):
            assert time.monotonic() < deadline, f"{text!r} is not in {found!r}"
            time.sleep(0.2)

    def shows(selector, text):
        wait_for(f"document.querySelector('{selector}')?.innerText", text)

    def press(name):
        tab.click(f"//*[contains(@class, 'al-widget')]//button[.='{name}' or @aria-label='{name}']")

    def python(code):
        kernel = f"{PANEL}.sessionContext.session.kernel"
        return f"{kernel}.requestExecute({{code: `{code}`}}).done.then((x) => x.content.status)"

    def open_notebook():
        tab.go(url)
        wait_for(
            f"{PANEL}?.sessionContext?.session?.kernel?.connectionStatus == 'connected'", "True"
        )
        wait_for("!document.querySelector('#jupyterlab-splash')", "True")

    def stills():
        return tab.evaluate(
            "[...document.querySelectorAll('.al-still')].map((e) => e.checkVisibility())"
        )

    open_notebook()
    tab.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
    shows(".al-tensor", "subnormal: 1")

    shows(".al-story", "∂loss/∂w")
    press("First step")
    press("Next step")
    shows(".al-story", "2 * (-0.5) = -1")
    tab.click("//*[contains(@class, 'al-card')][@title='x * w']")
    shows(".al-inspector", "float32")
    wait_for(python("assert graph.step == 1 and graph.selected.value == -1"), "ok")

    press("mantissa bit 1")
    shows(".al-formula", "= 1.5")
    wait_for(python("assert explorer.value == 1.5; explorer.value = 1e5"), "ok")
    shows(".al-float .al-verdict", "Overflow")

    shows(".al-monitor .al-status", "45")
    press("Exponents")
    shows(".al-gradient-flow .al-verdict", "Measured in float16")
    wait_for(python("assert monitor.flow.view == 'exponents'"), "ok")
    tab.click("//*[contains(@class, 'al-timeline')]//button[.='0']")
    shows(".al-tape-slot", "inf begins here")
    assert stills() == [False] * 3

    tab.evaluate(f"{PANEL}.context.save().then(() => {PANEL}.sessionContext.shutdown())")
    open_notebook()  # In a new kernel, which knows none of the widgets.
    wait_for("document.querySelector('.jp-Notebook').textContent", "model not found")
    shows(".jp-Notebook", "Epoch 1/1 took")
    assert "model not found" not in tab.evaluate("document.querySelector('.jp-Notebook').innerText")
    assert stills() == [True] * 3
