"""The numbers behind `GradientFlow`: one step's gradients by layer, beside a float32 twin."""

import collections
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from autograd_lab.analysis.diagnosis.arithmetic import Arithmetic
from autograd_lab.analysis.diagnosis.distance import dot, pieces
from autograd_lab.analysis.diagnosis.record import record
from autograd_lab.analysis.diagnosis.replay import Variation, replay
from autograd_lab.analysis.diagnosis.step import RecordedStep, Source
from autograd_lab.analysis.diagnosis.subject import Subject
from autograd_lab.analysis.diagnosis.updates import intended_updates
from autograd_lab.analysis.layers import layer_path
from autograd_lab.analysis.wording import told_apart
from autograd_lab.base.location import located
from autograd_lab.dtypes import STANDARD_FORMATS, Array, DType, Format
from autograd_lab.dtypes.stored import fetched
from autograd_lab.engine import Variable
from autograd_lab.ops.arithmetic import STAND_IN, STOP_GRADIENT
from autograd_lab.program.recording import RecordedNode, Value

Histogram = dict[int, int]
"""How many values lie from 2**k up to 2**(k + 1), for each k. Zeros, inf and NaN are left out."""

_serial = operator.attrgetter("serial")


def snapshot(f: Callable[..., Any], args: Sequence[Any], scale: float, optimizer: Any) -> dict:
    """Plain data, as described in `GradientFlow.snapshots`."""
    step = record(Subject(f, args, scale, optimizer))[0]
    if step.seed is None:
        raise located(
            ValueError,
            f"The function must return the loss, a float scalar, but returned {step.loss.spec}. "
            "Reduce it with .mean() or .sum().",
        )
    try:
        return _measured(step)
    finally:
        step.release()


def _measured(step: RecordedStep) -> dict:
    """One array at a time, so that a large model's gradients are never all held at once."""
    layers = _layers(step)
    tallies = collections.defaultdict(list)
    for layer in layers:
        for source in layer.sources:
            tallies[source.gradient].append(layer.weights)
        for gradient in layer.arriving:
            tallies[gradient].append(layer.outputs)

    def visit(value: Value, right: Array) -> None:
        for tally in tallies.get(value, ()):
            tally.add(value.array, fetched(right))

    how = Arithmetic.FLOAT32 if step.narrow_dtypes else Arithmetic.AS_WRITTEN
    replay(step, Variation(how), visit, step.program_for(x for x in tallies if x is not None))
    optimizer = step.optimizer if not any(x.weights.overflowed for x in layers) else None
    layer_of = {source: layer for layer in layers for source in layer.sources}
    for source, update in intended_updates(step, optimizer) if optimizer else ():
        layer_of[source].add_update(source.tensor.spec.dtype, source.value.array, update)
    return {
        "loss": float(np.ravel(step.loss.array)[0]),
        "scale": step.scale,
        "format": _tightest_format(step).name,
        "stochastic": optimizer is not None and optimizer.rounding == "stochastic",
        "layers": [layer.as_data(step.scale) for layer in layers],
        "_rows": {source.tensor.serial: layer.name for source, layer in layer_of.items()},
    }


def layer_names(weights: Iterable[Variable]) -> dict[Variable, str]:
    """Gives "dense" for "dense/kernel". A weight's name that comes again begins "dense (2)"."""
    seen: collections.Counter[str] = collections.Counter()
    copies: dict[str, int] = {}
    names = {}
    for weight in sorted(weights, key=_serial):
        if weight.name and (layer := weight.name.rpartition("/")[0]):
            seen[weight.name] = max(seen[weight.name] + 1, copies.get(layer, 1))
            copies[layer] = seen[weight.name]
            names[weight] = layer if copies[layer] == 1 else f"{layer} ({copies[layer]})"
    return names


def _layers(step: RecordedStep) -> list["LayerTally"]:
    """Each layer's weights, and the gradients that arrive at the ops which use them.

    Weights belong together if their names say so, or if one gradient serves both: in `x @ w + b`
    the sum hands its own gradient on to the product.
    """
    weights = step.weights or step.sources
    users = collections.defaultdict(list)
    for node in step.forward:
        for value in node.inputs:
            users[value].append(node)
    uses = {source: list(_real_uses(source.value, users)) for source in weights}
    known = layer_names(s.tensor for s in weights if isinstance(s.tensor, Variable))
    named = {s: known[v] for s in weights if isinstance(v := s.tensor, Variable) and v in known}
    if step.is_pytorch:  # "block.0.weight" is a weight of "block.0".
        named = {s: s.name.rpartition(".")[0] or s.name for s in weights} | named
    layers: list[LayerTally] = []
    by_mark: dict[object, LayerTally] = {}
    for source in sorted(weights, key=lambda s: min([e.index for e in uses[s]], default=math.inf)):
        outputs = [value for node in uses[source] for value in node.outputs]
        arriving = {step.gradient_of[s] for s in outputs if s in step.gradient_of}
        marks = [named[source]] if source in named else sorted(arriving, key=_serial)
        layer = next((by_mark[mark] for mark in marks if mark in by_mark), None)
        if layer is None:
            layers.append(layer := LayerTally())
        by_mark.update(dict.fromkeys(marks, layer))
        layer.sources.append(source)
        layer.arriving.update(arriving)
    for position, layer in enumerate(layers, start=1):
        layer.name = named.get(layer.sources[0]) or _name(layer.sources, position)
    if not step.is_pytorch:
        _name_by_path(step, layers)
    return layers


