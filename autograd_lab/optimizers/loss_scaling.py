"""`LossScaleOptimizer`: scale, backward, unscale, check, and only then clip and apply."""

from collections.abc import Iterable
from typing import Any, Self

from autograd_lab.base.arguments import under_either_name, whole_number
from autograd_lab.base.config import Config, restored, serialize
from autograd_lab.base.location import located
from autograd_lab.base.tree import PyTree
from autograd_lab.distribute.replica import current_replica
from autograd_lab.distribute.values import flatten_whole, shared_state
from autograd_lab.dtypes import BOOL
from autograd_lab.engine.assignment import assign_all
from autograd_lab.engine.convert import as_float, as_tensor, widen
from autograd_lab.engine.journal import undoing
from autograd_lab.engine.tensor import LEVEL, Operand, Tensor
from autograd_lab.engine.traced import TracedTensor
from autograd_lab.engine.variable import Variable
from autograd_lab.optimizers.base import Optimizer, only_if
from autograd_lab.optimizers.pairs import Gradients, present, summed_over_replicas
from autograd_lab.optimizers.rules import deserialize
from autograd_lab.precision.gradients import Narrow, listed, narrow_dtypes, unscaled
from autograd_lab.precision.loss_scale import (
    Attempt,
    DynamicLossScale,
    LossScale,
    LossScaleLike,
    as_loss_scale,
    checked_scale,
)
from autograd_lab.precision.staged import warn
from autograd_lab.precision.tape import ScaledTape, current_scale
from autograd_lab.precision.usage import SCALE_USAGE
from autograd_lab.program.scopes import scope

_OF_THE_SCALE = {"initial_scale": "initial_loss_scale", "dynamic_growth_steps": "increment_period"}
"""Keras's names for the settings of a `DynamicLossScale`."""


