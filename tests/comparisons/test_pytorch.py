import functools
import inspect
import math
import operator
import subprocess
import sys

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import optimizers, precision

pytestmark = pytest.mark.slow


def leaf(torch, value):
    return torch.tensor(value, requires_grad=True)


def test_the_transforms_agree(torch):
    x, v = np.array([0.5, 2.0]), np.array([1.0, -3.0])
    tx, tv, func = torch.tensor(x), torch.tensor(v), torch.func

    def ours(x):
        return anp.sin(x) * al.stop_gradient(x) * x[0]

    def theirs(x):
        return torch.sin(x) * x.detach() * x[0]

    for mine, other in [
        (al.grad(lambda x: ours(x).sum())(x), func.grad(lambda x: theirs(x).sum())(tx)),
        (al.jvp(ours, (x,), (v,))[1], func.jvp(theirs, (tx,), (tv,))[1]),
        (al.vjp(ours, x)[1](v)[0], func.vjp(theirs, tx)[1](tv)[0]),
        (al.jacobian(ours)(x), func.jacrev(theirs)(tx)),
        (al.jacobian(ours, mode="forward")(x), func.jacfwd(theirs)(tx)),
        (al.hessian(lambda x: ours(x).sum())(x), func.hessian(lambda x: theirs(x).sum())(tx)),
        (al.vmap(ours)(np.stack([x, v])), torch.vmap(theirs)(torch.stack([tx, tv]))),
    ]:
        np.testing.assert_allclose(mine, other.numpy(), atol=1e-12)


def test_the_graph_and_the_gradients_that_it_leaves(torch):
    x, unused = leaf(torch, 3.0), leaf(torch, 1.0)
    with torch.no_grad():
        assert (x * x).grad_fn is None
    y = x * x
    assert y.grad_fn is not None
    y.backward(retain_graph=True)
    y.backward(torch.tensor(2.0))
    assert x.grad == 6 + 12 and unused.grad is None
    with pytest.raises(RuntimeError, match="a second time"):
        y.backward()
    assert torch.ones(2, 3).sum_to_size(3).tolist() == [2, 2, 2]
    table = torch.nn.Embedding(3, 2, sparse=True)
    table(torch.tensor([1])).sum().backward()
    assert table.weight.grad.is_sparse


def test_the_unused_branch_of_where_gives_nan(torch):
    x = leaf(torch, -4.0)
    torch.where(x > 0, torch.sqrt(x), 0).backward()
    assert x.grad.isnan()


@pytest.mark.filterwarnings("ignore:Anomaly Detection", "ignore:Error detected")
def test_detect_anomaly_stops_only_at_a_nan_from_a_backward_rule(torch):
    with torch.autograd.detect_anomaly():
        x = leaf(torch, 0.0)
        torch.sqrt(x).backward()
        assert x.grad.isinf()
        loss = torch.log(leaf(torch, -1.0))
        loss.backward()
        assert loss.isnan()
        with pytest.raises(RuntimeError, match="returned nan"):
            torch.sqrt(leaf(torch, -1.0)).backward()


def test_a_symmetric_matrix_gets_a_symmetric_gradient(torch):
    a = np.array([[2.0, 0.5], [0.5, 1.0]])
    for f in (lambda m, a: m.linalg.cholesky(a).sum()), (lambda m, a: m.linalg.eigh(a)[0][0]):
        g = al.grad(functools.partial(f, anp))(a).numpy()
        theirs = torch.func.grad(functools.partial(f, torch))(torch.tensor(a))
        assert g[0, 1] == 0
        np.testing.assert_allclose(theirs.numpy(), (g + g.T) / 2)


def test_a_backward_op_rounds_in_its_own_dtype(torch):
    x = leaf(torch, 1.0)
    (x.half() * 2**-13 * 2**-13).float().backward()
    assert x.grad == 0


def test_tanh_has_one_backward_op(torch):
    y = torch.tanh(leaf(torch, 1.0))
    with torch.profiler.profile() as profile:
        y.backward()
    ran = {event.name for event in profile.events()}
    assert "aten::tanh_backward" in ran and "aten::mul" not in ran


def test_compile_unrolls_a_loop_and_notices_a_rebound_name(torch):
    graphs, rate = [], 2.0

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    @torch.compile(backend=backend)
    def f(x):
        for _ in range(3):
            x = x * rate
        return x

    assert f(torch.ones(())) == 8
    assert [node.target for node in graphs[0].graph.nodes].count(operator.mul) == 3
    rate = 3.0
    assert f(torch.ones(())) == 27
    assert "recompiles" in inspect.signature(torch._logging.set_logs).parameters


def test_checkpoint_draws_the_same_random_numbers_again(torch, library):
    x = torch.ones(50, requires_grad=True)
    checkpoint = library("torch.utils.checkpoint").checkpoint
    y = checkpoint(lambda x: x * torch.rand(50), x, use_reentrant=False)
    y.sum().backward()
    assert torch.equal(x.grad, y)


def test_first_weights(torch):
    torch.manual_seed(0)
    assert 0.124 < torch.nn.Linear(64, 640).weight.abs().max() <= 0.125
    init, shape = torch.nn.init, (300, 200)
    assert init.xavier_uniform_(torch.empty(shape)).max() == pytest.approx((6 / 500) ** 0.5, 0.01)
    he = init.kaiming_normal_(torch.empty(shape))
    ours = al.nn.initializers.HeNormal(seed=0)(shape[::-1]).numpy()
    assert he.std() == pytest.approx(0.1, 0.02) and ours.std() == pytest.approx(0.1, 0.02)
    assert np.abs(ours).max() < 0.23 and he.abs().max() > 0.35  # Only ours is truncated.


