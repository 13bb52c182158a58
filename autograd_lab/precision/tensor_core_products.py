"""Matrix products with the very bits that a GPU's tensor cores give."""

from collections.abc import Iterator
from dataclasses import dataclass

from autograd_lab.base.arguments import flag, one_of
from autograd_lab.base.blocks import block
from autograd_lab.base.location import located
from autograd_lab.dtypes import FLOAT32, DType, Format
from autograd_lab.dtypes.formats import TF32
from autograd_lab.dtypes.promotion import common_dtype
from autograd_lab.engine import Operand, Tensor, as_tensor, bind, promote, widen
from autograd_lab.ops.matmul import MATMUL, TENSOR_CORES
from autograd_lab.precision.chips import CHIPS, adder_for, are_float8
from autograd_lab.precision.core_ops import Setup, core_product


def tensor_core_matmul(
    a: Operand, b: Operand, chip: str = "hopper", fast_accumulation: bool = False
) -> Tensor:
    """`a @ b` as the float32 that the tensor cores of `chip` give, bit for bit.

    The operands are both float16, both bfloat16, both float8, or both float32, which is rounded to
    TF32. `chip` is "hopper", "ampere" or "volta"; only the first was checked against records.
    A float8 total moves to a float32 sum after every 128 terms, unless `fast_accumulation`.
    The backward products run on the same cores, with the gradient rounded to the operands' format.
    """
    x, y = as_tensor(a), as_tensor(b)
    cores = _checked(chip, True, fast_accumulation)
    return core_product(x, y, cores.setup(x.spec.dtype, y.spec.dtype))


@block
def tensor_cores(
    chip: str | None = "hopper", tf32: bool = False, fast_accumulation: bool = False
) -> Iterator[None]:
    """Inside this block, every matrix product of narrow operands is a `tensor_core_matmul`.

    Its result is then rounded to the usual dtype. Its backward products run on the same cores, even
    if they are taken after the block. With `tf32`, products of float32 operands run there too.
    `tensor_cores(None)` turns it off for a block.
    """
    with TENSOR_CORES.using(None if chip is None else _checked(chip, tf32, fast_accumulation)):
        yield


@dataclass(frozen=True)
class Cores:
    chip: str
    tf32: bool
    fast_accumulation: bool

    def product(self, x: Tensor, y: Tensor, wide: bool = False) -> Tensor:
        formats = x.spec.dtype.format, y.spec.dtype.format
        if formats[0] != formats[1] and are_float8(*formats):  # A core takes them as they are.
            dtype = common_dtype({x.spec.dtype, y.spec.dtype})
        else:
            x, y = promote(x, y)
            dtype = x.spec.dtype
            if not (dtype.narrow or (self.tf32 and dtype is FLOAT32)):
                return bind(MATMUL, x, y)
        setup = self.setup(x.spec.dtype, y.spec.dtype)
        return core_product(x, y, setup if wide else setup._replace(dtype=dtype))

    def scaled_product(self, x: Tensor, y: Tensor, dtype: DType) -> Tensor:
        return core_product(widen(x), widen(y), self.setup(dtype, dtype), scaled=True)

    def setup(self, left: DType, right: DType) -> Setup:
        formats = _as_seen(left), _as_seen(right)
        return Setup(adder_for(self.chip, formats, self.fast_accumulation), formats)


def _checked(chip: str, tf32: bool, fast_accumulation: bool) -> Cores:
    fast_accumulation = flag("fast_accumulation", fast_accumulation)
    return Cores(one_of("chip", chip, *CHIPS), flag("tf32", tf32), fast_accumulation)


def _as_seen(dtype: DType) -> Format:
    if dtype is FLOAT32:
        return TF32
    if dtype.format is None or not dtype.narrow:
        raise located(
            TypeError,
            f"Tensor cores are emulated for float32 and narrower floats, but got {dtype}. Cast the "
            'operands, as in `.astype("float16")`.',
        )
    return dtype.format
