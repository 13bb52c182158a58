"""Dtypes, arrays and nested structures, between PyTorch and the engine."""

import copy
import dataclasses
import functools
from collections.abc import Callable, MutableMapping
from typing import Any

import numpy as np
import torch

from autograd_lab.base.location import located, model_location
from autograd_lab.dtypes import DType, Spec, as_dtype
from autograd_lab.dtypes.packed import Packed
from autograd_lab.engine import Tensor

Change = Callable[[Any], Any]

_NARROW = (torch.float16, torch.bfloat16)


def refusal(what: str, advice: str) -> NotImplementedError:
    location = model_location()
    place = "" if location is None else f"\n  at {location}"
    return NotImplementedError(f"from_torch cannot run {what}. {advice}{place}")


@functools.cache
def our_dtype(dtype: torch.dtype) -> DType:
    name = str(dtype).removeprefix("torch.")
    if dtype.is_complex:
        raise refusal(f"{name} numbers", "Work with their real and imaginary parts.")
    try:
        return as_dtype(name)
    except (TypeError, ValueError):
        raise refusal(f"the dtype {name}", "Convert the model with `.float()`.") from None


def torch_dtype(dtype: DType) -> torch.dtype:
    if not isinstance(found := getattr(torch, dtype.name, None), torch.dtype):
        raise located(TypeError, f"PyTorch has no dtype {dtype}. Cast the tensor to float32.")
    return found


def is_narrow(x: object) -> bool:
    return isinstance(x, torch.Tensor) and x.dtype in _NARROW


def spec_of(x: torch.Tensor) -> Spec:
    return our_dtype(x.dtype).spec(tuple(x.shape))


def shared(x: torch.Tensor) -> Tensor:
    """A Tensor in the very memory of `x`."""
    if x.device.type != "cpu" or x.layout != torch.strided:
        what = f"a tensor on {x.device}" if x.layout == torch.strided else f"a {x.layout} tensor"
        raise refusal(what, "It takes dense tensors on the processor, as after `model.cpu()`.")
    spec, x = spec_of(x), x.detach().resolve_neg()
    if not spec.dtype.narrow:
        return Tensor(x.numpy()[()], spec)
    bits = Packed(x.view(getattr(torch, f"uint{8 * x.itemsize}")).numpy(), spec.dtype)
    return Tensor(bits if x.ndim else bits.fetch()[()], spec)


def copied(x: torch.Tensor) -> Tensor:
    return shared(x.detach().clone())


def to_torch(x: Tensor, use: str) -> torch.Tensor:
    """A copy. Under jit or vmap there may be no values, and `use` words that error."""
    return torch.from_numpy(np.array(x._concrete(use))).to(torch_dtype(x.spec.dtype))


def map_nested(change: Change, kinds: Any, tree: Any, others: Change | None = None) -> Any:
    """`tree` with each leaf of these `kinds` changed. Its containers keep their classes."""
    if isinstance(tree, kinds):
        return change(tree)
    if isinstance(tree, list | tuple):
        items = [map_nested(change, kinds, x, others) for x in tree]
        return getattr(tree, "_make", type(tree))(items)
    if isinstance(tree, MutableMapping):
        keys, get, put = list(tree.keys()), type(tree).__getitem__, type(tree).__setitem__
    elif dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        keys, get, put = [x.name for x in dataclasses.fields(tree)], getattr, object.__setattr__
    else:
        return others(tree) if others else tree
    new = copy.copy(tree)
    for key in keys:
        put(new, key, map_nested(change, kinds, get(tree, key), others))
    return new


def leaves_of(kinds: Any, tree: Any) -> list[Any]:
    found: list[Any] = []
    map_nested(lambda x: found.append(x) or x, kinds, tree)  # type: ignore[func-returns-value]
    return found
