"""Reads a file's arrays into Variables, or says why they do not fit."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from autograd_lab.base.config import Config
from autograd_lab.data.arrays import Columns
from autograd_lab.distribute.strategy import Strategy
from autograd_lab.engine import Variable, as_tensor, assign_all
from autograd_lab.nn.saving.file import Arrays

Where = TypeVar("Where")


def saved_columns(description: Config) -> Columns:
    found = {"x": description["columns"], **description.get("other_columns", {})}
    return {place: list(map(str, names)) for place, names in found.items() if names}


@contextlib.contextmanager
def explained(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        explanation = ValueError(f"Cannot load {path}: {error}")
        raise explanation.with_traceback(error.__traceback__) from None
    except (
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        NotImplementedError,
        RecursionError,
        MemoryError,
    ) as error:
        raise ValueError(
            f"Cannot load {path}: its description is damaged, or does not fit the classes in "
            f"`custom_objects` ({type(error).__name__}: {error})"
        ) from error


def read_once(path: Where, strategy: Strategy, read: Callable[[Where], Any]) -> Any:
    content: Any = None
    if strategy.is_chief:
        try:
            content = read(path)
        except (OSError, ValueError) as error:  # The other processes are waiting for an answer.
            content = error
    content = strategy.broadcast(content)
    if isinstance(content, Exception):
        raise content
    return content


def assign_saved(variables: dict[str, Variable], arrays: Arrays) -> None:
    """All of them, or none."""
    for key, variable in variables.items():
        wanted = f"its config asks for {key!r} of shape {variable.shape}"
        if key not in arrays:
            raise ValueError(f"{wanted}, which the file does not hold")
        if arrays[key].shape != variable.shape:
            raise ValueError(f"{wanted}, but the file holds one of shape {arrays[key].shape}")
        if (arrays[key].dtype.kind == "f") != variable.spec.dtype.is_float:
            raise ValueError(
                f"{wanted} in {variable.dtype}, but the file holds {arrays[key].dtype}"
            )
    for key in arrays:
        if key.startswith("weights/") and key not in variables:
            raise ValueError(f"it holds {key!r}, for which its config has no place")
    assign_all((v, as_tensor(arrays[key], v.spec.dtype)) for key, v in variables.items())
