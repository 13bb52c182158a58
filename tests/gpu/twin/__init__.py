"""Two stand-ins for a GPU, so that the whole back end runs on the processor.

They take the place of NVIDIA's two C libraries, the driver and cuBLAS, and g++ takes that of NVRTC.
So `driver.py`, `blas.py`, NVIDIA's bindings and the kernels' text all run unchanged.
"""

import ctypes
import functools
import hashlib
import importlib.metadata
import os
import re
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace

HERE = Path(__file__).parent
IS_SANITIZED = "libasan" in os.environ.get("LD_PRELOAD", "")
_FLAGS = ["-std=c++17", "-shared", "-fPIC", "-pipe", "-w", "-ffp-contract=off"]
# The second also stops at a pack that is not aligned, which a processor would let pass.
_CHECKS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
_folder = tempfile.TemporaryDirectory()


class Counts(ctypes.Structure):
    """What one GPU has been asked to do, and its bytes of memory."""

    _fields_ = [(x, ctypes.c_size_t) for x in ("launches", "replays", "waits", "used", "capacity")]


def nvidia_header(package, name):
    return next(x.locate() for x in importlib.metadata.files(package) if x.name == name)


def _built(source, *flags):
    """Another thread may build the same, so the file gets its name only when it is whole."""
    path = Path(_folder.name, hashlib.sha1(source.encode()).hexdigest() + ".so")
    if not path.exists():
        unfinished = path.with_suffix(f".{threading.get_ident()}")
        command = ["g++", *_FLAGS, *_CHECKS * IS_SANITIZED, "-x", "c++", "-", *flags]
        plain = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
        done = subprocess.run(
            [*command, "-o", unfinished], input=source, text=True, capture_output=True, env=plain
        )
        assert not done.returncode, done.stderr[:3000]
        unfinished.replace(path)
    return str(path)


@functools.cache
def library():
    source = "".join(f'#include "{path}"\n#undef NEED\n#undef ON\n' for path in HERE.glob("*.cpp"))
    headers = nvidia_header("nvidia-cuda-runtime", "cuda.h").parent
    # Its calls of its own functions must not go to another library that has their names.
    return ctypes.CDLL(_built(source, "-O2", f"-I{headers}", "-Wl,-Bsymbolic"))


def counts_of(number):
    library().counts_of.restype = ctypes.POINTER(Counts)
    return library().counts_of(number).contents


def pretend(monkeypatch, **facts):
    """Sets what the driver reports: `visible_gpus`, `driver_version` or `architecture`."""
    for name, value in facts.items():
        monkeypatch.setattr(ctypes.c_int.in_dll(library(), name), "value", value)


def stand_in_for_nvidias_libraries():
    """NVIDIA's bindings load the driver once in a process, so this must come before any call."""
    from cuda.pathfinder import load_nvidia_dynamic_lib as real

    def load(name):
        if name not in ("cuda", "cublas"):
            return real(name)
        return SimpleNamespace(abs_path=library()._name, _handle_uint=library()._handle)

    for module in list(sys.modules.values()):  # Some may have imported it already.
        if getattr(module, "__dict__", {}).get("load_nvidia_dynamic_lib") is real:
            module.load_nvidia_dynamic_lib = load


def compile_for_the_twin(driver, source):
    entries = ""
    for kernel in source.split('extern "C"')[1:]:
        threads_meet = "across<" in kernel or "__syncthreads" in kernel
        entries += f"ENTRY({re.search('kernel[0-9]+', kernel)[0]}, {threads_meet:d})\n"
    text = f"{(HERE / 'builtins.h').read_text()}namespace twin {{\n{source}\n{entries}}}\n"
    return os.fsencode(_built(text, "-x", "none", library()._name)) + b"\0"
