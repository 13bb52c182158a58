import math

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import nn, optimizers, precision
from tests.models.support import random_array

pytestmark = pytest.mark.slow

ROWS, STEPS, IMAGES = random_array(4, 3), random_array(4, 5, 3, seed=1), random_array(2, 7, 6, 3)
MASK = np.arange(5) < np.array([[5], [3], [1], [4]])
WEIGHTS = np.float32([1, 0, 2, 0.5])


def assert_close(ours, theirs):
    if isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_close(*pair)
    else:
        assert np.shape(ours) == np.shape(theirs)
        np.testing.assert_allclose(np.array(ours), np.array(theirs), rtol=1e-4, atol=2e-5)


EVERYTHING = {"return_sequences": True, "return_state": True, "go_backwards": True}
NARROWED = {"sliding_window": 2, "use_gate": True}
SCORED = {"use_causal_mask": True, "return_attention_scores": True}
LAYERS = [
    ("Dense", (2, "tanh"), {}, [STEPS], {}),
    ("Activation", ("softmax",), {}, [ROWS], {}),
    ("LeakyReLU", (), {}, [ROWS], {}),
    ("Dropout", (0.5,), {}, [ROWS], {}),
    ("Embedding", (3, 2), {}, [np.array([[2, 0]])], {}),
    ("Flatten", (), {}, [IMAGES], {}),
    ("Reshape", ((3, -1),), {}, [STEPS], {}),
    ("Add", (), {}, [[ROWS, STEPS]], {}),
    ("Multiply", (), {}, [[STEPS, ROWS[:, :1]]], {}),
    ("Concatenate", (), {}, [[ROWS, ROWS]], {}),
    ("Conv2D", (2, (2, 3), 2, "same"), {}, [IMAGES], {}),
    ("Conv2D", (2, 2), {"dilation_rate": 2}, [IMAGES], {}),
    ("MaxPooling2D", (3, 2, "same"), {}, [IMAGES], {}),
    ("GlobalAveragePooling1D", (), {}, [STEPS], {"mask": MASK}),
    ("GlobalAveragePooling2D", (), {"keepdims": True}, [IMAGES], {}),
    ("BatchNormalization", (), {}, [IMAGES], {}),
    ("BatchNormalization", (1, 0.5), {}, [STEPS], {"training": True}),
    ("LayerNormalization", ((1, 2),), {}, [STEPS], {}),
    *((name, (2,), EVERYTHING, [STEPS], {}) for name in ("SimpleRNN", "GRU", "LSTM")),
    ("LSTM", (2,), {"return_sequences": True}, [STEPS], {"mask": MASK}),
    ("MultiHeadAttention", (2, 4), {}, [STEPS, STEPS], {"use_causal_mask": True}),
    ("MultiHeadAttention", (2, 4), NARROWED, [STEPS, STEPS], {}),
    ("GroupQueryAttention", (2, 6, 2), {}, [STEPS, STEPS[:, :3]], {}),
    ("GroupQueryAttention", (2, 4, 2), {}, [STEPS, STEPS], {"value_mask": MASK}),
    ("GroupQueryAttention", (2, 4, 1, 0.0, False), NARROWED, [STEPS, STEPS], SCORED),
    ("RMSNormalization", (), {}, [STEPS / 1000], {}),
    ("RMSNormalization", ((1, 2), 0.1), {}, [STEPS], {}),
    ("Normalization", (-1, [1, 2, 3], [4, 0, 6]), {}, [STEPS], {}),
    ("Normalization", (None, 1.0, 4.0, True), {}, [STEPS], {}),
    ("Conv1D", (2, 2, 2, "same"), {"activation": "tanh"}, [STEPS], {}),
    ("Conv1D", (2, 3, 2, "causal"), {}, [STEPS[:, :4]], {}),
    ("Conv1D", (6, 2, 1, "causal"), {"dilation_rate": 2, "groups": 3}, [STEPS], {}),
    ("Conv2D", (6, 2), {"groups": 3, "lora_rank": 2}, [IMAGES], {}),
    ("AveragePooling2D", (2,), {}, [IMAGES], {}),
    ("AveragePooling2D", ((3, 2), (2, 1), "same"), {}, [IMAGES], {}),
    ("EinsumDense", ("btd,dhk->bthk", (None, 2, 4), "relu", "h"), {}, [STEPS], {}),
    ("EinsumDense", ("btd,od->bto", (5, 2), None, "to"), {"lora_rank": 2}, [STEPS], {}),
    ("EinsumDense", ("...d,do->...o", 2, None, "o"), {}, [IMAGES], {}),
    ("EinsumDense", ("bd...,do->bo...", 2, None, "o"), {}, [IMAGES], {}),
    ("Dense", (2,), {"lora_rank": 2, "lora_alpha": 5}, [STEPS], {}),
    ("Embedding", (3, 2), {"lora_rank": 2}, [np.array([[2, 0]])], {}),
]


