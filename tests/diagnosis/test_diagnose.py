"""What `diagnose` promises beyond the kind and the line: its numbers, its fixes, its manners."""

import random
import re
import tracemalloc
from html.parser import HTMLParser

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import nn, optimizers, precision
from tests.diagnosis.programs import HOSTILE, X, Y, autoencoder, classifier, normal


def real_error(loss, weights, right, scale):
    """The worst relative error of a real scaled tape, against a float64 network's gradients."""
    with al.GradientTape() as tape:
        scaled = loss(X[:256]) * scale
    pairs = zip(tape.gradient(scaled, weights), right, strict=True)
    with np.errstate(all="ignore"):
        errors = [np.linalg.norm(g.numpy() / scale - r) / np.linalg.norm(r) for g, r in pairs]
    return np.nan_to_num(errors, nan=np.inf).max()


@pytest.fixture(scope="module")
def stalling():
    loss, weights = autoencoder()
    wide, wide_weights = autoencoder("float64")
    with al.GradientTape() as tape:
        target = wide(X[:256])
    right = [g.numpy() for g in tape.gradient(target, wide_weights)]
    report = al.diagnose(lambda: loss(X[:256]))
    return report, lambda scale: real_error(loss, weights, right, scale)


def test_the_safe_scales_are_exactly_those_at_which_a_real_tape_is_accurate(stalling):
    report, error_at = stalling
    lowest, highest = report.safe_scales
    assert error_at(lowest) <= 0.01 < error_at(lowest / 2)
    assert error_at(highest) <= 0.01
    assert error_at(highest * 2) > 1e30


def test_the_trial_reports_the_errors_that_a_real_tape_has(stalling):
    report, error_at = stalling
    (finding,) = report.findings
    suggested = 2.0 ** int(finding.fix.split("2**")[1].split(".")[0])
    assert finding.trial.before == pytest.approx(error_at(1), rel=0.01)
    assert finding.trial.after == pytest.approx(error_at(suggested), rel=0.05)


def test_no_scale_is_safe_when_the_gradients_span_more_than_the_format():
    w = al.Variable([1.0, 1.0], name="w")
    v = al.Variable(1.0, name="v")

    def f():
        large = (w.astype("float16") * 2).astype("float32").sum()
        return 1e4 * large + 1e-10 * v.astype("float16").astype("float32")

    report = al.diagnose(f)
    assert report.safe_scales is None
    assert report.findings[0].kind == "underflow"
    assert "No loss scale is safe" in report.findings[0].fix
    assert "float32" in report.findings[0].trial.what


def test_a_loss_that_is_flushed_does_not_hide_that_a_scale_saves_its_gradient():
    w = al.Variable(1.0)

    def f():
        return (w.astype("float16") * 2.0**-13 * 2.0**-13).astype("float32")

    assert al.diagnose(f).safe_scales == (4, 2**15)
    scaled = al.diagnose(f, loss_scale=2**15)
    assert not scaled.findings
    assert "1.49e-8" in scaled.notes[0]


def test_where_and_sqrt_are_explained_and_the_shown_fix_works():
    x = np.array([-1.0, 0.0, 4.0])
    (finding,) = al.diagnose(lambda x: anp.where(x > 0, anp.sqrt(x), 0).sum(), x).findings
    assert (finding.kind, finding.op, finding.expression) == ("nan", "sqrt", "anp.sqrt(x)")
    assert "both branches" in finding.message
    assert "where(condition, x, 1.0)" in finding.fix
    fixed = al.grad(lambda x: anp.where(x > 0, anp.sqrt(anp.where(x > 0, x, 1.0)), 0).sum())
    assert fixed(x).tolist() == [0, 0, 0.25]


def test_an_inf_that_vanishes_is_followed_to_where_it_does():
    report = al.diagnose(lambda x: (x / anp.sqrt(anp.mean(x * x))).sum(), np.float16([300, 1]))
    assert report.loss == 0
    assert "vanishes in `divide`" in report.findings[0].message
    assert "should be 1.42" in report.findings[0].message


