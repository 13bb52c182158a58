"""A GPU as the engine sees it. An eager op is a program of one op, compiled once and kept."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np

from autograd_lab.base import cores
from autograd_lab.compiler.cuda.executable import CudaExecutable
from autograd_lab.compiler.cuda.kernel import Kernel
from autograd_lab.compiler.cuda.memory import DeviceArray, Memory
from autograd_lab.compiler.cuda.schedule import source_of
from autograd_lab.dtypes import Array, Spec, in_memory
from autograd_lab.engine import Op, Params
from autograd_lab.engine.narrow import HAND_ON
from autograd_lab.engine.placement import Returning
from autograd_lab.ops.shapes import BROADCAST_TO, RESHAPE
from autograd_lab.program.control import calls_users_code
from autograd_lab.program.record import Node, Program, Var

if TYPE_CHECKING:
    from autograd_lab.compiler.cuda.driver import Driver

_KERNELS_IN_A_FILE = 8  # NVRTC uses one core for a file.


class Gpu:
    def __init__(self, name: str, driver: Driver) -> None:
        self.name, self.driver, self.memory = name, driver, Memory(name, driver)
        self.model = driver.model
        self.functions: dict[str, Any] = {}  # By a kernel's text.
        self._one_op = functools.lru_cache(4096)(self._compile_one_op)

    def put(self, array: Array, spec: Spec) -> DeviceArray:
        """The array itself if it is here already, or else a copy."""
        if type(array) is DeviceArray and array.memory is self.memory:
            return array
        if type(array) is Returning:
            return self.put(array.source, spec)
        values = np.asarray(array, spec.dtype.compute)
        if values.shape != spec.shape:  # A kernel would read past the end.
            raise ValueError(f"Expected an array of the shape {spec.shape}, not {values.shape}.")
        if (distinct := _without_repeats(values)).size < values.size:
            specs, params = [spec.dtype.spec(distinct.shape)], {"shape": spec.shape}
            return self.compute(BROADCAST_TO, specs, [distinct], params, spec)
        (copy,) = self.memory.empty([spec])
        self.memory.write(copy.address, values, in_memory(spec.dtype))
        return copy

    def compute(
        self, op: Op, specs: Sequence[Spec], arrays: Sequence[Array], params: Params, result: Any
    ) -> Any:
        if op is RESHAPE or op.key in HAND_ON:  # Arrays never change, so they can share memory.
            return DeviceArray(self.memory, self.put(arrays[0], specs[0]).block, result)
        results = tuple(result) if op.multiple else (result,)
        # Its text tells 0.0 from -0.0.
        executable = self._one_op(op, tuple(specs), tuple(params.items()), repr(params), results)
        outputs = executable(*arrays)
        return outputs if op.multiple else outputs[0]

    def _compile_one_op(
        self, op: Op, specs: Sequence[Spec], params: Any, text: str, results: Sequence[Spec]
    ) -> CudaExecutable:
        inputs = tuple(map(Var, specs))
        node = Node(op, inputs, dict(params), tuple(map(Var, results)))
        program = Program(inputs, [node], node.outputs)
        return CudaExecutable(program, self, may_check_later=False)

    def compiled(self, program: Program) -> CudaExecutable:
        # A user's callback must find the Variables as they are now, and not a step later.
        return CudaExecutable(program, self, not calls_users_code(program))

    def load(self, kernels: Sequence[Kernel]) -> None:
        """Compiles those that are new."""
        new = [kernel for kernel in kernels if kernel.text not in self.functions]
        count = min(-(-len(new) // _KERNELS_IN_A_FILE), cores.available())
        files = [new[first::count] for first in range(count)]
        with ThreadPoolExecutor(max(count, 1)) as pool:
            binaries = list(pool.map(self.driver.compile, map(source_of, files)))
        for file, binary in zip(files, binaries, strict=True):
            names = [f"kernel{i}" for i in range(len(file))]
            functions = self.memory.with_room("room for kernels", self.driver.load, binary, names)
            self.functions.update(zip([kernel.text for kernel in file], functions, strict=True))


def _without_repeats(values: np.ndarray) -> np.ndarray:
    """Of a broadcast view, such as `zeros`, only the distinct elements need to travel."""
    return values[(*[slice(None if stride else 1) for stride in values.strides], ...)]
