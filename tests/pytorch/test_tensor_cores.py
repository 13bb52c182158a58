"""PyTorch's products on emulated tensor cores, against what an H200 gave."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import autograd_lab as al
from autograd_lab import precision
from autograd_lab.course import records

CALLS = {
    "matmul": lambda a, b: a @ b,
    "linear": lambda a, b: F.linear(a, b.T),
    "conv1d": lambda a, b: F.conv1d(a[:, :, None], b.T[:, :, None])[:, :, 0],
    "addmm": lambda a, b: torch.addmm(b[0], a, b, beta=0, alpha=-1).neg(),
}


@pytest.mark.parametrize("name", CALLS)
def test_products_give_the_recorded_bits(name):
    a, b, _, on_h200 = records.products()["tf32.normal"]
    run = al.from_torch(CALLS[name])
    assert (run(a, b).numpy() != on_h200).any()
    with precision.tensor_cores(tf32=True):
        np.testing.assert_array_equal(run(a, b), on_h200)


@pytest.mark.parametrize("name", CALLS)
def test_under_autocast_a_term_far_below_its_neighbour_is_cut_off(name):
    a = np.zeros((2, 32), "float32")
    a[:, [0, 1, 16]] = 4, -(2.0**-23), -4
    a[:, 2] = 2.0**-24
    run, b = al.from_torch(CALLS[name], autocast="float16"), np.ones((32, 2), "float32")
    with precision.tensor_cores():
        # Cut to 25 places, the first block is 4 - 2**-23. Cut to 23, it is 4 - 2**-22.
        assert run(a, b).tolist() == [[-(2.0**-22)] * 2] * 2
