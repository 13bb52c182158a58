"""How a Tensor shows itself in a notebook, against NumPy's view of the same numbers."""

import base64
import io
import re
from html import unescape

import ml_dtypes
import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter
from PIL import Image

import autograd_lab as al
import autograd_lab.numpy as anp
from tests.diagnosis.programs import HOSTILE


def shown(x):
    """The HTML that a notebook gets, if any. Its text must be the repr, as without a picture."""
    bundle, _ = DisplayFormatter().format(x)
    assert bundle["text/plain"] == repr(x)
    assert bundle.get("text/html") == x._repr_html_()
    return bundle.get("text/html")


def words(html):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", html)).split())


def pictures(html):
    """The heat map and then the swatches of its key, as RGBA pixels."""
    files = [io.BytesIO(base64.b64decode(x)) for x in re.findall(r'base64,([^"]+)', html)]
    return [np.array(Image.open(file).convert("RGBA"), int) for file in files]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e5m2", "float32", "float64"])
def test_a_small_tensor_shows_every_number_and_counts_its_marks(dtype):
    info = ml_dtypes.finfo(dtype)
    tiny, normal = float(info.smallest_subnormal), float(info.smallest_normal)
    values = [[0.1, -3, np.inf, -np.inf, np.nan], [tiny, -tiny, normal, 0, float(info.max)]]
    x = al.constant(np.array(values), dtype)
    html = shown(x)
    cells = re.findall(r"<td[^>]*>(▪&nbsp;)?([^<]*)", html)
    read = np.array([float(text) for _, text in cells]).astype(x.dtype)
    np.testing.assert_array_equal(read.astype(float), x.numpy().ravel().astype(float))
    assert [place for place, (dot, _) in enumerate(cells) if dot] == [5, 6]
    assert words(html).startswith(f"Tensor shape (2, 5) {dtype}")
    assert words(html).endswith("subnormal: 2 -inf: 1 inf: 1 NaN: 1")


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (2.5, "shape () float32 2.5"),
        (np.int64([2**62 + 1, -(2**63)]), f"shape (2,) int64 {2**62 + 1} {-(2**63)}"),
        ([True, False], "shape (2,) bool True False"),
        (np.uint8([[[1]], [[2]]]), "shape (2, 1, 1) uint8 [0, 0] 1 [1, 0] 2"),
    ],
)
def test_scalars_integers_and_more_axes(value, text):
    assert words(shown(al.constant(value))) == f"Tensor {text}"


def test_the_map_has_each_elements_sign_and_order_of_size():
    values = np.random.default_rng(0).normal(size=(40, 50))
    values[3, 4], values[5, 6] = 0, 1e-30
    pixels = pictures(shown(al.constant(values)))[0][3::7, 3::7]
    red, _, blue, opacity = np.moveaxis(pixels, 2, 0)
    np.testing.assert_array_equal(np.sign(red - blue) * (opacity > 0), np.sign(values))
    assert (np.diff(opacity.ravel()[np.argsort(np.abs(values), None)]) >= 0).all()


@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf, 1e-40])
def test_one_odd_element_in_a_million_is_marked_where_it_is(odd):
    values = np.random.default_rng(0).uniform(1, 2, (10, 64, 1600)).astype("float32")
    values[7, 3, 1234] = odd
    html = shown(al.constant(values))
    heat, *_, swatch = pictures(html)
    cells = heat.reshape(64, 7, 64, 7, 4).swapaxes(1, 2)
    is_marked = (cells == swatch[::2, ::2]).all(axis=(2, 3, 4))
    assert np.argwhere(is_marked).tolist() == [[(7 * 64 + 3) // 10, 1234 // 25]]
    assert re.search(rf"to {values[np.isfinite(values)].max()!s} \S+: 1 ", words(html))
    assert len(html) < 12_000


def test_a_huge_tensor_says_that_only_a_part_was_read():
    html = shown(anp.broadcast_to(al.constant(1.0), (2**20, 2**20)))
    assert "Only [::256, ::256] is drawn and counted" in html


@pytest.mark.parametrize("value", [0.0, np.nan, True, 7])
def test_a_map_of_one_value(value):
    assert len(np.unique(pictures(shown(anp.full((20, 20), value)))[0][::14, ::14], axis=0)) == 1


def test_what_has_no_values_shows_its_repr():
    def show(x):
        assert shown(x) is None
        return x

    show(anp.zeros((0, 3)))
    al.jit(show)(anp.ones(3))
    al.vmap(show)(anp.ones(3))
    al.jvp(show, (anp.ones(3),), (anp.ones(3),))


@pytest.mark.parametrize("name", HOSTILE)
def test_a_variables_name_stays_text(name):
    html = shown(al.Variable(np.ones(20), name=name))
    assert unescape(re.sub(r"<[^>]*>", "", html)).count(repr(name)) == 2


def test_showing_records_nothing_and_cuts_no_gradient():
    w = al.Variable([1.0, 2.0])
    with al.trace() as trace, al.GradientTape() as tape:
        shown(w)
    assert not trace.nodes
    with tape:
        shown(y := w * w)
    assert tape.gradient(y, w).tolist() == [2, 4]
