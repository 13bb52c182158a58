"""The small models whose files each release leaves behind, and what is measured on them."""

import numpy as np

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import nn, optimizers, precision

ROWS = 8


def wave(*shape):
    """Data that no random generator's version can change."""
    return np.sin(1.7 * np.arange(np.prod(shape)) ** 1.1).reshape(shape).astype(np.float32)


FEATURES, IMAGES = wave(ROWS, 3), wave(ROWS, 6, 6, 1)
TARGETS = (
    2 + FEATURES[:, :1]
)  # Far from the first predictions, so that each step shows in the loss.
TOKENS, LABELS = np.arange(ROWS * 4).reshape(ROWS, 4) ** 2 // 3 % 5, np.arange(ROWS) % 3


def mixed_float16():
    """Its scale starts too high, so the file holds skipped steps and a period half gone."""
    scale = precision.DynamicLossScale(2**19, increment_period=5)
    with precision.policy_scope(precision.Policy("mixed_float16", scale)):
        model = nn.Sequential([nn.Dense(4, "tanh"), nn.Dense(3, "softmax", dtype="float32")])
    model.compile(optimizers.Adam(0.05), "sparse_categorical_crossentropy", ["accuracy"])
    return model


def shared_layer():
    left, right = nn.Input((3,), name="left"), nn.Input((3,), name="right")
    shared = nn.Dense(4, "gelu", kernel_regularizer=nn.regularizers.L2(0.01))
    joined = nn.Concatenate()([shared(left), 2 * shared(right)[:, 1:]])
    model = nn.Model({"left": left, "right": right}, nn.Dense(1)(joined))
    rate = optimizers.schedules.CosineDecay(0.05, 20)
    model.compile(optimizers.SGD(rate, momentum=0.9), nn.losses.Huber(0.5), ["mae"])
    return model


def convolution():
    block = [nn.Conv2D(2, 3, use_bias=False), nn.BatchNormalization(momentum=0.5)]
    head = [nn.MaxPooling2D(), nn.Flatten(), nn.Dropout(0.25), nn.Dense(3)]
    model = nn.Sequential([*block, nn.Activation("relu"), *head])
    loss = nn.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizers.RMSprop(0.02), loss)
    return model


def sequence_bfloat16():
    with precision.policy_scope("bfloat16"):
        tokens = nn.Input((4,), dtype="int32")
        x = nn.Embedding(5, 4, nn.initializers.RandomNormal(stddev=1.0))(tokens)
        attended = nn.MultiHeadAttention(2, 2)(x, x, use_causal_mask=True)
        x = nn.LayerNormalization()(nn.Add()([x, attended]))
        x = nn.GRU(2)(nn.LSTM(2, return_sequences=True)(x))
        model = nn.Model(tokens, nn.Dense(1)(x))
    model.compile(optimizers.SGD(0.01, momentum=0.8), "mse")
    return model


class Gated(nn.Model):
    def __init__(self, width):
        super().__init__()
        self.hidden, self.out = nn.Dense(width, squash), nn.Dense(1)
        self.offset = al.Variable(0.5)

    def build(self, input_shape):
        self.gate = self.add_weight("gate", (input_shape[-1],), "ones")

    def call(self, x):
        return self.out(self.hidden(x * self.gate)) + self.offset


def squash(x):
    return x / (1 + anp.abs(x))


def subclass():
    model = Gated(4)
    model.compile(optimizers.AdamW(0.02, weight_decay=0.1, clipnorm=1.0), "mse")
    return model


def mixed_float8():
    with precision.policy_scope("mixed_float8"):
        model = nn.Sequential([nn.Dense(4, "tanh"), nn.Dense(1)])
    model.compile(optimizers.Adam(0.02), "mse")
    return model


CUSTOM_OBJECTS = {"Gated": Gated, "squash": squash}
DATA = {
    mixed_float16: (FEATURES, LABELS),
    shared_layer: ({"left": FEATURES, "right": FEATURES[::-1] ** 2}, TARGETS),
    convolution: (IMAGES, LABELS),
    sequence_bfloat16: (TOKENS, TARGETS),
    subclass: (FEATURES, TARGETS),
    mixed_float8: (FEATURES, TARGETS),
}


def train(model, x, y, steps):
    return model.fit(x, y, ROWS, epochs=steps, verbose=0).history["loss"]


def measure(model, x, y):
    """What it predicts, and how its next steps go."""
    predictions = model.predict(x, verbose=0)
    found = {"dtype": predictions.dtype.name, "predictions": predictions.astype(float).ravel()}
    found["losses"] = train(model, x, y, steps=4)
    found["iterations"] = model.optimizer.iterations.item()
    if isinstance(model.optimizer, optimizers.LossScaleOptimizer):
        found["loss_scale"] = model.optimizer.loss_scale().item()
        found["skipped_steps"] = int(model.optimizer.skipped_steps)
    return found
