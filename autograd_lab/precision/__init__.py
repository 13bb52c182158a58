"""Training in narrow floats: loss scales, policies, autocast and emulated formats."""

from autograd_lab.dtypes import Format
from autograd_lab.precision.blocks import BlockFormat
from autograd_lab.precision.loss_scale import DynamicLossScale, FixedLossScale, LossScale
from autograd_lab.precision.policy import Policy, global_policy, policy_scope, set_global_policy
from autograd_lab.precision.products import autocast
from autograd_lab.precision.quantizing import quantize
from autograd_lab.precision.tape import LossScaleGradientTape
from autograd_lab.precision.tensor_core_products import tensor_core_matmul, tensor_cores

__all__ = [
    "BlockFormat",
    "DynamicLossScale",
    "FixedLossScale",
    "Format",
    "LossScale",
    "LossScaleGradientTape",
    "Policy",
    "autocast",
    "global_policy",
    "policy_scope",
    "quantize",
    "set_global_policy",
    "tensor_core_matmul",
    "tensor_cores",
]