@pytest.mark.parametrize("case", LAYERS, ids=lambda case: case[0])
def test_a_layer_with_the_same_weights_gives_the_same(keras, case):
    name, args, options, inputs, how = case
    ours, theirs = (getattr(m.layers, name)(*args, **options) for m in (nn, keras))
    ours(*inputs), theirs(*inputs)
    weights = [abs(random_array(*w.shape, seed=i)) / 2 for i, w in enumerate(ours.weights)]
    ours.set_weights(weights), theirs.set_weights(weights)
    assert_close(ours(*inputs, **how), theirs(*inputs, **how))
    assert_close(ours.get_weights(), theirs.get_weights())
    assert [w.trainable for w in ours.weights] == [w.trainable for w in theirs.weights]


@pytest.mark.parametrize("axis", [-1, None, (1, 2)])
def test_adapt_finds_the_same_statistics(keras, axis):
    ours, theirs = (m.layers.Normalization(axis) for m in (nn, keras))
    ours.adapt(3 * STEPS + 5), theirs.adapt(3 * STEPS + 5)
    assert_close(ours(STEPS), theirs(STEPS))
    assert_close(ours.get_weights()[:2], theirs.get_weights()[:2])
    assert (theirs.mean.ndim, theirs.count.numpy()) == (STEPS.ndim, 0)


def test_keras_saves_lora_merged(keras):
    layer, saved = keras.layers.Dense(2), {}
    layer(ROWS)
    layer.enable_lora(1, b_initializer="ones")
    layer.save_own_variables(saved)
    assert_close(list(saved.values()), [layer.kernel, layer.bias])


@pytest.mark.parametrize("equation", ["bd,dhk->bhk", "bd,hkd->bhk"])
def test_an_einsum_kernel_starts_with_the_same_spread(keras, equation):
    layers = [m.layers.EinsumDense(equation, (30, 10)) for m in (nn, keras)]
    for layer in layers:
        layer.build((None, 50))
    np.testing.assert_allclose(*(abs(layer.get_weights()[0]).max() for layer in layers), 0.01)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in nn.activations.__all__ if name != "get"),
        ("relu", {"negative_slope": 0.1, "max_value": 1.0, "threshold": 0.5}),
        ("leaky_relu", {"negative_slope": 0.1}),
        ("elu", {"alpha": 2.0}),
    ],
)
def test_activations(keras, name, options):
    assert_close(*(getattr(m.activations, name)(STEPS, **options) for m in (nn, keras)))


LABELS = np.array([0, 2, 1, 2])
ONE_HOT, PROBABILITIES = np.eye(3, dtype="float32")[LABELS], nn.softmax(ROWS).numpy()
ABSTRACT = {"Loss", "Metric", "Mean", "Sum", "MeanMetricWrapper"}


@pytest.mark.parametrize(
    ("family", "name"),
    [
        (family, name)
        for family in ("losses", "metrics")
        for name in getattr(nn, family).__all__
        if name[0].isupper() and name not in ABSTRACT
    ],
)
def test_losses_and_metrics(keras, family, name):
    options = {"k": 2} if "TopK" in name else {}
    if name in ("BinaryCrossentropy", "CategoricalCrossentropy"):
        options = {"label_smoothing": 0.1}
    y_true = LABELS if name.startswith("Sparse") else ONE_HOT
    y_pred = ONE_HOT[::-1] if name == "Accuracy" else PROBABILITIES
    ours, theirs = (getattr(getattr(m, family), name)(**options) for m in (nn, keras))
    assert ours.name == theirs.name or family == "losses"  # The logs show a metric's name.
    weights = WEIGHTS[:, None] if name in ("Precision", "Recall", "AUC") else WEIGHTS
    assert_close(ours(y_true, y_pred, weights), theirs(y_true, y_pred, weights))


@pytest.mark.parametrize("weights", [None, WEIGHTS, 0 * WEIGHTS])
@pytest.mark.parametrize("ignore_class", [None, 2])
@pytest.mark.parametrize("reduction", ["mean", "mean_with_sample_weight", "sum", "none"])
def test_what_a_loss_divides_by(keras, reduction, ignore_class, weights):
    options = {"from_logits": True, "ignore_class": ignore_class}
    both = (m.losses.SparseCategoricalCrossentropy for m in (nn, keras))
    assert_close(*(kind(**options, reduction=reduction)(LABELS, ROWS, weights) for kind in both))


