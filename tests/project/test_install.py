"""Installs the committed project as a user would, far from the checkout. These need a network."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.slow


def run(*command, cwd):
    away = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run([*map(str, command)], cwd=cwd, env=away, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout + done.stderr


@pytest.fixture
def tools(tmp_path):
    """The bin folder of an empty environment."""
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    return tmp_path / "env" / "bin"


@pytest.fixture
def clone(tmp_path):
    run("git", "clone", ROOT, "clone", cwd=tmp_path)
    return tmp_path / "clone"


def served_files(tools, home):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    flags = ["--no-browser", "--ip=127.0.0.1", "--port", str(port)]
    flags += ["--ServerApp.port_retries=0"]
    environment = os.environ | {"HOME": str(home), "JUPYTER_TOKEN": os.urandom(8).hex()}
    url = f"http://127.0.0.1:{port}/api/contents?token={environment['JUPYTER_TOKEN']}"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    command = [tools / "autograd-lab", "course", *flags]
    with subprocess.Popen(command, cwd=home, env=environment) as server:
        try:
            for _ in range(240):
                assert server.poll() is None, "The server stopped."
                with contextlib.suppress(OSError), direct.open(url, timeout=30) as answer:
                    return {entry["name"] for entry in json.load(answer)["content"]}
                time.sleep(0.5)
            pytest.fail("The server never answered.")
        finally:
            server.send_signal(signal.SIGTERM)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_serves_the_course_and_its_copy_passes(source, tools, clone, tmp_path):
    requirement = f"git+{clone.as_uri()}"
    if source == "wheel":
        run(tools / "pip", "wheel", "--no-deps", "-w", "dist", clone, cwd=tmp_path)
        (requirement,) = tmp_path.glob("dist/*.whl")
    run(tools / "pip", "install", requirement, cwd=tmp_path)
    notebooks = {path.name for path in clone.glob("notebooks/*.ipynb")}
    assert "00_tour.ipynb" in notebooks
    assert notebooks <= served_files(tools, tmp_path)
    assert "The course can run here." in run(tools / "autograd-lab", "--check", cwd=tmp_path)
    checked = "course" if source == "wheel" else "course/00_tour.ipynb"
    run(tools / "pytest", "--nbval", checked, cwd=tmp_path)


# From Colab's published list of packages. Its Jupyter is years older than JupyterLab's.
COLAB = "ipython==7.34.0 ipykernel==6.17.1 ipywidgets==7.7.1 jupyter_client==7.4.9 traitlets==5.7.1"
COLAB += " anywidget==0.9.21 numpy==2.1.3 matplotlib==3.10.0 llvmlite==0.44.0 nbclient==0.10.4"


def test_colabs_copies_install_a_wheel_and_run_among_colabs_packages(tools, clone, tmp_path):
    run(tools / "pip", "install", *COLAB.split(), cwd=tmp_path)
    run(tools / "pip", "wheel", "--no-deps", "-w", "dist", clone, cwd=tmp_path)
    (wheel,) = tmp_path.glob("dist/*.whl")
    run(sys.executable, "-m", "autograd_lab._cli", "copies", "--colab", wheel, cwd=tmp_path)
    copies = sorted(path for path in tmp_path.glob("copies/*") if "real_model" not in path.name)
    run(tools / "jupyter-execute", "--inplace", *copies, cwd=tmp_path)
    assert all("autograd_lab is installed.\\n" in path.read_text("utf-8") for path in copies)
    installed = run(tools / "pip", "freeze", cwd=tmp_path).split()
    assert {"ipywidgets==7.7.1", "ipykernel==6.17.1", "numpy==2.1.3"} <= set(installed)


def test_binder_folder_is_accepted_and_is_enough_for_the_tour(tools, clone, tmp_path):
    run(tools / "pip", "install", "-r", "binder/requirements.txt", cwd=clone)
    run(tools / "pytest", "--nbval", "notebooks/00_tour.ipynb", cwd=clone)
    run(tools / "pip", "install", "jupyter-repo2docker", cwd=tmp_path)
    recipe = run(tools / "repo2docker", "--no-build", ".", cwd=clone)
    assert "binder/requirements.txt" in recipe
    assert "python=3.12" in recipe
