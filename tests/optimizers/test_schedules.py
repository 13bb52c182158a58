import json

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import optimizers
from autograd_lab.optimizers import schedules

CASES = [
    (schedules.ExponentialDecay(8, 2, 0.25), {0: 8, 1: 4, 2: 2, 4: 0.5}),
    (schedules.ExponentialDecay(8, 2, 0.25, staircase=True), {1: 8, 2: 2, 3: 2}),
    (schedules.InverseTimeDecay(6, 2, 1), {0: 6, 1: 4, 4: 2}),
    (schedules.PiecewiseConstantDecay([2, 4], [3, 2, 1]), {0: 3, 2: 3, 3: 2, 4: 2, 5: 1}),
    (schedules.PolynomialDecay(5, 4, 1, power=2), {0: 5, 2: 2, 4: 1, 9: 1}),
    (schedules.PolynomialDecay(8, 4, 0, cycle=True), {0: 8, 4: 0, 5: 3, 8: 0}),
    (schedules.CosineDecay(4, 6, alpha=0.5), {0: 4, 2: 3.5, 3: 3, 6: 2, 9: 2}),
    (schedules.CosineDecay(0, 4, warmup_target=2, warmup_steps=2), {0: 0, 1: 1, 2: 2, 4: 1, 6: 0}),
    (schedules.CosineDecayRestarts(8, 2, m_mul=0.5), {0: 8, 1: 4, 2: 4, 4: 2, 6: 2, 14: 1}),
    (schedules.CosineDecayRestarts(8, 2, t_mul=1), {1: 4, 2: 8, 7: 4}),
    (schedules.CosineDecayRestarts(1, 1, t_mul=3), {1: 1, 4: 1, 13: 1, 40: 1, 121: 1}),
]


@pytest.mark.parametrize(("schedule", "rates"), CASES, ids=[type(c[0]).__name__ for c in CASES])
def test_rates_at_known_steps_also_compiled_and_after_a_config(schedule, rates):
    saved = json.loads(json.dumps(optimizers.serialize(optimizers.SGD(schedule))))
    optimizer = optimizers.deserialize(saved)
    np.testing.assert_allclose(
        al.jit(schedule)(np.array(list(rates))), list(rates.values()), atol=1e-12
    )
    for step, rate in rates.items():
        optimizer.iterations.assign(step)
        assert optimizer.learning_rate.item() == pytest.approx(rate)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: schedules.ExponentialDecay(1, 0, 0.5), "decay_steps"),
        (lambda: schedules.PiecewiseConstantDecay([1, 2], [1, 2]), "need 3 values"),
        (lambda: schedules.PiecewiseConstantDecay([2, 1], [1, 2, 3]), "must increase"),
        (lambda: schedules.CosineDecay(1, 10, warmup_steps=5), "warmup_target"),
    ],
)
def test_a_bad_schedule_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
