"""The first call's check: the same code in PyTorch itself must give the same results and gradients.

Both runs are in float32, whatever the model's dtype, since rounding would hide a small mistake.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from autograd_lab.base.draws import same_draws_again
from autograd_lab.base.functions import Function
from autograd_lab.base.settings import using
from autograd_lab.dtypes import CPU
from autograd_lab.engine import (
    MUTED,
    STRATEGY,
    Tape,
    Tensor,
    TracedTensor,
    as_tensor,
    backpropagate,
    eagerly,
    widen,
)
from autograd_lab.engine.placement import DEVICE
from autograd_lab.importers.options import Precision
from autograd_lab.importers.pytorch.convert import (
    leaves_of,
    map_nested,
    refusal,
    shared,
    to_torch,
)
from autograd_lab.importers.pytorch.hooks import Listeners, listening, plainly
from autograd_lab.importers.pytorch.modules import Modules, Roots, roots_of
from autograd_lab.importers.pytorch.run import (
    ARRAYS,
    Run,
    fresh_settings,
    refuse_if_it_takes_gradients,
    set_data,
)
from autograd_lab.importers.pytorch.weights import Weights
from autograd_lab.program.scopes import SCOPES

TOLERANCE = 0.01
"""Of a tensor's norm. A ReLU whose input is nearly 0 can move a gradient by a tenth of this."""

_NOISE = 1e-3  # A gradient under this share of the largest may be nothing but rounding.


class _Differs(Exception):
    """Its argument says what differs, and by how much."""


def check(f: Function, args: Any, kwargs: Any, compares: bool = True) -> Roots:
    """Raises if the two runs differ. It returns the outermost modules, which it saw on the way."""
    try:
        return _check_in(torch.float32, f, (args, kwargs), compares)
    except _Differs as difference:
        what = str(difference)
    # PyTorch's own rounding can be that large, as it is in GPT-2 on a text that repeats itself.
    default = torch.get_default_dtype()
    try:
        with contextlib.suppress(_Differs, RuntimeError):  # Not all code can run in float64.
            torch.set_default_dtype(torch.float64)
            return _check_in(torch.float64, f, (args, kwargs))
    finally:
        torch.set_default_dtype(default)
    raise refusal(
        f"this function: {what}",
        "That happens if each run does something else, if a parameter has a hook that changes its "
        "gradient, or if a tensor is written through NumPy or an extension. If you know that the "
        "difference does no harm, pass `check=False`.",
    )


def _check_in(dtype: torch.dtype, f: Function, arguments: Any, compares: bool = True) -> Roots:
    given = map_nested(functools.partial(_sample, dtype=dtype), ARRAYS, arguments)
    alone: Any = {SCOPES: (), STRATEGY: None, DEVICE: CPU, MUTED: True}
    with eagerly(), using(alone), fresh_settings():
        widened, theirs = _Widened(dtype), _PyTorchRun()
        with same_draws_again(), theirs.undone():
            their_results = theirs.forward(f, _with_own_objects(given), widened)
        roots = roots_of(f, given, theirs.modules.outermost)
        if not compares:
            return roots

        ours, weights = map_nested(shared, torch.Tensor, given), Weights()
        inputs = [x for x in leaves_of(Tensor, ours) if x.spec.dtype.is_float]
        pairs = zip(inputs, theirs.inputs, strict=True)
        sources: list[Any] = [(f"argument {i}", *pair) for i, pair in enumerate(pairs, 1)]
        sources = [source for source in sources if source[2].requires_grad]
        with same_draws_again(), Tape([x for _, x, _ in sources], watch_variables=True) as tape:
            run = Run(weights, roots, Precision())
            results = leaves_of(Tensor, run.of(f, _with_own_objects(ours), widened))
        if len(results) != len(their_results):
            raise _Differs("the number of results differs from PyTorch's")
        for i, (x, right) in enumerate(zip(results, their_results, strict=True), 1):
            _compare([(f"result {i}" if len(results) > 1 else "the result", x, right)])

        for tensor, variable, _, requires_grad in weights.links.values():
            name = run.modules.name_of(widened.originals.get(id(tensor), tensor)) or variable.name
            sources += [(name, variable, tensor)] * requires_grad
        ends = [
            (x, y) for x, y in zip(results, their_results, strict=True) if y.is_floating_point()
        ]
        seeds = [_direction(y) for _, y in ends]
        with same_draws_again(), theirs.undone():
            right = _backward([y for _, y in ends], seeds, [x for *_, x in sources])
        our_seeds = list(map(shared, seeds))
        found = backpropagate(tape, [x for x, _ in ends], our_seeds, [x for _, x, _ in sources])
        names = [f"the gradient of {name}" for name, *_ in sources]
        _compare(list(zip(names, found, right, strict=True))[::-1])  # Nearest to the loss first.
    return roots


