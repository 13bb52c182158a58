"""Each optimizer against its textbook formula in NumPy."""

import copy
import json

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import optimizers
from autograd_lab.optimizers import SGD, Adam, AdamW, LossScaleOptimizer, RMSprop, schedules
from autograd_lab.optimizers.saving import load_state, saved_state

RNG = np.random.default_rng(0)
START = RNG.normal(size=(4, 2))
GRADIENTS = RNG.normal(size=(5, 4, 2)) * np.array([3, 1, 0.01, 0.01, 1])[:, None, None]


def sgd(gradients, learning_rate=0.01, momentum=0.0, nesterov=False, weight_decay=0.0):
    w, velocity = START, 0
    for g in gradients:
        velocity = momentum * velocity + g
        direction = g + momentum * velocity if nesterov else velocity
        w = w - learning_rate * (direction + weight_decay * w)
    return w


def adam(gradients, beta_1=0.9, beta_2=0.999, epsilon=1e-7, amsgrad=False, weight_decay=0.0):
    w, m, v, peak = START, 0, 0, 0
    for t, g in enumerate(gradients, 1):
        m, v = beta_1 * m + (1 - beta_1) * g, beta_2 * v + (1 - beta_2) * g**2
        peak = np.maximum(peak, v) if amsgrad else v
        root = (np.sqrt(peak) + epsilon) / np.sqrt(1 - beta_2**t)
        w = w - 1e-3 * (m / (1 - beta_1**t) / root + weight_decay * w)
    return w


def rmsprop(gradients, rho=0.9, momentum=0.0, epsilon=1e-7, centered=False):
    w, mean, square, velocity = START, 0, 0, 0
    for g in gradients:
        mean, square = rho * mean + (1 - rho) * g, rho * square + (1 - rho) * g**2
        velocity = momentum * velocity + g / np.sqrt(square - centered * mean**2 + epsilon)
        w = w - 1e-3 * velocity
    return w


CASES = [
    (SGD, sgd, {}),
    (SGD, sgd, {"learning_rate": 0.1, "momentum": 0.9}),
    (SGD, sgd, {"momentum": 0.5, "nesterov": True}),
    (SGD, sgd, {"weight_decay": 0.1}),
    (Adam, adam, {}),
    (Adam, adam, {"beta_1": 0.5, "beta_2": 0.6, "epsilon": 0.1, "amsgrad": True}),
    (AdamW, lambda gradients: adam(gradients, weight_decay=0.004), {}),
    (RMSprop, rmsprop, {}),
    (RMSprop, rmsprop, {"rho": 0.5, "momentum": 0.3, "epsilon": 0.1, "centered": True}),
]
each_rule = pytest.mark.parametrize(
    ("kind", "reference", "options"),
    CASES,
    ids=[f"{c[0].__name__}-{'-'.join(c[2])}" for c in CASES],
)


def trained(optimizer, gradients, w=None):
    w = al.Variable(START) if w is None else w
    for g in gradients:
        optimizer.apply_gradients([(g, w)])
    return w


@each_rule
def test_the_rule_in_every_mode(mode, kind, reference, options):
    optimizer, w = kind(**options), al.Variable(START)
    step = mode.wrap(lambda g: optimizer.apply_gradients([(g / mode.count, w)]))
    for g in GRADIENTS:
        mode.strategy.run(step, (g,))
    np.testing.assert_allclose(
        w.numpy() - START, reference(GRADIENTS, **options) - START, rtol=1e-9
    )
    assert optimizer.iterations == len(GRADIENTS)


@each_rule
@pytest.mark.parametrize("extra", [{}, {"clipnorm": 0.5}, {"gradient_accumulation_steps": 2}])
def test_a_sparse_gradient_acts_as_its_dense_form(kind, reference, options, extra):
    sparse = [al.IndexedSlices(g[:3], [i % 4, 1, 1], (4, 2)) for i, g in enumerate(GRADIENTS)]
    expected = trained(kind(**options, **extra), map(np.asarray, sparse)).numpy()
    np.testing.assert_allclose(trained(kind(**options, **extra), sparse), expected, rtol=1e-12)


@each_rule
def test_a_saved_optimizer_goes_on_bit_for_bit(kind, reference, options):
    rate = schedules.ExponentialDecay(0.1, 2, 0.5)
    extra = {"learning_rate": rate, "gradient_accumulation_steps": 2, "rounding": "stochastic"}
    scale = al.precision.DynamicLossScale(8, increment_period=2)
    first = LossScaleOptimizer(kind(**options | extra), scale)
    w = trained(
        first,
        [*GRADIENTS[:3], GRADIENTS[0] * np.inf, *GRADIENTS[3:]],
        al.Variable(START, "bfloat16"),
    )
    second = optimizers.deserialize(json.loads(json.dumps(optimizers.serialize(first))))
    twin = al.Variable(w)
    load_state(second, {"w": twin}, saved_state(first, {"w": w}))
    assert trained(second, GRADIENTS, twin).tolist() == trained(first, GRADIENTS, w).tolist()
    assert [v.tolist() for v in second.variables] == [v.tolist() for v in first.variables]


