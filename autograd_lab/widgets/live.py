"""What the widgets that fill up during training share."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

from IPython.core.getipython import get_ipython
from IPython.display import DisplayHandle

from autograd_lab.base.location import located
from autograd_lab.nn.model import Model
from autograd_lab.widgets.base import LabWidget

_SECONDS_BETWEEN_UPDATES = 0.3
_SHARE_OF_TIME = 0.05
_LONGEST_DELAY = 1.5


class LiveWidget(LabWidget):
    """A subclass writes `_payload` and `_is_empty`, and calls `_changed` after each new record.

    A training loop records far more often than anyone can look, so the browser hears of changes
    a few times a second, and once more when the cell ends. Then its stills are renewed too.
    """

    # Its text tells of the moment when it was displayed, so a reopened notebook shows none.
    _in_place_of_text: ClassVar = {"text/html": "<span></span>"}

    _stale = True
    _flush_is_due = False
    _stills: tuple[DisplayHandle, ...] = ()
    _old_stills: tuple[DisplayHandle, ...] = ()
    _next_work = 0.0
    _next_update = math.inf  # Not in the middle of a cell, until somebody is watching.

    def _payload(self, hurried: bool) -> object:
        """What the script draws. If `hurried`, training is waiting, and slow parts can be left."""
        raise NotImplementedError

    def _is_empty(self) -> bool:
        raise NotImplementedError

    def _changed(self) -> None:
        self._stale, self._old_stills = True, self._stills
        if not self._flush_is_due:
            self._flush_is_due = True
            after_this_cell(self._flush_at_last)
        late = time.monotonic() - self._next_update
        # On a busy machine the loop gets only part of the time, and our share is of that part.
        if late >= 0 and (time.process_time() >= self._next_work or late > _LONGEST_DELAY):
            start = time.process_time()
            self._flush(hurried=True)
            self._rest((time.process_time() - start) / _SHARE_OF_TIME)

    def _rest(self, seconds: float = 0) -> None:
        seconds = max(seconds, _SECONDS_BETWEEN_UPDATES)
        self._next_update = time.monotonic() + seconds
        self._next_work = time.process_time() + seconds

    def _flush(self, hurried: bool = False) -> None:
        if self._stale:
            self._show(self._payload(hurried))
            self._stale = hurried

    def _flush_at_last(self) -> None:
        self._flush_is_due = False
        self._flush()
        if self._old_stills:
            still = self._still()
            for output in self._old_stills:
                output.update(still, raw=True)
            self._old_stills = ()

    def _plain_state(self) -> dict[str, Any]:
        self._flush()
        return super()._plain_state()

    def _watched(self) -> None:
        self._flush()
        self._rest()

    def _repr_mimebundle_(self, **options: Any) -> Any:
        self._watched()
        return super()._repr_mimebundle_(**options)

    def _ipython_display_(self) -> None:
        self._watched()
        self._display_live()
        if output := self._display_still():
            self._stills += (output,)


@contextlib.contextmanager
def explaining_uncompiled(f: object) -> Iterator[None]:
    """A model with no loss is called as a function, which is right only if it returns the loss."""
    try:
        yield
    except (TypeError, ValueError) as error:
        if not isinstance(f, Model) or f._objective is not None:
            raise
        said = str(error).partition("\n")[0]
        raise located(
            TypeError,
            f"{f.name!r} has no loss to differentiate. Call model.compile(optimizer, loss) first, "
            f"or pass a function that computes the loss. Called as one, it said: {said}",
        ) from None


def after_this_cell(action: Callable[[], None]) -> bool:
    """Runs `action` once when the current cell ends. False if there are no cells."""
    shell = get_ipython()
    if shell is None:
        return False

    def once(_result: object) -> None:
        shell.events.unregister("post_run_cell", once)
        action()

    shell.events.register("post_run_cell", once)
    return True
