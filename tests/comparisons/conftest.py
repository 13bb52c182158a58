"""What the docs and the lessons say of other libraries, held against those libraries.

`make test-comparisons` installs them. Each is imported by a fixture, so that collecting these tests
costs nothing, and a missing library skips only its own.
"""

import importlib
import os

import pytest


def imported(name):
    if os.environ.get("AUTOGRAD_LAB_REQUIRE_LIBRARIES"):
        return importlib.import_module(name)
    return pytest.importorskip(name, reason=f"needs {name}, which `make test-comparisons` installs")


@pytest.fixture(scope="session")
def library():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERAS_BACKEND", "jax")
        patch.setenv("JAX_NUM_CPU_DEVICES", "2")
        yield imported


@pytest.fixture
def torch(library):
    return library("torch")


@pytest.fixture
def jax(library):
    return library("jax")


@pytest.fixture
def keras(library, jax):
    return library("keras")


@pytest.fixture
def tf(library, jax):  # TensorFlow imports Keras, whose back end is JAX here.
    return library("tensorflow")
