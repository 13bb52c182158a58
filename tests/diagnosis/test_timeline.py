"""LossScaleTimeline: its numbers, and that an overflow is replayed as it happened."""

import json
import threading

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import distribute, optimizers, precision, widgets
from autograd_lab.precision.history import Update
from tests.diagnosis import models


def scaled_sgd(scale=1024, period=1000):
    return optimizers.LossScaleOptimizer(
        optimizers.SGD(1e-3), precision.DynamicLossScale(scale, period)
    )


class Line:
    """The gradient is x times the noise, so it overflows float16 when x * scale passes 65504."""

    def __init__(self):
        self.w = al.Variable(1.0, name="w")

    def __call__(self, x):
        noise = al.random.uniform(()) / 100 + 1
        product = self.w.astype("float16") * (x * noise).astype("float16")
        return product.astype("float32").sum()


def trained(inputs, optimizer):
    loss, timeline, losses = Line(), widgets.LossScaleTimeline(optimizer), []
    batch = np.zeros(1, "float32")
    for batch[0] in inputs:  # One buffer, filled again and again.
        timeline.record(loss, batch)
        losses.append(optimizer.minimize(lambda: loss(batch), [loss.w]).item())
    return timeline, losses, loss


def test_growth_and_skips_are_counted_where_they_happened():
    timeline, losses, _ = trained([1, 100, 1, 1, 1, 1], scaled_sgd(period=3))
    assert [span.lowest for span in timeline.spans] == [1024, 1024, 512, 512, 512, 1024]
    assert [span.skipped for span in timeline.spans] == [0, 1, 0, 0, 0, 0]
    assert [span.grown for span in timeline.spans] == [0, 0, 0, 0, 1, 0]
    assert [span.loss for span in timeline.spans] == losses
    assert repr(timeline) == "LossScaleTimeline(6 steps, 1 grown, 1 skipped, scale now 2**10)"


def test_a_skipped_step_is_replayed_from_its_own_batch_weights_and_random_numbers():
    optimizer = scaled_sgd()
    timeline, losses, loss = trained([1, 20, 100, 30, 1, 500], optimizer)
    assert timeline.overflows == [2, 5]
    state = loss.w.item(), optimizer.loss_scale.history.total, al.random._default._state.tolist()
    for step in timeline.overflows:
        trace = timeline.trace(step)
        assert trace.nodes[-1].value == losses[step]
        assert np.isinf(trace["w"].grad)
        assert trace["product"].source.startswith("self.w.astype")
    assert state == (
        loss.w.item(),
        optimizer.loss_scale.history.total,
        al.random._default._state.tolist(),
    )


def test_a_replay_never_shows_another_thread_the_old_weights():
    optimizer, w, seen = scaled_sgd(), al.Variable(1.0), []
    timeline = widgets.LossScaleTimeline(optimizer)

    def loss():
        onlooker = threading.Thread(target=lambda: seen.append(w.item()))
        onlooker.start()
        onlooker.join()
        return w * np.inf

    timeline.record(loss)
    optimizer.minimize(loss, [w])
    w.assign(7.0)
    assert timeline.trace(0)["w"].value == 1
    assert seen[-1] == 7


def test_a_retry_of_the_scaled_tape_opens_at_the_first_scale_that_it_tried():
    scale, loss = precision.DynamicLossScale(1024), Line()
    timeline, x = widgets.LossScaleTimeline(scale), np.float32([200])
    timeline.record(loss, x)
    with precision.LossScaleGradientTape(scale) as tape:
        value = loss(x)
    loss.w.assign_sub(1e-3 * tape.gradient(value, loss.w))
    ((span),) = timeline.spans
    assert (span.retried, span.highest, span.lowest) == (2, 1024, 256)
    assert np.isinf(timeline.trace(0)["w"].grad)


def test_only_the_last_sixteen_overflows_are_kept():
    timeline, _, _ = trained([1e4] * 20, optimizers.LossScaleOptimizer(optimizers.SGD(), 1024))
    assert timeline.overflows == list(range(4, 20))
    with pytest.raises(ValueError, match=r"Step 3 is not.*\[4, 5,"):
        timeline.show_tape(3)


def test_a_replay_that_does_not_overflow_or_that_raises_says_so():
    optimizer, w, factors = scaled_sgd(), al.Variable(1.0), [np.inf]
    timeline = widgets.LossScaleTimeline(optimizer)
    timeline.record(lambda: w * factors[0])
    optimizer.minimize(lambda: w * factors[0], [w])

    def note():
        timeline.show_tape(None)
        timeline.show_tape(0)
        return json.loads(timeline._tapes)["0"]["note"]

    assert note() == ""
    factors[0] = 1.0
    assert "does not overflow" in note()
    factors.clear()
    assert "IndexError" in note()


def test_replicas_get_lanes_and_the_tape_overflows_on_the_right_one():
    strategy = distribute.MirroredStrategy(3)
    with strategy.scope():
        loss, optimizer = Line(), scaled_sgd()
    timeline = widgets.LossScaleTimeline(optimizer)
    for batch in [1, 1, 1], [1, 1, 100], [300, 300, 1]:
        shards = strategy.split(np.float32(batch))
        timeline.record(loss, shards)
        strategy.run(lambda x: optimizer.minimize(lambda: loss(x), [loss.w]), (shards,))
    assert [span.replicas for span in timeline.spans] == [(), (2,), (0, 1)]
    nodes = timeline.trace(1).nodes
    assert {x.replica for x in nodes} == {0, 1, 2}
    assert {x.replica for x in nodes if x.grad is not None and np.isinf(x.grad).any()} == {2}
    assert "replica 2" in timeline.to_svg()


def million_steps():
    scale = precision.DynamicLossScale()
    for step in range(1_000_000):
        outcome = "skipped" if step % 2001 == 2000 else "grown" if step % 2001 == 1999 else "fine"
        now = 2.0 ** (15 + (outcome == "skipped"))
        scale.history._add(Update(step, now, 2.0**15, outcome, (), 1 / (1 + step / 1e4)))
    return scale


@pytest.mark.slow
def test_a_million_steps_stay_small():
    timeline = widgets.LossScaleTimeline(million_steps())
    assert timeline.counts["skipped"] == sum(span.skipped for span in timeline.spans) == 499
    assert len(timeline._data) < 100_000
    assert len(timeline.to_svg()) < 300_000
    timeline.window = "last"
    assert [span.first_step for span in timeline.spans] == list(range(999_940, 1_000_000))


def test_it_takes_a_model_and_refuses_one_without_a_scale():
    assert repr(widgets.LossScaleTimeline(models.classifier(loss_scale=8))).endswith("(empty)")
    for source in models.classifier("float32"), optimizers.SGD(), 1024, None:
        with pytest.raises(TypeError, match="needs a LossScale"):
            widgets.LossScaleTimeline(source)
