"""`TapeGraph`: a trace, to step through forward and then backward."""

from __future__ import annotations

import collections
from typing import TYPE_CHECKING

import traitlets

from autograd_lab.base.arguments import one_of
from autograd_lab.base.location import located
from autograd_lab.importers.torch_function import refuse_pytorch
from autograd_lab.views.tape import view
from autograd_lab.views.tape.boxes import in_brief
from autograd_lab.widgets.base import LabWidget

if TYPE_CHECKING:
    from autograd_lab.analysis.trace.nodes import TraceNode
    from autograd_lab.tracing import Trace


_RECENT_OUTPUTS = 4
_outputs: collections.deque[TapeGraph] = collections.deque()


class TapeGraph(view.Pictures, LabWidget):
    """The graph of a `Trace`, with each step's rule and numbers.

    `step` is a number, "start", "forward" (the end of the forward pass), "end", or "trouble" (where
    an inf or NaN begins, or else the first underflow). `color_by` is "none", "dtype", "gradient",
    "trouble", "arithmetic" or "memory" (the bytes kept for the backward pass). With `predict`, each
    result stays hidden until it is asked for, and the graph opens at the first question instead of
    at the end. `unfold` is how many levels of layers, calls and loops start open, and `direction`
    is "right" or "down".

    All but `unfold` are also attributes, which follow the controls and can be set. A still
    shows the present step.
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
        refuse_pytorch(trace)
        if not isinstance(trace, view.Pictures) or isinstance(trace, TapeGraph):
            raise located(
                TypeError,
                f"TapeGraph draws a Trace, but got {type(trace).__name__}. Run the code inside "
                "`with al.trace() as t:`, and pass t.",
            )
        self.trace = trace
        first = view.View.of(trace, step, color_by, predict, unfold, direction)
        self._scene = first.scene
        super().__init__(**first.traits(view.LIVE_CELLS))
        self.on_msg(self._send_details)
        self.observe(self._leave_the_answers, "predict")

    def _leave_the_answers(self, change: traitlets.Bunch) -> None:
        if change.new and self._has_trace:
            self.step = self._scene.step_to_predict(self.step)

    @traitlets.validate("step")
    def _valid_step(self, proposal: traitlets.Bunch) -> int:
        if not self._has_trace:
            return proposal.value
        return view.step_index(self._scene, proposal.value)

    @traitlets.validate("color_by", "direction")
    def _valid_choice(self, proposal: traitlets.Bunch) -> str:
        name = proposal.trait.name
        choices = view.COLOURINGS if name == "color_by" else view.DIRECTIONS
        return one_of(name, proposal.value, *choices)

    def _send_details(self, _: object, request: dict[str, list[int]], buffers: object) -> None:
        """A large trace sends only its first heat maps along. The script asks for the others."""
        found = None
        if self._has_trace:
            details = self._scene.values.details
            found = {str(index): details(index) for index in request["details"]}
        self.send({"details": found})

    @property
    def selected(self) -> TraceNode | None:
        """The node that was clicked last, with its whole `value` and `grad`."""
        faces = {item.index: node for node, item in self._scene.item_of.items()}
        return None if self._selected < 0 else faces[self._scene.items[self._selected].face]

    @property
    def steps(self) -> list[dict[str, str]]:
        """Each step's `kind` and `text`. The kinds are start, forward, seed, rule, sum and end."""
        return [{"kind": x.kind, "text": in_brief(self._scene, x)} for x in self._scene.steps]

    def _view(self) -> view.View:
        looks = self.color_by, self.predict, self.direction
        return view.View(self._scene, self.step, self._unfolded, *looks, self._selected)

    def _summary(self) -> str:
        return view.summary(self._scene.graph, self.predict)


def show(trace: Trace, looks: view.Looks, text: str) -> None:
    """Displays a widget that no variable names. ipywidgets keeps it until the kernel ends."""
    _outputs.append(graph := TapeGraph(trace, **looks))
    graph._display_as(text)
    graph._display_still()
    if len(_outputs) > _RECENT_OUTPUTS:  # Or running a cell again and again would fill memory.
        oldest = _outputs.popleft()
        oldest._has_trace = False
        del oldest.trace, oldest._scene
