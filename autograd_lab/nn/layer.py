"""`Layer`: weights, and a `call` that runs in the precision of the layer's policy."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Sequence
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from autograd_lab.base.arguments import whole_number
from autograd_lab.base.config import Config, is_ours
from autograd_lab.base.functions import Function
from autograd_lab.base.location import located, model_location
from autograd_lab.base.settings import using
from autograd_lab.base.tree import PyTree, flatten
from autograd_lab.data.arrays import as_inputs
from autograd_lab.dtypes import CPU, DTypeLike, as_dtype
from autograd_lab.engine import Operand, Tensor, Variable, as_float, as_tensor, assign_all, widen
from autograd_lab.engine.placement import DEVICE, GPUS
from autograd_lab.nn import initializers, regularizers
from autograd_lab.nn.amax_histories import in_order, without_histories
from autograd_lab.nn.building import initial_value, making_weights, shapes_for_build
from autograd_lab.nn.config import (
    AutoConfigurable,
    Identifier,
    config_scope,
    encode,
    fresh_name,
    named_parameters,
    policy_config,
    policy_from_config,
    restore_layer,
)
from autograd_lab.nn.context import IN_LAYER, LAYER_OUTPUTS, TRAINING, added_losses
from autograd_lab.nn.graph import LayerCall, record_call, symbols_in
from autograd_lab.nn.paths import by_dotted_path
from autograd_lab.nn.tracking import Holder, parts_of, unused_name
from autograd_lab.ops import reductions
from autograd_lab.precision.policy import POLICY, Policy, PolicyLike, global_policy
from autograd_lab.precision.recipes import LayerState
from autograd_lab.precision.weights import WEIGHT_DTYPE, AutoCastVariable
from autograd_lab.precision.whole_numbers import following
from autograd_lab.program.scopes import scope

_SELDOM_GIVEN = "activity_regularizer", "input_shape", "autocast"
"""Left out of a subclass's config unless it was given them: its `__init__` may not take them."""
_ONE_REPLICA_AT_A_TIME = threading.Lock()


