"""What Python does while the machine code pauses: callbacks, NumPy kernels, BLAS and errors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_lab.backends.numpy_source import array_function
from autograd_lab.core.levels import using
from autograd_lab.ir.graph import Node
from autograd_lab.ops.gathering import check_bounds


def for_node(node: Node) -> Callable[..., None]:
    """Runs an op that has no native form. It takes the inputs, and then arrays to fill."""
    op, count = node.op, len(node.inputs)
    run = array_function(node) if op.run is not None else None

    def step(*arrays: np.ndarray) -> None:
        if run is not None:  # Copies, because a callback may keep them and the memory is reused.
            results = run(*[x.copy()[()] for x in arrays[:count]])
        else:
            with np.errstate(all="ignore"):
                results = _by_kernel(node, *[x[()] for x in arrays[:count]])
        for output, result in zip(arrays[count:], results, strict=True):
            output[...] = result

    return step


def _by_kernel(node: Node, *arrays: Any) -> list[Any]:
    result = node.op.kernel(*arrays, **node.params)
    pairs = zip(node.outputs, result if node.op.multiple else [result], strict=True)
    return [x if node.op.exact else var.spec.dtype.convert(np.asarray(x)) for var, x in pairs]


def matmul(left: np.ndarray, right: np.ndarray, target: np.ndarray) -> None:
    with np.errstate(all="ignore"):
        np.matmul(left, right, out=target)


def index_error(node: Node, size: int, culprit: Node | None) -> Callable[..., None]:
    """Raises what eager code would. `culprit` is the op of whose expansion `node` is a part."""

    def step(indices: np.ndarray, *integers: np.ndarray) -> None:
        with using(location=(culprit or node).location), np.errstate(all="ignore"):
            if culprit is not None:
                real, specs = iter(integers), [x.spec for x in culprit.inputs]
                zeros = [np.zeros(spec.shape, spec.dtype.storage) for spec in specs]
                _by_kernel(culprit, *[next(real) if x.dtype.kind in "iu" else x for x in zeros])
            check_bounds(indices, size)
        raise AssertionError("The machine code found a stray index, but NumPy does not.")

    return step
