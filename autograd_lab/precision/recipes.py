"""Recipes for training in 8 and 4 bits, after NVIDIA's Transformer Engine.

A layer's `x @ w` stands for three products: itself, `g @ w.T` and `x.T @ g`. A scale can be taken
out of a sum only if the terms share it, so the blocks of each product lie along its own inner axis.
That is why each product rounds its operands afresh, from their unrounded values.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from autograd_lab import random
from autograd_lab.base.location import located
from autograd_lab.dtypes import FLOAT32
from autograd_lab.engine import Tensor, Variable, promote, with_dtype
from autograd_lab.ops.matmul import TENSOR_CORES, ordinary_product
from autograd_lab.ops.shapes import with_shape
from autograd_lab.precision.blocks import BLOCK_FORMATS, E8M0, BlockFormat, padded, round_blocks
from autograd_lab.precision.delayed import HISTORY_LENGTH, PARTS, SUFFIX, round_delayed
from autograd_lab.precision.kernel_names import KernelNames
from autograd_lab.precision.products import PolicyProducts, left_alone
from autograd_lab.precision.rounding import E4M3, E5M2, Noise, straight_through
from autograd_lab.transforms.custom import custom_gradient


class LayerState(NamedTuple):
    """What a recipe needs of the layer that is running."""

    training: bool
    weight: Callable[[str, int], Variable]  # A vector by name and length. It starts as zeros.
    name_of: Callable[[Variable], str]


Backward = Callable[[Tensor], tuple[Tensor, Tensor]]
Recipe = Callable[[Tensor, Tensor, LayerState, str], tuple[Tensor, Backward]]
"""From float32 matrices `x` and `w`, the layer and the name of `w`: the product and its rule."""


def delayed_scaling(x: Tensor, w: Tensor, layer: LayerState, name: str) -> tuple[Tensor, Backward]:
    """One scale for a whole tensor suits every axis, so each tensor is rounded only once."""
    of_x, of_w, of_g = (layer.weight(name + part + SUFFIX, HISTORY_LENGTH) for part in PARTS)
    x = straight_through(round_delayed, x, E4M3, of_x, layer.training)
    w = straight_through(round_delayed, w, E4M3, of_w, layer.training)

    def backward(g: Tensor) -> tuple[Tensor, Tensor]:
        g = straight_through(round_delayed, g, E5M2, of_g, layer.training)
        return ordinary_product(g, w.T), ordinary_product(x.T, g)

    return ordinary_product(x, w), backward


ALONG_ROWS, ALONG_COLUMNS, IN_TILES = (1,), (0,), (0, 1)


@dataclass(frozen=True)
class BlockScaling:
    format: BlockFormat
    weight_tiles: bool = False  # With square blocks, both passes see the same rounded weights.
    stochastic_gradients: bool = False
    hadamard: bool = False

    def __call__(
        self, x: Tensor, w: Tensor, layer: LayerState, name: str
    ) -> tuple[Tensor, Backward]:
        forward_w = self._rounded(w, IN_TILES if self.weight_tiles else ALONG_COLUMNS)
        # Reserved now, so that a recomputed pass finds the same noise. Inference draws none.
        reserved = self._noises() if layer.training else None

        def backward(g: Tensor) -> tuple[Tensor, Tensor]:
            for_x, for_w = reserved or self._noises()
            backward_w = forward_w if self.weight_tiles else self._rounded(w, ALONG_ROWS)
            dx = ordinary_product(self._rounded(g, ALONG_ROWS, for_x), backward_w.T)
            inputs, g = (rotated(x), rotated(g)) if self.hadamard else (x, g)
            inputs = self._rounded(inputs, ALONG_COLUMNS)
            return dx, ordinary_product(inputs.T, self._rounded(g, ALONG_COLUMNS, for_w))

        return ordinary_product(self._rounded(x, ALONG_ROWS), forward_w), backward

    def _noises(self) -> list[Noise | None]:
        return [random._default._reserve() if self.stochastic_gradients else None for _ in "xw"]

    def _rounded(self, x: Tensor, axes: tuple[int, ...], noise: Noise | None = None) -> Tensor:
        rounding = "stochastic" if noise else "nearest"
        return straight_through(round_blocks, x, self.format, axes, rounding, noise)


# Any signs would do. They were drawn once, and all layers share them.
_SIGNS = np.array([1, -1, 1, 1, -1, -1, -1, 1, -1, 1, 1, 1, -1, 1, -1, -1])
HADAMARD = (functools.reduce(np.kron, [np.array([[1, 1], [1, -1]])] * 4) * _SIGNS / 4).astype("f")


def rotated(x: Tensor) -> Tensor:
    """Mixes each 16 rows, which spreads an outlier over its block.

    The matrix is orthogonal, so `rotated(x).T @ rotated(g)` is still `x.T @ g`.
    """
    x = padded(x, 0, len(HADAMARD))
    return with_shape(ordinary_product(HADAMARD, x.reshape(-1, len(HADAMARD), x.shape[1])), x.shape)


RECIPES: dict[str, Recipe] = {
    "mixed_float8_delayed": delayed_scaling,
    "mixed_float8_blockwise": BlockScaling(
        BlockFormat(E4M3, 128, E8M0, round_scale_up=True), weight_tiles=True
    ),
    "mixed_mxfp8": BlockScaling(replace(BLOCK_FORMATS["mxfp8_e4m3"], round_scale_up=True)),
    "mixed_nvfp4": BlockScaling(
        BLOCK_FORMATS["nvfp4"], weight_tiles=True, stochastic_gradients=True, hadamard=True
    ),
}


@dataclass(frozen=True)
class RecipeProducts(PolicyProducts):
    """A product by one matrix follows the recipe. Others, such as attention's, stay bfloat16."""

    recipe: Recipe
    layer: LayerState
    kernels: KernelNames

    def matmul(self, x: Tensor, y: Tensor) -> Tensor:
        fits = y.ndim == 2 and x.shape[-1:] == y.shape[:1]
        if not (fits and x.size and y.size) or left_alone(x, y):
            return super().matmul(x, y)
        if TENSOR_CORES.value is not None:
            raise located(
                NotImplementedError,
                "`tensor_cores` does not emulate the products of this recipe. Run the layer "
                'outside the block, or give it the policy "mixed_float8".',
            )
        name = self.kernels.name(y)

        @custom_gradient
        def quantized_matmul(x: Tensor, w: Tensor) -> tuple[Tensor, Backward]:
            return self.recipe(x, w, self.layer, name)

        x, y = promote(x, y)
        rows = with_shape(x, (math.prod(x.shape[:-1]), x.shape[-1]))
        result = quantized_matmul(with_dtype(rows, FLOAT32), with_dtype(y, FLOAT32))
        return with_shape(with_dtype(result, x.spec.dtype), (*x.shape[:-1], y.shape[1]))
