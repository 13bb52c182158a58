"""`diagnose` on whole models: the course's failing experiments, and healthy ones of every kind."""

import itertools
import sys

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import data, nn, optimizers, precision
from tests.diagnosis import models
from tests.diagnosis.programs import X, Y


def kinds(report):
    return [(finding.kind, finding.phase) for finding in report.findings]


def test_the_unscaled_autoencoder_underflows_and_the_scaled_one_does_not():
    report = al.diagnose(models.autoencoder(), X, X)
    assert kinds(report) == [("underflow", "backward")]
    finding = report.findings[0]
    assert finding.layer.startswith("hidden_")
    assert 'nn.Dense(32, activation="sigmoid"' in finding.source
    assert report.safe_scales[0] < 2**15 < report.safe_scales[1]
    assert not al.diagnose(models.autoencoder(loss_scale="dynamic"), X, X).findings


@pytest.mark.filterwarnings("ignore:.*no loss scale")
def test_the_updates_that_die_away_in_a_stalled_run_are_no_second_finding():
    model = models.autoencoder()
    model.fit(X, X, batch_size=len(X), epochs=130, verbose=0)
    assert kinds(al.diagnose(model, X, X)) == [("underflow", "backward")]


def test_the_deep_sigmoid_classifier_underflows_and_scales_from_2_12_to_2_20_are_safe():
    report = al.diagnose(models.deep_classifier(), X, Y)
    assert kinds(report) == [("underflow", "backward")]
    assert report.safe_scales[0] <= 2**12
    assert report.safe_scales[1] >= 2**20


def test_a_fixed_scale_of_2_24_overflows_and_the_highest_safe_one_skips_nothing():
    report = al.diagnose(models.classifier(loss_scale=2**24), X[:32], Y[:32])
    assert kinds(report) == [("overflow", "backward")]
    assert report.findings[0].layer == "logits"
    for factor, skipped in (1, 0), (2, 1):
        model = models.classifier(loss_scale=factor * report.safe_scales[1], run_eagerly=True)
        model.train_on_batch(X[:32], Y[:32])
        assert model.optimizer.skipped_steps == skipped


def test_bfloat16_weights_lose_their_updates_and_master_weights_do_not():
    report = al.diagnose(models.classifier("bfloat16", rate=1e-4), X[:32], Y[:32])
    assert kinds(report) == [("lost_update", "update")]
    assert "nn.Dense(" in report.findings[0].source
    assert not al.diagnose(models.classifier("mixed_bfloat16", rate=1e-4), X[:32], Y[:32]).findings


def test_in_a_function_of_ones_own_the_line_is_the_one_that_calls_the_model():
    model = models.autoencoder()

    def loss(x):
        output = model(x)
        return nn.losses.MeanSquaredError()(x, output)

    (finding,) = al.diagnose(loss, X).findings
    assert (finding.kind, finding.source) == ("underflow", "output = model(x)")


POLICIES = ["float32", "mixed_float16", "mixed_bfloat16", "mixed_float8"]
ARCHITECTURES = {
    "dropout": lambda: [nn.Dense(64, activation="relu"), nn.Dropout(0.3)],
    "batch norm": lambda: [nn.Dense(32), nn.BatchNormalization(), nn.Activation("relu")],
    "layer norm": lambda: [nn.Dense(32, activation="gelu"), nn.LayerNormalization()],
    "convolution": lambda: [
        nn.Reshape((8, 8, 1)),
        nn.Conv2D(4, 3, activation="relu"),
        nn.MaxPooling2D(),
        nn.Flatten(),
    ],
    "gru": lambda: [nn.Reshape((8, 8)), nn.GRU(16)],
    "lstm": lambda: [nn.Reshape((8, 8)), nn.LSTM(16)],
    "attention": lambda: [nn.Reshape((8, 8)), CausalAttention(), nn.Flatten()],
}


class CausalAttention(nn.Layer):
    def __init__(self, **options):
        super().__init__(**options)
        self.attention = nn.MultiHeadAttention(2, 4)

    def call(self, x):
        return x + self.attention(x, x, use_causal_mask=True)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_healthy_model_gets_no_finding(name, policy):
    def layers():
        return [*ARCHITECTURES[name](), nn.Dense(10)]

    model = models.compiled(layers, policy, optimizers.Adam(), loss_scale="auto")
    before = model.get_weights()
    report = al.diagnose(model, X[:32], Y[:32])
    assert not report.findings, report
    assert report.safe_scales
    assert all(map(np.array_equal, before, model.get_weights()))


