"""The passes, in order. They work on a copy: transforms always start from the raw program."""

from autograd_lab.compiler.passes.lift import hoist_from_scans, inline_calls
from autograd_lab.compiler.passes.prune import prune
from autograd_lab.compiler.passes.recompute import recompute_widened
from autograd_lab.compiler.passes.simplify import simplify
from autograd_lab.program.record import Program


def optimised(program: Program) -> Program:
    # Calls are opened only after `simplify`, which would merge what `remat` means to compute twice.
    return program.derived(
        "optimised", lambda: prune(hoist_from_scans(inline_calls(simplify(program))))
    )


def for_a_back_end(program: Program) -> Program:
    return prune(recompute_widened(optimised(program)))
