"""What surrounds a rule: clipping, accumulation, the learning rate, and bad input."""

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import optimizers
from autograd_lab.optimizers import SGD, Adam, AdamW, RMSprop, schedules
from autograd_lab.optimizers.saving import load_state, saved_state


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        ({"clipvalue": 3.5}, [3, -3.5, 3.5]),
        ({"clipnorm": 10}, [3, -4, 10]),
        ({"global_clipnorm": 6.5}, [1.5, -2, 6]),
        ({"global_clipnorm": 100}, [3, -4, 12]),
    ],
)
def test_clipping_sees_the_sum_over_replicas(mode, limit, expected):
    optimizer, a, b = SGD(1, **limit), al.Variable([0.0, 0.0]), al.Variable(0.0)
    pairs = [(np.array([3, -4]) / mode.count, a), (12 / mode.count, b)]
    mode.results(lambda: optimizer.apply_gradients(pairs))
    np.testing.assert_allclose([*a.tolist(), b.item()], -np.array(expected), rtol=1e-6)


@pytest.mark.parametrize(("g", "expected"), [([0, 0], [0, 0]), ([3e30, 4e30], [-0.6, -0.8])])
def test_clipping_by_norm_survives_zero_and_huge_gradients(g, expected):
    w = al.Variable([0.0, 0.0])
    SGD(1, clipnorm=1).apply_gradients([(g, w)])
    np.testing.assert_allclose(w, expected, rtol=1e-6)


def test_accumulation_applies_the_mean_on_the_last_call(mode):
    optimizer, w, seen = SGD(1, gradient_accumulation_steps=3, clipvalue=4), al.Variable(0.0), []
    step = mode.wrap(lambda g: optimizer.apply_gradients([(g / mode.count, w)]))
    for g in 9.0, 1.0, -4.0, 5.0, 5.0, 5.0:
        mode.strategy.run(step, (al.constant(g),))
        seen.append((w.item(), optimizer.iterations.item()))
    assert seen == [(0, 0), (0, 0), (-2, 1), (-2, 1), (-2, 1), (-6, 2)]


@pytest.mark.filterwarnings("ignore:The gradient is None")
def test_accumulation_counts_a_missing_gradient_as_zero():
    optimizer = SGD(1, gradient_accumulation_steps=2)
    a, b = al.Variable(0.0), al.Variable(0.0)
    optimizer.apply_gradients([(1.0, a), (4.0, b)])
    optimizer.apply_gradients([(1.0, a), (None, b)])
    assert (a.item(), b.item()) == (-1, -2)


@pytest.mark.parametrize(
    "pairs", [list, lambda pairs: zip(*zip(*pairs, strict=True), strict=True)], ids=["list", "zip"]
)
def test_jitted_apply_gradients_updates_on_every_call(pairs):
    optimizer, w = SGD(1, momentum=0.5), al.Variable(1.0)
    step, seen = al.jit(optimizer.apply_gradients), []
    for g in 1.0, 1.0, 2.0:
        step(pairs([(al.constant(g), w)]))
        seen.append(w.item())
    assert seen == [0, -1.5, -4.25]


def test_a_compiled_step_follows_its_settings():
    optimizer, w, traces = SGD(1), al.Variable(0.0), []

    @al.jit
    def step():
        traces.append(None)
        optimizer.minimize(lambda: 4 * w, [w])

    def stride():
        before = w.item()
        step()
        return before - w.item()

    assert stride() == 4
    optimizer.learning_rate = 0.5
    assert stride() == 2
    optimizer.learning_rate.assign(0.25)
    assert (stride(), len(traces)) == (1, 1)
    optimizer.clipvalue = 1
    assert stride() == 0.25
    optimizer.learning_rate = lambda step: step
    assert [stride(), stride()] == [4, 5]
    optimizer.learning_rate = 2
    assert stride() == 2


def test_a_rate_can_be_set_from_compiled_code():
    optimizer = SGD(1)

    @al.jit
    def halve():
        optimizer.learning_rate = optimizer.learning_rate / 2

    halve()
    halve()
    assert optimizer.learning_rate == 0.25


def test_a_variable_or_a_function_of_nothing_can_be_the_rate():
    rate = al.Variable(1.0)
    for optimizer in SGD(rate), SGD(lambda: rate):
        w = al.Variable(0.0)
        for value in 1.0, 10.0:
            rate.assign(value)
            optimizer.apply_gradients([(1.0, w)])
        assert w == -11


def test_a_users_variable_as_the_rate_is_saved_by_its_value():
    optimizer = SGD(al.Variable(0.5))
    loaded = optimizers.deserialize(optimizers.serialize(optimizer))
    load_state(loaded, {}, saved_state(optimizer, {}))
    assert loaded.learning_rate == 0.5


