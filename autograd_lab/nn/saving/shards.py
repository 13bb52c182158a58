"""Reads a checkpoint that may be cut into several files, as if it were one."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from autograd_lab.base.location import located
from autograd_lab.nn.saving import file
from autograd_lab.nn.saving.file import Arrays

Checkpoint = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def as_paths(checkpoint: Checkpoint) -> list[str]:
    paths: Sequence[Any] = checkpoint if isinstance(checkpoint, list | tuple) else [checkpoint]
    if not paths or not all(isinstance(path, str | bytes | os.PathLike) for path in paths):
        raise located(TypeError, f"Give a path, or a list of them, not {checkpoint!r:.200}.")
    return list(map(os.fsdecode, paths))


def read(paths: list[str]) -> tuple[Any, Arrays]:
    """As `file.read`, for one file, an index of shards, or the shards themselves."""
    if len(paths) > 1:
        return None, _joined(paths)
    if not paths[0].endswith(".index.json"):
        return file.read(paths[0])
    index = Path(paths[0])
    shard_of = _weight_map(index)
    arrays = _joined([str(index.parent / shard) for shard in sorted(set(shard_of.values()))])
    for name, shard in shard_of.items():
        if name not in arrays:
            raise ValueError(f"it lists {name!r}, which {shard} does not hold")
    return None, arrays


def _weight_map(index: Path) -> dict[str, str]:
    try:
        shard_of = dict(json.loads(index.read_bytes())["weight_map"])
    except (ValueError, LookupError, TypeError):
        raise ValueError('an index must be JSON with a "weight_map" of names to files') from None
    for shard in shard_of.values():
        if not isinstance(shard, str) or os.path.basename(shard) != shard:
            raise ValueError(f"its shard {shard!r:.200} is not the name of a file beside it")
    return shard_of


def _joined(paths: list[str]) -> Arrays:
    arrays: Arrays = {}
    for path in paths:
        try:
            description, more = file.read(path)
        except ValueError as error:
            raise ValueError(f"the shard {path} is unreadable: {error}") from None
        if description is not None:
            raise ValueError(f"{path} is a whole saved model, and not a shard. Load it alone")
        if twice := arrays.keys() & more.keys():
            raise ValueError(f"{min(twice)!r} is in {path} and in an earlier shard too")
        arrays |= more
    return arrays
