"""Compiled models for the digits, with the ways in which they go wrong."""

import numpy as np

import autograd_lab as al
from autograd_lab import nn, optimizers, precision

CROSS_ENTROPY = nn.losses.SparseCategoricalCrossentropy(from_logits=True)


def compiled(layers, policy, optimizer, loss=CROSS_ENTROPY, loss_scale=None, **options):
    al.random.seed(0)
    with precision.policy_scope(precision.Policy(policy, loss_scale=loss_scale)):
        model = nn.Sequential([nn.Input((64,)), *layers()])
    model.compile(optimizer, loss, **options)
    return model


def classifier(policy="mixed_float16", loss_scale=None, rate=1e-3, dropout=False, **options):
    def layers():
        hidden = nn.Dense(64, activation="relu", name="hidden")
        return [hidden, *[nn.Dropout(0.3)] * dropout, nn.Dense(10, name="logits")]

    return compiled(layers, policy, optimizers.Adam(rate), loss_scale=loss_scale, **options)


def autoencoder(policy="mixed_float16", loss_scale=None):
    def layers():
        hidden = [nn.Dense(32, activation="sigmoid", name=f"hidden_{i}") for i in range(5)]
        return [*hidden, nn.Dense(64, name="output")]

    return compiled(layers, policy, optimizers.Adam(1e-2), "mse", loss_scale)


def deep_classifier(policy="mixed_float16", loss_scale=None):
    def dense(units, fan_in, **options):
        start = nn.initializers.RandomUniform(-1 / np.sqrt(fan_in), 1 / np.sqrt(fan_in))
        return nn.Dense(units, kernel_initializer=start, **options)

    def layers():
        return [*[dense(64, 64, activation="sigmoid") for _ in range(6)], dense(10, 64)]

    return compiled(layers, policy, optimizers.Adam(5e-3, epsilon=1e-8), loss_scale=loss_scale)


def nested(blocks, loss_scale=None):
    """Each block is two layers, and every block calls them "up" and "down"."""

    def block(i):
        parts = [nn.Dense(24, "tanh", name="up"), nn.Dense(16, name="down")]
        return nn.Sequential(parts, name=f"block_{i}")

    def layers():
        return [*map(block, range(blocks)), nn.Dense(10, name="head")]

    loss = nn.losses.SparseCategoricalCrossentropy(from_logits=True, name="loss")
    return compiled(layers, "mixed_float16", optimizers.Adam(), loss, loss_scale)
