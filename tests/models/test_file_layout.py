"""Our reader and writer of safetensors files, against the library that defines the format."""

import json

import numpy as np
import pytest
import safetensors
import safetensors.numpy

from autograd_lab.nn.saving import layout

ARRAYS = {
    "flags": np.array([True, False, True]),
    "turned": np.arange(6, dtype=np.float16).reshape(2, 3).T,
    "scalar": np.array(2**40),
    "empty": np.zeros((0, 3), np.float32),
    'é "x"': np.float64([np.inf, -0.0]),
}


def read(content, tmp_path):
    (path := tmp_path / "file").write_bytes(content)
    with path.open("rb") as file:
        metadata, entries = layout.read_header(file, len(content))
        return metadata, layout.read_arrays(file, entries)


def test_each_reads_what_the_other_writes(tmp_path):
    theirs = safetensors.numpy.save({k: x.copy() for k, x in ARRAYS.items()}, {"a": "b"})
    metadata, by_us = read(theirs, tmp_path)
    assert metadata == {"a": "b"}
    for found in by_us, safetensors.numpy.load(layout.to_bytes(ARRAYS, {"a": "b"})):
        assert found.keys() == ARRAYS.keys()
        for name, array in ARRAYS.items():
            np.testing.assert_array_equal(found[name], array, strict=True)


@pytest.mark.parametrize(
    "change",
    [
        {"data_offsets": [0, 8]},
        {"data_offsets": [8, 2**60], "shape": [2**58 - 2]},
        {"data_offsets": [8]},
        {"data_offsets": "8"},
        {"shape": [3]},
        {"shape": [-1, -2]},
        {"shape": [2.0]},
        {"shape": None},
        {"dtype": "F64"},
        {"dtype": ["F32"]},
    ],
    ids=str,
)
def test_both_refuse_a_damaged_header(change, tmp_path):
    def content(change):
        first = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}
        text = json.dumps({"a": first, "b": first | {"data_offsets": [8, 16]} | change}).encode()
        return len(text).to_bytes(8, "little") + text + bytes(16)

    assert read(content({}), tmp_path)[1].keys() == {"a", "b"}
    with pytest.raises(safetensors.SafetensorError):
        safetensors.numpy.load(content(change))
    with pytest.raises(ValueError, match="cut short or damaged"):
        read(content(change), tmp_path)