def _name_by_path(step: RecordedStep, layers: Sequence["LayerTally"]) -> None:
    """A nested layer goes by its dotted path, as in a finding: by where a weight of it is read."""
    readers = collections.defaultdict(list)
    for node in step.forward:
        if node.variable and (path := layer_path(node)):
            readers[node.variable.serial].append(path)
    layers = sorted(layers, key=lambda layer: layer.sources[0].tensor.serial)
    names = []
    for layer in layers:
        weight = layer.sources[0].tensor
        own = (getattr(weight, "name", None) or "").rpartition("/")[0] or layer.name
        found = readers[weight.serial]
        # Another layer may read it too, as the last one reads tied embeddings.
        path = next((x for x in found if x == own or x.endswith(f".{own}")), None)
        if path is None and found and "." in found[0]:  # The weight is not named after its layer.
            path = f"{found[0]}.{own}"
        names.append(layer.name if path is None or path == own else path)
    for layer, name in zip(layers, told_apart(names), strict=True):
        layer.name = name


def _real_uses(value: Value, users: dict[Value, list[RecordedNode]]) -> Iterator[RecordedNode]:
    """The ops that combine a weight with something else, past its reads, casts and reshapes."""
    pending = [value]
    while pending:
        for node in users[pending.pop()]:
            if node.op.exact and (len(node.inputs) == 1 or node.op is STAND_IN):
                if node.op is not STOP_GRADIENT:
                    pending += node.outputs
            else:
                yield node


def _name(sources: list[Source], position: int) -> str:
    if all(isinstance(s.tensor, Variable) and not s.tensor.name for s in sources):
        return f"layer {position}"
    return ", ".join(source.name for source in sources)


def _tightest_format(step: RecordedStep) -> Format:
    dtypes = {value.spec.dtype for value in step.gradient_of.values()}
    formats = [dtype.format for dtype in dtypes if dtype.format] or [STANDARD_FORMATS["float32"]]
    return max(formats, key=lambda format: format.smallest_subnormal)


def histogram(values: np.ndarray) -> Histogram:
    exponents = np.frexp(values[(values != 0) & np.isfinite(values)])[1]
    if not exponents.size:
        return {}
    lowest = int(exponents.min())
    counts = np.bincount(exponents - lowest).tolist()
    return {lowest - 1 + i: count for i, count in enumerate(counts) if count}


class _Comparison:
    """Some gradients as they came out, beside the same in the twin."""

    def __init__(self) -> None:
        self.size = self.count = self.flushed = self.overflowed = 0
        self.squares = np.zeros(3)  # Of what came out, of the twin, and of their difference.
        self.actual: collections.Counter[int] = collections.Counter()
        self.twin: collections.Counter[int] = collections.Counter()

    def add(self, values: np.ndarray, twins: np.ndarray) -> None:
        for got, right in pieces(values, twins):
            self.size += got.size
            self.count += int(np.count_nonzero(right))  # A zero that the twin has too is no loss.
            self.flushed += int(np.count_nonzero((got == 0) & (right != 0)))
            self.overflowed += int(got.size - np.count_nonzero(np.isfinite(got)))
            self.squares += [dot(x, x) for x in (got, right, got - right)]
            self.actual.update(histogram(got))
            self.twin.update(histogram(right))

    @property
    def error(self) -> float:
        _, right, apart = self.squares
        if self.overflowed or not 0 < right < math.inf:
            return math.inf if self.overflowed else 0.0
        return math.sqrt(apart / right)

    def as_data(self) -> dict[str, Any]:
        counts = {"count": self.count, "flushed": self.flushed, "overflowed": self.overflowed}
        return counts | {"actual": _in_order(self.actual), "twin": _in_order(self.twin)}


class LayerTally:
    def __init__(self, name: str = "") -> None:
        self.name = name
        self.sources: list[Source] = []
        self.arriving: set[Value] = set()
        self.weights, self.outputs = _Comparison(), _Comparison()
        self.updated_dtype: str | None = None
        self.lost = 0
        self.against_last_bit: collections.Counter[int] = collections.Counter()

    def add_update(self, dtype: DType, weight: np.ndarray, update: np.ndarray) -> None:
        assert dtype.format is not None
        self.updated_dtype = dtype.name
        with np.errstate(all="ignore"):
            for old, change in pieces(weight, update):
                self.against_last_bit.update(histogram(change / dtype.format.spacing(old)))
                self.lost += int(np.sum((dtype.convert(old + change) == old) & (change != 0)))

    def as_data(self, scale: float) -> dict[str, Any]:
        size, twin_size, _ = np.sqrt(self.weights.squares / max(self.weights.size, 1)) / scale
        ratios = self.against_last_bit
        updates = {"dtype": self.updated_dtype, "count": ratios.total(), "lost": self.lost}
        return {
            "name": self.name,
            "variables": [source.name for source in self.sources],
            "size": float(size),
            "twin_size": float(twin_size),
            "error": self.weights.error,
            "weights": self.weights.as_data(),
            "outputs": self.outputs.as_data(),
            "updates": updates | {"ratio": _in_order(ratios)} if self.updated_dtype else None,
        }


def _in_order(counts: Histogram) -> Histogram:
    return dict(sorted(counts.items()))
