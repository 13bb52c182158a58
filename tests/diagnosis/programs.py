"""Small programs for `diagnose`. Each returns its arguments, and `# !` marks a guilty line."""

import itertools

import numpy as np

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import data, nn, optimizers, precision, testing

BROKEN, HEALTHY = [], []
HOSTILE = ["<img src=x onerror=alert(1)>", "say \"hi\" & 'bye'", "two\nlines", "$a$ `b` 2**3 $"]
(X, Y), _ = data.load_digits()


def broken(kind, phase, op):
    return lambda program: BROKEN.append((program, kind, phase, op))


def healthy(program):
    HEALTHY.append(program)


def call(f, *args, **options):
    return f, args, options


def normal(*shape, dtype="float32", seed=0):
    return al.constant(np.random.default_rng(seed).normal(size=shape), dtype)


def cross_entropy(logits, labels):
    return -anp.mean(nn.log_softmax(logits.astype("float32"))[np.arange(len(labels)), labels])


def network(sizes, dtype, activation, weight_dtype="float32"):
    """Glorot weights and zero biases, computed in `dtype`. Returns the function and its weights."""
    rng, layers = np.random.default_rng(0), []
    for i, shape in enumerate(itertools.pairwise(sizes)):
        w = rng.uniform(-1, 1, shape) * np.sqrt(6 / sum(shape))
        pairs = (w, "w"), (np.zeros(shape[1]), "b")
        layers.append([al.Variable(v, weight_dtype, f"layer{i}/{name}") for v, name in pairs])

    def forward(x):
        h = al.cast(x, dtype)
        for i, (w, b) in enumerate(layers):
            h = (activation(h) if i else h) @ w.astype(dtype) + b.astype(dtype)
        return h

    return forward, [variable for layer in layers for variable in layer]


def classifier(dtype="float16", **options):
    forward, weights = network([64, 64, 10], dtype, nn.relu, **options)
    return (lambda x, y: cross_entropy(forward(x), y)), weights


def autoencoder(dtype="float16"):
    forward, weights = network([64, *[32] * 5, 64], dtype, nn.sigmoid)
    return (lambda x: anp.mean((forward(x).astype("float32") - x) ** 2)), weights


@broken("overflow", "forward", "multiply")
def rms_norm_whose_inf_vanishes():
    def f(x):
        squares = x * x  # !
        return anp.sum(x / anp.sqrt(anp.mean(squares)))

    return call(f, np.array([300, 1], "float16"))


@broken("overflow", "forward", "exp")
def softmax_by_hand_in_float16():
    def f(x):
        e = anp.exp(x)  # !
        return -anp.log(e / e.sum())[0]

    return call(f, np.array([12, 1, 3], "float16"))


@broken("overflow", "forward", "exp")
def softplus_by_hand_in_float32():
    def f(x):
        e = anp.exp(x)  # !
        return anp.log(1 + e).sum()

    return call(f, np.array([1, 100], "float32"))


@broken("overflow", "forward", "exp")
def sigmoid_by_hand_whose_value_is_fine():
    def f(x):
        e = anp.exp(-x)  # !
        return (1 / (1 + e)).sum()

    return call(f, np.array([1, -100], "float32"))


@broken("overflow", "forward", "sum")
def loss_summed_in_float16():
    def f(x):
        squares = x * x
        return squares.sum() / x.size  # !

    return call(f, normal(100_000, dtype="float16"))


@broken("overflow", "forward", "matmul")
def attention_scaled_too_late():
    def f(q):
        scores = q @ q.T  # !
        return (nn.softmax(scores / 8) @ q).astype("float32").mean()

    return call(f, 40 * normal(4, 64, dtype="float16"))


@broken("overflow", "forward", "cast")
def raw_features_cast_to_float16():
    w = al.Variable([1e-3, 1e-3], name="w")

    def f(x):
        narrow = x.astype("float16")  # !
        return (narrow * w.astype("float16")).sum()

    return call(f, np.array([2e5, 3], "float32"))


@broken("overflow", "forward", "cast")
def float8_overflows_to_nan():
    def f(x):
        narrow = x.astype("float8_e4m3fn")  # !
        return narrow.astype("float32").sum()

    return call(f, np.array([500, 3], "float32"))


@broken("overflow", "backward", "multiply")
def scale_too_high():
    def f(x):
        y = x * 1000  # !
        return y.astype("float32").sum()

    return call(f, np.array([1, 2], "float16"), loss_scale=1024)


