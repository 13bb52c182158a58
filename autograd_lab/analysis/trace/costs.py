"""What each node costs: its op's arithmetic, and the bytes of it that a tape keeps."""

import functools
from collections import Counter
from collections.abc import Collection, Iterator

import numpy as np

from autograd_lab.analysis.trace.nodes import TraceGraph, TraceNode
from autograd_lab.dtypes import Array, Spec, StoredArray
from autograd_lab.dtypes.packed import host_memory
from autograd_lab.engine import Flags, Op, Tensor
from autograd_lab.engine.op import REGISTRY
from autograd_lab.program.control import Control
from autograd_lab.program.recording import RecordedNode, Value

_VIEWS = (
    "read_value",
    "identity",
    "stop_gradient",
    "reshape",
    "transpose",
    "broadcast_to",
    "slice",
)
_NO_ARITHMETIC = (*_VIEWS, "cast", "stand_in", "where", "uniform", "normal", Control.CALL)
_FOR_EACH_INPUT_ELEMENT = {
    **dict.fromkeys(("sum", "mean", "prod", "max", "min", "argmax", "argmin", "all", "any"), 1),
    **dict.fromkeys(("cumsum", "cumprod", "unbroadcast"), 1),
    "norm": 2,
    "logsumexp": 4,  # max, subtract, exp, sum.
    **dict.fromkeys(("softmax", "log_softmax", "sparse_softmax_cross_entropy", "normalize"), 5),
    "softmax_cross_entropy": 7,
}


def arithmetic(node: TraceNode) -> int | None:
    """The operations on single numbers that made it, with `exp` as one. None if not known."""
    if node.applied is None:
        return 0
    return _arithmetic(node.applied.op, node.kept.spec, *[x.spec for x in node.applied.inputs])


@functools.lru_cache(maxsize=1024)
def _arithmetic(op: Op, out: Spec, *inputs: Spec) -> int | None:
    if op.key in _FOR_EACH_INPUT_ELEMENT:
        return _FOR_EACH_INPUT_ELEMENT[op.key] * inputs[0].size
    if op.name == "matmul":  # A product and a sum for each term.
        return 2 * out.size * inputs[0].shape[-1]
    match op.key:
        case "correlate":
            return 2 * out.size * inputs[1].shape[-1]
        case "outer":
            return out.size
        case "add_n":
            return (len(inputs) - 1) * out.size
        case "scatter_add":
            return inputs[1].size
        case "unslice":
            return sum(x.size for x in inputs)
    if op.key in _NO_ARITHMETIC:
        return 0
    if op.family == "elementwise" and op.key in REGISTRY:
        return out.size
    return 0 if op.exact else None


def kept_bytes(graph: TraceGraph) -> Counter[TraceNode]:
    """All that the run's tapes kept, each buffer once, on the node that first had it.

    One that no box shows, such as the 2 of `x * 2`, counts on the op that needed it.
    """
    values, ops = graph.recording.values, graph.ops
    keepers: dict[object, tuple[int, RecordedNode]] = {}
    for applied, value in _kept_values(graph):
        key, size = _buffer(value)
        if key not in keepers:
            keepers[key] = size, applied
    found: Counter[TraceNode] = Counter()
    for node in (*graph.leaves, *graph.plain, *ops) if keepers else ():
        if kept := keepers.pop(_buffer(values[node.kept.serial])[0], None):
            found[node] = kept[0]
    shown = {node.applied: node for node in ops} if keepers else {}
    for size, applied in keepers.values() if ops else ():
        found[shown.get(applied) or shown.get(applied.owner) or ops[-1]] += size
    return found


def _kept_values(graph: TraceGraph) -> Iterator[tuple[RecordedNode, Value]]:
    """As `Tape.record` chose them."""
    values = graph.recording.values

    def sources(value: Value, recomputed: set[Value | None]) -> list[Value]:
        if value.maker is None or value not in recomputed:
            return [value]
        return [source for x in value.maker.inputs for source in sources(x, recomputed)]

    for tape, entries in graph.recording.tapes.items():
        recomputed = set(map(values.get, graph.recording.recomputed[tape]))
        for serial, needed in entries.items():
            applied = values[serial].maker
            assert applied is not None
            if any(y.spec.dtype.is_float for y in applied.outputs):
                for value in _kept_for(applied, needed):
                    yield from ((applied, source) for source in sources(value, recomputed))


def used_by_rule(applied: RecordedNode, positions: Collection[int]) -> list[Value]:
    """The values that the rules for these inputs read, and that a tape therefore keeps."""
    return _kept_for(applied, tuple([place in positions for place in range(len(applied.inputs))]))


def _kept_for(applied: RecordedNode, needed: Flags) -> list[Value]:
    arguments = applied.outputs + applied.inputs
    return [arguments[place] for place in _kept_places(applied.op, needed, len(applied.outputs))]


@functools.lru_cache(maxsize=1024)
def _kept_places(op: Op, needed: Flags, outputs: int) -> list[int]:
    unused = op.unused(needed, outputs)
    return [] if unused is None else sorted({*range(outputs + len(needed))} - {*unused})


def _buffer(value: Value) -> tuple[object, int]:
    """A key for the memory that it holds on to, and its bytes at the dtype's own size."""
    while (array := _memory(value)) is None:  # There is none to look at, so the ops must tell.
        if value.maker is None or value.maker.op.key not in _VIEWS:
            return value, value.spec.nbytes
        value = value.maker.inputs[0]
    owner = array
    while isinstance(owner.base, np.ndarray):  # A slice keeps all of what it was cut from.
        owner = owner.base
    size = value.spec.dtype.itemsize
    return (id(owner), size), owner.nbytes // array.itemsize * size


def _memory(value: Value) -> Array:
    """None if only a summary was kept, or if it lies on a GPU."""
    if not isinstance(value.kept, Tensor):
        return None
    return host_memory(value.stored) if isinstance(value.stored, StoredArray) else value.stored
