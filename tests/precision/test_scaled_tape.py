"""The scaled tape answers as a plain one does: eagerly, under jit, and on each replica."""

import warnings

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import testing
from autograd_lab.precision import DynamicLossScale, FixedLossScale, LossScaleGradientTape
from tests.replicas.support import replica_id


@pytest.fixture(params=[FixedLossScale, DynamicLossScale], ids=["fixed", "dynamic"])
def scale(request, mode):
    return request.param(32)


def gradient_of(fn, x, scale, **options):
    def step():
        with LossScaleGradientTape(scale) as tape:
            y = fn(x)
        return tape.gradient(y, x, **options)

    return step


def test_square_of_a_variable(mode, scale):
    x = al.Variable(3.0)
    mode.check(gradient_of(lambda x: x * x, x, scale), 6)
    mode.check(gradient_of(lambda x: x * x, x, scale, output_gradients=2.0), 12)


def test_square_of_a_watched_constant(mode, scale):
    def step():
        x = al.constant(3.0)
        with LossScaleGradientTape(scale) as tape:
            tape.watch(x)
            y = x * x
        return tape.gradient(y, x)

    mode.check(step, 6)


def test_the_backward_pass_carries_the_scale(mode, scale):
    x = al.Variable(3.0)
    mode.check(gradient_of(lambda x: testing.expect_gradient(6.0 * 32)(x) ** 2, x, scale), 6)
    with pytest.raises(AssertionError):
        mode.results(gradient_of(lambda x: testing.expect_gradient(6.0)(x) ** 2, x, scale))


def test_a_persistent_tape_answers_twice(mode, scale):
    x = al.Variable(3.0)

    def step():
        with LossScaleGradientTape(scale, persistent=True) as tape:
            y = x * x
            z = y * y
        return tape.gradient(z, x), tape.gradient(y, x)

    mode.check(step, (108, 6))


def test_any_other_tape_answers_once(mode, scale):
    x = al.Variable(3.0)

    def step():
        with LossScaleGradientTape(scale) as tape:
            y = x * x
        return tape.gradient(y, x), tape.gradient(y, x)

    with pytest.raises(RuntimeError, match="persistent"):
        mode.results(step)


def test_nested_tapes_give_the_second_derivative(mode, scale):
    x = al.Variable(3.0)

    def step():
        with LossScaleGradientTape(scale) as outer:
            with LossScaleGradientTape(scale) as inner:
                y = x * x
            slope = inner.gradient(y, x)
        return slope, outer.gradient(slope, x)

    mode.check(step, (6, 2))


def test_nested_targets_count_as_their_sum(mode, scale):
    mode.check(gradient_of(lambda w: [5 * w, (7 * w, 11 * w)], al.Variable(3.0), scale), 23)


@pytest.mark.parametrize(
    "target",
    [lambda xs: [13 * xs[0], 13 * xs[1][0], 13 * xs[1][1]], lambda xs: xs * 13],
    ids=["times", "repeated"],
)
def test_nested_sources(mode, scale, target):
    sources = (al.Variable(19.0), (al.Variable(8.0), al.Variable(9.0)))
    mode.check(gradient_of(target, sources, scale), (13, (13, 13)))


def test_a_vector_target_counts_as_its_sum(mode, scale):
    xs = [al.Variable(value) for value in (1.0, [1.0, 2.0], 2.0, 2.0, 2.0)]
    step = gradient_of(lambda xs: xs[0] * xs[1] * xs[2] * xs[3] * xs[4], xs, scale)
    mode.check(step, [24, [8, 8], 12, 12, 12])


@pytest.mark.parametrize(("unconnected", "gap"), [("none", None), ("zero", 0)])
def test_unconnected_sources(mode, scale, unconnected, gap):
    a, b, c, d = (al.Variable(2.0) for _ in range(4))

    def step():
        e, f = al.constant(2.0), al.constant(2.0)
        with LossScaleGradientTape(scale) as tape:
            tape.watch(e)
            y = a * c * e * f
        return tape.gradient(y, [a, b, [c, [d], e], f], unconnected_gradients=unconnected)

    mode.check(step, [8, gap, [8, [gap], 8], gap])


def test_each_gradient_has_its_sources_dtype(mode, scale):
    dtypes = ["float16", "float32", "float64"]
    xs = [al.Variable(value, dtype) for value, dtype in zip((1, 2, 3), dtypes, strict=True)]

    def products(xs):
        return [al.cast(xs[0], d) * al.cast(xs[1], d) * al.cast(xs[2], d) for d in dtypes]

    for gradients in mode.results(gradient_of(products, xs, scale)):
        assert [(g.item(), g.dtype) for g in gradients] == list(
            zip((18, 9, 6), dtypes, strict=True)
        )


def test_stop_recording_hides_ops_from_one_tape(mode, scale):
    x = al.Variable(3.0)

    def step():
        with LossScaleGradientTape(scale) as outer, LossScaleGradientTape(scale) as inner:
            with inner.stop_recording():
                a = x * x
            y = a * x
        return inner.gradient(y, x), outer.gradient(y, x)

    mode.check(step, (9, 27))


def test_a_later_assignment_does_not_change_the_gradient(mode, scale):
    v = al.Variable(3.0)

    def step():
        with LossScaleGradientTape(scale) as tape:
            y = v * v
        v.assign(10.0)
        return tape.gradient(y, v)

    mode.check(step, 6)
    assert v.item() == 10


