"""Each layer against plain NumPy loops, and its gradient against finite differences."""

import itertools

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import nn, testing
from tests.models.support import random_array

rng = np.random.default_rng(0)


def shaken(layer, *args, **kwargs):
    """Builds the layer and gives it random weights, so that a zero bias hides nothing."""
    layer(*args, **kwargs)
    layer.set_weights([random_array(*w.shape, seed=i) / 2 for i, w in enumerate(layer.weights)])
    return layer.get_weights()


def close(actual, expected):
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def test_dense_works_along_the_last_axis():
    layer, x = nn.Dense(3, "tanh"), random_array(2, 5, 4)
    kernel, bias = shaken(layer, x)
    close(layer(x), np.tanh(x @ kernel + bias))
    assert [w.name for w in layer.weights] == [f"{layer.name}/kernel", f"{layer.name}/bias"]


def windows(x, window, strides, padding, dilation=(1, 1)):
    """For each output pixel, the places in the window and in the image that it covers."""
    sizes, starts = [], []
    for size, k, stride, gap in zip(x.shape[1:3], window, strides, dilation, strict=True):
        reach = gap * (k - 1) + 1
        sizes.append(len(range(0, size if padding == "same" else size - reach + 1, stride)))
        starts.append(-(max((sizes[-1] - 1) * stride + reach - size, 0) // 2))
    covered = {}
    for i, j, a, b in itertools.product(*map(range, (*sizes, *window))):
        row = starts[0] + i * strides[0] + a * dilation[0]
        column = starts[1] + j * strides[1] + b * dilation[1]
        if 0 <= row < x.shape[1] and 0 <= column < x.shape[2]:
            covered.setdefault((i, j), []).append((a, b, x[:, row, column]))
    return sizes, covered


@pytest.mark.parametrize("padding", ["valid", "same"])
@pytest.mark.parametrize(
    "window, strides, dilation",
    [((3, 3), (1, 1), (1, 1)), ((2, 3), (2, 3), (1, 1)), ((3, 2), (1, 1), (2, 3))],
)
def test_conv2d(window, strides, dilation, padding):
    layer, x = (
        nn.Conv2D(4, window, strides, padding, dilation_rate=dilation),
        random_array(2, 7, 8, 3),
    )
    kernel, bias = shaken(layer, x)
    sizes, covered = windows(x, window, strides, padding, dilation)
    expected = np.zeros((2, *sizes, 4))
    for (i, j), places in covered.items():
        expected[:, i, j] = bias + sum(pixel @ kernel[a, b] for a, b, pixel in places)
    close(layer(x), expected)


@pytest.mark.parametrize("padding", ["valid", "same"])
@pytest.mark.parametrize("window, strides", [((2, 2), None), ((3, 2), (2, 1))])
def test_max_pooling(window, strides, padding):
    x = random_array(2, 5, 7, 3) - 10  # Padding with zeros would win.
    sizes, covered = windows(x, window, strides or window, padding)
    expected = np.zeros((2, *sizes, 3))
    for (i, j), places in covered.items():
        expected[:, i, j] = np.max([pixel for _, _, pixel in places], 0)
    close(nn.MaxPooling2D(window, strides, padding)(x), expected)


@pytest.mark.parametrize("padding", ["valid", "same"])
@pytest.mark.parametrize("window, strides", [((2, 2), None), ((3, 2), (2, 1))])
def test_average_pooling_does_not_count_the_padding(window, strides, padding):
    x = random_array(2, 5, 7, 3) + 10
    sizes, covered = windows(x, window, strides or window, padding)
    expected = np.zeros((2, *sizes, 3))
    for (i, j), places in covered.items():
        expected[:, i, j] = np.mean([pixel for _, _, pixel in places], 0)
    close(nn.AveragePooling2D(window, strides, padding)(x), expected)
    large = nn.AveragePooling2D(window, strides, padding, dtype="float16")(np.full(x.shape, 6e4))
    assert (large == 6e4).all()


@pytest.mark.parametrize("padding, margins", [("valid", 0), ("same", 2), ("causal", (4, 0))])
@pytest.mark.parametrize("stride, groups", [(1, 1), (2, 2)])
def test_conv1d(padding, margins, stride, groups):
    layer = nn.Conv1D(6, 3, stride, padding, dilation_rate=2, groups=groups)
    x = random_array(2, 9, 4)
    kernel, bias = shaken(layer, x)
    padded = np.pad(x, [(0, 0), np.broadcast_to(margins, 2), (0, 0)])
    spans = np.lib.stride_tricks.sliding_window_view(padded, 5, 1)[:, ::stride, :, ::2]
    pairs = zip(np.split(spans, groups, 2), np.split(kernel, groups, 2), strict=True)
    close(layer(x), np.concatenate([np.einsum("btcw,wcf->btf", *p) for p in pairs], -1) + bias)


@pytest.mark.parametrize(
    "equation, output_shape, bias_axes, shapes",
    [
        ("btd,dhk->bthk", (None, 5, 6), "h", [(4, 5, 6), (5, 1)]),
        ("btd,od->bto", (3, 5), "to", [(5, 4), (3, 5)]),
        ("...d,do->...o", 5, None, [(4, 5)]),
        ("bt...,to->bo...", 5, "o", [(3, 5), (5, 1)]),
    ],
)
def test_einsum_dense(equation, output_shape, bias_axes, shapes):
    layer, x = nn.EinsumDense(equation, output_shape, "tanh", bias_axes), random_array(2, 3, 4)
    kernel, *bias = shaken(layer, x)
    assert [w.shape for w in layer.weights] == shapes
    close(layer(x), np.tanh(np.einsum(equation, x, kernel) + sum(bias)))


def test_an_einsum_kernel_counts_its_summed_axes_as_inputs():
    layer = nn.EinsumDense("bd,hkd->bhk", (30, 10), kernel_initializer="lecun_uniform")
    layer.build((None, 50))
    assert abs(layer.kernel).max().item() == pytest.approx(np.sqrt(3 / 50), rel=0.01)


def simple_step(x, states, kernel, recurrent, bias):
    return [np.tanh(x @ kernel + states[0] @ recurrent + bias)]


def gru_step(x, states, kernel, recurrent, bias):
    a, b = np.split(x @ kernel + bias[0], 3, -1), np.split(states[0] @ recurrent + bias[1], 3, -1)
    z, r = sigmoid(a[0] + b[0]), sigmoid(a[1] + b[1])
    return [z * states[0] + (1 - z) * np.tanh(a[2] + r * b[2])]


def lstm_step(x, states, kernel, recurrent, bias):
    i, f, g, o = np.split(x @ kernel + states[0] @ recurrent + bias, 4, -1)
    cell = sigmoid(f) * states[1] + sigmoid(i) * np.tanh(g)
    return [sigmoid(o) * np.tanh(cell), cell]


@pytest.mark.parametrize("wrap", [lambda f: f, al.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize(
    "kind, step, count",
    [(nn.SimpleRNN, simple_step, 1), (nn.GRU, gru_step, 1), (nn.LSTM, lstm_step, 2)],
)
def test_recurrent_layers(kind, step, count, backwards, wrap):
    layer = kind(3, return_sequences=True, return_state=True, go_backwards=backwards)
    x, mask = random_array(2, 4, 5), np.array([[1, 1, 1, 1], [1, 1, 0, 0]], bool)
    weights = shaken(layer, x)
    states = first = [random_array(2, 3, seed=i) for i in range(count)]
    outputs = []
    for t in range(4)[:: -1 if backwards else 1]:
        new = step(x[:, t], states, *weights)
        states = [np.where(mask[:, t, None], a, b) for a, b in zip(new, states, strict=True)]
        outputs.append(states[0])
    found = wrap(lambda x: layer(x, initial_state=first, mask=mask))(x)
    for actual, expected in zip(found, [np.stack(outputs, 1), *states], strict=True):
        close(actual, expected)


def test_an_lstm_starts_by_remembering():
    layer = nn.LSTM(2)
    assert layer(np.zeros((3, 4, 1))).shape == (3, 2)
    assert layer.bias.tolist() == [0, 0, 1, 1, 0, 0, 0, 0]


def test_two_grus_on_zeros_both_get_gradients():
    first, second = nn.GRU(100, return_sequences=True), nn.GRU(100, return_sequences=True)
    with al.GradientTape() as tape:
        a, b = first(anp.zeros((28, 100, 28))), second(anp.zeros((28, 100, 100)))
        loss = anp.sum(a) + anp.sum(b)
    assert a.shape == b.shape == (28, 100, 100)
    for gradient in tape.gradient(loss, [first.bias, second.bias]):
        assert np.isfinite(gradient).all()
        assert np.abs(gradient).max() > 1


def test_attention():
    layer = nn.MultiHeadAttention(2, 3, value_dim=4)
    query, value, key = random_array(2, 3, 5), random_array(2, 4, 6), random_array(2, 4, 7)
    wq, bq, wk, bk, wv, bv, wo, bo = shaken(layer, query, value, key)
    assert (wq.shape, wv.shape, wo.shape) == ((5, 2, 3), (6, 2, 4), (2, 4, 5))
    mask = rng.random((2, 3, 4)) < 0.7
    mask[:, :, 0] = True
    q, k, v = (
        np.einsum("btd,dhk->bthk", x, w) + b
        for x, w, b in [(query, wq, bq), (key, wk, bk), (value, wv, bv)]
    )
    scores = np.exp(np.einsum("bthk,bshk->bhts", q, k) / np.sqrt(3)) * mask[:, None] * np.tri(3, 4)
    scores /= scores.sum(-1, keepdims=True)
    output, found = layer(
        query, value, key, mask, return_attention_scores=True, use_causal_mask=True
    )
    close(found, scores)
    close(output, np.einsum("bhts,bshk,hkd->btd", scores, v, wo) + bo)


def test_grouped_queries_share_keys_within_a_window_and_masks():
    layer, x = (
        nn.GroupQueryAttention(3, 4, 2, sliding_window=3, use_gate=True),
        random_array(2, 5, 6),
    )
    *projections, wo, bo = shaken(layer, x, x)
    pairs = zip(projections[::2], projections[1::2], strict=True)
    q, k, gate, v = (np.einsum("btd,dhk->bthk", x, w) + b for w, b in pairs)
    assert (q.shape, k.shape) == ((2, 5, 4, 3), (2, 5, 2, 3))
    present = np.arange(5) < np.array([[5], [4]])
    allowed = (np.tri(5) - np.tri(5, k=-3)) * present[:, None, None]
    scores = np.exp(np.einsum("bthk,bshk->bhts", q, k[:, :, [0, 0, 1, 1]]) / np.sqrt(3)) * allowed
    scores *= present[:, None, :, None] / scores.sum(-1, keepdims=True)
    mixed = np.einsum("bhts,bshk->bthk", scores, v[:, :, [0, 0, 1, 1]]) * sigmoid(gate)
    output = layer(x, x, use_causal_mask=True, query_mask=present, value_mask=present)
    close(output, np.einsum("bthk,hkd->btd", mixed, wo) + bo)


def test_a_query_that_may_look_nowhere_has_no_nan():
    layer, x = nn.MultiHeadAttention(1, 2), random_array(1, 2, 3)
    mask = np.array([[[1, 1], [0, 0]]])
    gradient = al.grad(lambda x: layer(x, x, attention_mask=mask).sum())(x)
    assert layer(x, x, attention_mask=mask)[0, 1].tolist() == [0, 0, 0]
    assert np.isfinite(gradient).all()
    with pytest.raises(TypeError, match="bools"):
        layer(x, x, attention_mask=np.where(mask, 0, -np.inf))


@pytest.mark.parametrize("axis", [-1, 1, [1, 2]])
def test_layer_normalization(axis):
    layer, x = nn.LayerNormalization(axis), random_array(2, 3, 4)
    gamma, beta = (w[:, None] if axis == 1 else w for w in shaken(layer, x))
    over = {"axis": tuple(np.atleast_1d(axis)), "keepdims": True}
    close(layer(x), (x - x.mean(**over)) / np.sqrt(x.var(**over) + 1e-3) * gamma + beta)


@pytest.mark.parametrize("axis", [-1, 1, [1, 2]])
def test_rms_normalization(axis):
    layer, x = nn.RMSNormalization(axis), random_array(2, 3, 4) / 1000
    (scale,) = (w[:, None] if axis == 1 else w for w in shaken(layer, x))
    mean_square = np.mean(x**2, tuple(np.atleast_1d(axis)), keepdims=True)
    close(layer(x), x / np.sqrt(mean_square + 1e-6) * scale)


def test_rms_normalization_does_not_square_in_float16():
    y = nn.RMSNormalization(dtype="mixed_float16")(np.float16([[3e4, -3e4]]))
    assert (y.tolist(), y.dtype) == ([[1, -1]], np.float16)


RAW = random_array(50, 2, 3) * [1, 1e3, 0] + [1e4, 1e5, 7]


@pytest.mark.parametrize("axis, others", [(-1, (0, 1)), (None, (0, 1, 2)), ((1, 2), 0)])
@pytest.mark.parametrize(
    "source",
    [
        lambda: RAW,
        RAW.tolist,
        lambda: iter(np.split(RAW, [1, 1, 30])),
        lambda: [(part, np.ones(len(part))) for part in np.split(RAW, [7])],
        lambda: al.data.Dataset.from_tensor_slices((RAW, np.ones(50))).batch(16),
        lambda: al.data.Dataset.from_tensor_slices(RAW),
    ],
    ids=["array", "list", "iterator", "pairs", "batches", "examples"],
)
def test_normalization_adapts_to_all_the_data(source, axis, others):
    layer = nn.Normalization(axis, dtype="float64")
    layer.adapt(source())
    mean, spread = RAW.mean(others), RAW.std(others)
    np.testing.assert_allclose(layer.mean, mean, rtol=1e-6)
    np.testing.assert_allclose(layer.variance, spread**2, rtol=1e-3)
    np.testing.assert_allclose(layer(RAW), (RAW - mean) / np.maximum(spread, 1e-7), atol=1e-3)


def test_normalization_comes_before_the_cast_to_float16():
    layer = nn.Normalization(mean=[1e5, 0], variance=4, dtype="mixed_float16")
    y = layer(np.float32([[100_001, 3]]))
    assert (y.tolist(), y.dtype, layer.weights) == ([[0.5, 1.5]], np.float16, [])
    assert nn.Normalization(-1, [1e5, 0], 4, invert=True)(y).tolist() == [[100_001, 3]]


def test_batch_normalization_learns_its_averages_only_in_training():
    layer, x = nn.BatchNormalization(momentum=0.75), 3 * random_array(6, 5, 4) + 2
    mean, variance = x.mean((0, 1)), x.var((0, 1))
    close(layer(x, training=True), (x - mean) / np.sqrt(variance + 1e-3))
    moving = (x - mean / 4) / np.sqrt(0.75 + variance / 4 + 1e-3)
    close(layer(x), moving)
    layer.trainable = False
    close(layer(x, training=True), moving)
    layer.trainable = True
    assert [w.trainable for w in layer.weights] == [True, True, False, False]
    close(layer.moving_mean, mean / 4)


def test_dropout_keeps_the_mean_and_acts_only_in_training():
    x, layer = anp.ones((100, 100)), nn.Dropout(0.25)
    y = layer(x, training=True).numpy()
    assert set(np.unique(y)) == {0, np.float32(1 / 0.75)}
    assert y.mean() == pytest.approx(1, abs=0.03)
    assert (layer(x, training=True) != y).any()
    assert (layer(x) == 1).all()
    by_row = nn.Dropout(0.5, noise_shape=(None, 1))(x, training=True).numpy()
    assert set(by_row.sum(1)) == {0, 200}
    first, second = (nn.Dropout(0.5, seed=3)(x, training=True) for _ in range(2))
    assert (first == second).all()


def test_an_embedding_has_a_sparse_gradient():
    layer = nn.Embedding(5, 2, dtype="mixed_float16")
    with al.GradientTape() as tape:
        y = layer([[1, 3, 1]])
    gradient = tape.gradient(y, layer.embeddings)
    assert isinstance(gradient, al.IndexedSlices)
    assert np.asarray(gradient)[:, 0].tolist() == [0, 2, 0, 1, 0]


def test_layers_without_weights():
    a, b = random_array(2, 3, 4), random_array(2, 3, 4, seed=1)
    close(nn.Flatten()(a), a.reshape(2, 12))
    close(nn.Reshape((-1, 2))(a), a.reshape(2, 6, 2))
    close(nn.Add()([a, b, a]), 2 * a + b)
    close(nn.Multiply()([a, b]), a * b)
    close(nn.Concatenate(1)([a, b]), np.concatenate([a, b], 1))
    close(nn.GlobalAveragePooling1D()(a), a.mean(1))
    close(nn.GlobalAveragePooling2D()(a[None]), a[None].mean((1, 2)))
    close(nn.Lambda(lambda x, k: k * x, arguments={"k": 3})(a), 3 * a)
    close(nn.Activation("elu")(a), np.where(a > 0, a, np.expm1(a)))
    close(nn.Activation("swish")(a), a * sigmoid(a))


@pytest.mark.parametrize(
    "make, shape",
    [
        (lambda: nn.Conv2D(2, 2, padding="same", activation="tanh"), (1, 3, 3, 2)),
        (lambda: nn.MaxPooling2D(padding="same"), (1, 3, 3, 1)),
        (nn.BatchNormalization, (4, 2)),
        (nn.LayerNormalization, (2, 3)),
        (nn.RMSNormalization, (2, 3)),
        (lambda: nn.Conv1D(2, 2, padding="causal", groups=2), (1, 3, 2)),
        (lambda: nn.AveragePooling2D(2, padding="same"), (1, 3, 3, 1)),
        (lambda: nn.GRU(2), (2, 3, 2)),
        (lambda: nn.LSTM(2, return_sequences=True), (2, 3, 2)),
    ],
)
def test_gradients_match_finite_differences(make, shape):
    with al.precision.policy_scope("float64"):
        layer = make()
    x = random_array(*shape).astype(np.float64)
    layer(x)
    testing.check_grads(lambda x: layer(x, training=True), (x,), order=1)


@pytest.mark.parametrize(
    "act, error, message",
    [
        (lambda: nn.Dense(0), ValueError, "`units` must be a whole number"),
        (lambda: nn.Dense(2, "rleu"), ValueError, "Did you mean 'relu'"),
        (lambda: nn.Dense(2, kernel_constraint="x"), TypeError, "kernel_constraint"),
        (lambda: nn.Dense(2)([np.ones((2, 2)), np.ones((2, 2))]), TypeError, "takes one tensor"),
        (lambda: nn.Dense(2)(nn.Input((None,))), ValueError, "fixed size"),
        (lambda: nn.Dropout(1), ValueError, "below 1"),
        (
            lambda: nn.Conv2D(1, 3)(np.ones((2, 8, 8))),
            ValueError,
            r"\(batch, height, width, channels\)",
        ),
        (lambda: nn.Conv2D(1, 3)(np.ones((1, 2, 2, 1))), ValueError, "does not fit"),
        (lambda: nn.Conv1D(2, 1, groups=2)(np.ones((1, 2, 3))), ValueError, "the 3 channels"),
        (lambda: nn.Conv1D(2, 1, data_format="channels_first"), TypeError, "data_format"),
        (lambda: nn.Conv2D(2, 1, padding="causal"), ValueError, "`padding` must be"),
        (lambda: nn.GroupQueryAttention(2, 3, 2), ValueError, "must divide"),
        (lambda: nn.GroupQueryAttention(2, 2, 2, lora_rank=2), TypeError, "lora_rank"),
        (lambda: nn.EinsumDense("ab,bc", 2), ValueError, "must be of the form"),
        (lambda: nn.EinsumDense("ab,bcd->ac", 2), ValueError, "'d' is the kernel's alone"),
        (lambda: nn.EinsumDense("ab,bc->ac", 2, bias_axes="b"), ValueError, "no axis of the"),
        (lambda: nn.EinsumDense("abc,cd->abd", 2), ValueError, "a size for each of 'bd'"),
        (lambda: nn.EinsumDense("ab,bc->ac", [None])([[1.0]]), ValueError, "the size of 'c'"),
        (lambda: nn.EinsumDense("abc,cd->abd", (2, 2))([[[1.0]]]), ValueError, "'b' the size 2"),
        (lambda: nn.Normalization(mean=1), ValueError, "both `mean` and `variance`"),
        (lambda: nn.Normalization(-1, [1, 2], 1)(np.ones((2, 3))), ValueError, r"shape \(2,\)"),
        (lambda: nn.Normalization(-1, 0, 1).adapt(RAW), ValueError, "was given its"),
        (lambda: nn.Normalization().adapt(np.ones(5)), ValueError, "counts the examples"),
        (lambda: nn.Normalization().adapt([[1, np.nan]]), ValueError, "NaN or inf"),
        (lambda: nn.Normalization().adapt(RAW[:0]), ValueError, "no examples"),
        (lambda: nn.Normalization().adapt((RAW, RAW)), TypeError, "only the inputs"),
        (lambda: nn.GRU(1)(np.ones((2, 8))), ValueError, r"\(batch, steps, features\)"),
        (lambda: nn.LSTM(1)(np.ones((2, 3, 1)), np.ones((2, 1))), ValueError, "initial_state"),
        (lambda: nn.Concatenate()([np.ones(3), np.ones((3, 1))]), ValueError, "equally many axes"),
        (lambda: nn.Add()([np.ones(3), np.ones((2, 3))]), ValueError, "equally many examples"),
        (lambda: nn.Embedding(3, 2)([3]), ValueError, "index 3 is out of range"),
        (lambda: nn.Embedding(3, 2)([-1]), ValueError, "index -1 is out of range"),
        (
            lambda: al.jit(nn.Embedding(3, 2))(np.array([-1])),
            ValueError,
            "index -1 is out of range",
        ),
        (lambda: nn.Embedding(3, 2)([0.5]), ValueError, "integers, not 0.5"),
    ],
)
def test_misuse_is_named(act, error, message):
    with pytest.raises(error, match=message):
        act()


@pytest.mark.parametrize(
    "make", [lambda: nn.Dense(2), nn.BatchNormalization, lambda: nn.EinsumDense("ab,bc->ac", 2)]
)
def test_another_width_than_the_first_is_refused(make):
    layer = make()
    layer(np.ones((2, 1)))
    with pytest.raises(ValueError, match="was built for"):
        layer(np.ones((2, 3)))
