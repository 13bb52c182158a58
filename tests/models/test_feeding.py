"""Data are read as they were meant, or refused with the reason."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import autograd_lab as al
from autograd_lab import nn, optimizers
from autograd_lab.data import Dataset
from tests.models.support import assert_same_weights, random_array

X, Y = random_array(10, 3), random_array(10, 2, seed=1)
LABELS = np.arange(10) % 2
OUTPUTS = X.sum(1, keepdims=True)
LOSS = np.mean((OUTPUTS[:, 0] - LABELS) ** 2)


class Subclass(nn.Model):
    def __init__(self):
        super().__init__()
        self.dense = nn.Dense(1, kernel_initializer="ones")

    def call(self, x):
        return self.dense(x)


def summing(form="input", units=1, loss="mse"):
    """It adds up each row, and training leaves it so."""
    layers = [nn.Input((3,))] * (form == "input") + [nn.Dense(units, kernel_initializer="ones")]
    model = Subclass() if form == "subclass" else nn.Sequential(layers)
    model.compile(optimizers.SGD(0.0), loss, run_eagerly=True)
    return model


def batches(x=X, y=LABELS):
    return [(x[i : i + 4], y[i : i + 4]) for i in (0, 4, 8)]


class Indexed:
    epochs = 0

    def __len__(self):
        return 3

    def __getitem__(self, i):
        assert i < 3
        return batches()[i]

    def on_epoch_end(self):
        self.epochs += 1


class Loader:
    def __iter__(self):
        return map(list, batches())


SOURCES = {
    "indexed": Indexed,
    "loader": Loader,
    "list": batches,
    "dataset": lambda: Dataset.from_tensor_slices((X, LABELS)).batch(4),
}


@pytest.mark.parametrize("source", SOURCES)
def test_batches_serve_everywhere(source):
    model, data = summing(), SOURCES[source]()
    history = model.fit(data, epochs=2, validation_data=data, verbose=0)
    assert history["loss"] + history["val_loss"] == pytest.approx([LOSS] * 4)
    assert model.fit(X, LABELS, validation_data=data, verbose=0)["val_loss"] == pytest.approx(
        [LOSS]
    )
    assert getattr(data, "epochs", 2) == 2
    np.testing.assert_allclose(model.predict(data), OUTPUTS, rtol=1e-5)


@pytest.mark.slow
def test_a_loader_from_pytorch():
    torch = pytest.importorskip("torch")
    examples = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(LABELS))
    model, loader = summing(), torch.utils.data.DataLoader(examples, 4, shuffle=True)
    history = model.fit(loader, epochs=2, validation_data=loader, verbose=0)
    assert history["loss"] + history["val_loss"] == pytest.approx([LOSS] * 4)
    with pytest.raises(ValueError, match="must be a batch"):
        model.fit(examples)


@pytest.mark.parametrize("source", [*SOURCES, "arrays", "generator"])
def test_more_steps_than_data_read_each_example_once(source):
    def data():
        if source == "arrays":
            return {"x": X, "batch_size": 4}
        return {"x": SOURCES.get(source, lambda: iter(batches()))()}

    np.testing.assert_allclose(summing().predict(**data(), steps=5), OUTPUTS, rtol=1e-5)
    y = LABELS if source == "arrays" else None
    assert summing().evaluate(**data(), y=y, steps=5) == pytest.approx(LOSS)


@pytest.mark.parametrize("steps, rows", [(1, 4), (4, 10)])
def test_each_validation_sees_the_same_examples(steps, rows):
    options = {"validation_data": (X, LABELS), "validation_steps": steps, "verbose": 0}
    losses = summing().fit(X, LABELS, 4, epochs=2, **options)["val_loss"]
    assert losses == pytest.approx([np.mean((OUTPUTS[:rows, 0] - LABELS[:rows]) ** 2)] * 2)


def test_validation_from_a_generator_that_runs_short_is_refused():
    options = {"validation_data": iter(batches()), "validation_steps": 2, "verbose": 0}
    with pytest.raises(ValueError, match="ran out"):
        summing().fit(X, LABELS, epochs=2, **options)


@pytest.mark.parametrize("form", ["input", "chain", "subclass"])
def test_tuples_of_rows(form):
    rows, labels = zip(*zip(X, LABELS, strict=True), strict=True)
    assert summing(form).evaluate(rows, labels) == pytest.approx(LOSS)
    assert summing(form).evaluate(rows, tuple(LABELS[:, None])) == pytest.approx(LOSS)
    assert summing(form).evaluate(iter([(list(rows), labels)])) == pytest.approx(LOSS)


def test_an_object_that_holds_rows():
    class Rows:
        def __len__(self):
            return 10

        def __getitem__(self, i):
            return X[i]

    assert summing().evaluate(Rows(), LABELS) == pytest.approx(LOSS)
    np.testing.assert_allclose(summing("chain").predict(Rows()), OUTPUTS, rtol=1e-5)


@pytest.mark.parametrize("y", [LABELS, X])
def test_single_examples_are_not_taken_for_batches(y):
    with pytest.raises(ValueError, match="must be a batch"):
        summing(units=3).fit(zip(X, y, strict=True))


def test_vectors_that_could_be_either_are_pointed_out():
    with pytest.warns(UserWarning, match="read as 3 examples of one feature"):
        summing("chain").predict(iter(X))


def test_sparse_columns():
    table = pd.get_dummies(pd.Series(list("abca")), sparse=True)
    table["c"] = pd.arrays.SparseArray([0.0, 0.0, 2.5, 0.0], fill_value=0.0)
    assert summing().predict(table).ravel().tolist() == [1, 1, 2.5, 1]


@pytest.mark.parametrize(
    "labels, weights",
    [
        (LABELS == 1, {False: 1, True: 5}),
        (LABELS, {np.True_: np.float32(5)}),
        (LABELS.astype("uint8"), pd.Series([1, 5])),
        (0.1 + 0.8 * LABELS, {0: 1, 1: 5}),
    ],
)
def test_the_keys_of_class_weight(labels, weights):
    loss = summing().fit(X, labels, class_weight=weights, verbose=0)["loss"]
    assert loss == pytest.approx([np.mean((1 + 4 * LABELS) * (OUTPUTS[:, 0] - labels) ** 2)])


def test_class_weight_for_a_label_at_each_step():
    labels = np.array([[0, 2, 2], [1, 0, 2]])
    model = summing("chain", 3, nn.losses.SparseCategoricalCrossentropy(from_logits=True))
    loss = model.fit(np.ones((2, 3, 1)), labels, class_weight={2: 3}, verbose=0)["loss"]
    assert loss == pytest.approx([2 * np.log(3)])


def test_class_weight_that_cannot_be_meant(recwarn):
    three = summing(units=3, loss=nn.losses.SparseCategoricalCrossentropy(from_logits=True))
    three.fit(X, LABELS, class_weight={0: 1, 1: 2, 2: 3}, verbose=0)  # Class 2 is only absent.
    assert not recwarn
    with pytest.warns(UserWarning, match="a weight for 3, but no example"):
        three.fit(X, LABELS, class_weight={1: 1, 2: 2, 3: 3}, verbose=0)
    with pytest.warns(UserWarning, match="a weight for 0, but no example"):
        summing(loss="hinge").fit(X, 2 * LABELS - 1, class_weight={0: 2, 1: 3}, verbose=0)
    with pytest.raises(TypeError, match="enumerate"):
        three.fit(X, LABELS, class_weight=np.ones(3))
    with pytest.raises(ValueError, match="the text '0'"):
        three.fit(X, LABELS, class_weight={"0": 1})
    with pytest.raises(ValueError, match="class numbers or one-hot rows"):
        summing(units=2).fit(X, np.ones((10, 2)), class_weight={1: 2})


TABLE, TARGETS = pd.DataFrame(X, columns=list("abc")), pd.DataFrame(Y, columns=["u", "v"])
WAYS_IN = {
    "fit": lambda model, x, y: model.fit(x, y, verbose=0),
    "list": lambda model, x, y: model.fit([x], [y], verbose=0),
    "train_on_batch": lambda model, x, y: model.train_on_batch(x, y),
    "generator": lambda model, x, y: model.fit(iter(batches(x, y)), verbose=0),
    "dataset": lambda model, x, y: model.fit(
        Dataset.from_tensor_slices((x, y)).shuffle(9).map(lambda *pair: pair).batch(4), verbose=0
    ),
}
WAYS_TO_TEST = {
    "evaluate": lambda model, x, y: model.evaluate(x, y),
    "validation": lambda model, x, y: model.fit(X, Y, validation_data=(x, y), verbose=0),
}


@pytest.mark.parametrize("first", WAYS_IN)
def test_columns_in_another_order_are_refused_wherever_they_enter(first, tmp_path):
    trained, fresh = summing(units=2), summing(units=2)
    WAYS_IN[first](trained, TABLE, TARGETS)
    trained.save(tmp_path / "model")
    fresh.load_weights(tmp_path / "model")
    for model in trained, nn.load_model(tmp_path / "model"), fresh:
        with pytest.raises(ValueError, match="columns of x are in another order"):
            model(TABLE[list("cab")])
        for way in (WAYS_IN | WAYS_TO_TEST).values():
            way(model, TABLE, TARGETS)
            with pytest.raises(ValueError, match="columns of x are in another order"):
                way(model, TABLE[list("cab")], TARGETS)
            with pytest.raises(ValueError, match="columns of y are in another order"):
                way(model, TABLE, TARGETS[["v", "u"]])


def test_columns_are_learned_in_a_loop_of_your_own():
    model = summing()
    with al.GradientTape():
        model(TABLE)
    with pytest.raises(ValueError, match="another order"):
        model.predict(TABLE[list("cab")])


def test_a_chain_knows_the_columns_of_the_model_that_it_starts_with():
    model = summing()
    model.fit(TABLE, LABELS, verbose=0)
    with pytest.raises(ValueError, match="another order"):
        nn.Sequential([model, nn.Dense(1)]).predict(TABLE[list("cab")])


def test_a_dict_of_columns_keeps_its_first_order(tmp_path):
    class Stacked(Subclass):
        def call(self, x):
            return self.dense(al.numpy.stack(list(x.values()), 1) * np.float32([1, 2, 3]))

    model = Stacked()
    model.predict(dict(TABLE))
    model.save(tmp_path / "model")
    for each in model, nn.load_model(tmp_path / "model", {"Stacked": Stacked}):
        found = each.predict(dict(TABLE[list("cab")]))
        np.testing.assert_allclose(found[:, 0], X @ [1, 2, 3], rtol=1e-5)


def test_columns_of_several_inputs():
    inputs = [nn.Input((3,), name="left"), nn.Input((2,), name="right")]
    model = nn.Model(inputs, nn.Dense(1)(nn.Concatenate()(inputs)))
    model.compile("sgd", "mse", run_eagerly=True)
    model.fit([TABLE, TARGETS], LABELS, verbose=0)
    model.predict({"right": TARGETS, "left": TABLE})
    with pytest.raises(ValueError, match=r"Pass x\['right'\]\[\['u', 'v'\]\]"):
        model.predict({"right": TARGETS[["v", "u"]], "left": TABLE})


def test_other_names_give_a_warning_and_no_names_do_not(recwarn):
    model = summing()
    model.fit(TABLE, LABELS, verbose=0)
    model.predict(X), model.predict(pd.DataFrame(X))
    assert not recwarn
    with pytest.warns(UserWarning, match="'z' stands where 'a' did"):
        model.predict(TABLE.set_axis(list("zab"), axis=1))


def test_fits_in_threads_keep_their_random_streams_apart(run_eagerly):
    def started():
        al.random.seed(0)
        model = nn.Sequential([nn.Dense(8), nn.Dropout(0.5), nn.Dense(2)])
        model.compile("sgd", "mse", run_eagerly=run_eagerly)
        model.train_on_batch(X, Y)
        return model

    alone, *others = [started() for _ in range(3)]
    alone.fit(X, Y, 5, 2, verbose=0)
    meeting = threading.Barrier(3, timeout=60)
    meet = nn.callbacks.LambdaCallback(on_train_batch_end=lambda *_: meeting.wait())
    al.random.seed(1)
    drawn, expected = [], al.random.Generator(1)
    with ThreadPoolExecutor(2) as pool:
        jobs = [pool.submit(model.fit, X, Y, 5, 2, 0, [meet]) for model in others]
        for _ in range(4):
            drawn.append(al.random.uniform().item())
            meeting.wait()
    assert drawn == [expected.uniform().item() for _ in range(4)]
    for job, model in zip(jobs, others, strict=True):
        job.result()
        assert_same_weights(alone, model)


class WithProgress:
    """Wraps an iterable, as tqdm does."""

    def __init__(self, iterable):
        self.iterable = iterable

    def __iter__(self):
        yield from self.iterable


class Rewinding:
    def __iter__(self):
        self.left = batches()
        return self

    def __next__(self):
        if not self.left:
            raise StopIteration
        return self.left.pop(0)


class Endless(Indexed):
    """Like Keras's image iterators."""

    def __iter__(self):
        return self

    def __next__(self):
        raise AssertionError("This would never end.")


