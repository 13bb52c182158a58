"""The end of a finding's message: what became of the loss and the gradients."""

from dataclasses import replace

import numpy as np

from autograd_lab.analysis.diagnosis.findings import Finding
from autograd_lab.analysis.diagnosis.twin import Twin
from autograd_lab.analysis.wording import footnote, listed, number, percent


def with_consequences(finding: Finding, twin: Twin, far_off: np.ndarray | None = None) -> Finding:
    """For the results that are `far_off` by lost digits, or else those that are harmed."""
    wrong = twin.errors > twin.allowed if far_off is None else far_off
    fates: dict[str, list[str]] = {}
    if twin.step.seed is None:
        verb = "is off by" if np.isfinite(twin.errors[0]) else "holds"
        text = f"The result {verb} {percent(twin.errors[0])}."
    elif wrong[0]:
        instead = f" where it should be {number(twin.right_loss)}"
        text = f"The loss is {number(twin.loss)}{instead if np.isfinite(twin.right_loss) else ''}."
    elif far_off is not None:
        names, error = twin.names_where(wrong), percent(twin.errors[wrong].max())
        fates[f"off by {'up to ' * (len(names) > 1)}{error}"] = names
        text = f"The gradient is {_in_words(fates)}."
    else:
        for (source, value), is_wrong in zip(twin.step.connected.items(), wrong[1:], strict=True):
            if is_wrong:
                fates.setdefault(_fate(value.array), []).append(source.name)
        quiet = "Nothing is NaN" if np.isfinite(twin.errors).all() else "The loss is fine"
        text = f"{quiet}, but the gradient is {_in_words(fates)}."
    footnotes = tuple(note for names in fates.values() for note in footnote(names))
    return replace(finding, message=f"{finding.message} {text}", _message_footnotes=footnotes)


def _fate(gradient: np.ndarray) -> str:
    if np.isfinite(gradient).all():
        return "partly lost" if np.any(gradient) else "exactly 0"
    return "NaN" if np.isnan(gradient).any() else "inf"


def _in_words(fates: dict[str, list[str]]) -> str:
    return ", and ".join(f"{fate} for {listed(names)}" for fate, names in fates.items())
