"""What Python does while the machine code pauses: callbacks, NumPy kernels and errors."""

from collections.abc import Callable

import numpy as np

from autograd_lab.base.location import LOCATION
from autograd_lab.compiler.numpy_source import array_function
from autograd_lab.ops.gathering import check_bounds
from autograd_lab.program.record import Node


def for_node(node: Node) -> Callable[..., None]:
    """Runs an op that has no native form. It takes the inputs, and then arrays to fill."""
    run, count = array_function(node), len(node.inputs)

    def task(*arrays: np.ndarray) -> None:
        if node.op.run is not None:  # Copies: a callback may keep them, and the memory is reused.
            results = run(*[x.copy()[()] for x in arrays[:count]])
        else:
            with np.errstate(all="ignore"):
                results = run(*[x[()] for x in arrays[:count]])
        for output, result in zip(arrays[count:], results, strict=True):
            output[...] = result

    return task


def index_error(node: Node, size: int, culprit: Node | None) -> Callable[..., None]:
    """Raises what eager code would. `culprit` is the op of whose expansion `node` is a part."""

    def task(indices: np.ndarray, *integers: np.ndarray) -> None:
        with LOCATION.using((culprit or node).location), np.errstate(all="ignore"):
            if culprit is not None:
                real, specs = iter(integers), [x.spec for x in culprit.inputs]
                zeros = [np.zeros(spec.shape, spec.dtype.compute) for spec in specs]
                array_function(culprit)(*[next(real) if x.dtype.kind in "iu" else x for x in zeros])
            check_bounds(indices, size)
        raise AssertionError("The machine code found a stray index, but NumPy does not.")

    return task
