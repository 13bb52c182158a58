"""FloatExplorer's numbers, against NumPy's and ml_dtypes' own bit patterns."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import precision, widgets

TYPES = [np.float16, np.float32, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
VALUES = [0.0, -0.0, 1.0, -2.0, 0.1, 1 / 3, 1e-8, -3e-5, 2.0**-14, 255.5, 448.0, 65504.0, 1e30]


@pytest.mark.parametrize("dtype", TYPES)
def test_bits_and_neighbours_are_those_of_the_real_type(dtype):
    explorer = widgets.FloatExplorer(format=dtype)
    for value in VALUES:
        explorer.value = value = float(np.float32(value))
        with np.errstate(all="ignore"):
            real = np.array(value).astype(dtype)
            if np.isnan(real):
                assert math.isnan(explorer.stored)
                continue
            largest = np.array(ml_dtypes.finfo(dtype).max, dtype)
            below, above = (float(np.nextafter(real, end)) for end in (-largest, largest))
        assert explorer.stored == float(real)
        assert explorer.error == float(real) - value
        assert int(explorer.bits.replace(" ", ""), 2) == real.view(f"u{real.itemsize}")
        if abs(real) < largest:
            assert explorer.neighbours == (below, above)


def test_any_format_works():
    explorer = widgets.FloatExplorer(al.constant(2.7), precision.Format(3, 2))
    assert (explorer.stored, explorer.bits, explorer.neighbours) == (2.5, "0 100 01", (2, 3))


def test_the_repr_has_the_key_numbers():
    text = "FloatExplorer(0.1 in float16 is 0.0999755859375, bits 0 01011 1001100110)"
    assert repr(widgets.FloatExplorer()) == text


@pytest.mark.parametrize(
    ("value", "format"), [(math.nan, "float16"), (1e9, "float16"), (0, "float64"), (1e308, "e2m1")]
)
def test_the_still_copes_with_the_edges(value, format):
    assert format in widgets.FloatExplorer(value, format).to_svg()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(("0.1",), "one real number"), (([1, 2],), "one real number"), ((1, "int8"), "float dtype")],
)
def test_bad_input_names_the_cause(arguments, words):
    with pytest.raises(TypeError, match=words):
        widgets.FloatExplorer(*arguments)


@pytest.mark.parametrize("value", [10**400, Fraction(1, 10**400)], ids=["large", "small"])
def test_a_number_beyond_float64_is_refused(value):
    with pytest.raises(ValueError, match="beyond even float64"):
        widgets.FloatExplorer(value)
