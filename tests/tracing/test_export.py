"""Stills, DOT and the offline page, with names that try to be markup."""

import base64
import html
import json
import re
from xml.etree import ElementTree

import matplotlib.image
import numpy as np
import pytest

import autograd_lab as al
from autograd_lab.views.tape.values import heat_map
from autograd_lab.widgets import TapeGraph
from tests.tracing import programs

SVG = "{http://www.w3.org/2000/svg}"


def texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).iter(f"{SVG}text")]


def test_a_still_has_each_box_with_its_value_and_gradient():
    found = texts(programs.diamond().to_svg())
    start = found.index("h = x * w + b")
    assert found[start + 1 : start + 3] == ["0.5", "∇ 0.8553"]


def test_a_still_shows_the_present_step_and_keeps_a_prediction_secret():
    graph = TapeGraph(programs.diamond(), step=8)
    assert "sum: ∂loss/∂h = 0.4621 + 0.3932 = 0.8553" in texts(graph.to_svg())
    graph.predict = True
    assert "sum: ∂loss/∂h = 0.4621 + 0.3932 = ?" in texts(graph.to_svg())
    assert "0.8553" not in graph.to_svg()


@pytest.mark.parametrize(
    ("by", "meaning"), [("dtype", "float16"), ("trouble", "inf or NaN begins")]
)
def test_a_still_explains_its_colours(by, meaning):
    assert meaning in texts(TapeGraph(programs.network(), "trouble", by).to_svg())


def test_larger_gradients_are_darker():
    x = al.Variable(1.0)
    with al.trace() as trace:
        x * 1e-3 * 1e-3
    blues = re.findall(r'fillcolor="#....(..)"', TapeGraph(trace, color_by="gradient").to_dot())
    assert len(set(blues)) == 3
    assert blues == sorted(blues, reverse=True)


def test_the_same_program_gives_the_same_still():
    assert programs.network().to_svg() == programs.network().to_svg()


def test_dot_has_the_nodes_and_edges():
    dot = programs.diamond().to_dot()
    title = dict(re.findall(r'(\w+) \[label="(.*?)(?: = |\\n)', dot))
    edges = {f"{title[a]} > {title[b]}" for a, b in re.findall(r"(\w+) -> (\w+);", dot)}
    assert edges == {
        "x > x * w",
        "w > x * w",
        "x * w > h",
        "b > h",
        "h > a",
        "a > loss",
        "h > loss",
    }


def test_each_format_is_saved_by_its_suffix(tmp_path):
    trace = programs.diamond()
    for suffix, text in (
        (".svg", trace.to_svg()),
        (".dot", trace.to_dot()),
        (".HTML", trace.to_html()),
    ):
        trace.save(tmp_path / f"trace{suffix}")
        assert (tmp_path / f"trace{suffix}").read_text(encoding="utf-8") == text
    trace.save(tmp_path / "trace.png")
    assert 0.02 < (matplotlib.image.imread(tmp_path / "trace.png")[..., 0] < 0.9).mean() < 0.3


def test_an_unknown_suffix_lists_the_formats_and_leaves_the_file(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("mine")
    with pytest.raises(ValueError, match=r"\.html, \.svg, \.png, \.dot"):
        programs.diamond().save(path)
    assert path.read_text() == "mine"


@pytest.mark.parametrize("name", programs.HOSTILE_NAMES)
def test_a_name_stays_text_in_every_format(name, tmp_path):
    trace = programs.named([name])
    one_line = name.replace("\n", "↵")
    assert texts(trace.to_svg()).count(one_line) == 2
    assert one_line in [artist.get_text() for artist in trace.figure().axes[0].texts]
    trace.save(tmp_path / "trace.png")

    # DOT's strings escape as JSON's do, and Graphviz then reads entities.
    labels = [
        html.unescape(json.loads(x))
        for x in re.findall(r'label=("(?:\\.|[^"\\])*")', trace.to_dot())
    ]
    assert sum((label + "\n").startswith(name + "\n") for label in labels) == 2

    page = trace.to_html()
    assert page.count("</script>") == 2
    traits = json.loads(re.search(r'id="traits">(.*?)</script>', page)[1])
    assert json.loads(traits["_data"])["tables"]["nodes"]["title"][0] == name


def test_control_characters_and_long_names_do_not_break_a_still(tmp_path):
    trace = programs.named(["a\0b\x1b\ud800", "x" * 5000])
    assert "a�b��" in texts(trace.to_svg())
    assert float(ElementTree.fromstring(trace.to_svg()).get("width")) < 1500
    for suffix in ".dot", ".html", ".svg":
        trace.save(tmp_path / f"trace{suffix}")


@pytest.mark.parametrize("dtype", ["float64", "bfloat16", "float8_e4m3fn", "int8", "bool"])
@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (1, 1), (7,), (2, 3, 4)])
def test_every_shape_and_dtype_can_be_drawn(dtype, shape):
    x = al.Variable(np.ones(shape), dtype)
    with al.trace() as trace:
        (x * x).sum()
    assert trace.nodes[0].value.shape == shape
    assert trace.nodes[0].value.dtype.name == dtype
    assert "x * x" in texts(trace.to_svg())
    assert dtype in trace.to_html()


def test_a_shrunken_heat_map_loses_no_outlier():
    values = np.zeros((1000, 700), np.float32)
    values[999, 699], values[500, 3], values[0, 0] = -5, np.inf, np.nan
    heat = heat_map(al.constant(values))
    cells = np.frombuffer(base64.b64decode(heat.cells), np.float32).reshape(heat.rows, -1)
    assert cells.size <= 32 * 64
    assert (cells[-1, -1], cells[500 // heat.block[0], 0]) == (-5, np.inf)
    assert np.isnan(cells[0, 0])
    assert np.count_nonzero(cells) == 3
