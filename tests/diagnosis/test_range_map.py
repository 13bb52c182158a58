"""What a RangeMap draws and says, against closed forms."""

from xml.etree import ElementTree

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import nn, optimizers, precision, widgets
from autograd_lab.views.charts import folding
from tests.diagnosis import models
from tests.diagnosis.programs import HOSTILE, X, Y


def chart_of(report, **options):
    (chart,) = widgets.RangeMap(report, **options)._charts()
    return chart


def notes(chart):
    return [note for panel in chart["panels"] for note in panel["notes"]]


def doubled(values, dtype="float16", **options):
    def f(x):
        return (x * 2).astype("float32").sum()

    return al.diagnose(f, al.constant(values, dtype), **options)


def test_a_bar_lies_between_the_walls_at_the_exponents_of_its_values():
    chart = chart_of(doubled([2.0**-9, 2.0**9], loss_scale=8))
    forward, backward = chart["panels"]
    flushed, fewer_bits, overflow, tails, bars = (x["boxes"] for x in forward["marks"][:5])
    assert (flushed[0][1], fewer_bits[0][1], overflow[0][0]) == (-25, -14, 16)
    assert (tails, bars[0][:2]) == ([], (-8, 10))
    assert backward["marks"][4]["boxes"][0][:2] == (3, 4)
    assert "loss scale of 8" in backward["title"]
    assert notes(chart) == [("64×", False), ("4,100×", False)]
    assert chart["verdict"][0] == "green"


def test_the_repr_and_the_alt_text_follow_the_format():
    ranges = widgets.RangeMap(doubled([2.0**9]))
    assert repr(ranges) == "RangeMap(1 row in float16, least headroom 64×)"
    ranges.format = precision.Format(4, 2)
    assert repr(ranges) == "RangeMap(1 row in e4m2, 1 too large)"
    assert f'alt="{ranges!r}"' in ranges._still()["text/html"]


def test_the_repr_does_not_pass_underflow_off_as_headroom():
    report = al.diagnose(lambda x: (x * 2).astype("float32").sum() * 1e-9, np.float16([1, 2]))
    assert np.float16(2e-9) == 0
    assert repr(widgets.RangeMap(report)) == "RangeMap(1 row in float16, 1 too small)"
    assert "least headroom" in repr(widgets.RangeMap(report, format="bfloat16"))


def test_the_verdict_does_not_round_the_largest_value_down():
    verdict = chart_of(doubled([512.0]), format="float8_e4m3fn")["verdict"]
    assert "Values of up to 1024 would outgrow" in verdict[1]


def test_the_tail_of_a_softmax_is_no_fault():
    def f(x):
        return (nn.softmax(x) * x).astype("float32").sum()

    report = al.diagnose(f, np.float16([0, -1, *[-40] * 30]))
    assert not report.findings and report.ranges[0].flushed > 0.9
    chart = chart_of(report)
    assert chart["verdict"][0] == "green"
    assert not [text for text, is_bold in notes(chart) if is_bold or "flushed" in text]
    assert chart["panels"][0]["marks"][3]["boxes"][0][1] == -25  # It is drawn all the same.


def test_underflow_is_counted_only_in_the_format_that_ran():
    report = al.diagnose(models.autoencoder(), X, X)
    (row,) = [x for x in report.ranges if (x.layer, x.phase) == ("hidden_0", "backward")]
    for format in None, "float16":
        chart = chart_of(report, format=format)
        assert chart["panels"][1]["notes"][0] == (f"{row.flushed:.0%} flushed", True)
        assert report.findings[0].title in chart["verdict"][1]
    for format in "bfloat16", "float8_e5m2":
        chart = chart_of(report, format=format)
        assert not [text for text, _ in notes(chart) if "%" in text]
        assert "forecast" in chart["verdict"][1] and "report" not in chart["verdict"][1]


