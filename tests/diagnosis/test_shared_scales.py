"""What `diagnose` and the widgets say of saturation, blocks and delayed scales."""

import ml_dtypes
import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import data, nn, precision, widgets
from autograd_lab.precision import quantize
from autograd_lab.precision.delayed import HISTORY_LENGTH, WINDOW
from autograd_lab.views.charts.delayed import maxima_and_limits


def test_a_format_without_nan_overflows_by_saturating():
    def loss(x):
        return (x.astype("float4_e2m1fn") * 4).astype("float32").sum()

    (finding,) = al.diagnose(loss, al.constant([3.0, 4])).findings
    assert (finding.kind, finding.op) == ("overflow", "multiply")
    assert "reaches 16" in finding.message and "saturates" in finding.message


def test_saturating_on_purpose_is_a_finding_only_if_it_does_harm():
    def loss(x):
        return (quantize(x, "float8_e4m3fn", saturate=True) ** 2).sum()

    report = al.diagnose(loss, al.constant([4480.0, 1]))
    (finding,) = report.findings
    assert (report.ranges[0].largest, report.ranges[0].headroom) == (4480, 0.1)
    assert finding.kind == "overflow" and "10 times" in finding.message
    assert finding.trial.after < 0.1 < 0.9 < finding.trial.before
    assert not al.diagnose(loss, al.constant([460.0, 1])).findings


def test_an_outlier_that_flushes_its_block_is_named():
    x = al.constant([256.0, 4, 1, 2])
    (finding,) = al.diagnose(lambda x: (quantize(x, "mxfp4_e2m1")[1:] ** 2).sum(), x).findings
    assert finding.kind == "underflow" and "shared scale" in finding.message
    assert "block format" not in finding.fix
    harmless = al.diagnose(lambda x: (quantize(x, "mxfp4_e2m1") ** 2).sum(), x)
    assert not harmless.findings and "75% of the nonzero values" in " ".join(harmless.notes)
    assert harmless.ranges[0].flushed == 0.75


@pytest.mark.parametrize("rounding", ["nearest", "stochastic"])
@pytest.mark.parametrize(("sign", "times"), [(1, "71 times"), (-1, "70 times")])
def test_int8_saturates_at_either_end(sign, times, rounding):
    def loss(x):
        return (quantize(x, "int8", rounding) ** 2).sum()

    x = sign * al.constant([5000.0, 3000, 9000, 700])
    report = al.diagnose(loss, x)
    (finding,) = report.findings
    assert finding.kind == "overflow" and times in finding.message
    assert finding.trial.after < 0.01 and "No value leaves" not in str(report)
    assert not al.diagnose(loss, x / 100).findings


@pytest.mark.parametrize("scale", ["e8m0", "float16"])
def test_an_outlier_that_flushes_its_int8_block_is_named(scale):
    format, x = precision.BlockFormat("int8", 8, scale), al.constant([4096.0, 4, 1, 2])
    (finding,) = al.diagnose(lambda x: (quantize(x, format)[1:] ** 2).sum(), x).findings
    assert (finding.kind, finding.op) == ("underflow", "rint")
    assert "75%" in finding.message and "shared scale" in finding.message
    harmless = al.diagnose(lambda x: (quantize(x, format) ** 2).sum(), x)
    assert not harmless.findings and "75% of the nonzero values" in " ".join(harmless.notes)


@pytest.mark.parametrize("size", [0.01, 100])
@pytest.mark.parametrize("format", ["float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn"])
def test_plain_fp4_and_fp6_are_pointed_to_a_block_format_that_cures_them(format, size):
    def loss(x, format):
        return (quantize(x, format) ** 2).sum()

    x = size * al.constant([1.0, -2, 0.5, 1.5])
    (finding,) = al.diagnose(loss, x, format).findings
    assert finding.fix.endswith("That was not tried.")
    block_format = finding.fix.split('"')[1]
    assert precision.blocks.BLOCK_FORMATS[block_format].element == format
    assert not al.diagnose(loss, x, block_format).findings


def test_int8_without_a_scale_flushes_small_values():
    x = al.constant([0.1, -0.3])
    (finding,) = al.diagnose(lambda x: (quantize(x, "int8") ** 2).sum(), x).findings
    assert finding.kind == "underflow" and "Scale the values up" in finding.fix


def test_saturated_int8_elements_are_not_counted_in_the_range_of_their_scale():
    format, x = precision.BlockFormat("int8", 8, "float16"), al.constant([1e8, 1e7])
    report = al.diagnose(lambda x: (quantize(x, format) ** 2).sum(), x)
    assert "saturates" in report.findings[0].message
    assert all(row.smallest >= 65504 for row in report.ranges if row.dtype == "float16")


