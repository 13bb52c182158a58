"""Devices. Everything runs on the processor."""

from __future__ import annotations

import contextlib

from autograd_lab.core.location import located


def device(name: str) -> contextlib.AbstractContextManager[None]:
    """A context manager that places tensors on a device. The only one is "cpu"."""
    if str(name).lower().lstrip("/").removeprefix("device:") not in ("cpu", "cpu:0"):
        raise located(RuntimeError, f"There is no device {name!r}. Available devices: 'cpu'.")
    return contextlib.nullcontext()