def test_only_keras_sums_the_weights_before_they_are_spread(keras):
    losses = (m.losses.MeanAbsoluteError(reduction="mean_with_sample_weight") for m in (nn, keras))
    errors = np.ones((4, 5, 1), "float32")
    found = [float(loss(errors, 0 * errors, WEIGHTS[:, None])) for loss in losses]
    assert found == [1, 5]


def test_only_keras_counts_an_ignored_class_in_its_metrics(keras):
    found = []
    for m in nn, keras:
        model = m.Sequential([m.Input((3,)), m.layers.Activation("linear")])
        loss = m.losses.SparseCategoricalCrossentropy(True, ignore_class=-1)
        metric = m.metrics.SparseCategoricalCrossentropy(from_logits=True, ignore_class=-1)
        model.compile("sgd", loss, metrics=["accuracy", metric])
        found.append(model.evaluate(ONE_HOT, np.array([0, 2, -1, -1]), verbose=0))
    loss = math.log(math.e + 2) - 1
    assert_close(found, [[loss, 1, loss], [loss, 0.5, loss / 2]])


@pytest.mark.parametrize("frequency", [None, 4])
def test_a_moving_average_of_the_weights(keras, jax, frequency):
    found = []
    for m, make in (al, optimizers), (keras, keras.optimizers):
        inner = make.SGD(0.1, use_ema=True, ema_momentum=0.5, ema_overwrite_frequency=frequency)
        w, optimizer = m.Variable(ROWS), make.LossScaleOptimizer(inner, initial_scale=8.0)
        for step in range(6):
            with jax.disable_jit():  # Keras assigns inside a `cond`, which JAX would trace.
                optimizer.apply([optimizer.scale_loss(random_array(4, 3, seed=step))], [w])
        last = w.numpy()
        optimizer.finalize_variable_values([w])
        found.append([last, w.numpy()])
    assert_close(*found)


def test_only_keras_moves_the_average_while_it_accumulates(keras):
    found = []
    for m, make in (al, optimizers), (keras, keras.optimizers):
        optimizer = make.SGD(1.0, use_ema=True, ema_momentum=0.5, gradient_accumulation_steps=2)
        w = m.Variable(np.float32([0]))
        for _ in range(6):
            optimizer.apply([np.float32([-1])], [w])
        optimizer.finalize_variable_values([w])
        found.append(w.numpy()[0])
    assert found[0] == 2.25 != found[1]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"clipvalue": 0.5}),
        ("SGD", {"momentum": 0.9, "nesterov": True, "clipnorm": 0.5}),
        ("SGD", {"gradient_accumulation_steps": 2, "global_clipnorm": 0.5}),
        ("Adam", {"epsilon": 0.1}),
        ("Adam", {"amsgrad": True, "weight_decay": 0.1}),
        ("AdamW", {}),
        ("RMSprop", {"epsilon": 0.1}),
        ("RMSprop", {"momentum": 0.5, "centered": True}),
    ],
)
def test_optimizers(keras, name, options):
    found = []
    for m, make in (al, optimizers), (keras, keras.optimizers):
        w, optimizer = m.Variable(ROWS), getattr(make, name)(0.1, **options)
        for step in range(6):
            optimizer.apply_gradients([(random_array(4, 3, seed=step), w)])
        found.append(w.numpy())
    assert_close(*found)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("ExponentialDecay", (1.0, 3, 0.5, True)),
        ("InverseTimeDecay", (1.0, 3, 0.5)),
        ("PiecewiseConstantDecay", ([2, 5], [1.0, 0.5, 0.1])),
        ("PolynomialDecay", (1.0, 5, 0.1, 2.0, True)),
        ("CosineDecay", (0.1, 5, 0.1)),
        ("CosineDecayRestarts", (1.0, 2, 2.0, 0.5, 0.1)),
    ],
)
def test_schedules(keras, name, args):
    warm_up = {"warmup_target": 1.0, "warmup_steps": 3} if name == "CosineDecay" else {}
    both = (getattr(m.schedules, name)(*args, **warm_up) for m in (optimizers, keras.optimizers))
    assert_close(*([schedule(step) for step in range(12)] for schedule in both))


@pytest.mark.parametrize(
    "name",
    [f"{who}_{how}" for who in ("glorot", "he", "lecun", "random") for how in ("normal", "uniform")]
    + ["truncated_normal", "orthogonal"],
)
def test_initializers_draw_from_the_same_distribution(keras, name):
    al.random.seed(0), keras.utils.set_random_seed(0)
    ours, theirs = (np.array(m.initializers.get(name)((300, 200))) for m in (nn, keras))
    np.testing.assert_allclose(*(np.quantile(abs(x), [0.5, 0.99]) for x in (ours, theirs)), 0.03)


