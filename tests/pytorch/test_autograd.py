"""PyTorch's ways to steer a gradient, and to write through views, give PyTorch's gradients."""

import itertools

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import autograd_lab as al
import autograd_lab.numpy as anp
from tests.pytorch.support import assert_matches, loss_and_gradients, randn


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, step):
        ctx.save_for_backward(x)
        return (x / step).round() * step

    @staticmethod
    def backward(ctx, g):
        (x,) = ctx.saved_tensors
        g = g.clone()
        g[x.abs() > 1] = 0
        return g, None


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, g):
        return -3 * g


class ByNumpy(torch.autograd.Function):
    """With several results, and the newer way to save."""

    @staticmethod
    def forward(x, y):
        return torch.from_numpy(np.exp(x.detach().numpy())), x.argmax(), x * y

    @staticmethod
    def setup_context(ctx, inputs, outputs):
        ctx.save_for_backward(*inputs, outputs[0])
        ctx.mark_non_differentiable(outputs[1])

    @staticmethod
    def backward(ctx, g_exp, _, g_product):
        x, y, exp = ctx.saved_tensors
        return g_exp * exp + 2 * g_product * y, g_product * x if ctx.needs_input_grad[1] else None


class InPlace(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(2)

    @staticmethod
    def backward(ctx, g):
        return 5 * g


class Exp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(y := x.exp())
        return y

    @staticmethod
    def backward(ctx, g):
        return g * ctx.saved_tensors[0]


reverse = Reversed.apply  # Bound before the bridge listens.


def frozen_inside(m, x):
    with torch.no_grad():
        target = m.a(x).tanh()
        with torch.enable_grad():
            scale = m.b(x)
    return (m.b(x) - target) * scale


def shifted(m, x):
    y = torch.zeros(4, 5)
    row = y[1]  # A view from before the write.
    y[:, 1:] = m.a(x)
    y[0] += 1
    y.T[2].mul_(3)
    return y * row


def written_through_many_views(m, x):
    y = m.a(x) * 1
    y.diagonal().zero_()
    y.view(-1)[::3] = m.b(x).view(-1)[:6]
    y[2:].add_(y[:2].tanh() + 0)
    y[y > 0.3] *= 0.5
    y[torch.tensor([2, 0]), 1] = m.b.bias[:2]
    return y.unfold(1, 2, 1).clone().unsqueeze_(0).transpose_(1, 2)


def written_without_gradient(m, x):
    y = m.a(x) + 0
    y.data.clamp_(-0.2, 0.2)
    with torch.no_grad():
        y[0] = 7
    z = (m.b(x) + 0).detach()
    z += y
    return y * z


def data_replaced(m, x):
    y = m.a(x)
    y.data = y.data.sign()
    return y * m.b(x)


def with_out(m, x):
    counts = torch.zeros(4, dtype=torch.int64)
    counts[m.a(x).argmax(1)] += 1
    return m.b(x) * torch.add(counts, 1.5, out=torch.empty(0))


def dirtied(m, x):
    InPlace.apply(y := m.a(x))
    return y


def with_a_hook(m, x):
    y = m.a(x)
    y.register_hook(lambda g: -2 * g)
    y.register_hook(lambda g: None)
    y.register_hook(lambda g: 0 * g).remove()
    return m.b(y) + y


def own_draws(m, x):
    return m.a(x) * torch.rand(4, generator=torch.Generator().manual_seed(0)) * m.b(x)


def functional(m, x):
    return torch.func.functional_call(m.a, {k: 2 * v for k, v in m.b.named_parameters()}, x)


CASES = {
    "a hook": with_a_hook,
    "a generator": own_draws,
    "functional_call": functional,
    "detach": lambda m, x: m.a(x) * m.a(x).detach() + m.b.weight.data.sum() * m.b(x),
    "no_grad": frozen_inside,
    "straight through": lambda m, x: StraightThrough.apply(m.a(x), 0.5),
    "on a parameter": lambda m, x: m.b(x) @ StraightThrough.apply(m.a.weight, 0.25),
    "reversed": lambda m, x: m.b(reverse(reverse(m.a(x)))),
    "several results": lambda m, x: sum(ByNumpy.apply(m.a(x), m.b(x))[::2]),
    "an unused result": lambda m, x: ByNumpy.apply(m.a(x), x)[2],
    "mark_dirty": dirtied,
    "slices": shifted,
    "many views": written_through_many_views,
    "writes with no gradient": written_without_gradient,
    ".data =": data_replaced,
    "out=": with_out,
    "checkpoint": lambda m, x: checkpoint(m.b, m.a(x), use_reentrant=False),
    "reentrant checkpoint": lambda m, x: checkpoint(m.b, m.a(x), use_reentrant=True),
    "a Python branch": lambda m, x: m.a(x) * m.b(x).tolist()[0][0] if m.a(x).max() > 0 else x,
    "sizes from values": lambda m, x: m.b(x).tensor_split((m.a(x)[:1, 0] > -99).long() * 3)[1],
    "dropout": lambda m, x: nn.functional.dropout(m.a(x), 0.5) + torch.randn_like(x) * m.b(x),
}


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.ModuleDict({"a": nn.Linear(4, 4), "b": nn.Linear(4, 4)})


class Calls(nn.Module):
    def __init__(self, f, model):
        super().__init__()
        self.f, self.parts = f, model

    def forward(self, x):
        return self.f(self.parts, x).sin().sum()


@pytest.mark.parametrize("f", CASES.values(), ids=CASES)
def test_the_gradients_are_pytorchs(f, model):
    assert_matches(Calls(f, model), lambda m, x: m(x), randn(4, 4), tolerance=1e-5)


@pytest.mark.parametrize("name", ["detach", "straight through", "slices", "no_grad", "mark_dirty"])
def test_they_are_the_same_under_jit_and_vmap(name, model):
    step = al.from_torch(Calls(CASES[name], model))
    xs = randn(3, 4, 4).numpy()
    compiled = al.jit(al.grad(step))(xs[0])  # The first call, and it has no values.
    expected = [al.grad(step)(x) for x in xs]
    np.testing.assert_allclose(compiled, expected[0], atol=1e-5)
    np.testing.assert_allclose(al.vmap(al.grad(step))(xs), np.stack(expected), atol=1e-5)


def test_second_derivatives_and_tangents_go_through_a_functions_saved_result():
    f = al.from_torch(lambda x: Exp.apply(2 * x))
    assert al.grad(al.grad(f))(0.5).item() == pytest.approx(4 * np.e)
    assert al.jvp(f, (0.5,), (1.0,))[1].item() == pytest.approx(2 * np.e)


def test_tied_weights_are_one_variable(model):
    model.b.weight = model.a.weight
    step = assert_matches(Calls(lambda m, x: m.b(m.a(x)), model), lambda m, x: m(x), randn(4, 4))
    assert list(step.variables) == ["parts.a.weight", "parts.a.bias", "parts.b.bias"]


def test_a_frozen_parameter_is_no_trainable_variable(model):
    model.a.requires_grad_(False)
    step = al.from_torch(Calls(lambda m, x: m.b(m.a(x)), model))
    step(randn(4, 4))
    assert [v.trainable for v in step.variables.values()] == [False, False, True, True]
    model.a.requires_grad_(True)
    assert loss_and_gradients(step, randn(4, 4))[1]["parts.a.weight"].any()


def test_gradients_reach_our_tensors_on_both_sides():
    middle = al.from_torch(lambda x: torch.softmax(x, 0) * 3)
    ours = lambda x: anp.sum(anp.sin(al.nn.softmax(x * x) * 3))  # noqa: E731
    x = np.float32([1, 2, -0.5])
    mixed = al.grad(lambda x: anp.sum(anp.sin(middle(x * x))))(x)
    np.testing.assert_allclose(mixed, al.grad(ours)(x), rtol=1e-6)


COUNT = itertools.count(1)


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda m, x: m.a(x).erfinv(), "aten::erfinv: there is no rule for its gradient"),
        (lambda m, x: torch.fft.fft(m.a(x)).abs(), "fft"),
        (lambda m, x: m.a(x).sum().backward(), "calls `backward`"),
        (lambda m, x: torch.autograd.grad(m.a(x).sum(), m.a.bias)[0], "calls `grad`"),
        (lambda m, x: m.a(x) * next(COUNT), "the result differs"),
    ],
)
def test_what_would_be_wrong_is_refused_by_name(f, words, model):
    step = al.from_torch(Calls(f, model))
    for _ in range(2):
        with pytest.raises(NotImplementedError, match=words):
            step(randn(4, 4) / 9)
    assert all(p.grad is None for p in model.parameters())


