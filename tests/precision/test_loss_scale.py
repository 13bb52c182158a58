import copy
import math
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import autograd_lab as al
from autograd_lab import optimizers
from autograd_lab.precision import (
    DynamicLossScale,
    FixedLossScale,
    LossScale,
    LossScaleGradientTape,
    history,
)


def test_a_scale_is_a_float32_tensor():
    for scale in FixedLossScale(8), DynamicLossScale(8):
        assert isinstance(scale(), al.Tensor)
        assert (scale().item(), scale().dtype) == (8, np.float32)
    assert DynamicLossScale()() == 2**15


def test_the_dynamic_rule_step_by_step(mode):
    scale, seen = DynamicLossScale(4, increment_period=2), []
    for grads in [1.0], [np.nan], [1.0], [None, None], [np.inf], [], [np.inf], [-np.inf]:
        finite = mode.results(lambda grads=grads: scale.update(grads))[0]
        seen.append((finite.item(), scale().item()))
    finites = [True, False, True, True, False, True, False, False]
    assert seen == list(zip(finites, [4, 2, 2, 4, 2, 2, 1, 1], strict=True))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.booleans(), max_size=30), st.integers(1, 4), st.sampled_from([1.5, 2, 4]))
def test_the_dynamic_rule_matches_plain_python(outcomes, period, multiplier):
    scale, value, streak = DynamicLossScale(16, period, multiplier), np.float32(16), 0
    for finite in outcomes:
        scale.update([1.0 if finite else math.inf])
        streak = streak + 1 if finite else 0
        if not finite:
            value = max(value / np.float32(multiplier), np.float32(1))
        elif streak == period:
            value, streak = value * np.float32(multiplier), 0
        assert scale().item() == value


def test_growth_to_infinity_is_refused():
    scale = DynamicLossScale(2.0**127, increment_period=1)
    assert scale.update([1.0])
    assert scale() == 2.0**127


@pytest.mark.parametrize(
    "grads",
    [
        lambda bad: {"a": [np.ones(3)], "b": (None, np.array([1, bad]))},
        lambda bad: [al.IndexedSlices(np.array([bad]), [1], [3])],
        lambda bad: (g for g in [1.0, bad]),
        lambda bad: al.constant([bad], "bfloat16"),
    ],
)
def test_update_looks_into_every_kind_of_nest(grads):
    assert FixedLossScale(2).update(grads(1.0))
    assert not FixedLossScale(2).update(grads(np.nan))


@pytest.mark.parametrize("bad", [0.5, 0, -2, np.inf, np.nan, 1e39, 10**400, "8", None, True, [2]])
@pytest.mark.parametrize("kind", [FixedLossScale, DynamicLossScale])
def test_a_bad_scale_is_refused(kind, bad):
    with pytest.raises(ValueError, match="at least 1"):
        kind(bad)


@pytest.mark.parametrize(
    ("name", "bad"),
    [("increment_period", x) for x in (0, -1, 1.5)] + [("multiplier", x) for x in (1, 0.5, np.inf)],
)
def test_a_bad_rule_is_refused(name, bad):
    with pytest.raises(ValueError, match=name):
        DynamicLossScale(**{name: bad})


def test_a_tape_does_not_watch_the_scale():
    scale = DynamicLossScale()
    with al.GradientTape() as tape:
        scale.update([scale()])
    assert tape.watched_variables() == ()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_goes_its_own_way(clone):
    scale = DynamicLossScale(8)
    scale.update([np.inf])
    other = clone(scale)
    other.update([np.inf])
    assert (scale().item(), other().item()) == (4, 2)
    assert (len(scale.history), len(other.history)) == (1, 2)


class Quartering(LossScale):
    def __init__(self):
        self.value = al.Variable(64.0, trainable=False)

    def __call__(self):
        return self.value.read_value()

    def adjust(self, finite):
        self.value.assign(al.numpy.where(finite, self.value, self.value / 4))


def test_a_users_own_scale_drives_the_retry(mode):
    scale, x = Quartering(), al.Variable(1.0)

    def step():
        with LossScaleGradientTape(scale) as tape:
            y = 3e37 * x
        return tape.gradient(y, x)

    mode.check(step, np.float32(3e37))
    assert [(u.scale, u.next_scale, u.outcome) for u in scale.history] == [
        (64, 16, "retried"),
        (16, 4, "retried"),
        (4, 4, "fine"),
    ]
    assert scale.history.steps == 1


def test_a_users_own_scale_drives_an_optimizer(mode):
    optimizer = optimizers.LossScaleOptimizer(optimizers.SGD(1e-37), Quartering())
    x = al.Variable(1.0)
    for _ in range(3):
        mode.results(lambda: optimizer.minimize(lambda: 3e37 * x, [x]))
    assert optimizer.skipped_steps == 2
    assert x.item() == pytest.approx(1 - 3 * mode.count)


def test_a_subclass_can_build_on_the_dynamic_rule():
    class Hasty(DynamicLossScale):
        def adjust(self, finite):
            super().adjust(finite)
            super().adjust(finite)

    scale = Hasty(32)
    scale.update([np.inf])
    assert scale() == scale.history[0].next_scale == 8


def test_a_scale_in_plain_python_drives_an_eager_retry():
    class Halving(LossScale):
        value = 32.0

        def __call__(self):
            return al.constant(self.value)

        def update(self, grads):
            finite = all(np.isfinite(g.numpy()).all() for g in grads)
            self.value /= 1 if finite else 2
            return finite

    scale, x = Halving(), al.Variable(1.0)
    with LossScaleGradientTape(scale) as tape:
        y = 3e37 * x
    assert (tape.gradient(y, x).item(), scale.value) == (np.float32(3e37), 8)


def test_the_history_names_each_outcome():
    scale = DynamicLossScale(4, increment_period=2)
    for gradient in 1, 1, np.inf:
        scale.update([gradient])
    assert [update[:4] for update in scale.history] == [
        (0, 4, 4, "fine"),
        (1, 4, 8, "grown"),
        (2, 8, 4, "skipped"),
    ]
    assert scale.history.since(2) == [scale.history[-1]] == scale.history[2:]
    assert repr(scale.history) == "History(3 updates, 1 fine, 1 grown, 1 skipped)"


def test_a_compiled_loop_loses_no_update_and_the_history_stays_bounded(monkeypatch):
    monkeypatch.setattr(history, "RECENT_UPDATES", 100)
    scale, steps = DynamicLossScale(2**10, increment_period=5), 2500
    gradients = np.where(np.arange(steps) % 10 == 9, np.inf, 1.0)
    al.jit(lambda xs: al.scan(lambda c, g: (c, scale.update([g])), 0, xs))(gradients)
    assert (len(scale.history), scale.history.total) == (100, steps)
    assert [update.step for update in scale.history] == list(range(steps - 100, steps))
    assert scale.history.counts == {"fine": 2000, "grown": 250, "retried": 0, "skipped": 250}
    spans = scale.history.overview()
    assert [(span.first_step, span.last_step) for span in spans] == [
        (step, step + 3) for step in range(0, steps, 4)
    ]
    assert (min(s.lowest for s in spans), max(s.highest for s in spans)) == (2**10, 2**11)
