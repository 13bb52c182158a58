"""The `autograd-lab` command."""

import json
import os
import re
import subprocess
import sys
import time
import urllib.request

import pytest

import autograd_lab as al
from autograd_lab import _cli

SCRIPT = """\
import sys
import autograd_lab as al
from helper import FACTOR

if __name__ == "__main__":
    x = al.Variable(float(sys.argv[1]) if sys.argv[1:] else 2.0)
    y = x * FACTOR
"""


@pytest.fixture
def launched(monkeypatch, tmp_path):
    """Stands in for JupyterLab, and collects the folder and the flags of each start."""
    starts = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_cli, "_start_jupyterlab", lambda *start: starts.append(start))
    return starts


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "helper.py").write_text("FACTOR = 3")
    (tmp_path / "code" / "script.py").write_text(SCRIPT)
    yield tmp_path / "code" / "script.py"
    sys.modules.pop("helper", None)


def status_of(*arguments):
    try:
        return _cli.main([str(word) for word in arguments])
    except SystemExit as stop:
        return stop.code


def test_the_course_is_copied_with_what_its_checks_need(launched, tmp_path):
    assert status_of("my course") == 0
    folder = tmp_path / "my course"
    assert launched == [(folder, [])]
    for name in "00_tour.ipynb", "conftest.py":
        assert (folder / name).read_bytes() == (_cli.course_source() / name).read_bytes()
    specs = [
        {x.name for x in root.glob("specs/*.ipynb")} for root in (folder, _cli.course_source())
    ]
    assert specs[0] == specs[1]
    assert not [*folder.rglob("__pycache__"), *folder.rglob("*.part")]


def test_edits_stay_and_deleted_files_come_back(launched, tmp_path, capsys):
    status_of("course", "--copy-only")
    (tmp_path / "course" / "00_tour.ipynb").write_text("my answers")
    (tmp_path / "course" / "conftest.py").unlink()
    status_of("course", "--copy-only")
    assert (tmp_path / "course" / "00_tour.ipynb").read_text() == "my answers"
    assert (tmp_path / "course" / "conftest.py").exists()
    assert "1 copied" in capsys.readouterr().out.splitlines()[-1]
    assert not launched


def test_an_interrupted_copy_leaves_no_half_file(launched, tmp_path, monkeypatch):
    def fill_the_disk(source, target):
        target.write_text("half")
        raise OSError("No space left on device")

    monkeypatch.setattr(_cli.shutil, "copyfile", fill_the_disk)
    assert status_of("course") == 1
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_without_a_folder_a_copy_is_made_once(launched, tmp_path, monkeypatch):
    status_of()
    monkeypatch.chdir(tmp_path / _cli.DEFAULT_FOLDER)
    status_of()
    assert [folder for folder, _ in launched] == [tmp_path / _cli.DEFAULT_FOLDER] * 2


@pytest.mark.parametrize(
    ("line", "flags"),
    [
        ("here --no-browser --port 8890", "--no-browser --port 8890"),
        ("--port 8890 here", "--port 8890"),
        ("--no-browser here --ServerApp.token=a", "--no-browser --ServerApp.token=a"),
        ("--port=8890 --watch here", "--port=8890 --watch"),
    ],
)
def test_other_flags_go_to_jupyterlab(launched, tmp_path, line, flags):
    status_of(*line.split())
    assert launched == [(tmp_path / "here", flags.split())]


def test_help_and_version_copy_nothing(launched, tmp_path, capsys):
    assert [status_of("--version"), status_of("--help"), status_of("trace", "--help")] == [0] * 3
    printed = capsys.readouterr().out
    assert printed.startswith(f"autograd-lab {al.__version__}\n")
    assert "FOLDER" in printed
    assert "--max-ops" in printed
    assert not list(tmp_path.iterdir())


def test_a_file_in_place_of_the_folder_is_a_clear_error(launched, tmp_path, capsys):
    (tmp_path / "train.py").write_text("mine")
    assert status_of("train.py") == 2
    assert "autograd-lab trace train.py -o" in capsys.readouterr().err
    assert (tmp_path / "train.py").read_text() == "mine"


