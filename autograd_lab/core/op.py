"""`Op`: everything that the engine knows of one operation, and the registry of them all."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from autograd_lab.core.dtypes import CACHE_LIMIT, Spec

Rule = Callable[..., Any]

REGISTRY: dict[str, Op] = {}


class BackwardPlan(NamedTuple):
    """What a tape must do for one op, given which of its inputs need gradients."""

    rules: tuple[tuple[int, Rule], ...]
    keeps: tuple[bool, ...]  # For the output, then each input: does one of the rules read it?


class Op:
    """One operation. Tensors go to it by position and hashable parameters by keyword.

    kernel(*arrays, **params)
        NumPy code. Narrow floats arrive as float32, and the engine rounds the result.
    result(*specs, **params)
        The output's Spec, or a list of them if `multiple`. Raises on inputs that do not fit.
    backward
        One `rule(g, out, *inputs, **params)` for each input, or None where no gradient flows.
        Rules use Tensor ops, so they can be differentiated too. The engine undoes broadcasting
        and casts. Name an argument with a leading underscore if the rule needs at most its
        shape: the tape then keeps a Spec in its place, and the values can be freed.
    backward_all(g, out, inputs, needed, **params)
        The same as one rule that returns a list, for any number of inputs or outputs.
    backward_between(g, inputs, position, **params)
        The whole gradient of one output, if other outputs can have been computed from it.
    formulas
        The backward rules as the tape widget shows them, in the rules' own argument names.
    batch(op, inputs, mapped, **params)
        The op on many examples. Where `mapped` is true, that input has them along axis 0.
    family
        Gives the forward-mode rule. "pointwise": the backward rule serves. "linear" (in its
        float inputs together) and "bilinear": the op is applied again. Otherwise the backward
        rule is transposed, unless there is a `forward(inputs, tangents, **params)`, which
        returns the output and its tangent. A missing tangent is None.
    exact
        The result only rearranges its inputs' values, so it needs no rounding.
    keeps_sparse
        The backward rule passes an `IndexedSlices` on as it is.
    effect
        The op does something beside its result, so it is never removed or reordered.
    run(*tensors, **params)
        Takes the kernel's place for an op that runs other ops.
    expand(*tensors, **params)
        The same computation in simpler ops on float32 or float64, for the compiler.
    """

    def __init__(
        self,
        name: str,
        kernel: Any,
        result: Rule,
        *,
        backward: Sequence[Rule | None] = (),
        backward_all: Rule | None = None,
        formulas: Sequence[str] = (),
        batch: Rule | None = None,
        family: Literal["pointwise", "linear", "bilinear"] | None = None,
        forward: Rule | None = None,
        exact: bool = False,
        keeps_sparse: bool = False,
        multiple: bool = False,
        effect: bool = False,
        run: Rule | None = None,
        expand: Rule | None = None,
        key: str | None = None,
    ) -> None:
        self.name = name  # The public function's name, which two ops may share.
        self.key = key or name
        self.kernel = kernel
        self.result = result
        self.backward = tuple(backward)
        self.backward_all = backward_all
        self.backward_between: Rule | None = None
        self.formulas = tuple(formulas)
        self.batch = batch
        self.family = family
        self.forward = forward
        self.exact = exact
        self.keeps_sparse = keeps_sparse
        self.multiple = multiple
        self.effect = effect
        self.run = run
        self.expand = expand
        self.known_results: dict[Any, Any] = {}
        self.plans = _Plans(self)
        assert self.key not in REGISTRY, f"two ops are called {self.key}"
        REGISTRY[self.key] = self

    def result_for(self, specs: Sequence[Spec], params: dict[str, Any]) -> Any:
        """`result`, remembered: checking shapes costs more than most small kernels."""
        if self.run is not None or len(specs) > 8:
            return self.result(*specs, **params)
        key = (*specs, *params.items())
        spec = self.known_results.get(key)
        if spec is None:
            if len(self.known_results) >= CACHE_LIMIT:
                self.known_results.clear()
            spec = self.known_results[key] = self.result(*specs, **params)
        return spec

    def carries_gradient(self, position: int) -> bool:
        if self.backward_all is not None:
            return True
        return position < len(self.backward) and self.backward[position] is not None

    def __repr__(self) -> str:
        return self.key


class _Plans(dict[tuple[bool, ...], BackwardPlan]):
    """Maps which inputs are tracked to a plan, made on first use."""

    def __init__(self, op: Op) -> None:
        self.op = op

    def __missing__(self, tracked: tuple[bool, ...]) -> BackwardPlan:
        rules = tuple(
            (position, rule)
            for position, rule in enumerate(self.op.backward)
            if rule is not None and tracked[position]
        )
        keeps = tuple(
            any(reads_argument(rule, 1 + place) for _, rule in rules)
            for place in range(1 + len(tracked))
        )
        plan = self[tracked] = BackwardPlan(rules, keeps)
        return plan


def reads_argument(rule: Rule, position: int) -> bool:
    return not rule.__code__.co_varnames[position].startswith("_")
