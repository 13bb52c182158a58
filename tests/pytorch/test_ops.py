"""Single ops, on the sample inputs that the installed PyTorch keeps for its own tests."""

import numpy as np
import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db

import autograd_lab as al
from autograd_lab.importers.pytorch import call
from autograd_lab.importers.pytorch.convert import copied, leaves_of, map_nested
from autograd_lab.importers.pytorch.rules import REWRITES, RULES

pytestmark = pytest.mark.filterwarnings("ignore")

OPS = {op.full_name: op for op in op_db if torch.float32 in op.supported_dtypes("cpu")}
WITH_RULES = {key.partition(".")[0].lstrip("_") for key in [*RULES, *REWRITES]}
QUICK = [name for name, op in OPS.items() if op.name.rpartition(".")[2] in WITH_RULES]
QUICK += [f"nn.functional.{x}" for x in "conv1d conv2d conv_transpose2d batch_norm".split()]  # noqa: SIM905
# No values to compare; a gradient that PyTorch sends to overwritten elements too; and samples
# that reach outside their tensor, so that PyTorch itself refuses a copy of them.
LEFT_OUT = "empty", "sparse", "jiterator", "signal.", "max_unpool", "partial_views"
# For some or all of their inputs, these have no gradient here.
REFUSED = """_segment_reduce angle as_strided_scatter cholesky cummax cummin diagonal_scatter erfinv
    fft. frexp grid_sampler_3d i0 index_reduce kthvalue linalg. logcumsumexp lu masked.median
    matrix_exp median mode nanmedian nextafter nn.functional.fractional nn.functional.grid_sample
    nn.functional.linear_cross_entropy.chunked nn.functional.rrelu ormqr pca_lowrank pinverse
    polygamma put qr scatter_reduce.prod special. stft svd triangular_solve"""
REFUSED = tuple(REFUSED.split())


def is_plain(x):
    return x.layout == torch.strided and not x.is_complex() and x.numel() < 20_000


def assert_close(ours, theirs):
    if theirs.dtype == torch.bfloat16:  # NumPy has none.
        assert ours.dtype == "bfloat16"
        ours, theirs = ours.astype("float32"), theirs.float()
    right = theirs.to_dense().numpy(force=True)
    assert (ours.shape, ours.dtype) == (right.shape, right.dtype)
    largest = np.abs(right[np.isfinite(right)].astype(float)).max(initial=1)
    np.testing.assert_allclose(np.asarray(ours), right, 2e-3, 2e-4 * largest)


def assert_same_on(op, sample):
    def f(given):
        torch.manual_seed(1)
        return op.op(given[0], *given[1], **given[2])

    fresh = lambda x: x.detach().clone().requires_grad_(x.requires_grad)  # noqa: E731
    given = map_nested(fresh, torch.Tensor, (sample.input, sample.args, sample.kwargs))
    inputs = leaves_of(torch.Tensor, given)
    right = leaves_of(torch.Tensor, f(map_nested(torch.clone, torch.Tensor, given)))
    if not all(map(is_plain, inputs + right)) or (op.name == "cdist" and not inputs[1].numel()):
        return
    ours = map_nested(copied, torch.Tensor, given)
    pairs = zip(leaves_of(al.Tensor, ours), inputs, strict=True)
    sources = {x: theirs for x, theirs in pairs if theirs.requires_grad}
    with al.GradientTape() as tape:
        tape.watch(list(sources))
        results = leaves_of(al.Tensor, al.from_torch(f)(ours))
    for pair in zip(results, right, strict=True):
        assert_close(*pair)
    ends = {x: y for x, y in zip(results, right, strict=True) if y.requires_grad}
    if ends and sources:
        seeds = [torch.rand(y.shape, dtype=y.dtype) + 0.5 for y in ends.values()]
        expected = torch.autograd.grad(
            list(ends.values()), list(sources.values()), seeds, materialize_grads=True
        )
        found = tape.gradient(list(ends), list(sources), list(map(copied, seeds)), "zero")
        for pair in zip(found, expected, strict=True):
            assert_close(*pair)


def compare(name, most, may_refuse):
    op = OPS[name]
    torch.manual_seed(0)
    samples = list(op.sample_inputs("cpu", torch.float32, requires_grad=op.supports_autograd))
    for sample in samples[:: max(len(samples) // most, 1)]:
        try:
            assert_same_on(op, sample)
        except NotImplementedError as error:
            assert may_refuse and "from_torch cannot run" in str(error)


@pytest.fixture(autouse=True)
def without_the_first_calls_check(monkeypatch):
    """It would turn a wrong rule into a refusal."""
    monkeypatch.setattr(call, "check", lambda *args: {})


@pytest.mark.parametrize("name", [x for x in QUICK if x not in ("scatter_reduce.prod", "cholesky")])
def test_an_op_with_a_rule_gives_pytorchs_values_and_gradients(name):
    compare(name, most=5, may_refuse=False)


@pytest.mark.slow
@pytest.mark.parametrize("name", [x for x in OPS if not any(part in x for part in LEFT_OUT)])
def test_every_op_is_right_or_refused(name):
    compare(name, most=25, may_refuse=name.startswith(REFUSED))
