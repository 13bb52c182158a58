"""One call of a function that `from_torch` made."""

from __future__ import annotations

import functools
from typing import Any

from autograd_lab.base.functions import Function
from autograd_lab.base.guarded import read_guarded
from autograd_lab.base.location import located
from autograd_lab.engine import LEVEL, OBSERVERS, CannotStage, Tensor, is_tracked
from autograd_lab.engine.traced import TracedValueError
from autograd_lab.importers.options import Precision
from autograd_lab.importers.pytorch.check import check
from autograd_lab.importers.pytorch.convert import map_nested
from autograd_lab.importers.pytorch.modules import Roots
from autograd_lab.importers.pytorch.run import Run
from autograd_lab.importers.pytorch.weights import Weights
from autograd_lab.program.scopes import scope
from autograd_lab.transforms.custom import custom_gradient


class Bridge:
    """What lasts from one call to the next."""

    def __init__(self, f: Function, is_checked: bool) -> None:
        self.f, self.is_checked, self.weights = f, is_checked, Weights()
        self.roots: Roots | None = None

    def call(self, owner: object, precision: Precision, args: Any, kwargs: Any) -> Any:
        if self.roots is None:
            self.roots = check(self.f, args, kwargs, self.is_checked)
        for root, prefix in self.roots.items():
            for name, parameter in root.named_parameters(prefix):
                self.weights.variable(parameter, name)
        with scope("call", repr(owner), owner):
            run = Run(self.weights, self.roots, precision)
            try:
                result = run.of(self.f, (args, kwargs))
            except TracedValueError as error:
                if not LEVEL.value.staged:
                    raise
                raise CannotStage(f"Its PyTorch code looks at a tensor's values: {error}") from None
        if run.dispatcher.has_drawn and LEVEL.value.staged:
            raise CannotStage("PyTorch draws random numbers in it, which would be frozen.")
        memories = read_guarded(self.weights, "memories")
        if LEVEL.value.parent is None and LEVEL.value.listeners and not OBSERVERS.value:
            return map_nested(functools.partial(self._guarded, memories), Tensor, result)
        return result

    def _guarded(self, memories: str, result: Tensor) -> Tensor:
        """A tape holds the parameters' own memory, so PyTorch must not write to that meanwhile."""

        def if_unchanged(g: Tensor) -> Tensor:
            if self.weights.memories != memories:
                raise located(
                    RuntimeError,
                    "PyTorch has changed a parameter since this tape used it, so its gradients "
                    "would be wrong. Take them first.",
                )
            return g

        def from_torch(x: Tensor) -> Any:
            return x, if_unchanged

        return custom_gradient(from_torch)(result) if is_tracked(result) else result