def test_a_tensor_with_a_past_is_refused(model):
    doubled = model.a.weight * 2
    with pytest.raises(NotImplementedError, match="computed from parameters before the call"):
        al.from_torch(lambda x: x @ doubled)(randn(4, 4))


def test_an_op_with_no_rule_runs_where_no_gradient_flows(model):
    f = lambda m, x: m.a(x) * m.b(x).detach().median() + torch.fft.fft(x).abs()  # noqa: E731
    assert_matches(Calls(f, model), lambda m, x: m(x), randn(4, 4), tolerance=1e-5)


def test_a_hook_on_a_parameter_fails_the_check_unless_that_is_off(model):
    model.a.weight.register_hook(lambda g: 2 * g)
    with pytest.raises(NotImplementedError, match=r"the gradient of weight differs .* by 50%"):
        al.from_torch(model.a)(randn(4, 4))
    assert al.from_torch(model.a, check=False)(randn(4, 4)).shape == (4, 4)


def test_a_hook_that_keeps_a_gradient_gets_its_values():
    seen = []

    def f(x):
        (y := x * 2).register_hook(seen.append)
        return (y * y).sum()

    al.grad(al.from_torch(f))(np.float32([1, 3]))
    assert seen[-1].tolist() == [4, 12]


def test_a_write_by_pytorch_between_the_two_passes_is_refused(model):
    step = al.from_torch(model.a)
    with al.GradientTape() as tape:
        loss = step(randn(4, 4)).sum()
    nn.init.zeros_(model.a.weight)
    with pytest.raises(RuntimeError, match="changed a parameter"):
        tape.gradient(loss, step.variables)


