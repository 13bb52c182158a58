"""TrainingMonitor under `fit`, and in a loop of one's own."""

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import distribute, nn, optimizers, precision, widgets
from autograd_lab.analysis.training import runs
from autograd_lab.widgets import training_monitor
from tests.diagnosis import models, programs
from tests.diagnosis.programs import X, Y


def fitted(model, monitor, rows=320, **options):
    callbacks = [] if monitor is None else [monitor]
    return model.fit(X[:rows], Y[:rows], callbacks=callbacks, verbose=0, **options)


def overflowing(**options):
    return models.classifier(loss_scale=precision.DynamicLossScale(2**22), dropout=True, **options)


def test_watching_and_looking_do_not_change_the_training():
    weights = []
    for monitor in widgets.TrainingMonitor(), None:
        model = overflowing()
        for _ in range(2):
            fitted(model, monitor)
            assert monitor is None or "TrainingMonitor" in monitor.to_html()
        weights.append([w.tobytes() for w in model.get_weights()])
    assert weights[0] == weights[1]


@pytest.mark.parametrize(("room", "stride"), [(2**27, 2), (0, 32)], ids=["small", "large"])
@pytest.mark.parametrize("run_eagerly", [False, True])
def test_replayed_steps_agree_with_the_summaries_of_the_real_ones(
    run_eagerly, room, stride, monkeypatch
):
    monkeypatch.setattr(training_monitor, "MOST_BYTES", room)
    monitor, model = widgets.TrainingMonitor(), overflowing(run_eagerly=run_eagerly)
    history = fitted(model, monitor, epochs=4)
    model.compile("sgd", "mse")  # What was recorded must not depend on what happens later.
    model.layers[0].trainable = False
    run, snapshots = monitor.flow.runs["mixed_float16"], monitor.flow.snapshots
    assert run["layers"] == ["hidden", "logits"]
    np.testing.assert_allclose(run["loss"].reshape(4, 10).mean(1), history["loss"], rtol=1e-5)
    assert [x["step"] for x in snapshots] == [*range(0, 40, stride), 39]
    for snapshot in snapshots:
        sizes = np.nan_to_num([x["size"] for x in snapshot["layers"]], nan=np.inf, posinf=np.inf)
        np.testing.assert_allclose(sizes, run["sizes"][snapshot["step"]], rtol=2e-3)
        assert snapshot["loss"] == pytest.approx(run["loss"][snapshot["step"]], rel=1e-3)


@pytest.mark.parametrize("replicas", [1, 3])
def test_every_skipped_step_opens_and_overflows_again_where_it_did(replicas):
    strategy = distribute.MirroredStrategy(replicas) if replicas > 1 else distribute.get_strategy()
    with strategy.scope():
        model = overflowing()
    monitor = widgets.TrainingMonitor()
    fitted(model, monitor)
    skips = [u for u in model.optimizer.loss_scale.history if u.outcome == "skipped"]
    assert monitor.timeline.overflows == [u.step for u in skips] != []
    for update in skips:
        nodes = monitor.timeline.trace(update.step).nodes
        bad = {
            x.replica or 0 for x in nodes if x.grad is not None and not np.isfinite(x.grad).all()
        }
        assert bad == set(update.replicas)


def test_a_second_fit_continues_the_run_and_another_model_starts_one():
    monitor, model = widgets.TrainingMonitor(), models.classifier("float32")
    fitted(model, monitor)
    fitted(model, monitor, validation_split=0.5)
    assert repr(monitor) == "TrainingMonitor('float32': 15 steps)"
    fitted(models.classifier("float32"), monitor)
    monitor.name = "mine"
    fitted(model, monitor)
    lengths = {name: len(run["steps"]) for name, run in monitor.flow.runs.items()}
    assert lengths == {"float32": 15, "float32 (2)": 10, "mine": 10}
    assert "float32 (2)" in monitor.to_svg()