def test_narrow_floats_round_alike_but_float8_saturates(torch):
    x = np.random.default_rng(0).normal(size=1000).astype("float32") * 10
    for name in "float16", "bfloat16", "float8_e4m3fn":
        theirs = torch.tensor(x).to(getattr(torch, name)).float().numpy()
        np.testing.assert_array_equal(al.constant(x).astype(name).astype("float32"), theirs)
    half = precision.Format(5, 10)
    assert (torch.finfo(torch.float16).max, torch.finfo(torch.float16).eps) == (half.max, half.eps)
    assert torch.tensor(1000.0).to(torch.float8_e4m3fn).float() == 448
    assert math.isnan(al.constant(1000.0).astype("float8_e4m3fn").item())


def test_autocast_keeps_master_weights_and_their_first_cast(torch):
    layer, x = torch.nn.Linear(1, 1, bias=False), torch.ones(1, 1)
    with torch.autocast("cpu", torch.bfloat16):
        first = layer(x)
        with torch.no_grad():
            layer.weight += 1
        assert first.dtype == torch.bfloat16 and layer(x) == first
        with torch.autocast("cpu", enabled=False):
            assert layer(first.float()).dtype == layer.weight.dtype == torch.float32
    assert layer.to(torch.bfloat16).weight.dtype == torch.bfloat16

    w, x = al.Variable([[1.0]]), al.constant([[1.0]])
    with precision.autocast("bfloat16"):
        first = x @ w
        w.assign_add([[1.0]])
        assert (first.item(), (x @ w).item()) == (1, 2)


def test_grad_scaler_has_our_rule_without_the_floor(torch):
    defaults = torch.amp.GradScaler("cpu")
    assert (defaults.get_scale(), defaults.get_growth_interval()) == (2**16, 2000)
    scaler = torch.amp.GradScaler("cpu", init_scale=4, growth_interval=2)
    ours, w = precision.DynamicLossScale(4, 2), leaf(torch, 0.0)
    optimizer, pairs = torch.optim.SGD([w], lr=1), []
    for slope in 1, 1, 1, math.inf, 1, 1, *[math.inf] * 4:
        optimizer.zero_grad()
        scaler.scale(w * slope).backward()
        scaler.unscale_(optimizer)
        assert w.grad == slope
        scaler.step(optimizer)
        scaler.update()
        ours.update([float(slope)])
        pairs.append((ours().item(), scaler.get_scale()))
    assert w == -5 and all(a == b for a, b in pairs[:-1]) and pairs[-1] == (1, 0.5)


def test_epsilon_is_added_to_the_final_root(torch):
    def moved(kind, **options):
        w = leaf(torch, 0.0)
        w.grad = torch.tensor(2.0)
        kind([w], lr=1, eps=1, **options).step()
        return -w.item()

    assert moved(torch.optim.Adam) == pytest.approx(2 / (2 + 1))
    assert moved(torch.optim.RMSprop, alpha=0.75) == pytest.approx(2 / (1 + 1))
    for optimizer, expected in [
        (optimizers.Adam(1, epsilon=1), 2 / (2 + 1 / 0.001**0.5)),
        (optimizers.RMSprop(1, rho=0.75, epsilon=1), 2 / (1 + 1) ** 0.5),
    ]:
        w = al.Variable(0.0)
        optimizer.apply_gradients([(2.0, w)])
        assert -w.item() == pytest.approx(expected, 1e-4)


def test_torchao_has_stochastic_rounding(library):
    adam = library("torchao.optim").AdamW8bit
    assert "bf16_stochastic_round" in inspect.signature(adam).parameters


TWO_PROCESSES = """
import sys, torch

rank, folder = int(sys.argv[1]), sys.argv[2]
torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
total = torch.tensor(1.0 + torch.distributed.get_rank())
torch.distributed.all_reduce(total)
assert total == 3
assert list(torch.utils.data.DistributedSampler(range(4), shuffle=False)) == [rank, rank + 2]

model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
model(torch.tensor([[2.0, 4.0][rank]])).backward()
assert model.module.weight.grad == 3

scaler = torch.amp.GradScaler("cpu", init_scale=8)
scaler.scale(model(torch.tensor([[1.0, torch.inf][rank]]))).backward()
scaler.step(torch.optim.SGD(model.parameters()))
scaler.update()
assert scaler.get_scale() == 4

norm = torch.nn.BatchNorm1d(1, momentum=1)
torch.nn.parallel.DistributedDataParallel(norm)(torch.full((2, 1), float(rank)))
assert norm.running_mean == rank
torch.distributed.destroy_process_group()
"""


def test_replicas_average_their_gradients_and_share_an_overflow(torch, tmp_path):
    commands = [[sys.executable, "-c", TWO_PROCESSES, str(rank), tmp_path] for rank in (0, 1)]
    processes = [subprocess.Popen(command) for command in commands]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()


def test_a_saved_file_is_a_zip_archive(torch, tmp_path):
    torch.save({}, tmp_path / "model.pt")
    with pytest.raises(ValueError, match="zip archive"):
        al.nn.load_model(tmp_path / "model.pt")