def channels_last():
    layers = nn.Conv2d(4, 4, 3), nn.GroupNorm(2, 4), nn.MaxPool2d(2), nn.Dropout(0.3)
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    "make",
    [
        channels_last,
        lambda: nn.utils.spectral_norm(nn.Linear(8, 8)),
        lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(8, 8)),
        lambda: nn.Sequential(nn.Flatten(0, 1), nn.LSTM(8, 3, 2, dropout=0.3)),
        lambda: nn.Sequential(nn.Flatten(0, 1), nn.GRU(8, 3, 2, dropout=0.3)),
        lambda: torch.jit.script(nn.Sequential(nn.Linear(8, 8), nn.Tanh())),
    ],
)
def test_layers_with_state_draws_or_layouts_of_their_own(make):
    torch.manual_seed(0)
    model = make()
    before = {name: x.clone() for name, x in model.state_dict().items()}
    step = al.from_torch(lambda x: model(x)[0].sin().sum())
    torch.manual_seed(1)
    loss = step(randn(2, 4, 8, 8)).item()
    assert all(torch.equal(before[name], x) for name, x in model.state_dict().items())
    torch.manual_seed(1)
    assert loss == pytest.approx(model(randn(2, 4, 8, 8))[0].sin().sum().item(), abs=1e-4)
