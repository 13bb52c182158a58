"""The update rules, and finding one by name. Each turns a gradient into its weight's change."""

import functools
from typing import Any

from autograd_lab.base.arguments import flag, fraction, non_negative, number
from autograd_lab.base.config import Config, find_class
from autograd_lab.base.location import located
from autograd_lab.engine import Tensor
from autograd_lab.ops.arithmetic import maximum
from autograd_lab.ops.elementary import sqrt
from autograd_lab.optimizers.base import Optimizer, Slots
from autograd_lab.optimizers.hyperparameters import Hyperparameter, LearningRateLike

_from_0_to_1 = functools.partial(number, low=0, high=1)


class SGD(Optimizer):
    """Gradient descent, with momentum if asked. See `Optimizer` for the other arguments."""

    momentum = Hyperparameter(_from_0_to_1)
    nesterov = Hyperparameter(flag)

    def __init__(
        self,
        learning_rate: LearningRateLike = 0.01,
        momentum: float = 0.0,
        nesterov: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate, **options)
        self.momentum = momentum
        self.nesterov = nesterov

    def slot_names(self) -> list[str]:
        return ["momentum"] if self.momentum else []

    def compute_update(self, g: Tensor, slots: Slots, rate: Tensor, step: Tensor) -> Tensor:
        if not self.momentum:
            return -rate * g
        velocity = slots["momentum"] = self.momentum * slots["momentum"] - rate * g
        return self.momentum * velocity - rate * g if self.nesterov else velocity

    def _is_linear(self) -> bool:
        return type(self) is SGD and not self.momentum


class Adam(Optimizer):
    """Steps by the gradient's running mean over its running root mean square.

    `epsilon` is added before the bias correction, as in Keras. See `Optimizer` for the other
    arguments.
    """

    beta_1 = Hyperparameter(fraction)
    beta_2 = Hyperparameter(fraction)
    epsilon = Hyperparameter(non_negative)
    amsgrad = Hyperparameter(flag)

    def __init__(
        self,
        learning_rate: LearningRateLike = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate, **options)
        self.beta_1 = beta_1
        self.beta_2 = beta_2
        self.epsilon = epsilon
        self.amsgrad = amsgrad

    def slot_names(self) -> list[str]:
        return ["momentum", "velocity", *["peak_velocity"] * self.amsgrad]

    def compute_update(self, g: Tensor, slots: Slots, rate: Tensor, step: Tensor) -> Tensor:
        slots["momentum"] += (g - slots["momentum"]) * (1 - self.beta_1)
        slots["velocity"] += (g * g - slots["velocity"]) * (1 - self.beta_2)
        velocity = slots["velocity"]
        if self.amsgrad:
            velocity = slots["peak_velocity"] = maximum(slots["peak_velocity"], velocity)
        # Both means start at 0, so the first steps would be biased without this.
        correction = sqrt(1 - self.beta_2**step) / (1 - self.beta_1**step)
        rate = rate * correction.astype(rate.dtype)
        return -rate * slots["momentum"] / (sqrt(velocity) + self.epsilon)


class AdamW(Adam):
    """Adam with weight decay, which shrinks the weights apart from their gradients."""

    def __init__(
        self,
        learning_rate: LearningRateLike = 0.001,
        weight_decay: float = 0.004,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
        **options: Any,
    ) -> None:
        options["weight_decay"] = weight_decay
        super().__init__(learning_rate, beta_1, beta_2, epsilon, amsgrad, **options)


class RMSprop(Optimizer):
    """Divides the gradient by its running root mean square, or if `centered` its deviation.

    `epsilon` is added under the root, as in Keras. See `Optimizer` for the other arguments.
    """

    rho = Hyperparameter(fraction)
    momentum = Hyperparameter(_from_0_to_1)
    epsilon = Hyperparameter(non_negative)
    centered = Hyperparameter(flag)

    def __init__(
        self,
        learning_rate: LearningRateLike = 0.001,
        rho: float = 0.9,
        momentum: float = 0.0,
        epsilon: float = 1e-7,
        centered: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate, **options)
        self.rho = rho
        self.momentum = momentum
        self.epsilon = epsilon
        self.centered = centered

    def slot_names(self) -> list[str]:
        return ["velocity", *["mean"] * self.centered, *["momentum"] * bool(self.momentum)]

    def compute_update(self, g: Tensor, slots: Slots, rate: Tensor, step: Tensor) -> Tensor:
        spread = slots["velocity"] = self.rho * slots["velocity"] + (1 - self.rho) * (g * g)
        if self.centered:
            mean = slots["mean"] = self.rho * slots["mean"] + (1 - self.rho) * g
            spread = maximum(spread - mean * mean, 0)  # Rounding can make the difference negative.
        stride = rate * g / sqrt(spread + self.epsilon)
        if self.momentum:
            stride = slots["momentum"] = self.momentum * slots["momentum"] + stride
        return -stride


def get(identifier: Optimizer | str | Config) -> Optimizer:
    """The optimizer for a name such as "adam", for a serialized one, or an optimizer itself."""
    if isinstance(identifier, Optimizer):
        return identifier
    if isinstance(identifier, dict):
        return deserialize(identifier)
    by_name = {rule.__name__.lower(): rule for rule in (SGD, Adam, AdamW, RMSprop)}
    if isinstance(identifier, str) and identifier.lower() in by_name:
        return by_name[identifier.lower()]()
    raise located(
        ValueError,
        f"There is no optimizer {identifier!r}. Use one of {', '.join(map(repr, by_name))}, or "
        "an instance such as optimizers.Adam(1e-3).",
    )


def deserialize(saved: Config, custom_objects: dict[str, object] | None = None) -> Optimizer:
    """A new optimizer from what `serialize` returned. `custom_objects` names your own classes."""
    return find_class(saved, Optimizer, custom_objects).from_config(saved["config"], custom_objects)
