"""A stand-in for NVIDIA's driver, which runs the very same CUDA text on the processor."""

import ctypes
import functools
import hashlib
import os
import re
import subprocess
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from autograd_lab.compiler.cuda.lower_products import layout

HERE = Path(__file__).parent
IS_SANITIZED = "libasan" in os.environ.get("LD_PRELOAD", "")
_FLAGS = ["-std=c++17", "-shared", "-fPIC", "-pipe", "-w", "-ffp-contract=off"]
# The second also stops at a pack that is not aligned, which a processor would let pass.
_CHECKS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
_folder = tempfile.TemporaryDirectory()
_one_at_a_time = threading.RLock()

_libc = ctypes.CDLL(None)
_libc.posix_memalign.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t
_libc.free.argtypes = (ctypes.c_void_p,)


def _built(source):
    """Another thread may build the same, so the file gets its name only when it is whole."""
    path = Path(_folder.name, hashlib.sha1(source.encode()).hexdigest() + ".so")
    if not path.exists():
        unfinished = path.with_suffix(f".{threading.get_ident()}")
        command = ["g++", *_FLAGS, *_CHECKS * IS_SANITIZED, "-x", "c++", "-", "-o", unfinished]
        done = subprocess.run(command, input=source, text=True, capture_output=True, env=_plain())
        assert not done.returncode, done.stderr[:3000]
        unfinished.replace(path)
    return str(path)


def _plain():
    return {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}


@functools.cache
def _launcher():
    launch = ctypes.CDLL(_built((HERE / "twin_threads.cpp").read_text()), ctypes.RTLD_GLOBAL).launch
    launch.restype = ctypes.c_bool
    return launch


def _queued(method):
    """Like a stream's work: noted down while a graph is recorded, and otherwise done."""

    def enqueue(self, *args):
        with _one_at_a_time:
            if self.recording is None:
                self.launches += 1
                method(self, *args)
            else:
                self.recording.append(functools.partial(method, self, *args))

    return enqueue


class TwinDriver:
    model = "twin"

    def __init__(self):
        self.sizes = {}  # Of what is allocated, by address.
        self.capacity = 2**32
        self.recording = None
        self.launches = self.replays = self.waits = 0

    def allocate(self, nbytes):
        if nbytes > self.free_and_total()[0]:
            return None
        address = ctypes.c_void_p()
        assert not _libc.posix_memalign(ctypes.byref(address), 256, nbytes)
        ctypes.memset(address, 0xFF, nbytes)  # NaN in every format, if it is read before it is set.
        self.sizes[address.value] = nbytes
        return address.value

    def free(self, address):
        del self.sizes[address]
        _libc.free(address)

    def free_and_total(self):
        return self.capacity - sum(self.sizes.values()), self.capacity

    def upload(self, address, data, nbytes):
        ctypes.memmove(address, bytes(data), nbytes)

    def download(self, data, address):
        self.wait()
        ctypes.memmove(data.ctypes.data, address, data.nbytes)

    def wait(self):
        assert self.recording is None
        self.waits += 1

    def compile(self, source):
        _, *kernels = source.split('extern "C"')
        names = [re.search(r"kernel\d+", kernel)[0] for kernel in kernels]
        entries = "".join(f"ENTRY({name})\n" for name in names)
        path = _built(f"{(HERE / 'twin.h').read_text()}namespace twin {{\n{source}\n{entries}}}\n")
        return path, ["across<" in kernel or "__syncthreads" in kernel for kernel in kernels]

    def load(self, binary, names):
        _launcher()
        library = ctypes.CDLL(binary[0])
        return [(library[f"run_{name}"], x) for name, x in zip(names, binary[1], strict=True)]

    @_queued
    def launch(self, function, blocks, threads, addresses):
        assert blocks > 0 and threads <= 1024 and threads % 32 == 0 and len(addresses) <= 512
        arguments = (ctypes.c_void_p * len(addresses))(*addresses)
        assert _launcher()(function[0], arguments, blocks, threads, ctypes.c_bool(function[1]))

    @_queued
    def multiply(self, product, *addresses):
        views = product.target, product.left, product.right
        target, left, right = map(_as_cublas_sees_it, views, addresses)
        assert left.dtype == right.dtype and not layout(product.target)[0]
        with np.errstate(all="ignore"):
            target[...] = left.astype(product.left.dtype) @ right.astype(product.right.dtype)

    def record(self, launch_all):
        with _one_at_a_time:
            recording = self.recording = []
            try:
                launch_all()
            finally:
                self.recording = None
        return recording

    def replay(self, recording):
        with _one_at_a_time:
            self.replays += 1
            for launch in recording:
                launch()

    def alarm(self):
        flag = ctypes.c_bool(False)
        return SimpleNamespace(address=ctypes.addressof(flag), flag=flag, at_mark=None)

    def mark(self, alarm):
        alarm.at_mark, self.newest_alarm = alarm.flag.value, alarm

    def has_rung(self, alarm):
        assert alarm.at_mark is alarm.flag.value
        self.waits += alarm is self.newest_alarm  # Behind an older one, more work is queued.
        return alarm.at_mark


def _as_cublas_sees_it(view, address):
    (is_turned, apart), dtype = layout(view), view.buffer.stored
    strides = np.array([view.strides[0], *([1, apart] if is_turned else [apart, 1])])
    assert strides[0] >= 0 and apart >= view.shape[1 if is_turned else 2]
    nbytes = (int(strides @ (np.array(view.shape) - 1)) + 1) * dtype.itemsize
    ctypes.string_at(address + nbytes - 1, 1)  # For the sanitizer, which does not watch NumPy.
    memory = (ctypes.c_char * nbytes).from_address(address)
    return np.ndarray(view.shape, dtype, memory, 0, strides * dtype.itemsize)
