"""One quick build, in Chromium. The tests share it, so they share a file."""

import os
import re
import shutil

import pytest

from docs.site.runtime import HERE, ROOT
from tests.browser.lab import watched_page
from tests.site.serving import served
from tests.site.support import bad_links, build, built, visiting

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return built(tmp_path_factory.mktemp("site"), "--run-only", "02")


class Playground:
    def __init__(self, page):
        self.page, self.result = page, page.locator("#result")
        self.frame = page.frame_locator("#result iframe")

    def wait(self):
        self.page.locator('#result[aria-busy="false"]').wait_for(state="attached")

    def start(self, code, button="Show the tape", dtype="float32"):
        self.page.fill("#code", code)
        self.page.evaluate("(dtype) => { document.getElementById('dtype').value = dtype }", dtype)
        self.page.get_by_role("button", name=button, exact=True).click()

    def run(self, *arguments, **options):
        self.start(*arguments, **options)
        self.wait()
        return self.result.inner_text()

    def gradients(self):
        assert not self.result.locator(".mistake").all_inner_texts()
        self.frame.locator(".al-results button").first.wait_for()
        texts = self.frame.locator(".al-results button").all_inner_texts()
        return dict(re.search(r"/∂(\w+) = (.*)", text).groups() for text in texts)


@pytest.fixture(scope="module")
def playground(browser, site):
    with visiting(browser, site) as page:
        playground = Playground(page)
        playground.wait()
        playground.at_first = playground.gradients()
        yield playground


def test_it_opens_on_a_tape_from_its_own_folder(playground):
    assert playground.at_first == {"x": "2.584", "y": "2"}  # y + cos(x), and x.
    assert any(url.endswith("pyodide.asm.wasm") for url in playground.page.asked)


def test_the_tape_is_live(playground):
    assert "x = 2, y = 3" in playground.run("x * y")
    gradient = playground.frame.locator(".al-card").get_by_text("∇ 3")
    gradient.wait_for()
    playground.frame.get_by_role("slider").fill("0")
    gradient.wait_for(state="hidden")


@pytest.mark.parametrize(
    "code, gradients",
    [
        ("2 * x^3 + 1", {"x": "24"}),
        ("x² − 3×y", {"x": "4", "y": "-3"}),
        ("np.log(x) + anp.log(y) * 3 + ln(z)", {"x": "0.5", "y": "1", "z": "2"}),
        ("x, y = 5, -1.5\nz = x * y\nprint(z)", {"x": "-1.5", "y": "5"}),
        ("w = np.array([1, 2])\nsum(w * w)", {"w": "[2, 4]"}),
        ("def f(x):\n\treturn x * x\nf(x)", {"x": "4"}),
        ("def f(a):\n    return a * a\nf(7)", {"a": "14"}),
        ("T = 2\ny = x\nfor _ in range(T):\n    y = y * x", {"x": "12"}),
        ("%load_ext autograd_lab\n%autograd_trace --step 1 x * x", {"x": "4"}),
        ("  %%autograd_trace\n  x = al.Variable(4.0, “bfloat16”)\n  print(x * x)", {"x": "8"}),
        ("w = 2.0\nw -= 0.5\nw * w", {"w": "3"}),
        (">>> x = 1.5\n>>> x * x", {"x": "3"}),
        ("with al.trace() as t:\n    x * x", {"x": "4"}),
    ],
)
def test_it_reads_what_students_type(playground, code, gradients):
    playground.run(code)
    assert playground.gradients() == gradients