class Backwards(nn.Model):
    """Calls its layers in the opposite order to that of their making. The first called is dead."""

    def __init__(self, names):
        super().__init__()
        self.last = nn.Dense(10, name=names[0])
        self.first = nn.Dense(8, name=names[1])

    def call(self, x):
        return self.last(1 + 0 * self.first(x))


@pytest.mark.parametrize("names", [("last", "first"), ("same", "same")])
def test_each_layer_has_its_own_row_and_its_own_bar(names):
    model, monitor = Backwards(names), widgets.TrainingMonitor()
    model.compile("sgd", models.CROSS_ENTROPY)
    fitted(model, monitor)
    run, chart = monitor.flow.runs["float32"], monitor.flow._charts()[-1]
    bars = chart["panels"][1]
    assert bars["rows"] == run["layers"][::-1]  # As they were called, not as they were made.
    assert len(set(bars["rows"])) == 2
    assert run["sizes"][-1, 1] == 0
    ((_, end, top, bottom),) = bars["marks"][0]["boxes"]
    assert top < 1 < bottom
    assert 10**end == pytest.approx(run["sizes"][-1, 0], rel=0.01)
    assert chart["verdict"] == (
        "orange",
        f"No gradient reaches {bars['rows'][0]}, whatever the dtype.",
    )


@pytest.mark.parametrize("before", ["another model", "an unwatched fit"])
def test_the_charts_and_the_progress_agree_on_steps_and_skips(before, capsys):
    scale, monitor = precision.DynamicLossScale(2**22, 2), widgets.TrainingMonitor()
    model = models.classifier(loss_scale=scale)
    fitted(model, None)
    if before == "another model":
        model = models.classifier(loss_scale=scale)
    model.fit(X[:640], Y[:640], callbacks=[monitor], verbose=2)
    fitted(model, None)
    run = monitor.flow.runs["mixed_float16"]
    skips = list(run["steps"][np.isinf(run["sizes"]).any(axis=1)])
    assert [span.first_step for span in monitor.timeline.spans] == list(run["steps"])
    assert [span.first_step for span in monitor.timeline.spans if span.skipped] == skips != []
    assert monitor.timeline.overflows == skips
    assert f", {len(skips)} skipped" in capsys.readouterr().out


def test_an_uncompiled_model_is_told_to_compile():
    model = nn.Sequential([nn.Input((64,)), nn.Dense(10)])
    timeline = widgets.LossScaleTimeline(precision.DynamicLossScale())
    for show in (
        lambda: widgets.GradientFlow(model, X, Y),
        lambda: widgets.GradientFlow(model),
        lambda: widgets.LossScaleTimeline(model),
        lambda: timeline.record(model, X, Y),
        lambda: widgets.TrainingMonitor().record(model, X, Y),
    ):
        with pytest.raises(TypeError, match=r"Call model\.compile"):
            show()


def test_a_new_monitor_reuses_the_compiled_step():
    traces = []

    def layers():
        return [nn.Lambda(lambda x: traces.append(1) or x), nn.Dense(10)]

    model = models.compiled(layers, "float32", optimizers.SGD())
    fitted(model, widgets.TrainingMonitor())
    count = len(traces)
    fitted(model, widgets.TrainingMonitor())
    assert len(traces) == count


def test_the_summary_has_no_op_without_a_native_form():
    pytest.importorskip("llvmlite")
    gradients = [al.constant(np.ones((3, 2)), dtype) for dtype in ("float32", "float16")]
    assert al.jit(runs.sums_of_squares, backend="native").inspect(gradients).fallbacks == ()


def test_sparse_and_missing_gradients_are_summarized():
    table, unused = al.Variable(np.ones((4, 2), "f")), al.Variable(1.0)
    with al.GradientTape() as tape:
        total = al.gather(table, [1, 1, 3]).sum()
    assert runs.sums_of_squares(tape.gradient(total, [table, unused])).tolist() == [10, 0]


