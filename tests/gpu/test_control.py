"""Control flow, callbacks, errors and random numbers in compiled code on a GPU."""

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import nn
from autograd_lab.engine.placement import GPUS
from autograd_lab.ops.cross_entropy import sparse_softmax_cross_entropy
from tests.gpu.support import on_gpu, random
from tests.native.support import assert_same


@pytest.mark.parametrize("length", [0, 3, 700])  # The last is too long for one graph.
def test_a_scan_and_its_gradient(gpu, length):
    def loss(weights, xs):
        step = lambda h, x: (anp.tanh(h @ weights + x), h.sum())  # noqa: E731
        last, sums = al.scan(step, anp.ones((2, 4)), xs)
        return last.sum() + sums.sum()

    f, compiled = al.value_and_grad(loss), on_gpu(al.value_and_grad(loss))
    for seed in range(3):
        args = random(4, 4, seed=seed) / 4, random(length, 2, 4, seed=seed)
        assert_same(compiled(*args), f(*args), 1e-4)


@pytest.mark.parametrize("other", [lambda x: -x, lambda x: x @ x], ids=["kernels", "product"])
def test_only_the_branch_that_is_chosen_counts(gpu, other):
    def f(x, i):
        inner = lambda: al.cond(x[0, 1] > 0, lambda: x[i] + x, lambda: other(x))  # noqa: E731
        return al.cond(x[0, 0] > 0, inner, lambda: x * 2)

    compiled = on_gpu(f)
    for first, second, i in (1, 1, 1), (1, -1, 99), (-1, 1, 99), (1, 1, 0):
        args = al.constant([[first, second], [3.0, 4.0]]), al.constant(i)
        assert_same(compiled(*args), f(*args))


