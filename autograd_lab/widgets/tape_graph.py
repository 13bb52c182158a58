"""`TapeGraph`: a trace, to step through forward and then backward."""

from __future__ import annotations

import collections
import os
from typing import TYPE_CHECKING, Any

import traitlets

from autograd_lab.base.location import located
from autograd_lab.tracing import Trace
from autograd_lab.views.tape import view
from autograd_lab.views.tape.narration import narrate
from autograd_lab.widgets.base import LabWidget

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from autograd_lab.analysis.trace.nodes import TraceNode


_RECENT_OUTPUTS = 4
_outputs: collections.deque[TapeGraph] = collections.deque()


class TapeGraph(LabWidget):
    """The graph of a `Trace`, with each step's rule and numbers.

    `step` is a number, "start", "forward" (the end of the forward pass), "end", or "trouble" (where
    an inf or NaN begins, or else the first underflow). `color_by` is "none", "dtype", "gradient" or
    "trouble". With `predict`, each result stays hidden until it is asked for. `unfold` is how many
    levels of layers, calls and loops start open, and `direction` is "right" or "down".

    All but `unfold` are also attributes, which follow the controls and can be set.
    """

    _script = view.SCRIPT
    _styles = view.STYLES
    _has_trace = True

    step = traitlets.Any(0).tag(sync=True)
    color_by = traitlets.Unicode("none").tag(sync=True)
    predict = traitlets.Bool(False).tag(sync=True)
    direction = traitlets.Unicode("auto").tag(sync=True)
    _unfolded = traitlets.List(traitlets.Int()).tag(sync=True)
    _selected = traitlets.Int(-1).tag(sync=True)

    def __init__(
        self,
        trace: Trace,
        step: int | str = "end",
        color_by: str = "auto",
        predict: bool = False,
        unfold: int | None = None,
        direction: str = "auto",
    ) -> None:
        if not isinstance(trace, Trace):
            raise located(
                TypeError,
                f"TapeGraph draws a Trace, but got {type(trace).__name__}. Run the code inside "
                "`with al.trace() as t:`, and pass t.",
            )
        self.trace = trace
        first = view.View.of(trace, step, color_by, predict, unfold, direction)
        super().__init__(**first.traits(view.LIVE_CELLS))
        self.on_msg(self._send_details)

    @traitlets.validate("step")
    def _valid_step(self, proposal: Any) -> int:
        if not self._has_trace:
            return proposal.value
        return view.step_index(self.trace._scene, proposal.value)

    @traitlets.validate("color_by", "direction")
    def _valid_choice(self, proposal: Any) -> str:
        name = proposal.trait.name
        choices = view.COLOURINGS if name == "color_by" else view.DIRECTIONS
        view.check_choice(name, proposal.value, choices)
        return proposal.value

    def _send_details(self, _: Any, request: dict[str, list[int]], buffers: Any) -> None:
        """A large trace sends only its first heat maps along. The script asks for the others."""
        found = None
        if self._has_trace:
            details = self.trace._scene.values.details
            found = {str(index): details(index) for index in request["details"]}
        self.send({"details": found})

    def _display_for_trace(self) -> None:
        """Shows a widget that no variable names. ipywidgets keeps it until the kernel ends."""
        self._display_as(repr(self.trace))
        self._display_still()
        _outputs.append(self)
        if len(_outputs) > _RECENT_OUTPUTS:  # Or running a cell again and again would fill memory.
            oldest = _outputs.popleft()
            oldest._has_trace = False
            del oldest.trace

    @property
    def selected(self) -> TraceNode | None:
        """The node that was clicked last, with its whole `value` and `grad`."""
        return None if self._selected < 0 else self.trace._scene.originals[self._selected]

    @property
    def steps(self) -> list[dict[str, str]]:
        """Each step's `kind` and `text`. The kinds are start, forward, seed, rule, sum and end."""
        scene = self.trace._scene
        return [
            {"kind": step["kind"], "text": "\n".join(narrate(scene, index))}
            for index, step in enumerate(scene.steps)
        ]

    def _view(self) -> view.View:
        looks = self.color_by, self.predict, self.direction
        return view.View(self.trace._scene, self.step, self._unfolded, *looks, self._selected)

    def _summary(self) -> str:
        return self.trace._summary()

    def figure(self) -> Figure:
        """A still of the present step, as a matplotlib figure."""
        return self._view().figure()

    def to_svg(self) -> str:
        """A still of the present step, as the text of an SVG file."""
        return self._view().to_svg()

    def to_html(self) -> str:
        """The live graph as one HTML page, which needs no kernel and no network."""
        return self._view().to_html()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a still (.svg, .png or .dot), or the live graph as one offline page (.html)."""
        self._view().save(path)
