"""Programs with nothing wrong in them, in any 16-bit dtype. Each takes `h`, a `Kit` for it."""

import numpy as np

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import data, nn, optimizers, precision

(X, Y), _ = data.load_digits()
LOGITS = nn.losses.SparseCategoricalCrossentropy(from_logits=True)
PROGRAMS = []


def program(make):
    PROGRAMS.append(make)
    return make


class Kit:
    """Master weights that read in `dtype`, and a batch, all from one seed."""

    def __init__(self, dtype, seed):
        self.dtype, self.rng, self.weights = dtype, np.random.default_rng(seed), {}
        rows = self.rng.choice(len(X), 32, replace=False)
        self.pixels, self.y = X[rows], Y[rows]
        al.random.seed(seed)

    @property
    def x(self):
        return al.cast(self.pixels, self.dtype)

    def noise(self, *shape):
        return al.constant(self.rng.normal(size=shape), self.dtype)

    def w(self, name, *shape, start=None):
        if name not in self.weights:
            drawn = self.rng.normal(size=shape) / np.sqrt(shape[0] if len(shape) > 1 else 100)
            values = drawn if start is None else np.full(shape, start)
            self.weights[name] = al.Variable(values, "float32", name)
        return self.weights[name].astype(self.dtype)

    def dense(self, name, x, units):
        return x @ self.w(name, x.shape[-1], units) + self.w(f"{name}_bias", units)

    def classify(self, h):
        return LOGITS(self.y, self.dense("head", h.reshape(32, -1), 10))

    def model(self, layers, loss=LOGITS, y=None, epochs=0):
        with precision.policy_scope(precision.Policy(f"mixed_{self.dtype}", loss_scale=256)):
            model = nn.Sequential([nn.Input((64,)), *layers()])
        model.compile(optimizers.Adam(3e-3), loss, run_eagerly=True)
        y = self.y if y is None else y
        for _ in range(epochs):
            model.train_on_batch(self.pixels, y)
        return model, self.pixels, y


def wide(x):
    return x.astype("float32")


def layer_norm(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred / anp.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-4)


def attention(h, x, name, mask=0.0, turn=lambda x: x):
    q, k, v = (h.dense(f"{name}_{part}", x, 8) for part in "qkv")
    return nn.softmax(turn(q) @ turn(k).mT / np.sqrt(8).item() + mask) @ v


@program
def linear_regression(h):
    return lambda: wide(h.dense("w", h.x, 1)[:, 0] - h.noise(32)).var()


@program
def regression_at_its_minimum(h):
    def loss():
        predicted = wide(h.x @ h.w("w", 64, 4))
        return ((predicted - 1.001 * h.pixels @ h.weights["w"].numpy()) ** 2).mean()

    return loss


@program
def logistic_regression(h):
    return lambda: wide(nn.softplus(-h.dense("w", h.x, 1)[:, 0] * (h.y % 2 * 2 - 1))).mean()


@program
def hinge_with_weight_decay(h):
    def loss():
        margins = anp.maximum(1 - h.dense("w", h.x, 1)[:, 0] * (h.y % 2 * 2 - 1), 0)
        return wide(margins).mean() + 0.01 * wide(h.w("w") ** 2).sum()

    return loss


def stack_of(h, activation, depth, between=lambda x: x):
    x = h.x
    for i in range(depth):
        x = activation(between(h.dense(f"w{i}", x, 32)))
    return h.classify(x)


@program
def deep_relu(h):
    return lambda: stack_of(h, nn.relu, 6)


@program
def deep_tanh(h):
    return lambda: stack_of(h, anp.tanh, 8)


@program
def leaky_relu_by_where(h):
    return lambda: stack_of(h, lambda x: anp.where(x > 0, x, 0.1 * x), 4)


@program
def gelu_by_hand(h):
    def gelu(x):
        return 0.5 * x * (1 + anp.tanh(0.7978846 * (x + 0.044715 * x**3)))

    return lambda: stack_of(h, gelu, 3)


@program
def layer_norm_by_hand(h):
    return lambda: stack_of(h, nn.gelu, 4, lambda x: layer_norm(layer_norm(x)))


@program
def batch_norm_by_hand(h):
    return lambda: stack_of(h, nn.relu, 3, lambda x: (x - x.mean(0)) / anp.sqrt(x.var(0) + 1e-3))


@program
def variance_from_two_means_of_centred_data(h):
    def norm(x):
        mean = x.mean(-1, keepdims=True)
        return (x - mean) / anp.sqrt((x * x).mean(-1, keepdims=True) - mean**2 + 1e-4)

    return lambda: stack_of(h, anp.tanh, 3, norm)