@broken("underflow", "backward", "multiply")
def two_small_factors():
    w = al.Variable(1.0, name="w")

    def f():
        y = w.astype("float16") * 2.0**-13  # !
        z = y * 2.0**-13
        return z.astype("float32")

    return call(f)


@broken("underflow", "backward", "cast")
def tiny_loss_weight():
    w = al.Variable([1.0, 2.0], name="w")

    def f():
        y = w.astype("float16") ** 2
        wide = y.astype("float32")  # !
        return 1e-9 * wide.sum()

    return call(f)


@broken("underflow", "forward", "multiply")
def squares_that_flush_before_a_division():
    def f(x):
        squares = x * x  # !
        return (x / anp.sqrt(squares.mean()))[0]

    return call(f, np.array([1e-4, 5e-5], "float16"))


@broken("underflow", "forward", "prod")
def product_of_probabilities():
    def f(p):
        likelihood = anp.prod(p)  # !
        return -anp.log(likelihood)

    return call(f, np.full(40, 0.3, "float16"))


@broken("underflow", "forward", "add")
def epsilon_too_small_for_float16():
    def f(x):
        variance = anp.var(x) + 1e-12  # !
        return ((x - x.mean()) / anp.sqrt(variance))[0]

    return call(f, np.ones(4, "float16"))


@broken("nan", "backward", "sqrt")
def where_hides_a_square_root():
    def f(x):
        root = anp.sqrt(x)  # !
        return anp.where(x > 0, root, 0).sum()

    return call(f, np.array([-1.0, 0.0, 4.0], "float32"))


@broken("nan", "backward", "divide")
def where_hides_a_division():
    def f(x):
        ratio = anp.sin(x) / x  # !
        return anp.where(x == 0, 1, ratio).sum()

    return call(f, np.array([0.0, 2.0], "float32"))


@broken("nan", "backward", "sqrt")
def distance_of_a_point_to_itself():
    def f(points):
        squares = ((points[:, None] - points[None]) ** 2).sum(-1)
        distances = anp.sqrt(squares)  # !
        return distances.mean()

    return call(f, normal(3, 2))


@broken("nan", "forward", "log")
def logarithm_of_a_negative_number():
    def f(x):
        shifted = x - 2
        return anp.log(shifted).sum()  # !

    return call(f, np.array([1.0, 3.0], "float16"))


@broken("nan", "forward", "log")
def entropy_with_a_zero():
    def f(p):
        logs = anp.log(p)  # !
        return -(p * logs).sum()

    return call(f, np.array([0.0, 1.0]))


@broken("nan", "forward", "divide")
def constant_column_standardized():
    def f(x):
        centred = x - x.mean(0)
        return (centred / x.std(0)).sum()  # !

    return call(f, np.array([[1.0, 5.0], [2.0, 5.0]]))


@broken("nan", "forward", "softmax")
def row_masked_entirely():
    def f(x):
        masked = anp.where(np.array([[True, False], [False, False]]), x, -np.inf)
        weights = nn.softmax(masked)  # !
        return (weights * x).sum()

    return call(f, normal(2, 2))


@broken("nan", "forward", "log")
def nan_beside_an_intended_mask():
    def f(x):
        masked = nn.logsumexp(x + np.array([0, -np.inf], "float32"))
        return masked + anp.log(x).sum()  # !

    return call(f, np.array([1.0, -1.0], "float32"))


@broken("nan", "forward", "matmul")
def nan_in_the_data():
    w, x = al.Variable(normal(2), name="w"), np.array([[1, 2], [np.nan, 4]], "float32")

    def f(x):
        prediction = x @ w  # !
        return (prediction**2).mean()

    return call(f, x)


@broken("nan", "backward", "cube_root")
def custom_rule_that_divides_by_zero():
    @al.custom_gradient
    def cube_root(x):
        def backward(g):
            return g * y / (3 * x)  # !

        y = anp.sign(x) * abs(x) ** (1 / 3)
        return y, backward

    return call(lambda x: cube_root(x).sum(), np.array([0.0, 8.0]))


@broken("nan", "backward", "nan_gradients")
def probe_that_spoils_the_gradient():
    def f(x):
        spoilt = testing.nan_gradients(True)(x)  # !
        return (spoilt * 2).sum()

    return call(f, normal(2))


