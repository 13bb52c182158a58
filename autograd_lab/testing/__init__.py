"""Tools for checking gradients and training loops."""

from autograd_lab.testing.check_grads import check_grads
from autograd_lab.testing.layers import AddLayer, MultiplyLayer
from autograd_lab.testing.probes import expect_gradient, nan_gradients

__all__ = ["AddLayer", "MultiplyLayer", "check_grads", "expect_gradient", "nan_gradients"]
