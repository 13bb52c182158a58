"""Transforms that turn a function into a program: `jit`, `remat` and control flow."""

from autograd_lab.transforms.staging.cond import cond
from autograd_lab.transforms.staging.jit import jit
from autograd_lab.transforms.staging.remat import remat
from autograd_lab.transforms.staging.scan import scan
from autograd_lab.transforms.staging.while_loop import while_loop