@pytest.mark.parametrize(
    ("user", "given", "added"),
    [(0, [], True), (1000, [], False), (0, ["--ServerApp.allow_root=False"], False)],
)
def test_root_may_start_jupyterlab(user, given, added, tmp_path, monkeypatch):
    starts = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "geteuid", lambda: user, raising=False)
    monkeypatch.setattr("jupyterlab.labapp.LabApp.launch_instance", starts.append)
    assert status_of("course", *given) == 0
    assert ("--allow-root" in starts[0]) == added


@pytest.mark.slow
def test_jupyterlab_serves_the_copy(tmp_path):
    names = "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"
    environment = os.environ | {name: str(tmp_path / name) for name in names}
    command = [sys.executable, "-m", "autograd_lab._cli", tmp_path / "course", "--no-browser"]
    command += ["--ip", "127.0.0.1", "--port=0", "--IdentityProvider.token=word"]
    log = tmp_path / "log"
    with log.open("w") as output:
        server = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 120
        while not (found := re.search(r"http://127\.0\.0\.1:[1-9]\d*", log.read_text())):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"{found[0]}/api/contents?token=word", timeout=60) as reply:
            assert "00_tour.ipynb" in [entry["name"] for entry in json.load(reply)["content"]]
    finally:
        server.terminate()
        server.wait(30)


@pytest.mark.parametrize("suffix", [".html", ".svg", ".dot"])
def test_a_scripts_trace_is_written(script, suffix, capsys):
    argv = sys.argv
    assert status_of("trace", script, "-o", f"out{suffix}", "--", "5") == 0
    assert "y = 15, grad x = 3" in capsys.readouterr().out
    assert "y = x * FACTOR" in (script.parent.parent / f"out{suffix}").read_text(encoding="utf-8")
    assert sys.argv is argv


@pytest.mark.parametrize(
    ("ending", "status", "said"),
    [
        ("sys.exit()", 0, ""),
        ("import os; os.chdir('code')", 0, ""),
        ("sys.exit(3)", 3, ""),
        ("sys.exit('No data')", 1, "No data"),
        ("1 / 0", 1, 'script.py", line 8'),
    ],
)
def test_however_a_script_ends_its_ops_are_saved(script, capsys, ending, status, said):
    script.write_text(SCRIPT + ending)
    assert status_of("trace", script, "-o", "out.dot") == status
    assert "y = x * FACTOR" in (script.parent.parent / "out.dot").read_text(encoding="utf-8")
    errors = capsys.readouterr().err
    assert said in errors
    assert "runpy" not in errors


def test_a_script_that_fails_before_any_op_leaves_the_old_file(script, capsys):
    old = script.parent.parent / "out.svg"
    old.write_text("yesterday's")
    script.write_text("x = = 1")
    assert status_of("trace", script, "-o", old) == 1
    assert "SyntaxError" in capsys.readouterr().err
    assert old.read_text() == "yesterday's"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "latin-1"])
def test_a_script_from_windows_keeps_its_source(script, encoding):
    lines = ["import autograd_lab as al", "größe = al.Variable(2.0)", "y = größe * 3 + 1", ""]
    cookie = ["# coding: latin-1"] * (encoding == "latin-1")
    script.write_bytes("\r\n".join(cookie + lines).encode(encoding))
    assert status_of("trace", script, "-o", "out.dot") == 0
    assert '"größe * 3\\n6' in (script.parent.parent / "out.dot").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("missing.py -o out.svg", "no file missing.py"),
        ("code/script.py -o out.pdf", ".html, .svg"),
        ("code/script.py -o nowhere/out.svg", "folder that exists"),
        ("code/script.py -o out.svg --max-ops 0", "1 or more"),
        ("code/script.py", "-o"),
    ],
)
def test_bad_arguments_are_refused_before_the_script_runs(script, capsys, line, message):
    script.write_text("print('ran')")
    assert status_of("trace", *line.split()) == 2
    printed = capsys.readouterr()
    assert message in printed.err
    assert not printed.out
