import itertools
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autograd_lab as al
import autograd_lab.numpy as anp

pytestmark = pytest.mark.filterwarnings("ignore:.*runs as plain Python")

draw = np.random.RandomState(0).randn
D, XS, C = draw(2), draw(5, 3), draw(4)


def sine_step(c, a, xp=anp):
    b = xp.sum(xp.sin(a)) + xp.sum(xp.sin(c)) + xp.sum(xp.sin(D))
    return xp.sin(c * b), b


def numpy_loop(c, xs):
    emitted = []
    for a in xs:
        c, b = sine_step(c, a, np)
        emitted.append(b)
    return np.concatenate([c, emitted])


def central_differences(f, x, h=1e-6):
    steps = np.eye(x.size).reshape(-1, *x.shape) * h
    columns = [(f(x + step) - f(x - step)) / (2 * h) for step in steps]
    return np.stack(columns, -1).reshape(-1, *x.shape)


@pytest.mark.parametrize(("on_step", "on_scan", "on_grad"), [*itertools.product([0, 1], repeat=3)])
def test_scan_equals_a_python_loop(backend, on_step, on_scan, on_grad):
    step = al.jit(sine_step) if on_step else sine_step
    scan = al.jit(al.scan, static_argnums=(0,)) if on_scan else al.scan
    outer = al.jit if on_grad else lambda f: f

    def outputs(c, xs):
        return anp.concatenate(scan(step, c, xs))

    loss, gradient = outer(al.value_and_grad(lambda c: anp.sum(outputs(c, XS))))(C)
    assert loss.dtype == gradient.dtype == np.float64
    assert_allclose(outputs(C, XS), numpy_loop(C, XS), rtol=1e-12)
    assert_allclose(loss, 8.469769634, rtol=1e-9)
    assert_allclose(gradient, [-8.037829872, -1.783143118, 22.607032777, -27.097823238], rtol=1e-9)
    for_c, for_xs = outer(al.jacobian(outputs, (0, 1)))(C, XS)
    assert_allclose(for_c, central_differences(lambda c: numpy_loop(c, XS), C), atol=1e-6)
    assert_allclose(for_xs, central_differences(lambda xs: numpy_loop(C, xs), XS), atol=1e-6)


def test_reverse_scan_keeps_each_y_beside_its_x(staged):
    total, sums = staged(lambda: al.scan(lambda c, x: (c + x, c + x), 0, [1, 2, 3], reverse=True))()
    assert (total, sums.tolist()) == (6, [6, 5, 3])


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_number_as_first_carry_takes_the_dtype_of_the_loop(staged, dtype):
    total, before = staged(lambda xs: al.scan(lambda c, x: (c + x, c), 0.0, xs))(np.ones(3, dtype))
    assert total.dtype == before.dtype == dtype
    assert before.tolist() == [0, 1, 2]


def test_number_that_stays_a_number_widens_nothing(staged):
    def f(x):
        def step(carry, _):
            time, y = carry
            return (time + 0.5, y * time), None

        return al.scan(step, (1.0, x), length=3)[0][1]

    x = al.constant([1, 2], "float16")
    for found in staged(al.vmap(al.grad(f)))(x), staged(lambda x: al.jvp(f, (x,), (x / x,))[1])(x):
        assert (found.dtype, found.tolist()) == (np.float16, [3, 3])


def test_scan_of_no_steps(staged):
    def f(c, xs):
        return al.scan(lambda c, x: (c * x, c), c, xs)

    carry, ys = staged(f)(al.constant(2.0), anp.zeros(0))
    assert (carry, ys.shape) == (2, (0,))
    assert staged(al.grad(lambda c: f(c, anp.zeros(0))[0]))(2.0) == 1
    assert staged(lambda c: al.jvp(f, (c, anp.zeros(0)), (1.0, None))[1][0])(2.0) == 1


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: al.scan(lambda c, x: c, 0.0, anp.ones(2)), TypeError, "must return a pair"),
        (lambda: al.scan(lambda c, x: (x, x), 0.0, anp.ones((2, 3))), TypeError, r"\[\].*\[3\]"),
        (lambda: al.scan(lambda c, x: ((c, c), x), 0.0, anp.ones(2)), TypeError, r"\[\].*\[2\]"),
        (lambda: al.scan(lambda c, x: (c, x), 0.0, anp.ones(2), 3), ValueError, r"\[2, 3\]"),
        (lambda: al.scan(lambda c, x: (c, x), 0.0), ValueError, "neither"),
        (lambda: al.cond(anp.ones(2) > 0, int, int), ValueError, "must be one value"),
        (lambda: al.while_loop(lambda c: c < 1, lambda c: c / 2, anp.array(0)), TypeError, "int64"),
    ],
)
def test_misuse_is_refused_alike_with_and_without_jit(staged, call, error, cause):
    with pytest.raises(error, match=cause):
        staged(call)()


