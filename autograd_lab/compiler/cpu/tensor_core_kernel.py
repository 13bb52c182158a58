"""`add_blocks` of `dtypes/tensor_core.py` as machine code: the same steps, a column to a lane."""

import ctypes
import functools

import numpy as np

from autograd_lab.compiler.cpu import machine
from autograd_lab.compiler.cpu.assembly import FLOAT32, FLOAT64, INT64, Code, Value
from autograd_lab.compiler.cpu.processor import Processor, current, has_c_function
from autograd_lab.dtypes import tensor_core
from autograd_lab.dtypes.tensor_core import Adder, Factors

_LANES = 16  # Several registers, so that one addition need not wait for the one before.
_POINTERS = "%result", "%x", "%x_powers", "%y", "%y_powers"
_LENGTHS = "%stacks", "%strips", "%rows", "%inner"
_SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5, *[ctypes.c_int64] * 4)


def add_blocks(x: Factors, y: Factors, adder: Adder) -> np.ndarray:
    processor = current()
    if not (processor.modern or has_c_function("trunc")):  # An old one has no such instruction.
        return tensor_core.add_blocks(x, y, adder)
    (stacks, rows, inner), columns = x.values.shape, y.values.shape[-1]
    # Machine code checks nothing, and would read past the end.
    assert y.values.shape[:2] == (stacks, inner) and not inner % adder.block
    assert x.values.size and columns
    strips = -(-columns // _LANES)
    result = np.empty((stacks, rows, strips * _LANES), np.float32)
    arrays = [result, *[np.ascontiguousarray(z, np.float64) for z in x], *map(_in_strips, y)]
    function = _compiled(adder, processor)
    _SIGNATURE(function.address)(*[z.ctypes.data for z in arrays], stacks, strips, rows, inner)
    return np.ascontiguousarray(result[..., :columns])


def _in_strips(y: np.ndarray) -> np.ndarray:
    """Each strip of columns lies in one piece, which stays in the cache while all rows meet it."""
    stacks, inner, columns = y.shape
    padded = np.zeros((stacks, inner, columns + -columns % _LANES))
    padded[..., :columns] = y
    return np.ascontiguousarray(padded.reshape(stacks, inner, -1, _LANES).swapaxes(1, 2))


@functools.cache
def _compiled(adder: Adder, processor: Processor) -> machine.Function:
    code = Code(processor)
    stacks, strips, rows, inner = map(code.parameter, _LENGTHS)

    def row_times_strip(stack: Value, strip: Value, row: Value) -> None:
        x_start, y_start = (stack * rows + row) * inner, (stack * strips + strip) * inner

        def times(x: str, y: str, k: Value) -> Value:
            left = code.load(code.address(x, FLOAT64, x_start + k), FLOAT64).spread(_LANES)
            right = code.load(code.address(y, FLOAT64, (y_start + k) * _LANES), FLOAT64, _LANES)
            return left * right

        def add_block(start: Value, carried: list[Value]) -> list[Value]:
            def line_up(k: Value, so_far: list[Value]) -> list[Value]:
                return [_larger(so_far[0], times("%x_powers", "%y_powers", k))]

            def add(k: Value, so_far: list[Value]) -> list[Value]:
                return [so_far[0] + (times("%x", "%y", k) * per_bit).intrinsic("trunc")]

            total, block = carried[0].cast("fpext", FLOAT64), (start, start + adder.block, 1)
            least = total.equals(0).choose(2.0**adder.lowest_exponent, _power(total))
            last_bit = code.repeat(block, line_up, [least])[0] * 2.0**-adder.aligned_bits
            per_bit = 1 / last_bit
            (counts,) = code.repeat(block, add, [(total * per_bit).intrinsic("trunc")])
            total = counts * last_bit + 0.0
            last_bit = _power(total) * 2.0**-adder.sum_bits
            return [((total / last_bit).intrinsic("trunc") * last_bit).cast("fptrunc", FLOAT32)]

        zeros = code.constant(0, FLOAT32, _LANES)
        (total,) = code.repeat((0, inner, adder.block), add_block, [zeros])
        place = ((stack * rows + row) * strips + strip) * _LANES
        code.store(code.address("%result", FLOAT32, place), total)

    code.in_tiles([stacks, strips, rows], [1], row_times_strip)
    kernel = code.kernel([*[f"ptr {x}" for x in _POINTERS], *[f"i64 {n}" for n in _LENGTHS]])
    return machine.compile_kernels({kernel: "add_blocks"}, processor, careful=True)[kernel]


def _power(x: Value) -> Value:
    power = (x.view(INT64) & tensor_core.EXPONENT_MASK).view(FLOAT64)
    return power.within(tensor_core.LOWEST_POWER, tensor_core.HIGHEST_POWER)


def _larger(x: Value, y: Value) -> Value:
    return (x > y).choose(x, y)
