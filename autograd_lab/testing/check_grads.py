"""`check_grads`: are a function's derivatives what finite differences say they are?

One random direction tests every input at once, so the cost does not grow with their number. Only
after a failure is the direction narrowed down, to name one element that is wrong.
"""

import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from autograd_lab.base.functions import Function
from autograd_lab.base.location import located
from autograd_lab.base.matching import leaf_names
from autograd_lab.base.tree import PyTree, flatten
from autograd_lab.dtypes import FLOAT64, Array, Spec
from autograd_lab.engine import Tensor, TensorLike, as_operand, as_tensor
from autograd_lab.ops.gathering import IndexedSlices
from autograd_lab.transforms.functional import jvp, vjp
from autograd_lab.transforms.grad import tensor_results
from autograd_lab.transforms.op_callback import OpEvent, op_callback

_MODES = ("forward", "reverse")
_ORDINALS = {1: "first", 2: "second", 3: "third"}
_Slopes = tuple[Array, Array]


def check_grads(
    f: Function,
    args: Sequence[PyTree],
    order: int = 2,
    modes: Sequence[str] = _MODES,
    *,
    atol: float | None = None,
    rtol: float | None = None,
) -> None:
    """Raises `AssertionError` unless the derivatives of `f` at `args` match finite differences.

    Every mix of the `modes` is checked, up to `order`. Floats and Python ints in `args` are
    varied, in float64 if `f` allows it, and other arguments stay as they are. The tolerances
    default to what the narrowest float inside `f` permits.
    """
    if not isinstance(args, tuple | list):
        raise located(TypeError, "check_grads takes the arguments as a tuple: (x,), not x.")
    modes = [modes] if isinstance(modes, str) else modes
    modes = [{"fwd": "forward", "rev": "reverse"}.get(mode, mode) for mode in modes]
    if operator.index(order) < 1 or not modes or not set(modes) <= set(_MODES):
        raise located(
            ValueError,
            f"check_grads needs an order from 1 up and modes among {_MODES}, but got {order} and "
            f"{modes}.",
        )
    try:
        _Checker(modes, atol, rtol).start(_problem(f, args, in_float64=True), order)
        return
    except (TypeError, ValueError):
        pass  # Perhaps `f` insists on its own dtypes. If not, the error comes again.
    _Checker(modes, atol, rtol).start(_problem(f, args, in_float64=False), order)


class _Problem(NamedTuple):
    """A function from float Tensors to a list of them, and the point at which to check it."""

    function: Callable[..., list[Tensor]]
    point: list[Tensor]
    names: list[str]
    history: tuple[str, ...] = ()  # The modes that made `function` from the user's.


def _problem(f: Function, args: Sequence[PyTree], in_float64: bool) -> _Problem:
    leaves, structure = flatten(tuple(args))
    varied = [i for i, leaf in enumerate(leaves) if _is_varied(leaf)]
    if not varied:
        raise located(ValueError, "check_grads found no float among the arguments to vary.")

    def function(*values: Tensor) -> list[Tensor]:
        given = dict(zip(varied, values, strict=True))
        result = f(*structure.build(given.get(i, leaf) for i, leaf in enumerate(leaves)))
        floats = [out for out in tensor_results(f, result)[0] if out.spec.dtype.is_float]
        if not floats:
            raise located(ValueError, "check_grads found no float among the function's results.")
        return floats

    point = [
        as_tensor(x, FLOAT64 if in_float64 else "float32" if type(x) is int else None)
        for x in map(leaves.__getitem__, varied)
    ]
    names = leaf_names(structure, "args")
    return _Problem(function, point, [names[i] for i in varied])


def _is_varied(leaf: object) -> bool:
    numeric = isinstance(leaf, TensorLike | np.ndarray | np.generic | float)
    return type(leaf) is int or (numeric and as_operand(leaf).spec.dtype.is_float)


def _joined(tensors: Sequence[Tensor]) -> np.ndarray:
    return np.concatenate([np.ravel(x.numpy()).astype(np.float64) for x in tensors])


def _parted(vector: np.ndarray, like: Sequence[Tensor | Spec]) -> list[Tensor]:
    parts = np.split(vector, np.cumsum([x.size for x in like])[:-1])
    pairs = zip(parts, like, strict=True)
    return [as_tensor(part.reshape(x.shape), x.spec.dtype) for part, x in pairs]