@pytest.mark.parametrize(
    "code, line, advice",
    [
        ("x = 1.0\n2x + 1", 2, "A product needs its *"),
        ("\n\nsin x", 3, "needs brackets"),
        ("f(x) = x^2", 1, "a plain name"),
        ("(x + 1", 1, "never closed"),
        ("x = 1.0\n  x * x", 2, "Indent only after"),
        ("%%autograd_trace\nsine(x)", 2, "Did you mean sin?"),
        ("weight * x", 1, "weight = 2.0"),
        ("def f(a, b):\n    return a * b\nf([1.0, 2.0], [1.0, 2.0, 3.0])", 2, "(2,) and (3,)"),
        ("import torch", 1, "This page has no torch"),
        ("x.astype('bfloat16').numpy()", 1, "ml_dtypes"),
        ("nn.Sequential([nn.Input((1,)), nn.Dense(1)]).save('m')", 1, "has no safetensors"),
        ("al.distribute.MirroredStrategy()", 1, "threads"),
        ("def f(x):\n    return f(x)\nf(x)", 2, "calls itself"),
        ("exit()", 1, "exit"),
        ("2 + 3", None, "No op ran"),
        ("math.exp(x)", None, "Write exp(x)"),
        ("# soon", None, "Type a formula"),
    ],
)
def test_a_mistake_gets_advice_and_the_users_own_line(playground, code, line, advice):
    text = playground.run(code)
    assert advice in text
    assert not re.search(r"Traceback|\.py\b|<typed", text)
    marked = playground.page.locator("#line-numbers mark").all_text_contents()
    assert marked == ([f"{line}\n"] if line else [])
    if line:
        assert f"in line {line}" in text
        assert code.split("\n")[line - 1].strip() in text


def test_a_diagnosis_offers_an_edit_that_works_when_typed(playground):
    code = "x = [300.0, 1.0]\nsum(x / sqrt(mean(x * x)))"
    text = playground.run(code, "Diagnose", "float16")
    assert "Overflow in the forward pass, at multiply, line 2" in text
    edited = re.search(r"sum\(.*astype.*", text)[0]
    assert "No problem found" in playground.run(
        f"x = [300.0, 1.0]\n{edited}", "Diagnose", "float16"
    )
    in_bfloat16 = code.replace("[300.0, 1.0]", "al.Variable([300.0, 1.0], 'bfloat16')")
    assert "No problem found" in playground.run(in_bfloat16, "Diagnose")


@pytest.mark.parametrize(
    "example, text",
    [
        ("A NaN gradient", "inf begins here"),
        ("Overflow in float16", "Overflow in the forward pass"),
        ("A gradient that underflows", "Underflow in the backward pass"),
        ("A mixed-precision model", "float16"),
    ],
)
def test_an_example_shows_what_its_name_says(playground, example, text):
    playground.page.get_by_role("button", name=example).click()
    playground.wait()
    shown = playground.frame if playground.result.locator("iframe").count() else playground.result
    shown.get_by_text(text).first.wait_for()


def test_an_input_that_does_not_fit_is_not_called_fine(playground):
    text = playground.run("a = 1e-8\nx * a", "Diagnose", "float16")
    assert "1e-08 in a becomes 0 in float16" in text
    assert "No problem" not in text
    assert "257 in x becomes 256" in playground.run("x = 257\nx * x", dtype="bfloat16")


def test_a_call_on_a_plain_number_is_in_the_chosen_dtype(playground):
    assert "1.41421356237309" in playground.run("print(float(sqrt(2)))\nx * x", dtype="float64")


def test_typed_text_stays_text(playground):
    tag = "</script><u id=typed>"
    for code, button in [
        (f"raise ValueError('{tag}')", "Show the tape"),
        (f"print('{tag}')\nx * x", "Show the tape"),
        (f"al.Variable(300.0, 'float16', name='{tag}') ** 2", "Diagnose"),
    ]:
        assert tag in playground.run(code, button)
        assert not playground.page.locator("#typed").count()
    playground.run(f"al.Variable(3.0, name='{tag}') ** 2")
    playground.frame.get_by_text(tag).first.wait_for()
    assert not playground.frame.locator("#typed").count()


def test_one_run_leaves_nothing_to_the_next(playground):
    playground.run("kept = 1.0\nprecision.set_global_policy('float16')")
    text = playground.run("print(precision.global_policy().name)\nkept")
    assert "float32" in text
    assert "kept has no value" in text


