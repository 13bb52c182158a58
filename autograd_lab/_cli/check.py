"""`autograd-lab --check`: tries each part, and says what to do about those that do not work.

Each trial runs in a process of its own, because a broken driver or MPI library can end one.
"""

import importlib.metadata
import os
import platform
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab._cli.handouts import course_source
from autograd_lab.base.location import without_location
from autograd_lab.compiler.devices import count_gpus
from autograd_lab.engine.placement import GPUS

_SECONDS = 120
_REINSTALL = "Install the package again, with its dependencies: pip install . in a clone"


def _versions(*names: str) -> str:
    return ", ".join(f"{name} {importlib.metadata.version(name)}" for name in names)


def _try_a_gradient(transform: Callable = lambda f: f, dtype: str = "float32") -> None:
    """The slope of x³ is 3x², which is exact here in every dtype."""
    slope = transform(al.grad(lambda x: anp.sum(x * x * x)))(al.constant([1, 2], dtype))
    np.testing.assert_array_equal(np.asarray(slope, "float32"), [3, 12])


def _engine() -> str:
    _try_a_gradient(dtype="float16")
    _try_a_gradient(lambda f: al.jit(f, backend="numpy"))
    return _versions("numpy")


def _narrow_floats() -> str:
    import ml_dtypes  # noqa: F401

    _try_a_gradient(dtype="bfloat16")
    return _versions("ml_dtypes")


def _saving() -> str:
    model = al.nn.Sequential([al.nn.Input((1,)), al.nn.Dense(1, kernel_initializer="ones")])
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.safetensors"))
        assert al.nn.load_model(path)(np.full((1, 1), 3, "float32")) == 3
    return _versions("safetensors")


def _pictures() -> str:
    from autograd_lab import widgets

    widgets.FloatExplorer().to_svg()
    return _versions("matplotlib", "ipywidgets", "anywidget")


def _jupyterlab() -> str:
    from jupyter_client.kernelspec import get_kernel_spec
    from jupyter_core.paths import jupyter_path
    from jupyterlab import labapp  # noqa: F401

    for name in "anywidget", "@jupyter-widgets/jupyterlab-manager":
        if not any(Path(folder, name).is_dir() for folder in jupyter_path("labextensions")):
            raise RuntimeError(f"JupyterLab lacks the extension {name}, so widgets cannot show")
    # A bare "python" stands for the one that runs JupyterLab.
    python = Path(get_kernel_spec("python3").argv[0])
    if python.is_absolute() and python.parent != Path(sys.executable).parent:
        raise RuntimeError(f"The python3 kernel is another Python: {python}")
    return f"{_versions('jupyterlab')}, {len(list(course_source().glob('*.ipynb')))} lessons"


def _native() -> str:
    _try_a_gradient(lambda f: al.jit(f, backend="native"))
    from autograd_lab.compiler.cpu import processor

    target = processor.current()
    return f"{_versions('llvmlite')}, {8 * target.vector_bytes}-bit vectors"


def _gpus() -> str:
    count, why_none = count_gpus()
    if not count:
        raise RuntimeError(why_none)
    for name in al.devices()[1:]:
        with al.device(name):
            _try_a_gradient(al.jit)
            assert (anp.ones((2, 3), "float16") @ anp.ones((3, 2), "float16")).sum() == 12
    return ", ".join(f"{gpu.name} is {gpu.model}" for gpu in GPUS.values())


def _try_replicas(strategy: al.distribute.Strategy) -> None:
    total = strategy.reduce("sum", strategy.run(lambda: al.constant(1.0)), axis=None)
    assert total == strategy.num_replicas_in_sync


def _threads() -> str:
    _try_replicas(al.distribute.MirroredStrategy(2))
    return f"{os.cpu_count()} cores"


def _mpi() -> str:
    _try_replicas(al.distribute.MPIStrategy())
    return _versions("mpi4py")


def _pytorch() -> str:
    import torch

    _try_a_gradient(lambda _: al.grad(al.from_torch(lambda x: torch.sum(x * x * x))))
    return _versions("torch")


def _imports(name: str) -> str:
    importlib.import_module(name)
    return _versions(name)


class _Part(NamedTuple):
    trial: Callable[[], str]
    """Returns what it found, or raises."""
    advice: str
    is_needed: bool = False


_PARTS = {
    "Tapes, and jit on NumPy": _Part(_engine, "pip install --upgrade numpy", True),
    "bfloat16 and float8": _Part(_narrow_floats, "pip install --upgrade ml_dtypes", True),
    "Saving models": _Part(_saving, "pip install --upgrade safetensors", True),
    "Widgets and plots": _Part(_pictures, _REINSTALL, True),
    "JupyterLab": _Part(
        _jupyterlab,
        "pip install --upgrade jupyterlab ipywidgets anywidget. To make the python3 kernel this "
        "Python: python -m ipykernel install --user",
        True,
    ),
    "jit to machine code": _Part(
        _native, "Without it jit uses NumPy, and is slower. pip install --upgrade llvmlite"
    ),
    "GPU": _Part(
        _gpus,
        "Every lesson runs without one. To use one, see docs/gpu.md.",
    ),
    "Replicas on threads": _Part(_threads, "Lesson 14 needs a Python that can start threads."),
    "Replicas over MPI": _Part(_mpi, "Only for several processes: pip install mpi4py mpich"),
    "PyTorch models": _Part(_pytorch, "For from_torch and lesson 17: pip install --upgrade torch"),
    "Pretrained models": _Part(
        partial(_imports, "transformers"), "For lesson 17: pip install transformers"
    ),
    "Marking": _Part(partial(_imports, "nbgrader"), "For instructors: pip install nbgrader"),
}


def try_here(name: str) -> None:
    """What the trial's own process runs. Its last line is its finding."""
    try:
        print(_PARTS[name].trial())
    except ModuleNotFoundError as error:
        sys.exit(f"{(error.name or '').partition('.')[0]} is not installed.")
    except Exception as error:
        sys.exit(" ".join(without_location(error).split()) or repr(error))


def _try_apart(name: str) -> tuple[bool, str]:
    code = f"from {__name__} import try_here; try_here({name!r})"
    # -P keeps a student's own numpy.py or random.py out, as it is for this process.
    command = [sys.executable, "-P", "-X", "utf8", "-c", code]
    try:
        done = subprocess.run(command, capture_output=True, timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        return False, f"It did not answer in {_SECONDS} s."
    said = (done.stderr if done.returncode else done.stdout).decode(errors="replace").splitlines()
    if done.returncode not in (0, 1) or not said:
        return False, f"It crashed, with status {done.returncode}."
    return done.returncode == 0, said[-1]


def main() -> int:
    """Returns 0 if all that the course needs works."""
    print(f"autograd-lab {al.__version__} in {Path(al.__file__).parent}")
    print(f"Python {platform.python_version()} at {sys.executable}, on {platform.platform()}\n")
    broken = []
    findings = ThreadPoolExecutor(2).map(_try_apart, _PARTS)
    for (name, part), (works, finding) in zip(_PARTS.items(), findings, strict=True):
        mark = "yes" if works else "NO" if part.is_needed else "no"
        lines = textwrap.wrap(finding, 68) + ([] if works else textwrap.wrap(part.advice, 68))
        print(f"{mark:4}{name:26}" + f"\n{'':30}".join(lines), flush=True)
        if part.is_needed and not works:
            broken.append(name)
    print(f"\nThe course needs: {'; '.join(broken)}." if broken else "\nThe course can run here.")
    return 1 if broken else 0
