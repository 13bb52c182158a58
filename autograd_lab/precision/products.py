"""Matrix products in low precision. They are where 16-bit and 8-bit hardware gains its speed."""

from collections.abc import Iterator
from dataclasses import dataclass

from autograd_lab.base.arguments import one_of
from autograd_lab.base.blocks import block
from autograd_lab.dtypes import FLOAT32, FLOAT64, DType, DTypeLike
from autograd_lab.engine import AUTOCAST, Op, Tensor, bind, promote, with_dtype
from autograd_lab.ops.autocasting import UNSTABLE
from autograd_lab.ops.elementwise import batch_elementwise
from autograd_lab.ops.matmul import TENSOR_CORES, product
from autograd_lab.precision.rounding import E4M3, E5M2, float_dtype, round_scaled
from autograd_lab.precision.staged import warn
from autograd_lab.precision.weights import WEIGHT_DTYPE

_IN_FLOAT32 = {
    "default": frozenset([UNSTABLE]),
    # Ops whose result can be far larger than their input, or that are steep somewhere.
    "cuda": frozenset([
        UNSTABLE, "exp", "expm1", "log", "log2", "log10", "log1p", "power", "square", "reciprocal",
        "softplus", "sinh", "cosh", "tan", "arcsin", "arccos", "sum", "prod", "cumsum", "cumprod",
        "rsqrt",
    ]),
}  # fmt: skip


@block
def autocast(dtype: DTypeLike, rules: str = "default") -> Iterator[None]:
    """Inside this block, matmul and convolution cast their operands to `dtype`.

    Softmax, norms and losses compute in float32, and other ops follow their inputs.
    `rules="cuda"` adds the rest of PyTorch's float32 list for GPUs, such as `exp`, powers and
    sums. float64 and integer products are left alone. `autocast(None)` turns it off for a block.
    """
    one_of("rules", rules, *_IN_FLOAT32)
    chosen = None if dtype is None else CastProducts(float_dtype(dtype, "dtype"), rules)
    with AUTOCAST.using(chosen):
        yield


@dataclass(frozen=True)
class CastProducts:
    dtype: DType
    rules: str = "default"

    @property
    def in_float32(self) -> frozenset[str]:
        return _IN_FLOAT32[self.rules]

    def operands(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        if left_alone(x, y):
            return x, y
        # Each use casts again. A cached cast would go stale when its weight is assigned.
        return with_dtype(x, self.dtype), with_dtype(y, self.dtype)

    def matmul(self, x: Tensor, y: Tensor) -> Tensor:
        return product(*self.operands(x, y))


class PolicyProducts:
    """In a layer that computes in a narrow float. Its own weights and input are narrow already."""

    in_float32: frozenset[str] = frozenset()

    def operands(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        dtypes = x.spec.dtype, y.spec.dtype
        wide = FLOAT64 if FLOAT64 in dtypes else FLOAT32  # NumPy makes its constants in float64.
        if wide in dtypes and WEIGHT_DTYPE.value in dtypes:
            warn(
                f"This layer computes in {WEIGHT_DTYPE.value}, but one operand of this product is "
                f"{wide}, so all of it runs in {wide}. Make a weight with `add_weight`, and cast "
                f"anything else with `.astype(self.compute_dtype)`. If {wide} is meant, cast both."
            )
        return x, y

    def matmul(self, x: Tensor, y: Tensor) -> Tensor:
        return product(*self.operands(x, y))


class Float8Products(PolicyProducts):
    """Operands get e4m3's extra digit, and gradients e5m2's extra range. Sums are float32.

    A product that is no matmul stays in bfloat16.
    """

    def matmul(self, x: Tensor, y: Tensor) -> Tensor:
        if left_alone(x, y):
            return product(x, y)
        x, y = promote(x, y)
        if (cores := TENSOR_CORES.value) is not None:
            return with_dtype(cores.scaled_product(x, y, E4M3), x.spec.dtype)
        result = product(*[round_scaled(with_dtype(z, FLOAT32), E4M3) for z in (x, y)])
        return with_dtype(bind(ROUND_GRADIENT, result), x.spec.dtype)


POLICY_PRODUCTS, FLOAT8_PRODUCTS = PolicyProducts(), Float8Products()

ROUND_GRADIENT = Op(
    "round_gradient",
    lambda x: x,
    lambda x: x,
    rules=[lambda g, out, x: round_scaled(g, E5M2)],
    formulas=["g, scaled and rounded to float8_e5m2"],
    batch=batch_elementwise,
    family="linear",
    exact=True,
    expand=lambda x: x,
)


def left_alone(x: Tensor, y: Tensor) -> bool:
    dtypes = x.spec.dtype, y.spec.dtype
    return FLOAT64 in dtypes or not any(dtype.is_float for dtype in dtypes)
