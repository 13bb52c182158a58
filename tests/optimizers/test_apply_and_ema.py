"""Keras 3's `apply` and `scale_loss`, and the moving average of the weights."""

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import nn
from autograd_lab.optimizers import SGD, LossScaleOptimizer

wrapped = pytest.mark.parametrize("wrap", [lambda f: f, al.jit], ids=["eager", "jit"])


def scaled_gradients(optimizer, v, factor=2.0**-13):
    with al.GradientTape() as tape:
        loss = optimizer.scale_loss((v.astype("float16") * factor * factor).astype("float32"))
    return tape.gradient(loss, [v])


@wrapped
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scaling, expected", [(LossScaleOptimizer, 0.5), (lambda inner: inner, 1)])
def test_a_scaled_step_saves_a_gradient_that_float16_would_lose(wrap, scaling, expected):
    v, optimizer = al.Variable(1.0), scaling(SGD(2**24))
    step = wrap(lambda: optimizer.apply(scaled_gradients(optimizer, v), [v]))
    step(), step()
    assert v == expected


def test_apply_skips_a_step_that_overflows():
    v, optimizer = al.Variable(1.0), LossScaleOptimizer(SGD(use_ema=True))
    optimizer.apply(scaled_gradients(optimizer, v, 4), [v])
    optimizer.finalize_variable_values([v])
    assert (v, optimizer.skipped_steps, optimizer.loss_scale()) == (1, 1, 2**14)


def test_mixing_the_two_ways_to_scale_is_never_silent():
    v, optimizer = al.Variable(1.0), LossScaleOptimizer(SGD())
    with pytest.warns(UserWarning, match="no loss was scaled"):
        optimizer.apply([0.0], [v])
    with pytest.raises(RuntimeError, match=r"Call `apply\(gradients, variables\)`"):
        optimizer.apply_gradients(zip(scaled_gradients(optimizer, v), [v], strict=True))
    assert v == 1
    with pytest.warns(UserWarning, match="get_unscaled_gradients has too"):
        optimizer.apply(optimizer.get_unscaled_gradients(scaled_gradients(optimizer, v)), [v])


def test_apply_remembers_the_variables():
    a, b, optimizer = al.Variable(0.0), al.Variable(0.0), SGD(1)
    with pytest.raises(ValueError, match="2 gradients for 0 Variables"):
        optimizer.apply([1.0, 2.0])
    with pytest.raises(TypeError, match="call `apply_gradients`"):
        optimizer.apply([(1.0, a)])
    with pytest.warns(UserWarning, match="None"):
        optimizer.apply([None, 2.0], [a, b])
    optimizer.apply([1.0, 2.0])
    assert (a, b) == (-1, -4)


@wrapped
@pytest.mark.parametrize(
    "frequency, weights, average", [(None, [1, 2, 3], 2.25), (2, [1, 1.5, 2.5], 2)]
)
def test_the_average_starts_at_the_first_update(wrap, frequency, weights, average):
    v = al.Variable(0.0)
    optimizer = SGD(1, use_ema=True, ema_momentum=0.5, ema_overwrite_frequency=frequency)
    step = wrap(lambda: optimizer.apply([-1.0], [v]))
    assert [(step(), v.item())[1] for _ in range(3)] == weights
    optimizer.finalize_variable_values([v])
    assert v == average == optimizer.get_slot(v, "ema")


def test_a_weight_that_joins_later_is_not_averaged_with_zero():
    early, late, optimizer = (
        al.Variable(0.0),
        al.Variable(8.0),
        SGD(1, use_ema=True, ema_momentum=0.75),
    )
    optimizer.apply([1.0], [early])
    optimizer.apply([1.0, 4.0], [early, late])
    assert optimizer.get_slot(late, "ema") == 7


def test_fit_ends_on_the_average():
    model = nn.Sequential([nn.Dense(1, use_bias=False, kernel_initializer="zeros")])
    model.compile(SGD(1, use_ema=True, ema_momentum=0.5), lambda y, prediction: -prediction)
    model.fit(np.ones(3), np.ones(3), batch_size=1, verbose=0)
    assert model.weights[0].item() == 2.25


def test_a_subclass_keeps_its_own_attributes_of_those_names():
    class Mine(SGD):
        def __init__(self):
            self.ema_overwrite_frequency = "never"
            super().__init__(1)
            self.use_ema, self.ema_momentum = True, None

    model = nn.Sequential([nn.Dense(1, use_bias=False, kernel_initializer="zeros")])
    model.compile(mine := Mine(), lambda y, prediction: -prediction)
    model.fit(np.ones(3), np.ones(3), batch_size=1, verbose=0)
    assert model.weights[0].item() == 3
    assert (mine.use_ema, mine.ema_momentum, mine.ema_overwrite_frequency) == (True, None, "never")
    assert "use_ema" not in mine.get_config()


def test_only_the_constructor_turns_the_average_on():
    assert LossScaleOptimizer(SGD(use_ema=True)).use_ema
    with pytest.raises(AttributeError, match="Give it to the constructor"):
        SGD().use_ema = True
