import json
import textwrap
from pathlib import Path

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import distribute, nn, optimizers
from tests.models.support import assert_same_weights, random_array
from tests.replicas.test_mpi import mpiexec, needs_mpi


def trained(digits, replicas, rows):
    (x, y), (x_test, y_test) = digits
    al.random.seed(0)
    with distribute.MirroredStrategy(replicas).scope():
        model = nn.Sequential(
            [
                nn.Dense(
                    16,
                    "tanh",
                    kernel_regularizer="l2",
                    activity_regularizer=nn.regularizers.L1(1e-3),
                ),
                nn.BatchNormalization(epsilon=0.1),
                nn.Dense(10, "softmax"),
            ]
        )
        model.compile(
            optimizers.SGD(0.05, momentum=0.9), "sparse_categorical_crossentropy", ["acc"]
        )
    weights = np.linspace(0.5, 1.5, rows)
    options = {"validation_data": (x_test[:33], y_test[:33]), "sample_weight": weights}
    return model, model.fit(x[:rows], y[:rows], epochs=2, verbose=0, **options).history


@pytest.mark.parametrize("rows", [69, 65], ids=["uneven", "fewer_rows_than_replicas"])
def test_any_number_of_replicas_gives_the_same_weights_and_figures(digits, rows):
    alone, expected = trained(digits, 1, rows)
    for replicas in 2, 3:
        model, history = trained(digits, replicas, rows)
        assert_same_weights(alone, model, atol=1e-5)
        for name, values in expected.items():
            assert history[name] == pytest.approx(values, rel=1e-4)


def test_replicas_drop_different_elements():
    masks = []
    with distribute.MirroredStrategy(2).scope():
        watch = nn.Lambda(lambda x: al.callback(lambda x: masks.append(x.numpy() == 0), x) or x)
        model = nn.Sequential([nn.Dropout(0.5), watch, nn.Dense(1)])
        model.compile("sgd", "mse")
    model.fit(np.ones((2, 100)), np.ones(2), verbose=0)
    first, second = masks
    assert 20 < np.sum(first != second) < 80


def test_embeddings_and_recurrent_layers_train_alike_on_replicas():
    tokens = np.random.default_rng(0).integers(0, 7, (5, 4))
    models = []
    for replicas in 1, 2:
        al.random.seed(0)
        with distribute.MirroredStrategy(replicas).scope():
            models.append(nn.Sequential([nn.Embedding(7, 3), nn.GRU(2), nn.Dense(1)]))
            models[-1].compile(optimizers.SGD(0.5), "mse")
        models[-1].fit(tokens, random_array(5), epochs=2, verbose=0)
    assert_same_weights(*models, atol=1e-6)


def test_a_train_step_that_ignores_its_share_is_refused_and_undone(run_eagerly):
    class Careless(nn.Sequential):
        def train_step(self, data):
            loss = self.optimizer.minimize(lambda: self(data).mean(), self.trainable_variables)
            return {"loss": loss}

    with distribute.MirroredStrategy(2).scope():
        model = Careless([nn.Input((1,)), nn.Dense(1, kernel_initializer="ones")])
        model.compile("sgd", run_eagerly=run_eagerly)
    with pytest.raises(RuntimeError, match="batch_share"):
        model.fit([1.0, 2.0], verbose=0)
    assert model.layers[0].kernel.item() == 1


def test_a_bad_label_on_one_replica_names_it_and_changes_nothing(run_eagerly):
    with distribute.MirroredStrategy(2).scope():
        model = nn.Sequential([nn.Input((1,)), nn.BatchNormalization(), nn.Dense(3, "softmax")])
        model.compile("adam", "sparse_categorical_crossentropy", run_eagerly=run_eagerly)
    model.fit([1, 2], [0, 1], verbose=0)
    before = model.get_weights()
    with pytest.raises(ValueError, match="label 3 is out of range") as caught:
        model.fit([1, 2], [0, 3], shuffle=False, verbose=0)
    assert "replica 1" in str(caught.value) + "".join(getattr(caught.value, "__notes__", []))
    np.testing.assert_equal(model.get_weights(), before)


@needs_mpi
@pytest.mark.slow
def test_the_steps_by_hand_hold_under_mpi():
    path = Path(__file__).with_name("test_steps_by_hand.py")
    options = "-q", "-x", "-p", "no:cacheprovider", "-k", "two_replicas"
    status, output = mpiexec("-m", "pytest", *options, str(path), seconds=600)
    assert status == 0, output
    assert " passed" in output


@needs_mpi
def test_processes_stay_equal_and_only_one_prints_and_saves(tmp_path):
    script = """
        import json, numpy as np, autograd_lab as al
        from autograd_lab import data, distribute, nn, optimizers, precision
        strategy = distribute.MPIStrategy(timeout=100)
        (rank,) = strategy.local_replica_ids
        al.random.seed(rank)  # Even so, all must start alike and shuffle alike.
        (x, y), _ = data.load_digits()
        x, y = x[:65], y[:65]
        x[3] *= 3000  # Its shard overflows.
        with strategy.scope(), precision.policy_scope("mixed_float16"):
            model = nn.Sequential([nn.Dense(8, "relu"), nn.Dropout(0.1), nn.Dense(10, "softmax")])
            model.compile("adam", "sparse_categorical_crossentropy")
            callbacks = [nn.callbacks.ModelCheckpoint(f"by{rank}.safetensors")]
            model.fit(x, y, epochs=2, callbacks=callbacks)
            again = nn.load_model("by0.safetensors")
        for each in model, again:
            history = each.fit(x, y, verbose=0).history
        found = {
            "weights": [[w.tolist() for w in each.get_weights()] for each in (model, again)],
            "scale": model.optimizer.loss_scale().item(),
            "overflows": [update.replicas for update in model.optimizer.loss_scale.history],
            "loss": history["loss"],
        }
        json.dump(found, open(f"{rank}.json", "w"))
    """
    (tmp_path / "train.py").write_text(textwrap.dedent(script))
    status, output = mpiexec("train.py", cwd=tmp_path)
    assert status == 0, output
    assert output.count("Epoch 2/2") == 1
    assert [path.name for path in tmp_path.glob("*.safetensors")] == ["by0.safetensors"]
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))
    assert first == second
    assert first["weights"][0] == first["weights"][1]
    assert first["scale"] < 2**15
    assert {0, 1} <= {len(replicas) for replicas in first["overflows"]}
