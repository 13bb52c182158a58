"""The safetensors layout: the length of a JSON header, that header, then the arrays' bytes.

By hand, because the safetensors library gives NumPy no float8, and PyPI has none for Pyodide.
"""

import json
import math
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np

from autograd_lab.base.installed import require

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
_CODES = {name: code for code, name in _DTYPES.items()}
_LONGEST_HEADER = 10**8


def to_bytes(arrays: Mapping[str, np.ndarray], metadata: Mapping[str, str]) -> bytes:
    header: dict[str, Any] = {"__metadata__": metadata}
    pieces, end = [], 0
    # The widest first, so that each array is aligned for readers that map the file.
    for name, array in sorted(arrays.items(), key=lambda item: (-item[1].itemsize, item[0])):
        pieces.append(array.tobytes())
        offsets = [end, end := end + array.nbytes]
        code = _CODES[array.dtype.name]
        header[name] = {"dtype": code, "shape": array.shape, "data_offsets": offsets}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return b"".join([len(text).to_bytes(8, "little"), text, *pieces])


def read_header(file: BinaryIO, size: int) -> tuple[dict[str, str], dict[str, Any]]:
    """The metadata, and each array's entry in the order of the file, which they fill exactly."""
    file.seek(0)
    try:
        entries = json.loads(
            file.read(min(int.from_bytes(file.read(8), "little"), _LONGEST_HEADER))
        )
        metadata = entries.pop("__metadata__", None) or {}
        entries = dict(sorted(entries.items(), key=lambda item: item[1]["data_offsets"]))
        is_sound, end = all(isinstance(text, str) for text in metadata.values()), 0
        for entry in entries.values():
            numbers = [*entry["shape"], *entry["data_offsets"]]
            is_sound &= all(type(x) is int and x >= 0 for x in numbers)
            is_sound &= entry["data_offsets"][0] == end and isinstance(entry["dtype"], str)
            _, end = entry["data_offsets"]
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        is_sound = False
    if not is_sound:
        raise _damaged("its header makes no sense")
    if file.tell() + end != size:
        raise _damaged(f"it should have {file.tell() + end} bytes, and has {size}")
    return metadata, entries


def read_arrays(file: BinaryIO, entries: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Goes on where `read_header` has left the file."""
    arrays = {}
    for name, entry in entries.items():
        if entry["dtype"] not in _DTYPES:
            raise ValueError(f"it holds {name!r} as {entry['dtype']}, which no weight can take")
        dtype, count = _numpy_dtype(_DTYPES[entry["dtype"]]), math.prod(entry["shape"])
        start, end = entry["data_offsets"]
        if count * dtype.itemsize != end - start:
            raise _damaged(f"the shape of {name!r} does not fit its bytes")
        arrays[name] = np.fromfile(file, dtype, count).reshape(entry["shape"])
    return dict(sorted(arrays.items()))


def _numpy_dtype(name: str) -> np.dtype:
    if hasattr(np, name):
        return np.dtype(name)
    require("ml_dtypes", f"A file of {name} weights")
    import ml_dtypes

    return np.dtype(getattr(ml_dtypes, name))


def _damaged(reason: str) -> ValueError:
    return ValueError(f"it is cut short or damaged ({reason})")
