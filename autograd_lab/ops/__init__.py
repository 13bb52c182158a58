"""The ops beyond the engine's own, each beside its rules. Users call `autograd_lab.numpy`."""

from autograd_lab.ops import activations, arithmetic, elementary, gamma, habits, operators  # noqa: F401
from autograd_lab.ops.formulas import document_rules

document_rules(activations, arithmetic, elementary, gamma)
