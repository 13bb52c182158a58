"""The second half of reverse mode: walking the log backward and applying each op's rule.

The log is in the order in which things ran. So by the time the walk reaches an op, everything
that used its output has already sent its gradient, and no sorting is needed.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from autograd_lab.core.levels import Params, state, using
from autograd_lab.core.op import Op
from autograd_lab.core.tensor import Tensor, TensorLike
from autograd_lab.ops.gathering import RowGradient
from autograd_lab.transforms.log import NO_PARAMS, Log, Step
from autograd_lab.transforms.pending import Pending, fitted, total


def backpropagate(
    log: Log,
    targets: Sequence[TensorLike],
    seeds: Sequence[Any],
    sources: Sequence[TensorLike],
    *,
    keep: bool = False,
    scale: Tensor | None = None,
    partial: bool = False,
) -> list[Any]:
    """Each source's gradient, or None, given each target's gradient in `seeds`.

    Unless `keep`, the log's values are freed on the way. `scale` tells observers what the seeds
    were multiplied by. A `partial` gradient is one term of a longer sum, so it is left unrounded,
    and sparse if it can be.
    """
    walk = _Walk(log, sources)
    seeded = [(t._serial, g) for t, g in zip(targets, seeds, strict=True) if g is not None]
    for serial, seed in seeded:
        walk.pending.add(serial, seed)
    # Each backward op runs in the dtype of its forward op, whatever autocast says now.
    with using(phase="backward", autocast=None):
        try:
            for observer in walk.observers:
                observer.backward_started(seeded, scale)
            walk.run(keep)
            return [walk.result(source, partial) for source in sources]
        finally:
            for observer in walk.observers:
                observer.backward_finished()


class _Walk:
    def __init__(self, log: Log, sources: Sequence[TensorLike]) -> None:
        self.log = log
        self.pending = Pending()
        self.results: dict[int, Any] = dict.fromkeys(source._serial for source in sources)
        self.observers = state.observers if state.level.parent is None else ()

    def run(self, keep: bool) -> None:
        log, steps, pending = self.log, self._steps_from_sources(), self.pending
        for index in range(len(steps) - 1, -1, -1):
            values = log.saved[index]
            if values is None:
                continue
            op, params, (inputs, output, needed) = log.ops[index], log.params[index], steps[index]
            if not keep:
                log.saved[index], log.params[index] = None, NO_PARAMS
            if op.multiple:
                g = [self._sum(*pair) for pair in zip(output, values[0], strict=True)]
                if all(part is None for part in g):
                    continue
                if op.backward_between is not None:
                    self._between_outputs(op, output, g, values[1:], params)
            elif (g := self._sum(output, values[0], op.keeps_sparse)) is None:
                continue
            if self.observers:
                sent = self._observed_rules(op, output, g, values, needed, params)
            else:
                sent = apply_rules(op, g, values, needed, params)
            for position, gradient in sent:
                pending.add(inputs[position], gradient)
            values = g = sent = gradient = None  # type: ignore[assignment]  # Free them now.

    def _steps_from_sources(self) -> list[Step]:
        """The log's steps, with only those inputs marked that depend on a source."""
        if self.results.keys() >= self.log.watched:
            return self.log.steps
        reached, steps = set(self.results), list[Step]()
        for op, (inputs, output, tracked) in zip(self.log.ops, self.log.steps, strict=True):
            pairs = zip(inputs, tracked or [False] * len(inputs), strict=True)
            needed = tuple([is_tracked and serial in reached for serial, is_tracked in pairs])
            if True in needed or (op.backward_between and not reached.isdisjoint(output)):
                reached.update(output if op.multiple else (output,))
            steps.append((inputs, output, needed))
        return steps

    def _sum(self, serial: int, value: Any, keep_sparse: bool = False, wide: bool = False) -> Any:
        parts = self.pending.take(serial)
        if not parts:
            return None
        g = parts[0]
        if len(parts) > 1 or type(g) is not Tensor or g._spec is not value._spec:
            g = total(parts, value._spec, keep_sparse, wide)
        if serial in self.results:
            self.results[serial] = g
        for observer in self.observers:
            observer.gradient_summed(serial, parts, g)
        return g

    def _between_outputs(self, op: Op, output: Any, g: Any, inputs: Any, params: Params) -> None:
        """A jitted function may return a source, and also something that it made from it."""
        assert op.backward_between is not None
        sending = sum(part is not None for part in g)
        for position, serial in enumerate(output):
            if serial in self.results and sending > (g[position] is not None):
                self.results[serial] = op.backward_between(g, inputs, position, **params)

    def _observed_rules(self, op: Op, output: Any, *arguments: Any) -> list[tuple[int, Any]]:
        outputs = output if op.multiple else (output,)
        for observer in self.observers:
            observer.rule_started(op, outputs)
        sent = apply_rules(op, *arguments)
        for observer in self.observers:
            observer.rule_finished(op, outputs, dict(sent))
        return sent

    def result(self, source: TensorLike, partial: bool) -> Any:
        self._sum(source._serial, source, keep_sparse=True, wide=partial)
        g = self.results[source._serial]
        return g.dense() if isinstance(g, RowGradient) and not partial else g


def apply_rules(
    op: Op, g: Any, values: Sequence[Any], needed: Any, params: Params
) -> list[tuple[int, Any]]:
    """`(position, gradient)` for each `needed` input. `values` are the output, then the inputs."""
    sent = []
    if op.backward_all is None:
        for position, rule in op.plans[needed].rules:
            gradient, spec = rule(g, *values, **params), values[position + 1]._spec
            if type(gradient) is Tensor and gradient._spec is spec:
                sent.append((position, gradient))
            elif gradient is not None:
                sent.append((position, fitted(gradient, spec)))
    elif True in needed:
        gradients = op.backward_all(g, values[0], values[1:], needed, **params)
        for position, gradient in enumerate(gradients):
            if gradient is not None and needed[position]:
                sent.append((position, fitted(gradient, values[position + 1]._spec)))
    return sent
