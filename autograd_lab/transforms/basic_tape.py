"""The engine's tape as users meet it: nested arguments, and checks on what they pass."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Self

from autograd_lab.base.location import located
from autograd_lab.base.tree import PyTree, Structure, flatten
from autograd_lab.engine.backward import Gradient, backpropagate, dense
from autograd_lab.engine.convert import beside
from autograd_lab.engine.tape import Tape
from autograd_lab.engine.tensor import LEVEL, Tensor, TensorLike, filled
from autograd_lab.engine.traced import TracedTensor
from autograd_lab.transforms.seeds import output_seeds


class BasicTape:
    """All of `GradientTape` that a plain gradient needs."""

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
            both = zip(found, leaves, strict=True)
            found = [beside(x, dense(g, x.spec)) if g is None else g for g, x in both]
        return structure.build(found)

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