@pytest.mark.parametrize(
    ("other", "error"),
    [
        (lambda x: x.astype("float16"), TypeError),
        (lambda x: x[None], TypeError),
        (lambda x: (x, x), ValueError),
        (lambda x: None, ValueError),
    ],
)
def test_staged_branches_must_agree(other, error):
    with pytest.raises(error, match="Both branches"):
        al.jit(lambda x: al.cond(x > 0, lambda x: x, other, x))(al.constant(1.0))


def test_graph_of_a_scan_and_its_gradient_does_not_grow_with_the_steps():
    def loss(w, xs):
        return anp.sum(al.scan(lambda h, x: (anp.tanh(h * w + x),) * 2, 0.0, xs)[1] ** 2)

    gradient = al.jit(al.grad(loss))
    short, long = (gradient.inspect(0.5, anp.ones(n)).graph for n in (10, 10_000))
    assert len(short) == len(long)


@pytest.mark.parametrize("carried", [False, True])
def test_narrow_gradient_is_summed_in_float32_across_steps(staged, carried):
    def total(w):
        step = (lambda c, _: (c, c * 1)) if carried else (lambda c, _: (c, w * 1))
        return anp.sum(al.scan(step, w, length=1000)[1])

    assert staged(al.grad(total))(al.constant(1, "bfloat16")) == 1000


def test_unused_last_carry_and_fixed_first_carry_give_no_nan(staged):
    def last_is_singular(x):
        return anp.sum(al.scan(lambda c, k: (anp.sqrt(c * k), c), x, al.constant([1.0, 0.0]))[1])

    def first_is_singular(x):
        return al.scan(lambda c, _: (anp.sqrt(c) + x, None), anp.zeros(()), length=2)[0]

    assert staged(al.grad(last_is_singular))(4.0) == 1.25
    assert staged(lambda x: al.jvp(first_is_singular, (x,), (1.0,))[1])(4.0) == 1.25


