import functools

import pytest

import autograd_lab as al
from autograd_lab.compiler import native_is_installed


@pytest.fixture(params=["eager", "eager in NumPy", "numpy", "host", "avx2", "baseline"])
def run(request, monkeypatch):
    """Wraps a function to run eagerly, as NumPy code, or as machine code for each processor."""
    if request.param in ("eager in NumPy", "numpy"):  # Then NumPy packs and unpacks too.
        monkeypatch.setenv("AUTOGRAD_LAB_BACKEND", "numpy")
    if request.param.startswith("eager"):
        return lambda f: f
    if request.param == "numpy":
        return functools.partial(al.jit, backend="numpy")
    if not native_is_installed():
        pytest.skip("needs llvmlite")
    monkeypatch.setenv("AUTOGRAD_LAB_CPU", request.param)
    return functools.partial(al.jit, backend="native")
