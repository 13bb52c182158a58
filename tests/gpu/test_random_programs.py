"""Random layouts, control flow and stacks of transforms, through the CUDA text."""

import pytest

import autograd_lab as al
from tests.engine.test_random_programs import check_random_stacks
from tests.gpu.support import on_gpu
from tests.native.test_random_layouts import check


@pytest.mark.parametrize("seed", range(12))
def test_a_random_program_matches_eager(gpu, packs, seed):
    check(seed, on_gpu)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 300))
def test_many_more_random_programs_match_eager(gpu, packs, seed):
    check(seed, on_gpu)


@pytest.mark.parametrize("count", [8, pytest.param(150, marks=pytest.mark.slow)])
def test_random_stacks_of_transforms_give_the_derivative(gpu, count):
    with al.device("gpu:0"):
        check_random_stacks(count)