def _coarsest_eps(problem: _Problem) -> float:
    """The precision of the narrowest float that the arguments pass through."""
    reached = {x.serial: x.spec.dtype for x in problem.point}

    def follow(event: OpEvent) -> None:
        if any(getattr(x, "serial", None) in reached for x in event.inputs):
            outputs = [out for out in event.outputs if not isinstance(out, IndexedSlices)]
            reached.update({x.serial: x.spec.dtype for x in outputs if x.spec.dtype.is_float})

    with op_callback(follow):
        results = problem.function(*problem.point)
    dtypes = [*reached.values(), *(out.spec.dtype for out in results)]
    return max(dtype.format.eps for dtype in dtypes if dtype.format is not None)


class _Checker:
    def __init__(self, modes: Sequence[str], atol: float | None, rtol: float | None) -> None:
        self.modes, self.given_atol, self.given_rtol = modes, atol, rtol
        self.random = np.random.default_rng(0)

    def start(self, problem: _Problem, order: int) -> None:
        self.eps = _coarsest_eps(problem)
        self.rtol = self.eps**0.45 if self.given_rtol is None else self.given_rtol
        self.atol = self.eps**0.6 if self.given_atol is None else self.given_atol
        first, again = (_joined(problem.function(*problem.point)) for _ in range(2))
        if not np.isfinite(first).all():
            raise AssertionError("The result holds inf or NaN, so it has no finite differences.")
        if not np.array_equal(first, again):
            raise AssertionError(
                "Two calls with the same arguments gave different results, so finite differences "
                "mean nothing. Draw random numbers, and assign Variables, outside the function."
            )
        if self.eps > 1e-10:  # With loose tolerances, one direction can miss an error by bad luck.
            for _ in range(4):
                self.check(problem, 1)
        self.check(problem, order)

    def check(self, problem: _Problem, order: int) -> None:
        results = problem.function(*problem.point)
        direction, weights = self._random_like(problem.point), self._random_like(results)
        if weights.size == 1:
            weights[:] = 1  # So that a message shows the derivative itself.
        measured = self._slopes(problem, direction)
        for mode in self.modes:
            if self._mismatch(problem, mode, direction, weights, measured):
                raise AssertionError(self._explain(problem, mode, direction, weights))
        if order > 1:
            for mode in self.modes:
                seeds = (direction, problem.point) if mode == "forward" else (weights, results)
                self.check(_derivative(problem, mode, _parted(*seeds)), order - 1)

    def _random_like(self, tensors: Sequence[Tensor]) -> np.ndarray:
        """Uneven numbers of either sign, none so small that its element would go untested."""
        size = sum(x.size for x in tensors)
        vector = self.random.uniform(0.5, 1.5, size) * self.random.choice([-1, 1], size)
        return _joined(_parted(vector, tensors))

    def _slopes(self, problem: _Problem, direction: Array) -> _Slopes:
        """Each result's slope along `direction`, and how far a right answer may be from it.

        A long step meets curvature and kinks, and a short one meets rounding. So the step
        shrinks until that no longer changes the answer, or rounding takes over.
        """
        start, middle = _joined(problem.point), _joined(problem.function(*problem.point))

        def chord(step: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            """Its slope, how much the function bends under it, and the slope's rounding error."""
            ahead, behind = (
                _joined(problem.function(*_parted(start + way * direction, problem.point)))
                for way in (step, -step)
            )
            bend, size = (ahead - middle) + (behind - middle), abs(ahead) + abs(behind)
            return (ahead - behind) / (2 * step), bend, self.eps * size / step

        step, best = self.eps**0.3, None
        with np.errstate(all="ignore"):
            while step > self.eps**0.8:
                (long, long_bend, _), (short, bend, rounding) = chord(step), chord(step / 5**0.5)
                slope = short + (short - long) / 4  # Richardson: their leading errors cancel.
                # Chords across a nearby kink agree, but the bend does not shrink as step**2 there.
                doubt = abs(short - long) + abs(bend - long_bend / 5) * 2 / step + rounding
                doubt = np.nan_to_num(doubt, nan=np.inf, posinf=np.inf)
                if best is None:
                    best, least, unavoidable = slope, doubt, np.nan_to_num(rounding, posinf=0)
                best, least = np.where(doubt < least, slope, best), np.minimum(doubt, least)
                if np.all(least <= self.atol + self.rtol * abs(best) + 2 * unavoidable):
                    break
                step /= 6
        assert best is not None
        # Doubt excuses a small mismatch, never a large one: at a jump the check must fail.
        excused = np.minimum(2 * least, 0.02 * abs(best) + 2 * unavoidable)
        # The default `atol` is for zeros and noise. A tiny slope that was measured well needs none.
        is_sharp = (least < 1e-6 * abs(best)) & (self.given_atol is None)
        return best, np.where(is_sharp, 0, self.atol) + self.rtol * abs(best) + excused

    def _mismatch(
        self, problem: _Problem, mode: str, direction: Array, weights: Array, measured: _Slopes
    ) -> tuple[float, float] | None:
        """What `mode` gives and what finite differences give, if they disagree."""
        (slopes, allowed), (function, point, *_) = measured, problem
        if mode == "forward":
            claimed = _joined(jvp(function, point, _parted(direction, point))[1])
        else:
            results, pullback = vjp(function, *point)
            gradient, used = _joined(pullback(_parted(weights, results))), direction != 0
            with np.errstate(all="ignore"):
                claimed = np.array([gradient[used] @ direction[used]])
                slopes, allowed = [weights @ slopes], [np.linalg.norm(weights * allowed)]
        with np.errstate(all="ignore"):
            wrong = np.flatnonzero(~(abs(claimed - slopes) <= allowed) | np.isinf(slopes))
        return (claimed[wrong[0]], slopes[wrong[0]]) if wrong.size else None

    def _explain(self, problem: _Problem, mode: str, direction: Array, weights: Array) -> str:
        def mismatch(places: np.ndarray) -> tuple[float, float] | None:
            narrowed = np.zeros_like(direction)
            narrowed[places] = direction[places] if places.size > 1 else 1
            return self._mismatch(problem, mode, narrowed, weights, self._slopes(problem, narrowed))

        suspects = np.arange(direction.size)
        while suspects.size > 1:
            guilty = next((half for half in np.array_split(suspects, 2) if mismatch(half)), None)
            if guilty is None:
                break
            suspects = guilty
        found = mismatch(suspects)
        where = f"for {_element_name(problem, suspects[0])}"
        if suspects.size > 1 or found is None:
            where, measured = "along a random direction", self._slopes(problem, direction)
            found = self._mismatch(problem, mode, direction, weights, measured)
        assert found is not None
        order = len(problem.history) + 1
        hint = "Check the backward rule, or move the point away from kinks and jumps."
        if order > 1:
            hint = (
                "Lower orders are right, so look for a kink nearby, or for a backward rule that "
                "leaves the tape through .numpy(), .item() or stop_gradient."
            )
        return (
            f"The {_ORDINALS.get(order, f'{order}th')} derivative {where} is wrong: "
            f"{' over '.join([mode, *reversed(problem.history)])} mode gives {found[0]:.8g}, but "
            f"finite differences give {found[1]:.8g}. {hint}"
        )


def _element_name(problem: _Problem, place: int) -> str:
    for x, name in zip(problem.point, problem.names, strict=True):
        if place < x.size:
            index = ", ".join(str(i) for i in np.unravel_index(place, x.shape))
            return f"{name}[{index}]" if x.ndim else name
        place -= x.size
    raise IndexError(place)


def _derivative(problem: _Problem, mode: str, seeds: list[Tensor]) -> _Problem:
    """The derivative as the next function to check.

    The seeds are varied too: a rule must also be differentiable in the gradient that it receives.
    """
    count = len(problem.point)

    def function(*values: Tensor) -> list[Tensor]:
        if mode == "forward":
            return jvp(problem.function, values[:count], values[count:])[1]
        return list(vjp(problem.function, *values[:count])[1](list(values[count:])))

    name = "the incoming tangent" if mode == "forward" else "the incoming gradient"
    names = problem.names + [name] * len(seeds)
    return _Problem(function, problem.point + seeds, names, (*problem.history, mode))
