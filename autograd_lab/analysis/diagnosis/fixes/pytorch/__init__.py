"""Fixes for code that came through `from_torch`, in PyTorch's words.

Such code often asks for a tensor's dtype, and then takes another path. A replay could not follow
that, so each of these fixes is tried by running the step again.
"""
