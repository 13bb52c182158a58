import subprocess
import sys

import pytest

import autograd_lab as al

HEAVY = {"IPython", "matplotlib", "llvmlite", "mpi4py", "tqdm", "ml_dtypes", "pandas", "torch"}


@pytest.mark.parametrize(
    "statement",
    [
        "import autograd_lab",
        "from autograd_lab import data, distribute, nn, optimizers, precision, testing, widgets",
    ],
)
def test_heavy_libraries_load_only_on_first_use(statement):
    code = f"{statement}; import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not HEAVY.intersection(loaded)


def test_a_numpy_function_asked_of_the_top_level_points_to_its_home():
    with pytest.raises(AttributeError, match=r"Use autograd_lab\.numpy\.sin"):
        al.sin(1.0)
