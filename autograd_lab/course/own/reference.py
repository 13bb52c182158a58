"""A small framework in NumPy: a tape, layers, optimizers, float16 and a dynamic loss scale."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

Array = np.ndarray
Rule = Callable[[Array], Sequence[Array]]  # From the output's gradient to one for each input.


# %% Notebook 20, given: Tensor
class Tensor:
    """A value that a tape can follow. Its operators only call the ops, which are functions."""

    def __init__(self, value: Any, name: str = "") -> None:
        self.value, self.name = np.asarray(value), name

    def __repr__(self) -> str:
        return f"Tensor({self.value})"

    def __add__(self, other: "Tensor | float") -> "Tensor":
        return add(*paired(self, other))

    def __sub__(self, other: "Tensor | float") -> "Tensor":
        return subtract(*paired(self, other))

    def __mul__(self, other: "Tensor | float") -> "Tensor":
        return multiply(*paired(self, other))

    def __truediv__(self, other: "Tensor | float") -> "Tensor":
        return divide(*paired(self, other))

    def __matmul__(self, other: "Tensor") -> "Tensor":
        return matmul(self, other)

    __radd__, __rmul__ = __add__, __mul__  # For `2 + x` and `2 * x`.
    __array_ufunc__ = None  # NumPy must not compute with a Tensor: no tape would hear of it.


def paired(x: Tensor, y: Tensor | float) -> list[Tensor]:
    """Two tensors of one shape, so that an op such as `add` never has to think about shapes."""
    if not isinstance(y, Tensor):  # A plain number takes the dtype of `x`, if that is a float.
        y = Tensor(np.asarray(y, np.result_type(x.value, 1.0)))
    shape = np.broadcast_shapes(x.value.shape, y.value.shape)
    return [z if z.value.shape == shape else broadcast_to(z, shape) for z in (x, y)]


# %% Notebook 20, given: Tape
class Entry(NamedTuple):
    """One op that ran."""

    op: str
    inputs: Sequence[Tensor]
    output: Tensor
    rule: Rule


class Tape:
    """Inside `with Tape() as tape:`, `Tape.current` is that tape. Outside any, it is None."""

    current: "Tape | None" = None

    def __init__(self) -> None:
        self.entries: list[Entry] = []

    def __enter__(self) -> Self:
        self.outer, Tape.current = Tape.current, self
        return self

    def __exit__(self, *exception: object) -> None:
        Tape.current = self.outer


# %% Notebook 20, exercise: record
def record(op: str, value: Array, inputs: Sequence[Tensor], rule: Rule) -> Tensor:
    """Returns `value` as a new Tensor, and writes the op on the current tape, if there is one."""
    output = Tensor(value)
    if Tape.current is not None:
        Tape.current.entries.append(Entry(op, inputs, output, rule))
    return output


# %% Notebook 20, given: add
def add(x: Tensor, y: Tensor) -> Tensor:
    return record("add", x.value + y.value, (x, y), lambda g: (g, g))


def subtract(x: Tensor, y: Tensor) -> Tensor:
    return record("subtract", x.value - y.value, (x, y), lambda g: (g, -g))


# %% Notebook 20, exercise: multiply
def multiply(x: Tensor, y: Tensor) -> Tensor:
    """The op behind `x * y`."""
    a, b = x.value, y.value
    return record("multiply", a * b, (x, y), lambda g: (g * b, g * a))


def divide(x: Tensor, y: Tensor) -> Tensor:
    """The op behind `x / y`."""
    b, quotient = y.value, x.value / y.value
    return record("divide", quotient, (x, y), lambda g: (g / b, -g * quotient / b))


# %% Notebook 20, exercise: exp
def exp(x: Tensor) -> Tensor:
    """The exponential function."""
    value = np.exp(x.value)
    return record("exp", value, (x,), lambda g: (g * value,))


def log(x: Tensor) -> Tensor:
    """The natural logarithm."""
    a = x.value
    return record("log", np.log(a), (x,), lambda g: (g / a,))


def tanh(x: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    value = np.tanh(x.value)
    return record("tanh", value, (x,), lambda g: (g * (1 - value * value),))


# %% Notebook 20, exercise: backward
def backward(tape: Tape, loss: Tensor) -> dict[Tensor, Array]:
    """The gradient of `loss` for each tensor that it was computed from, and for itself."""
    gradients = {loss: np.ones_like(loss.value)}
    for entry in reversed(tape.entries):
        if entry.output not in gradients:
            continue  # The loss never used it. A gradient of 0 would not do: 0 * inf is NaN.
        parts = entry.rule(gradients[entry.output])
        for x, part in zip(entry.inputs, parts, strict=True):
            # Not `+=`: a rule may have sent this very array to another tensor too.
            gradients[x] = gradients[x] + part if x in gradients else part
    return gradients


# %% Notebook 20, exercise: value_and_grad
def value_and_grad(
    loss_of: Callable[..., Tensor], weights: Sequence[Tensor], *batch: Any
) -> tuple[float, list[Array]]:
    """The loss `loss_of(*batch)`, and its gradient for each weight: zeros for an unused one."""
    with Tape() as tape:
        loss = loss_of(*batch)
    gradients = backward(tape, loss)
    return float(loss.value), [gradients.get(w, np.zeros_like(w.value)) for w in weights]


# %% Notebook 21, exercise: reduce_sum
def reduce_sum(x: Tensor, axis: int | None = None) -> Tensor:
    """The sum along one axis, which is dropped. With no axis, the sum of all the elements."""
    shape = x.value.shape

    def rule(g: Array) -> Sequence[Array]:
        lined_up = g if axis is None else np.expand_dims(g, axis)
        return (np.broadcast_to(lined_up, shape),)

    return record("reduce_sum", x.value.sum(axis), (x,), rule)


# %% Notebook 21, exercise: broadcast_to
def broadcast_to(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """`x`, copied along new leading axes and along its axes of size 1, until it has `shape`."""
    own = x.value.shape

    def rule(g: Array) -> Sequence[Array]:
        g = g.sum(axis=tuple(range(len(shape) - len(own))))
        stretched = tuple(axis for axis, size in enumerate(own) if size == 1)
        return (g.sum(axis=stretched, keepdims=True),)

    return record("broadcast_to", np.broadcast_to(x.value, shape), (x,), rule)


# %% Notebook 21, exercise: matmul
def matmul(x: Tensor, y: Tensor) -> Tensor:
    """The product of two matrices."""
    a, b = x.value, y.value
    return record("matmul", a @ b, (x, y), lambda g: (g @ b.T, a.T @ g))


# %% Notebook 21, exercise: relu
def relu(x: Tensor) -> Tensor:
    """The larger of each element and 0. Its slope at 0 counts as 0."""
    a = x.value
    return record("relu", np.maximum(a, 0), (x,), lambda g: (np.where(a > 0, g, 0),))


# %% Notebook 21, exercise: numerical_gradient
def numerical_gradient(loss_of: Callable[[], Tensor], x: Tensor, step: float) -> Array:
    """The gradient of `loss_of()` for `x`, by central differences. It leaves `x` as it was."""
    original, gradient = x.value, np.zeros_like(x.value)
    for index in np.ndindex(original.shape):
        nudge = np.zeros_like(original)
        nudge[index] = step
        x.value = original + nudge
        above = float(loss_of().value)
        x.value = original - nudge
        gradient[index] = (above - float(loss_of().value)) / (2 * step)
    x.value = original
    return gradient


# %% Notebook 22, exercise: Dense
class Dense:
    """A layer with a matrix and a bias. `self.weights` is the list of those two Tensors."""

    def __init__(self, inputs: int, outputs: int, rng: np.random.Generator) -> None:
        """Makes the weights."""
        # This variance keeps a signal's size from layer to layer, when a relu drops half of it.
        matrix = rng.normal(scale=np.sqrt(2 / inputs), size=(inputs, outputs))
        self.weights = [
            Tensor(matrix.astype(np.float32), "w"),
            Tensor(np.zeros(outputs, np.float32), "b"),
        ]

    def __call__(self, x: Tensor) -> Tensor:
        """From shape (examples, inputs) to (examples, outputs)."""
        w, b = self.weights
        return x @ w + b


# %% Notebook 22, given: Sequential
class Sequential:
    """Calls its layers in turn. A layer may be a plain op, such as `relu`, with no weights."""

    def __init__(self, *layers: Callable[[Tensor], Tensor]) -> None:
        self.layers = layers
        self.weights = [w for layer in layers for w in getattr(layer, "weights", [])]

    def __call__(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x)
        return x


# %% Notebook 22, exercise: cross_entropy
def cross_entropy(logits: Tensor, labels: Array) -> Tensor:
    """The mean over the rows of -log(the probability that softmax gives to the row's label)."""
    # Softmax ignores a shift of a whole row, and after this one no exponential can overflow.
    shifted = logits.value - logits.value.max(axis=1, keepdims=True)
    log_probabilities = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    is_label = np.arange(shifted.shape[1]) == labels[:, None]

    def rule(g: Array) -> Sequence[Array]:
        return (g * (np.exp(log_probabilities) - is_label) / len(labels),)

    return record("cross_entropy", -log_probabilities[is_label].mean(), (logits,), rule)


# %% Notebook 22, given: SGD
class SGD:
    """Gradient descent. `step` takes one gradient for each of `weights`, in their order."""

    def __init__(self, weights: Sequence[Tensor], rate: float) -> None:
        self.weights, self.rate = weights, rate

    def step(self, gradients: Sequence[Array]) -> None:
        for w, g in zip(self.weights, gradients, strict=True):
            w.value = w.value - self.rate * g


# %% Notebook 22, exercise: Adam
class Adam:
    """Used like `SGD`, and it too keeps its weights as `self.weights`."""

    def __init__(self, weights: Sequence[Tensor], rate: float) -> None:
        """Sets up what it remembers from step to step."""
        self.weights, self.rate, self.steps = weights, rate, 0
        self.means = [np.zeros_like(w.value) for w in weights]
        self.squares = [np.zeros_like(w.value) for w in weights]

    def step(self, gradients: Sequence[Array]) -> None:
        """Updates the averages, and then the weights."""
        self.steps += 1
        for i, g in enumerate(gradients):
            self.means[i] = 0.9 * self.means[i] + 0.1 * g
            self.squares[i] = 0.999 * self.squares[i] + 0.001 * g * g
            # Both averages began at 0, so in the first steps they are too small by these factors.
            mean = self.means[i] / (1 - 0.9**self.steps)
            square = self.squares[i] / (1 - 0.999**self.steps)
            w = self.weights[i]
            w.value = w.value - self.rate * mean / (np.sqrt(square) + 1e-8)


# %% Notebook 22, exercise: train_step
def train_step(loss_of: Callable[..., Tensor], optimizer: SGD | Adam, *batch: Any) -> float:
    """Moves the optimizer's weights one step down `loss_of(*batch)`. Returns the loss before it."""
    loss, gradients = value_and_grad(loss_of, optimizer.weights, *batch)
    optimizer.step(gradients)
    return loss


# %% Notebook 22, given: batches
def batches(x: Array, labels: Array, steps: int, size: int = 32) -> Iterator[tuple[Tensor, Array]]:
    """Examples drawn at random. Every run gets the same ones, so that runs can be compared."""
    rng = np.random.default_rng(0)
    for _ in range(steps):
        rows = rng.integers(len(x), size=size)
        yield Tensor(x[rows], "x"), labels[rows]


def accuracy(model: Sequential, x: Array, labels: Array) -> float:
    return float(np.mean(model(Tensor(x)).value.argmax(axis=1) == labels))


# %% Notebook 23, exercise: cast
def cast(x: Tensor, dtype: type[np.floating]) -> Tensor:
    """`x`, rounded to `dtype`."""
    own = x.value.dtype
    return record("cast", x.value.astype(dtype), (x,), lambda g: (g.astype(own),))


# %% Notebook 23, exercise: MixedDense
class MixedDense:
    """Does the work of a `Dense` in float16. Its `weights` are that layer's own: the masters."""

    def __init__(self, dense: Dense) -> None:
        """Takes over the layer's Tensors, and copies nothing."""
        self.weights = dense.weights

    def __call__(self, x: Tensor) -> Tensor:
        """What the `Dense` would return, in float16."""
        # Cast on every call: the masters keep changing, and their gradients come through the casts.
        w, b = (cast(master, np.float16) for master in self.weights)
        if x.value.dtype != np.float16:
            x = cast(x, np.float16)
        return x @ w + b


# %% Notebook 23, exercise: mixed_cross_entropy
def mixed_cross_entropy(logits: Tensor, labels: Array) -> Tensor:
    """The cross-entropy of float16 or float32 logits, worked out and returned in float32."""
    return cross_entropy(cast(logits, np.float32), labels)


# %% Notebook 23, exercise: lost_share
def lost_share(weight: Array, update: Array) -> float:
    """Of the updates that are not 0, the share that would leave their weight as it is."""
    is_wanted = update != 0
    is_lost = is_wanted & ((weight + update).astype(weight.dtype) == weight)
    return float(is_lost.sum() / is_wanted.sum()) if is_wanted.any() else 0.0


# %% Notebook 24, exercise: scaled_value_and_grad
def scaled_value_and_grad(
    loss_of: Callable[..., Tensor], weights: Sequence[Tensor], scale: float, *batch: Any
) -> tuple[float, list[Array]]:
    """The same as `value_and_grad`, but on its way back every gradient is `scale` times larger."""
    loss, gradients = value_and_grad(lambda: loss_of(*batch) * scale, weights)
    return loss / scale, [g / scale for g in gradients]


# %% Notebook 24, exercise: LossScale
class LossScale:
    """A loss scale that adjusts itself. `self.scale` is the one for the next step."""

    def __init__(self, scale: float, period: int) -> None:
        """Starts from this scale."""
        self.scale, self.period, self.good_steps = scale, period, 0

    def update(self, gradients: Sequence[Array]) -> bool:
        """Adjusts the scale after one backward pass. Returns whether its gradients can be used."""
        if not all(np.isfinite(g).all() for g in gradients):
            self.scale, self.good_steps = max(self.scale / 2, 1.0), 0
            return False
        self.good_steps += 1
        if self.good_steps == self.period:
            self.scale, self.good_steps = self.scale * 2, 0
        return True


# %% Notebook 24, exercise: scaled_train_step
def scaled_train_step(
    loss_of: Callable[..., Tensor], optimizer: SGD | Adam, loss_scale: LossScale, *batch: Any
) -> float:
    """`train_step` under a loss scale. A step whose gradients overflow is skipped."""
    loss, gradients = scaled_value_and_grad(loss_of, optimizer.weights, loss_scale.scale, *batch)
    if loss_scale.update(gradients):
        optimizer.step(gradients)
    return loss
