"""`GradientTape`: gradients, and also Jacobians, explanations and pauses."""

import itertools
from collections.abc import Iterator

from autograd_lab.base.blocks import block
from autograd_lab.base.location import located
from autograd_lab.base.tree import LEAF, PyTree
from autograd_lab.engine import LEVEL, CannotStage, Tape, Tensor, TensorLike, Variable
from autograd_lab.program.stage import StageLevel
from autograd_lab.transforms.basic_tape import BasicTape
from autograd_lab.transforms.explain import explain
from autograd_lab.transforms.jacobians import batch_jacobian, jacobians


class GradientTape(BasicTape):
    """Records the ops in a `with` block, so that `gradient` can walk them backward.

    Trainable Variables are watched as they are read, unless `watch_accessed_variables` is false.
    A tape answers once and frees what it recorded, unless it is `persistent`.
    """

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
        if not target.ndim or target.shape[:1] != source.shape[:1]:
            raise located(
                ValueError,
                "batch_jacobian needs the same examples along axis 0 of both, but the target has "
                f"shape {target.shape} and the source {source.shape}.",
            )
        with self._answering(unconnected_gradients) as zeros:
            return batch_jacobian(self._backpropagate, target, source, zeros)

    def explain(self, target: TensorLike, source: TensorLike) -> str:
        """A sentence that says why the gradient of `target` for `source` is None, and the fix."""
        target, source = self._single(target, "The target"), self._single(source, "The source")
        return explain(self._tape, target, source)

    def watched_variables(self) -> tuple[Variable, ...]:
        """The Variables that this tape watches, in the order in which it met them."""
        return tuple(self._tape.variables.values())

    @block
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
            old.level.listeners = (*[x for x in old.level.listeners if x is not old], self._tape)
            self._tape.opened_at = old.opened_at

    def _single(self, value: TensorLike, role: str) -> TensorLike:
        if (structure := self._leaves(value, role)[1]) is not LEAF:
            raise located(
                TypeError, f"{role} must be one Tensor, but got a structure: {structure}."
            )
        return value
