"""What both strategies do alike. `test_mpi.py` runs this file again under mpiexec."""

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import distribute, nn, optimizers, precision
from autograd_lab.distribute import ReplicaError
from tests.replicas.support import on_each, replica_id

eager_and_jit = pytest.mark.parametrize(
    "wrap", [lambda f: f, lambda f: al.jit(f)], ids=["eager", "jit"]
)


def all_reduce(op, value):
    return distribute.get_replica_context().all_reduce(op, value)


def test_each_replica_knows_its_number(strategy):
    assert distribute.get_strategy() is strategy
    assert distribute.get_replica_context() is None
    assert on_each(strategy, strategy.run(replica_id)) == [0, 1]
    counts = strategy.run(lambda: distribute.get_replica_context().num_replicas_in_sync)
    assert on_each(strategy, counts) == [2, 2]


@eager_and_jit
@pytest.mark.parametrize(
    ("op", "expected"),
    [("sum", [3, -3]), ("mean", [1.5, -1.5]), ("max", [2, -1]), ("min", [1, -2])],
)
@pytest.mark.parametrize("dtype", ["float64", "bfloat16", "int32"])
def test_all_reduce_and_reduce(strategy, wrap, op, expected, dtype):
    parts = strategy.run(lambda: al.constant([replica_id() + 1, -replica_id() - 1], dtype))
    found = strategy.run(wrap(lambda x: all_reduce(op, {"x": x, "gap": None})), (parts,))
    assert found["gap"] is None
    assert on_each(strategy, found["x"]) == [expected] * 2
    assert strategy.reduce(op, parts).tolist() == expected


def test_a_float16_mean_does_not_overflow_on_the_way(strategy):
    mean = strategy.reduce("mean", al.constant(60_000, "float16"))
    assert (mean.item(), mean.dtype) == (60_000, np.float16)


@eager_and_jit
def test_gradients_flow_through_all_reduce(strategy, wrap):
    def f(x):  # The two replicas' results add up to 3 (a + b)², at a = 1 and b = 2.
        return (replica_id() + 1) * all_reduce("sum", x) ** 2

    def derivatives(x):
        batched = al.vmap(al.grad(wrap(f)))(anp.stack([x, 2 * x]))
        return anp.stack([al.grad(wrap(f))(x), al.grad(al.grad(wrap(f)))(x), batched[1]])

    xs = strategy.run(lambda: al.constant(replica_id() + 1.0))
    assert on_each(strategy, strategy.run(wrap(derivatives), (xs,))) == [[18, 12, 36]] * 2
    tangents = strategy.run(lambda x: al.jvp(wrap(f), (x,), (1.0,))[1], (xs,))
    assert on_each(strategy, tangents) == [12, 24]


@eager_and_jit
def test_all_reduce_inside_remat_and_scan(strategy, wrap):
    def f(x):  # Both replicas hold x = 1, so each step gives 2 x².
        step = al.remat(lambda c, _: (all_reduce("sum", c * c), None))
        return al.scan(step, x, None, length=2)[0]

    found = strategy.run(wrap(lambda x: anp.stack(al.value_and_grad(f)(x))), (al.constant(1.0),))
    assert on_each(strategy, found) == [[8, 32]] * 2


@eager_and_jit
def test_a_retry_repeats_the_all_reduces_of_its_backward_pass_on_every_replica(strategy, wrap):
    scale, w = precision.DynamicLossScale(), al.Variable(1.0)

    def step():  # The losses add up to (4 w)² + 3 (4 w)².
        x = 2 * replica_id() + 1
        with al.GradientTape() as outer:
            with precision.LossScaleGradientTape(scale) as tape:
                shared = all_reduce("sum", al.cast(al.cast(w, "float16") * x, "float32"))
                loss = x * shared**2
            slope = tape.gradient(loss, w)
        return anp.stack([slope, outer.gradient(slope, w)])

    assert strategy.reduce("sum", strategy.run(wrap(step))).tolist() == [128, 128]
    assert scale() == 512
    assert scale.history[-2].replicas == (1,)


@pytest.mark.parametrize(("rows", "sizes"), [(4, [2, 2]), (5, [3, 2]), (1, [1, 0])])
def test_split_and_gather(strategy, rows, sizes):
    x = np.arange(rows * 2.0).reshape(rows, 2)
    shards = strategy.split({"x": x})
    assert on_each(strategy, strategy.run(lambda batch: len(batch["x"]), (shards,))) == sizes
    np.testing.assert_array_equal(strategy.gather(shards)["x"], x)
    np.testing.assert_allclose(strategy.reduce("mean", shards["x"], axis=0), x.mean(0))


