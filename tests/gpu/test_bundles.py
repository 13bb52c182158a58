"""Small loops that do not need each other share one launch."""

import numpy as np

import autograd_lab as al
import autograd_lab.numpy as anp
from tests.gpu.support import kernels_of, on_gpu, random
from tests.native.support import assert_same


def test_the_updates_of_all_weights_are_one_kernel(gpu):
    def update(weights, gradients):
        return [w - 0.5 * g for w, g in zip(weights, gradients, strict=True)]

    shapes = [(200, 100), (100,), (100, 7), (7,), ()]
    args = [[random(*shape, seed=seed) for shape in shapes] for seed in (0, 1)]
    assert kernels_of(update, *args) == 1
    expected = [w.numpy() - np.float32(0.5) * g.numpy() for w, g in zip(*args, strict=True)]
    assert_same(on_gpu(update)(*args), expected)


def test_loops_with_teams_of_any_size_share_blocks_of_one_size(gpu, packs):
    def f(a, b, c, d, e):
        return a.sum(1), b.max(1), c + 1, d.sum(0), e.sum()

    shapes = (50, 3), (3, 3000), (5,), (9, 9000), (70,)
    args = [anp.round(4 * random(*shape)) for shape in shapes]
    assert kernels_of(f, *args) == 1
    assert_same(on_gpu(f)(*args), f(*[x.numpy() for x in args]))


def test_a_loop_waits_for_the_last_reader_of_the_memory_that_it_reuses(gpu):
    def f(*xs):
        return [anp.cumsum(x) for x in xs]  # Each is a chain of loops, with many temporaries.

    args = [np.arange(n, dtype=np.int64) % 7 for n in (300, 400, 500, 600)]
    assert_same(on_gpu(f)(*args), [np.cumsum(x) for x in args])


def test_a_scan_counts_only_after_its_body_has_used_the_count(gpu):
    f = lambda xs: al.scan(lambda carry, x: (carry, x * 2), anp.zeros(()), xs)[1]  # noqa: E731
    xs = random(5, 3)
    assert_same(on_gpu(f)(xs), xs.numpy() * 2)


def test_a_branch_waits_for_its_flag(gpu):
    compiled = on_gpu(lambda x, y: al.cond(x.sum() > 0, lambda: y + 1, lambda: y - 1))
    assert [compiled(x, 0.0).item() for x in (1.0, -1.0, 1.0, -1.0)] == [1, -1, 1, -1]


def test_a_kernel_gets_no_more_addresses_than_it_can_take(gpu):
    groups = [[np.full(size, i, np.float32) for i in range(50)] for size in range(2, 16)]
    f = lambda groups: [sum(group) for group in groups]  # noqa: E731
    assert_same(on_gpu(f)(groups), f(groups))


def test_large_loops_have_kernels_of_their_own():
    f = lambda x, y: (x + 1, y * 2)  # noqa: E731
    assert kernels_of(f, anp.ones(2**21), anp.ones(3)) == 2
