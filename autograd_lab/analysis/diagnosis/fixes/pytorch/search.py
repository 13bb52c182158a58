"""Chooses among the fixes, and words those that need no search."""

from autograd_lab.analysis.diagnosis import progress
from autograd_lab.analysis.diagnosis.findings import Remedy
from autograd_lab.analysis.diagnosis.fixes.pytorch.edits import by_edit
from autograd_lab.analysis.diagnosis.fixes.pytorch.modules import by_modules
from autograd_lab.analysis.diagnosis.fixes.pytorch.trials import Trials
from autograd_lab.analysis.diagnosis.twin import Twin
from autograd_lab.analysis.layers import torch_function_of
from autograd_lab.analysis.wording import percent
from autograd_lab.dtypes import FLOAT16, Array
from autograd_lab.program.recording import RecordedNode

_BFLOAT16_ERROR = 0.1  # With more, it is no cure worth naming.
_NO_CURE = Remedy(
    "Neither `.float()` at this line nor float32 for the modules around it cured it when tried. "
    "Not tried: keeping more of the model in float32, or rescaling the values."
)


def by_dtype_in_pytorch(twin: Twin, culprit: RecordedNode, limits: Array, is_range: bool) -> Remedy:
    """An edit if the line is the user's, or else modules. bfloat16 helps if it `is_range`."""
    function, trials = torch_function_of(culprit), Trials(twin, limits)
    assert function is not None
    precision = function.precision
    has_narrow_weights = any(x.spec.dtype.narrow for x in function.variables.values())
    progress.now("trying fixes")
    remedy = by_edit(trials, culprit) or by_modules(trials, culprit, precision, has_narrow_weights)
    if not is_range or FLOAT16 not in twin.step.narrow_dtypes:
        return remedy or _NO_CURE
    outcome = trials.run(autocast=precision.autocast and "bfloat16", weights="bfloat16")
    if not outcome.error < min(_BFLOAT16_ERROR, twin.overall(twin.errors) / 2):
        return remedy or _NO_CURE
    how = "`dtype=torch.bfloat16` in `torch.autocast`" if precision.autocast else "`.bfloat16()`"
    advice = f"se bfloat16, with {how}, if your GPU has it."
    if remedy is None:
        return Remedy(f"U{advice}", trials.trial("bfloat16", outcome))
    aside = f"Or u{advice} That was tried too, and leaves an error of {percent(outcome.error)}."
    return remedy._replace(fix=f"{remedy.fix} {aside}")


def grad_scaler(twin: Twin, best: str, safe: str) -> str:
    if any(x.tensor.spec.dtype.narrow for x in twin.step.weights):
        return (
            "`GradScaler` refuses to unscale float16 gradients, so keep the weights in float32, "
            f'and use `torch.autocast("cuda")` with `torch.amp.GradScaler(init_scale={best})`.'
        )
    return (
        f"In PyTorch that is `torch.amp.GradScaler(init_scale={best})`. Any scale from {safe} is "
        "safe for this step. From a higher one, `GradScaler` skips steps until it has come down."
    )