@pytest.mark.parametrize("policy", ["mixed_float8_delayed", "mixed_mxfp8", "mixed_nvfp4"])
def test_a_recipe_is_healthy_until_its_delayed_scale_is_surprised(policy):
    x, y = (part[:32] for part in data.load_digits()[0])
    al.random.seed(0)
    with precision.policy_scope(policy):
        model = nn.Sequential([nn.Dense(16, "relu"), nn.Dense(10, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model(x, training=True)
    assert not al.diagnose(model, x, y).findings
    messages = [finding.message for finding in al.diagnose(model, 5 * x, y).findings]
    assert any("saturates" in text for text in messages) == policy.endswith("delayed")


def test_the_explorer_shows_a_block_and_the_cost_of_an_outlier():
    explorer = widgets.FloatExplorer([12, 1.1, -3, 0], "mxfp4_e2m1")
    assert (explorer.scale, explorer.stored.tolist()) == (2, [12, 1, -3, 0])
    grid = explorer._charts()[0]["panels"][0]["marks"][0]["x"]
    assert grid == [-12, -8, -6, -4, -3, -2, -1, 0, 1, 2, 3, 4, 6, 8, 12]
    explorer._chosen = 2
    assert "scale to 8" in repr(explorer) and "1 of them becomes 0" in repr(explorer)
    assert "<svg" in explorer.to_svg()
    with pytest.raises(ValueError, match="2 to 16 values"):
        widgets.FloatExplorer(np.ones(17), "nvfp4")


@pytest.mark.parametrize(
    ("values", "format", "headline"),
    [
        (
            [7, 1],
            "mxfp4_e2m1",
            "1, and is clipped from 7 to 6. The other value is off by",
        ),
        (
            [-15, 13, 1],
            "mxfp4_e2m1",
            "2, and is clipped from -15 to -12. The other 2 are off by 8% in all, 1 of them is "
            "clipped too, and none of them becomes 0.",
        ),
        ([6.001, 1], "mxfp4_e2m1", "1, and is clipped from 6.001 to 6. "),
        ([5.5, 0.1], "mxfp4_e2m1", "1. The other value becomes 0."),
        ([0.7, 0.35, 0], "nvfp4", "0.117. The other 2 are off by under 1% in all, and none of"),
    ],
)
def test_the_explorer_says_what_becomes_of_a_block(values, format, headline):
    assert f"sets the scale to {headline}" in repr(widgets.FloatExplorer(values, format))


def test_the_explorer_names_a_format_that_it_cannot_take():
    for value in 1.0, [1.0, 2.0]:
        with pytest.raises(TypeError, match=r"no format 'mxfp4'.*mxfp4_e2m1"):
            widgets.FloatExplorer(value, "mxfp4")
    with pytest.raises(TypeError, match=r"FloatExplorer\(values, 'nvfp4'\)"):
        widgets.FloatExplorer().format = "nvfp4"


def test_tf32_keeps_the_name_that_it_had_in_the_release():
    for format in "tf32", "e8m10", precision.Format(8, 10):
        assert repr(al.constant(1.0, format)) == "Tensor(1.0, dtype=e8m10)"
        assert "e8m10" in repr(widgets.FloatExplorer(0.1, format))
    assert precision.Policy("mixed_e8m10") == precision.Policy("mixed_tf32")


def test_a_block_explorer_is_read_only():
    explorer = widgets.FloatExplorer([1, 2.0], "nvfp4")
    assert (explorer.value.tolist(), explorer.format.block_size) == ([1, 2], 16)
    for name, new in ("value", [3, 4]), ("format", "mxfp4_e2m1"):
        with pytest.raises(AttributeError, match=name):
            setattr(explorer, name, new)


@pytest.mark.parametrize(
    ("format", "layout"),
    [("float16", [5, 10, False, False]), ("float4_e2m1fn", [2, 1, True, True])],
)
def test_the_explorer_sends_four_entries_for_every_format(format, layout):
    assert widgets.FloatExplorer(1, format)._layout == layout


def test_the_explorer_has_every_pattern_of_fp4():
    numbers = np.arange(16, dtype=np.uint8).view(ml_dtypes.float4_e2m1fn).astype(float)
    for pattern, value in [*enumerate(numbers), (7, 100), (15, -np.inf)]:
        explorer = widgets.FloatExplorer(value, "float4_e2m1fn")
        assert int(explorer.bits.replace(" ", ""), 2) == pattern
    assert "<svg" in explorer.to_svg()


def test_the_timeline_counts_the_steps_that_a_delayed_scale_clipped():
    layer = nn.Dense(1, dtype="mixed_float8_delayed")
    for size in 1, 3, 2, 4:
        layer(np.float32([[size]]), training=True)
    timeline = widgets.LossScaleTimeline(layer)
    assert "2 of the last 4 steps. The worst was 3.00 times" in repr(timeline)
    assert "<svg" in timeline.to_svg()
    timeline._chosen = 2  # The gradient's.
    assert "No training step" in repr(timeline) and "<svg" in timeline.to_svg()


def test_the_timeline_of_delayed_scales_needs_training_and_takes_no_window():
    model = nn.Sequential([nn.Dense(1, dtype="mixed_float8_delayed")])
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match="Train it first"):
        widgets.LossScaleTimeline(model)
    model(np.float32([[1]]), training=True)
    assert "Nothing was clipped" in repr(widgets.LossScaleTimeline(model))
    with pytest.raises(ValueError, match="Leave out window='last'"):
        widgets.LossScaleTimeline(model, "last")


def test_a_spike_is_forgotten_after_one_window_in_the_layer_as_in_the_timeline():
    layer = nn.Dense(1, kernel_initializer="ones", dtype="mixed_float8_delayed")
    layer(np.float32([[1]]))
    history = layer.named_weights()["kernel_input_amax_history"]
    history.assign(np.where(np.arange(HISTORY_LENGTH) == WINDOW, 4, 1))
    assert [layer(np.float32([[x]]), training=True).item() for x in (2, 8)] == [2, 2]
    assert maxima_and_limits(history.numpy())[1][-2:].tolist() == [4, 2]
