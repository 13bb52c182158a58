"""The file itself: named arrays and a JSON description, written atomically."""

import json
import math
import os
import shutil
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from autograd_lab.base.files import replacing
from autograd_lab.base.installed import require

FORMAT_VERSION = 2
"""The newest. A file has the oldest version whose readers understand all of it."""
VERSION_KEY, DESCRIPTION_KEY = "autograd_lab_format", "description"

Arrays = dict[str, np.ndarray]

_DTYPES = {
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BOOL": "bool",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}

_OTHER_FORMATS = {
    b"PK\x03\x04": "it is a zip archive, such as Keras, PyTorch and numpy.savez write",
    b"\x89HDF": "it is an HDF5 file, such as older Keras writes",
    b"\x93NUMPY": "it is a NumPy array",
    b"GGUF": "it is a GGUF file, such as llama.cpp reads",
    b"{": "it is JSON. If it lists shards, give `load_weights` a name that ends in .index.json",
    b"version https://git-lfs": "it is a Git LFS pointer. Run `git lfs pull`",
}


def write(path: str, description: Any, arrays: Arrays) -> None:
    require("safetensors", "Saving or loading a model")
    import safetensors.numpy

    # safetensors writes an array's memory as it lies, so a transposed one must be copied first.
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps(description, allow_nan=False)
    version = "1" if "model" in description and "changes" not in description else "2"
    content = safetensors.numpy.save(arrays, {VERSION_KEY: version, DESCRIPTION_KEY: text})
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
    require("safetensors", "Saving or loading a model")
    import safetensors

    with open(path, "rb") as file:
        _check_start(file.read(32), os.fstat(file.fileno()).st_size)
        try:  # This checks that the header is sound, and that its arrays fill the file exactly.
            with safetensors.safe_open(path, "numpy") as opened:
                metadata = opened.metadata() or {}
        except safetensors.SafetensorError as error:
            raise ValueError(f"it is cut short or damaged ({error})") from None
        if VERSION_KEY not in metadata:
            return None, _read_arrays(file)
        _check_version(metadata[VERSION_KEY])
        arrays = _read_arrays(file)
    try:
        description = json.loads(metadata[DESCRIPTION_KEY])
    except (KeyError, ValueError, RecursionError):
        description = None
    if description is None:
        raise ValueError("its description of the model is missing or damaged")
    return description, arrays


def _read_arrays(file: BinaryIO) -> Arrays:
    """By hand, because safetensors gives NumPy no float8."""
    import ml_dtypes

    file.seek(0)
    header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    header.pop("__metadata__", None)
    start, arrays = file.tell(), {}
    for name, entry in sorted(header.items()):
        if (dtype := _DTYPES.get(entry["dtype"])) is None:
            raise ValueError(f"it holds {name!r} as {entry['dtype']}, which no weight can take")
        file.seek(start + entry["data_offsets"][0])
        values = np.fromfile(file, getattr(ml_dtypes, dtype, dtype), math.prod(entry["shape"]))
        arrays[name] = values.reshape(entry["shape"])
    return arrays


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
