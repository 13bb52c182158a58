"""Notebooks 20 to 24, in which the student writes the framework that `reference.py` holds."""

# All five, since a notebook also checks the steps that it takes over from the earlier ones.
from autograd_lab.course.own import arrays, float16, layers, loss_scale, scalars

__all__ = ["arrays", "float16", "layers", "loss_scale", "scalars"]