@pytest.mark.parametrize("length", range(1, 8))
def test_carries_that_change_places(staged, length):
    def f(x):
        return al.scan(lambda c, _: ((c[1], 2 * c[0]), None), (x, anp.ones(())), length=length)[0][
            0
        ]

    expected = 0 if length % 2 else 2 ** (length // 2)
    assert staged(al.grad(f))(1.0) == expected
    assert staged(lambda x: al.jvp(f, (x,), (1.0,))[1])(1.0) == expected


BOXES = {
    "scan": lambda f: lambda x: al.scan(lambda c, _: (f(c), None), x, length=1)[0],
    "cond": lambda f: lambda x: al.cond(x > -100, f, f, x),
    "while_loop": lambda f: (
        lambda x: al.while_loop(lambda c: c[0] < 1, lambda c: (c[0] + 1, f(c[1])), (0, x))[1]
    ),
    "remat": al.remat,
    "jit": al.jit,
}


@pytest.fixture(params=BOXES)
def box(request):
    return BOXES[request.param]


def test_none_and_sparse_gradients_pass_through(staged, box):
    table, ignored = al.Variable([1.0, 2.0, 3.0]), al.Variable(0.0)
    f = box(lambda x: x * anp.sum(al.gather(table, [2, 2])) + al.stop_gradient(anp.sqrt(ignored)))
    x = al.constant(5.0)
    for pairs in staged(al.implicit_grad(f))(x), al.implicit_grad(staged(f))(x):
        (rows, _), (nothing, _) = pairs
        assert type(rows) is al.IndexedSlices
        assert_array_equal(rows, [0, 0, 10])
        assert nothing is None


def test_assignment_happens_once_and_gradients_go_to_the_variable(staged, box):
    v = al.Variable(2.0)

    def f(x):
        before = v * x
        v.assign(v * 3)
        return before + v * v

    x = al.constant(5.0)
    for gradient in staged(al.implicit_grad(box(f))), al.implicit_grad(staged(box(f))):
        v.assign(2.0)
        assert gradient(x)[0][0] == 5 + 2 * 6
        assert v == 6


def test_callback_fires_once_and_not_in_a_recomputation(staged, box):
    seen = []

    def f(x):
        al.callback(lambda x: seen.append(x.item()), x)
        return x * x

    assert staged(al.grad(al.grad(box(f))))(3.0) == al.grad(al.grad(staged(box(f))))(4.0) == 2
    assert seen == [3, 4]


def test_recomputation_draws_the_same_random_numbers(staged, box):
    generator = al.random.Generator(0)
    f = box(lambda x: x * generator.uniform())
    pairs = [staged(al.value_and_grad(f))(1.0), al.value_and_grad(staged(f))(1.0)]
    generator.seed(0)
    assert pairs == [(generator.uniform(),) * 2, (generator.uniform(),) * 2]


def test_variables_join_the_carry_of_a_loop(staged):
    total, rounds = al.Variable(0.0), al.Variable(0)

    @staged
    def run(xs):
        sums = al.scan(lambda _, x: (None, total.assign_add(x).read_value()), None, xs)[1]
        al.while_loop(lambda _: rounds.assign_add(1) < 3, lambda _: None, None)
        al.cond(total > 100, lambda: total.assign(0.0).size, lambda: rounds.assign_add(10).size)
        return sums

    assert run(anp.arange(4.0)).tolist() == [0, 1, 3, 6]
    assert (total, rounds) == (6, 13)


def test_embedding_in_a_scan_stays_sparse(staged):
    table = al.Variable(anp.ones((5, 2)))

    def f(ids):
        return anp.sum(al.scan(lambda c, i: (c * 2 + al.gather(table, i), c), anp.zeros(2), ids)[1])

    rows = staged(al.implicit_grad(f))(al.constant([4, 0, 4, 1]))[0][0]
    assert type(rows) is al.IndexedSlices
    assert_array_equal(np.asarray(rows)[:, 0], [3, 0, 0, 0, 8])


def test_branch_not_taken_cannot_spoil_a_gradient_or_an_index(staged):
    table = al.constant([10.0, 20.0])

    def f(x, scale):
        return al.cond(x > 0, lambda: anp.sqrt(x) * scale + table[x.astype(int) // 4], lambda: 0.0)

    x = al.constant([-100.0, 0.0, 4.0])
    assert staged(al.vmap(al.grad(f), (0, None)))(x, 1.0).tolist() == [0, 0, 0.25]
    total = staged(al.grad(lambda x, s: anp.sum(al.vmap(f, (0, None))(x, s)), (0, 1)))
    assert [g.tolist() for g in total(x, 1.0)] == [[0, 0, 0.25], 2]
    assert [g.tolist() for g in total(-x * x, 1.0)] == [[0, 0, 0], 0]


def test_only_examples_that_take_a_branch_reach_its_callback(staged):
    seen = []

    def f(x):
        al.cond(x > 0, lambda: al.callback(lambda x: seen.append(x.item()), x), lambda: None)
        return x

    staged(al.vmap(f))(al.constant([1.0, -2.0, 3.0]))
    assert seen == [1, 3]


def first_power_above_ten(x):
    return al.while_loop(lambda y: y < 10, lambda y: y * x, x)


def test_while_loop_runs_each_example_for_its_own_number_of_rounds(staged):
    x, f = al.constant([2.0, 4.0, 11.0]), first_power_above_ten
    assert staged(al.vmap(f))(x).tolist() == [16, 16, 11]
    assert staged(al.vmap(al.grad(f)))(x).tolist() == [32, 8, 1]
    assert al.vmap(al.grad(staged(f)))(x).tolist() == [32, 8, 1]
    assert staged(al.grad(lambda x: anp.sum(al.vmap(f)(x))))(x).tolist() == [32, 8, 1]
    assert staged(lambda x: al.jvp(al.vmap(f), (x,), (x / x,))[1])(x).tolist() == [32, 8, 1]


@pytest.mark.filterwarnings("error")
def test_reverse_mode_through_a_while_loop_says_that_it_is_not_compiled():
    gradient = al.jit(al.grad(first_power_above_ten))
    with pytest.warns(UserWarning, match="runs as plain Python.*Use scan"):
        assert gradient(2.0) == 32
    assert gradient(4.0) == 8


def test_remat_lowers_peak_memory(staged):
    def block(y):
        for _ in range(5):
            y = anp.tanh(y @ w)
        return y

    def peak(block):
        def loss(y):
            for _ in range(6):
                y = block(y)
            return anp.sum(y)

        gradient = al.jit(al.grad(loss), backend="numpy") if staged is al.jit else al.grad(loss)
        found = gradient(x)
        tracemalloc.start()
        try:
            gradient(x)
            return found, tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    w, x = anp.eye(32), anp.ones((2048, 32))
    (plain, high), (recomputed, low) = peak(block), peak(al.remat(block))
    assert_array_equal(plain, recomputed)
    assert low < high / 2


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("dtype", ["float16", "float64"])
@pytest.mark.parametrize("zero", [0, 0.0])
def test_number_from_a_branch_takes_the_dtype_of_the_loop(staged, zero, dtype, reverse):
    def step(total, x):
        kept = al.cond(x > 0, lambda: x, lambda: zero)
        return total + kept, kept

    def loss(xs):
        total, ys = al.scan(step, anp.zeros((), dtype), xs, reverse=reverse)
        return total + ys.sum(), ys

    xs = al.constant([-1, 0.1, -2], dtype)
    gradient, ys = staged(al.grad(loss, has_aux=True))(xs)
    assert (ys.dtype, ys.tolist()) == (dtype, [0, xs[1].item(), 0])
    assert gradient.tolist() == [0, 2, 0]


def test_number_from_a_branch_survives_pickling():
    number = pickle.loads(pickle.dumps(al.cond(True, lambda: 0.1, lambda: 0.2)))
    assert (number * al.constant(1, "float64")).item() == 0.1


def test_variable_made_in_each_round_is_not_shared_between_rounds():
    def step(_, x):
        total = al.Variable(0.0)
        return None, total.assign_add(x).read_value()

    with pytest.warns(UserWarning, match="a new Variable in each round"):
        assert al.jit(lambda xs: al.scan(step, None, xs)[1])(anp.ones(3)).tolist() == [1, 1, 1]


@pytest.mark.parametrize("loop", ["scan", "reverse", "while"])
@pytest.mark.parametrize("length", [1, 3])
def test_first_round_may_make_and_set_up_variables(staged, loop, length):
    made, generator, xs = [], al.random.Generator(0), np.arange(1, length + 1, dtype="float32")

    def step(carry, x):
        if not made:
            made.append(al.Variable(generator.normal()).assign_add(10))
        return carry + x, made[0].assign_add(x).read_value()

    @staged
    def run(xs):
        if loop == "while":
            return al.while_loop(lambda i: i < length, lambda i: (step(0, xs[i]), i + 1)[1], 0)
        return al.scan(step, 0.0, xs, reverse=loop == "reverse")

    result, fresh = run(al.constant(xs)), al.random.Generator(0)
    start = fresh.normal().item() + 10
    assert made[0].item() == pytest.approx(start + xs.sum())
    assert generator.normal() == fresh.normal()
    if loop != "while":
        order = -1 if loop == "reverse" else 1
        assert result[0] == xs.sum()
        assert_allclose(result[1], start + xs[::order].cumsum()[::order], rtol=1e-6)


def test_long_chain_of_branches_under_vmap():
    def switch(k, x, case=0):
        if case == 30:
            return x
        return al.cond(k == case, lambda: case * x * x, lambda: switch(k, x, case + 1))

    slopes = al.jit(al.vmap(al.grad(switch, 1), (None, 0)), backend="numpy")
    assert slopes(25, al.constant([1.0, 2.0])).tolist() == [50, 100]


def test_list_of_numbers_is_one_sequence(staged):
    total = staged(lambda xs: al.scan(lambda c, x: (c + x, None), 0.0, xs)[0])
    assert total([1.0, 2.0, 4.0]) == 7


@pytest.mark.parametrize(
    "call",
    [
        lambda x: al.cond(x > 0, lambda: x, -x),
        lambda x: al.while_loop(x < 3, lambda x: x + 1, x),
        lambda x: al.scan(x, lambda c, _: (c, None), length=2),
    ],
)
def test_value_in_the_place_of_a_function(staged, call):
    with pytest.raises(TypeError, match="must be a function, but got a"):
        staged(call)(al.constant(1.0))


def test_reverse_mode_through_a_while_loop_in_a_branch_under_vmap():
    def doubled_until_large(x):
        return al.cond(x > 0, lambda: al.while_loop(lambda y: y < 4, lambda y: 2 * y, x), lambda: x)

    xs = al.constant([1.5, -1.0])
    assert al.grad(lambda xs: al.vmap(doubled_until_large)(xs).sum())(xs).tolist() == [4, 1]
    with pytest.raises(TypeError, match="Use scan"):
        al.vmap(al.grad(doubled_until_large))(xs)
