"""The second half of reverse mode: walking a tape backward, and applying each op's rules.

A tape is in the order in which things ran. So by the time the walk reaches an op, everything that
used its output has already sent its gradient, and no sorting is needed.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

from autograd_lab.base.settings import using
from autograd_lab.dtypes import DType, Spec
from autograd_lab.dtypes.summation import add_up
from autograd_lab.engine.context import AGGREGATION, AUTOCAST, OBSERVERS, PHASE
from autograd_lab.engine.convert import beside
from autograd_lab.engine.op import Flags, JointRule, Op
from autograd_lab.engine.placement import GPUS
from autograd_lab.engine.tape import Tape
from autograd_lab.engine.tensor import LEVEL, Tensor, TensorLike, bind, filled, with_dtype


class SparseGradient(Protocol):
    """Indexing sends only the part that it read, so that a loop over `x[i]` takes linear time."""

    def dense(self) -> Tensor: ...
    def _cast(self, dtype: DType) -> Gradient: ...
    def _handed_out(self) -> Gradient: ...
    def _total(self, parts: Any, spec: Spec, keep_sparse: bool, wide: bool) -> Gradient: ...


Gradient: TypeAlias = Tensor | SparseGradient

ADD_N = Op(
    "add_n",
    lambda *terms: functools.reduce(operator.add, terms),
    lambda *terms: terms[0],
    joint_rule=JointRule(lambda g, out, terms, needed: [g] * len(terms)),
    formulas=["g"],
    family="linear",
)
UNBROADCAST = Op(
    "unbroadcast",
    lambda x, axes, shape: add_up(x, axes).reshape(shape),
    lambda x, axes, shape: x.dtype.spec(shape),
    [lambda g, out, x, axes, shape: g * filled(g.spec.dtype.spec(x.shape), 1)],
    formulas=["g, to each element"],
    family="linear",
)


def match_spec(gradient: Gradient, spec: Spec) -> Gradient:
    """What a rule returned, in the shape and dtype of the tensor that it is for."""
    dtype = spec.dtype.strong
    if not isinstance(gradient, Tensor):
        return gradient._cast(dtype)
    own = gradient.spec
    if own.shape != spec.shape:  # An element that was used many times gets all their gradients.
        padded = (-1,) * (own.ndim - spec.ndim) + spec.shape
        axes = tuple([axis for axis, size in enumerate(own.shape) if size != padded[axis]])
        terms = gradient if own.dtype is dtype else with_dtype(gradient, own.dtype.wide)
        gradient = bind(UNBROADCAST, terms, axes=axes, shape=spec.shape)
    return with_dtype(gradient, dtype)


def dense(gradient: Gradient | None, spec: Spec) -> Tensor:
    """Any gradient as an ordinary Tensor, with zeros for None."""
    if gradient is None:
        return filled(spec.dtype.strong.spec(spec.shape), 0)
    return gradient if isinstance(gradient, Tensor) else gradient.dense()


def total(parts: Sequence[Any], spec: Spec, keep_sparse: bool = False, wide: bool = False) -> Any:
    """The sum of a tensor's gradients, rounded once, or not at all if `wide`."""
    dtype = spec.dtype.strong
    sum_dtype = dtype.wide if wide else dtype
    for part in parts:
        if not isinstance(part, Tensor):
            return part._total(parts, spec, keep_sparse, wide)
        if part.spec.dtype is not dtype:  # It is a partial sum.
            sum_dtype = dtype.wide
    if sum_dtype is not dtype:
        parts = [with_dtype(part, sum_dtype) for part in parts]
    result = bind(ADD_N, *parts) if len(parts) > 1 else parts[0]
    return result if wide else with_dtype(result, dtype)