def test_findings_come_worst_first():
    w, cut = al.Variable([1.0], "float16", "w"), al.Variable(1.0, name="cut")
    tiny = al.Variable(1.0, name="tiny")

    def f():
        small = 1e-9 * tiny.astype("float16").astype("float32")
        return (w * w).sum().astype("float32") + al.stop_gradient(cut) + small

    report = al.diagnose(f, optimizer=optimizers.SGD(1e-6))
    assert [x.kind for x in report.findings] == ["underflow", "disconnected", "lost_update"]


def test_nested_arguments_are_named_by_their_path():
    params = {"w": normal(2), "extra": [normal(2)]}
    report = al.diagnose(lambda params, n: (params["w"] ** n).sum(), params, 2)
    assert list(report.errors) == ["params['w']"]
    assert report.findings[0].message.startswith("params['extra'][0] gets no gradient")


@pytest.mark.parametrize("fails", [False, True])
def test_nothing_is_changed(fails):
    loss, weights = classifier()
    steps, generator = al.Variable(0), al.random.Generator(3)
    optimizer = optimizers.LossScaleOptimizer(optimizers.Adam())
    optimizer.minimize(lambda: loss(X[:8], Y[:8]), weights)
    calls = []

    def f():
        calls.append(1)
        steps.assign_add(1)
        weights[0].assign(weights[0] * 2)
        noise = al.random.normal((8, 64)) + generator.normal((8, 64))
        value = loss(X[:8] + noise + np.random.rand() + random.random(), Y[:8])
        return value.sum(axis=5) if fails else value

    def everything():
        variables = [*weights, steps, *optimizer.variables]
        return [v.numpy().tobytes() for v in variables], optimizer.loss_scale.history.total

    def draws():
        return al.random.normal(()).item(), np.random.rand(), random.random()

    def seed():
        al.random.seed(1), np.random.seed(1), random.seed(1)

    seed()
    before, expected = everything(), draws()
    seed()
    if fails:
        with pytest.raises(ValueError, match="axis"):
            al.diagnose(f, optimizer=optimizer)
    else:
        al.diagnose(f, optimizer=optimizer)
    assert (everything(), draws(), len(calls)) == (before, expected, 1)
    assert generator.normal(()).item() == al.random.Generator(3).normal(()).item()


def test_an_open_tape_does_not_see_a_diagnosis():
    w, other = al.Variable(3.0), al.Variable(1.0)
    with al.GradientTape() as tape:
        y = w * w
        al.diagnose(lambda: w * other)
    assert tape.watched_variables() == (w,)
    assert tape.gradient(y, w).item() == 6


def test_an_optimizer_supplies_its_scale_unless_another_is_given():
    optimizer = optimizers.LossScaleOptimizer(optimizers.SGD(), 64)
    used = [
        al.diagnose(lambda x: x * x, 3.0, optimizer=optimizer, **given).loss_scale
        for given in ({}, {"loss_scale": 1.0}, {"loss_scale": precision.FixedLossScale(8)})
    ]
    assert used == [64, 1, 8]


def test_a_float16_loss_caps_the_scale_as_training_does():
    report = al.diagnose(lambda x: x / 16, al.constant(1.0, "float16"), loss_scale=2**16)
    assert (report.findings, report.loss_scale) == ([], 2**15)
    assert "at most 2**15" in report.notes[0]


def test_a_dynamic_scale_that_is_too_high_is_said_to_mend_itself():
    loss, _ = classifier()
    scale = precision.DynamicLossScale(2**24)
    report = al.diagnose(loss, X[:32], Y[:32], loss_scale=scale)
    skips = round(np.log2(2**24 / report.safe_scales[1]))
    assert f"after {skips} overflows" in report.findings[0].fix
    assert "will mend that by itself" in str(report).splitlines()[0]
    assert "mend" not in str(al.diagnose(loss, X[:32], Y[:32], loss_scale=2**24))


def test_loss_scales_are_not_mentioned_where_they_have_no_part():
    assert "scale" not in str(al.diagnose(lambda x: x * x, 3.0))
    assert "Safe loss scales" in str(al.diagnose(lambda x: x * x, al.constant(3.0, "float16")))


