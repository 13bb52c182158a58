"""What a loop hands from one round to the next: its carry, and the Variables that it assigns."""

from collections.abc import Callable, Sequence
from typing import Any

from autograd_lab.base.functions import Function
from autograd_lab.base.location import located
from autograd_lab.base.matching import leaves_along
from autograd_lab.base.tree import PyTree, Structure
from autograd_lab.dtypes import DType, Spec, common_dtype
from autograd_lab.engine import CannotStage, Tensor, as_tensor, with_dtype
from autograd_lab.program.record import Var
from autograd_lab.program.stage import Staged, read_all, stage
from autograd_lab.transforms.staging.arguments import traceable


def agreed_dtype(a: Spec, b: Spec) -> DType | None:
    """The dtype of a value that may be either, or None. Only a plain number adapts."""
    dtype = a.dtype if a.dtype is b.dtype else common_dtype({a.dtype, b.dtype})
    agree = a.shape == b.shape and all(x.dtype.weak or x.dtype is dtype for x in (a, b))
    return dtype if agree else None


def next_carry(
    structure: Structure, before: Sequence[Tensor], tree: PyTree, loop: str
) -> list[Tensor]:
    """The leaves of what a round returned, checked against what it was given."""
    after: list[Tensor] = []
    for leaf in leaves_along(structure, tree, f"The carry that the body of {loop} returns"):
        old, new = before[len(after)], traceable(leaf)
        if new.spec is not old.spec:
            dtype = agreed_dtype(old.spec, new.spec)
            if dtype is None:
                raise located(
                    TypeError,
                    f"The carry of {loop} must keep its shape and dtype, but the body was given "
                    f"{old.spec} and returned {new.spec}. Start from a value like the one that "
                    "it returns, or cast the result.",
                )
            new = with_dtype(new, dtype)
        after.append(new)
    return after


def final_carry(structure: Structure, carry: Sequence[Tensor]) -> Any:
    return structure.build(map(as_tensor, carry))


def stage_round(
    step: Function,
    carry: list[Tensor],
    row: PyTree,
    loop: str,
    run_alone: Callable[[Staged], list[Tensor]],
) -> tuple[Staged, list[Tensor]]:
    """Stages `step(carry, row) -> (carry, y)`. A carried number takes the dtype that it becomes.

    A first round that makes Variables is unlike the others. It goes to `run_alone`, which returns
    the carry after it.
    """
    body = stage(step, (carry, row), loop)
    if body.made_variables:
        carry = run_alone(body)
        body = stage(step, (carry, row), loop)
    if body.made_variables:
        raise located(
            CannotStage,
            f"The body of {loop} makes a new Variable in each round, but a program would share one "
            "between all rounds. Make it outside the loop, or use a Tensor.",
        )
    while True:
        pairs = list(zip(carry, body.returns[0], strict=True))
        if all(x.spec.dtype is spec.dtype for x, spec in pairs):
            return body, carry
        carry = [with_dtype(x, spec.dtype) for x, spec in pairs]
        body = stage(step, (carry, row), loop)


def wire(body: Staged, carry: Sequence[Tensor]) -> tuple[list[Tensor], list[Var], int]:
    """A loop op's first inputs, those of its body that they feed, and how many of them are fixed.

    What the body only reads is fixed. The Variables that it assigns join the carry.
    """
    fixed = {variable: var for variable, var in body.read.items() if variable not in body.assigned}
    changing = [body.read.get(variable, Var(variable.spec)) for variable in body.assigned]
    values = [*body.captured, *read_all(fixed), *carry, *read_all(body.assigned)]
    inputs = [*body.captured.values(), *fixed.values(), *body.arguments[: len(carry)], *changing]
    return values, inputs, len(body.captured) + len(fixed)