@pytest.mark.parametrize("policy", POLICIES)
def test_a_model_stays_healthy_as_it_learns(policy):
    model = models.classifier(policy, loss_scale="auto", rate=3e-3)
    for start in range(0, 160, 32):
        model.fit(X, Y, epochs=3, verbose=0)
        report = al.diagnose(model, X[start : start + 32], Y[start : start + 32])
        assert not report.findings, report


def test_a_layer_that_the_model_never_calls_is_disconnected():
    class Forgetful(nn.Model):
        def __init__(self):
            super().__init__()
            self.used, self.spare = nn.Dense(10), nn.Dense(10, name="spare")
            self.spare(X[:1])

        def call(self, x):
            return self.used(x)

    model = Forgetful()
    model(X[:1])
    model.compile("sgd", models.CROSS_ENTROPY)
    (finding,) = al.diagnose(model, X[:8], Y[:8]).findings
    assert finding.message.startswith("spare/kernel and spare/bias get no gradient")


def test_a_model_that_is_not_built_yet_takes_a_dataset():
    with precision.policy_scope("mixed_float16"):
        model = nn.Sequential([nn.Dense(10, name="only")])
    model.compile("adam", models.CROSS_ENTROPY)
    report = al.diagnose(model, data.Dataset.from_tensor_slices((X, Y)).batch(16))
    assert (report.findings, list(report.errors)) == ([], ["only/kernel", "only/bias"])


def test_a_nested_layer_has_a_dotted_path_and_a_row_of_ranges():
    def layers():
        huge = nn.Dense(8, kernel_initializer=nn.initializers.Constant(1e4), name="up")
        return [nn.Sequential([huge], name="block"), nn.Dense(10, name="head")]

    model = models.compiled(layers, "mixed_float16", optimizers.Adam())
    report = al.diagnose(model, X[:8], Y[:8])
    assert report.findings[0].layer == "block.up"
    forward = {row.layer: row for row in report.ranges if row.phase == "forward"}
    assert forward["block.up"].largest == pytest.approx(1e4 * X[:8].sum(1).max(), rel=1e-6)
    assert {"block.up", "head"} <= forward.keys()


@pytest.mark.parametrize(
    ("scale", "advice"),
    [
        (None, "wrap the optimizer"),
        (2, "in place of the present `loss_scale`"),
        (precision.DynamicLossScale(2), "start it there"),
    ],
)
def test_the_advice_on_scaling_fits_the_optimizer(scale, advice):
    (finding,) = al.diagnose(models.autoencoder(loss_scale=scale), X, X).findings
    assert advice in finding.fix
    assert ("wrap" in finding.fix, finding.edits) == (scale is None, ())