class LossScaleOptimizer(Optimizer):
    """Wraps an optimizer, scales its backward pass, and skips a step whose gradients overflow.

    `loss_scale` is a number, "dynamic" or a `LossScale`. `minimize` and `fit` do everything. With
    your own tape, differentiate `scale_loss(loss)` and give the gradients to `apply`. To see them
    unscaled, use `get_scaled_loss`, `get_unscaled_gradients` and `apply_gradients` instead.
    A skipped step changes no weight, no slot and not `iterations`.
    Settings such as `learning_rate` are those of the wrapped optimizer.

    A number as `loss_scale` is a fixed scale. For a dynamic one, Keras's `initial_scale` and
    `dynamic_growth_steps` set its first value and its period.
    """

    _unguarded = ("_losses", "_last_calls", "_scaled_by_hand", "_awaits_first_use")

    def __init__(
        self,
        optimizer: Optimizer | None = None,
        loss_scale: LossScaleLike = "dynamic",
        *,
        inner_optimizer: Optimizer | None = None,
        initial_scale: float | None = None,
        dynamic_growth_steps: int | None = None,
    ) -> None:
        optimizer = under_either_name(optimizer=optimizer, inner_optimizer=inner_optimizer)
        if isinstance(optimizer, LossScaleOptimizer):
            raise located(
                ValueError,
                "This optimizer is already a LossScaleOptimizer. Wrapped twice, it would scale "
                "the loss twice. For another scale, wrap its `inner_optimizer`.",
            )
        if not isinstance(optimizer, Optimizer):
            raise located(
                TypeError, f"Wrap an optimizer such as optimizers.Adam(), not {optimizer!r:.200}."
            )
        self._inner = optimizer
        self._loss_scale = _chosen_scale(loss_scale, initial_scale, dynamic_growth_steps)
        self._skipped = shared_state(0, "skipped_steps")
        # What `get_scaled_loss` leaves for the two calls that follow it.
        self._narrow: Narrow = ()
        self._losses: dict[int, Tensor] = {}
        self._last_calls: dict[int, str] = {}  # Each replica's, to catch a step out of order.
        self._scaled_by_hand = False
        self._awaits_first_use = False

    def __getattr__(self, name: str) -> Any:
        if name == "_inner" or name.startswith("__"):  # A copy asks before it has any attributes.
            raise AttributeError(name)
        if name in _OF_THE_SCALE:
            return getattr(self._loss_scale, _OF_THE_SCALE[name])
        return getattr(self._inner, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("loss_scale", "skipped_steps", "inner_optimizer", "optimizer", *_OF_THE_SCALE):
            raise located(AttributeError, f"`{name}` cannot be set. Make a new LossScaleOptimizer.")
        if name.startswith("_"):
            vars(self)[name] = value
        else:
            setattr(self._inner, name, value)

    @property
    def inner_optimizer(self) -> Optimizer:
        """The optimizer that is wrapped."""
        return self._inner

    optimizer = inner_optimizer

    @property
    def loss_scale(self) -> LossScale:
        """Call it for the current value. Its `history` has every step's scale and outcome."""
        if LEVEL.value.listeners:  # On a tape, it is being used to scale by hand.
            self._note_use_by_hand()
        return self._loss_scale

    @property
    def skipped_steps(self) -> Tensor:
        """How many steps have been skipped so far."""
        return self._skipped.read_value()

    def get_scaled_loss(self, loss: Any) -> Any:
        """`loss` times the scale, in float32 or wider. Call it inside the tape."""
        if callable(loss):
            return lambda: self.get_scaled_loss(loss())
        loss, replica_id = as_float(loss), _replica_id()
        self._loss_scale._updated_by_tape = False
        self._note_use_by_hand()
        self._narrow = narrow_dtypes([loss])
        self._losses[replica_id] = loss
        self._last_calls[replica_id] = "get_scaled_loss"
        return widen(loss) * current_scale(self._loss_scale, self._narrow)

    def scale_loss(self, loss: Operand) -> Any:
        """`loss` times the scale. Call it inside the tape, and give the gradients to `apply`."""
        scaled = self.get_scaled_loss(loss)
        self._last_calls[_replica_id()] = "scale_loss"
        return scaled

    def get_unscaled_gradients(self, grads: PyTree) -> PyTree:
        """`grads` divided by the scale, in float32 or wider so that they cannot underflow now."""
        self._last_calls[_replica_id()] = "get_unscaled_gradients"
        leaves, structure = flatten_whole(listed(grads))
        scale = current_scale(self._loss_scale, self._narrow)
        return structure.build(unscaled(gradient, scale, wide=True) for gradient in leaves)

    def _unscaled(self, gradients: list[Any]) -> list[Any]:
        was_unscaled = self._last_calls.get(_replica_id()) == "get_unscaled_gradients"
        if was_unscaled or not self._scaled_by_hand:
            cause = "get_unscaled_gradients has too" if was_unscaled else "no loss was scaled"
            warn(
                f"`apply` divides the gradients by the loss scale, but {cause}, so this step may "
                "be too small by that scale. Give it the gradients of `scale_loss(loss)`, or give "
                "unscaled ones to `apply_gradients`."
            )
        return self.get_unscaled_gradients(gradients)

    def _expect_scaled_step(self) -> None:
        """Whoever calls `compile` may not know of the scale. Warns if their next step skips it."""
        self._awaits_first_use = True

    def _tape(self) -> ScaledTape:
        self._loss_scale._updated_by_tape = self._awaits_first_use = False
        return ScaledTape(self._loss_scale, watch_accessed_variables=False)

    def _apply(
        self, gradients: Gradients, loss: Tensor | None = None
    ) -> tuple[Gradients, Tensor, Tensor]:
        self._check_use(gradients, by_hand=loss is None)
        narrow = self._narrow if loss is None else narrow_dtypes([loss])
        scale = current_scale(self._loss_scale, narrow)
        loss = self._remembered_loss() if loss is None else loss
        self.build(list(present(gradients)))
        # If the update fails, say for want of memory, the scale must not count it as a step.
        with scope("optimizer", self.name), undoing(on_error_only=True):
            summed = summed_over_replicas(gradients)
            attempt = Attempt(summed.values(), narrow, loss, before_sum=list(gradients.values()))
            finite = as_tensor(self._loss_scale.update(attempt), BOOL)
            skip = {self._skipped: self._skipped + 1}
            assign_all(only_if(finite, lambda: self._inner._changes(summed), skip).items())
        return summed, scale, finite

    def _note_use_by_hand(self) -> None:
        self._awaits_first_use, self._scaled_by_hand = False, True
        if SCALE_USAGE.value is not None:
            SCALE_USAGE.value.scaling.add(id(self))

    def _check_use(self, gradients: Gradients, by_hand: bool) -> None:
        last_call = self._last_calls.pop(_replica_id(), None)
        if by_hand and last_call == "scale_loss":
            raise located(
                RuntimeError,
                "The gradients of `scale_loss(loss)` are scaled, and `apply_gradients` takes "
                "unscaled ones, unlike in Keras 3. Call `apply(gradients, variables)` instead.",
            )
        if self._loss_scale._updated_by_tape:
            self._loss_scale._updated_by_tape = False
            raise located(
                RuntimeError,
                "A LossScaleGradientTape has already updated this LossScale in this step, and "
                "this LossScaleOptimizer would update it twice. Use one of them: the scaled tape "
                "with a plain optimizer, or a plain tape with the LossScaleOptimizer.",
            )
        usage, weights = SCALE_USAGE.value, present(gradients)
        unscaled_weights = set(weights) if usage is None else usage.lacking_scale(self, weights)
        if usage is not None and not self._awaits_first_use:
            usage.unscaled |= unscaled_weights
        elif self._awaits_first_use and unscaled_weights:
            warn(
                "This model's optimizer has a loss scale, but no loss was scaled with it, so small "
                "float16 gradients become zero. Use `optimizer.minimize(loss_fn, weights)`, or "
                "differentiate `get_scaled_loss(loss)` and then call `get_unscaled_gradients`."
            )
        if by_hand and last_call == "get_scaled_loss":
            warn(
                "get_scaled_loss was called, but get_unscaled_gradients was not. apply_gradients "
                "takes unscaled gradients, so this step may be too large by the loss scale."
            )

    def _remembered_loss(self) -> Tensor | None:
        """The loss for the history, unless a `jit` lies between it and this step."""
        loss = self._losses.pop(_replica_id(), None)
        if isinstance(loss, TracedTensor):
            return loss if loss.level is LEVEL.value else None
        return None if LEVEL.value.staged else loss

    # The rest is the wrapped optimizer's.

    def slot_names(self) -> list[str]:
        return self._inner.slot_names()

    def build(self, var_list: PyTree) -> None:
        self._inner.build(var_list)

    def exclude_from_weight_decay(
        self, var_list: PyTree = (), var_names: Iterable[str] = ()
    ) -> None:
        self._inner.exclude_from_weight_decay(var_list, var_names)

    def _preview(self, pairs: Iterable[tuple[Operand, Variable]]) -> list[Tensor | None]:
        return self._inner._preview(pairs)

    def _counters(self) -> dict[str, Variable]:
        scale = {f"loss_scale/{name}": v for name, v in self._loss_scale._state().items()}
        return self._inner._counters() | {"skipped_steps": self._skipped} | scale

    def get_config(self) -> Config:
        return {"optimizer": serialize(self._inner), "loss_scale": serialize(self._loss_scale)}

    @classmethod
    def from_config(cls, config: Config, custom_objects: dict[str, object] | None = None) -> Self:
        inner = config["optimizer"]
        inner = deserialize(inner, custom_objects) if isinstance(inner, dict) else inner
        return cls(inner, restored(config["loss_scale"], LossScale, custom_objects))

    def __repr__(self) -> str:
        return f"LossScaleOptimizer({self._inner!r}, {self._loss_scale!r})"


def _replica_id() -> int:
    return current_replica().replica_id_in_sync_group


def _chosen_scale(
    loss_scale: LossScaleLike, initial: float | None, period: int | None
) -> LossScale:
    if initial is None and period is None:
        return as_loss_scale(loss_scale)
    if not isinstance(loss_scale, str) or loss_scale != "dynamic":
        raise located(
            ValueError,
            "`initial_scale` and `dynamic_growth_steps` describe a new dynamic scale, but "
            f"`loss_scale` is {loss_scale!r:.200}. Give either them or it.",
        )
    return DynamicLossScale(
        2**15 if initial is None else checked_scale("initial_scale", initial),
        2000 if period is None else whole_number("dynamic_growth_steps", period, least=1),
    )
