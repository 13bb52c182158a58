"""The two ops that run on an emulated tensor core: a product, and a scaled float8 product.

Each carries its `Setup`, so its backward products run on the same cores, wherever they are taken.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autograd_lab import compiler
from autograd_lab.dtypes import FLOAT32, Array, DType, Format, Spec, tensor_core
from autograd_lab.dtypes.formats import STANDARD_FORMATS
from autograd_lab.engine import Op, Tensor, bind
from autograd_lab.engine.op import Flags
from autograd_lab.ops import reductions
from autograd_lab.ops.arithmetic import maximum, stop_gradient
from autograd_lab.ops.matmul import MATMUL
from autograd_lab.ops.shapes import align_examples, matrix_transpose, with_shape

_E5M2 = STANDARD_FORMATS["float8_e5m2"]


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
    if not scaled:
        return with_shape(bind(CORE_MATMUL, x, y, setup=setup), shape)
    scales = map(_scale, (x, y), setup.formats)
    return with_shape(bind(SCALED_CORE_MATMUL, x, y, *scales, setup=setup), shape)


def _kernel(x: Array, y: Array, setup: Setup) -> Array:
    add: tensor_core.AddBlocks = tensor_core.add_blocks
    if compiler.choose("auto") == "native":
        from autograd_lab.compiler.cpu.tensor_core_kernel import add_blocks as add
    return tensor_core.product(x, y, setup.formats, setup.adder, add)


def _result(x: Spec, y: Spec, *scales: Spec, setup: Setup) -> Spec:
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


def _scale(x: Tensor, format: Format) -> Tensor:
    largest = reductions.max(abs(stop_gradient(x))) if x.size else reductions.sum(x)
    return maximum(largest / format.max, tensor_core.LOWEST_POWER)


def _scaled_kernel(x: Array, y: Array, x_scale: Array, y_scale: Array, setup: Setup) -> Array:
    return _kernel(x / x_scale, y / y_scale, setup) * (x_scale * y_scale)


def _scaled_left_rule(
    g: Tensor, out: Spec, x: Spec, y: Tensor, x_scale: Spec, y_scale: Tensor, setup: Setup
) -> Tensor:
    setup = setup._replace(formats=(_E5M2, setup.formats[1]))
    return bind(SCALED_CORE_MATMUL, g, matrix_transpose(y), _scale(g, _E5M2), y_scale, setup=setup)


def _scaled_right_rule(
    g: Tensor, out: Spec, x: Tensor, y: Spec, x_scale: Tensor, y_scale: Spec, setup: Setup
) -> Tensor:
    setup = setup._replace(formats=(setup.formats[0], _E5M2))
    return bind(SCALED_CORE_MATMUL, matrix_transpose(x), g, x_scale, _scale(g, _E5M2), setup=setup)


SCALED_CORE_MATMUL: Op = Op(
    "matmul",
    _scaled_kernel,
    _result,
    rules=[_scaled_left_rule, _scaled_right_rule],
    key="scaled_tensor_core_matmul",
    formulas=["g @ y.mT, on float8 tensor cores", "x.mT @ g, on float8 tensor cores"],
    batch=lambda op, inputs, mapped, setup: bind(op, *align_examples(inputs, mapped), setup=setup),
)
"""The core sees only float8 numbers, and its total is multiplied by both scales afterwards."""


def replayed(op: Op, inputs: Sequence[Array], setup: Setup, keeps_digits: bool) -> Array:
    """For `diagnose`: an ordinary wide product, or with the core's digits but not its range."""
    ordinary = MATMUL.kernel(*inputs[:2])
    if not keeps_digits:
        return ordinary
    left, right = (Format(8, format.mantissa_bits) for format in setup.formats)
    in_float32 = [x.astype(np.float32) for x in inputs]
    result = op.kernel(*in_float32, setup=setup._replace(formats=(left, right)))
    in_range = np.isfinite(result) & (np.abs(ordinary) >= tensor_core.LOWEST_POWER)
    return np.where(in_range, result, ordinary)
