"""`trace` and `Trace`: record a run, then look at it."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterable
from typing import Self

from autograd_lab.analysis.trace.nodes import TraceGraph, TraceNode
from autograd_lab.analysis.trace.reading import read
from autograd_lab.analysis.trace.target import CellEnd
from autograd_lab.base.arguments import number_that, whole_number
from autograd_lab.base.caching import cached_property
from autograd_lab.base.installed import IN_PYODIDE
from autograd_lab.base.location import located
from autograd_lab.engine import LEVEL, observing
from autograd_lab.program.recorder import Recorder
from autograd_lab.views.tape.scene import Scene
from autograd_lab.views.tape.view import Looks, Pictures, View, summary

__all__ = ["Trace", "trace"]

MAX_OPS = 20_000
MAX_BYTES = 2**28
_NAME_SEARCHES = 2000


def trace(*, max_ops: int = MAX_OPS, max_bytes: int = MAX_BYTES) -> Trace:
    """A context manager that records the ops and backward passes in its block, as a `Trace`.

    If the block takes no gradient and its last op gives a scalar, the trace differentiates that.
    Past `max_bytes` it keeps only statistics of each array, and past `max_ops` only counts of ops.
    Weights, their casts and their gradients do not count against `max_bytes`.
    """
    return Trace(max_ops=max_ops, max_bytes=max_bytes)


def _held_until_collected(ops: Iterable[object]) -> list[object]:
    """A list of `ops` that holds itself, so that only the garbage collector frees it.

    Freed from its last node, a long chain would overflow the stack that a browser gives Pyodide.
    The list outlives the trace's pictures, and then lets go of one node at a time.
    """
    held = [*ops]
    held.append(held)
    return held


class Trace(Pictures):
    """The record of a run, made by `trace` or `%autograd_trace`. A notebook shows it live."""

    def __init__(self, *, max_ops: int = MAX_OPS, max_bytes: int = MAX_BYTES) -> None:
        max_ops = whole_number("max_ops", max_ops, least=1)
        number_that("max_bytes", max_bytes, lambda x: x >= 0, "0 or more")
        self._recorder = Recorder(max_ops, max_bytes, _NAME_SEARCHES)
        self._listening: contextlib.AbstractContextManager[None] | None = None
        self._finished = False
        self._cell_end: CellEnd | None = None  # The magic sets this.
        self._failed = False
        self._looks: Looks = {}  # How its pictures open. The magic's options set this.

    def __enter__(self) -> Self:
        if self._listening or self._finished:
            raise located(RuntimeError, "A Trace records one block. Make a new one with trace().")
        if LEVEL.value.parent is not None:
            raise located(
                RuntimeError,
                f"A trace cannot start inside {LEVEL.value.name}, where tensors have no numbers "
                "to show. Put `with trace():` around the call of the transformed function.",
            )
        self._recorder.budget.begin()
        self._listening = observing(self._recorder)
        self._listening.__enter__()
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        assert self._listening is not None
        self._listening.__exit__(None, None, None)
        self._recorder.release()
        self._listening, self._finished, self._failed = None, True, kind is not None
        recording = self._recorder.recording
        if not recording.took_gradient and any(node.op.run for node in recording.nodes):
            _ = self._graph  # Now, because what a custom rule closes over may change later.

    @cached_property
    def _graph(self) -> TraceGraph:
        if not self._finished:
            raise located(
                RuntimeError, "A trace can be read only after its `with` block has ended."
            )
        graph = read(self._recorder, self._cell_end, self._failed)
        if IN_PYODIDE:
            self._held_ops = _held_until_collected(graph.ops)
        return graph

    @cached_property
    def _scene(self) -> Scene:
        return Scene(self._graph)

    def _view(self) -> View:
        return View.of(self, **self._looks)

    @cached_property
    def nodes(self) -> list[TraceNode]:
        """The forward ops in order, each with `op shape dtype value grad source lineno`."""
        return list(self._graph.forward)

    @cached_property
    def leaves(self) -> list[TraceNode]:
        """The Variables and constants that the ops started from, in order of first use."""
        return list(self._graph.leaves)

    def __getitem__(self, name: str) -> TraceNode:
        """The last op that the code calls `name`, or else the first such leaf."""
        named = {x.name: x for x in (*reversed(self.leaves), *self.nodes) if x.name}
        if name not in named:
            known = ", ".join(sorted(named)[:20]) or "none"
            raise KeyError(f"No node is called {name!r}. The names are: {known}.")
        return named[name]

    __iter__ = None  # Or Python would try t[0], t[1] and so on. Iterate over `nodes`.

    @property
    def notes(self) -> list[str]:
        """Sentences on what is missing from the trace, such as all that was past a limit."""
        return list(self._graph.notes)

    @property
    def op_counts(self) -> dict[str, int]:
        """How often each op ran, commonest first. Ops past the limit count too."""
        counts = Counter(node.op for node in self.nodes) + self._graph.dropped
        return dict(counts.most_common())

    def __repr__(self) -> str:
        if not self._finished:
            return "Trace(not finished)"
        return f"Trace({summary(self._graph, self._looks.get('predict', False))})"

    def _ipython_display_(self) -> None:
        from autograd_lab.widgets.tape_graph import show  # Only a notebook needs anywidget.

        show(self, self._looks, repr(self))
