"""`Op`: all that the engine knows of one operation, such as `multiply`."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from autograd_lab.base.functions import Function, unused_arguments
from autograd_lab.base.location import located
from autograd_lab.dtypes import Array, Shape, Spec, StoredArray
from autograd_lab.engine.narrow import compute_and_round

Params = dict[str, Any]
Flags = Sequence[bool]
Rule = Callable[..., Any]
"""`rule(g, out, *inputs, **params)` turns the output's gradient `g` into that of one input.

It is written in Tensor ops, so it can be differentiated too. The tape keeps the arguments that it
uses. For one that it ignores, or only asks for `.shape`, `.ndim` or `.size`, it gets the Spec.
"""

REGISTRY: dict[str, "Op"] = {}
_IN_A_SPEC = ("shape", "ndim", "size", "spec")


class JointRule(NamedTuple):
    """`function(g, out, inputs, needed, **params)` lists the gradients of any number of inputs."""

    function: Function
    keeps_outputs: bool = False
    keeps_inputs: bool = False


@dataclass(eq=False, repr=False)
class Op:
    """Tensors go to an op by position, and hashable parameters by keyword."""

    name: str
    kernel: Any  # NumPy code, from arrays to an array.
    result: Function  # From the inputs' Specs to the output's. It raises if they do not fit.
    rules: Sequence[Rule | None] = ()  # One for each input. None where no gradient flows.
    _: KW_ONLY
    joint_rule: JointRule | None = None  # In place of `rules`.
    multiple: bool = False  # The output, its Spec and its gradient are lists.
    exact: bool = False  # It only rearranges values, so its result needs no rounding.
    accepts: Literal["floats", "numbers", "anything"] = "anything"  # Other operands are cast up.
    keeps_sparse: bool = False  # Its rule hands a sparse gradient on as it is.
    # The rest is for the packages above. docs/adding-an-op.md explains it.
    key: str = ""  # Tells apart two ops of one name.
    formulas: Sequence[str] = ()
    family: Literal["elementwise", "linear", "bilinear"] | None = None
    staircase: bool = False
    effect: bool = False
    run: Function | None = None
    batch: Function | None = None
    forward: Function | None = None
    expand: Function | None = None
    rule_between: Function | None = None

    def __post_init__(self) -> None:
        self.key = self.key or self.name
        if self.key.isidentifier():  # A user's op has a dot in its key, and may be defined again.
            assert REGISTRY.setdefault(self.key, self) is self, f"two ops are called {self.key}"
        # What depends only on the op and on shapes is worked out once, and not on every call.
        self._ignored = [unused_arguments(rule, _IN_A_SPEC) if rule else () for rule in self.rules]
        remembered = functools.lru_cache(4096)
        self.spec_for = self.result if self.run or self.joint_rule else remembered(self.result)
        self.unused = self._unused if self.joint_rule else remembered(self._unused)

    def compute(self, arrays: Sequence[Array], params: Params, spec: Any) -> Any:
        """Runs the kernel, and rounds what it gives to the dtype of `spec`."""
        if self.multiple or spec.dtype.narrow:
            return compute_and_round(self, arrays, params, spec)
        for x in arrays:
            if isinstance(x, StoredArray):  # Such as a large float16 value, which lies in 16 bits.
                return compute_and_round(self, arrays, params, spec)
        return self.kernel(*arrays, **params) if params else self.kernel(*arrays)

    def carries_gradient(self, position: int) -> bool:
        return bool(self.joint_rule or (position < len(self.rules) and self.rules[position]))

    def _unused(self, needed: Flags, outputs: int) -> list[int] | None:
        """The places in `[*outputs, *inputs]` that a tape can drop, or None if no rule will run.

        For `x * y` with only `x` needed, the rule is `g * y`, so they are 0 and 1: `out` and `x`.
        """
        if joint := self.joint_rule:
            kept = [joint.keeps_outputs] * outputs + [joint.keeps_inputs] * len(needed)
            return [i for i, keep in enumerate(kept) if not keep] if any(needed) else None
        running = [self._ignored[i] for i, rule in enumerate(self.rules) if rule and needed[i]]
        places = range(1 + len(needed))  # A rule's arguments are one further on, after `g`.
        return [i for i in places if all(i + 1 in each for each in running)] if running else None

    def backward(
        self, g: Any, saved: Sequence[Any], needed: Flags, params: Params
    ) -> dict[int, Any]:
        """The gradients of the `needed` inputs, by position. `saved` is `[*outputs, *inputs]`."""
        if self.joint_rule:
            count = len(saved) - len(needed)
            out = saved[:count] if self.multiple else saved[0]
            found = enumerate(self.joint_rule.function(g, out, saved[count:], needed, **params))
            return {position: x for position, x in found if needed[position] and x is not None}
        sent = {}
        for position, rule in enumerate(self.rules):
            if needed[position] and rule and (gradient := rule(g, *saved, **params)) is not None:
                sent[position] = gradient
        return sent

    def __repr__(self) -> str:
        return self.key


def elementwise_op(name: str, kernel: Function, *rules: Rule | None, **options: Any) -> Op:
    """An op that treats each element alone, and broadcasts its operands as NumPy does."""

    def result(*specs: Spec, **params: object) -> Spec:
        dtype = next((x.dtype for x in specs[::-1] if not x.dtype.weak), specs[-1].dtype)
        return dtype.spec(broadcast_shapes(name, *[x.shape for x in specs]))

    return Op(name, kernel, options.pop("result", result), rules, family="elementwise", **options)


def broadcast_shapes(name: str, *shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise located(
            ValueError,
            f"{name}: shapes {' and '.join(map(str, shapes))} cannot be broadcast together. "
            "Counted from the right, the sizes must be equal or 1; reshape or transpose one.",
        ) from None