def _sample(given: Any, dtype: torch.dtype) -> torch.Tensor:
    """A copy for PyTorch. Under jit or vmap there are no values, and made-up ones must do."""
    if isinstance(given, torch.Tensor):
        x, requires_grad = given.detach().cpu().clone(), given.requires_grad
    else:
        requires_grad = isinstance(given, TracedTensor) or getattr(given, "_tracked", False)
        if isinstance(given, TracedTensor):
            spread = np.random.default_rng(0).uniform(0.1, 0.9, given.shape)
            given = spread.astype(given.dtype)
        with eagerly():
            x = to_torch(as_tensor(given), "")
    x = x.to(dtype) if _is_narrower(x.dtype, dtype) else x
    return x.requires_grad_(requires_grad and x.is_floating_point())


def _is_narrower(dtype: torch.dtype, wide: torch.dtype) -> bool:
    return dtype.is_floating_point and 1 < dtype.itemsize < wide.itemsize


def _with_own_objects(arguments: Any) -> Any:
    """An object that holds tensors, as a cache of keys and values does, may change in each run."""

    def own(x: Any) -> Any:
        return copy.deepcopy(x) if hasattr(x, "__dict__") and not callable(x) else x

    return map_nested(lambda x: x, ARRAYS, arguments, others=own)


def _direction(y: torch.Tensor) -> torch.Tensor:
    """A random one, since in a plain sum mistakes could cancel."""
    numbers = torch.rand(y.shape, generator=torch.Generator().manual_seed(y.numel())) + 0.5
    return torch.where(y.isfinite(), numbers, 0).to(y.dtype)


def _backward(ends: Sequence[Any], seeds: Sequence[Any], leaves: Sequence[Any]) -> list[Any]:
    """By `.grad`, since a reentrant checkpoint allows no other way."""
    before = [x.grad for x in leaves]
    try:
        for x in leaves:
            x.grad = None
        if pairs := [(y, g) for y, g in zip(ends, seeds, strict=True) if y.requires_grad]:
            torch.autograd.backward(*zip(*pairs, strict=True))
        return [x.grad for x in leaves]
    finally:
        for x, grad in zip(leaves, before, strict=True):
            x.grad = grad


def _compare(rows: Sequence[tuple[str, Any, torch.Tensor | None]]) -> None:
    def norm(x: torch.Tensor) -> float:
        return math.hypot(*[float(y.nan_to_num(0, 0, 0).norm()) for y in _pieces(x)])

    rights = [torch.zeros(()) if x is None else x.detach().to_dense() for *_, x in rows]
    floats = [x for x in rights if x.is_floating_point()]
    floor = _NOISE * max(map(norm, floats), default=0)
    for (name, found, _), right in zip(rows, rights, strict=True):
        ours = torch.zeros(()) if found is None else to_torch(widen(as_tensor(found)), "")
        if right.is_floating_point():
            pairs = zip(*map(_pieces, torch.broadcast_tensors(ours, right)), strict=True)
            apart = [torch.where(y.isfinite(), x - y, 0).norm() for x, y in pairs]
            distance = math.hypot(*[float(x.nan_to_num(math.inf, math.inf)) for x in apart])
            error = distance / max(norm(right), floor, 1e-30)
        else:  # A near tie may fall either way.
            error = float((ours != right).float().mean().nan_to_num()) / 10
        if error > TOLERANCE:
            by = f" by {error:.0%}" if error < torch.inf else ", and is not finite"
            raise _Differs(f"{name} differs from PyTorch's{by}")