def test_a_long_tape_is_freed_without_a_crash(playground):
    playground.run("y = x\nfor _ in range(3000):\n    y = y + 1")
    assert playground.gradients() == {"x": "1"}
    playground.run("import gc\ngc.collect()\nx * x")
    assert playground.gradients() == {"x": "4"}


def test_an_endless_loop_can_be_stopped(playground):
    playground.start("while True:\n    print(1)")
    playground.page.get_by_text("press Stop").wait_for()
    playground.page.get_by_role("button", name="Stop").click()
    playground.run("x * x")
    assert playground.gradients() == {"x": "4"}


def test_an_example_chosen_while_python_starts_does_not_start_it_again(browser, site):
    with visiting(browser, site) as page:
        page.get_by_role("button", name="Overflow in float16").click()
        page.locator(".al-report").wait_for()
        assert sum(url.endswith("worker.js") for url in page.asked) == 1


def test_a_failed_download_is_said(browser, site, tmp_path):
    broken = shutil.copytree(site, tmp_path / "site", copy_function=os.link)
    (broken / "_static" / "packages.zip").unlink()
    with served(broken) as server, browser.new_page() as page:
        page.goto(server.url)
        assert "packages.zip" in page.locator(".mistake:visible").inner_text()


def test_as_a_file_the_playground_says_what_to_do_and_a_lesson_works(browser, site):
    page = watched_page(browser, problems := [], offline=True)
    page.goto((site / "index.html").as_uri())
    assert "python -m http.server" in page.locator("#result").inner_text()
    assert page.get_by_role("button", name="Show the tape").is_disabled()
    page.goto((site / "notebooks" / "02_tape.html").as_uri())
    page.locator("iframe").scroll_into_view_if_needed()
    page.frame_locator("iframe").locator(".al-card").first.wait_for()
    page.context.close()
    assert not problems


def test_a_lesson_has_its_formulas_and_a_live_picture_that_follows_the_theme(browser, site):
    with visiting(browser, site, "notebooks/02_tape.html", color_scheme="null") as page:
        page.locator("mjx-container svg").first.wait_for()
        page.locator("iframe").scroll_into_view_if_needed()
        page.frame_locator("iframe").locator(".al-card").first.wait_for()
        page.wait_for_function("document.querySelector('iframe').style.height")
        page.evaluate("document.body.dataset.theme = 'dark'")
        is_dark = "matchMedia('(prefers-color-scheme: dark)').matches"
        page.frames[1].wait_for_function(f"() => {is_dark}")


def test_search_finds_the_manual_the_reference_and_the_lessons(browser, site):
    with visiting(browser, site, "search.html?q=remat") as page:
        for name in "docs/limits", "docs/api", "notebooks/07_memory":
            page.locator(f'#search-results a[href^="{name}.html"]').first.wait_for()


def test_every_page_is_in_the_contents_and_every_link_leads_somewhere(site):
    front = (site / "index.html").read_text("utf-8")
    sources = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("notebooks/**/*.ipynb")]
    names = [x.relative_to(ROOT).with_suffix(".html").as_posix() for x in sources]
    assert not [x for x in names if f'href="{x}"' not in front and "checkpoint" not in x]
    assert not list(bad_links(site))


@pytest.mark.parametrize(
    "names, reason",
    [
        (["thesis.txt", ".buildinfo", "index.html"], "is not this site"),
        (["_static/playground.js", "_static/packages.zip", ".git/HEAD"], "would delete the .git"),
    ],
)
def test_a_build_never_replaces_what_it_did_not_write(tmp_path, names, reason):
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert reason in build("--output", tmp_path).stderr
    assert all((tmp_path / name).exists() for name in names)


def test_a_build_knows_its_own_output(site):
    assert "no notebook's name" in build("--output", site, "--run-only", "none").stderr


def test_without_npm_it_says_what_to_install(tmp_path):
    script = shutil.copytree(HERE, tmp_path / "docs" / "site") / "runtime.py"
    done = build(script=script, env=os.environ | {"PATH": str(tmp_path)})
    assert done.returncode
    assert done.stderr.startswith("The site needs Node.js")