def test_subnormal_gradients_are_said_to_lose_bits():
    x = al.constant([1.0, 1.0], "float16")
    report = al.diagnose(lambda x: x.astype("float32").sum() * (4.4 * 2.0**-24), x)
    assert "about 3 of 11 bits" in report.findings[0].message


def test_the_loss_may_come_with_more_and_keywords_reach_the_function():
    def f(x, *, temperature):
        return anp.exp(x / temperature).astype("float32").sum(), {"text": "any", "x": x}

    x = np.float16([1, 2])
    cool, hot = (al.diagnose(f, x, kwargs={"temperature": t}) for t in (1.0, 0.1))
    assert (cool.findings, list(cool.errors)) == ([], ["x"])
    assert cool.loss == pytest.approx(np.e + np.e**2, rel=1e-3)
    assert hot.findings[0].kind == "overflow"


def test_without_a_scalar_only_the_forward_pass_is_judged():
    ruled_out = np.float16([0, -np.inf])
    report = al.diagnose(lambda x: (anp.sqrt(x), x + ruled_out), np.float16([0, 4]))
    assert (report.findings, report.errors, report.safe_scales) == ([], {}, None)
    assert "forward pass" in str(report)
    assert {row.phase for row in report.ranges} == {"forward"}
    (finding,) = al.diagnose(lambda x: (1e4 * x, x * x), np.float16([1e-4, 1e-4])).findings
    assert (finding.kind, finding.expression) == ("underflow", "x * x")


def test_ranges_have_a_row_for_each_line_and_phase():
    def f(x):
        shifted = x + np.float16([0, 0, 0, -1])
        return (shifted[:3] * 2.0**-14).astype("float32").sum()

    report = al.diagnose(f, np.float16([1024, 2.0**-12, 0, 1]), loss_scale=8)
    first = f.__code__.co_firstlineno
    shifting, scaling = (f"line {first + i} of test_diagnose.py" for i in (1, 2))
    assert [tuple(row) for row in report.ranges if row.phase == "forward"] == [
        (shifting, "forward", "float16", 1024, 2.0**-12, 65504 / 1024, 0),
        (scaling, "forward", "float16", 2.0**-4, 2.0**-26, 65504 * 16, 0.5),
    ]
    (row,) = [row for row in report.ranges if (row.layer, row.phase) == (scaling, "backward")]
    assert (row.largest, row.smallest) == (8, 8 * 2.0**-14)


def test_a_backward_range_holds_gradients_and_not_the_factors_of_their_rules():
    def f(x):
        return (nn.sigmoid(x) * 2.0**-10).astype("float32").sum()

    report = al.diagnose(f, np.float16([0]), loss_scale=4)
    (row,) = [row for row in report.ranges if row.phase == "backward"]
    assert (row.largest, row.smallest) == (4, 4 * 2.0**-10 / 4)
    report = al.diagnose(lambda x: anp.sin(x * 1).astype("float32").sum() / 64, np.float16([0]))
    assert report.ranges[-1].largest == 1 / 64  # And not cos(0).


@pytest.mark.parametrize(
    ("f", "largest"),
    [
        (lambda x: (x * np.float16([-2e4, -1])).astype("float32").sum(), 4e4),
        (lambda x: nn.logsumexp(x + np.float16([0, -6e4])), 2),
        (lambda x: nn.logsumexp(x - al.cast(np.float32([0, 1]) * 1e9, "float16")), 2),
        (lambda x: nn.logsumexp(anp.where(np.array([True, False]), 1e4 * x, -np.inf)), 3e4),
    ],
)
def test_ranges_leave_out_a_mask_and_nothing_else(f, largest):
    rows = al.diagnose(f, np.float16([2, 3])).ranges
    assert max(row.largest for row in rows if row.phase == "forward") == pytest.approx(largest)


def test_a_range_that_overflows_shows_how_far():
    report = al.diagnose(lambda x: (x * x).astype("float32").sum(), np.float16([512]))
    assert (report.ranges[0].largest, report.ranges[0].headroom) == (2**18, 65504 / 2**18)


