"""`Optimizer`: everything around an update rule. Sum, accumulate, clip, update, round, assign."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from autograd_lab.base.arguments import non_negative, positive, whole_number
from autograd_lab.base.config import Config, Configurable, is_ours, restored
from autograd_lab.base.location import located
from autograd_lab.base.settings import Setting
from autograd_lab.base.tree import PyTree
from autograd_lab.distribute.values import set_owner, shared_state
from autograd_lab.dtypes import FLOAT64, UINT64
from autograd_lab.engine.assignment import assign_all
from autograd_lab.engine.backward import Gradient, dense
from autograd_lab.engine.convert import as_tensor, widen
from autograd_lab.engine.placement import DEVICE
from autograd_lab.engine.tensor import (
    LEVEL,
    Level,
    Operand,
    Tensor,
    TensorLike,
    bind,
    filled,
    with_dtype,
)
from autograd_lab.engine.variable import READ, Variable
from autograd_lab.ops.arithmetic import where
from autograd_lab.ops.gathering import SCATTER_ADD, IndexedSlices, on_values
from autograd_lab.ops.sampling import UNIFORM
from autograd_lab.ops.shapes import concatenate, stack
from autograd_lab.optimizers.accumulation import blend
from autograd_lab.optimizers.hyperparameters import (
    EmaSetting,
    EmaSettings,
    Hyperparameter,
    LearningRate,
    LearningRateLike,
    hyperparameter_names,
)
from autograd_lab.optimizers.pairs import (
    Gradients,
    checked_list,
    checked_pairs,
    checked_variables,
    clipped,
    present,
    report_missing,
    summed_over_replicas,
)
from autograd_lab.optimizers.schedules import LearningRateSchedule
from autograd_lab.precision.gradients import cast_gradient
from autograd_lab.precision.rounding import checked_rounding, round_stochastically
from autograd_lab.precision.usage import SCALE_USAGE
from autograd_lab.program.scopes import scope
from autograd_lab.transforms.gradient_tape import GradientTape

Slots = dict[str, Tensor]
Changes = dict[Variable, Tensor]
"""A step first computes all its new values, and then assigns them together or not at all."""


_EMA = "ema"


class StepReport(NamedTuple):
    """What `fit` and its callbacks learn of one `minimize`."""

    optimizer: Optimizer
    level: Level  # The Tensors can be used only there.
    loss: Tensor
    gradients: Gradients  # Unscaled and summed over the replicas, but not clipped.
    scale: Tensor
    finite: Tensor  # False if the step was skipped.


STEP_REPORTS: Setting[list[StepReport] | None] = Setting(None)
"""Where `minimize` reports, if anybody listens. A replica does not inherit it."""

INSTEAD_OF_UPDATES: Setting[Callable[[Optimizer, Gradients, Tensor | None], None] | None]
INSTEAD_OF_UPDATES = Setting(None)
"""`diagnose` follows a `train_step` with this. It is given the gradients, or else the loss."""


class Optimizer(Configurable):
    """The base class of optimizers. For a rule of your own, define `compute_update`.

    learning_rate
        A number, or a schedule: a function of `iterations`. It can be set at any time.
    weight_decay
        Each step also subtracts `learning_rate * weight_decay` times the weight.
    clipnorm, clipvalue, global_clipnorm
        A limit on each gradient's norm, on each element, or on the norm of all gradients together.
    gradient_accumulation_steps
        Applies the mean gradient of this many calls, on the last of them. `fit` weighs them so
        that the step is that of one large batch.
    use_ema, ema_momentum, ema_overwrite_frequency
        Keeps an exponential moving average of each weight, in the slot "ema". It replaces the
        weight at the end of `fit`, and after every `ema_overwrite_frequency` updates.
        Only the constructor sets these.
    rounding, seed
        How a weight narrower than float32 takes its new value: "nearest" or "stochastic".
    """

    weight_decay = Hyperparameter(non_negative, optional=True)
    clipnorm = Hyperparameter(positive, optional=True)
    clipvalue = Hyperparameter(positive, optional=True)
    global_clipnorm = Hyperparameter(positive, optional=True)
    gradient_accumulation_steps = Hyperparameter(
        functools.partial(whole_number, least=1), optional=True
    )
    use_ema, ema_momentum, ema_overwrite_frequency = EmaSetting(), EmaSetting(), EmaSetting()
    rounding = Hyperparameter(checked_rounding)
    seed = Hyperparameter(whole_number)
    name = Hyperparameter(lambda _, value: str(value))

    _family = "optimizers"
    _unguarded: tuple[str, ...] = ("_slots",)  # Variables, which a compiled step reads anyway.

    def __init__(
        self,
        learning_rate: LearningRateLike = 0.001,
        *,
        weight_decay: float | None = None,
        clipnorm: float | None = None,
        clipvalue: float | None = None,
        global_clipnorm: float | None = None,
        gradient_accumulation_steps: int | None = None,
        use_ema: bool = False,
        ema_momentum: float = 0.99,
        ema_overwrite_frequency: int | None = None,
        rounding: str = "nearest",
        seed: int = 0,
        name: str | None = None,
        **unknown: object,
    ) -> None:
        if unknown:
            known = *hyperparameter_names(type(self)), *EmaSettings._fields
            raise located(
                TypeError,
                f"{type(self).__name__} has no argument `{next(iter(unknown))}`. It takes "
                f"learning_rate, {', '.join(known)}.",
            )
        if sum(limit is not None for limit in (clipnorm, clipvalue, global_clipnorm)) > 1:
            raise located(ValueError, "Give only one of clipnorm, clipvalue and global_clipnorm.")
        self.weight_decay = weight_decay
        self.clipnorm, self.clipvalue, self.global_clipnorm = clipnorm, clipvalue, global_clipnorm
        self.gradient_accumulation_steps = gradient_accumulation_steps
        self._ema_settings = EmaSettings.checked(use_ema, ema_momentum, ema_overwrite_frequency)
        self.rounding, self.seed = rounding, seed
        self.name = name or type(self).__name__
        self._rate = LearningRate(learning_rate)
        self._iterations = shared_state(0, "iterations")
        self._accumulated = shared_state(0, "accumulated_steps")
        self._counted = shared_state(np.zeros(2), "accumulated_counts")
        self._slots: dict[Variable, dict[str, Variable]] = {}
        self._undecayed: set[Variable] = set()
        self._undecayed_names: list[re.Pattern[str]] = []

    def __setattr__(self, name: str, value: object) -> None:
        if name == "lr":
            raise located(AttributeError, "It is called `learning_rate`, not `lr`.")
        if name in EmaSettings._fields and is_ours(type(self)):
            raise located(AttributeError, f"`{name}` cannot be set. Give it to the constructor.")
        super().__setattr__(name, value)

    # What a rule defines.

    def slot_names(self) -> list[str]:
        """The names of what the rule remembers for each weight. Each starts as zeros."""
        return []

    def compute_update(self, g: Tensor, slots: Slots, rate: Tensor, step: Tensor) -> Tensor:
        """What to add to the weight whose gradient is `g`. Put new values into the dict `slots`.

        `step` is a float64 that counts from 1. The rest is float32, or float64 if the weight is.
        """
        raise NotImplementedError(f"{type(self).__name__} must define compute_update.")

    def _is_linear(self) -> bool:
        """Whether the rule is a plain multiple of the gradient, so sparse rows can stay apart."""
        return False

    # What users call.

    @property
    def learning_rate(self) -> Tensor | Variable:
        """A Variable, or under a schedule the Tensor that the next step will use."""
        return self._rate.current(self._iterations)

    @learning_rate.setter
    def learning_rate(self, value: LearningRateLike) -> None:
        self._rate.set(value)

    @property
    def iterations(self) -> Variable:
        """How many updates have been applied. Skipped and accumulating steps do not count."""
        return self._iterations

    @property
    def variables(self) -> list[Variable]:
        """All the state: the counters, then each weight's slots in the order they were made."""
        slots = [slot for named in self._slots.values() for slot in named.values()]
        return [*self._counters().values(), *slots]

    def build(self, var_list: PyTree) -> None:
        """Makes the slots of these Variables now. Otherwise their first update does."""
        names = self.slot_names() + ["accumulator"] * bool(self.gradient_accumulation_steps)
        names += [_EMA] * self._ema_settings.use_ema
        for variable in checked_variables(var_list):
            slots = self._slots.setdefault(variable, {})
            set_owner(variable, None)  # It gets the sum of all replicas' gradients.
            for name in names:
                if name not in slots:
                    first = np.zeros(variable.shape, variable.spec.dtype.compute)
                    if name == _EMA:  # The weight may be joining a run that has long begun.
                        first[...] = variable.array
                    with DEVICE.using(variable.device):
                        slots[name] = shared_state(first, f"{variable.name or 'variable'}/{name}")

    def get_slot(self, variable: Variable, name: str) -> Variable:
        """What the rule remembers of `variable` under one of `slot_names()`."""
        self.build(variable)
        if name not in self._slots[variable]:
            raise located(KeyError, f"{self.name} has the slots {self.slot_names()}, not {name!r}.")
        return self._slots[variable][name]

    def exclude_from_weight_decay(
        self, var_list: PyTree = (), var_names: Iterable[str] = ()
    ) -> None:
        """Spares these Variables, and those whose name contains one of these patterns."""
        patterns = [var_names] if isinstance(var_names, str) else var_names or ()
        self._undecayed_names += [re.compile(pattern) for pattern in patterns]
        self._undecayed.update(checked_variables(var_list))

    def get_gradients(
        self, loss_fn: Callable[[], TensorLike], var_list: PyTree
    ) -> list[Gradient | None]:
        """The gradient of `loss_fn()` for each Variable, or None where it has no effect."""
        variables = checked_variables(var_list)
        _, gradients = self._loss_and_gradients(loss_fn, variables)
        return [cast_gradient(gradients[variable], variable.spec.dtype) for variable in variables]

    def apply_gradients(self, grads_and_vars: Iterable[tuple[Operand, Variable]]) -> None:
        """Updates each Variable from its gradient. On replicas, the gradients are summed first."""
        gradients = checked_pairs(grads_and_vars)
        if INSTEAD_OF_UPDATES.value is not None:
            return INSTEAD_OF_UPDATES.value(self, gradients, None)
        report_missing(gradients)
        self._apply(gradients)

    def scale_loss(self, loss: Operand) -> Any:
        """The loss whose gradients `apply` takes. Only a `LossScaleOptimizer` changes it."""
        return loss

    def apply(self, grads: Iterable[Operand], trainable_variables: PyTree = None) -> None:
        """Updates each Variable from the gradient of `scale_loss(loss)`, as in Keras 3.

        Without Variables, it takes those that the optimizer was built for, in that order.
        """
        is_given = trainable_variables is not None
        variables = checked_variables(trainable_variables) if is_given else list(self._slots)
        gradients = checked_list(grads, variables)
        if INSTEAD_OF_UPDATES.value is None:
            self.build(variables)  # Those with no gradient this time keep their place too.
        self.apply_gradients(zip(self._unscaled(gradients), variables, strict=True))

    def finalize_variable_values(self, var_list: PyTree) -> None:
        """With `use_ema`, gives each Variable its average. `fit` does this when it ends."""
        slots = {v: self._slots.get(v, {}) for v in checked_variables(var_list)}
        is_on = self._ema_settings.use_ema
        averages = {v: own[_EMA] for v, own in slots.items() if is_on and _EMA in own}
        assign_all(
            (v, where(self._iterations > 0, average, stored(v))) for v, average in averages.items()
        )

    def minimize(self, loss_fn: Callable[[], TensorLike], var_list: PyTree) -> Tensor:
        """Takes one step down `loss_fn()`, and returns the loss from before the step."""
        if INSTEAD_OF_UPDATES.value is not None:
            loss = as_tensor(loss_fn())
            INSTEAD_OF_UPDATES.value(self, dict.fromkeys(checked_variables(var_list)), loss)
            return loss
        loss, gradients = self._loss_and_gradients(loss_fn, checked_variables(var_list))
        report_missing(gradients)
        outcome = self._apply(gradients, loss)
        if STEP_REPORTS.value is not None:
            STEP_REPORTS.value.append(StepReport(self, LEVEL.value, loss, *outcome))
        return loss

    def get_config(self) -> Config:
        settings = {name: getattr(self, name) for name in hyperparameter_names(type(self))}
        if self._ema_settings.use_ema or is_ours(type(self)):  # A subclass may use these names.
            settings |= self._ema_settings._asdict()
        return {"learning_rate": self._rate.config()} | settings

    @classmethod
    def from_config(cls, config: Config, custom_objects: dict[str, object] | None = None) -> Self:
        """A new optimizer, with no state, from what `get_config` returned."""
        config = dict(config)
        if "learning_rate" in config:
            rate = config["learning_rate"]
            config["learning_rate"] = restored(rate, LearningRateSchedule, custom_objects)
        return cls(**config)

    def __repr__(self) -> str:
        defaults = {"rounding": "nearest", "seed": 0, "name": type(self).__name__}
        defaults |= EmaSettings()._asdict()
        rate = self._rate.source if callable(self._rate.source) else self._rate.config()
        settings = (self.get_config() | {"learning_rate": rate}).items()
        shown = [f"{name}={value!r}" for name, value in settings if value != defaults.get(name)]
        return f"{type(self).__name__}({', '.join(shown)})"

    # One step, in the order in which it happens.

    def _tape(self) -> GradientTape:
        return GradientTape(watch_accessed_variables=False)

    def _unscaled(self, gradients: list[Any]) -> list[Any]:
        return gradients

    def _loss_and_gradients(
        self, loss_fn: Callable[[], TensorLike], variables: list[Variable]
    ) -> tuple[Tensor, Gradients]:
        if not callable(loss_fn):
            raise located(
                TypeError,
                "The loss must be a function with no arguments, so that a tape can watch it being "
                "computed. Write `lambda: ...` in front of it.",
            )
        with self._tape() as tape:
            tape.watch(variables)
            loss = loss_fn()
            loss = loss.read_value() if isinstance(loss, Variable) else loss
        if not isinstance(loss, Tensor):
            raise located(
                TypeError, f"The loss function must return a Tensor, not {type(loss).__name__}."
            )
        return loss, dict(zip(variables, tape.gradient(loss, variables), strict=True))

    def _apply(
        self, gradients: Gradients, loss: Tensor | None = None
    ) -> tuple[Gradients, Tensor, Tensor]:
        """Returns the summed gradients, the loss scale, and whether they were applied."""
        if (usage := SCALE_USAGE.value) is not None:
            usage.unscaled |= usage.lacking_scale(self, present(gradients))
        self.build(list(present(gradients)))
        with scope("optimizer", self.name):
            summed = summed_over_replicas(gradients)
            assign_all(self._changes(summed).items())
        return summed, as_tensor(1.0), as_tensor(True)

    def _changes(self, gradients: Gradients) -> Changes:
        """The new value of every weight, slot and counter. Nothing is assigned yet."""
        period = self.gradient_accumulation_steps
        if not period:
            return self._updated(present(gradients))
        # A weight with no gradient this time may have some waiting from an earlier call.
        slots = {v: self._slots.get(v, {}) for v in gradients}
        accumulators = {v: own["accumulator"] for v, own in slots.items() if "accumulator" in own}
        old, new, counted, is_summed = blend(stored(self._accumulated), stored(self._counted))
        sums = {
            v: with_dtype(old, total.spec.dtype) * total
            + with_dtype(new, total.spec.dtype) * dense(gradients[v], total.spec)
            for v, total in accumulators.items()
        }
        count = self._accumulated + 1

        def apply_mean() -> Changes:
            emptied = [*accumulators.values(), self._accumulated, self._counted]
            changes = self._updated(sums if is_summed else {v: x / count for v, x in sums.items()})
            return changes | {v: filled(v.spec, 0) for v in emptied}

        waiting = {accumulators[v]: total for v, total in sums.items()}
        waiting |= {self._accumulated: count, self._counted: counted}
        return only_if(count >= period, apply_mean, waiting)

    def _updated(self, gradients: Gradients) -> Changes:
        updates, changes = self._updates(gradients)
        for place, (variable, update) in enumerate(updates.items()):
            weight = widen(stored(variable))
            if isinstance(update, IndexedSlices):
                weight = bind(SCATTER_ADD, weight, update.values, update.indices)
            else:
                weight = weight + update
            if self._ema_settings.use_ema:
                average = self._slots[variable][_EMA]
                weight, changes[average] = self._averaged(weight, average)
            changes[variable] = self._rounded(weight, variable, place)
        return changes | {self._iterations: self._iterations + 1}

    def _averaged(self, weight: Tensor, average: Variable) -> tuple[Tensor, Tensor]:
        """The weight, which its average may replace, and that average. It starts as the weight."""
        _, momentum, period = self._ema_settings
        moved = momentum * average + (1 - momentum) * weight
        moved = where(self._iterations == 0, weight, moved)
        if period:
            weight = where((self._iterations + 1) % period == 0, moved, weight)
        return weight, moved

    def _updates(
        self, gradients: Gradients, part: Callable[[Tensor], Tensor] = lambda whole: whole
    ) -> tuple[Gradients, Changes]:
        """What to add to each weight, or to a `part` of it, and the slots' new values."""
        limits = self.clipvalue, self.clipnorm, self.global_clipnorm
        if any(limits) or self.weight_decay or not self._is_linear():
            # Rows that share an index must be added up before anything that is not linear.
            tensors = [as_tensor(gradient) for gradient in gradients.values()]
            gradients = dict(zip(gradients, clipped(tensors, *limits), strict=True))
        learning_rate = as_tensor(self.learning_rate)
        rate_as = functools.cache(lambda dtype: with_dtype(learning_rate, dtype))
        step = with_dtype(self._iterations + 1, FLOAT64)
        updates: Gradients = {}
        changes: Changes = {}
        for variable, gradient in gradients.items():
            rate, own = rate_as(variable.spec.dtype.wide), self._slots.get(variable, {})
            slots = {name: part(_slot_value(own.get(name), variable)) for name in self.slot_names()}
            update = on_values(lambda g: self.compute_update(g, slots, rate, step), gradient)  # noqa: B023
            if self.weight_decay and self._decays(variable):
                update = update - rate * self.weight_decay * widen(part(stored(variable)))
            updates[variable] = update
            changes |= {own[name]: value for name, value in slots.items() if name in own}
        return updates, changes

    def _decays(self, variable: Variable) -> bool:
        is_named = any(pattern.search(variable.name or "") for pattern in self._undecayed_names)
        return not is_named and variable not in self._undecayed

    def _rounded(self, weight: Tensor, variable: Variable, place: int) -> Tensor:
        dtype = variable.spec.dtype
        if self.rounding == "nearest" or not dtype.narrow:
            return with_dtype(weight, dtype)
        # The noise depends only on the seed, the step and the weight's place. So replicas round
        # alike, and a run that is saved and loaded goes on as it would have.
        key = stack([as_tensor(self.seed, UINT64), as_tensor(self._iterations, UINT64)])
        noise = bind(UNIFORM, key, shape=weight.shape, dtype=dtype.wide, replica=-1 - place)
        return round_stochastically(weight, dtype, noise)

    # For `diagnose`, the monitor and saved models.

    def _preview(self, pairs: Iterable[tuple[Operand, Variable]]) -> list[Tensor | None]:
        """What the next step would add to each weight, before rounding. It changes nothing."""
        gradients = checked_pairs(pairs)
        is_elementwise = is_ours(type(self)) and not (self.clipnorm or self.global_clipnorm)
        if is_elementwise:
            return [g if g is None else self._previewed(v, g) for v, g in gradients.items()]
        updates, _ = self._updates(present(gradients))
        return [as_tensor(updates[v]) if v in updates else None for v in gradients]

    def _previewed(self, variable: Variable, gradient: Gradient) -> Tensor:
        """Some rows at a time: the rule would make six copies of a large embedding."""
        g = as_tensor(gradient)
        if not g.ndim or not g.size:
            return as_tensor(self._updates({variable: g})[0][variable])
        count = max(2**18 * len(g) // g.size, 1)
        parts = [operator.itemgetter(slice(i, i + count)) for i in range(0, len(g), count)]
        return concatenate(
            [self._updates({variable: part(g)}, part)[0][variable] for part in parts]
        )

    def _counters(self) -> dict[str, Variable]:
        counters = {
            "iterations": self._iterations,
            "learning_rate": self._rate.number,
            "accumulated_steps": self._accumulated,
        }
        if self.gradient_accumulation_steps:
            counters["accumulated_counts"] = self._counted
        return counters


def _slot_value(slot: Variable | None, weight: Variable) -> Tensor:
    if slot is None:  # Only a preview comes before `build`.
        return filled(weight.spec.dtype.wide.spec(weight.shape), 0)
    return slot.read_value()


def stored(variable: Variable) -> Tensor:
    """The value in the Variable's own dtype, even where it would read as a narrower one."""
    return bind(READ, variable)


def only_if(flag: Tensor, compute: Callable[[], Changes], otherwise: Changes) -> Changes:
    """`compute()` if `flag` holds. Compiled code computes it anyway, and selects with no branch."""
    if not LEVEL.value.staged:
        return compute() if flag else otherwise
    changes = compute()
    return {
        v: where(flag, *[side[v] if v in side else stored(v) for side in (changes, otherwise)])
        for v in changes | otherwise
    }