def line(m, optimizer="sgd", **options):
    model = m.Sequential([m.Input((3,)), m.layers.Dense(1, kernel_initializer="ones", **options)])
    model.compile(optimizer, "mse")
    return model


def test_fit_gives_the_same_history_and_weights(keras):
    x, y = random_array(20, 3), (random_array(20, 1) > 0).astype("float32")
    options = {"validation_split": 0.2, "shuffle": False, "class_weight": {0: 1, 1: 3}}
    models = [line(m, "adam", kernel_regularizer="l2") for m in (nn, keras)]
    ours, theirs = (model.fit(x, y, 6, 3, 0, **options).history for model in models)
    assert_close([ours["loss"], ours["val_loss"]], [theirs["loss"], theirs["val_loss"]])
    assert_close(*(model.get_weights() for model in models))


def epochs_run(m, scores, **options):
    report = m.callbacks.LambdaCallback(on_epoch_end=lambda i, logs: logs.update(loss=scores[i]))
    stop = m.callbacks.EarlyStopping("loss", **options)
    history = line(m).fit(ROWS, WEIGHTS, None, len(scores), 0, [report, stop])
    return len(history.history["loss"]), stop.best_epoch


@pytest.mark.parametrize(
    "options", [{}, {"baseline": 1}, {"min_delta": 2}, {"start_from_epoch": 2}]
)
def test_early_stopping(keras, options):
    scores = [5, 4, 6, 6, 6, 6, 6]
    ours, theirs = (epochs_run(m, scores, patience=3, **options) for m in (nn, keras))
    assert ours == theirs


def test_a_first_epoch_of_nan_is_the_best_only_for_keras(keras):
    scores = [math.nan, 4, 3, 2, 1]
    assert [epochs_run(m, scores, patience=2) for m in (nn, keras)] == [(5, 4), (3, 0)]
    assert [epochs_run(m, scores) for m in (nn, keras)] == [(1, 0), (2, 0)]


def test_a_label_between_0_and_1_counts_whole_only_for_keras(keras):
    y_true, y_pred = [0.3, 1.0, 0.0], [0.9, 0.2, 0.4]
    for name, ours, theirs in (
        ("Precision", 0.3, 1),
        ("Recall", 0.3 / 1.3, 0.5),
        ("AUC", 0.405 / 2.21, 0.5),
    ):
        found = [float(getattr(m.metrics, name)()(y_true, y_pred)) for m in (nn, keras)]
        assert found == pytest.approx([ours, theirs])


def test_a_hinge_label_of_0_is_always_negative_only_here(keras):
    y_true, y_pred = np.float32([[-1], [0], [1]]), np.float32([[-1], [-1], [1]])
    found = [m.losses.hinge(y_true, y_pred).tolist() for m in (nn, keras)]
    assert found == [[0, 0, 0], [0, 1, 0]]


def test_l1_l2_does_nothing_by_default_only_for_keras(keras):
    found = [float(m.regularizers.l1_l2()(np.ones(1, "float32"))) for m in (nn, keras)]
    assert found == pytest.approx([0.02, 0])


def test_pooling_no_steps_gives_nan_only_for_keras(keras):
    ours, theirs = (
        m.layers.GlobalAveragePooling1D()(STEPS, mask=MASK & False) for m in (nn, keras)
    )
    assert not ours.numpy().any() and np.isnan(theirs).all()


@pytest.fixture
def without_jit(jax):
    """Keras's `apply` assigns inside a `cond`, which JAX must then run as Python."""
    with jax.disable_jit():
        yield


def test_keras_takes_scaled_gradients_and_its_number_is_a_dynamic_scale(keras, without_jit):
    theirs = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(1.0, global_clipnorm=2), 4.0)
    ours, w = optimizers.LossScaleOptimizer(optimizers.SGD(1.0), 4.0), keras.Variable(0.0)
    assert theirs.scale_loss(1.0) == 4
    theirs.apply([np.float32(4)], [w])
    assert w.numpy() == -1
    for _ in range(3):
        theirs.apply([np.float32(math.inf)], [w])
        ours.apply_gradients([(math.inf, al.Variable(0.0))])
    assert (w.numpy(), theirs.dynamic_scale.numpy(), ours.loss_scale().item()) == (-1, 0.5, 4)


