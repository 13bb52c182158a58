"""NumPy is the only library that the engine, training, the diagnosis and a trace's still need."""

import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_main_paths_give_the_right_values_with_numpy_alone(dtype):
    script = Path(__file__).with_name("numpy_alone.py")
    run = subprocess.run([sys.executable, script, dtype], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    passed = re.findall(r"passed: (\w+)", run.stdout)
    assert passed == ["tapes", "transforms", "jit", "fit", "diagnose", "trace"]
