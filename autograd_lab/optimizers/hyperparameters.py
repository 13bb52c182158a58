"""An optimizer's hyperparameters. Most can be changed between steps, compiled ones included."""

from collections.abc import Callable
from inspect import signature
from typing import Any, NamedTuple, Self

import numpy as np

from autograd_lab.base.arguments import flag, non_negative, number, whole_number
from autograd_lab.base.config import serialize
from autograd_lab.base.functions import Function
from autograd_lab.base.location import located
from autograd_lab.distribute.values import shared_state
from autograd_lab.dtypes import FLOAT64
from autograd_lab.engine import Tensor, TensorLike, TracedTensor, Variable, as_tensor
from autograd_lab.optimizers.schedules import LearningRateSchedule


class Hyperparameter:
    """An attribute that is checked whenever it is set, and is listed by `get_config`."""

    def __init__(self, check: Callable[[str, Any], object], optional: bool = False) -> None:
        self.check, self.optional = check, optional

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: object, owner: type) -> Any:
        if instance is None:
            return self
        if self.name not in vars(instance):
            raise AttributeError(f"{owner.__name__}.__init__ must call super().__init__().")
        return vars(instance)[self.name]

    def __set__(self, instance: object, value: object) -> None:
        is_off = value is None and self.optional
        vars(instance)[self.name] = None if is_off else self.check(self.name, value)


def hyperparameter_names(kind: type) -> list[str]:
    declared = [item for cls in kind.__mro__ for item in vars(cls).items()]
    return [name for name, value in declared if isinstance(value, Hyperparameter)]


class EmaSettings(NamedTuple):
    """What the constructor was told about the weights' moving average."""

    use_ema: bool = False
    ema_momentum: float = 0.99
    ema_overwrite_frequency: int | None = None

    @classmethod
    def checked(cls, use_ema: bool, momentum: float, period: int | None) -> Self:
        return cls(
            flag("use_ema", use_ema),
            number("ema_momentum", momentum, low=0, high=1),
            None if period is None else whole_number("ema_overwrite_frequency", period, least=1),
        )


class EmaSetting:
    """Shows one of them. With no `__set__`, it gives way to a subclass's own attribute."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, optimizer: Any, owner: type) -> Any:
        return self if optimizer is None else getattr(optimizer._ema_settings, self.name)


LearningRateLike = float | TensorLike | Function


class LearningRate:
    """A number, kept in a Variable so that changing it compiles nothing again, or a schedule."""

    def __init__(self, value: object) -> None:
        first = np.float64(0) if _is_source(value) else _checked_rate(value)
        self.number = shared_state(first, "learning_rate")
        self.source: Any = value if _is_source(value) else self.number

    def set(self, value: object) -> None:
        self.source = value if _is_source(value) else self.number.assign(_checked_rate(value))

    def current(self, iterations: Variable) -> Tensor | Variable:
        source = self.source
        if isinstance(source, Variable):
            return source
        takes_step = isinstance(source, LearningRateSchedule) or signature(source).parameters
        rate = as_tensor(source(iterations.read_value()) if takes_step else source(), FLOAT64)
        if rate.ndim:
            raise located(ValueError, f"A schedule must give one number, not shape {rate.shape}.")
        return rate

    def config(self) -> Any:
        """A plain function stays as it is, so such a config works in memory only."""
        if isinstance(self.source, Variable):
            return float(self.source.array)
        is_described = isinstance(self.source, LearningRateSchedule)
        return serialize(self.source) if is_described else self.source


def _is_source(value: object) -> bool:
    """Whether `value` is asked for the rate at every step."""
    is_function = callable(value) and not isinstance(value, type)
    return is_function or (isinstance(value, Variable) and not value.ndim)


def _checked_rate(value: object) -> Any:
    if isinstance(value, TracedTensor) and not value.ndim:  # It has no number to check yet.
        return value
    if isinstance(value, list | tuple) and any(isinstance(item, Variable) for item in value):
        raise located(
            TypeError,
            "An optimizer is made without its Variables: the first argument is `learning_rate`. "
            "Give the Variables to apply_gradients or minimize.",
        )
    return np.float64(non_negative("learning_rate", value))
