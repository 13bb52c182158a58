"""Products, norms, attention and recurrent layers."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from autograd_lab import numpy as anp
from autograd_lab.dtypes import Spec
from autograd_lab.engine import Tensor
from autograd_lab.importers.pytorch.rules.table import REWRITES, fused, rewrite, rule
from autograd_lab.ops.arithmetic import where
from autograd_lab.ops.matmul import product, wide_product
from autograd_lab.ops.normalization import normalize
from autograd_lab.ops.shapes import with_shape

aten = torch.ops.aten


def same_dtype(*operands: Tensor | None) -> None:
    """Our engine would promote them, and then a run would work here that fails in PyTorch."""
    if len(dtypes := dict.fromkeys([str(x.spec.dtype) for x in operands if x is not None])) > 1:
        raise RuntimeError(
            f"A product in PyTorch needs operands of one dtype, but got {' and '.join(dtypes)}. "
            "Cast one, or use autocast."
        )


@rule("matmul", "mm", "bmm", "mv", "dot", "vdot")
def _matmul(out: Spec, x: Tensor, y: Tensor) -> Tensor:
    same_dtype(x, y)
    return product(x, y)


@rule("linear")
def _linear(out: Spec, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    same_dtype(x, weight, bias)
    y = product(x, weight.T)
    return y if bias is None else y + bias


@rule("addmm", "baddbmm", "addmv")
def _addmm(out: Spec, z: Tensor, x: Tensor, y: Tensor, beta: Any = 1, alpha: Any = 1) -> Tensor:
    same_dtype(z, x, y)
    # cuBLAS scales before it rounds, and attention counts on that to stay in range.
    total = product(x, y) if alpha == 1 else wide_product(x, y) * alpha
    return total if beta == 0 else total + (z if beta == 1 else z * beta)


def _scaled_and_shifted(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


@rule("layer_norm")
def _layer_norm(
    out: Spec, x: Tensor, shape: Sequence[int], weight: Any, bias: Any, epsilon: float, *_: Any
) -> Tensor:
    if weight is not None and x.spec.dtype is not weight.spec.dtype:
        raise RuntimeError(
            f"On a GPU, layer_norm needs its input and its weight in one dtype, but got "
            f"{x.dtype} and {weight.dtype}. Cast one, or use autocast."
        )
    axes = tuple(range(-len(shape), 0))
    return fused(lambda x, *affine: _scaled_and_shifted(normalize(x, axes, epsilon), *affine))(
        x, weight, bias
    )


@rule("group_norm")
@fused
def _group_norm(
    out: Spec, x: Tensor, groups: int, weight: Any, bias: Any, epsilon: float, *_: Any
) -> Tensor:
    grouped = with_shape(x, (len(x), groups, math.prod(x.shape[1:]) // groups))
    column = (x.shape[1], *[1] * (x.ndim - 2))
    affine = [None if y is None else with_shape(y, column) for y in (weight, bias)]
    return _scaled_and_shifted(with_shape(normalize(grouped, -1, epsilon), x.shape), *affine)


@rewrite("scaled_dot_product_attention")
def _attention(
    q: Any, k: Any, v: Any, mask: Any, dropout: float, is_causal: bool, **options: Any
) -> torch.Tensor:
    """A GPU's fused kernels keep the scores in float32, and so does PyTorch's plain form."""
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.zeros(mask.shape, dtype=q.dtype).masked_fill(~mask, -math.inf)
    plain = aten._scaled_dot_product_attention_math(q, k, v, mask, dropout, is_causal, **options)[0]
    # They also lay the result out as `q`, and code counts on that when it calls `view`.
    return plain if dropout or plain.shape != q.shape else torch.empty_like(q).copy_(plain)


def _recurrent(op: Any) -> None:
    """In steps. oneDNN must be off, or else the whole layer would be one opaque op."""
    names = [argument.name for argument in op._schema.arguments]

    def in_steps(*args: Any) -> Any:
        before = torch._C._get_mkldnn_enabled()
        torch._C._set_mkldnn_enabled(False)
        try:
            if args[names.index("dropout")] and args[names.index("train")]:
                return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args)
            return op.decompose(*args)  # This definition has fewer ops, but forgets dropout.
        finally:
            torch._C._set_mkldnn_enabled(before)

    REWRITES[f"{op._opname}.{op._overloadname}"] = in_steps


for _packet in aten.lstm, aten.gru, aten.rnn_tanh, aten.rnn_relu:
    _recurrent(_packet.input)
    _recurrent(_packet.data)


@rewrite("_pack_padded_sequence")
def _pack(x: torch.Tensor, lengths: torch.Tensor, batch_first: bool) -> tuple[torch.Tensor, ...]:
    x = x.transpose(0, 1) if batch_first else x
    is_live = torch.arange(int(lengths.max()))[:, None] < lengths
    return x[: len(is_live)][is_live], is_live.sum(1)


@rewrite("_grouped_mm")
def _grouped_product(x: Any, experts: Any, ends: Any, bias: Any, dtype: Any) -> Any:
    """In a mixture of experts, each matrix takes its own stretch of the rows."""
    if (x.ndim, experts.ndim) != (2, 3) or bias is not None:
        return NotImplemented
    *parts, rest = x.tensor_split([int(end) for end in ends])
    products = [torch.mm(*pair) for pair in zip(parts, experts, strict=True)]
    return torch.cat([*products, rest.new_zeros(len(rest), experts.shape[2])])


rewrite("addbmm")(lambda z, x, y, beta=1, alpha=1: beta * z + alpha * torch.bmm(x, y).sum(0))


@rewrite("bilinear")
def _bilinear(x: Any, y: Any, weight: Any, bias: Any) -> torch.Tensor:
    return torch.einsum("...i,oij,...j->...o", x, weight, y) + (0 if bias is None else bias)


@rewrite("cdist")
def _cdist(x: torch.Tensor, y: torch.Tensor, p: float, mode: object) -> torch.Tensor:
    return torch.linalg.vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), p, -1)


@rewrite("pdist")
def _pdist(x: torch.Tensor, p: float) -> torch.Tensor:
    first, second = torch.triu_indices(len(x), len(x), 1)
    return torch.linalg.vector_norm(x[first] - x[second], p, -1)


@rewrite("ctc_loss")
def _ctc_loss(
    log_p: Any, labels: Any, times: Any, lengths: Any, blank: int, reduction: int, zero_inf: bool
) -> torch.Tensor:
    """Sums over all the ways to align the labels with the frames, one frame at a time."""
    if log_p.ndim == 2:
        args = log_p[:, None], labels.reshape(1, -1), times, lengths, blank, reduction, zero_inf
        return _ctc_loss(*args).squeeze()
    times, lengths = (torch.as_tensor(x).reshape(-1).long() for x in (times, lengths))
    is_label = torch.arange(int(lengths.max())) < lengths[:, None]
    labels = labels[:, : is_label.shape[1]][is_label] if labels.ndim == 2 else labels
    # A path walks through the labels with a blank around each.
    states = torch.full((len(lengths), 2 * is_label.shape[1] + 1), blank)
    states[:, 1::2][is_label] = labels.long()
    cannot_skip = states == torch.nn.functional.pad(states, (2, 0), value=blank)[:, :-2]
    emitted = log_p.gather(2, states.expand(len(log_p), -1, -1))
    paths = torch.full(states.shape, -math.inf, dtype=log_p.dtype)
    paths[:, 0] = 0
    for time, frame in enumerate(emitted):
        earlier = torch.nn.functional.pad(paths, (2, 0), value=-math.inf)
        ways = [paths, earlier[:, 1:-1], earlier[:, :-2].masked_fill(cannot_skip, -math.inf)]
        paths = torch.where(time < times[:, None], torch.stack(ways).logsumexp(0) + frame, paths)
    distance = 2 * lengths[:, None] - torch.arange(states.shape[1])
    losses = -paths.masked_fill((distance < 0) | (distance > 1), -math.inf).logsumexp(1)
    # PyTorch's gradient has one more term, which a `log_softmax` before it cancels.
    total = (log_p.exp().sum(2) * (torch.arange(len(log_p))[:, None] < times)).sum(0)
    losses = losses + (total - total.detach())
    losses = losses.masked_fill(losses.isinf(), 0) if zero_inf else losses
    return [losses, (losses / lengths.clamp(min=1)).mean(), losses.sum()][reduction]


@rule("binary_cross_entropy")
@fused
def _binary_cross_entropy(out: Spec, p: Tensor, y: Tensor, weight: Any, reduction: int) -> Tensor:
    def log(p: Tensor) -> Tensor:  # PyTorch's stops at -100.
        return where(p == 0, -100, anp.maximum(anp.log(where(p == 0, 1, p)), -100))

    losses = _scaled_and_shifted(-(y * log(p) + (1 - y) * log(1 - p)), weight, None)
    return anp.mean(losses) if reduction == 1 else anp.sum(losses) if reduction else losses


@rule("linalg_solve_triangular")
def _solve_triangular(
    out: Spec, a: Tensor, b: Tensor, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    a = anp.triu(a, int(unitriangular)) if upper else anp.tril(a, -int(unitriangular))
    a = a + anp.eye(a.shape[-1], dtype=a.dtype) if unitriangular else a
    return anp.linalg.solve(a, b) if left else anp.linalg.solve(a.mT, b.mT).mT


rule("linalg_inv")(lambda out, x: anp.linalg.inv(x))
rule("linalg_det")(lambda out, x: anp.linalg.det(x))
rule("linalg_slogdet")(lambda out, x: anp.linalg.slogdet(x))
rule("linalg_svdvals")(lambda out, x, driver=None: anp.linalg.svdvals(x))


@rule("linalg_cholesky")
def _cholesky(out: Spec, x: Tensor, upper: bool = False) -> Tensor:
    return anp.linalg.cholesky((x + x.mT) / 2, upper=upper)  # So is PyTorch's gradient symmetric.


@rule("linalg_solve")
def _solve(out: Spec, a: Tensor, b: Tensor, left: bool = True) -> Tensor:
    if out.shape == a.shape[:-1] and b.ndim < a.ndim:  # A stack of vectors.
        return anp.linalg.solve(a, b[..., None])[..., 0]
    return anp.linalg.solve(a, b) if left else anp.linalg.solve(a.mT, b.mT).mT
