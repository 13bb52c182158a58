import warnings

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import testing
from autograd_lab.optimizers import SGD, Adam, LossScaleOptimizer
from autograd_lab.precision import DynamicLossScale, LossScaleGradientTape
from tests.replicas.support import replica_id


def by_minimize(optimizer, loss_fn, w):
    optimizer.minimize(loss_fn, [w])


def by_hand(optimizer, loss_fn, w):
    with al.GradientTape() as tape:
        scaled = optimizer.get_scaled_loss(loss_fn())
    gradients = optimizer.get_unscaled_gradients(tape.gradient(scaled, [w]))
    optimizer.apply_gradients(zip(gradients, [w], strict=True))


each_way = pytest.mark.parametrize("way", [by_minimize, by_hand])


def test_get_gradients_scales_and_unscales(mode):
    optimizer, v = LossScaleOptimizer(SGD(1), 10), al.Variable([2.0])
    probe = testing.expect_gradient(10.0)
    mode.check(lambda: optimizer.get_gradients(lambda: probe(v), [v]), [[1]])


@each_way
def test_a_step_scales_and_unscales(mode, way):
    optimizer, v = LossScaleOptimizer(SGD(2), 10), al.Variable([5.0])
    probe = testing.expect_gradient(10 / mode.count)
    mode.results(lambda: way(optimizer, lambda: probe(v) / mode.count, v))
    assert v.tolist() == [3]
    assert [(update.scale, update.loss) for update in optimizer.loss_scale.history] == [(10, 5)]


@pytest.mark.parametrize("scale", [4, "dynamic"])
def test_a_skipped_step_changes_no_weight_slot_or_count(mode, scale):
    optimizer, v, seen = LossScaleOptimizer(SGD(1, momentum=0.5), scale), al.Variable(1.0), []
    step = mode.wrap(lambda g: optimizer.apply_gradients([(g / mode.count, v)]))
    for g in 1.0, np.inf, 1.0:
        mode.strategy.run(step, (al.constant(g),))
        counts = optimizer.iterations.item(), optimizer.skipped_steps.item()
        seen.append((v.item(), optimizer.get_slot(v, "momentum").item(), *counts))
    assert seen == [(0, -1, 1, 0), (0, -1, 1, 1), (-1.5, -1.5, 2, 1)]


@each_way
@pytest.mark.parametrize("limit", ["clipvalue", "clipnorm", "global_clipnorm"])
def test_clipping_comes_after_unscaling_and_the_check(mode, way, limit):
    optimizer, v = LossScaleOptimizer(SGD(1, **{limit: 2}), 4), al.Variable(5.0)
    step = mode.wrap(lambda g: way(optimizer, lambda: g * v / mode.count, v))
    for g in 3.0, np.inf:
        mode.strategy.run(step, (al.constant(g),))
        assert v == 3


def test_gradients_accumulate_unscaled(mode):
    scale, v = DynamicLossScale(8), al.Variable(5.0)
    optimizer = LossScaleOptimizer(SGD(1, gradient_accumulation_steps=2), scale)
    step = mode.wrap(lambda g: optimizer.minimize(lambda: g * v / mode.count, [v]))
    for g in 1.0, np.inf, 1.0:
        mode.strategy.run(step, (al.constant(g),))
    assert [update.scale for update in scale.history] == [8, 8, 4]
    assert (v.item(), optimizer.iterations.item()) == (4, 1)


@each_way
def test_the_scale_is_capped_for_a_float16_loss(mode, way):
    for scale in 2**16, DynamicLossScale(2**15, increment_period=1):
        optimizer, v = LossScaleOptimizer(SGD(1), scale), al.Variable(64.0, "float16")
        step = mode.wrap(lambda o=optimizer, v=v: way(o, lambda: v / 16 / mode.count, v))
        for _ in range(2):
            mode.strategy.run(step)
        assert v == 64 - 2 / 16
        assert [update.next_scale for update in optimizer.loss_scale.history] == [2**15] * 2


@each_way
def test_a_float16_weights_gradient_does_not_underflow_when_it_is_unscaled(way):
    optimizer, v = LossScaleOptimizer(SGD(2**25), 2**15), al.Variable(1.0, "float16")
    way(optimizer, lambda: al.cast(v * 2**-13 * 2**-13, "float32"), v)
    assert v == 0.5


