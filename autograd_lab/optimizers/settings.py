"""An optimizer's settings. Each can be changed between steps, compiled ones included."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_lab.core.convert import as_tensor
from autograd_lab.core.dtypes import FLOAT64
from autograd_lab.core.levels import read_setting
from autograd_lab.core.location import located
from autograd_lab.core.tensor import Tensor
from autograd_lab.core.variable import Variable
from autograd_lab.distribute.values import shared_state
from autograd_lab.optimizers.schedules import LearningRateSchedule
from autograd_lab.precision.config import checked_size, serialize


class Setting:
    """An attribute that is checked whenever it is set, and is listed by `get_config`."""

    def __init__(self, check: Callable[[Any, str], Any], optional: bool = False) -> None:
        self.check, self.optional = check, optional

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: type) -> Any:
        if instance is None:
            return self
        if self.name not in vars(instance):
            raise AttributeError(f"{owner.__name__}.__init__ must call super().__init__().")
        return vars(instance)[self.name]

    def __set__(self, instance: Any, value: Any) -> None:
        is_off = value is None and self.optional
        vars(instance)[self.name] = None if is_off else self.check(value, self.name)


def settings_of(instance: Any) -> dict[str, Any]:
    declared = [item for cls in reversed(type(instance).__mro__) for item in vars(cls).items()]
    return {name: getattr(instance, name) for name, kind in declared if isinstance(kind, Setting)}


class LearningRate:
    """A number, kept in a Variable so that changing it compiles nothing again, or a schedule."""

    def __init__(self, value: Any) -> None:
        self.number = shared_state(np.float64(0), "learning_rate")
        self.source: Any = self.number
        self.set(value, lambda number: setattr(self.number, "_value", number))

    def set(self, value: Any, store: Callable[[Any], object] | None = None) -> None:
        if isinstance(value, type):
            raise located(TypeError, f"`learning_rate` got a class. Call it: {value.__name__}(...)")
        if callable(value) or (isinstance(value, Variable) and not value.ndim):
            self.source = value
            return
        if not (isinstance(value, Tensor) and not value.ndim and hasattr(value, "level")):
            value = np.float64(checked_size(value, "learning_rate"))  # A traced one has no number.
        (store or self.number.assign)(value)
        self.source = self.number

    def current(self, iterations: Variable) -> Any:
        source = read_setting(self, "source")
        if isinstance(source, Variable):
            return source
        rate = source(iterations.read_value()) if _takes_step(source) else source()
        rate = as_tensor(rate, FLOAT64)
        if rate.ndim:
            raise located(ValueError, f"A schedule must give one number, not shape {rate.shape}.")
        return rate

    def config(self) -> Any:
        """A plain function stays as it is, so such a config works in memory only."""
        if isinstance(self.source, Variable):
            return float(self.source._value)
        is_described = isinstance(self.source, LearningRateSchedule)
        return serialize(self.source) if is_described else self.source


def _takes_step(schedule: Callable[..., Any]) -> bool:
    return isinstance(schedule, LearningRateSchedule) or bool(
        inspect.signature(schedule).parameters
    )