class Layer(AutoConfigurable, Holder):
    """The base class. A subclass makes its weights in `build` and uses them in `call`.

    `dtype` is a `precision.Policy` or its name. By default a layer keeps the global policy under
    which it was made, and the device. With `autocast=False`, its first argument is not cast.
    `input_shape` lets the first layer of a `Sequential` stand in for an `Input`.
    """

    _family = "layers"
    _needs_features = False  # Whether `fit` should take a vector of n numbers for n rows of one.
    _only_connects = False  # True of a model that only passes values from layer to layer.
    _made_on: str | None = None  # For pickles from 0.1.

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "build" in vars(cls):
            cls.build = _as_build_method(cls.build)  # type: ignore[method-assign]

    def __init__(
        self,
        *,
        name: str | None = None,
        dtype: PolicyLike | Config | None = None,
        trainable: bool = True,
        activity_regularizer: Identifier = None,
        autocast: bool = True,
        input_shape: Sequence[int | None] | None = None,
    ) -> None:
        # `from_config` leaves these three here, so that a subclass need not pass them on.
        name, dtype, trainable = vars(self).pop("_restored", (name, dtype, trainable))
        self.name = fresh_name(type(self).__name__) if name is None else str(name)
        self.dtype_policy = policy_from_config(dtype)
        self.activity_regularizer = regularizers.get(activity_regularizer)
        self.autocast = autocast
        self.input_shape = input_shape
        self.built = self._building = False
        self._made_under = global_policy()  # Which the layers that a subclass makes will get.
        self._made_at = model_location()  # `diagnose` points here.
        self._made_on = DEVICE.value
        self._trainable = bool(trainable)
        self._built_for: tuple[PyTree, PyTree] | None = None  # The arguments of `build`.
        self._weights: dict[str, Variable] = {}
        self._regularized: list[tuple[Function, Variable]] = []
        self._calls: list[LayerCall] = []

    def build(self, input_shape: PyTree) -> None:
        """Makes the weights. It runs once, before the first call."""

    def call(self, *args: Any, **kwargs: Any) -> PyTree:
        """The layer's computation. With a `training` parameter, it is told whether it trains."""
        raise located(NotImplementedError, f"{type(self).__name__} must define `call`.")

    def __call__(self, *args: Any, **kwargs: Any) -> PyTree:
        """Builds if need be, casts the first argument, and runs `call` under the policy."""
        args = self._positional(args, kwargs)
        if not self.built:
            self._build_for(args, kwargs)
        if symbols_in((args, kwargs)):  # The functional API: note the call, to run it later.
            self._calls.append(record_call(self, self.name, args, kwargs))
            return self._calls[-1].outputs
        if not IN_LAYER.value and added_losses():  # A new pass has new penalties.
            for layer in self._all_layers():
                added_losses().pop(layer, None)

        training = self._pass_training(args, kwargs)
        with scope("layer", self.name, self), using({IN_LAYER: True, TRAINING: training}):
            state = LayerState(training, self._recipe_weight, self._name_of)
            inputs, under_policy = self.dtype_policy._enter(args[:1], self.autocast, state)
            # Here the weights read in the compute dtype.
            with under_policy, following(inputs, self.dtype_policy._compute):
                outputs = self.call(*inputs, *args[1:], **kwargs)
            if self.activity_regularizer is not None:
                for y in flatten(outputs)[0]:
                    batch_size = y.shape[0] if y.ndim else 1
                    self.add_loss(self.activity_regularizer(widen(as_float(y))) / batch_size)
        if LAYER_OUTPUTS.value is not None:
            LAYER_OUTPUTS.value.setdefault(self, outputs)
        return outputs

    def _positional(
        self, args: tuple[PyTree, ...], kwargs: dict[str, PyTree]
    ) -> tuple[PyTree, ...]:
        """The positional arguments. The first is always among them, and is made of Tensors."""
        if "_weights" not in vars(self):
            raise located(
                RuntimeError, f"{type(self).__name__}.__init__ must call super().__init__()."
            )
        names = _parameters(type(self).call)
        if not args and names and names[0] in kwargs:
            args = (kwargs.pop(names[0]),)
        return (self._as_input(args[0], bool(kwargs.get("training"))), *args[1:]) if args else args

    def _as_input(self, value: PyTree, training: bool) -> PyTree:
        return as_inputs(value)

    def _pass_training(self, args: tuple[PyTree, ...], kwargs: dict[str, PyTree]) -> bool:
        """Whether this call trains. A layer that is not told does as the layer around it."""
        names = _parameters(type(self).call)
        by_position = "training" in names[: len(args)]
        told = args[names.index("training")] if by_position else kwargs.pop("training", None)
        training = TRAINING.value if told is None else bool(told)
        if "training" in names and not by_position:
            kwargs["training"] = training
        return training

    def _build_for(self, args: tuple[PyTree, ...], kwargs: dict[str, PyTree]) -> None:
        if hasattr(self.build, "__wrapped__"):
            self.build(*shapes_for_build(self.build, self.call, args, kwargs))
        self.built = True
        if not self._trainable:  # The layers inside it may not have existed when it was frozen.
            self.trainable = False

    # Weights

    def add_weight(
        self,
        name: str | None = None,
        shape: int | Sequence[int | None] | None = (),
        initializer: Identifier = None,
        regularizer: Identifier = None,
        dtype: DTypeLike | None = None,
        trainable: bool = True,
        autocast: bool = True,
    ) -> Variable:
        """A new weight in the policy's variable dtype, by default Glorot-uniform.

        Inside `call` it reads in the compute dtype, unless `autocast` is false.
        """
        if not isinstance(name, str | None):
            raise located(TypeError, f"The name comes first: add_weight(shape={name!r}).")
        dtype = as_dtype(self.dtype if dtype is None else dtype)
        sizes = shape if isinstance(shape, tuple | list) else () if shape is None else (shape,)
        if None in sizes:
            raise located(
                ValueError,
                f"{self.name!r} cannot make a weight of shape {tuple(sizes)}. Give its input a "
                "fixed size on the axes that the weight depends on.",
            )
        spec = dtype.spec(tuple(whole_number("shape", size) for size in sizes))
        if initializer is None:
            initializer = "glorot_uniform" if dtype.is_float else "zeros"
        key = unused_name(name or "weight", self._weights)
        with making_weights(None if self._building else self._device):  # `build` may open a block.
            value = initial_value(initializers.get(initializer), spec, f"{self.name}/{key}")
            kind = AutoCastVariable if autocast else Variable
            weight = kind(value, name=f"{self.name}/{key}", trainable=trainable)
        if not self._trainable:
            _set_frozen(weight, True)
        if (penalty := regularizers.get(regularizer)) is not None:
            self._regularized.append((penalty, weight))
        self._weights[key] = weight
        return weight

    @property
    def _device(self) -> str | None:
        """Where its new weights go, if it has a place. A pickle may name a GPU that is not here."""
        device = next((x.device for x in self._weights.values()), self._made_on)
        return device if device == CPU or device in GPUS else None

    def _recipe_weight(self, name: str, length: int) -> Variable:
        """State that the policy keeps for a product. Only `call` shows which products there are."""
        with _ONE_REPLICA_AT_A_TIME:
            if name not in self._weights:
                self.add_weight(name, length, "zeros", None, "float32", False, autocast=False)
                self._weights = in_order(self._weights)
        return self._weights[name]

    def _name_of(self, weight: Variable) -> str:
        """As one word, which is the same in a loaded copy of this layer."""
        with _ONE_REPLICA_AT_A_TIME:
            own = [name for name, each in self._weights.items() if each is weight]
            paths = own or [path for path, each in self.named_weights().items() if each is weight]
        return paths[0].replace(".", "_") if paths else (weight.name or "kernel").split("/")[-1]

    @property
    def weights(self) -> list[Variable]:
        """This layer's Variables, then those of the layers that it holds."""
        return list(parts_of(self, Variable).values())

    def named_weights(self) -> dict[str, Variable]:
        """`weights` by their dotted paths, such as "blocks.0.attention.query_kernel"."""
        return by_dotted_path(self, Variable)

    @property
    def trainable_variables(self) -> list[Variable]:
        """The weights that training changes."""
        return [weight for weight in self.weights if weight.trainable]

    @property
    def non_trainable_variables(self) -> list[Variable]:
        """The frozen weights, and those such as moving averages that no gradient changes."""
        return [weight for weight in self.weights if not weight.trainable]

    variables = weights
    trainable_weights = trainable_variables
    non_trainable_weights = non_trainable_variables

    @property
    def trainable(self) -> bool:
        """Setting it freezes or thaws all that the layer holds. No new `compile` is needed."""
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        for layer in self._all_layers():
            layer._trainable = bool(value)
        for weight in self.weights:
            _set_frozen(weight, not value)

    def get_weights(self) -> list[np.ndarray]:
        """Copies of the weights, as NumPy arrays."""
        return [np.array(weight.numpy()) for weight in self.weights]

    def set_weights(self, weights: Sequence[Operand]) -> None:
        """Assigns arrays in the order of `weights`: all of them, or if one does not fit, none."""
        own = self.weights
        if len(weights) == len(own):
            assign_all(zip(own, weights, strict=True))
        elif values := without_histories(self, weights):
            assign_all(values.items())
        else:
            hint = "" if self.built else " It is not built yet: call it on some data first."
            raise located(
                ValueError, f"{self.name!r} has {len(own)} weights, but got {len(weights)}.{hint}"
            )

    def count_params(self) -> int:
        """The number of elements in all the weights."""
        return sum(weight.size for weight in self.weights)

    # Penalties

    def add_loss(self, loss: Operand) -> None:
        """From inside `call`: adds a term to this pass's `losses`, and so to the loss of `fit`."""
        if not IN_LAYER.value:
            raise located(RuntimeError, "Call add_loss from inside a layer's `call`.")
        added_losses().setdefault(self, []).append(_penalty(loss))

    @property
    def losses(self) -> list[Tensor]:
        """The last pass's activity penalties and added losses, then the weights' penalties."""
        layers = self._all_layers()
        found = [loss for layer in layers for loss in added_losses().get(layer, ())]
        with WEIGHT_DTYPE.using(None):
            for layer in layers:
                for regularizer, weight in layer._regularized:
                    if weight.trainable:
                        found.append(_penalty(regularizer(widen(weight.read_value()))))
        return found

    # Everything else

    @property
    def dtype(self) -> Any:
        """The dtype of the weights."""
        return self.dtype_policy.variable_dtype

    @property
    def compute_dtype(self) -> Any:
        """The dtype in which `call` computes."""
        return self.dtype_policy.compute_dtype

    variable_dtype = dtype

    @property
    def input(self) -> PyTree:
        """The symbols on which the layer was first called."""
        return self._first_call().args[0]

    @property
    def output(self) -> PyTree:
        """The symbols that its first call on symbols gave, from which to make another Model."""
        return self._first_call().outputs

    def _first_call(self) -> LayerCall:
        if not self._calls:
            raise located(AttributeError, f"{self.name!r} has not been called on an nn.Input.")
        return self._calls[0]

    def _all_layers(self) -> list[Layer]:
        return [self, *parts_of(self, Layer).values()]

    @config_scope()
    def get_config(self) -> Config:
        """The constructor's arguments, with the name and the policy. Weights are not included."""
        arguments = self._arguments()
        policy = policy_config(self.dtype_policy)
        is_users = not is_ours(type(self))
        if is_users and self._made_under != self.dtype_policy:
            policy["made_under"] = policy_config(self._made_under)
        # A subclass may have a `dtype` argument that means something else.
        has_own_dtype = (
            is_users and "dtype" in arguments and "dtype" in named_parameters(type(self))
        )
        config = {
            name: value
            for name, value in arguments.items()
            if name not in _SELDOM_GIVEN or not is_users or self._was_given(name)
        }
        if has_own_dtype and isinstance(config["dtype"], Policy):
            config["dtype"] = policy_config(config["dtype"])
        config["dtype_policy" if has_own_dtype and self._was_given("dtype") else "dtype"] = policy
        return encode(config | {"name": self.name, "trainable": self._trainable})

    @classmethod
    def _from_config(cls, config: Config) -> Self:
        return restore_layer(cls, config)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}, {self.dtype_policy.name}>"


