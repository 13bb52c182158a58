"""Notebook 14: replicas that must all take the same step, or all skip it."""

import itertools
import math
from typing import Any

import numpy as np

import autograd_lab as al
from autograd_lab import distribute
from autograd_lab.base.functions import Function
from autograd_lab.course.exercise import Exercise, Mistake, Unanswered, close, filled
from autograd_lab.course.printing import show_error
from autograd_lab.dtypes import Array

__all__ = ["exercise", "show_error"]

_SCALE = 8.0


def _run(
    step: Function, gradients: Any, rows: list[int], scale: float = _SCALE
) -> tuple[Array, Array]:
    """Every replica's weights and scale after one step from weights of [1, 1]."""
    strategy = distribute.MirroredStrategy(len(rows))
    scaled = distribute.PerReplica([al.constant(g, "float32") * scale for g in gradients])
    arguments = al.constant([1.0, 1.0]), scale, scaled, distribute.PerReplica(rows)
    results: dict[int, object] = {}

    def keep(replica_id: int, *given: object) -> None:
        results[replica_id] = step(*given)

    try:
        strategy.run(keep, (distribute.PerReplica(range(len(rows))), *arguments))
    except distribute.ReplicaError:
        raise Mistake(
            "One replica skipped an `all_reduce` at which the others wait. On a cluster the job "
            "would hang. Every replica must make the same calls, overflow or not."
        ) from None
    pairs = [filled(results[replica_id]) for replica_id in range(len(rows))]
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise Mistake("Return the new weights and the new scale: `w, scale`.")
    return np.array([np.asarray(w) for w, _ in pairs]), np.array([float(s) for _, s in pairs])


def _as_given(w: al.Tensor, scale: float, scaled_gradient: al.Tensor, rows: int) -> Any:
    replica, gradient = distribute.get_replica_context(), scaled_gradient / scale
    assert replica is not None
    combined = replica.all_reduce("mean", gradient)
    return (w - 0.1 * combined, scale) if al.numpy.isfinite(gradient).all() else (w, scale / 2)


def _judge(step: Function) -> str:
    weights, scales = _run(step, [[1, 2], [3, 6]], [4, 4])
    if not (weights == weights[0]).all():
        raise Mistake("With no overflow at all, the weights drift apart. Use `all_reduce`.")
    if not close(weights[0], [0.8, 0.6]) or (scales != _SCALE).any():
        raise Mistake(
            "With equal shards and gradients [1, 2] and [3, 6], the weights [1, 1] should go down "
            f"by 0.1 × their mean, to [0.8, 0.6], at the same scale. You get "
            f"{weights[0].round(3)}, and the scale goes from {_SCALE:g} to {scales[0]:g}."
        )
    trials: list[tuple[list[list[float]], list[int]]] = [([[1, 0], [1, 0], [9, 0]], [3, 4, 1])]
    trials += [([[1, 2], [1, 2], [1, bad]], [4, 4, 4]) for bad in (math.inf, math.nan)]
    trials += [([[-math.inf, 2], [1, 2]], [1, 5]), ([[1, math.inf], [1, -math.inf]], [2, 2])]
    (weights, _), *overflows = results = [_run(step, *trial) for trial in trials]
    given = [_run(_as_given, *trial) for trial in trials]
    pairs = zip(itertools.chain(*results), itertools.chain(*given), strict=True)
    is_untouched = all(np.array_equal(x, y, equal_nan=True) for x, y in pairs)
    counts_rows = close(weights, [[0.8, 1]] * 3)
    if all(not np.isfinite(weights).all(axis=1).any() for weights, _ in overflows[:2]):
        raise Mistake("No replica skips a step in which one element of one gradient is inf or NaN.")
    if np.isfinite(overflows[0][0]).all() and not np.isfinite(overflows[1][0]).all():
        raise Mistake("A step with an inf is skipped, but a NaN gets into the weights.")
    for overflow in overflows:
        _judge_overflow(*overflow, is_untouched)
    if close(weights[0], [1 - 1.1 / 3, 1]):
        raise Mistake(
            "Overflow is handled. But with shards of 3, 4 and 1 rows, the lone row counts as much "
            "as a whole shard. A mean of means is not the mean: weight each gradient by `rows`."
        )
    if not counts_rows:
        raise Mistake(
            "With gradients 1, 1 and 9 from shards of 3, 4 and 1 rows, the batch's gradient is "
            f"(3 + 4 + 9) / 8 = 2, but yours is {(1 - weights[0, 0]) / 0.1:.3g}."
        )
    gradients, rows = np.random.default_rng(0).normal(size=(4, 2)), [7, 2, 5, 1]
    weights, scales = _run(step, gradients.tolist(), rows, scale=1024.0)
    right = 1 - 0.1 * np.average(gradients, 0, rows)
    if not close(weights, [right] * 4) or (scales != 1024).any():
        raise Mistake(
            f"With four shards of {rows} rows, at a scale of 1024, the weights should become "
            f"{right.round(3)} and the scale stay. You get {weights[0].round(3)} and {scales[0]:g}."
        )
    return (
        "Every decision now rests on values that came out of an `all_reduce`, so the replicas "
        "cannot disagree, and they take the step that one machine would."
    )


def _judge_overflow(weights: np.ndarray, scales: np.ndarray, is_untouched: bool) -> None:
    if not np.isfinite(weights).all():
        message = (
            "When one replica overflows, its inf or NaN travels through `all_reduce` into the "
            "others' weights. Their own gradients were finite, so they saw no reason to skip."
        )
        raise Unanswered(message) if is_untouched else Mistake(message)
    if not (weights == weights[0]).all():
        raise Mistake(
            "Only one replica skips the step, so its weights now differ from the others'."
        )
    if not (scales == scales[0]).all():
        raise Mistake(
            f"The weights agree, but the scales are {scales.tolist()}. There is one scale for all, "
            "so all must halve it."
        )
    if not close(weights[0], [1, 1]):
        raise Mistake(
            "The replicas agree, but they step without the shard that overflowed, and so ignore "
            "the very examples that they get most wrong. Skip the whole step."
        )
    if scales[0] != _SCALE / 2:
        raise Mistake(
            f"They all skip, but the scale goes from {_SCALE:g} to {scales[0]:g}. Halve it."
        )


exercise = Exercise(
    _judge,
    hints=[
        "inf plus anything is inf or NaN. So the result of `all_reduce` already tells every "
        "replica whether any of them overflowed.",
        "The batch's gradient is the sum of `rows * gradient`, divided by the sum of `rows`. Both "
        'sums are an `all_reduce("sum", ...)`.',
    ],
    solution="""
        def step(w, scale, scaled_gradient, rows):
            replica = distribute.get_replica_context()
            gradient = scaled_gradient / scale
            total = replica.all_reduce("sum", rows * gradient)
            combined = total / replica.all_reduce("sum", rows)
            if not anp.isfinite(combined).all():
                return w, scale / 2
            return w - 0.1 * combined, scale
    """,
)