def test_a_dynamic_scale_grows_alike(keras, without_jit):
    ours, theirs = (
        m.LossScaleOptimizer(inner_optimizer=m.SGD(), initial_scale=8.0, dynamic_growth_steps=2)
        for m in (optimizers, keras.optimizers)
    )
    v, w = al.Variable(0.0), keras.Variable(0.0)
    for gradient in np.float32([1, 1, 1, math.inf, 1, 1]):
        ours.apply_gradients([(gradient, v)]), theirs.apply([gradient], [w])
        assert ours.loss_scale().item() == theirs.dynamic_scale.numpy()
    default = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD())
    assert (default.initial_scale, default.dynamic_growth_steps) == (2**15, 2000)


def test_keras_applies_an_overflow_at_a_fixed_scale_and_warns_of_a_missing_gradient(keras):
    optimizer = keras.optimizers.SGD(1.0, loss_scale_factor=8)
    w, unused = keras.Variable(0.0), keras.Variable(0.0)
    assert optimizer.scale_loss(1.0) == 8
    with pytest.warns(UserWarning, match="Gradients do not exist"):
        optimizer.apply([np.float32(math.inf), None], [w, unused])
    assert w.numpy() == -math.inf


@pytest.mark.parametrize("name", ["mixed_float16", "mixed_bfloat16", "bfloat16", "float32"])
def test_policies(keras, name):
    ours, theirs = precision.Policy(name), keras.mixed_precision.Policy(name)
    assert np.dtype(ours.compute_dtype).name == theirs.compute_dtype
    assert np.dtype(ours.variable_dtype).name == theirs.variable_dtype
    assert len({m.layers.Dense(1, dtype=name)(ROWS).dtype for m in (nn, keras)}) == 1


def test_a_config_names_an_activation_and_the_older_hook_is_called(keras):
    for m in nn, keras:
        assert m.layers.Dense(1, m.activations.relu).get_config()["activation"] == "relu"

        class Older(m.callbacks.Callback):
            def on_batch_end(self, batch, logs=None):
                self.last = batch

        line(m).fit(ROWS, WEIGHTS, 2, verbose=0, callbacks=[older := Older()])
        assert older.last == 1


def test_accuracy_on_logits_cuts_at_a_half_only_for_keras(keras):
    found = []
    for m in nn, keras:
        model = line(m)
        model.compile("sgd", m.losses.BinaryCrossentropy(from_logits=True), metrics=["accuracy"])
        found.append(model.evaluate(np.float32([[0.2, 0, 0]]), np.ones((1, 1)), verbose=0)[1])
    assert found == [1, 0]


def test_one_overflow_spoils_the_moving_averages_only_for_keras(keras):
    layers = [m.layers.BatchNormalization() for m in (nn, keras)]
    for layer in layers:
        layer(np.float32([[1], [math.inf]]), training=True)
    assert [np.isfinite(layer.moving_mean.numpy()).all() for layer in layers] == [True, False]


def test_a_query_that_is_masked_everywhere_attends_to_nothing_and_keras_takes_floats(keras):
    hidden = np.zeros((4, 5, 5), bool)
    for m in nn, keras:
        attention = m.layers.MultiHeadAttention(1, 2)
        _, scores = attention(STEPS, STEPS, attention_mask=hidden, return_attention_scores=True)
        assert not np.array(scores).any()
    attention(STEPS, STEPS, attention_mask=hidden.astype("float32"))


def test_keras_saves_a_lambda_as_code_and_its_files_are_recognised(keras, tmp_path):
    assert "code" in keras.layers.Lambda(lambda x: x).get_config()["function"]["config"]
    for name, kind in ("model.keras", "zip archive"), ("model.h5", "HDF5"):
        line(keras).save(tmp_path / name)
        with pytest.raises(ValueError, match=kind):
            nn.load_model(tmp_path / name)


def test_keras_passes_masks_on_by_itself(keras):
    layers = keras.layers
    embedding = layers.Embedding(2, 1, mask_zero=True, weights=np.float32([[10], [1]]))
    assert layers.GlobalAveragePooling1D()(embedding(np.array([[1, 0]]))) == 1


def test_a_metrics_weight_is_float32_in_keras(keras):
    options = {"name": "total", "initializer": "zeros"}
    weights = [m.metrics.Metric().add_weight(**options).numpy() for m in (nn, keras)]
    assert [(w.item(), w.dtype) for w in weights] == [(0, np.float64), (0, np.float32)]


def test_keras_draws_a_bar_for_each_epoch(keras, capsys):
    line(keras).fit(ROWS, WEIGHTS, epochs=2, verbose=1)
    assert all("━" in part for part in capsys.readouterr().out.split("Epoch 2/2", 1))
