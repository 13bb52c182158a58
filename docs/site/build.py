"""Builds the site: the playground, the lessons and the manual.

python docs/site/build.py [--output FOLDER] [--run-only PREFIX ...]
"""

import argparse
import json
import re
import shutil
import sys
import tempfile
import tomllib
from collections.abc import Collection, Iterable
from pathlib import Path

import nbformat
from sphinx.cmd.build import build_main

import lessons
import runtime
from autograd_lab.course.refresh import notebooks_in
from runtime import HERE, ROOT

NOTEBOOKS = notebooks_in(ROOT / "notebooks")
PAGES = [*ROOT.glob("docs/*.md"), *ROOT.glob("notebooks/**/README.md")]
PROJECT = [ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"]
REFERENCE = [ROOT / "docs" / "api.md", ROOT / "docs" / "functions.md"]
README = ROOT / "README.md"

_LINK = re.compile(r"\]\(([\w./-]+)[#)]")
_ONLY_IN_OUR_SITE = "_static/playground.js", "_static/packages.zip"
_ABOUT_A_LESSON = (
    '<p class="about-lesson">On this page the cells have been run, and their widgets work. '
    "To change the code or do the exercises, "
    '<a href="{name}" download>download the notebook</a> and '
    '<a href="{top}README.html">install the lab</a>.</p>'
)


def linked_from(page: Path) -> list[Path]:
    targets = [(page.parent / link).resolve() for link in _LINK.findall(page.read_text("utf-8"))]
    return [x for x in targets if x.is_file() and x.is_relative_to(ROOT)]


def place(path: Path, folder: Path) -> Path:
    """Where a file of the project goes. The layout is kept, so relative links stay right."""
    target = folder / path.relative_to(ROOT)
    target.parent.mkdir(parents=True, exist_ok=True)
    return target


def gather_pages(source: Path) -> None:
    pages = [README, *PROJECT, *PAGES]
    for path in {*pages, *(x for page in [*pages, *NOTEBOOKS] for x in linked_from(page))}:
        shutil.copy(path, place(path, source))
    with (source / "notebooks" / "README.md").open("a", encoding="utf-8") as course:
        course.write("\n" + _contents("", NOTEBOOKS))


def gather_lessons(source: Path, site: Path, only: Collection[str] | None) -> None:
    resizer = f"<script>{(HERE / 'static' / 'in_frame.js').read_text('utf-8')}</script>"
    for path in NOTEBOOKS:
        cache = runtime.FETCHED.parent / path.parent.relative_to(ROOT)
        notebook = lessons.lesson(path, cache, only)
        download = shutil.copy(path, place(path, site))
        for name, page in lessons.take_pictures(notebook, path.stem).items():
            download.with_name(name).write_text(page + resizer, "utf-8")
        top = "../" * (len(path.relative_to(ROOT).parts) - 1)
        about = _ABOUT_A_LESSON.format(name=path.name, top=top)
        notebook.cells.insert(1, nbformat.v4.new_markdown_cell(about))
        notebook.metadata.language_info = {"name": "python", "pygments_lexer": "ipython3"}
        place(path, source).write_text(json.dumps(notebook), "utf-8")


def front_page() -> str:
    """The playground, and the contents. The manual is in the order of the README's table."""
    examples = tomllib.loads((HERE / "playground" / "examples.toml").read_text("utf-8"))
    as_json = json.dumps(examples["example"]).replace("<", "\\u003c")
    in_table = reversed(dict.fromkeys(reversed(linked_from(README))))  # That table comes last.
    in_docs = [x for x in [*in_table, *sorted(PAGES)] if x.parent == ROOT / "docs"]
    start = "Playground <self>", "Install and start <README>", "Lessons <notebooks/README>"
    return "\n".join(
        [
            (HERE / "index.md").read_text("utf-8").replace("{{examples}}", as_json),
            _contents("", [], *start),
            _contents("Manual", dict.fromkeys(x for x in in_docs if x not in REFERENCE)),
            _contents("Reference", REFERENCE),
            _contents("Project", PROJECT),
        ]
    )


def _contents(caption: str, pages: Iterable[Path], *entries: str) -> str:
    options = [":hidden:", f":caption: {caption}"] if caption else [":hidden:"]
    names = [f"/{page.relative_to(ROOT).as_posix()}" for page in pages]
    return "\n".join(["```{toctree}", *options, "", *entries, *names, "```"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--output", type=Path, default=ROOT / "build" / "site", metavar="FOLDER")
    parser.add_argument(
        "--run-only",
        nargs="*",
        metavar="PREFIX",
        help="run only the lessons whose names start so; the others show their stored stills",
    )
    options = parser.parse_args()
    output = options.output
    is_free = not output.exists() or (output.is_dir() and not any(output.iterdir()))
    if not is_free and not all((output / name).exists() for name in _ONLY_IN_OUR_SITE):
        parser.error(f"{output} is not this site, and a build would replace it. Name a new folder.")
    if any(output.rglob(".git")):
        parser.error(f"A build would delete the .git in {output}. Build elsewhere, and copy it in.")
    for prefix in options.run_only or []:
        if not any(path.name.startswith(prefix) for path in NOTEBOOKS):
            parser.error(f"no notebook's name starts with {prefix!r}. Try a number, such as 02.")
    runtime.fetch()
    with tempfile.TemporaryDirectory() as folder:
        source, site = Path(folder, "source"), Path(folder, "site")
        runtime.write(site)
        gather_pages(source)
        gather_lessons(source, site, options.run_only)
        (source / "index.md").write_text(front_page(), "utf-8")
        print("Writing the pages", flush=True)
        flags = ["--quiet", "--fail-on-warning", "--doctree-dir", f"{folder}/doctrees"]
        if build_main([*flags, "--conf-dir", str(HERE), str(source), str(site)]):
            sys.exit(f"Sphinx found the faults above, so {output} is unchanged.")
        if output.exists():
            shutil.rmtree(output)
        shutil.copytree(site, output)
    print(f"The site is in {output}. To see it: python -m http.server -b 127.0.0.1 -d {output}")


if __name__ == "__main__":
    main()
