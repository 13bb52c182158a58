"""The primitive ops, each beside its rules. Internal: users call `autograd_lab.numpy`."""

from autograd_lab.ops import operators  # noqa: F401  (attaches the operators to Tensor)