def test_jacobians(mode, scale):
    vector, matrix = al.Variable([1.0, 2.0]), al.Variable([[1.0, 2.0], [3.0, 4.0]])

    def step():
        with LossScaleGradientTape(scale, persistent=True) as tape:
            doubled, squared = 2 * vector, matrix * matrix
        return tape.jacobian(doubled, vector), tape.batch_jacobian(squared, matrix)

    mode.check(step, (2 * np.eye(2), np.array([np.diag([2, 4]), np.diag([6, 8])])))


def test_a_sparse_gradient_stays_sparse(mode, scale):
    table = al.Variable([0.0, 1.0, 2.0])
    for g in mode.results(gradient_of(lambda v: al.gather(v, [1, 2, 1]), table, scale)):
        assert isinstance(g, al.IndexedSlices)
        assert (g.values.tolist(), g.indices.tolist()) == ([1, 1, 1], [1, 2, 1])


@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_a_fixed_scale_passes_bad_gradients_on(mode, bad):
    scale = FixedLossScale(32)
    mode.check(gradient_of(lambda x: x * bad, al.Variable(1.0), scale), bad)
    assert scale() == 32
    assert len(scale.history) == 1


@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_a_dynamic_scale_gives_up_at_one_with_one_warning(mode, bad):
    scale = DynamicLossScale(32)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            mode.check(gradient_of(lambda x: x * bad, al.Variable(1.0), scale), bad)
    assert scale() == 1
    assert ["no scale can help" in str(w.message) for w in caught] == [
        True
    ] * mode.strategy.is_chief


def test_only_the_backward_pass_is_repeated(mode):
    scale, forward, backward = DynamicLossScale(32), [], []

    @al.custom_gradient
    def spy(x):
        def rule(g):
            al.callback(lambda g: backward.append((replica_id(), g.item())), g)
            return g

        return x, rule

    def f(x):
        al.callback(lambda: forward.append(replica_id()))
        return spy(3e37 * x)

    mode.check(gradient_of(f, al.Variable(1.0), scale), np.float32(3e37))
    assert forward == list(mode.strategy.local_replica_ids)
    assert backward == [(i, s) for s in (32, 16, 8) for i in forward]
    assert scale() == 8
    outcomes = [(u.step, u.scale, u.outcome) for u in scale.history]
    assert outcomes == [(0, 32, "retried"), (0, 16, "retried"), (0, 8, "fine")]


def test_a_large_loss_with_a_small_gradient_is_no_overflow(mode):
    scale = DynamicLossScale(32)
    mode.check(gradient_of(lambda x: 3 * x, al.Variable(3e37), scale), 3)
    assert scale() == 32


@pytest.mark.filterwarnings("ignore:.*no scale can help")
def test_an_overflow_on_the_last_replica_lowers_the_scale_for_all(mode):
    scale, last = DynamicLossScale(32), mode.count - 1
    step = gradient_of(
        lambda x: x * (np.inf if replica_id() == last else 2), al.Variable(1.0), scale
    )
    expected = [np.inf if i == last else 2 for i in mode.strategy.local_replica_ids]
    assert [g.item() for g in mode.results(step)] == expected
    assert scale() == 1
    assert {update.replicas for update in scale.history} == {(last,)}


def test_a_number_is_not_a_loss_scale():
    message = "`loss_scale` must be an instance of LossScale, but got: 2.0"
    with pytest.raises(ValueError, match=message):
        LossScaleGradientTape(2.0)


def test_a_scale_of_one_is_tried_too(mode):
    scale = DynamicLossScale(4)
    with warnings.catch_warnings(action="error"):
        mode.check(gradient_of(lambda x: 2e38 * x, al.Variable(1.0), scale), np.float32(2e38))


def test_the_scale_is_capped_for_a_float16_target(mode):
    x = al.Variable(1.0, "float16")
    mode.check(gradient_of(lambda x: x / 16, x, FixedLossScale(2**16)), 0.0625)
    scale = DynamicLossScale(2**14, increment_period=1)
    for _ in range(3):
        mode.check(gradient_of(lambda x: x / 16, x, scale), 0.0625)
    assert scale() == 2**15


def test_a_scale_that_a_narrow_target_lacks_is_divided_out_as_rounded(mode):
    x = al.Variable(1.0)
    mode.check(gradient_of(lambda x: al.cast(x, "bfloat16"), x, FixedLossScale(1001)), 1)


def test_unscaling_divides(mode):
    mode.check(gradient_of(lambda x: x * x, al.Variable(3.0, "float64"), FixedLossScale(10)), 6)


@pytest.mark.parametrize(("value", "expected"), [(1, 0), (2**15, 2**-26)])
def test_scaling_rescues_a_gradient_from_underflow(mode, value, expected):
    def f(w):
        return al.cast(al.cast(w, "float16") * 2**-13 * 2**-13, "float32")

    mode.check(gradient_of(f, al.Variable(1.0), FixedLossScale(value)), expected)


def test_one_overflowing_row_repeats_a_whole_jacobian(mode):
    scale, x = DynamicLossScale(32), al.Variable([1.0, 1.0])

    def step():
        with LossScaleGradientTape(scale) as tape:
            y = x * anp.array([1.0, 3e37])
        return tape.jacobian(y, x)

    mode.check(step, np.diag(np.float32([1, 3e37])))
    assert (scale().item(), scale.history.steps) == (8, 1)
