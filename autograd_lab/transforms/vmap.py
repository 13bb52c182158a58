"""`vmap` as users meet it: which axis of each argument and result holds the examples."""

from __future__ import annotations

from numbers import Integral
from typing import Any

from autograd_lab.base.functions import Function, wrapper_for
from autograd_lab.base.location import located
from autograd_lab.base.tree import LEAF, PyTree, Structure, flatten
from autograd_lab.engine import Operand, Tensor, as_tensor
from autograd_lab.ops.gathering import IndexedSlices
from autograd_lab.ops.shapes import repeat_for_examples, with_axis_at
from autograd_lab.transforms.batching import run_batched


def vmap(f: Function, in_axes: PyTree = 0, out_axes: PyTree = 0) -> Function:
    """Turns `f`, written for one example, into a function of many.

    `in_axes` says along which axis each argument has its examples: an integer, None for an
    argument that they share, or a structure of these. Keyword arguments use axis 0. `out_axes`
    says where the examples go in the results.
    """

    @wrapper_for(f)
    def mapped_function(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = flatten((args, kwargs))
        axes = _axis_for_each_leaf((in_axes, 0), structure, "in_axes")
        mapped = [axis is not None for axis in axes]
        inputs = [
            leaf if axis is None else _examples_first(leaf, axis)
            for leaf, axis in zip(leaves, axes, strict=True)
        ]
        sizes = {len(x) for x, is_mapped in zip(inputs, mapped, strict=True) if is_mapped}
        if len(sizes) != 1:
            found = f"sizes {sorted(sizes)}" if sizes else "nothing to map over"
            raise located(
                ValueError,
                f"vmap needs one number of examples, but its arguments have {found}. Check "
                "`in_axes`: use None for an argument that all examples share.",
            )
        result_structure = LEAF

        def flat(*leaves: Any) -> list[Tensor]:
            nonlocal result_structure
            args, kwargs = structure.build(leaves)
            results, result_structure = flatten(f(*args, **kwargs), leaf_type=IndexedSlices)
            return [as_tensor(result) for result in results]

        outputs, differ = run_batched(flat, inputs, mapped)
        places = _axis_for_each_leaf(out_axes, result_structure, "out_axes")
        size = sizes.pop()
        return result_structure.build(
            _placed(*result, size) for result in zip(outputs, differ, places, strict=True)
        )

    return mapped_function


def _examples_first(leaf: Operand, axis: int) -> Tensor:
    x = as_tensor(leaf)
    if not -x.ndim <= axis < x.ndim:
        raise located(
            ValueError,
            f"vmap cannot map over axis {axis} of an argument of shape {x.shape}. Use None in "
            "`in_axes` for an argument that all examples share, and pass examples as an array: "
            "a list counts as separate arguments.",
        )
    return with_axis_at(x, axis, 0)


def _placed(output: Tensor, differs: bool, axis: int | None, size: int) -> Tensor:
    if axis is not None:
        return with_axis_at(output if differs else repeat_for_examples(output, size), 0, axis)
    if differs:
        raise located(ValueError, "`out_axes` is None for a result that differs between examples.")
    return output


def _axis_for_each_leaf(axes: PyTree, structure: Structure, what: str) -> list[int | None]:
    """One axis, or None, stands for all the leaves below its place."""
    if axes is None or isinstance(axes, Integral):
        return [axes if axes is None else int(axes)] * structure.leaf_count
    children = None
    if isinstance(axes, dict) and isinstance(structure.details, tuple):
        if set(axes) == set(structure.details):
            children = [axes[key] for key in structure.details]
    elif isinstance(axes, tuple | list) and structure.kind is not None:
        children = list(axes)
    if children is None or len(children) != len(structure.children):
        raise located(
            ValueError,
            f"`{what}` has {axes!r} where the values have the structure {structure}. Give one "
            "integer or None for each.",
        )
    pairs = zip(children, structure.children, strict=True)
    return [axis for pair in pairs for axis in _axis_for_each_leaf(*pair, what)]