@program
def rms_norm_and_gating(h):
    def loss():
        x = h.x / anp.sqrt((h.x * h.x).mean(-1, keepdims=True) + 1e-4)
        return h.classify(nn.activations.silu(h.dense("gate", x, 32)) * h.dense("up", x, 32))

    return loss


@program
def residual_blocks(h):
    def loss():
        x = h.dense("in", h.x, 32)
        for i in range(8):
            x = x + h.dense(f"b{i}", nn.relu(h.dense(f"a{i}", layer_norm(x), 32)), 32)
        return h.classify(layer_norm(x))

    return loss


@program
def causal_attention(h):
    mask = al.constant(np.triu(np.full((8, 8), -1e9), 1), h.dtype)
    return lambda: h.classify(attention(h, h.x.reshape(32, 8, 8), "a", mask))


@program
def mask_clamped_to_the_lowest_number(h):
    lowest, keep = float(anp.finfo(h.dtype).min), np.tri(8, dtype=bool)

    def loss():
        x = h.dense("w", h.x.reshape(32, 8, 8), 8)
        scores = anp.maximum(x @ x.mT + anp.where(keep, 0, lowest).astype(h.dtype), lowest)
        return h.classify(nn.softmax(scores) @ x)

    return loss


@program
def rotary_positions_in_float32(h):
    angles = np.arange(1000, 1008)[:, None] * np.logspace(0, -3, 4)
    cos, sin = (al.constant(f(angles), h.dtype) for f in (np.cos, np.sin))

    def turn(x):
        a, b = x[..., :4], x[..., 4:]
        return anp.concatenate([a * cos - b * sin, a * sin + b * cos], -1)

    return lambda: h.classify(attention(h, h.x.reshape(32, 8, 8), "a", turn=turn))


@program
def small_positions_in_16_bits(h):
    def loss():
        waves = anp.sin(anp.arange(64).astype(h.dtype) / 8)
        return h.classify(anp.tanh(h.dense("w", h.x + waves, 16)))

    return loss


@program
def transformer_with_a_tied_head(h):
    def loss():
        ids = h.rng.integers(500, size=(4, 9))
        x = 20 * h.w("table", 500, 8)[ids[:, :-1]]
        for i in range(3):
            x = x + attention(h, layer_norm(x), f"a{i}")
            x = x + h.dense(f"down{i}", nn.gelu(h.dense(f"up{i}", layer_norm(x), 32)), 8)
        return LOGITS(ids[:, 1:], layer_norm(x) @ h.w("table").T)

    return loss


@program
def experts_chosen_by_argmax(h):
    def loss():
        gates = nn.softmax(h.dense("router", h.x, 4))
        chosen = nn.one_hot(anp.argmax(gates, -1), 4, h.dtype) * gates
        return h.classify(h.dense("experts", h.x, 32).reshape(32, 4, 8) * chosen[..., None])

    return loss


@program
def nearest_code_with_a_straight_through_gradient(h):
    def loss():
        z, codes = h.dense("encoder", h.x, 4), 4 * h.w("codes", 16, 4)
        nearest = codes[anp.argmin(((z[:, None] - codes) ** 2).sum(-1), -1)]
        return h.classify(z + al.stop_gradient(nearest - z)) + wide((nearest - z) ** 2).mean()

    return loss


@program
def weights_rounded_to_a_few_levels(h):
    def loss():
        w = h.w("w", 64, 16)
        return h.classify(h.x @ (w + al.stop_gradient(anp.round(w * 8) / 8 - w)))

    return loss


@program
def recurrence_by_scan(h):
    def loss():
        def step(state, row):
            return anp.tanh(h.dense("x", row, 16) + 0.8 * state @ h.w("h", 16, 16)), None

        rows = h.x.reshape(32, 16, 4).swapaxes(0, 1)
        return h.classify(al.scan(step, anp.zeros((32, 16), h.dtype), rows)[0])

    return loss


@program
def contrastive_loss(h):
    def loss():
        a, b = (h.dense("w", h.x + 0.1 * h.noise(32, 64), 16) for _ in range(2))
        a, b = (x / anp.linalg.norm(x, axis=-1, keepdims=True) for x in (a, b))
        return LOGITS(np.arange(32), a @ b.T / 0.1)

    return loss


