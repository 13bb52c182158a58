"""Activations by name, and the memory of which logits a layer's probabilities came from."""

import weakref
from collections.abc import Callable

from autograd_lab.base.config import register
from autograd_lab.dtypes import Way
from autograd_lab.engine import Operand, Tensor, as_float, as_tensor, is_tracked
from autograd_lab.nn.config import Identifier, by_name
from autograd_lab.ops.activations import log_sigmoid, log_softmax, relu, softmax, softplus
from autograd_lab.ops.arithmetic import where
from autograd_lab.ops.elementary import exp, expm1, sigmoid, tanh
from autograd_lab.ops.gaussian import gelu

__all__ = [
    "elu",
    "gelu",
    "get",
    "leaky_relu",
    "linear",
    "log_sigmoid",
    "log_softmax",
    "relu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "tanh",
]

Activation = Callable[[Operand], Tensor]


def linear(x: Operand) -> Tensor:
    """`x` itself."""
    return as_tensor(x)


def silu(x: Operand) -> Tensor:
    """`x * sigmoid(x)`, also called swish."""
    x = as_float(x)
    return x * sigmoid(x)


def leaky_relu(x: Operand, negative_slope: float = 0.2) -> Tensor:
    """`x` above 0, and `negative_slope * x` below."""
    x = as_float(x)
    return where(x > 0, x, negative_slope * x)


def elu(x: Operand, alpha: float = 1.0) -> Tensor:
    """`x` above 0, and `alpha * (exp(x) - 1)` below."""
    x = as_float(x)
    # The inner `where` keeps an overflow in the unused branch from making the gradient NaN.
    below = expm1(where(x > 0, 0, x))
    return where(x > 0, x, below if alpha == 1 else alpha * below)


register("activations", linear, relu, leaky_relu, elu, gelu, silu, softplus, tanh, exp)
register("activations", sigmoid, log_sigmoid, softmax, log_softmax)


def get(identifier: Identifier) -> Activation:
    """The activation for a name such as "relu". None means `linear`, and a function stays."""
    if identifier is None:
        return linear
    return by_name(identifier, "activations", {"swish": silu, "exponential": exp})


_logits: dict[int, tuple[Activation, Tensor, weakref.ref[Tensor]]] = {}


def activate(activation: Activation, x: Tensor) -> Tensor:
    """`activation(x)`. Probabilities remember their logits for as long as they live.

    In float16 a probability below 6e-8 is zero, and the gradient of its logarithm overflows long
    before that. Cross-entropy from the logits has neither problem.
    """
    y = activation(x)
    if activation is softmax or activation is sigmoid:
        _remember(y, activation, x)
    return y


def pass_logits_on(probabilities: Tensor, cast: Tensor) -> None:
    """A cast of probabilities has the same logits."""
    if known := _logits.get(probabilities.serial):
        _remember(cast, *known[:2])


def _remember(probabilities: Tensor, activation: Activation, logits: Tensor) -> None:
    serial, forget = probabilities.serial, _logits.pop
    _logits[serial] = activation, logits, weakref.ref(probabilities, lambda _: forget(serial))


def logits_of(probabilities: Tensor, activation: Activation) -> Tensor | None:
    """The input of the layer's `activation` that gave `probabilities`, if that is their origin."""
    made_by, logits, _ = _logits.get(probabilities.serial, (None, None, None))
    if made_by is not activation or logits is None:
        return None
    if is_tracked(probabilities) and not is_tracked(logits):
        return None  # A tape watches the probabilities themselves, so the loss must use them.
    probabilities._note_exit(Way.CROSS_ENTROPY)
    return logits