def test_a_variable_that_is_listed_twice_takes_one_step():
    optimizer, a, b = SGD(1), al.Variable(2.0), al.Variable(3.0)
    assert optimizer.get_gradients(lambda: a * b, [a, a, b]) == [3, 3, 2]
    optimizer.minimize(lambda: a * b, [a, a, b])
    assert (a.item(), b.item()) == (-1, 1)


def test_steps_run_in_a_compiled_loop():
    optimizer, w = SGD(schedules.PiecewiseConstantDecay([1], [0.25, 0.125])), al.Variable(1.0)

    def step(carry, _):
        return carry, optimizer.minimize(lambda: w * w, [w])

    _, losses = al.jit(lambda: al.scan(step, 0, None, length=3))()
    assert (losses.tolist(), w.item()) == ([1, 1 / 4, 1 / 16], 3 / 16)


def test_weights_can_be_spared_from_decay():
    optimizer = AdamW(1, weight_decay=0.5)
    weights = [al.Variable(1.0, name=name) for name in ("kernel", "dense/bias", None)]
    optimizer.exclude_from_weight_decay([weights[2]], var_names=["bias"])
    optimizer.apply_gradients((0.0, w) for w in weights)
    assert [w.item() for w in weights] == [0.5, 1, 1]
    other, named = AdamW(1, weight_decay=0.5), dict(zip("abc", weights, strict=True))
    load_state(other, named, saved_state(optimizer, named))
    other.apply_gradients((0.0, w) for w in weights)
    assert [w.item() for w in weights] == [0.25, 1, 1]


def test_a_missing_gradient_is_named():
    a, b = al.Variable(1.0, name="used"), al.Variable(1.0, name="unused")
    with pytest.warns(UserWarning, match="None for Variable 'unused'") as caught:
        SGD(1).minimize(lambda: 2 * a, [a, b])
    assert caught[0].filename == __file__
    assert (a.item(), b.item()) == (-1, 1)
    with pytest.raises(ValueError, match="No gradients at all"):
        SGD(1).minimize(lambda: 2 * a, [b])


@pytest.mark.parametrize(
    ("second", "error", "message"),
    [
        (lambda w, v: (np.ones(3), v), ValueError, r"shape \(3,\).*shape is \(2,\)"),
        (lambda w, v: (v, np.ones(2)), TypeError, "in this order"),
        (lambda w, v: (np.ones(2), w), ValueError, "listed twice"),
        (lambda w, v: (1.0, al.Variable(1)), TypeError, "Only floats"),
        (lambda w, v: al.constant([1.0, 2.0]), TypeError, "pairs"),
        (lambda w, v: (al.IndexedSlices([1.0], [7], [2]), v), IndexError, "7"),
    ],
)
def test_a_bad_pair_changes_no_weight(second, error, message):
    optimizer, w, v = SGD(), al.Variable([1.0, 1.0]), al.Variable([1.0, 1.0])
    with pytest.raises(error, match=message):
        optimizer.apply_gradients([(np.ones(2), w), second(w, v)])
    assert (w.tolist(), optimizer.iterations.item()) == ([1, 1], 0)


def test_minimize_needs_a_function_that_returns_a_tensor():
    w = al.Variable(1.0)
    with pytest.raises(TypeError, match="lambda"):
        SGD().minimize(w * w, [w])
    with pytest.raises(TypeError, match="must return a Tensor"):
        SGD().minimize(lambda: None, [w])
    with pytest.raises(ValueError, match="no Variables"):
        SGD().minimize(lambda: w * w, [])


@pytest.mark.parametrize(
    ("kind", "name", "bad"),
    [
        (SGD, "learning_rate", -1),
        (SGD, "learning_rate", np.nan),
        (SGD, "learning_rate", "0.1"),
        (SGD, "momentum", 1.5),
        (SGD, "nesterov", "no"),
        (SGD, "clipnorm", 0),
        (SGD, "gradient_accumulation_steps", 0),
        (SGD, "rounding", "up"),
        (Adam, "beta_2", 1),
        (AdamW, "weight_decay", -0.1),
        (RMSprop, "epsilon", -1),
    ],
)
def test_a_bad_setting_is_refused_now_and_later(kind, name, bad):
    with pytest.raises(ValueError, match=name):
        kind(**{name: bad})
    with pytest.raises(ValueError, match=name):
        setattr(kind(), name, bad)


def test_names_from_other_frameworks_get_ours():
    with pytest.raises(TypeError, match="learning_rate"):
        Adam(lr=0.1)
    with pytest.raises(AttributeError, match="learning_rate"):
        Adam().lr = 0.1
    with pytest.raises(TypeError, match="apply_gradients"):
        Adam([al.Variable(1.0)])


def test_optimizers_by_name():
    assert type(optimizers.get("AdamW")) is AdamW
    with pytest.raises(ValueError, match="'rmsprop'"):
        optimizers.get("adagrad")
