"""The file itself: named arrays and a JSON description, written atomically."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from autograd_lab.base.files import replacing
from autograd_lab.nn.saving.layout import read_arrays, read_header, to_bytes

FORMAT_VERSION = 2
"""The newest. A file has the oldest version whose readers understand all of it."""
VERSION_KEY, DESCRIPTION_KEY = "autograd_lab_format", "description"

Arrays = dict[str, np.ndarray]

_OTHER_FORMATS = {
    b"PK\x03\x04": "it is a zip archive, such as Keras, PyTorch and numpy.savez write",
    b"\x89HDF": "it is an HDF5 file, such as older Keras writes",
    b"\x93NUMPY": "it is a NumPy array",
    b"GGUF": "it is a GGUF file, such as llama.cpp reads",
    b"{": "it is JSON. If it lists shards, give `load_weights` a name that ends in .index.json",
    b"version https://git-lfs": "it is a Git LFS pointer. Run `git lfs pull`",
}


def write(path: str, description: Any, arrays: Arrays) -> None:
    text = json.dumps(description, allow_nan=False)
    version = "1" if "model" in description and "changes" not in description else "2"
    content = to_bytes(arrays, {VERSION_KEY: version, DESCRIPTION_KEY: text})
    target = os.path.realpath(path)  # Replace what a link points to, and not the link.
    folder = os.path.dirname(target)
    names_a_folder = os.path.basename(path) in ("", ".", "..")  # `realpath` forgets that.
    if names_a_folder or (os.path.exists(target) and not os.path.isfile(target)):
        raise IsADirectoryError(
            f"Cannot save to {path!r}: a model is one file, and not a folder. So name a file, "
            f"such as {os.path.join(path, 'model.safetensors')!r}."
        )
    if not os.path.isdir(folder):
        raise FileNotFoundError(f"Cannot save {path}: the folder {folder} does not exist.")
    with replacing(Path(target)) as unfinished:
        with open(unfinished, "xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if os.path.exists(target):
            shutil.copymode(target, unfinished)


def read(path: str) -> tuple[Any, Arrays]:
    """The description, or None if the file is not one of ours, and the arrays.

    A ValueError says what is wrong with the file.
    """
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        _check_start(file.read(32), size)
        metadata, entries = read_header(file, size)
        if VERSION_KEY not in metadata:
            return None, read_arrays(file, entries)
        _check_version(metadata[VERSION_KEY])
        arrays = read_arrays(file, entries)
    try:
        description = json.loads(metadata[DESCRIPTION_KEY])
    except (KeyError, ValueError, RecursionError):
        description = None
    if description is None:
        raise ValueError("its description of the model is missing or damaged")
    return description, arrays


def _check_start(start: bytes, size: int) -> None:
    if not size:
        raise ValueError("it is empty")
    if size > 8 and start[8:9] != b"{":
        unknown = ", or was changed as text"
        kinds = [kind for magic, kind in _OTHER_FORMATS.items() if start.startswith(magic)]
        raise ValueError(f"it is not a safetensors file{f': {kinds[0]}' if kinds else unknown}")
    if size < 8 + int.from_bytes(start[:8], "little"):
        raise ValueError(f"it is cut short, after {size} bytes")


def _check_version(version: str) -> None:
    if not (version.isascii() and version.isdigit() and len(version) < 10 and int(version)):
        raise ValueError(f"its format version {version!r:.40} is not a version number")
    if int(version) > FORMAT_VERSION:
        raise ValueError(
            f"it has format version {version}, and this autograd_lab reads up to version "
            f"{FORMAT_VERSION}. Upgrade to a newer autograd_lab"
        )