@program
def variational_autoencoder(h):
    def loss():
        mean, log_var = h.dense("mean", h.x, 8), h.dense("var", h.x, 8)
        made = nn.sigmoid(h.dense("out", mean + anp.exp(log_var / 2) * h.noise(32, 8), 64))
        divergence = wide(mean**2 + anp.exp(log_var) - 1 - log_var).mean()
        return wide((made - h.x) ** 2).mean() + 0.5 * divergence

    return loss


@program
def distillation(h):
    def loss():
        teacher = nn.log_softmax(h.noise(32, 10))
        student = nn.log_softmax(h.dense("w", h.x, 10) / 2)
        return wide(anp.exp(teacher) * (teacher - student)).sum(-1).mean()

    return loss


@program
def focal_loss(h):
    def loss():
        p = nn.softmax(h.dense("w", h.x, 10))[np.arange(32), h.y]
        return -wide((1 - p) ** 2 * anp.log(p)).mean()

    return loss


@program
def clipped_policy_gradient(h):
    def loss():
        chosen = nn.log_softmax(h.dense("w", h.x, 10))[np.arange(32), h.y]
        ratio, advantage = anp.exp(chosen + 2.3), h.noise(32) + 0.5
        return -wide(anp.minimum(ratio * advantage, anp.clip(ratio, 0.8, 1.2) * advantage)).mean()

    return loss


@program
def critic_whose_loss_is_nearly_zero(h):
    def loss():
        def critic(x):
            return wide(h.dense("out", anp.tanh(h.dense("w", x, 16)), 4)).mean()

        return critic(h.x[:16]) - critic(h.x[16:])

    return loss


@program
def gradient_penalty(h):
    def loss():
        slopes = al.grad(lambda x: anp.tanh(x @ h.w("w", 64, 16)).sum())(h.x)
        return wide((anp.linalg.norm(slopes, axis=-1) - 1) ** 2).mean()

    return loss


@program
def moving_average_in_float32(h):
    average = al.Variable(np.ones(32), "float32", trainable=False)

    def loss():
        hidden = h.dense("w", h.x, 32)
        average.assign(0.999 * average + 0.001 * wide(hidden).mean(0))
        return h.classify(hidden)

    return loss


@program
def autocast_around_a_float32_network(h):
    def loss():
        with precision.autocast(h.dtype):
            hidden = nn.relu(h.pixels @ wide(h.w("a", 64, 32)))
            return LOGITS(h.y, hidden @ wide(h.w("b", 32, 10))), {"hidden": hidden}

    return loss


@program
def forward_pass_alone(h):
    return lambda: nn.log_softmax(h.dense("b", layer_norm(h.dense("a", h.x, 32)), 10))


@program
def model_that_has_memorised_its_batch(h):
    return h.model(lambda: [nn.Dense(64, "relu"), nn.Dense(64, "relu"), nn.Dense(10)], epochs=100)


@program
def model_that_has_fitted_its_targets(h):
    targets = h.pixels[:, 20:21]
    return h.model(lambda: [nn.Dense(32, "tanh"), nn.Dense(1)], "mse", targets, epochs=150)


@program
def convolutions_with_pooling(h):
    def layers():
        convolve = [nn.Conv2D(8, 3, padding="same"), nn.BatchNormalization(), nn.Activation("relu")]
        return [nn.Reshape((8, 8, 1)), *convolve, nn.MaxPooling2D(), nn.Flatten(), nn.Dense(10)]

    return h.model(layers, epochs=5)


@program
def lstm(h):
    return h.model(lambda: [nn.Reshape((16, 4)), nn.LSTM(16), nn.Dense(10)], epochs=2)


@program
def gru_with_dropout(h):
    return h.model(lambda: [nn.Reshape((8, 8)), nn.GRU(16), nn.Dropout(0.2), nn.Dense(10)])


@program
def softmax_output(h):
    loss = "sparse_categorical_crossentropy"
    return h.model(lambda: [nn.Dense(32, "elu"), nn.Dense(10, "softmax")], loss, epochs=30)


@program
def sigmoid_output_for_pixels(h):
    def layers():
        return [nn.Dense(16, "relu"), nn.Dense(64, "sigmoid")]

    return h.model(layers, "binary_crossentropy", h.pixels, epochs=20)


@program
def huber_loss_with_penalties(h):
    def layers():
        first = nn.Dense(32, "gelu", kernel_regularizer="l2", activity_regularizer="l1")
        return [first, nn.LayerNormalization(), nn.Dense(1)]

    return h.model(layers, "huber", h.y[:, None] / 3, epochs=10)
