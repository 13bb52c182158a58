"""One call of a function that `from_torch` made."""

from __future__ import annotations

from typing import Any

from autograd_lab.base.functions import Function
from autograd_lab.engine import LEVEL, CannotStage
from autograd_lab.engine.traced import TracedValueError
from autograd_lab.importers.options import Precision
from autograd_lab.importers.pytorch.check import check
from autograd_lab.importers.pytorch.modules import Roots
from autograd_lab.importers.pytorch.run import Run
from autograd_lab.importers.pytorch.weights import Weights
from autograd_lab.program.scopes import scope


class Bridge:
    """What lasts from one call to the next."""

    def __init__(self, f: Function) -> None:
        self.f, self.weights = f, Weights()
        self.roots: Roots | None = None

    def call(self, owner: object, precision: Precision, args: Any, kwargs: Any) -> Any:
        if self.roots is None:
            self.roots = check(self.f, args, kwargs)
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
        return result
