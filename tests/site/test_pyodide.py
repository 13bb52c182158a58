"""The package in real Pyodide, under Node.js."""

import json
import re
import shutil
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from docs.site import runtime
from tests.site.serving import served

# From a copy, since a file among the packages is not taken for the user's.
RUN = """
import runpy, shutil, sys

def run(script, *arguments):
    sys.argv[1:] = arguments
    runpy.run_path(shutil.copy(script, "/tmp"))
"""
INSTALL = """
import glob, os, site

shutil.unpack_archive(glob.glob("wheels/micropip-*")[0], site.getsitepackages()[0], "zip")
import micropip

await micropip.install("emfs:" + os.path.abspath(glob.glob("*.whl")[0]), index_urls={index!r})
run("installed_wheel.py")
"""


def passed(script, *folders):
    return re.findall(r"passed: (\w+)", runtime.run_in_pyodide(RUN + script, *folders))


def test_the_main_paths_give_the_right_values():
    script = "run('tests/site/wasm32.py'); run('tests/project/numpy_alone.py', 'float16')"
    parts = ["wasm32", "tapes", "transforms", "jit", "fit", "diagnose", "trace"]
    assert passed(script, runtime.ROOT, runtime.PACKAGES) == parts


def test_pyodides_own_distribution_has_what_the_errors_ask_for():
    listed = json.loads((runtime.PYODIDE_FOLDER / "pyodide-lock.json").read_text())["packages"]
    project = tomllib.loads((runtime.ROOT / "pyproject.toml").read_text())["project"]
    allowed = {x.name: x.specifier for x in map(Requirement, project["dependencies"])}
    for name in "ml_dtypes", "matplotlib", "pillow", "safetensors":
        assert listed[canonicalize_name(name)]["version"] in allowed[name]


@pytest.mark.slow
def test_micropip_installs_the_wheel_with_all_that_it_requires(tmp_path):
    """pip reads markers for this machine, so it only fills a local index. micropip resolves."""
    wheels, index = tmp_path / "wheels", tmp_path / "index"
    pip = [sys.executable, "-m", "pip", "-q"]
    download = [*pip, "download", "-d", wheels]
    subprocess.run([*pip, "wheel", "--no-deps", "-w", tmp_path, runtime.ROOT], check=True)
    subprocess.run([*download, "anywidget"], check=True)
    compiled = {x.name.split("-")[0] for x in wheels.iterdir() if "-none-any" not in x.name}
    compiled -= {"psutil"}  # It has no wheel for Pyodide, where IPython does not ask for it.
    for_pyodide = [*download, "--no-deps", *runtime.pip_options()]
    subprocess.run([*for_pyodide, f"numpy=={runtime.NUMPY}", "micropip", *compiled], check=True)
    for wheel in wheels.iterdir():
        folder = index / canonicalize_name(wheel.name.split("-")[0])
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(wheel, folder)
    shutil.copy(runtime.ROOT / "tests" / "site" / "installed_wheel.py", tmp_path)
    with served(index) as server:
        assert passed(INSTALL.format(index=server.url), tmp_path) == ["widgets"]
