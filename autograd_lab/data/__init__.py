"""Data to train on, and `Dataset`, which feeds it in batches."""

from autograd_lab.data.dataset import Dataset
from autograd_lab.data.digits import load_digits

__all__ = ["Dataset", "load_digits"]
