"""`GradientTape`: reverse mode as a `with` block."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from autograd_lab.core.convert import as_operand, as_tensor, filled
from autograd_lab.core.levels import CannotStage, state
from autograd_lab.core.location import located
from autograd_lab.core.tensor import Tensor, TensorLike, TracedTensor
from autograd_lab.core.tree import LEAF, flatten
from autograd_lab.core.variable import Variable, describe
from autograd_lab.ops.shapes import moveaxis, spread_to, with_shape
from autograd_lab.transforms.backward import backpropagate
from autograd_lab.transforms.batching import map_rows
from autograd_lab.transforms.explain import explain
from autograd_lab.transforms.log import Log
from autograd_lab.transforms.pending import dense


class GradientTape:
    """Records the ops in a `with` block, so that `gradient` can walk them backward.

    Trainable Variables are watched as they are read, unless `watch_accessed_variables` is false.
    A tape answers once and frees what it recorded, unless it is `persistent`.
    """

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._persistent = persistent
        self._log = Log(watch_accessed_variables)
        self._open = False
        self._used = False

    def __enter__(self) -> Self:
        if self._open:
            raise located(
                RuntimeError, "This tape is already recording. To nest, make a second tape."
            )
        self._refuse_if_used()
        self._log.__enter__()
        self._open = True
        return self

    def __exit__(self, *exception: object) -> None:
        self._log.__exit__()
        self._open = False

    def watch(self, tensor: Any) -> None:
        """Follows a Tensor or Variable, or a nested structure of them, from now on."""
        for leaf in self._leaves(tensor, "watch")[0]:
            self._log.watch(leaf)

    def watched_variables(self) -> tuple[Variable, ...]:
        """The Variables that this tape watches, in the order in which it met them."""
        return tuple(self._log.variables.values())

    @contextlib.contextmanager
    def stop_recording(self) -> Iterator[None]:
        """A context manager inside which this tape, and no other, looks away."""
        if not self._open:
            raise located(RuntimeError, "stop_recording works only inside the tape's `with` block.")
        inside = itertools.takewhile(lambda x: x is not self._log.level, state.level.chain())
        if staging := [level.name for level in inside if level.builds_graph]:
            raise located(
                CannotStage,
                f"A tape sees all of a {staging[0]} as one op, so it cannot stop recording for a "
                "part of it. Use stop_gradient there.",
            )
        was_paused, self._log.paused = self._log.paused, True
        try:
            yield
        finally:
            self._log.paused = was_paused

    def reset(self) -> None:
        """Forgets everything that was recorded and watched."""
        old, self._log = self._log, Log(self._log.watch_variables)
        self._log.level, self._log.paused, self._used = old.level, old.paused, False
        if self._open and old.level is not None:
            old.level.unlisten(old)
            old.level.listen(self._log)

    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected_gradients: str = "none",
    ) -> Any:
        """The gradient of `target` for each of `sources`, nested as the sources are.

        A target with several elements, or several targets, count as their sum, weighted by
        `output_gradients` if given. A source that does not affect the target gets None, or zeros
        with `unconnected_gradients="zero"`.
        """
        targets, target_structure = self._leaves(target, "The target")
        leaves, structure = self._leaves(sources, "A source")
        given: list[Any] = [None] * len(targets)
        if output_gradients is not None:
            if target_structure is LEAF and _is_one_wrapped(output_gradients, targets[0]):
                (output_gradients,) = output_gradients
            given = target_structure.leaves_of(output_gradients, "`output_gradients`")
        pairs = [pair for pair in zip(targets, given, strict=True) if pair[0]._spec.dtype.is_float]
        seeds = [seed_for(value, seed, "`output_gradients`") for value, seed in pairs]
        with self._answering(unconnected_gradients):
            found = self._backpropagate([t for t, _ in pairs], seeds, leaves, self._persistent)
        if unconnected_gradients == "zero":
            found = [
                dense(g, x._spec) if g is None else g for g, x in zip(found, leaves, strict=True)
            ]
        return structure.build(found)

    def jacobian(self, target: Any, sources: Any, unconnected_gradients: str = "none") -> Any:
        """For each source, the derivative of every element: shape `target.shape + source.shape`."""
        target = self._single(target, "The target of jacobian")
        leaves, structure = self._leaves(sources, "A source")
        basis = np.eye(target.size, dtype=bool).reshape(target.size, *target.shape)
        rows = self._rows(target, basis, leaves, unconnected_gradients)
        return structure.build(
            g if g is None else with_shape(g, target.shape + x.shape)
            for g, x in zip(rows, leaves, strict=True)
        )

    def batch_jacobian(self, target: Any, source: Any, unconnected_gradients: str = "none") -> Any:
        """The Jacobian of each `target[i]` for its `source[i]`. Examples must not interact."""
        target = self._single(target, "The target of batch_jacobian")
        source = self._single(source, "The source of batch_jacobian")
        if not target.ndim or target.shape[:1] != source.shape[:1]:
            raise located(
                ValueError,
                "batch_jacobian needs the same examples along axis 0 of both, but the target has "
                f"shape {target.shape} and the source {source.shape}.",
            )
        size = int(np.prod(target.shape[1:]))
        one_example = np.eye(size, dtype=bool).reshape(size, 1, *target.shape[1:])
        (rows,) = self._rows(target, one_example, [source], unconnected_gradients)
        if rows is None:
            return None
        return with_shape(moveaxis(rows, 0, 1), target.shape + source.shape[1:])

    def explain(self, target: Any, source: Any) -> str:
        """A sentence that says why the gradient of `target` for `source` is None, and the fix."""
        return explain(
            self._log, self._single(target, "The target"), self._single(source, "The source")
        )

    def _backpropagate(
        self,
        targets: Sequence[TensorLike],
        seeds: Sequence[Tensor],
        sources: Sequence[TensorLike],
        keep: bool,
        scale: Tensor | None = None,
    ) -> list[Any]:
        """One backward pass. Every answer comes through here, so a subclass can scale it."""
        return backpropagate(self._log, targets, seeds, sources, keep=keep, scale=scale)

    def _rows(
        self, target: TensorLike, basis: np.ndarray, sources: list[Any], unconnected: str
    ) -> list[Any]:
        """A backward pass for each row of `basis`, all at once."""

        def one_row(seed: Tensor) -> list[Any]:
            found = [None] * len(sources)
            if target._spec.dtype.is_float:
                found = self._backpropagate(
                    [target], [spread_to(seed, target.shape)], sources, True
                )
            return [
                None if g is None and unconnected == "none" else dense(g, x._spec)
                for g, x in zip(found, sources, strict=True)
            ]

        with self._answering(unconnected):
            return map_rows(one_row, as_tensor(basis, target._spec.dtype.strong))

    @contextlib.contextmanager
    def _answering(self, unconnected: str) -> Iterator[None]:
        if unconnected not in ("none", "zero"):
            raise located(
                ValueError,
                f'`unconnected_gradients` must be "none" or "zero", but got: {unconnected!r}',
            )
        self._refuse_if_used()
        if self._log.level is None:
            raise located(
                RuntimeError,
                "This tape has recorded nothing. Compute the target inside `with tape:` first.",
            )
        if not self._log.level.running:
            raise located(
                RuntimeError,
                f"This tape recorded inside a {self._log.level.name} that has ended. Ask for the "
                "gradient in there and return it, or open the tape around the call.",
            )
        if self._persistent:  # If it is still open it records this pass too, for higher orders.
            yield
            return
        self._used = True
        self._log.__exit__()
        try:
            yield
        finally:
            self._log.release()

    def _refuse_if_used(self) -> None:
        if self._used:
            raise located(
                RuntimeError,
                "This tape is used up: it freed its values while it computed its first answer. "
                "Pass all the sources at once, or make it with GradientTape(persistent=True).",
            )

    def _single(self, value: Any, role: str) -> TensorLike:
        leaves, structure = self._leaves(value, role)
        if structure is not LEAF:
            raise located(
                TypeError, f"{role} must be one Tensor, but got a structure: {structure}."
            )
        return leaves[0]

    def _leaves(self, tree: Any, role: str) -> tuple[list[Any], Any]:
        leaves, structure = flatten(tree)
        role = "What a tape watches" if role == "watch" else role
        for leaf in [None] if tree is None else leaves:
            if not isinstance(leaf, TensorLike):
                raise located(
                    TypeError,
                    f"{role} must be a Tensor or a Variable, but got {type(leaf).__name__}. A tape "
                    "cannot follow plain numbers or NumPy arrays: start from al.constant(...) or "
                    "al.Variable(...), and compute with those.",
                )
            home = self._log.level or state.level
            if isinstance(leaf, TracedTensor) and leaf.level not in home.chain():
                raise located(
                    RuntimeError,
                    f"{role} belongs to a {leaf.level.name} that this tape is outside of, so the "
                    "tape has not seen it. Open the tape inside the transformed function.",
                )
        return leaves, structure


def _is_one_wrapped(given: Any, target: TensorLike) -> bool:
    """TensorFlow takes `output_gradients=[g]` for a single target."""
    is_single = isinstance(given, list | tuple) and len(given) == 1
    return is_single and np.shape(given[0]) == target.shape


def seed_for(target: TensorLike, given: Any, what: str) -> Tensor:
    """The gradient with which a pass starts at `target`: `given`, checked, or ones."""
    spec = target._spec.dtype.strong.spec(target.shape)
    if given is None:
        return filled(spec, 1)
    seed = as_operand(given)
    if seed.shape != spec.shape:
        raise located(
            ValueError,
            f"{what} has shape {seed.shape}, but it is for {describe(target)} of shape "
            f"{spec.shape}. The two must be equal.",
        )
    if not seed._spec.dtype.weak and seed._spec.dtype is not spec.dtype:
        raise located(
            TypeError,
            f"{what} has dtype {seed._spec.dtype}, but it is for {describe(target)} of dtype "
            f"{spec.dtype}. Cast it with .astype('{spec.dtype}').",
        )
    return as_tensor(seed, spec.dtype)