def test_broadcast_gives_the_first_replicas_value(strategy):
    assert strategy.broadcast(strategy.run(lambda: f"from {replica_id()}")) == "from 0"


def test_variables_start_equal(strategy):
    v = al.Variable(np.random.default_rng().normal(size=3))
    first, second = on_each(strategy, strategy.run(v.read_value))
    assert first == second


@eager_and_jit
def test_a_shared_assignment_is_applied_once(strategy, wrap):
    v = al.Variable(1.0)
    step = wrap(lambda: v.assign_add(all_reduce("sum", replica_id() + 1.0)).read_value())
    assert on_each(strategy, strategy.run(step)) == [4, 4]
    assert on_each(strategy, strategy.run(step)) == [7, 7]


@eager_and_jit
@pytest.mark.parametrize("size", [1, 100_001])
def test_replicas_that_assign_different_values_raise(strategy, wrap, size):
    v = al.Variable(np.ones(size, "f"), name="v")

    def step():
        value = np.zeros(size, "f")
        value[size // 2] = replica_id() * 1e-45
        v.assign(value)

    with pytest.raises(ValueError, match=r"'v', but replica 0 and replica 1 assign different"):
        strategy.run(wrap(step))
    assert anp.all(v == 1)


def test_replicas_that_assign_to_different_variables_raise(strategy):
    variables = [al.Variable(0.0), al.Variable(0.0)]
    with pytest.raises(ReplicaError, match="replica 1 assigns"):
        strategy.run(lambda: variables[replica_id()].assign(1.0))
    assert [v.item() for v in variables] == [0, 0]


def test_nans_and_zeros_of_either_sign_count_as_equal(strategy):
    v = al.Variable([1.0, 1.0])
    strategy.run(lambda: v.assign(np.copysign([np.nan, 0], -replica_id())))
    assert on_each(strategy, strategy.run(lambda: anp.signbit(v))) == [[False, False]] * 2


def test_a_variable_made_inside_run_is_that_replicas_own(strategy):
    assert on_each(strategy, strategy.run(lambda: al.Variable(1.0).assign_add(replica_id()))) == [
        1,
        2,
    ]


@eager_and_jit
def test_each_replica_draws_its_own_numbers_and_a_seed_repeats_them(strategy, wrap):
    draw = wrap(lambda: al.random.normal(()))
    al.random.seed(0)
    draws = [on_each(strategy, strategy.run(draw)) for _ in range(2)]
    assert len(set(np.ravel(draws))) == 4
    al.random.seed(0)
    assert on_each(strategy, strategy.run(draw)) == draws[0]


@eager_and_jit
@pytest.mark.parametrize("kind", [optimizers.SGD, optimizers.Adam])
def test_sparse_gradients_of_different_lengths_add_up(strategy, wrap, kind):
    rows = np.array([0, 2, 2])

    def train(run, rows):
        table, optimizer = al.Variable(np.arange(8.0).reshape(4, 2)), kind(0.1)
        run(wrap(lambda i: optimizer.minimize(lambda: al.gather(table, i) ** 2, [table])), (rows,))
        return table.numpy()

    alone = train(lambda fn, args: fn(*args), rows)
    np.testing.assert_allclose(train(strategy.run, strategy.split(rows)), alone, rtol=1e-12)


def test_sparse_rows_travel_as_rows(strategy):
    parts = strategy.run(lambda: al.IndexedSlices([1.0], [replica_id() * 7], [10**9]))
    total = strategy.reduce("sum", parts)
    assert (total.indices.tolist(), total.values.tolist()) == ([0, 7], [1, 1])


def test_all_gradients_travel_in_one_all_reduce(strategy):
    weights, optimizer, sizes = [al.Variable(np.ones(3)) for _ in range(20)], optimizers.Adam(), []
    with al.op_callback(lambda event: event.op == "all_reduce" and sizes.append(len(event.inputs))):
        strategy.run(lambda: optimizer.minimize(lambda: al.add_n(weights), weights))
    assert sizes == [20] * len(strategy.local_replica_ids)


def test_run_reduce_and_update_by_hand(mode):
    strategy, layer, seen = (
        mode.strategy,
        nn.Dense(1, use_bias=False, kernel_initializer="zeros"),
        [],
    )
    gradients = mode.wrap(al.implicit_grad(lambda: anp.sum((layer(np.ones((1, 1), "f")) - 1) ** 2)))
    for _ in range(10):
        for gradient, variable in strategy.run(gradients):
            total = strategy.reduce("sum", gradient)
            strategy.update(variable, lambda v, g: v.assign_sub(0.2 * g), (total,))
        seen.append(layer.kernel.item())
    expected = [0.4, 0.993953] if mode.count == 1 else [0.8, 1]
    assert [seen[0], seen[-1]] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("culprit", [0, 1])
@eager_and_jit
def test_a_replica_that_raises_is_named_and_nothing_is_half_updated(strategy, wrap, culprit):
    weights, optimizer = [al.Variable(1.0), al.Variable(2.0)], optimizers.Adam()

    def check(fails):
        if fails and replica_id() == culprit:
            raise ZeroDivisionError("bad batch")

    @wrap
    def step(fails):
        al.callback(check, fails)
        optimizer.minimize(lambda: weights[0] * weights[1], weights)

    kind = ZeroDivisionError if culprit in strategy.local_replica_ids else ReplicaError
    with pytest.raises(kind, match="bad batch") as caught:
        strategy.run(step, (al.constant(True),))
    assert f"replica {culprit}" in str(caught.value)
    assert ([w.item() for w in weights], optimizer.iterations.item()) == ([1, 2], 0)
    strategy.run(step, (al.constant(False),))
    assert optimizer.iterations == 1


@eager_and_jit
def test_a_replica_that_skips_a_collective_is_named(strategy, wrap):
    def step():
        if replica_id() == 0:
            all_reduce("sum", 1.0)

    with pytest.raises(ReplicaError, match=r"(?s)replica 0 all-reduces.*replica 1 returned"):
        strategy.run(wrap(step))
    assert strategy.reduce("sum", 1) == 2


def test_replicas_that_bring_different_shapes_are_named(strategy):
    with pytest.raises(ReplicaError, match=r"(?s)replica 0 .*\[1\].*replica 1 .*\[2\]"):
        strategy.run(lambda: all_reduce("sum", np.ones(replica_id() + 1)))


@pytest.mark.filterwarnings("ignore:The gradient is None")
def test_gradients_of_different_weights_are_never_added(strategy):
    weights, optimizer = [al.Variable(1.0), al.Variable(1.0)], optimizers.SGD()
    with pytest.raises(ReplicaError, match="same collective"):
        strategy.run(lambda: optimizer.minimize(lambda: 2 * weights[replica_id()], weights))


def test_a_tape_outside_run_is_refused(strategy):
    v = al.Variable(1.0)
    with pytest.raises(RuntimeError, match="Move it inside"), al.GradientTape():
        strategy.run(lambda: v * v)


@pytest.mark.filterwarnings("ignore:.*runs as plain Python")
def test_jit_outside_run_still_gives_the_right_result(strategy):
    v, optimizer = al.Variable(1.0), optimizers.SGD(1)

    @al.jit
    def step(x):
        losses = strategy.run(
            lambda x: optimizer.minimize(lambda: anp.sum(v * x), v), (strategy.split(x),)
        )
        return strategy.reduce("sum", losses)

    assert [step(np.float32([1, 2, 3])).item() for _ in range(2)] == [6, -30]


def test_misuse_says_what_to_do(strategy):
    v, parts = al.Variable(1.0), strategy.run(lambda: al.constant(1.0))
    with pytest.raises(RuntimeError, match="all_reduce"):
        strategy.run(lambda: strategy.reduce("sum", 1.0))
    with pytest.raises(ValueError, match="reduce"):
        strategy.update(v, al.Variable.assign, (parts,))
    with pytest.raises(TypeError, match="reduce"):
        optimizers.SGD().apply_gradients([(parts, v)])
    for use in float, bool, lambda x: v + x, lambda x: x / 2, lambda x: x.numpy():
        with pytest.raises(TypeError, match="reduce"):
            use(parts)
    with pytest.raises(ValueError, match=r"\[3, 4\] rows"):
        strategy.split((np.ones(3), np.ones(4)))
    with pytest.raises(TypeError, match="takes a function"):
        strategy.run(v)
    with pytest.raises(TypeError, match=r"args=\(x,\)"):
        strategy.run(abs, np.ones(2))
    with pytest.raises(ValueError, match='"sum", "mean"'):
        strategy.reduce("average", parts)
