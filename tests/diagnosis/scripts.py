"""Diagnoses programs that live in real files, and applies the edits that it offers."""

import json
import linecache
import os
import runpy
import subprocess
import sys
import textwrap
from pathlib import Path

import autograd_lab as al

HEAD = """\
import numpy as np
import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import nn, optimizers, precision
al.random.seed(0)
rng, options = np.random.default_rng(0), {}
"""
_REPORT = """
import json, runpy, sys
import autograd_lab as al
names = runpy.run_path(sys.argv[1])
report = al.diagnose(*names["subject"], **names["options"])
print(json.dumps([str(finding) for finding in report.findings]))
"""


def write(path, body):
    """The script leaves the arguments of `diagnose` in `subject` and `options`."""
    path.write_text(HEAD + textwrap.dedent(body), "utf-8")
    return path


def diagnosed(path):
    linecache.checkcache()
    linecache.cache.pop(str(path), None)
    names = runpy.run_path(str(path))
    return al.diagnose(*names["subject"], **names["options"])


def findings_in_a_new_process(path):
    environment = os.environ | {"PYTHONPATH": str(Path(al.__file__).parent.parent)}
    command = [sys.executable, "-B", "-W", "error::UserWarning", "-c", _REPORT, path]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, f"{path.read_text('utf-8')}\n{done.stderr}"
    return json.loads(done.stdout.splitlines()[-1])


def apply(edits):
    for filename in {edit[0] for edit in edits}:
        lines = Path(filename).read_text("utf-8").split("\n")
        for _, lineno, old_line, new_text in (edit for edit in edits if edit[0] == filename):
            assert lines[lineno - 1] == old_line
            lines[lineno - 1] = new_text
        Path(filename).write_text("\n".join(lines), "utf-8")
