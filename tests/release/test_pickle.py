"""Values that a release pickled open, compute and have gradients."""

import pickle

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import nn, precision
from tests.release.surface import RELEASES

# A third, rounded to each dtype, shows that the dtype came back with the values.
THIRDS = {
    "float64": 1 / 3,
    "float32": 11184811 / 2**25,
    "float16": 1365 / 2**12,
    "bfloat16": 171 / 2**9,
    "float8_e4m3fn": 11 / 2**5,
    "emulated": 43 / 2**7,
}


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def opened(request):
    return pickle.loads((request.param / "values.pickle").read_bytes())


@pytest.mark.parametrize("dtype", THIRDS)
def test_pickled_tensors_and_variables_compute_and_have_gradients(opened, dtype):
    x, v = opened["tensors"][dtype], opened["variables"][dtype]
    assert (type(x), type(v), v.name, v.trainable) == (al.Tensor, al.Variable, dtype, True)
    assert x.tolist() == v.tolist() == [1.5, -2.0, 0.25]
    assert (x[0] / 4.5).item() == (v[0] / 4.5).item() == THIRDS[dtype]
    with al.GradientTape() as tape:
        tape.watch(x)
        y = anp.sum(x * v + v)
    dx, dv = tape.gradient(y, [x, v])
    assert (dx.tolist(), dv.tolist()) == ([1.5, -2.0, 0.25], [2.5, -1.0, 1.25])
    al.jit(lambda x: v.assign_add(x).value)(x)
    assert v.tolist() == [3.0, -4.0, 0.5]


def test_pickled_indices_masks_and_sparse_gradients_work(opened):
    x, integers, mask = opened["tensors"]["float32"], opened["integers"], opened["mask"]
    assert (integers.dtype, mask.dtype) == (np.int32, np.bool_)
    assert al.grad(lambda x: anp.sum(x[integers]))(x).tolist() == [1, 0, 2]
    assert x[mask].tolist() == [1.5, 0.25]
    assert isinstance(opened["slices"], al.IndexedSlices)
    assert opened["slices"].dense().tolist() == [[0], [0], [3]]


def test_pickled_weights_are_watched_unless_frozen(opened):
    (kernel,), frozen = opened["weights"], opened["frozen"]
    with al.GradientTape() as tape:
        y = anp.sum(kernel * frozen)
    gradient, none = tape.gradient(y, [kernel, frozen])
    assert (kernel.dtype, gradient.tolist(), none) == (np.float32, [[3], [3]], None)


def test_pickled_formats_functions_and_histories_are_todays(opened):
    assert opened["format"] == precision.Format(4, 5)
    assert precision.quantize(al.constant(1 / 3), opened["format"]).item() == THIRDS["emulated"]
    assert opened["functions"] == [anp.sin, anp.sum, nn.relu]
    assert opened["history"]["loss"] == [1.0]
