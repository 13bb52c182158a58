"""The dtypes in which a PyTorch function runs."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from autograd_lab.base.settings import Setting, setting


class Precision(NamedTuple):
    autocast: str | None = None
    keep_float32: tuple[str, ...] = ()
    # `diagnose` also tries these two on a model whose own weights are narrow.
    casts_back: bool = False  # What a module that is kept in float32 returns.
    weights: str | None = None


TRIAL: Setting[Mapping[str, Any]] = setting({})
"""The fields of every `Precision` that `diagnose` changes while it tries a fix."""
