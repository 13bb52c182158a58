import numpy as np

import autograd_lab.numpy as anp
from autograd_lab import nn


def mean_prediction(y_true, y_pred):
    return anp.mean(y_pred)


def chain(*layers, dtype=None, shape=(1,)):
    """A functional model."""
    x = inputs = nn.Input(shape, dtype=dtype)
    for layer in layers:
        x = layer(x)
    return nn.Model(inputs, x)


def random_array(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def assert_same_weights(first, second, atol=0.0):
    assert first.weights
    for a, b in zip(first.get_weights(), second.get_weights(), strict=True):
        assert a.dtype == b.dtype
        np.testing.assert_allclose(a.astype(float), b.astype(float), rtol=0, atol=atol)