def test_a_while_loop_runs_as_often_as_each_call_needs(gpu):
    def steps_to_one(n):
        step = lambda s: (anp.where(s[0] % 2 == 0, s[0] // 2, 3 * s[0] + 1), s[1] + 1)  # noqa: E731
        return al.while_loop(lambda s: s[0] > 1, step, (n, al.constant(0)))[1]

    compiled = on_gpu(steps_to_one)
    assert [compiled(al.constant(n)).item() for n in (27, 1, 6)] == [111, 0, 8]


def test_callbacks_run_once_each_in_order_and_may_use_the_gpu(gpu):
    seen = []

    def f(xs):
        def step(total, x):
            al.callback(lambda x: seen.append((x * 2).tolist()), x[::-1])
            return total + x, None

        total = al.scan(step, anp.zeros(2, "float16"), xs)[0]
        al.cond(total[0] > 0, lambda: al.callback(lambda: seen.append("positive")), lambda: None)
        return total

    assert on_gpu(f)(al.constant([[1, 2], [3, 4]], "float16")).tolist() == [4, 6]
    assert seen == [[4, 2], [8, 6], "positive"]


def test_a_callback_in_a_branch_runs_once_and_only_if_it_is_taken(gpu):
    seen = []
    tell = lambda x: al.callback(lambda x: seen.append(x.item()), x + 1)  # noqa: E731
    compiled = on_gpu(lambda x: (al.cond(x > 0, lambda: tell(x), lambda: None), x * 2)[1])
    assert [compiled(x).item() for x in (-1.0, 5.0, -2.0, 7.0)] == [-2, 10, -4, 14]
    assert seen == [6, 8]


STRAYS = {
    "read": lambda x, i: x[i],
    "add": lambda x, i: x.at[i].add(1.0),
    "set": lambda x, i: x.at[i].set(1.0),
    "gradient": al.grad(lambda x, i: x[i].sum()),
    "label": lambda x, i: sparse_softmax_cross_entropy(x[:2], i),
    "in a scan": lambda x, i: al.scan(lambda c, i: (c + x[i], None), x[0], i)[0],
    "no rows": lambda x, i: al.cond(i[1] == 1, lambda: x[:2], lambda: x[:0][i]),
}


@pytest.mark.parametrize("f", STRAYS.values(), ids=list(STRAYS))
def test_a_stray_index_raises_the_processors_error_and_assigns_nothing(gpu, f):
    calls, x = al.Variable(0), random(4, 4)

    def counted(x, i):
        calls.assign_add(1)
        return f(x, i)

    compiled = on_gpu(counted)
    for stray in 4, -5, 2**40:
        with pytest.raises(IndexError) as expected:
            f(x, al.constant([0, stray]))
        with pytest.raises(IndexError) as raised:
            compiled(x, al.constant([0, stray]))
        assert str(raised.value).splitlines()[0] == str(expected.value).splitlines()[0]
        assert_same(compiled(x, al.constant([0, 1])), f(x, al.constant([0, 1])), 1e-6)
    assert calls.item() == 3


def test_a_stray_index_raises_at_once_in_eager_code(gpu):
    with al.device("gpu:0"), pytest.raises(IndexError, match="index 3 is out of bounds"):
        anp.ones(3)[al.constant([3])]


def test_a_stray_index_cannot_make_a_while_loop_run_for_ever(gpu):
    f = lambda x, i: al.while_loop(lambda s: s < 1, lambda s: s + x[i], al.constant(0.0))  # noqa: E731
    with pytest.raises(IndexError):
        on_gpu(f)(al.constant([0.0, 1.0]), al.constant(2))


def test_random_numbers_are_the_processors(gpu):
    def draws(source):
        return lambda: (source.uniform(100), source.randint(50, 0, 9), source.normal(100))

    expected, compiled = draws(al.random.Generator(3)), on_gpu(draws(al.random.Generator(3)))
    for _ in range(3):
        (*exact, normal), (*wanted, close) = compiled(), expected()
        assert_same(exact, wanted)
        assert_same(normal, close, 1e-6)


@pytest.mark.parametrize("shape", [(2**18,), (64, 4, 1000), (1, 2**18), (2**17, 2)])
def test_a_large_draw_keeps_nothing_of_its_own_size(twins, shape):
    source, before = al.random.Generator(3), twins[0].used
    drawn = on_gpu(lambda: source.uniform(shape).astype("float16"))()
    assert twins[0].used - before < 2 * drawn.nbytes
    assert_same(drawn, al.random.Generator(3).uniform(shape).astype("float16"))


def test_rare_ops_go_through_the_host_and_are_listed(gpu):
    f = lambda x: anp.linalg.inv(x.T + 3 * anp.eye(3)) * anp.arctan(anp.ones(5000)).mean()  # noqa: E731
    x = random(3, 3)
    assert_same(on_gpu(f)(x), f(x), 1e-5)
    assert al.jit(f).inspect(x.to("gpu")).fallbacks == ("inv",)


def test_a_repeated_call_is_one_graph_and_does_not_wait(twins):
    def f(x, w):
        for _ in range(3):
            x = al.cond(x.sum() > 0, lambda x: x / 2, lambda x: x + 1, nn.softmax(x @ w))
        return x

    counts, compiled = twins[0], on_gpu(f)
    args = random(8, 8).to("gpu"), random(8, 8).to("gpu")
    compiled(*args), compiled(*args)
    before = np.array([counts.launches, counts.replays, counts.waits])
    result = compiled(*args)
    assert list([counts.launches, counts.replays, counts.waits] - before) == [0, 1, 0]
    assert_same(result, f(random(8, 8), random(8, 8)), 1e-5)


def test_the_host_hears_of_the_labels_before_any_product_has_run(twins, monkeypatch):
    driver, events = GPUS["gpu:0"].driver, []
    for name in "mark", "multiply":
        real = getattr(driver, name)
        spy = lambda *args, name=name, real=real: (events.append(name), real(*args))  # noqa: E731
        monkeypatch.setattr(driver, name, spy)
    x, labels = random(8, 8), np.arange(8)
    picked = on_gpu(lambda x, labels: (x @ x)[labels])(x, labels)
    assert events == ["mark", "multiply"]
    assert_same(picked, x @ x, 1e-5)
