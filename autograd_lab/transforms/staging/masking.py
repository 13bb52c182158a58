"""Under `vmap`, running a program that only some of the examples are meant to run."""

from autograd_lab.dtypes import as_dtype
from autograd_lab.engine import Flags, Tensor, bind, with_dtype
from autograd_lab.ops.arithmetic import STOP_GRADIENT, where
from autograd_lab.ops.gathering import TAKE
from autograd_lab.ops.reductions import argmax
from autograd_lab.ops.shapes import with_shape
from autograd_lab.program.record import Program
from autograd_lab.transforms.batching import spread
from autograd_lab.transforms.forward import Tensors
from autograd_lab.transforms.staging.replay import on_examples


def select(active: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """`x` for the active examples, and `y` for the others."""
    dtype = x.spec.dtype
    exact = as_dtype(dtype.compute) if dtype.weak else dtype
    mask = with_shape(active, (len(active), *(1,) * (x.ndim - 1)))
    return with_dtype(where(mask, with_dtype(x, exact), with_dtype(y, exact)), dtype)


def on_active(program: Program, active: Tensor, inputs: Tensors, mapped: Flags) -> Tensors:
    """Outputs for all examples, of which only the `active` ones mean anything.

    The others borrow an active example's inputs. Their own might be just what the condition was
    there to keep out, and give an IndexError, or a NaN that spoils the gradient.
    """
    lender = argmax(active)
    safe = [
        select(active, x, bind(STOP_GRADIENT, bind(TAKE, x, lender))) if is_mapped else x
        for x, is_mapped in zip(inputs, mapped, strict=True)
    ]
    outputs, differ = on_examples(program, safe, mapped)
    return spread(outputs, differ, len(active))
