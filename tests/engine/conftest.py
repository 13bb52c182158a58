import pytest

import autograd_lab as al
from autograd_lab.compiler import native_is_installed


def use_backend(name, monkeypatch):
    if name == "native" and not native_is_installed():
        pytest.skip("llvmlite is not installed")
    monkeypatch.setenv("AUTOGRAD_LAB_BACKEND", name)
    return name


@pytest.fixture(params=["numpy", "native"])
def backend(request, monkeypatch):
    """Runs a test once with each back end as the default."""
    return use_backend(request.param, monkeypatch)


@pytest.fixture(params=["eager", "numpy", "native"])
def staged(request, monkeypatch):
    """A decorator: nothing, and then `jit` on each back end."""
    if request.param == "eager":
        return lambda f: f
    use_backend(request.param, monkeypatch)
    return al.jit