class TwoPlayers(nn.Model):
    """Its first update is healthy. The second forgets the optimizer's scale, and underflows."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.runs = nn.Dense(4), nn.Dense(4, name="second"), 0

    def call(self, x):
        return self.first(x) + self.second(x)

    def train_step(self, data):
        self.runs += 1
        self.optimizer.minimize(
            lambda: self.first(data).astype("float32").var(), self.first.weights
        )
        with al.GradientTape() as tape:
            loss = 1e-7 * self.second(data).astype("float32").var()
        self.optimizer.apply_gradients(
            zip(tape.gradient(loss, self.second.weights), self.second.weights, strict=True)
        )
        return {"loss": loss}


def test_each_update_of_a_train_step_is_examined_and_none_is_made():
    with precision.policy_scope(precision.Policy("mixed_float16", loss_scale=1024)):
        model = TwoPlayers()
    model.compile("adam")
    model(X[:1])
    before, state = model.get_weights(), len(model.optimizer.variables)
    report = al.diagnose(model, X[:32])
    (finding,) = report.findings
    assert (finding.kind, finding.layer, report.loss_scale) == ("underflow", "second", 1)
    assert "this step does not use it" in finding.fix
    assert "2 updates" in report.notes[0]
    assert all(map(np.array_equal, before, model.get_weights()))
    assert (model.runs, len(model.optimizer.variables), model.optimizer.iterations) == (1, state, 0)


def test_a_symbol_can_be_cast_and_the_model_saved(tmp_path):
    with precision.policy_scope("mixed_float16"):
        inputs = nn.Input((1,))
        narrow = nn.Activation("linear")(inputs)
        model = nn.Model(inputs, narrow.astype("float32") * narrow)
    model.save(tmp_path / "cast.safetensors")
    assert nn.load_model(tmp_path / "cast.safetensors")(np.float32([[300]])).item() == 90000


def step_that_scales(way):
    """A function whose gradient, 2**-26, underflows unless it is scaled by 2**15."""
    w, fixed = al.Variable([1.0]), precision.FixedLossScale(2**15)
    plain = optimizers.SGD(2.0**20)
    wrapped = optimizers.LossScaleOptimizer(optimizers.SGD(2.0**20), fixed)

    def loss():
        return (w.astype("float16") * 2.0**-13).astype("float32").sum() * 2.0**-13

    def by_minimize():
        return wrapped.minimize(loss, [w])

    def by_tape():
        with precision.LossScaleGradientTape(fixed) as tape:
            value = loss()
        plain.apply_gradients([(tape.gradient(value, w), w)])
        return value.item()

    def by_hand():
        with al.GradientTape() as tape:
            scaled = (value := loss()) * 2**15
        plain.apply_gradients([(tape.gradient(scaled, w) / 2**15, w)])
        return {"loss": value}

    return w, {"minimize": by_minimize, "tape": by_tape, "hand": al.jit(by_hand)}[way]


@pytest.mark.parametrize("way", ["minimize", "tape", "hand"])
def test_a_function_that_trains_is_judged_at_its_own_scale(way):
    w, train_step = step_that_scales(way)
    report = al.diagnose(train_step)
    assert (report.findings, report.loss_scale, report.loss) == ([], 2**15, 2.0**-26)
    assert [x.kind for x in al.diagnose(train_step, loss_scale=1).findings] == ["underflow"]
    assert w.item() == 1


def test_each_update_is_judged_by_the_loss_that_its_gradient_came_from():
    u, v, optimizer = al.Variable([1.0], name="u"), al.Variable([[2.0]], name="v"), optimizers.SGD()

    def train_step():
        with al.GradientTape(persistent=True) as tape:
            first, second = al.gather(v, [0]).sum() * 3, (u * u).sum()
        for_v, for_u = tape.gradient(first, v), tape.gradient(second, u)
        optimizer.apply_gradients([(for_v, v)])
        optimizer.apply_gradients([(for_u, u)])

    report = al.diagnose(train_step)
    assert (report.findings, report.loss, list(report.errors)) == ([], 6, ["v"])


def test_every_part_of_an_accumulated_gradient_is_judged():
    w = al.Variable(1.0)

    def train_step(xs):
        gradients = [al.grad(lambda w, x: (w.astype("float16") * x) ** 2)(w, x) for x in xs]
        optimizers.SGD().apply_gradients([(sum(gradients), w)])

    assert kinds(al.diagnose(train_step, np.float16([300, 1]))) == [("overflow", "forward")]
    assert al.diagnose(train_step, np.float16([3, 1])).loss == 10


def test_a_loss_that_clips_its_weight_and_takes_a_gradient_is_no_update():
    w = al.Variable(3.0)

    def penalty(x):
        w.assign(al.numpy.clip(w, -2, 2))
        return al.grad(lambda x: x * w)(x) ** 2

    assert al.diagnose(penalty, 5.0).loss == 4


def test_a_dict_may_name_the_loss():
    report = al.diagnose(al.jit(lambda x: {"top": x.max(), "loss": x.sum()}), np.float16([1, 2]))
    assert (report.loss, report.errors) == (3, {"x": 0})


def many_assignments(x, count):
    average = al.Variable([1.0], "bfloat16", trainable=False)
    for _ in range(count):
        average.assign(0.999 * average + 0.001 * x)
    return x.sum()


def many_residuals(x, count):
    return sum(((x * 1.001 - x) ** 2).astype("float32") for _ in range(count)).sum()


@pytest.mark.parametrize("loss", [many_assignments, many_residuals])
def test_the_work_grows_in_proportion_to_the_ops(loss):
    def calls_for(count):
        calls = itertools.count()
        sys.setprofile(lambda *_: next(calls))
        try:
            al.diagnose(loss, al.constant([2.0], "bfloat16"), count)
        finally:
            sys.setprofile(None)
        return next(calls)

    assert calls_for(200) < 10.5 * calls_for(20)
