"""What the tables of notebooks 20 to 24 say that the other libraries do."""

import numpy as np
import pytest

pytestmark = pytest.mark.slow


def test_pytorch(torch):
    bias, unused = torch.zeros(3, requires_grad=True), torch.ones(1, requires_grad=True)
    total = torch.zeros(2, 3) + bias
    assert total.grad_fn.next_functions[1][0].variable is bias  # No node broadcasts it.
    found = torch.autograd.grad(torch.relu(total).sum(), [bias, unused], allow_unused=True)
    assert not found[0].any() and found[1] is None

    layer = torch.nn.Linear(4, 3)
    assert layer.weight.shape == (3, 4)
    assert torch.optim.Adam(layer.parameters()).defaults["eps"] == 1e-8
    with torch.autocast("cpu", torch.float16):
        logits = layer(torch.ones(2, 4))
        loss = torch.nn.functional.cross_entropy(logits, torch.tensor([0, 1]))
    assert (logits.dtype, loss.dtype) == (torch.float16, torch.float32)


def test_jax(jax):
    assert jax.grad(lambda x, unused: jax.nn.relu(x), (0, 1))(0.0, 1.0) == (0, 0)
    assert "broadcast_in_dim" in str(jax.make_jaxpr(jax.numpy.add)(np.ones((2, 3)), np.ones(3)))


def test_keras(keras):
    assert keras.optimizers.Adam().epsilon == 1e-7
    layer = keras.layers.Dense(3, dtype="mixed_float16")
    logits = layer(np.ones((2, 4), np.float32))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)(np.array([0, 1]), logits)
    dtypes = [keras.ops.dtype(x) for x in (logits, layer.kernel, loss)]
    assert dtypes == ["float16", "float32", "float32"]
