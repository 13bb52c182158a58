"""Finds out over how many values a loss averages, by listening to its ops.

Replicas and gradient accumulation both cut a batch into pieces. To join the pieces' gradients, one
must know whether the loss is a mean, a sum, or a mean over only those targets that a mask counts.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from autograd_lab.base.tree import PyTree, flatten
from autograd_lab.dtypes import FLOAT64
from autograd_lab.engine import Operand, Tensor, as_tensor
from autograd_lab.engine.op import Op, Params
from autograd_lab.engine.tensor import Listener, Literal

_KEEP_THE_VALUE = {"cast", "identity", "reshape", "stop_gradient", "maximum", "clip"}
_LINEAR = {"add", "add_n", "subtract", "negative", "multiply", "divide", "cast", "identity"}
_LINEAR |= {"reshape", "sum", "mean", "matmul", "where"}


class Divisor(NamedTuple):
    """All that a value has been divided by: a number, and scalars computed from the targets."""

    number: float = 1.0
    counts: tuple[Tensor, ...] = ()

    def times(self, other: Divisor) -> Divisor:
        return Divisor(self.number * other.number, self.counts + other.counts)

    def value(self) -> Operand:
        value: Operand = self.number
        for count in self.counts:
            value = value * abs(as_tensor(count, FLOAT64))
        return value


class Averaging(Listener):
    """Listens while a loss is computed from the predictions `output` and the `targets`."""

    def __init__(self, output: PyTree, targets: PyTree) -> None:
        self.is_linear = True  # No root, maximum or the like was taken of the batch's total.
        self.is_plain_mean = True  # And the examples met only in a mean of all their values.
        self.divides_by_targets = False  # By a scalar made of them, such as `mask.sum()`.
        self.other_terms: list[Divisor] = []  # Those of the scalars that were added to the first.
        self._rows = flatten(output)[0][0].shape[:1]
        self._predicted = {x.serial for x in flatten(output)[0]}
        self._given = {x.serial for x in flatten(targets)[0] if isinstance(x, Tensor)}
        self._divisors: dict[int, Divisor] = {}
        self._unclamped: dict[int, Tensor] = {}

    def divisor(self, x: Any) -> Divisor:
        return self._divisors.get(x.serial, Divisor())

    def record(
        self, op: Op, inputs: Sequence[Any], params: Params, outputs: Sequence[Tensor]
    ) -> None:
        predicted = [x for x in inputs if x.serial in self._predicted]
        given = [x for x in inputs if x.serial in self._given]
        if not (predicted or given) or not outputs:
            return
        (self._predicted if predicted else self._given).update(y.serial for y in outputs)
        out = outputs[0]
        if any(x.ndim for x in (*inputs, out)):
            is_mean = op.name == "mean" and bool(predicted) and not out.ndim
            self.is_plain_mean &= is_mean or self._keeps_rows_apart(op, inputs, params, out)
        # The largest operand carries the examples. In `p - p.mean()`, nothing has been averaged.
        main = max(predicted or given, key=lambda x: x.size)
        divisor = self.divisor(main)
        if op.name == "divide" and self._is_count(inputs[1], out):
            count = self._unclamped.get(inputs[1].serial, inputs[1])
            divisor = self.divisor(inputs[0]).times(Divisor(1.0, (count,)))
            self.is_plain_mean = False
            self.divides_by_targets |= count.serial in self._given
        elif not predicted:
            if op.name in _KEEP_THE_VALUE and out.size == 1:  # maximum(count, 1) avoids 0 / 0.
                self._unclamped[out.serial] = self._unclamped.get(main.serial, main)
            divisor = divisor if op.exact else Divisor()
        elif op.name == "mean":
            divisor = divisor.times(Divisor(main.size / max(out.size, 1)))
        elif op.name in ("multiply", "divide"):
            other = inputs[1] if inputs[0] is main else inputs[0]
            if type(other) is Literal and not other.ndim and other.array:
                factor = abs(float(other.array))
                divisor = divisor.times(Divisor(factor if op.name == "divide" else 1 / factor))
            elif other.serial in self._given:  # As in `errors * (mask / mask.sum())`.
                divisor = divisor.times(self.divisor(other))
            elif len(predicted) == 2 and not out.ndim:
                self.is_linear = self.is_plain_mean = False
        elif op.name in ("add", "add_n", "subtract") and not out.ndim:
            self.other_terms += [self.divisor(x) for x in predicted[1:]]
        for y in outputs:
            self._divisors[y.serial] = divisor
        if predicted and out.spec.dtype.is_float and not out.ndim and op.name not in _LINEAR:
            self.is_linear = self.is_plain_mean = False

    def _is_count(self, x: Tensor, quotient: Tensor) -> bool:
        if x.ndim or type(x) is Literal or x.serial in self._predicted:
            return False
        return x.serial in self._given or not quotient.ndim

    def _keeps_rows_apart(self, op: Op, inputs: Sequence[Any], params: Params, out: Tensor) -> bool:
        """Whether each row of `out` is surely made from that example alone, wherever it stands."""
        of_examples = [x.serial in self._predicted or x.serial in self._given for x in inputs]
        batches = [x for x, is_batch in zip(inputs, of_examples, strict=True) if is_batch]
        if not out.ndim or any(x.shape[:1] != self._rows for x in (*batches, out)):
            return False
        if op.family == "elementwise":
            spanning = [x.ndim == out.ndim and x.shape[:1] == self._rows for x in inputs]
            return spanning == of_examples
        if op.name == "getitem":
            return "window" in params and params["window"][:1] in ((), (range(len(out)),))
        if op.name == "matmul":
            return of_examples == [True, False]
        if op.name == "transpose":
            return params["axes"][0] == 0
        if "axes" in params or "axis" in params:
            return 0 not in params.get("axes", (params.get("axis"),))
        return op.name == "reshape" or op.name.endswith("cross_entropy")
