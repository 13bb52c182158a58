"""Which dtype each op gets under CUDA's autocast. PyTorch has other lists for the processor.

An op that is in no list runs in the dtype that it is given.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

IN_16_BITS = frozenset(
    """_convolution addbmm addmm addmv addr baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc
    conv_transpose1d conv_transpose2d conv_transpose3d convolution einsum gru_cell linalg_multi_dot
    linalg_vecdot linear lstm_cell matmul mm mv prelu rnn_relu_cell rnn_tanh_cell
    scaled_dot_product_attention""".split()  # noqa: SIM905
)
IN_FLOAT32 = frozenset(
    """_upsample_bicubic2d_aa _upsample_bilinear2d_aa _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d acos asin binary_cross_entropy_with_logits
    cdist cosh cosine_embedding_loss cosine_similarity dist erfinv exp expm1 frobenius_norm
    group_norm hinge_embedding_loss huber_loss kl_div l1_loss layer_norm linalg_matrix_sqrth log
    log10 log1p log2 logsumexp margin_ranking_loss mse_loss multi_margin_loss multilabel_margin_loss
    native_layer_norm nll_loss nll_loss2d nuclear_norm pdist poisson_nll_loss pow reciprocal renorm
    rms_norm rsqrt sinh smooth_l1_loss soft_margin_loss softplus tan triplet_margin_loss
    upsample_bicubic2d upsample_bilinear2d upsample_linear1d upsample_nearest1d upsample_nearest2d
    upsample_nearest3d upsample_trilinear3d""".split()  # noqa: SIM905
)
IN_FLOAT32_UNLESS_TOLD = frozenset(
    "cumprod cumsum linalg_matrix_norm linalg_vector_norm log_softmax norm prod softmax sum".split()  # noqa: SIM905
)
IN_THE_WIDEST = frozenset(
    """addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot
    vdot""".split()  # noqa: SIM905
)
ON_CUDNN = frozenset(["gru", "lstm", "rnn_relu", "rnn_tanh"])
"""On a GPU each of these is one op of cuDNN, which runs in 16 bits."""


def is_listed(op: Any) -> bool:
    """PyTorch knows which overloads are, even with no GPU, but not in which list."""
    has_rule = torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "AutocastCUDA")
    return has_rule or op._opname in ON_CUDNN


def is_eligible(x: torch.Tensor) -> bool:
    return x.is_floating_point() and x.dtype != torch.float64


def dtype_for(
    name: str, args: Sequence[Any], tensors: Sequence[torch.Tensor], narrow: torch.dtype
) -> torch.dtype | None:
    """What the inputs of a listed op are cast to. None leaves them as they are."""
    if name in IN_16_BITS or name in ON_CUDNN:
        return narrow
    if name in IN_FLOAT32_UNLESS_TOLD:
        return None if any(isinstance(x, torch.dtype) for x in args) else torch.float32
    if name in IN_THE_WIDEST:
        return torch.float32 if any(x.dtype == torch.float32 for x in tensors) else narrow
    if name in IN_FLOAT32:
        return torch.float32
    if name == "binary_cross_entropy":
        raise RuntimeError(
            "CUDA's autocast refuses binary_cross_entropy, whose gradient can outgrow float16. "
            "Give the logits to binary_cross_entropy_with_logits."
        )
    raise NotImplementedError(f"from_torch does not know this PyTorch's autocast rule for {name}.")