@pytest.mark.parametrize(
    "make, epochs",
    [
        (lambda: WithProgress(iter(batches())), 1),
        (lambda: WithProgress(WithProgress(iter(batches()))), 1),
        (lambda: WithProgress(batches()), 2),
        (Rewinding, 2),
        (Endless, 2),
    ],
)
def test_each_epoch_reads_each_batch_of_an_iterator_once(make, epochs):
    assert summing().fit(make(), epochs=epochs, verbose=0)["loss"] == pytest.approx([LOSS] * epochs)


def test_a_setting_that_a_datasets_map_changes_is_followed():
    settings = {"factor": 0}

    def count(x, y):
        settings["factor"] += 1
        return x, y

    model = summing()
    model.compile(optimizers.SGD(0.0), lambda y, p: 0 * p + settings["factor"])
    dataset = Dataset.from_tensor_slices((X, LABELS)).batch(5).map(count)
    assert model.evaluate(dataset, verbose=0) == 1.5


def test_rows_of_a_table_in_another_order():
    table, model = pd.DataFrame(X, columns=list("abc")), summing()
    model.fit(table, LABELS, verbose=0)
    np.testing.assert_allclose(model.predict([table.iloc[0]]), OUTPUTS[:1], rtol=1e-5)
    row = table[list("cba")].iloc[0]
    for use in model, lambda row: model.predict([row]):
        with pytest.raises(ValueError, match="another order"):
            use(row)


def test_a_graph_around_a_trained_model_knows_its_columns():
    table, inner, x = pd.DataFrame(X, columns=list("abc")), summing(), nn.Input((3,))
    inner.fit(table, LABELS, verbose=0)
    outer = nn.Model(x, 2 * inner(x))
    np.testing.assert_allclose(outer.predict(table), 2 * OUTPUTS, rtol=1e-5)
    with pytest.raises(ValueError, match="another order"):
        outer.predict(table[list("cba")])


def test_class_weight_for_an_only_output_by_name():
    x = nn.Input((3,))
    model = nn.Model(x, {"label": summing()(x)})
    model.compile(optimizers.SGD(0.0), "mse")
    history = model.fit(X, {"label": LABELS}, class_weight={1: 3}, verbose=0)
    want = np.mean((OUTPUTS[:, 0] - LABELS) ** 2 * (1 + 2 * LABELS))
    assert history["loss"] == pytest.approx([want])
