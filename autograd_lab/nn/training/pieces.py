"""A loss on a piece of a batch, such as a replica's shard, that adds up to the whole batch's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple

from autograd_lab.base.settings import using
from autograd_lab.base.tree import PyTree, flatten, map_leaves
from autograd_lab.distribute.replica import current_replica
from autograd_lab.engine import REPLICA, STRATEGY, Operand, Tensor, as_tensor, widen, with_dtype
from autograd_lab.engine.tensor import filled
from autograd_lab.nn.activations import activate, logits_of
from autograd_lab.nn.building import infer_shapes, placeholder
from autograd_lab.nn.context import SHARD, SHARE, Shard
from autograd_lab.nn.training.averaging import Averaging, Divisor
from autograd_lab.ops.activations import softmax
from autograd_lab.ops.arithmetic import stop_gradient
from autograd_lab.ops.elementary import sigmoid
from autograd_lab.ops.shapes import concatenate
from autograd_lab.optimizers.accumulation import BATCH

Data = tuple[PyTree, Tensor, PyTree]
"""The targets, the predictions and the sample weights."""
LossFunction = Callable[[PyTree, Tensor, PyTree], Tensor]
Kind = Literal["mean", "weighted mean", "sum", "other"]


class Term(NamedTuple):
    """One output's loss, and for each mean in it, how many values of the whole batch count."""

    value: Tensor
    counts: tuple[Operand, ...] = ()  # A sum has none.


def term_of(loss: LossFunction, data: Data, counted: bool) -> Term:
    """A `value` whose mean over the replicas, by their shares, is the loss of the whole batch.

    Its `counts` are worked out only if it is to be `counted`.
    """
    shard, rows = SHARD.value, len(data[1]) if data[1].ndim else 1
    # Every replica must come to the same answer, whatever the size of its own shard.
    kind = _kind_of(loss, data, rows if shard is None else shard.total)
    if shard is not None and kind not in ("mean", None) and rows == max(shard.size, 1):
        # No weights for the shards could be right for every such loss. So each replica gets all
        # the predictions, and the gradient finds its way back to the one that made them.
        whole = _gathered(data, shard)
        with as_only_replica():
            return _term_of_kind(kind, loss, whole, counted)
    term = _term_of_kind(kind, loss, data, counted)
    if shard is None:
        return term
    return Term(term.value, tuple(count / rows * shard.total for count in term.counts))


def as_only_replica() -> using:
    return using({REPLICA: None, STRATEGY: None, SHARE: 1.0, SHARD: None})


def _term_of_kind(kind: Kind | None, loss: LossFunction, data: Data, counted: bool) -> Term:
    if not counted:
        return Term(loss(*data))
    value, averaging = with_averaging(loss, data)
    if kind == "sum":
        return Term(value)
    if kind == "other" or (kind is None and not averaging.is_linear):
        return Term(value, (len(data[1]) if data[1].ndim else 1,))
    return Term(
        value, tuple(each.value() for each in (averaging.divisor(value), *averaging.other_terms))
    )


def for_accumulation(
    terms: list[Term], penalties: list[Tensor], has_activity: bool, period: int
) -> list[Tensor]:
    """Tells the optimizer how much this batch weighs, and returns the scalars to add up.

    A penalty on weights is the same for all batches, but one that `has_activity` is a mean of rows.
    """
    batch = BATCH.value
    assert batch is not None
    batch.is_summed = not all(term.counts for term in terms)
    counts = [count for term in terms for count in term.counts]
    batch.counts = (*[1] * batch.is_summed, *counts, *[batch.rows] * has_activity)
    if not batch.is_summed:
        return [term.value for term in terms] + penalties

    def once_in_all(mean: Tensor) -> Tensor:
        """The same value. Its gradient is added `period` times, where a large batch has it once."""
        return stop_gradient(mean) + (mean - stop_gradient(mean)) / period

    values = [once_in_all(term.value) if term.counts else term.value for term in terms]
    return values + list(map(once_in_all, penalties))


def with_averaging(loss: LossFunction, data: Data) -> tuple[Tensor, Averaging]:
    targets, output, weights = data
    logits = [logits_of(output, activation) for activation in (softmax, sigmoid)]
    with Averaging([output, *logits], (targets, weights)) as averaging:
        return loss(*data), averaging


def _kind_of(loss: LossFunction, data: Data, rows: int) -> Kind | None:
    """Runs the loss on shapes alone. None if it cannot do without values, or without this size.

    `sum(errors) / 32` may be a sum or a mean. On more rows, only a mean divides by more.
    """

    def divisors_on(rows: int) -> tuple[list[Divisor], Averaging]:
        def resized(x: Operand) -> Tensor:
            x = as_tensor(x)
            return placeholder(x.spec.row.stacked(rows)) if x.ndim else x

        value, averaging = infer_shapes(with_averaging, loss, map_leaves(resized, data))
        return [averaging.divisor(value), *averaging.other_terms], averaging

    try:
        with as_only_replica():
            (divisors, averaging), (later, _) = divisors_on(2 * rows), divisors_on(4 * rows)
    except Exception:
        return None
    if not averaging.is_linear:
        return "other"
    if not all(each.number for each in divisors):  # On shapes alone, `errors[mask]` is empty.
        return "weighted mean"
    sums = [not a.counts and a.number == b.number for a, b in zip(divisors, later, strict=False)]
    if averaging.is_plain_mean and not any(sums):
        return "mean"
    return "sum" if all(sums) else "other" if any(sums) else "weighted mean"


def _gathered(data: Data, shard: Shard) -> Data:
    """All the replicas' rows, in order. Each puts its own among zeros, and those are summed."""
    targets, output, weights = data
    activation = None
    for each in softmax, sigmoid:  # A cross-entropy must still find the logits.
        if (logits := logits_of(output, each)) is not None:
            activation, output = each, logits
            break

    def among_zeros(x: Tensor) -> Tensor:
        sizes = shard.start, shard.total - shard.start - shard.size
        before, after = (filled(x.spec.row.stacked(size), 0) for size in sizes)
        return concatenate([before, x[: shard.size], after], 0)

    parts, structure = flatten(
        map_leaves(lambda x: widen(as_tensor(x)), (targets, output, weights))
    )
    sums = current_replica().all_reduce("sum", list(map(among_zeros, parts)))
    targets, output, weights = structure.build(
        with_dtype(total, part.spec.dtype) for total, part in zip(sums, parts, strict=True)
    )
    return targets, output if activation is None else activate(activation, output), weights
