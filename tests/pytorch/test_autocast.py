"""CUDA's autocast, against PyTorch's own on fake CUDA tensors, which need no GPU."""

import numpy as np
import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.nn import functional as F

import autograd_lab as al
from autograd_lab.importers.pytorch import autocast
from tests.pytorch.support import loss_and_gradients, randn

CALLS = {
    "matmul": lambda x, y: x @ y,
    "linear": F.linear,
    "einsum": lambda x, y: torch.einsum("ij,jk", x, y),
    "conv1d": lambda x, y: F.conv1d(x.unsqueeze(0), y.unsqueeze(2)),
    "attention": lambda x, y: F.scaled_dot_product_attention(x, y, y),
    "softmax": lambda x, y: x.softmax(0),
    "softmax, told": lambda x, y: x.softmax(0, dtype=x.dtype),
    "log_softmax": lambda x, y: x.log_softmax(0),
    "layer_norm": lambda x, y: F.layer_norm(x, (4,)),
    "group_norm": lambda x, y: F.group_norm(x, 2),
    "rms_norm": lambda x, y: F.rms_norm(x, (4,)),
    "cross_entropy": lambda x, y: F.cross_entropy(x, y.argmax(1)),
    "mse_loss": F.mse_loss,
    "sum": lambda x, y: x.sum(),
    "mean": lambda x, y: x.mean(),
    "var": lambda x, y: x.var(),
    "norm": lambda x, y: x.norm(),
    "square": lambda x, y: x.square(),
    "power": lambda x, y: x**2,
    "product": lambda x, y: x * x,
    "exp": lambda x, y: x.exp(),
    "exp_": lambda x, y: x.exp_(),
    "sqrt": lambda x, y: x.sqrt(),
    "rsqrt": lambda x, y: x.rsqrt(),
    "a number over": lambda x, y: 1 / x,
    "gelu": lambda x, y: F.gelu(x),
    "softplus": lambda x, y: F.softplus(x),
    "cumsum": lambda x, y: x.cumsum(0),
    "addcmul": lambda x, y: torch.addcmul(x, x, y),
    "cat": lambda x, y: torch.cat([x, y]),
    "upsample": lambda x, y: F.interpolate(x.unsqueeze(0), 8),
}


def dtype_on_cuda(call, dtype):
    with FakeTensorMode():
        x, y = torch.empty(4, 4, dtype=dtype, device="cuda"), torch.empty(4, 4, device="cuda")
        torch.set_autocast_enabled("cuda", True)
        try:
            return call(x, y).dtype
        finally:
            torch.set_autocast_enabled("cuda", False)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_each_op_gets_the_dtype_that_it_gets_on_cuda(call, dtype):
    x, y = randn(4, 4).abs().to(dtype), randn(4, 4, seed=1)
    result = al.from_torch(call, autocast=torch.float16)(x, y)
    assert f"torch.{result.dtype}" == str(dtype_on_cuda(call, dtype))


def test_every_op_that_cuda_lists_is_in_one_of_our_lists():
    has_rule = torch._C._dispatch_has_kernel_for_dispatch_key
    names = [x for x in torch._C._dispatch_get_all_op_names() if has_rule(x, "AutocastCUDA")]
    listed = {x.removeprefix("aten::").partition(".")[0] for x in names}
    ours = autocast.IN_16_BITS | autocast.IN_FLOAT32 | autocast.IN_THE_WIDEST
    only_on_cuda = {x for x in listed if "cudnn" in x or "_thnn" in x or "flash" in x}
    assert listed - ours - autocast.IN_FLOAT32_UNLESS_TOLD - only_on_cuda == {
        "binary_cross_entropy"
    }


def test_a_product_rounds_its_operands_its_result_and_its_gradients():
    layer, x = nn.Linear(64, 8, bias=False), randn(5, 64)
    step = al.from_torch(lambda x: (layer(x).float() ** 2).sum(), autocast="float16")
    rounded = lambda a: np.asarray(a).astype("f2").astype("f8")  # noqa: E731
    y = rounded(rounded(x) @ rounded(layer.weight.detach()).T)
    loss, gradients = loss_and_gradients(step, x)
    assert loss == pytest.approx((y**2).sum(), 1e-6)
    np.testing.assert_array_equal(gradients["weight"], rounded(2 * y.T @ rounded(x)))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_model_can_turn_autocast_off(device):
    def f(x):
        was_on = torch.is_autocast_enabled(x.device.type)
        with torch.autocast(device, enabled=False):
            inside = x @ x
        return was_on, inside, x @ x

    was_on, inside, after = al.from_torch(f, autocast="bfloat16")(randn(2, 2))
    assert (was_on, inside.dtype, after.dtype.name) == (True, "float32", "bfloat16")


@pytest.mark.skipif(torch.cuda.is_available(), reason="with a GPU, PyTorch does not turn it off")
@pytest.mark.filterwarnings("ignore:CUDA is not available")
def test_code_that_turns_cudas_autocast_on_is_told_what_to_pass():
    def f(x):
        with torch.autocast("cuda"):
            return x @ x

    with pytest.raises(NotImplementedError, match='pass `autocast="float16"`'):
        al.from_torch(f)(randn(2, 2))


@pytest.mark.parametrize("is_half", [False, True])
def test_a_module_that_is_kept_in_float32_does_not_overflow(is_half):
    model = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False))
    for layer in model:
        nn.init.constant_(layer.weight, 300)
    x, autocast = (torch.ones(1).half(), None) if is_half else (torch.ones(1), "float16")
    model.to(x.dtype)
    assert al.from_torch(model, autocast)(x).item() == np.inf
    assert al.from_torch(model, autocast, keep_float32=["1"])(x).item() == 90_000
    assert model[1].weight.dtype == x.dtype and "forward" not in vars(model[1])


def test_a_product_of_two_dtypes_fails_as_in_pytorch():
    with pytest.raises(RuntimeError, match="one dtype"):
        al.from_torch(nn.Linear(2, 2).half())(randn(1, 2))


@pytest.mark.filterwarnings("ignore:CUDA is not available")
@pytest.mark.parametrize("cast_inputs", [torch.float32, None])
def test_a_function_that_is_decorated_for_cuda_gets_what_it_asks_for(cast_inputs):
    class Product(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cuda", cast_inputs=cast_inputs)
        def forward(ctx, x):
            return x @ torch.full((1, 1), 300.0)

        @staticmethod
        @torch.amp.custom_bwd(device_type="cuda")
        def backward(ctx, g):
            return g @ torch.full((1, 1), 300.0)

    f = al.from_torch(lambda x: Product.apply(x.half()).sum(), autocast="float16")
    value, slope = al.value_and_grad(f)(np.float32([[300]]))
    assert (value.item(), slope.item()) == (90_000 if cast_inputs else np.inf, 300)
