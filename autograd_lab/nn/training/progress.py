"""Shows how far a loop has come: as a bar in terminals and notebooks, and as lines in a log."""

from __future__ import annotations

import html
import sys
import time
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from autograd_lab.base.arguments import one_of
from autograd_lab.base.installed import has
from autograd_lab.nn.callback import Logs, as_numbers
from autograd_lab.nn.training.trainer import Trainer

if TYPE_CHECKING:
    from IPython.display import DisplayHandle

_SECONDS_BETWEEN_UPDATES = 0.1
_WORTH_A_BAR = 200
"""By default `evaluate` and `predict` show a bar only from this many steps on."""


def progress_for(
    model: Trainer, task: str, verbose: int | str, steps: int | None, epochs: range | None = None
) -> Progress:
    one_of("verbose", verbose, "auto", 0, 1, 2)
    is_watched = _in_notebook() or (sys.stderr is not None and sys.stderr.isatty())
    if verbose == "auto" and epochs is None:
        verbose = int(is_watched and (steps or 0) >= _WORTH_A_BAR)
    elif verbose == "auto":
        verbose = 1 if is_watched else 2
    if verbose == 1 and not has("tqdm"):
        verbose = 2
    kind = (Progress, _Bar, _Lines)[int(verbose) if model.distribute_strategy.is_chief else 0]
    return kind(model, task, steps, epochs)


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class Progress(AbstractContextManager["Progress"]):
    """This base class shows nothing."""

    def __init__(self, model: Trainer, task: str, steps: int | None, epochs: range | None) -> None:
        self.model, self.task, self.steps, self.epochs = model, task, steps, epochs
        self.epochs_done = 0
        self.skipped_before = int(getattr(model.optimizer, "skipped_steps", 0))

    def __exit__(self, *exception: object) -> None:
        pass

    def step(self, logs: Logs) -> None:
        pass

    def end_epoch(self, logs: Logs) -> None:
        pass

    def _title(self) -> str:
        if self.epochs is None:
            return self.task
        return f"Epoch {self.epochs.start + self.epochs_done + 1}/{self.epochs.stop}"

    def _figures(self, logs: Logs) -> str:
        figures = [f"{name} {value:.4g}" for name, value in logs.items() if not np.ndim(value)]
        optimizer = self.model.optimizer
        if self.epochs is not None and hasattr(optimizer, "loss_scale"):
            figures.append(f"loss scale {optimizer.loss_scale():.10g}")
            if skipped := int(optimizer.skipped_steps):
                now = skipped - self.skipped_before
                figures.append(
                    f"{now} skipped" + f" ({skipped} with earlier fits)" * (now < skipped)
                )
        return ", ".join(figures)


class _Lines(Progress):
    def end_epoch(self, logs: Logs) -> None:
        print(f"{self._title()}: {self._figures(logs)}", flush=True)
        self.epochs_done += 1


class _Bar(Progress):
    """One bar for all the epochs. A step costs one look at the clock."""

    def __enter__(self) -> Self:
        self.steps_done, self.title, self.due = 0, self._title(), 0.0
        self.logs: Logs = {}
        # The widget's own text holds times, which would make a checked notebook fail.
        self.text = f"<progress of {self.task}>"
        self.output: DisplayHandle | None = None
        self.bar = self._open()
        return self

    def step(self, logs: Logs) -> None:
        self.steps_done += 1
        if time.monotonic() >= self.due:
            # The last epoch's validation figures stay until there are new ones.
            self.title, self.logs = self._title(), self.logs | as_numbers(logs)
            self._show()

    def end_epoch(self, logs: Logs) -> None:
        self.title, self.logs = self._title(), logs
        self.epochs_done += 1

    def __exit__(self, *exception: object) -> None:
        if exception[0] is None:
            self.bar.total = self.steps_done  # Stopping early is no failure.
        self.bar.bar_format = "{desc} {bar} took {elapsed}{postfix}"
        self._show()
        self.bar.close()
        if self.output is not None:  # A widget would not outlive its kernel.
            took = self.bar.format_interval(self.bar.format_dict["elapsed"])
            figures = self._figures(self.logs)
            line = f"{self.title} {'stopped after' if exception[0] else 'took'} {took}"
            shown = html.escape(f"{line}, {figures}" if figures else line)
            self.output.update({"text/plain": self.text, "text/html": shown}, raw=True)
            self.bar.container.close()

    def _show(self) -> None:
        self.bar.n = self.steps_done
        self.bar.set_description_str(self.title, refresh=False)
        # In a notebook tqdm writes spaces at which no line can break, so add some of no width.
        comma = ", " if self.output is None else ", \u200b"
        self.bar.set_postfix_str(self._figures(self.logs).replace(", ", comma))
        self.due = time.monotonic() + _SECONDS_BETWEEN_UPDATES

    def _open(self) -> Any:
        total = self.steps and self.steps * (1 if self.epochs is None else len(self.epochs))
        options = {"total": total, "desc": self.title, "unit": "step"}
        if total:
            options["bar_format"] = "{desc} {bar} {remaining} left{postfix}"
        if not _in_notebook():
            from tqdm import tqdm

            return tqdm(dynamic_ncols=True, **options)
        from IPython.display import display
        from tqdm.notebook import tqdm as notebook_tqdm

        bar = notebook_tqdm(display=False, **options)
        bar.displayed = True
        # Long figures go on the next line, and leave the bar its width.
        bar.container.layout.flex_flow = "row wrap"
        bar.container.children[1].layout.flex = "0 0 300px"
        view = {"version_major": 2, "version_minor": 0, "model_id": bar.container.model_id}
        bundle = {"text/plain": self.text, "application/vnd.jupyter.widget-view+json": view}
        self.output = display(bundle, raw=True, display_id=True)
        return bar