@broken("overflow", "forward", "multiply")
def state_that_explodes_in_a_jitted_scan():
    def step(h, _):
        return h * 3, None  # !

    return call(al.jit(lambda h: al.scan(step, h, None, 12)[0]), al.constant(1.0, "float16"))


@broken("underflow", "backward", "multiply")
def gradient_that_vanishes_under_remat():
    @al.remat
    def block(h):
        return h * 0.01 + 1  # !

    def f(h):
        for _ in range(5):
            h = block(h)
        return h.astype("float32")

    return call(f, al.constant(1.0, "float16"))


@broken("overflow", "forward", "multiply")
def state_that_explodes_in_a_scan_under_vmap():
    def step(h, _):
        return h * 3, None  # !

    def f(starts):
        return al.vmap(lambda h: al.scan(step, h, None, 12)[0])(starts).astype("float32").sum()

    return call(f, al.constant([1.0, 1e-3], "float16"))


@broken("disconnected", "forward", "blind")
def custom_rule_that_returns_none():
    w = al.Variable(1.0, name="w")

    @al.custom_gradient
    def blind(x):
        return x * 2, lambda g: None

    def f():
        y = blind(w)  # !
        return y * y

    return call(f)


@broken("lost_update", "update", "Variable")
def small_steps_on_float16_weights():
    w = al.Variable([1.0, 2.0], "float16", "w")  # !

    def f():
        return (w * w).sum()

    return call(f, optimizer=optimizers.SGD(1e-5))


@broken("lost_update", "forward", "add")
def running_total_in_bfloat16():
    def f(x):
        total = x * 0
        for _ in range(600):
            total = total + x  # !
        return total

    return call(f, al.constant(1.0, "bfloat16"))


@broken("disconnected", "forward", "stop_gradient")
def stop_gradient_on_the_only_path():
    w, b = al.Variable(1.0, name="w"), al.Variable(1.0, name="b")

    def f():
        cut = al.stop_gradient(w * 2)  # !
        return cut + b

    return call(f)


@broken("disconnected", "forward", "stop_gradient")
def stop_gradient_on_a_parameter_that_is_an_argument():
    def f(w, b):
        cut = al.stop_gradient(w)  # !
        return cut * b

    return call(f, 2.0, 3.0)


@broken("nan", "backward", "sqrt")
def variance_that_cancels_to_zero():
    def f(x):
        variance = (x * x).mean() - x.mean() ** 2
        return anp.sqrt(variance)  # !

    return call(f, np.float16([99.5, 100, 100.5]))


@broken("disconnected", "forward", "numpy")
def detour_through_numpy():
    w, b = al.Variable([1.0, 2.0], name="w"), al.Variable(1.0, name="b")

    def f():
        plain = np.tanh((w * 2).numpy())  # !
        return (plain + b).sum()

    return call(f)


@broken("disconnected", "forward", "argmax")
def accuracy_as_a_loss():
    w = al.Variable(normal(64, 10), name="w")

    def f(x, y):
        guess = anp.argmax(x @ w, axis=1)  # !
        return (guess != y).astype("float32").mean()

    return call(f, X[:8], Y[:8])


@broken("disconnected", "forward", "floor")
def staircase_on_the_only_path():
    w = al.Variable([0.3, 1.7], name="w")

    def f():
        steps = anp.floor(w * 4)  # !
        return (steps**2).sum()

    return call(f)


@broken("disconnected", "forward", "add")
def result_that_is_never_used():
    w, b = al.Variable(2.0, name="w"), al.Variable(1.0, name="b")

    def f(x):
        y = w * x
        y + b  # !
        return y * y

    return call(f, 3.0)


@broken("disconnected", "forward", "assign")
def path_through_an_assignment():
    w, hidden = al.Variable(2.0, name="w"), al.Variable(0.0, trainable=False)

    def f():
        hidden.assign(w * 2)  # !
        return hidden * hidden

    return call(f)


@healthy
def relu_network_in_float32():
    return call(classifier("float32")[0], X[:32], Y[:32], optimizer=optimizers.Adam())


@healthy
def relu_network_in_float16():
    return call(classifier()[0], X[:32], Y[:32], optimizer=optimizers.Adam())


@healthy
def relu_network_in_bfloat16():
    return call(classifier("bfloat16")[0], X[:32], Y[:32], optimizer=optimizers.SGD())


@healthy
def autoencoder_with_a_good_scale():
    return call(autoencoder()[0], X, loss_scale=precision.DynamicLossScale())


