"""Ordinary rounding is no finding."""

import pytest

import autograd_lab as al
from tests.diagnosis.healthy import PROGRAMS, Kit

SEEDS = [0, *[pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8)]]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_a_healthy_program_gets_no_finding(program, dtype, seed):
    made = program(Kit(dtype, seed))
    report = al.diagnose(*made) if isinstance(made, tuple) else al.diagnose(made, loss_scale=256)
    assert not report.findings, report
    assert dtype in {row.dtype for row in report.ranges}
