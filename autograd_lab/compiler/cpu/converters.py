"""`pack` and `unpack` as machine code, for eager ops. NumPy needs up to ten passes for one."""

import ctypes
import functools
from collections.abc import Callable

import numpy as np

from autograd_lab.compiler.cpu import machine
from autograd_lab.compiler.cpu.assembly import FLOAT32, Code, Value
from autograd_lab.compiler.cpu.packing import prefetch
from autograd_lab.compiler.cpu.processor import Processor
from autograd_lab.compiler.cpu.rounding import round_to
from autograd_lab.dtypes import Format
from autograd_lab.dtypes.formats import storage_for

_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)


@functools.cache
def converter(
    format: Format, packs: bool, processor: Processor
) -> Callable[[np.ndarray, np.ndarray], None]:
    """It fills a target from a source: contiguous vectors, each at least a register long."""
    code, lanes = Code(processor), processor.vector_bytes // FLOAT32.itemsize
    narrow = storage_for(format, FLOAT32)
    read, written = (FLOAT32, narrow) if packs else (narrow, FLOAT32)

    def convert(index: Value) -> None:
        address = code.address("%source", read, index)
        prefetch(code, address)
        x = code.load(address, read, lanes)
        x = round_to(x, format) if packs else x
        code.store(code.address("%target", written, index), x, 1, written)

    code.in_tiles([code.parameter("%size")], [lanes], convert)
    kernel = code.kernel(["ptr %source", "ptr %target", "i64 %size"])
    function = machine.compile_kernels({kernel: "convert"}, processor, careful=True)[kernel]
    call = _SIGNATURE(function.address)

    def run(source: np.ndarray, target: np.ndarray, keep_alive: object = function) -> None:
        # Machine code checks nothing, and would write past the end.
        assert (source.itemsize, target.itemsize) == (read.itemsize, written.itemsize)
        assert source.flags.c_contiguous and target.flags.c_contiguous
        assert source.size == target.size >= lanes
        call(source.ctypes.data, target.ctypes.data, source.size)

    return run
