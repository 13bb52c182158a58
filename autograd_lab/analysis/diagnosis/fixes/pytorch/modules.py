"""The fewest modules to keep in float32."""

import json
import re

from autograd_lab.analysis.diagnosis.findings import Remedy
from autograd_lab.analysis.diagnosis.fixes.pytorch.trials import Trials
from autograd_lab.analysis.layers import layer_path
from autograd_lab.analysis.wording import footnote, listed
from autograd_lab.importers.options import Precision
from autograd_lab.program.recording import RecordedNode

_MOST_ROUNDS = 6


def by_modules(
    trials: Trials, culprit: RecordedNode, precision: Precision, has_narrow_weights: bool
) -> Remedy | None:
    """It starts at the culprit's module, and adds those that overflow next or moves outward."""
    step, chosen, suspect = trials.twin.step, list[str](), layer_path(culprit)
    too_large = [row.layer for row in trials.twin.ranges.rows() if row.headroom < 1]
    for _ in range(_MOST_ROUNDS):
        if suspect is None:
            break
        alike = [x for x in too_large if _kind(x) == _kind(suspect) and x in step.layers]
        chosen = _outermost([*chosen, suspect, *alike])
        for casts_back in (False, True) if has_narrow_weights else (False,):
            kept = (*precision.keep_float32, *chosen)
            outcome = trials.run(keep_float32=kept, casts_back=casts_back)
            if outcome.is_cured:
                fix = _advice(chosen, kept, has_narrow_weights, casts_back)
                trial = trials.trial(f"float32 for {_counted(chosen)}", outcome)
                return Remedy(fix, trial, footnotes=footnote(chosen) * casts_back)
        is_new = outcome.layer is not None and _outermost([*chosen, outcome.layer]) != chosen
        around = [x for x in step.layers if suspect.startswith(f"{x}.")]
        suspect = outcome.layer if is_new else max(around, key=len, default=None)
    return None


def _kind(path: str) -> str:
    """The same module in every block of either half of a model."""
    return re.sub(r"^.*\.\d+\.(?=.*\D)", "", path)


def _outermost(paths: list[str]) -> list[str]:
    paths = list(dict.fromkeys(paths))
    return [x for x in paths if not any(x.startswith(f"{other}.") for other in paths)]


def _counted(chosen: list[str]) -> str:
    return "this module" if len(chosen) == 1 else f"these {len(chosen)} modules"


def _advice(
    chosen: list[str], kept: tuple[str, ...], has_narrow_weights: bool, casts_back: bool
) -> str:
    it = "it" if len(chosen) == 1 else "each"
    how = f'call {it} as `module(x.float())` inside `with torch.autocast("cuda", enabled=False):`'
    if has_narrow_weights:
        result = "and leave its result in float32"
        result = "and cast its result back with `.to(x.dtype)`" if casts_back else result
        how = f"convert {it} with `module.float()`, give it `x.float()`, {result}"
    here = "" if casts_back else f" Here, give from_torch `keep_float32={json.dumps(kept)}`."
    modules = f"module{'s' * (len(chosen) > 1)} {listed(chosen)}"
    return f"Keep the {modules} in float32. In PyTorch, {how}.{here}"
