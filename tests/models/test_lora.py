import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import nn, optimizers
from tests.models.support import assert_same_weights, chain, random_array

X, Y = random_array(5, 3), random_array(5, 4, seed=1)


@pytest.mark.parametrize(
    "make, x",
    [
        (lambda **lora: nn.Dense(4, **lora), X),
        (lambda **lora: nn.EinsumDense("ab,bcd->acd", (2, 4), **lora), X),
        (lambda **lora: nn.Conv1D(4, 2, **lora), X[None]),
        (lambda **lora: nn.Embedding(5, 4, **lora), np.array([[4, 0, 4]])),
    ],
)
def test_it_is_the_layer_whose_weight_has_the_product_added(make, x):
    adapted, plain = make(lora_rank=2, lora_alpha=3), make()
    adapted(x), plain(x)
    assert not adapted.weights[-1].numpy().any()
    adapted.weights[-1].assign(random_array(2, 4))
    frozen, *bias, a, b = adapted.get_weights()
    plain.set_weights([frozen + 1.5 * a @ b, *bias])
    np.testing.assert_allclose(adapted(x), plain(x), atol=1e-6)
    merged = adapted.embeddings if isinstance(adapted, nn.Embedding) else adapted.kernel
    np.testing.assert_allclose(merged, plain.weights[0], atol=1e-6)
    assert adapted.non_trainable_weights == adapted.weights[:1]


def test_enabling_it_later_freezes_the_kernel_for_good(run_eagerly):
    layer = nn.Dense(4)
    model = chain(layer, shape=(3,))
    model.compile(optimizers.SGD(0.1), "mse", run_eagerly=run_eagerly)
    model.train_on_batch(X, Y)
    kernel, before = model.get_weights()[0], model.evaluate(X, Y, verbose=0)
    model.trainable = False
    layer.enable_lora(2)
    model.trainable = True
    assert model.evaluate(X, Y, verbose=0) == pytest.approx(before)
    model.fit(X, Y, epochs=3, verbose=0)
    assert np.array_equal(model.weights[0], kernel)
    assert layer.lora_kernel_b.numpy().all()
    np.testing.assert_allclose(
        model.predict(X, verbose=0), X @ layer.kernel + layer.bias, atol=1e-6
    )


class Net(nn.Model):
    def __init__(self):
        super().__init__()
        self.head = nn.Dense(4, kernel_regularizer="l2")

    def call(self, x):
        return self.head(x)


@pytest.mark.parametrize("make", [Net, lambda: nn.Sequential([nn.Dense(4)])])
def test_a_saved_model_keeps_what_was_enabled_later(make, tmp_path):
    model = make()
    model(X)
    model.layers[0].enable_lora(2, 8, b_initializer="ones")
    model.compile("sgd", "mse", run_eagerly=True)
    model.save(tmp_path / "model")
    again = nn.load_model(tmp_path / "model", {"Net": Net})
    assert model.train_on_batch(X, Y) == again.train_on_batch(X, Y)
    assert_same_weights(model, again)


def test_weights_from_before_lora_undo_its_change(tmp_path):
    plain, adapted = (chain(nn.Dense(4, lora_rank=rank), shape=(3,)) for rank in (None, 2))
    adapted.layers[0].lora_kernel_b.assign(np.ones((2, 4)))
    plain.save_weights(tmp_path / "plain"), adapted.save_weights(tmp_path / "adapted")
    with pytest.raises(ValueError, match="lora_kernel_a"):
        plain.load_weights(tmp_path / "adapted")
    adapted.load_weights(tmp_path / "plain")
    np.testing.assert_array_equal(adapted(X), plain(X))
    assert adapted.layers[0].lora_kernel_a.numpy().all()


def test_the_factors_of_float16_weights_are_float32():
    layer = nn.Dense(4, lora_rank=2, dtype="float16")
    with al.GradientTape() as tape:
        y = layer(X)
    assert (y.dtype, tape.gradient(y, layer.lora_kernel_b).dtype) == (np.float16, np.float32)


def test_misuse_is_named():
    with pytest.raises(ValueError, match="without a `lora_rank`"):
        nn.Dense(1, lora_alpha=2)
    layer = nn.Dense(1, lora_rank=1)
    with pytest.raises(ValueError, match="not built"):
        layer.enable_lora(1)
    layer(X)
    with pytest.raises(ValueError, match="has LoRA already"):
        layer.enable_lora(1)
