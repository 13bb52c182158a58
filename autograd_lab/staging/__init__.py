"""Transforms that turn a function into a graph: `jit`, `remat` and control flow."""

from autograd_lab.staging.cond import cond
from autograd_lab.staging.jit import jit
from autograd_lab.staging.remat import remat
from autograd_lab.staging.scan import scan
from autograd_lab.staging.scan_rules import SCAN  # noqa: F401  (attaches its rules)
from autograd_lab.staging.while_loop import while_loop

__all__ = ["cond", "jit", "remat", "scan", "while_loop"]
