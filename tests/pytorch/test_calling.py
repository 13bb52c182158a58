"""What goes in and comes out, what the Variables are called, and that the module stays as it is."""

import copy
import dataclasses
import threading

import numpy as np
import pytest
import torch
from torch import nn

import autograd_lab as al
from autograd_lab import optimizers, widgets
from tests.pytorch.support import ids, loss_and_gradients, randn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.body = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh())
        self.head = nn.Linear(4, 1)

    def forward(self, x):
        return self.head(self.body(x)).pow(2).mean()


@dataclasses.dataclass
class Output:
    values: object
    label: str


@pytest.mark.parametrize("given", [torch.tensor, np.float32, al.constant, al.Variable])
def test_it_takes_any_array_and_returns_tensors_in_the_same_structure(given):
    f = al.from_torch(lambda x, *, by: {"a": (x * by, None), "b": [Output(x.max(0), "top")]})
    result = f(given([1.0, 2.0]), by=3)
    assert isinstance(result["a"][0], al.Tensor) and result["a"][0].tolist() == [3, 6]
    (output,) = result["b"]
    assert (output.values.values.item(), output.values.indices.item()) == (2, 1)
    assert (result["a"][1], output.label) == (None, "top")


def test_a_hugging_face_output_keeps_its_class_and_its_cache_goes_back_in():
    import transformers as hf

    config = hf.GPT2Config(vocab_size=50, n_embd=8, n_layer=1, n_head=2)
    model, tokens = hf.GPT2LMHeadModel(config).eval(), ids(1, 5)
    ours = al.from_torch(model)
    first = ours(tokens[:, :4])
    assert type(first) is type(model(tokens)) and isinstance(first.logits, al.Tensor)
    last = al.from_torch(model)(tokens[:, 4:], past_key_values=first.past_key_values).logits
    np.testing.assert_allclose(last[0, 0], model(tokens).logits[0, -1].detach(), atol=1e-5)


def test_names_count_from_the_outermost_module():
    net, other, criterion, x = Net(), Net(), nn.MSELoss(), randn(5, 3)

    def first_names(f):
        (step := al.from_torch(f))(x)
        assert all(name == v.name for name, v in step.variables.items())
        first, *_, last = step.variables
        return first, last

    whole = "body.0.weight", "head.bias"
    assert first_names(net) == first_names(net.forward) == whole
    assert first_names(lambda x: criterion(net(x), x.sum())) == whole
    assert first_names(lambda x: net.head(net.body(x))) == whole
    assert first_names(lambda x: net.body(x)) == ("0.weight", "1.bias")
    assert first_names(lambda x: net(x) + other(x)) == ("net.body.0.weight", "other.head.bias")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_variable_shares_its_parameters_memory(dtype):
    layer = nn.Linear(3, 2, dtype=dtype)
    (step := al.from_torch(layer))(randn(1, 3).to(dtype))
    assert step.variables["weight"].numpy().ctypes.data == layer.weight.data_ptr()


def test_training_follows_pytorchs_and_leaves_the_module_as_it_was():
    net, x = Net(), randn(6, 3)
    reference, before = copy.deepcopy(net), copy.deepcopy(net.state_dict())
    step, ours = al.from_torch(net), optimizers.SGD(0.1)
    theirs = torch.optim.SGD(reference.parameters(), 0.1)
    for _ in range(3):
        gradients = loss_and_gradients(step, x)[1]
        ours.apply_gradients([(gradients[name], v) for name, v in step.variables.items()])
        theirs.zero_grad(), reference(x).backward(), theirs.step()
    net.eval(), reference.eval()  # Now the running statistics count.
    assert step(x).item() == pytest.approx(reference(x).item(), 1e-5)
    assert all(torch.equal(before[name], now) for name, now in net.state_dict().items())
    assert all(p.grad is None for p in net.parameters())
    net.load_state_dict(before)
    assert step(x).item() == pytest.approx(net(x).item(), 1e-5)


class Meddling(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.last, self.calls = nn.Parameter(torch.tensor([3.0, -3.0])), None, 0
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x):
        self.weight.data.clamp_(-1, 1)
        self.total, self.last, self.calls = self.total + x, x, self.calls + 1
        return x.mul_(2) * self.weight + self.total


def test_what_forward_changes_is_kept_apart_from_the_module_and_the_arguments():
    model, x = Meddling(), torch.ones(2)
    step = al.from_torch(model)
    assert [step(x).tolist() for _ in range(2)] == [[3, -1], [4, 0]]
    assert (model.weight.tolist(), model.total.tolist()) == ([3, -3], [0, 0])
    assert (model.last, model.calls, x.tolist()) == (None, 0, [1, 1])


def test_what_a_hook_keeps_has_its_values():
    net, x, seen = Net().eval(), randn(5, 3), []
    net.body.register_forward_hook(lambda module, args, y: seen.append(y[1:]))
    al.from_torch(net)(x)
    torch.testing.assert_close(seen[-1], net.body(x)[1:])


