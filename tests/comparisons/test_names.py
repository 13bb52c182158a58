"""Each dotted name of another library that a table in the docs or the lessons gives exists."""

import functools
import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "docs" / "differences.md", *sorted(ROOT.glob("notebooks/*.ipynb"))]
MODULES = {
    "torch": "torch",
    "jax": "jax",
    "jnp": "jax.numpy",
    "tf": "tensorflow",
    "keras": "keras",
    "flax": "flax",
    "optax": "optax",
    "jmp": "jmp",
}


@pytest.mark.parametrize("prefix", MODULES)
def test_the_names_exist(library, prefix):
    module = library(MODULES[prefix])
    text = "\n".join(page.read_text("utf-8") for page in PAGES)
    names = set(re.findall(rf"(?<![\w.]){prefix}\.(\w[\w.]*\w)", text))
    assert names
    for name in names:
        try:
            functools.reduce(getattr, name.split("."), module)
        except AttributeError:  # A module that its package does not import by itself.
            owner, _, last = f"{module.__name__}.{name}".rpartition(".")
            assert hasattr(__import__(owner, fromlist=[last]), last), name
