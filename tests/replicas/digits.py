"""One short run on the digits, to be compared between numbers of replicas."""

import numpy as np

import autograd_lab as al
from autograd_lab import data, distribute, nn, optimizers

UNEVEN_LAST_BATCH, TINY_LAST_BATCH = 3 * 32 + 7, 3 * 32 + 1


def train(strategy, rows, eagerly=False):
    """The weights, moving statistics and reported figures after two shuffled epochs."""
    (x, y), (x_test, y_test) = data.load_digits()
    with (strategy or distribute.get_strategy()).scope():
        al.random.seed(0)
        model = nn.Sequential(
            [
                nn.Input((64,)),
                nn.Dense(24, "tanh", kernel_regularizer="l2"),
                nn.BatchNormalization(),
                nn.Dense(10, "softmax"),
            ]
        )
        optimizer = optimizers.SGD(0.1, momentum=0.9)
        model.compile(optimizer, "sparse_categorical_crossentropy", ["accuracy"], eagerly)
    validation = x_test[:33], y_test[:33]
    history = model.fit(x[:rows], y[:rows], epochs=2, validation_data=validation, verbose=0)
    assert history.history["loss"][1] < 0.75 * history.history["loss"][0]
    return [*model.get_weights(), *history.history.values(), model.predict(x_test[:5], verbose=0)]


def assert_same(actual, expected):
    for pair in zip(actual, expected, strict=True):
        np.testing.assert_allclose(*pair, atol=2e-5)