def test_pytorch_is_as_before_even_after_an_error():
    def state():
        hooks = nn.modules.module._global_forward_pre_hooks
        flags = [torch.is_autocast_enabled(x) for x in ("cpu", "cuda")]
        return len(hooks), flags, torch.is_grad_enabled(), torch._C._len_torch_dispatch_stack()

    step = al.from_torch(Net(), autocast="float16")
    with torch.no_grad():
        before = state()
        step(randn(5, 3))
        with pytest.raises(RuntimeError):
            step(randn(5, 2))
        assert state() == before


def test_another_thread_uses_pytorch_undisturbed():
    net, x, seen = Net(), randn(5, 3), []

    def work():
        (loss := net(x)).backward()
        seen.append(loss.item())

    def f(x):
        (thread := threading.Thread(target=work)).start()
        thread.join()
        return x * 2

    al.from_torch(f)(x)
    assert seen == [net(x).item()] * 3


def test_random_draws_are_pytorchs_and_are_not_frozen_by_jit():
    step, x = al.from_torch(nn.Dropout()), np.ones(64, "f4")
    torch.manual_seed(3)
    expected = [nn.Dropout()(torch.ones(64)).tolist() for _ in range(3)]
    torch.manual_seed(3)
    assert step(x).tolist() == expected[0]
    compiled = al.jit(step)
    with pytest.warns(UserWarning, match="draws random numbers"):
        assert compiled(x).tolist() != compiled(x).tolist()


def test_jit_compiles_a_step_and_follows_the_module():
    net, x = Net(), randn(6, 3).numpy()
    step = al.from_torch(net)
    compiled = al.jit(step)
    for _ in range(3):
        assert compiled(x).item() == pytest.approx(copy.deepcopy(net)(torch.tensor(x)).item(), 1e-5)
    assert compiled.trace_count <= 2
    net.eval()
    assert compiled(x).item() == pytest.approx(step(x).item(), 1e-5)


def test_code_that_looks_at_values_runs_under_jit_as_plain_python():
    f = al.jit(al.from_torch(lambda x: x if x.sum() > 0 else -x))
    with pytest.warns(UserWarning, match="looks at a tensor's values"):
        assert [f(np.float32([x])).item() for x in (2, -3)] == [2, 3]


@pytest.mark.parametrize("tool", [al.diagnose, widgets.GradientFlow, widgets.TapeGraph])
def test_a_module_that_is_passed_straight_gets_the_call_to_write(tool):
    with pytest.raises(TypeError, match=r"al\.from_torch\("):
        tool(Net(), randn(5, 3))


def test_so_does_a_function_that_returns_a_torch_tensor():
    net = Net()
    with pytest.raises(TypeError, match=r"al\.from_torch\("):
        al.diagnose(lambda x: net(x), randn(5, 3))
    with pytest.raises(TypeError, match=r"al\.from_torch\("):
        al.diagnose(lambda x: net(x), randn(5, 3).numpy())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"autocast": "float32"}, '"float16" or "bfloat16"'),
        ({"keep_float32": ["haed"]}, "matches no module. Did you mean 'head'"),
        ({"keep_float32": "2"}, r"Did you mean '\*\.2'"),
    ],
)
def test_a_wrong_option_is_named(options, words):
    with pytest.raises(ValueError, match=words):
        al.from_torch(Net(), **options)(randn(5, 3))


def test_a_lazy_module_is_refused_and_stays_lazy():
    lazy = nn.LazyLinear(2)
    with pytest.raises(NotImplementedError, match="lazy module"):
        al.from_torch(lambda x: lazy(x))(randn(5, 3))
    assert lazy.has_uninitialized_params()


def test_hooks_that_a_model_gives_itself_do_not_pile_up():
    import transformers as hf

    model = hf.GPT2Model(hf.GPT2Config(vocab_size=50, n_embd=8, n_layer=2, n_head=2)).eval()
    for f in al.from_torch(model), model:
        counts = [len(f(ids(1, 3), output_hidden_states=True).hidden_states) for _ in range(2)]
        assert counts == [3, 3]


def test_weights_that_functional_call_swaps_in_are_swapped_out():
    one, other = nn.Linear(2, 2), nn.Linear(2, 2)
    weight, x = one.weight, randn(1, 2)
    f = lambda x: torch.func.functional_call(one, dict(other.named_parameters()), x)  # noqa: E731
    np.testing.assert_allclose(al.from_torch(f)(x), other(x).detach(), 1e-6)
    assert one.weight is weight


def test_a_buffer_that_grows_is_warned_of():
    class Growing(nn.Module):
        def forward(self, x):
            self.seen = torch.cat([self.seen, x])
            return self.seen.sum()

    (model := Growing()).register_buffer("seen", torch.zeros(1))
    with pytest.warns(UserWarning, match="'seen' a new shape"):
        al.from_torch(model)(torch.ones(1))


def test_jit_follows_a_parameter_that_gets_new_memory():
    layer = nn.Linear(1, 1, bias=False)
    compiled = al.jit(al.from_torch(layer))
    for value in 2.0, 3.0, 4.0:
        layer.weight.data = torch.tensor([[value]])
        assert compiled(np.ones(1, "f4")).item() == value