def test_an_average_that_has_arrived_or_a_copy_of_master_weights_loses_nothing():
    master = al.Variable(np.linspace(1, 2, 8), "float32")
    copy, average = (al.Variable(master, "bfloat16", trainable=False) for _ in range(2))

    def f():
        average.assign(0.999 * average + 0.001 * average)
        copy.assign(master + 1e-4)
        return (master**2).sum()

    assert not al.diagnose(f).findings


def test_a_large_step_shows_its_progress_and_a_small_one_does_not(capsys, monkeypatch):
    al.diagnose(lambda x: x * x, 3.0)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr("autograd_lab.analysis.diagnosis.step.LARGE_STEP", 0)
    al.diagnose(lambda x: x * x, 3.0)
    *lines, wiped, _ = capsys.readouterr().err.split("\r")
    assert "float64 twin (replay 1)" in lines[0]
    assert not wiped.strip()


def test_large_arrays_get_the_errors_of_numpy_and_few_copies():
    rng = np.random.default_rng(0)
    x, start = rng.normal(size=(4, 700)).astype("f"), rng.normal(size=(700, 700)) / 30
    weights = [al.Variable(start, "float32", f"w{i}") for i in range(6)]

    def f():
        h = al.cast(x, "bfloat16")
        return sum((h @ w.astype("bfloat16")).astype("float32").var() for w in weights)

    tracemalloc.start()
    report = al.diagnose(f, optimizer=optimizers.Adam())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * sum(w.nbytes for w in weights)
    y = x.astype(float) @ weights[0].numpy().astype(float)
    right = x.T @ (2 * (y - y.mean()) / y.size)
    got = al.implicit_grad(f)()[0][0].numpy()
    expected = np.linalg.norm(got - right) / np.linalg.norm(right)
    assert report.errors["w0"] == pytest.approx(expected, rel=1e-3)


def test_a_large_tied_embedding_gets_the_error_of_numpy():
    rng, ids = np.random.default_rng(0), np.array([3, 7, 3])
    table = al.Variable(rng.normal(size=(4096, 32)), "float32", "table")

    def f():
        logits = table[ids].astype("bfloat16") @ table.astype("bfloat16").T
        return (logits.astype("float32") ** 2).sum() / 2

    w = table.numpy().astype(float)
    logits = w[ids] @ w.T
    right = logits.T @ w[ids]
    np.add.at(right, ids, logits @ w)
    expected = np.linalg.norm(al.implicit_grad(f)()[0][0].numpy() - right) / np.linalg.norm(right)
    assert al.diagnose(f).errors["table"] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e5m2"])
@pytest.mark.parametrize("factor", [1, 1e-7, 300])
def test_forgetting_values_and_adding_in_place_change_no_report(dtype, factor, monkeypatch):
    table = al.Variable(np.random.default_rng(0).normal(size=(20, 8)), "float32", "table")

    def f():
        logits = table[np.array([3, 7, 3])].astype(dtype) @ table.astype(dtype).T
        return factor * (logits.astype("float32") ** 2).sum()

    kept = al.diagnose(f)
    for module in "forgetting", "arithmetic":
        monkeypatch.setattr(f"autograd_lab.analysis.diagnosis.{module}.LARGE", 2)
    forgotten = al.diagnose(f)
    assert repr((forgotten, forgotten.errors)) == repr((kept, kept.errors))


def test_a_large_cast_weight_that_a_branch_hands_on_is_still_exact_in_the_twin():
    w = al.Variable(np.full(2**17, 1 + 2**-9), "float32", "w")

    def f():
        narrow = al.cond(w[0] > 0, lambda x: x, lambda x: -x, w.astype("bfloat16"))
        return (narrow.astype("float32") ** 2).sum()

    assert al.diagnose(f).errors["w"] == pytest.approx(2**-9 / (1 + 2**-9), rel=1e-3)


