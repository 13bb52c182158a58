"""`Callback`, the base of what `fit` calls as it goes, and the list that does the calling."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

from autograd_lab.base.location import located
from autograd_lab.base.tree import PyTree
from autograd_lab.dtypes import Array
from autograd_lab.engine import Gradient, Tensor, Variable
from autograd_lab.engine.journal import remember, swap_in, undoing
from autograd_lab.nn.config import Identifier, by_name

Logs = dict[str, Any]


class _Replayable(Protocol):
    def _training_loss(self, x: PyTree, y: PyTree, sample_weight: PyTree) -> Tensor: ...


class Step:
    """One training step that has been taken, as `Callback.on_train_step` gets it.

    `loss` is that of the whole batch, `scale` the loss scale that was used, and `skipped` whether
    the gradients overflowed. `summary` is what the callback's `summarize_gradients` returned, and
    `data` is `(x, y, sample_weight)`.
    """

    def __init__(
        self,
        model: _Replayable,
        data: tuple[PyTree, PyTree, PyTree],
        before: tuple[list[Variable], list[Array]],
        figures: Tensor,
        summary: PyTree,
    ) -> None:
        self._model, self._before = model, before
        self.data, self.summary = data, summary
        self.loss, self.scale, finite = figures.array.tolist()
        self.skipped = not finite

    def loss_fn(self) -> Tensor:
        """Computes the training loss of this step's batch, without replicas."""
        return self._model._training_loss(*self.data)

    def buffers(self) -> dict[Variable, Array]:
        """The values from before this step of the weights, random states and optimizer."""
        return dict(zip(*self._before, strict=True))

    @contextlib.contextmanager
    def rewound(self) -> Iterator[None]:
        """A block in which the weights and the random state are as they were before this step.

        Whatever it assigns is undone. In it, `al.diagnose(step.loss_fn)` examines the step.
        """
        with undoing():
            remember(self._before[0])
            swap_in(self.buffers())
            yield


class Callback:
    """Override the hooks that you need. `fit` sets `model` and `params`.

    `logs` holds the epoch's figures so far. To end training, set `self.model.stop_training`.
    Under MPI every process runs the callbacks.
    """

    model: Any = None
    params: Any = None

    def set_model(self, model: Any) -> None:
        """Sets `model`."""
        self.model = model

    def set_params(self, params: dict[str, Any]) -> None:
        """Sets `params`: `epochs`, `steps`, `verbose`, and whether this `fit` `validates`."""
        self.params = params

    def on_train_begin(self, logs: Logs) -> None:
        """Runs first, once the weights are made."""

    def on_train_end(self, logs: Logs) -> None:
        """Runs last, unless there was an error or an interrupt."""

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        """Runs before each epoch. They count from 0."""

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        """Runs after each epoch and its validation. What it adds to `logs` joins the history."""

    def on_train_batch_begin(self, batch: int, logs: Logs) -> None:
        """Runs before each step."""

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        """Runs after each step."""

    def on_test_begin(self, logs: Logs) -> None:
        """Runs before each validation."""

    def on_test_end(self, logs: Logs) -> None:
        """Runs after each validation, with its figures."""

    def on_train_step(self, step: Step) -> None:
        """Gets each step's loss, scale and summary, and the means to replay it."""

    @staticmethod
    def summarize_gradients(pairs: list[tuple[Gradient | None, Variable]]) -> PyTree:
        """Runs inside the compiled step. The Tensors that it returns become `step.summary`.

        `pairs` are `(gradient or None, variable)`: unscaled, summed over replicas, not clipped.
        """

    def _close(self) -> None:
        """Runs last, after an error or an interrupt too."""


class CallbackList:
    def __init__(self, given: Sequence[Callback | Identifier] | None, history: Callback) -> None:
        listed: Sequence[Any] = (
            given if isinstance(given, list | tuple) else [] if given is None else [given]
        )
        self.callbacks = [*map(_as_callback, listed), history]  # The others may add to the logs.

    @contextlib.contextmanager
    def attached(self, model: object, params: dict[str, Any]) -> Iterator[None]:
        try:
            self.tell("set_model", model)
            self.tell("set_params", params)
            yield
        finally:
            self.tell("_close")

    def overriding(self, name: str) -> list[Callback]:
        """A hook that nobody overrides must cost nothing: there are thousands of steps a second."""
        default = getattr(Callback, name)
        return [
            c for c in self.callbacks if getattr(getattr(c, name), "__func__", 0) is not default
        ]

    def named(self, name: str) -> list[Callable[..., None]]:
        older_name = name.replace("_train_", "_")  # Keras also calls on_batch_end.
        older = [getattr(c, older_name) for c in self.callbacks if hasattr(c, older_name)]
        return [getattr(callback, name) for callback in self.overriding(name)] + older

    def tell(self, name: str, *args: object) -> None:
        for callback in self.callbacks:
            getattr(callback, name)(*args)


def _as_callback(given: Callback | Identifier) -> Callback:
    found = given if isinstance(given, Callback) else by_name(given, "callbacks")
    if isinstance(found, Callback):
        return found
    if not callable(found):
        raise located(TypeError, f"{given!r} is not a subclass of nn.callbacks.Callback.")
    callback = Callback()
    vars(callback)["on_epoch_end"] = found
    return callback


def as_numbers(logs: Logs) -> Logs:
    """Python floats for the scalar Tensors, and arrays for the others."""
    return {
        name: x if not hasattr(x, "numpy") else x.numpy() if x.ndim else float(x.array)
        for name, x in logs.items()
    }
