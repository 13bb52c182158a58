import importlib.util

import pytest

if importlib.util.find_spec("llvmlite") is None:
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(params=["host", "avx2", "baseline"])
def cpu(request, monkeypatch):
    """Runs a test with the code for each kind of processor. None exceeds this one."""
    monkeypatch.setenv("AUTOGRAD_LAB_CPU", request.param)
    return request.param
