"""What a layer's config holds beside its constructor's arguments: name, policy and `trainable`."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any

from autograd_lab.nn.config import Config, decode, encode, is_ours, register
from autograd_lab.precision.loss_scale import DynamicLossScale, FixedLossScale
from autograd_lab.precision.policy import POLICY, Policy, as_policy

if TYPE_CHECKING:
    from autograd_lab.nn.layer import Layer

register("loss_scales", FixedLossScale, DynamicLossScale)

_SELDOM_GIVEN = "activity_regularizer", "input_shape", "autocast"
"""Left out of a subclass's config unless it was given them: its `__init__` may not take them."""


def policy_config(policy: Policy) -> Config:
    return {"name": policy.name, "loss_scale": encode(policy.loss_scale)}


def policy_from_config(value: Any) -> Policy:
    if isinstance(value, dict):
        return Policy(value["name"], decode(value["loss_scale"]))
    return as_policy(value)


def layer_config(layer: Layer, arguments: Config) -> Config:
    policy = policy_config(layer.dtype_policy)
    is_users = not is_ours(type(layer))
    if is_users and layer._made_under != layer.dtype_policy:
        policy["made_under"] = policy_config(layer._made_under)
    # A subclass may have a `dtype` argument that means something else.
    has_own_dtype = is_users and "dtype" in arguments and "dtype" in _named_parameters(type(layer))
    config = {
        name: value
        for name, value in arguments.items()
        if name not in _SELDOM_GIVEN or not is_users or layer._was_given(name)
    }
    if has_own_dtype and isinstance(config["dtype"], Policy):
        config["dtype"] = policy_config(config["dtype"])
    config["dtype_policy" if has_own_dtype and layer._was_given("dtype") else "dtype"] = policy
    return encode(config | {"name": layer.name, "trainable": layer._trainable})


def restore_layer(cls: Any, config: Config) -> Any:
    """`cls(**config)`, which also works if `cls` does not hand `name` and `dtype` to its base."""
    arguments = decode(config)
    name, trainable = arguments.pop("name", None), arguments.pop("trainable", True)
    described = arguments.pop("dtype_policy" if "dtype_policy" in arguments else "dtype", None)
    policy = made_under = policy_from_config(described)
    if isinstance(described, dict) and "made_under" in described:
        made_under = policy_from_config(described["made_under"])
    if isinstance(arguments.get("dtype"), dict):
        arguments["dtype"] = policy_from_config(arguments["dtype"])
    if "name" in _named_parameters(cls) and name is not None:
        arguments["name"] = name

    layer = cls.__new__(cls, **arguments)
    vars(layer)["_restored"] = name, policy, trainable
    with POLICY.using(made_under):
        layer.__init__(**arguments)
    return layer


def _named_parameters(cls: Any) -> list[str]:
    """Those of a constructor that the user wrote."""
    if is_ours(cls.__init__):
        return []
    return list(inspect.signature(cls.__init__).parameters)
