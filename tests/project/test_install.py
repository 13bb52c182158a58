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
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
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
    flags = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port", str(port)]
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
    checked = "course" if source == "wheel" else "course/00_tour.ipynb"
    run(tools / "pytest", "--nbval", checked, cwd=tmp_path)


def test_binder_folder_is_accepted_and_is_enough_for_the_tour(tools, clone, tmp_path):
    run(tools / "pip", "install", "-r", "binder/requirements.txt", cwd=clone)
    run(tools / "pytest", "--nbval", "notebooks/00_tour.ipynb", cwd=clone)
    run(tools / "pip", "install", "jupyter-repo2docker", cwd=tmp_path)
    recipe = run(tools / "repo2docker", "--no-build", ".", cwd=clone)
    assert "binder/requirements.txt" in recipe
    assert "python=3.12" in recipe
