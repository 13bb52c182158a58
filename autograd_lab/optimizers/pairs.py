"""What the user hands to an optimizer: checked, widened, summed over the replicas and clipped."""

from collections.abc import Iterable, Sequence
from typing import Any

from autograd_lab.base.location import located
from autograd_lab.base.tree import PyTree, flatten
from autograd_lab.distribute.replica import current_replica
from autograd_lab.distribute.values import PerReplica
from autograd_lab.dtypes import FLOAT64
from autograd_lab.engine import Gradient, Operand, Tensor, Variable, describe, with_dtype
from autograd_lab.ops import reductions
from autograd_lab.ops.arithmetic import add_n, maximum, minimum, square
from autograd_lab.ops.elementary import sqrt
from autograd_lab.precision.gradients import cast_gradient
from autograd_lab.precision.staged import warn

Gradients = dict[Variable, Any]
"""Each is a Tensor, `IndexedSlices` or None."""


def checked_variables(var_list: PyTree) -> list[Variable]:
    """A Variable, a nest or an iterable of them, as a list."""
    is_stream = isinstance(var_list, Iterable) and not hasattr(var_list, "shape")
    nest = list(var_list) if is_stream and not isinstance(var_list, dict | str) else var_list
    return list(map(_checked_variable, flatten(nest)[0]))


def _checked_variable(variable: object) -> Variable:
    if not isinstance(variable, Variable):
        raise located(
            TypeError,
            f"An optimizer changes Variables, but got a {type(variable).__name__}. Make weights "
            "with al.Variable, and pair them in this order: zip(gradients, variables).",
        )
    if not variable.spec.dtype.is_float:
        raise located(
            TypeError,
            f"Only floats can be trained, but {describe(variable)} holds {variable.spec.dtype}. "
            "Make it from a float (1.0, not 1).",
        )
    return variable


def checked_list(grads: Iterable[Any], variables: list[Variable]) -> list[Any]:
    """The gradients, if there is one for each Variable."""
    is_list = isinstance(grads, Iterable) and not hasattr(grads, "shape")
    if not is_list or isinstance(grads, dict):
        raise located(TypeError, "`apply` takes a list of gradients, and a list of Variables.")
    gradients = list(grads)
    if any(isinstance(g, tuple) and g[1:] and isinstance(g[1], Variable) for g in gradients):
        raise located(TypeError, "For (gradient, variable) pairs, call `apply_gradients`.")
    if len(gradients) != len(variables):
        raise located(
            ValueError,
            f"`apply` got {len(gradients)} gradients for {len(variables)} Variables. Pass the "
            "Variables too, one for each gradient.",
        )
    return gradients


def checked_pairs(pairs: Iterable[Any]) -> Gradients:
    checked: Gradients = {}
    for pair in pairs:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise located(
                TypeError, "Expected (gradient, variable) pairs. Pass zip(gradients, variables)."
            )
        gradient, variable = pair[0], _checked_variable(pair[1])
        if variable in checked:
            raise located(
                ValueError,
                f"{describe(variable)} is listed twice. Its gradient already counts every use, "
                "so list it once.",
            )
        checked[variable] = _checked_gradient(gradient, variable)
    return checked


def _checked_gradient(gradient: Operand, variable: Variable) -> Gradient | None:
    if isinstance(gradient, PerReplica):
        raise located(
            TypeError,
            "These gradients differ between replicas. Apply them inside strategy.run(), or sum "
            "them with strategy.reduce() first.",
        )
    gradient = cast_gradient(gradient, variable.spec.dtype.wide)
    if gradient is not None and gradient.shape != variable.shape:
        raise located(
            ValueError,
            f"A gradient of shape {gradient.shape} is paired with {describe(variable)}, whose "
            f"shape is {variable.shape}. Are the two lists in the same order?",
        )
    return gradient


def summed_over_replicas(gradients: Gradients) -> Gradients:
    """The gradients in float32 or wider, summed in one all-reduce."""
    wide = [cast_gradient(g, variable.spec.dtype.wide) for variable, g in gradients.items()]
    replica = current_replica()
    sums = replica.all_reduce("sum", wide) if replica.num_replicas_in_sync > 1 else wide
    return dict(zip(gradients, sums, strict=True))


def present(gradients: Gradients) -> Gradients:
    return {variable: g for variable, g in gradients.items() if g is not None}


def report_missing(gradients: Gradients) -> None:
    """A weight with no gradient is nearly always a mistake, so it is not passed over in silence."""
    missing = [describe(variable) for variable, g in gradients.items() if g is None]
    advice = "The loss must be computed from it inside the tape; tape.explain(loss, v) says more."
    if not gradients:
        raise located(ValueError, "There are no Variables to train. Is the model built yet?")
    names = ", ".join(missing[:5]) + (f" and {len(missing) - 5} more" if missing[5:] else "")
    if len(missing) == len(gradients):
        raise located(ValueError, f"No gradients at all: they are None for {names}. {advice}")
    if missing:
        warn(f"The gradient is None for {names}, which is left as it is. {advice}")


def clipped(
    gradients: list[Tensor], value: float | None, norm: float | None, global_norm: float | None
) -> list[Tensor]:
    """It must come after unscaling, or the limit would depend on the scale."""
    if value:
        gradients = [minimum(maximum(g, -value), value) for g in gradients]
    if norm:
        gradients = [_by_norm([g], norm)[0] for g in gradients]
    return _by_norm(gradients, global_norm) if global_norm and gradients else gradients


def _by_norm(gradients: Sequence[Tensor], limit: float) -> list[Tensor]:
    """Shrinks the gradients alike, until together they have a norm of at most `limit`."""
    # In float32 the squares overflow from 2e19 on, just where clipping is needed most.
    norm = sqrt(add_n([reductions.sum(square(with_dtype(g, FLOAT64))) for g in gradients]))
    factor = limit / maximum(norm, limit)
    return [g * with_dtype(factor, g.spec.dtype) for g in gradients]
