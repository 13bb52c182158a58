"""Forward mode: a level on which each tensor carries its tangent along. Nothing is recorded."""

from collections.abc import Callable, Sequence
from typing import Any

from autograd_lab.base.functions import Function
from autograd_lab.base.settings import using
from autograd_lab.dtypes import Array
from autograd_lab.engine.backward import backpropagate, dense, match_spec
from autograd_lab.engine.context import AUTOCAST, MUTED, OBSERVERS, Assignments
from autograd_lab.engine.convert import placed
from autograd_lab.engine.op import Op, Params
from autograd_lab.engine.tape import Tape
from autograd_lab.engine.tensor import LEVEL, Level, Tensor, as_operand, bind, filled, with_dtype
from autograd_lab.engine.traced import TracedTensor, TransformLevel
from autograd_lab.ops.arithmetic import add_n
from autograd_lab.ops.shapes import spread_to

Tensors = list[Tensor]
Slopes = list[Tensor | None]
"""Tangents or gradients. None says that nothing flows: unlike 0, it makes no NaN with an inf."""


class DualTensor(TracedTensor):
    """A value, and how fast it changes as the inputs move along their tangents."""

    __slots__ = ("primal", "tangent")

    def __init__(self, level: Level, primal: Tensor, tangent: Tensor) -> None:
        super().__init__(level, primal.spec)
        self.primal, self.tangent = primal, tangent

    @property
    def device(self) -> str:
        return self.primal.device

    def _concrete(self, use: str) -> Array:
        return self.primal._concrete(use)

    def __str__(self) -> str:
        return str(self.primal)

    def __repr__(self) -> str:
        return f"Tensor({self.primal}, tangent={self.tangent}, dtype={self.dtype})"


class ForwardLevel(TransformLevel):
    name = "jvp"

    def join(self, primal: Tensor, tangent: Tensor | None) -> Tensor:
        if tangent is None or not primal.spec.dtype.is_float:
            return primal
        return DualTensor(self, primal, tangent)

    def split(self, values: Sequence[Any]) -> tuple[list[Any], Slopes]:
        owned = [(x, type(x) is DualTensor and x.level is self) for x in values]
        primals = [x.primal if own else x for x, own in owned]
        return primals, [x.tangent if own else None for x, own in owned]

    def apply(self, op: Op, inputs: Sequence[Any], params: Params) -> Any:
        primals, tangents = self.split(inputs)
        tangents = [t if op.carries_gradient(i) else None for i, t in enumerate(tangents)]
        with using({LEVEL: self.parent, AUTOCAST: None}):
            if all(tangent is None for tangent in tangents):
                return bind(op, *primals, **params)
            if op.forward is not None:
                output, tangent = op.forward(primals, tangents, **params)
            else:
                output = bind(op, *primals, **params)
                if not op.multiple and not output.spec.dtype.is_float:
                    return output
                rule = _RULE_BY_FAMILY.get(op.family, _by_transposing)
                tangent = rule(op, output, primals, tangents, params)
        if op.multiple:
            return [self.join(*pair) for pair in zip(output, tangent, strict=True)]
        return self.join(output, tangent)

    def assign(self, assignments: Assignments) -> None:
        primals, _ = self.split([value for _, value in assignments])
        with LEVEL.using(self.parent):
            self.parent.assign([(v, x) for (v, _), x in zip(assignments, primals, strict=True)])


def run_with_tangents(
    fn: Callable[..., Sequence[Any]], primals: Sequence[Tensor], tangents: Slopes
) -> tuple[list[Any], Slopes]:
    """The outputs of `fn(*primals)`, and their tangents."""
    level = ForwardLevel(LEVEL.value)
    duals = [level.join(*pair) for pair in zip(primals, tangents, strict=True)]
    return level.split(level.run(lambda: fn(*duals)))


def _summed(terms: Sequence[Tensor], output: Tensor) -> Tensor:
    terms = [spread_to(term, output.shape) for term in terms]
    return with_dtype(terms[0] if len(terms) == 1 else add_n(terms), output.spec.dtype.strong)


def _pointwise(op: Op, out: Tensor, primals: Tensors, tangents: Slopes, params: Params) -> Tensor:
    """The Jacobian is diagonal, so it is its own transpose and the backward rule serves."""
    pairs = [
        (rule, t) for rule, t in zip(op.rules, tangents, strict=True) if rule and t is not None
    ]
    return _summed([as_operand(rule(t, out, *primals, **params)) for rule, t in pairs], out)


def _linear(op: Op, out: Any, primals: Tensors, tangents: Slopes, params: Params) -> Any:
    """A linear function is its own derivative."""
    pairs = zip(primals, tangents, strict=True)
    inputs = [dense(t, x.spec) if x.spec.dtype.is_float else x for x, t in pairs]
    return bind(op, *inputs, **params)


def _bilinear(op: Op, out: Tensor, primals: Tensors, tangents: Slopes, params: Params) -> Tensor:
    """The product rule."""
    terms = [
        bind(op, *primals[:i], tangent, *primals[i + 1 :], **params)
        for i, tangent in enumerate(tangents)
        if tangent is not None
    ]
    return _summed(terms, out)


def _by_transposing(op: Op, out: Any, primals: Tensors, tangents: Slopes, params: Params) -> Any:
    """The backward rule is `g -> Jᵀg`, linear in g. Its own backward pass is then `t -> Jt`."""
    outputs = out if op.multiple else [out]
    probes = [placed(filled(y.spec, 0), like=y) for y in outputs]
    needed = tuple([tangent is not None for tangent in tangents])
    with MUTED.using(True):  # The rule is only being inspected: it must not print or assign.
        with Tape(probes) as tape:
            g = [probe if probe.spec.dtype.is_float else None for probe in probes]
            sent = op.backward(g if op.multiple else g[0], [*outputs, *primals], needed, params)
            specs = [primals[position].spec for position in sent]
            targets = list(map(dense, map(match_spec, sent.values(), specs), specs))
        with OBSERVERS.using(()):  # This is no backward pass of the user's.
            found = backpropagate(tape, targets, [tangents[i] for i in sent], probes)
    results = [t if t is None else dense(t, p.spec) for t, p in zip(found, probes, strict=True)]
    return results if op.multiple else results[0]


_RULE_BY_FAMILY: dict[str | None, Function] = {
    "elementwise": _pointwise,
    "linear": _linear,
    "bilinear": _bilinear,
}
