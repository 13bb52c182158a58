"""What a layer's config holds beside its constructor's arguments: name, policy and `trainable`."""

from __future__ import annotations

import inspect
from typing import Any

from autograd_lab.nn.config import decode, encode, is_ours, register
from autograd_lab.precision.config import Config
from autograd_lab.precision.loss_scale import DynamicLossScale, FixedLossScale
from autograd_lab.precision.policy import POLICY, Policy, as_policy

register("loss_scales", FixedLossScale, DynamicLossScale)


def policy_config(policy: Policy) -> Config:
    return {"name": policy.name, "loss_scale": encode(policy.loss_scale)}


def policy_from_config(value: Any) -> Policy:
    if isinstance(value, dict):
        return Policy(value["name"], decode(value["loss_scale"]))
    return as_policy(value)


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
    if "name" in named_parameters(cls) and name is not None:
        arguments["name"] = name

    layer = cls.__new__(cls, **arguments)
    vars(layer)["_restored"] = name, policy, trainable
    with POLICY.using(made_under):
        layer.__init__(**arguments)
    return layer


def named_parameters(cls: Any) -> list[str]:
    """Those of a constructor that the user wrote."""
    if is_ours(cls.__init__):
        return []
    return list(inspect.signature(cls.__init__).parameters)
