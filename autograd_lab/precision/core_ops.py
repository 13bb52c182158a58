"""The op that runs a product on an emulated tensor core, and the scaled float8 product around it.

It carries its `Setup`, so its backward products run on the same cores, wherever they are taken.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from autograd_lab import compiler
from autograd_lab.dtypes import FLOAT32, Array, DType, Format, Spec, as_dtype, tensor_core
from autograd_lab.engine import Op, Tensor, bind
from autograd_lab.engine.op import Flags, broadcast_shapes
from autograd_lab.numpy import broadcast_to
from autograd_lab.ops.matmul import MATMUL
from autograd_lab.ops.shapes import align_examples, matrix_transpose, with_shape
from autograd_lab.precision.rounding import E5M2, format_of, rounded_and_scale
from autograd_lab.transforms.custom import custom_gradient


class Setup(NamedTuple):
    adder: tensor_core.Adder
    formats: tuple[Format, Format]  # To which the two operands are rounded.
    dtype: DType = FLOAT32  # To which the float32 total is rounded.

    def __str__(self) -> str:
        return "tensor cores"


def core_product(x: Tensor, y: Tensor, setup: Setup, scaled: bool = False) -> Tensor:
    """`x @ y`. If `scaled`, each operand's largest magnitude is first made to fill its format."""
    shape = MATMUL.spec_for(x.spec, y.spec).shape
    if x.ndim <= 2 < y.ndim:
        swapped = setup._replace(formats=setup.formats[::-1])
        if x.ndim == 1:
            return core_product(matrix_transpose(y), x, swapped, scaled)
        turned = core_product(matrix_transpose(y), matrix_transpose(x), swapped, scaled)
        return matrix_transpose(turned)
    if y.ndim <= 2:  # A stack is just more rows, and then the gradient of `y` is one product too.
        x = with_shape(x, (math.prod(x.shape[:-1]), x.shape[-1]))
        y = with_shape(y, (len(y), math.prod(y.shape[1:])))
    if not (scaled and x.size and y.size):
        return with_shape(bind(CORE_MATMUL, x, y, setup=setup), shape)
    stacks = broadcast_shapes("matmul", x.shape[:-2], y.shape[:-2])
    x, y = (z if z.shape[:-2] == stacks else broadcast_to(z, stacks + z.shape[-2:]) for z in (x, y))
    return with_shape(scaled_matmul(x, y, setup=setup), shape)


@custom_gradient
def scaled_matmul(
    x: Tensor, y: Tensor, *, setup: Setup
) -> tuple[Tensor, Callable[[Tensor], tuple[Tensor, Tensor]]]:
    """The core sees only float8 numbers, and its total is multiplied by both scales afterwards."""
    left, right = setup.formats

    def backward(g: Tensor) -> tuple[Tensor, Tensor]:
        for_x = setup._replace(formats=(format_of(E5M2), right))
        for_y = setup._replace(formats=(left, format_of(E5M2)))
        return (
            scaled_matmul(g, matrix_transpose(y), setup=for_x),
            scaled_matmul(matrix_transpose(x), g, setup=for_y),
        )

    (a, x_scale), (b, y_scale) = _split(x, as_dtype(left)), _split(y, as_dtype(right))
    return bind(CORE_MATMUL, a, b, setup=setup) * (x_scale * y_scale), backward


def _split(x: Tensor, dtype: DType) -> tuple[Tensor, Tensor]:
    """Into elements and a scale. The core would round too, but where `diagnose` cannot see it."""
    rounded, scale = rounded_and_scale(x, dtype)
    return rounded / scale, scale


def _kernel(x: Array, y: Array, setup: Setup) -> Array:
    add: tensor_core.AddBlocks = tensor_core.add_blocks
    if compiler.choose("auto") == "native":
        from autograd_lab.compiler.cpu.tensor_core_kernel import add_blocks as add
    return tensor_core.product(x, y, setup.formats, setup.adder, add)


def _result(x: Spec, y: Spec, setup: Setup) -> Spec:
    return setup.dtype.spec(MATMUL.spec_for(x, y).shape)


def _left_rule(g: Tensor, out: Spec, x: Spec, y: Tensor, setup: Setup) -> Tensor:
    return core_product(g, matrix_transpose(y), setup)


def _right_rule(g: Tensor, out: Spec, x: Tensor, y: Spec, setup: Setup) -> Tensor:
    return core_product(matrix_transpose(x), g, setup)


def _batch(op: Op, inputs: Sequence[Tensor], mapped: Flags, setup: Setup) -> Tensor:
    x, y = inputs
    if any(not is_mapped and z.ndim == 2 for z, is_mapped in zip(inputs, mapped, strict=True)):
        return core_product(x, y, setup)  # One matrix serves all examples.
    return bind(op, *align_examples(inputs, mapped), setup=setup)


CORE_MATMUL: Op = Op(
    "matmul",
    _kernel,
    _result,
    rules=[_left_rule, _right_rule],
    key="tensor_core_matmul",
    formulas=["g @ y.mT, on tensor cores", "x.mT @ g, on tensor cores"],
    batch=_batch,
    family="bilinear",
)
