"""What the site needs in a browser: Pyodide, NumPy for it, and MathJax.

python docs/site/runtime.py    # Only fetches them.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.resolve().parents[1]

PYODIDE, NUMPY = "314.0.8", "2.6.0"
MATHJAX = "3.2.2"  # The last whose one file holds its glyphs. Version 4 fetches fonts.

FETCHED = ROOT / "build" / "site-cache" / f"pyodide-{PYODIDE}-numpy-{NUMPY}-mathjax-{MATHJAX}"
PYODIDE_FOLDER = FETCHED / "node_modules" / "pyodide"
PACKAGES = FETCHED / "packages"

_PYODIDE_FILES = "pyodide.mjs", "pyodide.asm.mjs", "pyodide.asm.wasm"
_NOT_FOR_RUNNING = "__pycache__", "tests", "*.pyi", "*.pxd", "*.h", "*.a", "f2py", "_examples"


def tool(name: str) -> str:
    if (found := shutil.which(name)) is None:
        raise SystemExit(
            f"The site needs Node.js 18 or newer with npm, to fetch Pyodide, but `{name}` is not "
            "on PATH. Install them (on Debian: apt-get install nodejs npm), and try again."
        )
    return found


def _run(purpose: str, *command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, encoding="utf-8")
    if done.returncode:
        raise SystemExit(f"{done.stdout[-3000:]}{done.stderr[-3000:]}\nCould not {purpose}.")
    return done.stdout


def fetch() -> None:
    if FETCHED.exists():
        return
    npm = tool("npm"), "install", "--no-save", "--no-audit", "--ignore-scripts"
    print(f"Fetching Pyodide {PYODIDE}, NumPy {NUMPY} and MathJax {MATHJAX}", flush=True)
    FETCHED.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=FETCHED.parent) as temporary:
        folder = Path(temporary, "unfinished")
        wanted = f"pyodide@{PYODIDE}", f"mathjax@{MATHJAX}"
        _run("fetch Pyodide and MathJax with npm", *npm, "--prefix", folder, *wanted)
        _run(
            "fetch a NumPy for this Pyodide with pip",
            *(sys.executable, "-m", "pip", "install", "--no-compile", "--no-deps"),
            *pip_options(folder / "node_modules" / "pyodide"),
            *("--target", folder / PACKAGES.name, f"numpy=={NUMPY}"),
        )
        folder.rename(FETCHED)


def _lock(pyodide: Path = PYODIDE_FOLDER) -> dict:
    return json.loads((pyodide / "pyodide-lock.json").read_text("utf-8"))


def pip_options(pyodide: Path = PYODIDE_FOLDER) -> list[str]:
    """Pyodide itself says which wheels it can load, so a NumPy that does not match is refused."""
    info = _lock(pyodide)["info"]
    return [
        f"--platform=pyemscripten_{info['abi_version']}_wasm32",
        f"--python-version={info['python']}",
        "--only-binary=:all:",
        "--ignore-requires-python",  # Or an old pip compares that with the Python that runs it.
    ]


def run_in_pyodide(script: str, *folders: Path) -> str:
    """Returns what `script` prints. It can import from `folders`, and runs in the first."""
    node = tool("node"), HERE / "in_pyodide.mjs"
    return _run("run Python in Pyodide", *node, PYODIDE_FOLDER, script, *folders)


def write(site: Path) -> None:
    """Adds Pyodide, MathJax and `packages.zip` to the `_static` folder of a site."""
    static = site / "_static"
    (static / "pyodide").mkdir(parents=True)
    for name in _PYODIDE_FILES:
        shutil.copy(PYODIDE_FOLDER / name, static / "pyodide")
    # With no packages listed, it looks for none.
    (static / "pyodide" / "pyodide-lock.json").write_text(json.dumps(_lock() | {"packages": {}}))
    shutil.copy(FETCHED / "node_modules" / "mathjax" / "es5" / "tex-svg-full.js", static)
    with tempfile.TemporaryDirectory() as temporary:
        folder, ignore = Path(temporary), shutil.ignore_patterns(*_NOT_FOR_RUNNING)
        shutil.copytree(PACKAGES, folder, ignore=ignore, dirs_exist_ok=True)
        for package in ROOT / "autograd_lab", HERE / "playground":
            shutil.copytree(package, folder / package.name, ignore=ignore)
        run_in_pyodide((HERE / "precompile.py").read_text("utf-8"), folder)
        shutil.move(folder / "python_stdlib.zip", static / "pyodide")
        shutil.make_archive(str(static / "packages"), "zip", folder)


if __name__ == "__main__":
    fetch()