@pytest.mark.parametrize(
    ("change", "message"),
    [({"iterations": None}, "missing"), ({"slots/w/momentum": np.zeros(3)}, "must be float64")],
)
def test_state_that_does_not_fit_changes_nothing(change, message):
    first, second = Adam(), Adam()
    weights = {"w": trained(first, GRADIENTS)}
    saved = {k: v for k, v in (saved_state(first, weights) | change).items() if v is not None}
    with pytest.raises(ValueError, match=message):
        load_state(second, weights, saved)
    assert second.iterations == 0


@each_rule
def test_a_preview_is_the_next_update_and_changes_nothing(kind, reference, options):
    optimizer, w = LossScaleOptimizer(kind(**options, clipvalue=0.5)), al.Variable(START)
    for g in GRADIENTS[:2]:
        state, before = [v.tolist() for v in optimizer.variables], w.numpy()
        (update,) = optimizer._preview([(g, w)])
        assert [v.tolist() for v in optimizer.variables] == state
        np.testing.assert_array_equal(trained(optimizer, [g], w), before + update.numpy())


def test_a_large_weight_is_previewed_in_parts_that_add_up_to_its_update():
    rng = np.random.default_rng(0)
    optimizer, w = Adam(weight_decay=0.1), al.Variable(rng.normal(size=(1000, 700)), "float32")
    for g in rng.normal(size=(2, 1000, 700)).astype("float32"):
        before, (update,) = w.numpy(), optimizer._preview([(g, w)])
        np.testing.assert_array_equal(trained(optimizer, [g], w), before + update.numpy())


def test_a_copy_has_its_own_state():
    optimizer = LossScaleOptimizer(Adam())
    w = trained(optimizer, GRADIENTS[:2])
    other, twin = copy.deepcopy((optimizer, w))
    np.testing.assert_allclose(trained(other, GRADIENTS[2:], twin), adam(GRADIENTS), rtol=1e-9)
    assert optimizer.iterations == 2


def test_state_is_float32_for_a_float16_weight(mode):
    optimizer, w = Adam(), al.Variable([1, 1, 1], "float16")
    g = np.float16([0, 1e-3, 1])
    mode.results(lambda: optimizer.apply_gradients([(g, w)]))
    np.testing.assert_array_equal(w.numpy(), np.float16([1, 0.999, 0.999]), strict=True)
    assert optimizer.get_slot(w, "velocity").dtype == np.float32


@pytest.mark.parametrize(("rounding", "mean"), [("nearest", 1), ("stochastic", 0.98)])
def test_stochastic_rounding_keeps_updates_below_the_last_bit(mode, rounding, mean):
    optimizer = SGD(1e-3, rounding=rounding)
    weights = [al.Variable(np.ones(2000), "bfloat16") for _ in range(2)]
    g = np.full(2000, 1 / mode.count)
    step = mode.wrap(lambda: optimizer.apply_gradients([(g, w) for w in weights]))
    for _ in range(20):
        mode.strategy.run(step)
    first, second = (w.numpy().astype(float) for w in weights)
    assert first.mean() == pytest.approx(mean, abs=1e-3)
    assert np.array_equal(first, second) == (rounding == "nearest")


class SignDescent(optimizers.Optimizer):
    def __init__(self, learning_rate=1.0, memory=0.5, **options):
        super().__init__(learning_rate, **options)
        self.memory = memory

    def slot_names(self):
        return ["mean"]

    def compute_update(self, g, slots, rate, step):
        slots["mean"] = self.memory * slots["mean"] + g
        return -rate * al.numpy.sign(slots["mean"])

    def get_config(self):
        return super().get_config() | {"memory": self.memory}


def test_a_users_own_rule_gets_everything_around_it():
    saved = optimizers.serialize(LossScaleOptimizer(SignDescent(memory=0.75)))
    with pytest.raises(ValueError, match="custom_objects"):
        optimizers.deserialize(saved)
    optimizer, w = optimizers.deserialize(saved, {"SignDescent": SignDescent}), al.Variable(0.0)
    step = al.jit(lambda g: optimizer.apply_gradients([(g, w)]))
    for g in 4.0, np.nan, -2.5:
        step(g)
    assert w == -2
    optimizer.memory = 0
    step(-0.1)
    assert w == -1
