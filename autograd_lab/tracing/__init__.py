"""The record of a run, and still pictures of it. Nothing here needs Jupyter."""

from autograd_lab.tracing.traces import Trace, trace

__all__ = ["Trace", "trace"]