def test_an_interrupted_fit_can_be_looked_at():
    class Interrupt(nn.callbacks.Callback):
        def on_train_batch_end(self, batch, logs):
            if batch == 4:
                raise KeyboardInterrupt

    monitor = widgets.TrainingMonitor()
    with pytest.raises(KeyboardInterrupt):
        models.classifier("float32").fit(X, Y, callbacks=[monitor, Interrupt()], verbose=0)
    assert monitor.flow.snapshots[-1]["step"] == 4


def test_a_train_step_of_ones_own_still_gives_the_loss():
    class Own(nn.Sequential):
        def train_step(self, data):
            return {"loss": data[0].sum()}

    model, monitor = Own([nn.Input((64,)), nn.Dense(1)]), widgets.TrainingMonitor()
    model.compile("sgd")
    fitted(model, monitor, rows=64, shuffle=False)
    assert list(monitor.flow.runs["float32"]["loss"]) == [X[:32].sum(), X[32:64].sum()]
    assert "Loss by step" in monitor.to_svg()


def test_a_loop_of_ones_own_fills_both_parts():
    monitor, (loss, weights) = widgets.TrainingMonitor(), programs.classifier()
    optimizer = optimizers.LossScaleOptimizer(optimizers.Adam(), precision.DynamicLossScale(2**22))
    losses = []
    for _ in range(8):
        monitor.record(loss, X[:32], Y[:32], optimizer=optimizer, run="by hand")
        losses.append(optimizer.minimize(lambda: loss(X[:32], Y[:32]), weights).item())
    assert list(monitor.flow.runs["by hand"]["loss"]) == losses
    assert monitor.timeline.overflows == list(range(optimizer.skipped_steps.item())) != []


def test_a_million_summaries_stay_small_and_keep_their_means():
    summaries = runs.Summaries([al.Variable(np.zeros(4), name="layer/w")])
    squares, spoilt = al.constant([16.0], "float64"), al.constant([np.inf], "float64")
    for step in range(1_000_000):
        summaries.add(step, spoilt if step % 1000 == 0 else squares)
    curves = summaries.curves({})
    assert list(curves["steps"]) == list(range(0, 1_000_000, 4096))
    np.testing.assert_allclose(curves["loss"][:-1], curves["steps"][:-1] + 2047.5)
    assert (curves["sizes"] == 2).all()


def test_every_view_lists_the_layers_in_the_order_of_their_calls():
    model, monitor = Backwards(("last", "first")), widgets.TrainingMonitor()
    model.compile("sgd", models.CROSS_ENTROPY)
    fitted(model, monitor)
    for monitor.flow.view in "updates", "exponents", "sizes":
        panel = monitor.flow._charts()[-1]["panels"][0]
        assert panel["rows"] == ["first", "last"]
    dead, alive = panel["marks"][0]["shades"]
    assert min(dead) == max(dead) > max(alive)  # The shade of 0 comes after the ramp.


def test_the_loss_chart_says_when_it_does_not_show_every_step():
    monitor, w = widgets.TrainingMonitor(), al.Variable(1.0)
    for _ in range(70):
        monitor.record(lambda: w * w)
    assert monitor.flow.runs["run"]["steps"].tolist() == list(range(0, 70, 4))
    assert "Loss by step (1 step in 4)" in monitor.to_svg()

    monitor = widgets.TrainingMonitor()
    fitted(models.classifier("float32"), monitor, batch_size=1)
    assert "Loss by step (means of 2 steps)" in monitor.to_svg()


@pytest.mark.filterwarnings("ignore:This model trains in float16")
def test_a_timeline_of_a_model_without_a_scale_says_how_to_give_it_one():
    with pytest.raises(TypeError, match=r"trains without one. Compile it with optimizers.LossS"):
        widgets.LossScaleTimeline(models.classifier("mixed_float16", loss_scale=None))