def backpropagate(
    tape: Tape,
    targets: Sequence[TensorLike],
    seeds: Sequence[Gradient | None],
    sources: Sequence[TensorLike],
    *,
    keep: bool = False,
    scale: Tensor | None = None,
    partial: bool = False,
) -> list[Any]:
    """Each source's gradient, or None, given each target's gradient in `seeds`.

    Unless `keep`, the tape's values are freed on the way. `scale` tells observers what the seeds
    were multiplied by. A `partial` gradient is one term of a longer sum, so it is not rounded.
    """
    walk = _Walk(sources)
    seeded = [(x.serial, g) for x, g in zip(targets, seeds, strict=True) if g is not None]
    for serial, seed in seeded:
        walk.waiting[serial].append(seed)
    # Each backward op runs in the dtype of its forward op, whatever autocast says now.
    with using({PHASE: "backward", AUTOCAST: None}):
        try:
            for observer in walk.observers:
                observer.backward_started(seeded, scale)
            needs = _needs(tape, set(walk.results))
            for entry, needed in zip(tape.entries[::-1], needs[::-1], strict=True):
                if entry.saved is not None:
                    walk.step_back(entry, needed)
                    if not keep:
                        entry.saved = entry.params = None
            for x in sources:
                walk.gradient_of(x.serial, x.spec, keep_sparse=True, wide=partial)
            found = [walk.results[x.serial] for x in sources]
            found = list(map(beside, sources, found)) if GPUS else found
            return [
                g if partial or isinstance(g, Tensor | None) else g._handed_out() for g in found
            ]
        finally:
            for observer in walk.observers:
                observer.backward_finished()


def _needs(tape: Tape, sources: set[int]) -> list[Any]:
    """For each entry, which inputs need a gradient: those that were computed from a source."""
    if sources >= tape.watched:
        return [entry.needed for entry in tape.entries]
    reached, needs = set(sources), []
    for entry in tape.entries:
        pairs = zip(entry.inputs, entry.needed or (), strict=False)
        needs.append(tuple([tracked and serial in reached for serial, tracked in pairs]))
        if any(needs[-1]) or (entry.op.rule_between and not reached.isdisjoint(entry.outputs)):
            reached.update(entry.outputs)
    return needs


class _Walk:
    def __init__(self, sources: Sequence[TensorLike]) -> None:
        self.waiting: defaultdict[int, list[Gradient]] = defaultdict(list)  # By serial number.
        self.results: dict[int, Any] = dict.fromkeys([source.serial for source in sources])
        self.observers = OBSERVERS.value if LEVEL.value.parent is None else ()
        self.most_parts, self.most_bytes = AGGREGATION.value

    def gradient_of(self, serial: int, spec: Spec, keep_sparse: bool, wide: bool = False) -> Any:
        """The sum of all that has been sent to a tensor, or None. None is not 0: 0 × inf is NaN."""
        parts = self.waiting.pop(serial, None)
        if not parts:
            return None
        g = parts[0]
        if len(parts) > 1 or type(g) is not Tensor or g.spec is not spec:
            g = total(parts, spec, keep_sparse, wide)
        if serial in self.results:
            self.results[serial] = g
        for observer in self.observers:
            observer.gradient_summed(serial, parts, g)
        return g

    def step_back(self, entry: Any, needed: Flags) -> None:
        """Takes the gradient at an op's output, and sends one on to each `needed` input."""
        op, saved, count = entry.op, entry.saved, len(entry.outputs)
        if op.multiple:
            g = self._gradients_of_outputs(entry)
        else:
            g = self.gradient_of(entry.outputs[0], saved[0].spec, op.keeps_sparse)
        if g is None or True not in needed:
            return
        for observer in self.observers:
            observer.rule_started(op, entry.outputs)
        sent = op.backward(g, saved, needed, entry.params)
        for position, gradient in sent.items():
            spec = saved[count + position].spec
            if type(gradient) is not Tensor or gradient.spec is not spec:
                sent[position] = gradient = match_spec(gradient, spec)
            parts = self.waiting[entry.inputs[position]]
            parts.append(gradient)
            is_crowded = (
                len(parts) >= self.most_parts and len(parts) * spec.nbytes > self.most_bytes
            )
            if is_crowded and isinstance(gradient, Tensor):  # Sparse parts take little memory.
                parts[:] = [total(parts, spec, wide=True)]
        for observer in self.observers:
            observer.rule_finished(op, entry.outputs, sent)

    def _gradients_of_outputs(self, entry: Any) -> list[Any] | None:
        """For an op with several outputs. A first reading can skip this."""
        pairs = zip(entry.outputs, entry.saved, strict=False)
        g = [self.gradient_of(serial, y.spec, keep_sparse=False) for serial, y in pairs]
        senders = {position for position, part in enumerate(g) if part is not None}
        # A jitted function may return a source, and also something that it made from it.
        for position, serial in enumerate(entry.outputs if entry.op.rule_between else ()):
            if serial in self.results and senders - {position}:
                inputs = entry.saved[len(g) :]
                self.results[serial] = entry.op.rule_between(g, inputs, position, **entry.params)
        return g if senders else None