def _pieces(x: torch.Tensor) -> Sequence[torch.Tensor]:
    """Each op on a whole embedding would take that much memory again."""
    return x.chunk(16) if x.numel() > 2**20 else [x]


class _Widened(TorchFunctionMode):
    """Gives each op `dtype` in place of any narrower float."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype
        self._generators: dict[torch.Generator, torch.Tensor] = {}
        self._copies: dict[int, torch.Tensor] = {}
        self.originals: dict[int, torch.Tensor] = {}

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in (torch.Tensor.half, torch.Tensor.bfloat16, torch.Tensor.float):
            function, args = torch.Tensor.to, (args[0], self._dtype)
        elif function == torch.Tensor.data.__set__:
            function = set_data
        refuse_if_it_takes_gradients(function)
        if (generator := (kwargs or {}).get("generator")) is not None:
            self._generators.setdefault(generator, generator.get_state())
        args, kwargs = map_nested(self._wide, (torch.Tensor, torch.dtype), (args, kwargs or {}))
        return function(*args, **kwargs)

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        with plainly():
            for generator, state in self._generators.items():  # The user's own.
                generator.set_state(state)

    def _wide(self, x: Any) -> Any:
        if isinstance(x, torch.dtype):
            return self._dtype if _is_narrower(x, self._dtype) else x
        with plainly():
            if not _is_narrower(x.dtype, self._dtype) or x.grad_fn is not None:
                return x
            if id(x) not in self._copies:
                copy = self._copies[id(x)] = (
                    x.detach().to(self._dtype).requires_grad_(x.requires_grad)
                )
                self.originals[id(copy)] = x
                for hook in (x._backward_hooks or {}).values():
                    copy.register_hook(hook)
        return self._copies[id(x)]


class _PyTorchRun(TorchDispatchMode):
    """Runs in PyTorch, and can undo what that writes into tensors that were there before."""

    def __init__(self) -> None:
        super().__init__()
        self.modules = Modules({})
        self.inputs: list[torch.Tensor] = []
        self._is_new: dict[int, bool] = {}  # By the address of a memory.
        self._saved: list[tuple[torch.Tensor, torch.Tensor]] = []

    def forward(self, f: Function, given: Any, widened: _Widened) -> list[torch.Tensor]:
        self.inputs = [x for x in leaves_of(torch.Tensor, given) if x.is_floating_point()]
        args, kwargs = map_nested(torch.clone, torch.Tensor, given)
        with listening(Listeners(self.modules)), widened:
            return leaves_of(torch.Tensor, f(*args, **kwargs))

    @contextlib.contextmanager
    def undone(self) -> Iterator[None]:
        try:
            with self:
                yield
        finally:
            self.modules.snapshot.put_back()
            while self._saved:
                x, before = self._saved.pop()
                x.data.copy_(before)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_batch_norm = "batch_norm" in op.name()  # It does not declare what it writes.
        for place, argument in enumerate(op._schema.arguments):
            given = args[place] if place < len(args) else (kwargs or {}).get(argument.name)
            is_written = argument.alias_info and argument.alias_info.is_write
            if is_written or (is_batch_norm and argument.name.startswith("running")):
                old = [x for x in leaves_of(torch.Tensor, given) if _memory(x) not in self._is_new]
                self._saved += [(x, x.clone()) for x in old]
        results = op(*args, **(kwargs or {}))
        if op is torch.ops.aten.lift_fresh.default or not any(
            x.alias_info for x in op._schema.returns
        ):
            self._is_new |= dict.fromkeys(map(_memory, leaves_of(torch.Tensor, results)), True)
        return results


def _memory(x: torch.Tensor) -> int:
    return x.untyped_storage()._cdata if x.layout == torch.strided else 0
