"""Differentiation and batching. Start with `grad.py`, which puts a tape around a function."""
