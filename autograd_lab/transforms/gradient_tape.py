"""`GradientTape`: the engine's tape as users meet it, with checks on what they pass."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Self

from autograd_lab.base.location import located
from autograd_lab.base.tree import LEAF, PyTree, Structure, flatten
from autograd_lab.engine import (
    LEVEL,
    CannotStage,
    Gradient,
    Tape,
    Tensor,
    TensorLike,
    TracedTensor,
    Variable,
    backpropagate,
    filled,
)
from autograd_lab.ops.gathering import dense
from autograd_lab.program.stage import StageLevel
from autograd_lab.transforms.explain import explain
from autograd_lab.transforms.jacobians import batch_jacobian, jacobians, require_same_examples
from autograd_lab.transforms.seeds import output_seeds


class GradientTape:
    """Records the ops in a `with` block, so that `gradient` can walk them backward.

    Trainable Variables are watched as they are read, unless `watch_accessed_variables` is false.
    A tape answers once and frees what it recorded, unless it is `persistent`.
    """

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._tape = Tape(watch_variables=watch_accessed_variables)
        self._persistent, self._open, self._used = persistent, False, False

    def __enter__(self) -> Self:
        if self._open:
            raise located(
                RuntimeError, "This tape is already recording. To nest, make a second tape."
            )
        self._refuse_if_used()
        self._tape.__enter__()
        self._open = True
        return self

    def __exit__(self, *exception: object) -> None:
        self._tape.__exit__()
        self._open = False

    def watch(self, tensor: PyTree) -> None:
        """Follows a Tensor or Variable, or a nested structure of them, from now on."""
        for leaf in self._leaves(tensor, "What a tape watches")[0]:
            self._tape.watch(leaf)

    def gradient(
        self,
        target: PyTree,
        sources: PyTree,
        output_gradients: PyTree = None,
        unconnected_gradients: str = "none",
    ) -> PyTree:
        """The gradient of `target` for each of `sources`, nested as the sources are.

        A target with several elements, or several targets, count as their sum, weighted by
        `output_gradients` if given. A source that does not affect the target gets None, or zeros
        with `unconnected_gradients="zero"`.
        """
        targets, target_structure = self._leaves(target, "The target")
        leaves, structure = self._leaves(sources, "A source")
        given: list[Tensor | None] = [None] * len(targets)
        if output_gradients is not None:
            given = output_seeds(targets, target_structure, output_gradients)
        pairs = [(x, g) for x, g in zip(targets, given, strict=True) if x.spec.dtype.is_float]
        seeds = [
            filled(x.spec.dtype.strong.spec(x.spec.shape), 1) if g is None else g for x, g in pairs
        ]
        with self._answering(unconnected_gradients):
            found = self._backpropagate([x for x, _ in pairs], seeds, leaves, self._persistent)
        if unconnected_gradients == "zero":
            found = [
                dense(g, x.spec) if g is None else g for g, x in zip(found, leaves, strict=True)
            ]
        return structure.build(found)

    def jacobian(
        self, target: TensorLike, sources: PyTree, unconnected_gradients: str = "none"
    ) -> PyTree:
        """For each source, the derivative of every element: shape `target.shape + source.shape`."""
        target = self._single(target, "The target of jacobian")
        leaves, structure = self._leaves(sources, "A source")
        with self._answering(unconnected_gradients) as zeros:
            return structure.build(jacobians(self._backpropagate, target, leaves, zeros))

    def batch_jacobian(
        self, target: TensorLike, source: TensorLike, unconnected_gradients: str = "none"
    ) -> Tensor | None:
        """The Jacobian of each `target[i]` for its `source[i]`. Examples must not interact."""
        target = self._single(target, "The target of batch_jacobian")
        source = self._single(source, "The source of batch_jacobian")
        require_same_examples(target, source)
        with self._answering(unconnected_gradients) as zeros:
            return batch_jacobian(self._backpropagate, target, source, zeros)

    def explain(self, target: TensorLike, source: TensorLike) -> str:
        """A sentence that says why the gradient of `target` for `source` is None, and the fix."""
        target, source = self._single(target, "The target"), self._single(source, "The source")
        return explain(self._tape, target, source)

    def watched_variables(self) -> tuple[Variable, ...]:
        """The Variables that this tape watches, in the order in which it met them."""
        return tuple(self._tape.variables.values())

    @contextlib.contextmanager
    def stop_recording(self) -> Iterator[None]:
        """A context manager inside which this tape, and no other, looks away."""
        if not self._open:
            raise located(RuntimeError, "stop_recording works only inside the tape's `with` block.")
        inside = itertools.takewhile(lambda x: x is not self._tape.level, LEVEL.value.chain())
        if staging := [level.name for level in inside if isinstance(level, StageLevel)]:
            raise located(
                CannotStage,
                f"A tape sees all of a {staging[0]} as one op, so it cannot stop recording for a "
                "part of it. Use stop_gradient there.",
            )
        was_paused, self._tape.paused = self._tape.paused, True
        try:
            yield
        finally:
            self._tape.paused = was_paused

    def reset(self) -> None:
        """Forgets everything that was recorded and watched."""
        old, self._tape = self._tape, Tape(watch_variables=self._tape.watch_variables)
        self._tape.level, self._tape.paused, self._used = old.level, old.paused, False
        if self._open and old.level is not None:
            old.level.unlisten(old)
            old.level.listen(self._tape)
            self._tape.opened_at = old.opened_at

    def _backpropagate(
        self,
        targets: Sequence[TensorLike],
        seeds: Sequence[Tensor],
        sources: Sequence[TensorLike],
        keep: bool,
    ) -> list[Gradient | None]:
        """One backward pass. Every answer comes through here, so a subclass can scale it."""
        return backpropagate(self._tape, targets, seeds, sources, keep=keep)

    @contextlib.contextmanager
    def _answering(self, unconnected: str) -> Iterator[bool]:
        if unconnected not in ("none", "zero"):
            raise located(
                ValueError,
                f'`unconnected_gradients` must be "none" or "zero", but got: {unconnected!r}',
            )
        self._refuse_if_used()
        if self._tape.level is None:
            raise located(
                RuntimeError,
                "This tape has recorded nothing. Compute the target inside `with tape:` first.",
            )
        if not self._tape.level.running:
            raise located(
                RuntimeError,
                f"This tape recorded inside a {self._tape.level.name} that has ended. Ask for the "
                "gradient in there and return it, or open the tape around the call.",
            )
        self._used = not self._persistent
        if self._used:  # A persistent tape that is still open records this pass, for higher orders.
            self._tape.__exit__()
        try:
            yield unconnected == "zero"
        finally:
            if self._used:
                self._tape.release()

    def _refuse_if_used(self) -> None:
        if self._used:
            raise located(
                RuntimeError,
                "This tape is used up: it freed its values while it computed its first answer. "
                "Pass all the sources at once, or make it with GradientTape(persistent=True).",
            )

    def _single(self, value: TensorLike, role: str) -> TensorLike:
        if (structure := self._leaves(value, role)[1]) is not LEAF:
            raise located(
                TypeError, f"{role} must be one Tensor, but got a structure: {structure}."
            )
        return value

    def _leaves(self, tree: PyTree, role: str) -> tuple[list[TensorLike], Structure]:
        leaves, structure = flatten(tree)
        for leaf in [None] if tree is None else leaves:
            if not isinstance(leaf, TensorLike):
                raise located(
                    TypeError,
                    f"{role} must be a Tensor or a Variable, but got {type(leaf).__name__}. A tape "
                    "cannot follow plain numbers or NumPy arrays: start from al.constant(...) or "
                    "al.Variable(...), and compute with those.",
                )
            home = self._tape.level or LEVEL.value
            if isinstance(leaf, TracedTensor) and leaf.level not in home.chain():
                raise located(
                    RuntimeError,
                    f"{role} belongs to a {leaf.level.name} that this tape is outside of, so the "
                    "tape has not seen it. Open the tape inside the transformed function.",
                )
        return leaves, structure
