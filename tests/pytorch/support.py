"""PyTorch itself is the reference."""

import copy

import numpy as np
import torch

import autograd_lab as al


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def ids(*shape, below=50, seed=0):
    return torch.randint(3, below, shape, generator=torch.Generator().manual_seed(seed))


def loss_and_gradients(step, *args):
    with al.GradientTape() as tape:
        loss = step(*args)
    gradients = tape.gradient(loss, step.variables)
    return loss.item(), {k: g if g is None else np.asarray(g) for k, g in gradients.items()}


def assert_matches(model, loss_of, *args, tolerance=1e-3, copies=True):
    """`loss_of(model, *args)`. Each gradient is within `tolerance` of its own norm.

    One that is truly 0, as that of a key's bias is, is measured against the largest.
    """
    step = al.from_torch(lambda *args: loss_of(model, *args))
    torch.manual_seed(1), np.random.seed(1)
    loss, gradients = loss_and_gradients(step, *args)
    reference = copy.deepcopy(model) if copies else model
    torch.manual_seed(1), np.random.seed(1)
    right = loss_of(reference, *args)
    right.backward()
    assert abs(loss - right.item()) <= tolerance * abs(right.item()) + 1e-6
    parameters = dict(reference.named_parameters())
    assert list(gradients) == list(parameters)
    largest = max(p.grad.norm().item() for p in parameters.values() if p.grad is not None)
    assert largest > 0
    for name, p in parameters.items():
        if p.grad is None:
            assert gradients[name] is None or not gradients[name].any(), name
        else:
            error = np.linalg.norm(gradients[name] - p.grad.numpy())
            assert error <= tolerance * max(p.grad.norm().item(), 1e-3 * largest), name
    return step
