"""The numbers behind `GradientFlow`: one step's gradients by layer, beside a float32 twin."""

import collections
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from autograd_lab.analysis.diagnosis.distance import relative_error
from autograd_lab.analysis.diagnosis.record import record
from autograd_lab.analysis.diagnosis.replay import Arithmetic, Variation, values_in
from autograd_lab.analysis.diagnosis.step import RecordedStep, Source
from autograd_lab.analysis.diagnosis.subject import Subject
from autograd_lab.analysis.diagnosis.updates import intended_updates
from autograd_lab.dtypes import STANDARD_FORMATS, Format
from autograd_lab.engine import Variable
from autograd_lab.ops.arithmetic import STAND_IN, STOP_GRADIENT
from autograd_lab.program.recording import RecordedNode, Value

Histogram = dict[int, int]
"""How many values lie from 2**k up to 2**(k + 1), for each k. Zeros, inf and NaN are left out."""

_serial = operator.attrgetter("serial")


def snapshot(f: Callable[..., Any], args: Sequence[Any], scale: float, optimizer: Any) -> dict:
    """Plain data, as described in `GradientFlow.snapshots`."""
    step = record(Subject(f, args, scale, optimizer))[0]
    layers = _layers(step)
    wanted = [*step.connected.values(), *[g for _, arriving in layers.values() for g in arriving]]
    how = Arithmetic.FLOAT32 if step.narrow_dtypes else Arithmetic.AS_WRITTEN
    twin = values_in(step, Variation(how), wanted)
    gradients = [gradient.array for gradient in step.connected.values()]
    is_applied = optimizer is not None and all(np.isfinite(g).all() for g in gradients)
    updates = dict(intended_updates(step, optimizer)) if is_applied else {}
    return {
        "loss": float(np.ravel(step.loss.array)[0]),
        "scale": step.scale,
        "format": _tightest_format(step).name,
        "stochastic": is_applied and optimizer.rounding == "stochastic",
        "layers": [
            _layer(step, twin, name, sources, outputs, updates)
            for name, (sources, outputs) in layers.items()
        ],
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


def _layers(step: RecordedStep) -> dict[str, tuple[list[Source], set[Value]]]:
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
    groups: list[tuple[list[Source], set[Value]]] = []
    by_mark: dict[object, tuple[list[Source], set[Value]]] = {}
    for source in sorted(weights, key=lambda s: min([e.index for e in uses[s]], default=math.inf)):
        outputs = [value for node in uses[source] for value in node.outputs]
        arriving = {step.gradient_of[s] for s in outputs if s in step.gradient_of}
        marks = [named[source]] if source in named else sorted(arriving, key=_serial)
        group = next((by_mark[mark] for mark in marks if mark in by_mark), None)
        if group is None:
            groups.append(group := ([], set()))
        by_mark.update(dict.fromkeys(marks, group))
        group[0].append(source)
        group[1].update(arriving)
    return {named.get(x[0][0]) or _name(x[0], i): x for i, x in enumerate(groups, start=1)}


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


def _layer(
    step: RecordedStep,
    twin: dict,
    name: str,
    sources: list[Source],
    outputs: set[Value],
    updates: dict[Source, np.ndarray],
) -> dict[str, Any]:
    gradients = [source.gradient for source in sources if source.gradient is not None]
    got, right = _joined(gradients, twin)
    return {
        "name": name,
        "variables": [source.name for source in sources],
        "size": _root_mean_square(got) / step.scale,
        "twin_size": _root_mean_square(right) / step.scale,
        "error": relative_error(got, right),
        "weights": _compared(got, right),
        "outputs": _compared(*_joined(sorted(outputs, key=_serial), twin)),
        "updates": _against_last_bit(step, {s: updates[s] for s in sources if s in updates}),
    }


def _joined(values: Sequence[Value], twin: dict) -> tuple[np.ndarray, np.ndarray]:
    """All their elements as they were, and as they are in the twin."""
    got = [np.ravel(x.array) for x in values] or [np.zeros(0)]
    return np.concatenate(got), np.concatenate([np.ravel(twin[x]) for x in values] or got)


def _root_mean_square(values: np.ndarray) -> float:
    with np.errstate(all="ignore"):
        return math.sqrt(np.square(values, dtype=np.float64).mean()) if values.size else 0.0


def histogram(values: np.ndarray) -> Histogram:
    exponents = np.frexp(values[(values != 0) & np.isfinite(values)])[1]
    if not exponents.size:
        return {}
    lowest = int(exponents.min())
    counts = np.bincount(exponents - lowest).tolist()
    return {lowest - 1 + i: count for i, count in enumerate(counts) if count}


def _compared(got: np.ndarray, right: np.ndarray) -> dict[str, Any]:
    return {
        "count": int(np.count_nonzero(right)),  # A zero that the twin has too is no loss.
        "flushed": int(np.count_nonzero((got == 0) & (right != 0))),
        "overflowed": int(got.size - np.count_nonzero(np.isfinite(got))),
        "actual": histogram(got),
        "twin": histogram(right),
    }


def _against_last_bit(step: RecordedStep, updates: dict[Source, np.ndarray]) -> dict | None:
    ratios, lost = [], 0
    with np.errstate(all="ignore"):
        for source, update in updates.items():
            dtype = source.tensor.spec.dtype
            assert dtype.format is not None
            weights = np.asarray(source.value.array, np.float64)
            ratios.append(np.ravel(update / dtype.format.spacing(weights)))
            lost += int(np.sum((dtype.convert(weights + update) == weights) & (update != 0)))
    if not ratios:
        return None
    counts = histogram(np.concatenate(ratios))
    return {"dtype": dtype.name, "count": sum(counts.values()), "lost": lost, "ratio": counts}