@pytest.mark.parametrize(
    ("largest", "hue", "words"),
    [
        (65519, "green", "would be 1×"),  # It still rounds to 65504.
        (65520, "overflow", "would outgrow float16"),
        (2.0**-15, "underflow", "would lose bits"),
        (2.0**-25, "underflow", "would be flushed to 0"),
    ],
)
def test_a_forecast_turns_where_numpy_s_rounding_does(largest, hue, words):
    report = al.diagnose(lambda x: x * 2, np.float32([largest / 2] * 2))
    with np.errstate(over="ignore"):
        assert np.isinf(np.float16(largest)) == (hue == "overflow")
    assert (np.float16(min(largest, 1)) == 0) == ("flushed" in words)
    verdict = chart_of(report, format="float16")["verdict"]
    assert verdict[0] == hue and words in verdict[1]


def test_a_float32_loss_is_not_held_to_float16_s_walls():
    def f(x):
        wide = (x * 2).astype("float32")
        return (wide * wide).sum() * 1e-4

    report = al.diagnose(f, np.float16([300, 400]))
    assert not report.findings and report.ranges[1].largest == 1e6
    chart = chart_of(report)
    assert chart["verdict"][0] == "green"
    assert chart["panels"][0]["rows"][-1].endswith(" (float32)")
    assert "would outgrow float16" in chart_of(report, format="float16")["verdict"][1]


def test_a_fault_of_precision_is_not_passed_over_as_healthy():
    report = al.diagnose(lambda x: anp.log(1 + x), al.constant([1e-3, 2e-3], "bfloat16"))
    hue, text = chart_of(report)["verdict"]
    assert hue == "orange" and "Lost precision" in text


def test_a_hundred_layers_fold_into_their_blocks_and_keep_the_worst_one_s_note():
    model = models.nested(50)
    kernel = model.get_layer("block_7").get_layer("down").kernel
    kernel.assign(np.full(kernel.shape, 1e5))
    report = al.diagnose(model, X[:4], Y[:4])
    chart = chart_of(report)
    forward = chart["panels"][0]
    assert forward["rows"][:51] == [*[f"block_{i}.*" for i in range(50)], "head"]
    assert forward["notes"][6:8] == [(forward["notes"][6][0], False), ("too large", True)]
    assert "block_7.down" in chart["verdict"][1]
    assert "block_7.down" in chart_of(report, depth=9)["panels"][0]["rows"]


def test_folding_goes_by_whole_parts_of_a_name():
    names = ["a", "a.b.c", "ab.c", "a.b.d", "line 3 of a.py", "line 3 of a.b.py"]
    assert folding.folded(names, 1) == {"a.*": [0, 1, 3], "ab.c": [2], names[4]: [4], names[5]: [5]}
    assert folding.depths(names) == {1: 4, 2: 5, 3: 6}
    assert folding.depth_shown(names, None) == 3


def test_a_name_stays_text_and_an_empty_report_says_so():
    model = models.compiled(
        lambda: [nn.Dense(10, name=HOSTILE[0])], "mixed_float16", optimizers.SGD()
    )
    ranges = widgets.RangeMap(al.diagnose(model, X[:4], Y[:4]))
    assert not ElementTree.fromstring(ranges.to_svg()).findall(".//{*}img")
    assert HOSTILE[0] not in ranges.to_html()
    empty = widgets.RangeMap(al.diagnose(lambda x: x * 0, np.float16([1, 2])))
    assert repr(empty) == "RangeMap(empty)"
    assert [text.get_text() for text in empty.figure().texts][-1].startswith("This step computes")


def test_bad_arguments_name_the_cause():
    with pytest.raises(TypeError, match=r"Write RangeMap\(al.diagnose"):
        widgets.RangeMap(lambda: 1.0)
    with pytest.raises(TypeError, match="float dtype"):
        widgets.RangeMap(doubled([1.0]), "int32")
    with pytest.raises(ValueError, match="depth"):
        widgets.RangeMap(doubled([1.0]), depth=0)