@healthy
def causal_mask_added_in_float16():
    mask = np.triu(np.full((5, 5), -np.inf, "float16"), 1)
    return call(lambda q: (nn.softmax(q @ q.T + mask) @ q).var(), normal(5, 4, dtype="float16"))


@healthy
def mask_passed_as_an_argument():
    mask = np.triu(np.full((5, 5), -np.inf, "float32"), 1)
    return call(lambda q, mask: (nn.softmax(q @ q.T + mask) @ q).var(), normal(5, 4), mask)


@healthy
def large_negative_mask_that_becomes_minus_inf():
    keep = np.tril(np.ones((5, 5), bool))

    def f(q):
        return (nn.softmax(anp.where(keep, q @ q.T, -1e9)) @ q).var()

    return call(f, normal(5, 4, dtype="float16"))


@healthy
def logarithm_of_a_mask():
    keep = np.array([1, 0, 1], "float32")
    return call(lambda x: nn.logsumexp(x + anp.log(keep)), normal(3))


@healthy
def square_root_guarded_twice():
    def f(x):
        return anp.where(x > 0, anp.sqrt(anp.where(x > 0, x, 1)), 0).sum()

    return call(f, np.array([-1.0, 0.0, 4.0], "float16"))


@healthy
def softmax_whose_tail_is_flushed():
    return call(lambda x: -nn.log_softmax(x)[1], np.array([10, 9, -30], "float16"))


@healthy
def example_that_is_classified_perfectly():
    loss = nn.losses.SparseCategoricalCrossentropy(from_logits=True)
    return call(lambda logits: loss([0], logits), np.float32([[25, 0, 1]]))


@healthy
def autoencoder_that_ignores_its_labels():
    loss, _ = autoencoder("float32")
    return call(lambda x, y: loss(x), X[:8], Y[:8].astype("float32"))


@healthy
def exactly_at_a_minimum():
    w = al.Variable([1.0, 2.0], name="w")
    return call(lambda t: ((w - t) ** 2).sum(), np.array([1, 2], "f"), optimizer=optimizers.Adam())


@healthy
def labels_given_as_floats():
    w = al.Variable(normal(4), name="w")
    return call(lambda y: anp.where(y > 0, w, -w).sum(), np.array([1.0, 0, 0, 1], "float32"))


@healthy
def bias_before_a_normalization():
    w, b = al.Variable(normal(64, 8), name="w"), al.Variable(np.zeros(8, "f"), name="b")

    def f(x):
        h = x.astype("float16") @ w.astype("float16") + b.astype("float16")
        return cross_entropy((h - h.mean(0)) / h.std(0), Y[:32] % 8)

    return call(f, X[:32], optimizer=optimizers.Adam())


@healthy
def sparse_gradient_and_dropout():
    table = al.Variable(normal(20, 4), name="table")

    def f(ids):
        rows = al.gather(table, ids).astype("float16")
        return (rows * al.random.bernoulli(0.5, rows.shape)).var()

    return call(f, np.array([1, 1, 7]), optimizer=optimizers.Adam())


@healthy
def stochastic_rounding_keeps_small_steps():
    w = al.Variable([1.0, 2.0], "float16", "w")
    return call(lambda: (w * w).sum(), optimizer=optimizers.SGD(1e-5, rounding="stochastic"))


@healthy
def target_network_behind_stop_gradient():
    w = al.Variable(normal(3), name="w")
    return call(lambda x: ((w * x - al.stop_gradient(w * 2)) ** 2).sum(), normal(3, seed=1))


@healthy
def quantized_weights():
    w = al.Variable(normal(64, 10) / 8, name="w")
    return call(lambda: cross_entropy(X[:32] @ precision.quantize(w, "float8_e4m3fn"), Y[:32]))


@healthy
def stable_softplus_with_a_custom_rule():
    @al.custom_gradient
    def softplus(x):
        return anp.where(x > 8, x, anp.log1p(anp.exp(x))), lambda g: g * nn.sigmoid(x)

    return call(lambda x: softplus(x).sum(), np.array([-3, 1, 50], "float16"))


@healthy
def gradient_penalty():
    w = al.Variable(normal(3), name="w")
    return call(lambda x: (al.grad(lambda x: anp.tanh(x @ w))(x) ** 2).sum(), normal(3, seed=1))


@healthy
def linear_algebra_under_vmap():
    return call(
        lambda a: al.vmap(lambda m: anp.linalg.slogdet(m @ m.T)[1])(a).sum(), normal(3, 2, 2)
    )