def test_an_overflow_on_one_replica_is_skipped_by_all(mode):
    optimizer, v, last = LossScaleOptimizer(SGD(1)), al.Variable(1.0), mode.count - 1
    mode.results(lambda: optimizer.minimize(lambda: v * (1e38 if replica_id() == last else 1), v))
    assert (v.item(), optimizer.loss_scale().item()) == (1, 2**14)
    assert optimizer.loss_scale.history[0].replicas == (last,)


def test_finite_gradients_with_an_infinite_sum_are_skipped(mode):
    optimizer, v = LossScaleOptimizer(SGD(0)), al.Variable(1.0)
    mode.results(lambda: optimizer.apply_gradients([(3e38, v)]))
    assert (v.item(), optimizer.skipped_steps.item()) == (1, mode.count - 1)


def test_a_sparse_step_is_checked_too(mode):
    optimizer, table = LossScaleOptimizer(SGD(1)), al.Variable([0.0, 0.0, 0.0])
    step = mode.wrap(lambda g: optimizer.minimize(lambda: g * al.gather(table, [2, 2]), [table]))
    for g in np.nan, 1 / mode.count:
        mode.strategy.run(step, (al.constant(g),))
    assert table.tolist() == [0, 0, -2]


def test_a_tape_and_an_optimizer_cannot_both_update_a_scale(mode):
    scale, v = DynamicLossScale(), al.Variable(1.0)
    optimizer = LossScaleOptimizer(SGD(1), scale)

    def step(optimizer):
        with LossScaleGradientTape(scale) as tape:
            loss = v / mode.count
        optimizer.apply_gradients([(tape.gradient(loss, v), v)])

    with pytest.raises(RuntimeError, match="update it twice"):
        mode.results(lambda: step(optimizer))
    assert v == 1
    mode.results(lambda: step(optimizer.inner_optimizer))  # Each alone is fine, step by step.
    mode.results(lambda: optimizer.minimize(lambda: v / mode.count, [v]))
    assert v == -1


def test_an_optimizer_cannot_be_wrapped_twice():
    with pytest.raises(ValueError, match="scale the loss twice"):
        LossScaleOptimizer(LossScaleOptimizer(SGD()))
    with pytest.raises(TypeError, match="Wrap an optimizer"):
        LossScaleOptimizer(SGD)


@pytest.mark.parametrize(
    ("scale", "factor", "message"),
    [
        (lambda: DynamicLossScale(4), np.nan, "scale of 1, so scaling cannot help"),
        (lambda: 8, np.nan, "the loss itself, so scaling cannot help"),
        (lambda: 2**24, 1e37, "scale 2**24. Lower it"),
    ],
)
def test_thirty_hopeless_steps_give_one_warning(mode, scale, factor, message):
    optimizer, v = LossScaleOptimizer(Adam(), scale()), al.Variable(1.0)
    step = mode.wrap(lambda: optimizer.minimize(lambda: v * factor, [v]))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for count in range(65):
            assert count >= 30 or not caught
            mode.strategy.run(step)
    texts = [str(warning.message) for warning in caught]
    assert [message in text and "diagnose" in text for text in texts] == [
        True
    ] * mode.strategy.is_chief
    assert (v.item(), optimizer.skipped_steps.item()) == (1, 65)


def test_forgetting_to_unscale_is_pointed_out():
    optimizer, v = LossScaleOptimizer(SGD(1), 4), al.Variable(1.0)
    with al.GradientTape() as tape:
        scaled = optimizer.get_scaled_loss(2 * v)
    with pytest.warns(UserWarning, match="get_unscaled_gradients was not"):
        optimizer.apply_gradients([(tape.gradient(scaled, v), v)])


def test_unscaling_keeps_the_nest_none_and_sparseness():
    sparse = al.IndexedSlices([8.0], [1], [2])
    found = LossScaleOptimizer(SGD(), 4).get_unscaled_gradients({"a": (2.0, None), "b": sparse})
    assert found["a"] == (0.5, None)
    assert found["b"].values.tolist() == [2]


def test_settings_are_the_wrapped_optimizers():
    inner = Adam(0.5, beta_1=0.25)
    optimizer = LossScaleOptimizer(inner)
    assert (optimizer.learning_rate.item(), optimizer.beta_1) == (0.5, 0.25)
    optimizer.learning_rate, optimizer.clipnorm = 2, 3
    assert (inner.learning_rate.item(), inner.clipnorm, optimizer.clipnorm) == (2, 3, 3)
    with pytest.raises(AttributeError, match="cannot be set"):
        optimizer.loss_scale = 8
