import io
import sys

import numpy as np
import pandas as pd
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import nn, optimizers, precision
from autograd_lab.base.settings import SETTINGS
from autograd_lab.data import Dataset
from autograd_lab.engine import LEVEL
from autograd_lab.testing.layers import MultiplyLayer
from tests.models.support import chain, mean_prediction, random_array

X, Y = random_array(10, 2), random_array(10, seed=1)
CLASSES = np.arange(10) % 3


def line(loss="mse", metrics=(), units=1, activation=None, **options):
    model = nn.Sequential([nn.Dense(units, activation, kernel_initializer="ones")])
    model.compile(optimizers.SGD(0.1), loss, metrics, **options)
    return model


def line_by_hand(epochs):
    """Each epoch's loss, and the last kernel."""
    w, b, losses = np.ones(2), 0.0, []
    for _ in range(epochs):
        losses.append(0.0)
        for x, y in (X[:4], Y[:4]), (X[4:8], Y[4:8]), (X[8:], Y[8:]):
            error = x @ w + b - y
            losses[-1] += np.sum(error**2) / 10
            w, b = w - 0.1 * 2 * x.T @ error / len(x), b - 0.1 * 2 * error.mean()
    return losses, w


FORMS = {
    "arrays": (X, Y),
    "columns": (X.astype(np.float64), Y[:, None]),
    "lists": (X.tolist(), Y.tolist()),
    "lists_of_rows": (list(X), list(Y)),
    "tensors": (al.constant(X), al.constant(Y)),
    "pandas": (pd.DataFrame(X, index=range(20, 0, -2)), pd.Series(Y)),
    "odd_layouts": (np.asfortranarray(X.astype(">f4")), np.repeat(Y, 2)[::2]),
    "dataset": (Dataset.from_tensor_slices((X, Y)).batch(4), None),
    "mapped_dataset": (
        Dataset.from_tensor_slices((X / 2, Y)).map(lambda x, y: (2 * x, y)).batch(4),
        None,
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_fit_takes_the_steps_that_numpy_takes(form, run_eagerly):
    model, (x, y) = line(run_eagerly=run_eagerly), FORMS[form]
    size = None if y is None else 4
    history = model.fit(x, y, size, epochs=2, shuffle=False, verbose=0)
    losses, w = line_by_hand(2)
    assert history["loss"] == pytest.approx(losses, rel=1e-5)
    np.testing.assert_allclose(model.layers[0].kernel[:, 0], w, rtol=1e-5)
    predicted = model.predict(x, size)
    assert (type(predicted), predicted.shape) == (np.ndarray, (10, 1))
    assert model.evaluate(x, y, size) == pytest.approx(np.mean((predicted[:, 0] - Y) ** 2), 1e-5)


class Batches(nn.callbacks.Callback):
    def __init__(self):
        self.seen = []

    def on_train_step(self, step):
        self.seen.append(step.data[0].numpy().ravel().tolist())


def batches_of(*args, **options):
    model, batches = chain(MultiplyLayer()), Batches()
    model.compile("sgd", mean_prediction)
    model.fit(*args, callbacks=[batches], verbose=0, **options)
    return batches.seen


def test_each_epoch_has_every_row_once_in_a_new_order():
    seen = np.reshape(batches_of(np.arange(20), batch_size=5, epochs=2), (2, 20)).tolist()
    assert sorted(seen[0]) == sorted(seen[1]) == list(range(20)) != seen[0] != seen[1]


@pytest.mark.parametrize("source", ["array", "dataset", "generator"])
def test_steps_per_epoch_goes_on_where_the_last_epoch_ended(source):
    rows = Dataset.from_tensor_slices(range(3)).batch(1)
    x = {"array": np.arange(3), "dataset": rows, "generator": iter(rows.repeat())}[source]
    options = {"batch_size": 1, "shuffle": False} if source == "array" else {}
    assert batches_of(x, steps_per_epoch=2, epochs=2, **options) == [[0], [1], [2], [0]]


def test_validation_split_takes_the_last_rows():
    model = line(metrics=["mae"])
    history = model.fit(X, Y, epochs=4, validation_split=0.3, validation_freq=2, verbose=0)
    assert list(history.history) == ["loss", "mae", "val_loss", "val_mae"]
    assert len(history["val_loss"]) == 2
    assert [history["val_loss"][-1], history["val_mae"][-1]] == pytest.approx(
        model.evaluate(X[7:], Y[7:])
    )
    assert sorted(batches_of(np.arange(10), validation_split=0.3)[0]) == list(range(7))


def test_sample_and_class_weights():
    labels, weights = CLASSES.clip(0, 1), np.where(CLASSES == 0, 3.0, 1.0)
    errors = abs(X.sum(1) - labels)
    expected = {
        "loss": np.mean(weights * errors),
        "mae": errors.mean(),
        "weighted_mae": np.average(errors, weights=weights),
    }
    for options in {"sample_weight": weights}, {"class_weight": {0: 3}}:
        history = line("mae", ["mae"], weighted_metrics=["mae"]).fit(
            X, labels, verbose=0, **options
        )
        assert {name: values[0] for name, values in history.history.items()} == pytest.approx(
            expected
        )


@pytest.mark.parametrize("by_name", [False, True])
def test_several_outputs(by_name):
    x = nn.Input((2,))
    heads = [nn.Dense(1, name="size")(x), nn.Dense(3, "softmax", name="kind")(x)]
    model = nn.Model(x, heads)

    def each(size, kind):
        return {"kind": kind, "size": size} if by_name else [size, kind]

    losses = each("mse", "sparse_categorical_crossentropy")
    model.compile("sgd", losses, each(["mae"], ["accuracy"]), loss_weights=each(2, 3))
    size, kind = model.predict(X)
    errors, surprise = size[:, 0] - Y, -np.log(kind[range(10), CLASSES]).mean()
    assert model.evaluate(X, each(Y, CLASSES), 4, return_dict=True) == pytest.approx(
        {
            "loss": 2 * np.mean(errors**2) + 3 * surprise,
            "size_loss": np.mean(errors**2),
            "kind_loss": surprise,
            "size_mae": np.mean(abs(errors)),
            "kind_accuracy": np.mean(kind.argmax(1) == CLASSES),
        },
        rel=1e-5,
    )
    losses = model.fit(X, each(Y, CLASSES), epochs=3, verbose=0)["loss"]
    assert losses[2] < losses[0]


@pytest.mark.parametrize(
    "loss, activation, cut",
    [
        ("binary_crossentropy", "sigmoid", 0),
        (nn.losses.BinaryCrossentropy(from_logits=True), None, 0),
        ("hinge", None, 0),
        ("mse", None, 0.5),
    ],
)
def test_accuracy_on_one_unit_cuts_where_the_loss_does(loss, activation, cut):
    x = np.array([[-1], [0.25], [0.3], [2]])
    model = line(loss, ["accuracy"], activation=activation)
    assert model.evaluate(x, [0, 1, 1, 1])[1] == (1 if cut == 0 else 0.5)


def test_accuracy_takes_class_numbers_or_one_hot_rows():
    model = nn.Sequential([nn.Dense(3, "softmax")])
    expected = np.mean(model.predict(X).argmax(1) == CLASSES)
    for prefix, y in [
        ("sparse_", CLASSES),
        ("sparse_", CLASSES[:, None]),
        ("", np.eye(3)[CLASSES]),
    ]:
        model.compile("sgd", f"{prefix}categorical_crossentropy", ["accuracy"])
        assert model.evaluate(X, y)[1] == pytest.approx(expected)


def test_the_step_is_traced_once_for_each_batch_shape():
    calls = []
    model = nn.Sequential([nn.Dense(1), nn.Dropout(0.1), nn.Lambda(lambda x: calls.append(x) or x)])
    model.compile("adam", "mse", ["mae"])
    for _ in range(2):
        model.fit(X, Y, 4, epochs=3, verbose=0)
    assert [len(x) for x in calls] == [4, 4, 2]  # The first only makes the weights.


def test_changes_between_fits_need_no_compile():
    first, second, factor = MultiplyLayer(), MultiplyLayer(), 1
    model = chain(first, second, nn.Lambda(lambda x: factor * x))
    model.compile(optimizers.SGD(0.5), mean_prediction)
    model.fit([1], verbose=0)
    first.trainable, model.optimizer.learning_rate, factor = False, 0.25, 8
    model.fit([1], verbose=0)
    assert (first.v.item(), second.v.item()) == (0.5, 0.5 - 0.25 * 8 * 0.5)


def test_a_loss_added_by_a_layer_is_enough(run_eagerly):
    class Pull(MultiplyLayer):
        def call(self, x):
            self.add_loss(anp.mean(super().call(x)))
            return x

    model = nn.Sequential([Pull()])
    model.compile(optimizers.SGD(1.0), run_eagerly=run_eagerly)
    assert model.train_on_batch([[2.0], [4.0]]) == 3
    assert model.weights[0].item() == -2


def test_a_train_step_written_for_keras(run_eagerly):
    class Custom(nn.Sequential):
        def train_step(self, data):
            x, y = data
            with al.GradientTape() as tape:
                y_pred = self(x, training=True)
                loss = self.compute_loss(y=y, y_pred=y_pred)
            variables = self.trainable_variables
            self.optimizer.apply_gradients(
                zip(tape.gradient(loss, variables), variables, strict=True)
            )
            for metric in self.metrics:
                if metric.name == "loss":
                    metric.update_state(loss, len(x))
                else:
                    metric.update_state(y, y_pred)
            return {metric.name: metric.result() for metric in self.metrics}

    model = Custom([nn.Dense(1, kernel_initializer="ones")])
    model.compile(optimizers.SGD(0.1), "mse", ["mse"], run_eagerly=run_eagerly)
    history = model.fit(X, Y, 4, epochs=2, shuffle=False, verbose=0)
    assert history["loss"] == pytest.approx(line_by_hand(2)[0], rel=1e-5)
    assert history["mse"] == pytest.approx(history["loss"], rel=1e-5)


def test_a_variable_that_no_layer_holds_is_pointed_out():
    gain = al.Variable(1.0, name="gain")
    model = nn.Sequential([nn.Dense(1), nn.Lambda(lambda x: gain * x)])
    model.compile("sgd", "mse")
    with pytest.warns(UserWarning, match="reads Variable 'gain', but no layer holds it"):
        model.fit(X, Y, verbose=0)


def test_the_seed_decides_a_run():
    def run(seed):
        model = nn.Sequential([nn.Dropout(0.5), nn.Dense(1, kernel_initializer="ones")])
        model.compile("sgd", "mse")
        al.random.seed(seed)
        return model.fit(X, Y, 4, epochs=2, verbose=0)["loss"]

    assert run(1) == run(1) != run(2)


def test_an_interrupt_anywhere_leaves_a_whole_step(run_eagerly):
    def fresh():
        al.random.seed(0)
        with precision.policy_scope(
            precision.Policy("mixed_float16", precision.DynamicLossScale(2, 1))
        ):
            model = nn.Sequential(
                [nn.Input((2,)), nn.BatchNormalization(), nn.Dropout(0.1, seed=0), nn.Dense(1)]
            )
        model.compile("adam", "mse", run_eagerly=run_eagerly)
        model.train_on_batch(X, Y)
        return model

    def everything(model):
        return [v.tolist() for v in [*model.weights, *model.optimizer.variables]]

    def fit_until(model, last_line):
        lines = 0

        def count(frame, event, argument):
            nonlocal lines
            lines += event == "line"
            if lines == last_line:
                raise KeyboardInterrupt
            return count

        sys.settrace(count)
        try:
            model.fit(X, Y, epochs=2, verbose=0)
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(None)
        return lines

    model = fresh()
    start, whole = model.weights + model.optimizer.variables, [everything(model)]
    start += [model.layers[1]._generator._state]
    first = [variable.numpy() for variable in start]
    model.fit(X, Y, epochs=2, verbose=0, callbacks=[lambda *_: whole.append(everything(model))])

    def current_settings():
        return [each.value for each in (LEVEL, *SETTINGS)]

    total, reached, settings = fit_until(model, None), set(), current_settings()
    for last_line in np.linspace(1, total, 40 if run_eagerly else 300).astype(int):
        for variable, value in zip(start, first, strict=True):
            variable.assign(value)
        fit_until(model, last_line)
        assert current_settings() == settings
        reached.add(whole.index(everything(model)))
    assert reached == {0, 1, 2}


def classifier(**options):
    return line("sparse_categorical_crossentropy", ["accuracy"], 3, "softmax", **options)


def spoiled(array, value):
    array = np.array(array, float)
    array[(7, 1)[: array.ndim]] = value
    return array


def dataset(*arrays):
    return Dataset.from_tensor_slices(arrays)


BAD_INPUT = [
    (classifier, (X, CLASSES + 1), {}, "label 3 is out of range: the model has 3 outputs"),
    (classifier, (X, CLASSES - 1), {}, "label -1 is out of range"),
    (classifier, (X, spoiled(CLASSES, 3)), {"batch_size": 2, "shuffle": False}, "label 3 is out"),
    (
        classifier,
        (X, spoiled(CLASSES, 0.5)),
        {"batch_size": 2, "shuffle": False},
        "0.5 is not a whole",
    ),
    (classifier, (X, np.eye(3)[CLASSES]), {}, "without `sparse_`"),
    (classifier, (X, CLASSES), {"validation_data": (X, CLASSES + 1)}, "label 3 is out of range"),
    (
        lambda **o: line("categorical_crossentropy", (), 3, "softmax", **o),
        (X, CLASSES),
        {},
        "use the sparse",
    ),
    (
        lambda **o: line("sparse_categorical_crossentropy", (), 3, **o),
        (X, CLASSES),
        {},
        "from_logits=True",
    ),
    (
        lambda **o: line("binary_crossentropy", (), 1, "sigmoid", **o),
        (X, CLASSES),
        {},
        "label 2 is out",
    ),
    (lambda **o: line("binary_crossentropy", (), 1, "softmax", **o), (X, Y > 0), {}, "always 1"),
    (
        lambda **o: line("categorical_crossentropy", (), 3, "softmax", **o),
        (X, nn.one_hot(CLASSES + 1, 3)),
        {},
        "a row adds up to 0",
    ),
    (line, (spoiled(X, np.nan), Y), {}, r"x holds NaN, first at \[7, 1\]"),
    (line, (X, spoiled(Y, np.nan)), {}, r"y holds NaN, first at \[7\]"),
    (line, (spoiled(X, -np.inf), Y), {}, "x holds inf"),
    (line, (X, Y), {"sample_weight": spoiled(Y, np.nan)}, "sample_weight holds NaN"),
    (line, (X, Y), {"validation_data": (X, spoiled(Y, np.nan))}, "validation data: y holds NaN"),
    (line, (pd.DataFrame({"a": pd.array([1, None], "Int64")}), [1, 2]), {}, "x holds NaN"),
    (line, (dataset(spoiled(X, np.nan), Y).batch(2),), {}, "x of a batch holds NaN"),
    (line, (X, Y[:9]), {}, "x has 10, y has 9"),
    (line, (X, Y), {"sample_weight": [1, 2]}, "sample_weight has 2"),
    (line, (X[:0], Y[:0]), {}, "empty"),
    (line, ([], []), {}, "empty"),
    (line, (dataset(X, Y).batch(11, drop_remainder=True),), {}, "empty"),
    (line, (X, X), {}, r"targets have shape \(10, 2\), but the predictions have shape \(10, 1\)"),
    (line, (X,), {}, "needs targets"),
    (line, (dataset(X, Y),), {}, "not in batches"),
    (line, (dataset(X, Y).repeat().batch(2),), {}, "steps_per_epoch"),
    (line, (dataset(X, Y).batch(2), Y), {}, "Leave out `y`"),
    (line, (X, Y), {"validation_split": 0.99}, "leaves none"),
    (line, (X, Y), {"batch_size": 0}, "batch_size"),
    (line, (X, Y), {"epochs": 1.5}, "epochs"),
    (line, (X, Y), {"callbacks": ["early_stopping"]}, "Give `fit` validation data"),
]


@pytest.mark.parametrize("make, args, options, message", BAD_INPUT)
def test_bad_input_is_named(make, args, options, message, run_eagerly):
    with pytest.raises(ValueError, match=message):
        make(run_eagerly=run_eagerly).fit(*args, verbose=0, **options)


def test_text_in_a_table_is_named():
    with pytest.raises(TypeError, match="Column 'town' of x holds values such as 'Ely'"):
        line().fit(pd.DataFrame({"age": [1], "town": ["Ely"]}), [1])


def test_a_generator_that_runs_out_is_named():
    with pytest.raises(ValueError, match="read only once"):
        line().fit(((X, Y) for _ in range(2)), epochs=2, verbose=0)


def test_a_loss_that_masks_nan_can_have_it():
    def masked(y_true, y_pred):
        return anp.abs(y_pred - anp.where(anp.isnan(y_true), al.stop_gradient(y_pred), y_true))

    history = line(masked).fit([[1.0], [2.0]], [4, np.nan], verbose=0, check_finite=False)
    assert history["loss"] == [1.5]


def test_your_own_loss_gets_targets_shaped_like_the_predictions():
    model = line(lambda y_true, y_pred: anp.mean((y_true - y_pred) ** 2))
    assert model.evaluate(X, Y) == pytest.approx(np.mean((X.sum(1) - Y) ** 2))


def test_a_log_gets_one_line_for_each_epoch(capsys):
    model = chain(MultiplyLayer(dtype=precision.Policy("mixed_float16", 8)))
    model.compile(optimizers.SGD(0.5), mean_prediction)
    model.fit([1], epochs=3, initial_epoch=1)
    model.evaluate([1])
    output = capsys.readouterr()
    assert output.out == "Epoch 2/3: loss 1, loss scale 8\nEpoch 3/3: loss 0.5, loss scale 8\n"
    assert output.err == ""


def test_a_terminal_gets_a_bar(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    loss = line().fit(X, Y, 4, epochs=2)["loss"][-1]
    last = terminal.getvalue().split("\r")[-1]
    assert last.startswith("Epoch 2/2")
    assert f"loss {loss:.4g}" in last


def test_a_history_plots_itself():
    history = line(metrics=["mae"]).fit(
        X, Y, epochs=4, verbose=0, validation_data=(X, Y), validation_freq=2
    )
    assert repr(history) == "History(4 epochs: loss, mae, val_loss, val_mae)"
    loss, mae = history.figure().axes
    assert (loss.get_title(), mae.get_title()) == ("loss", "mae")
    assert list(loss.lines[0].get_ydata()) == history["loss"]
    assert list(mae.lines[1].get_xdata()) == [2, 4]
    assert history._repr_png_()[0].startswith(b"\x89PNG")


@pytest.mark.parametrize("as_dataset", [False, True])
def test_a_vector_of_inputs_is_one_feature_for_each_example(as_dataset):
    x = np.arange(4.0)
    model = line(units=4)  # As one example of four features, the shapes would fit too.
    found = model.predict(Dataset.from_tensor_slices(x).batch(4) if as_dataset else x)
    assert found.tolist() == [[value] * 4 for value in x]


def test_a_vector_of_predictions_is_weighted_and_summed_by_example():
    model = nn.Sequential([nn.Lambda(lambda x: x[:, 0])])
    loss = nn.losses.MeanAbsoluteError(reduction="sum")
    model.compile(loss=loss, weighted_metrics=[nn.metrics.MeanAbsoluteError()])
    assert model.evaluate([[1], [5]], [0, 0], sample_weight=[3, 1]) == [8, 2]


def test_columns_in_another_order_are_refused(tmp_path):
    model, table = line(), pd.DataFrame(X, columns=["age", "height"])
    model.fit(table, Y, verbose=0)
    model.save(tmp_path / "model")
    for each in model, nn.load_model(tmp_path / "model"):
        with pytest.raises(ValueError, match=r"Pass x\[\['age', 'height'\]\]"):
            each.predict(table[["height", "age"]])


def test_python_control_flow_points_to_run_eagerly():
    model = chain(nn.Lambda(lambda x: x if x.sum() > 0 else -x))
    with pytest.raises(TypeError, match="run_eagerly"):
        model.predict([-1])
    model.run_eagerly = True
    assert model.predict([-1]).tolist() == [[1]]


def test_the_call_that_makes_the_weights_gives_the_same_bits_as_the_next():
    model, x = nn.Sequential([nn.Dense(50, "gelu"), nn.Dense(50, "tanh")]), random_array(32, 70)
    model.compile(loss="mse")
    np.testing.assert_array_equal(model.predict(x), model.predict(x))
    assert model.evaluate(x, x[:, :50]) == model.evaluate(x, x[:, :50])
