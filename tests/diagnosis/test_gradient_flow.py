"""GradientFlow's numbers, against closed forms and real tapes."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import nn, optimizers, precision, widgets
from tests.diagnosis import models
from tests.diagnosis.programs import HOSTILE, X, Y, autoencoder

POWERS = np.float32([2.0**-30, 2.0**-26, 2.0**-20, 2.0**-3, 0])


def known_gradients(name="w"):
    """A loss whose gradient is POWERS, sent through float16."""
    w = al.Variable(np.ones(5, "float32"), name=name)
    return lambda: (w.astype("float16").astype("float32") * POWERS).sum()


def test_the_histograms_hold_the_exponents_of_the_step_and_of_its_twin():
    (layer,) = widgets.GradientFlow(known_gradients()).snapshots[0]["layers"]
    assert layer["weights"] == {
        "count": 4,
        "flushed": 2,
        "overflowed": 0,
        "actual": {-20: 1, -3: 1},
        "twin": {-30: 1, -26: 1, -20: 1, -3: 1},
    }


@pytest.mark.parametrize("exponent", [0, 3, 8, 18, 19, 30])
def test_the_slider_predicts_what_a_real_step_at_that_scale_measures(exponent):
    predicted = widgets.GradientFlow(known_gradients(), part="weights", scale=2**exponent)
    measured = widgets.GradientFlow(known_gradients(), part="weights", loss_scale=2**exponent)
    with np.errstate(over="ignore"):
        rounded = (POWERS[:4] * 2.0**exponent).astype("float16")
    counts = {"count": 4, "flushed": (rounded == 0).sum(), "overflowed": np.isinf(rounded).sum()}
    assert predicted.counts() == measured.counts() == counts


def test_another_format_moves_the_walls():
    flow = widgets.GradientFlow(known_gradients(), part="weights")
    flushed = []
    for flow.format in "bfloat16", precision.Format(4, 3), None:
        flushed.append(flow.counts()["flushed"])
    assert flushed == [0, 3, 2]


def test_sizes_are_the_root_mean_square_of_a_real_tapes_unscaled_gradients():
    loss, weights = autoencoder()
    flow = widgets.GradientFlow(loss, X[:64], loss_scale=1024)
    with precision.LossScaleGradientTape(precision.FixedLossScale(1024)) as tape:
        value = loss(X[:64])
    gradients = [g.numpy().astype(float).ravel() for g in tape.gradient(value, weights)]
    sizes = [np.sqrt(np.mean(np.concatenate(gradients[i : i + 2]) ** 2)) for i in range(0, 12, 2)]
    run = flow.runs["run"]
    assert run["layers"] == [f"layer{i}" for i in range(6)]
    np.testing.assert_allclose(run["sizes"], [sizes], rtol=1e-6)
    assert run["loss"] == [value.item()]


def test_unnamed_weights_are_grouped_by_the_op_that_uses_them():
    w1, b1, w2, b2 = (al.Variable(np.ones(shape, "f")) for shape in [(2, 3), 3, (3, 1), 1])
    flow = widgets.GradientFlow(lambda x: (np.tanh(x @ w1 + b1) @ w2 + b2).sum(), X[:4, 2:4])
    layers = flow.snapshots[0]["layers"]
    assert [(x["name"], len(x["variables"])) for x in layers] == [("layer 1", 2), ("layer 2", 2)]


@pytest.mark.parametrize("optimizer", [None, optimizers.SGD()])
def test_layers_that_would_share_a_name_each_keep_their_row(optimizer):
    names = "dense/kernel", "dense", "dense (2)"
    a, b, c = (al.Variable([1.0, 2.0], name=name) for name in names)
    flow = widgets.GradientFlow(
        lambda: anp.sin(a * 0).sum() + (b * 3).sum() * 1 + (c * 5).sum() * 1, optimizer=optimizer
    )
    rows = [(x["name"], x["size"]) for x in flow.snapshots[0]["layers"]]
    assert rows == [("dense", 0), ("dense (3)", 3), ("dense (2)", 5)]


@pytest.mark.parametrize("names", [(None, None), ("w", "b")])
def test_fit_has_the_same_rows_by_step_as_at_one_step_whatever_its_weights_are_called(names):
    class Own(nn.Layer):
        def build(self, shape):
            self.w = al.Variable(np.eye(2, dtype="f"), name=names[0])
            self.b = al.Variable(np.zeros(2, "f"), name=names[1])

        def call(self, x):
            return anp.tanh(x @ self.w + self.b)

    model, monitor = nn.Sequential([Own(), Own(), nn.Dense(2)]), widgets.TrainingMonitor()
    model.compile("sgd", "mse")
    model.fit(X[:8, :2], X[:8, 2:4], batch_size=4, callbacks=[monitor], verbose=0)
    (curves,) = monitor.flow.runs.values()
    assert len(curves["layers"]) == 3
    for sizes, snapshot in zip(curves["sizes"], monitor.flow.snapshots, strict=True):
        measured = {x["name"]: x["size"] for x in snapshot["layers"]}
        assert dict(zip(curves["layers"], sizes, strict=True)) == pytest.approx(measured, 1e-5)


def test_the_updates_that_are_called_lost_are_those_that_a_real_step_loses():
    w = al.Variable(np.linspace(0.01, 2, 200), "bfloat16", name="w")
    optimizer, before = optimizers.SGD(1e-3), w.numpy()
    flow = widgets.GradientFlow(w.sum, optimizer=optimizer)
    optimizer.minimize(w.sum, [w])
    updates = flow.snapshots[0]["layers"][0]["updates"]
    assert 0 < updates["lost"] == (w.numpy() == before).sum() < updates["count"] == 200
    assert updates["lost"] == pytest.approx(
        sum(n for k, n in updates["ratio"].items() if k < -1), 0.05
    )


def test_a_long_loop_is_thinned_evenly_and_pays_only_for_what_it_keeps():
    flow, calls = widgets.GradientFlow(), []
    for step in range(20_000):
        flow.record(lambda x: calls.append(1) or x * x, float(step))
    steps = flow.runs["run"]["steps"]
    assert list(steps) == list(range(0, 20_000, 1024))
    np.testing.assert_allclose(flow.runs["run"]["sizes"][:, 0], 2 * steps)
    assert len(calls) < 200


def test_recording_does_not_change_the_training():
    def train(flow):
        al.random.seed(0)
        (loss, weights), optimizer = autoencoder(), optimizers.Adam()
        for _ in range(3):
            noisy = lambda: loss(X[:16] + al.random.normal((16, 64)))  # noqa: E731
            if flow is not None:
                flow.record(noisy, optimizer=optimizer)
            optimizer.minimize(noisy, weights)
        return [w.numpy().tobytes() for w in weights]

    assert train(widgets.GradientFlow()) == train(None)


def test_run_and_step_choose_what_is_counted():
    flow = widgets.GradientFlow(part="weights")
    for run, scale in ("unscaled", 1), ("scaled", 2**10):
        flow.record(known_gradients(), loss_scale=scale, run=run, step=0)
    flow.record(known_gradients(), loss_scale=2**20, step=50)
    assert flow.counts() == {"count": 4, "flushed": 0, "overflowed": 1}
    flow.step = 10
    assert flow.counts() == {"count": 4, "flushed": 0, "overflowed": 0}
    flow.run = "unscaled"
    assert repr(flow) == (
        "GradientFlow('unscaled', 1 layer, loss 0.13, float16 at scale 1, about 50% flushed)"
    )


@pytest.mark.parametrize("view", ["sizes", "exponents", "updates"])
def test_names_stay_text_in_stills_and_pages(view):
    flow = widgets.GradientFlow(view=view)
    for name in HOSTILE:
        for _ in range(2):
            flow.record(known_gradients(name), optimizer=optimizers.SGD(), run=name)
    flow.run = HOSTILE[3]
    texts = [x.text for x in ElementTree.fromstring(flow.to_svg()).iter() if x.tag.endswith("text")]
    assert {" ".join(name.split()) for name in HOSTILE} <= set(texts)
    assert texts.count(HOSTILE[3]) == 2  # The run and its layer.
    assert "<img" not in flow.to_html()


@pytest.mark.parametrize("view", ["sizes", "exponents", "updates"])
@pytest.mark.parametrize("factor", [0, np.nan, np.inf, None])
def test_stills_cope_with_steps_that_have_no_usable_gradient(view, factor, tmp_path):
    w, flow = al.Variable(1.0, "float16"), widgets.GradientFlow(view=view)
    for _ in range(2):
        f = (lambda: al.constant(1.0)) if factor is None else (lambda: w * factor)
        flow.record(f, optimizer=optimizers.SGD())
    flow.save(tmp_path / "flow.png")
    assert (tmp_path / "flow.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads(flow._plain_state()["_data"])["runs"][0]["steps"] == [0, 1]


def test_a_dead_layer_is_a_warning_in_the_updates_view():
    alive, dead = (al.Variable(1.0, name=f"{name}/w") for name in ("alive", "dead"))
    flow = widgets.GradientFlow(
        lambda: alive + 0 * dead, optimizer=optimizers.SGD(), view="updates"
    )
    (chart,) = flow._charts()
    assert chart["verdict"][0] == "orange"
    assert chart["verdict"][1].startswith("Nothing is learnt in dead:")
    notes = dict(zip(chart["panels"][0]["rows"], chart["panels"][0]["notes"], strict=True))
    assert notes == {"alive": ("0% lost", False), "dead": ("no update", True)}


def test_bad_input_names_the_cause():
    flow = widgets.GradientFlow()
    with pytest.raises(RuntimeError, match="record"):
        flow.counts()
    with pytest.raises(TypeError, match="lambda"):
        flow.record(al.constant(1.0))
    with pytest.raises(RuntimeError, match="inside jit"):
        al.jit(lambda x: flow.record(lambda: x))(1.0)
    with pytest.raises(TypeError, match="no argument 'veiw'"):
        widgets.GradientFlow(veiw="sizes")
    assert repr(flow) == "GradientFlow(empty)"
    flow.record(known_gradients())
    with pytest.raises(ValueError, match="no run 'other', only 'run'"):
        flow.run = "other"
    with pytest.raises(ValueError, match="1 or more"):
        flow.scale = 0


@pytest.mark.parametrize(
    "pattern", ["{}" + "x" * 60, "x" * 20 + "{}" + "y" * 20, "x" * 50 + "{}" + "y" * 50]
)
def test_many_layers_with_long_names_can_all_be_told_apart(pattern):
    names = [pattern.format(i) for i in range(12)]
    weights = [al.Variable(1.0, name=f"{name}/w") for name in names]

    def loss():
        return 0 * sum(w * w for w in weights)

    (axes,) = widgets.GradientFlow(loss).figure().axes
    labels = {x.get_text() for x in axes.texts if x.get_horizontalalignment() == "right"}
    assert len(labels) == len(names)
    assert max(map(len, labels)) < 40
    notes = " ".join(al.diagnose(loss).notes)
    assert "and 9 more" in notes
    assert all(name in notes for name in names)


def test_nested_layers_have_the_paths_that_diagnose_gives_them():
    model, batch = models.nested(2, loss_scale=256), (X[:8], Y[:8])
    paths = ["block_0.up", "block_0.down", "block_1.up", "block_1.down", "head"]
    assert [x.layer for x in al.diagnose(model, *batch).ranges if x.layer in paths][:5] == paths
    flow = widgets.GradientFlow(model, *batch)
    assert [layer["name"] for layer in flow.snapshots[0]["layers"]] == paths
    assert flow.runs["run"]["layers"] == paths

    monitor = widgets.TrainingMonitor()
    model.fit(*batch, callbacks=[monitor], verbose=0)
    (curves,) = monitor.flow.runs.values()
    assert curves["layers"] == paths
    sizes = [layer["size"] for layer in flow.snapshots[0]["layers"]]
    np.testing.assert_allclose(curves["sizes"][0], sizes, rtol=0.01)


def test_a_weight_that_another_layer_reads_first_stays_with_its_own():
    class Tied(nn.Model):
        def __init__(self):
            super().__init__()
            self.block = nn.Sequential([nn.Input((64,)), nn.Dense(64, name="inner")], name="block")

        def call(self, x):
            return self.block(x @ self.block.layers[0].kernel)

    model = Tied()
    flow = widgets.GradientFlow(lambda: model(X[:4]).sum())
    assert flow.runs["run"]["layers"] == ["block.inner"]


def test_folding_hides_no_layer_that_loses_its_gradient():
    weights = {
        name: al.Variable(np.ones(size, "float32"), name=f"{name}/w")
        for name, size in [("a.big", 99), ("a.tiny", 1), ("b", 1)]
    }
    slopes = {"a.big": 0.5, "a.tiny": 2.0**-30, "b": 0.25}

    def loss():
        narrow = {name: w.astype("float16").astype("float32") for name, w in weights.items()}
        return sum((w * slopes[name]).sum() for name, w in narrow.items())

    flow = widgets.GradientFlow(loss, depth=1, part="weights")
    (chart,) = flow._charts()
    assert chart["panels"][0]["rows"] == ["a.*", "b"]
    assert chart["panels"][0]["notes"] == [("0.5", True), ("0.25", False)]
    assert "reaches a.tiny" in chart["verdict"][1]
    flow.view = "exponents"
    (chart,) = flow._charts()
    assert chart["panels"][0]["notes"] == [("1% flushed", True), ("all fit", False)]
    assert "a.tiny loses 100%" in chart["verdict"][1]
    assert flow.runs["run"]["layers"] == list(weights)


def verdict(flow, view):
    flow.view = view
    return flow._charts()[-1]["verdict"]


@pytest.mark.parametrize("view", ["sizes", "updates"])
@pytest.mark.parametrize(("rounding", "hue"), [("nearest", "orange"), ("stochastic", "green")])
def test_one_small_layer_that_cannot_move_is_not_green(view, rounding, hue):
    large = al.Variable(np.zeros(100), "float16", name="large/kernel")
    gain = al.Variable(np.ones(2), "float16", name="norm/gain")
    assert np.float16(1) - np.float16(1e-4) == 1
    sgd = optimizers.SGD(1e-4, rounding=rounding)
    flow = widgets.GradientFlow(lambda: large.sum() + gain.sum(), optimizer=sgd)
    found, text = verdict(flow, view)
    assert (found, "norm" in text) == (hue, hue == "orange")


def test_a_loss_that_is_not_finite_is_not_blamed_on_the_gradients_or_called_green():
    w = al.Variable(300.0, "float16")
    hue, text = verdict(widgets.GradientFlow(lambda: w * w), "sizes")  # Its gradient is 600.
    assert (hue, text.partition(",")[0]) == ("overflow", "The loss itself is inf")


@pytest.mark.parametrize(
    ("rest", "reason"),
    [
        (lambda h: (h * h / (h * h).sum()).sum(), "The loss itself is NaN"),
        (lambda h: al.numpy.sqrt(h - 2).sum(), "even in float32"),
    ],
)
def test_no_scale_is_called_green_where_a_real_step_fails_at_every_scale(rest, reason):
    w = al.Variable([300.0, 2.0], name="w")

    def loss():
        return rest(w.astype("float16")).astype("float32")

    flow = widgets.GradientFlow(loss, loss_scale=1024)
    for flow.scale in 1, 4, 256:
        assert widgets.GradientFlow(loss, loss_scale=flow.scale).counts()["overflowed"]
        hue, text = verdict(flow, "exponents")
        assert hue == "overflow"
        assert reason in text
    assert "no scale is green" in flow._charts()[-1]["caption"]