def _as_build_method(build: Callable[..., None]) -> Callable[..., None]:
    """Wraps a subclass's `build`, so that it does the right thing whoever calls it, and when.

    Layers made in `build` get the policy of the layer that makes them.
    """

    @functools.wraps(build)
    def wrapped(layer: Layer, *args: Any, **kwargs: Any) -> None:
        if layer._building:  # A subclass is calling `super().build`.
            return build(layer, *args, **kwargs)
        if layer.built:
            return None
        weights, regularized = dict(layer._weights), list(layer._regularized)
        layer._building = True
        try:
            with making_weights(layer._device), POLICY.using(layer.dtype_policy):
                build(layer, *args, **kwargs)
        except BaseException:
            # The next try must not find half of the weights already there.
            layer._weights, layer._regularized = weights, regularized
            raise
        finally:
            layer._building = False
        layer.built, layer._built_for = True, (args, kwargs)
        return None

    return wrapped


# Weak, because a `call` that uses `super()` holds its class, and a notebook defines many.
_PARAMETERS: WeakKeyDictionary[Function, tuple[str, ...]] = WeakKeyDictionary()


def _parameters(call: Function) -> tuple[str, ...]:
    if (names := _PARAMETERS.get(call)) is None:
        names = _PARAMETERS[call] = tuple(inspect.signature(call).parameters)[1:]
    return names


def _penalty(value: Operand) -> Tensor:
    value = widen(as_float(as_tensor(value)))
    return reductions.sum(value) if value.ndim else value


def _set_frozen(weight: Variable, frozen: bool) -> None:
    """Thawing gives back only what freezing took: a moving mean never becomes trainable."""
    if frozen and weight._trainable:
        weight.trainable, vars(weight)["_frozen"] = False, True
    elif not frozen and vars(weight).pop("_frozen", False):
        weight.trainable = True