@pytest.mark.parametrize(
    "capped",
    [
        lambda price: anp.minimum(price, 60000.0),
        lambda price: anp.clip(price, 0, 60000.0),
        lambda price: anp.minimum(price, 60000.0).astype("float16"),
        lambda price: anp.minimum((price * 0.72).astype("float16"), 60000.0),
    ],
)
def test_a_cap_near_the_end_of_float16_that_hides_no_inf_is_meant(capped):
    def loss(x):
        price = capped(al.constant([90000.0, 100.0], "float32")).astype("float32")
        return anp.mean((x.astype("float32") - price / 1e4) ** 2)

    assert not al.diagnose(loss, np.float16([1, 2])).findings


def test_a_clamp_in_float32_still_hides_an_overflow_of_float16():
    report = al.diagnose(lambda x: anp.minimum((x * x).astype("f"), 65504) / 8, np.float16(300))
    assert [(x.kind, x.expression) for x in report.findings] == [("overflow", "x * x")]


@pytest.mark.parametrize(
    ("kind", "term", "optimizer"),
    [
        ("disconnected", al.stop_gradient, None),
        ("nan", lambda w: anp.sqrt(w - 1), None),
        ("underflow", lambda w: w * 1e-4 * 1e-4, None),
        ("lost_update", lambda w: w, optimizers.SGD(1e-6)),
    ],
)
def test_the_notes_name_the_weights_that_a_finding_leaves_out(kind, term, optimizer):
    weights = [al.Variable(1.0, "float16", name=f"w{i}") for i in range(9)]
    optimizer = optimizer or optimizers.SGD(1.0)
    report = al.diagnose(lambda: sum(map(term, weights)), optimizer=optimizer)
    (finding,) = report.findings
    assert (finding.kind, " more" in finding.message) == (kind, True)
    (note,) = report.notes
    assert all(w.name in finding.message + note for w in weights)


def test_a_dead_layer_gets_a_note():
    w = al.Variable(-np.ones(3, "float32"), name="w")
    report = al.diagnose(lambda: nn.relu(w).sum())
    assert not report.findings
    assert "exactly 0 for w" in report.notes[0]


@pytest.mark.parametrize(
    ("arguments", "options", "error", "words"),
    [
        ((al.constant(1.0),), {}, TypeError, "lambda"),
        ((lambda: None,), {}, ValueError, "returned None"),
        ((lambda x: x, 1.0), {"kwargs": [1]}, TypeError, "dict"),
        ((lambda: al.constant(1),), {}, ValueError, "float scalar"),
        ((lambda x: x, 1.0), {"loss_scale": 0}, ValueError, "1 or more"),
        ((lambda x: x, 1.0), {"loss_scale": np.nan}, ValueError, "1 or more"),
        ((lambda x: x, 1.0), {"loss_scale": "dynamic"}, ValueError, "LossScale"),
        ((lambda x: x, 1.0), {"optimizer": "adam"}, TypeError, "optimizers"),
    ],
)
def test_bad_input_names_the_cause(arguments, options, error, words):
    with pytest.raises(error, match=words):
        al.diagnose(*arguments, **options)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("name", HOSTILE)
def test_a_name_stays_text(name):
    w = al.Variable(1.0, name=name)
    report = al.diagnose(lambda: al.stop_gradient(w) * ("<script>" != "</script>"))
    page = Page(report.to_html())
    assert name in page.text
    assert name in str(report)
    assert '"<script>" != "</script>"' in page.text
    assert page.tags <= {"div", "span", "b", "code", "sup"}


def test_the_text_points_at_the_expression():
    lines = str(al.diagnose(lambda x: 1 + anp.log(x - 2), 1.0)).splitlines()
    assert lines[0] == "1 problem found."
    assert lines[2].startswith("1. NaN in the forward pass, at log, line")
    start, end = lines[4].index("^"), len(lines[4])
    assert lines[3][start:end] == "anp.log(x - 2)"


def test_the_html_sets_what_an_edit_adds_in_bold():
    def rms(x):
        return anp.sqrt(anp.mean(x * x))

    report = al.diagnose(rms, np.float16([300, 1]))
    (edit,) = report.findings[0].edits
    added = report.to_html().partition(f"+ {edit.lineno}")[2].partition("<b>Tried")[0]
    assert "float32" in "".join(re.findall("<b>(.*?)</b>", added))
    assert edit.old_line.strip() in re.sub("<b>.*?</b>|<.*?>", "", added)
