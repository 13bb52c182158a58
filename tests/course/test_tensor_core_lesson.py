"""What the lesson on tensor cores draws, against the cores themselves."""

import numpy as np
import pytest

from autograd_lab.course import tensor_cores as lesson
from autograd_lab.precision import tensor_core_matmul


@pytest.mark.parametrize(
    "a, b",
    [
        ([30.1, 1.7, -0.31, 0.0003], [25.3, 0.9, 0.77, 0.02]),
        ([30.1, -30.1, -0.31, 0], [25.3, 25.3, 0.77, 9000]),
        ([1e-7, 1e-3], [100, 1e-7]),
        ([1, -1], [1, 1]),
    ],
)
def test_the_block_that_is_drawn_ends_on_the_cores_total(a, b):
    total = tensor_core_matmul(np.float16(a), np.float16(b)).item()
    picture = lesson.show_block(a, b)
    assert f"The core gives {total:.9g}," in picture.description
    places = [(*text.get_position(), text.get_text()) for text in picture.figure.axes[0].texts]
    for row, product in enumerate(np.float16(a).astype(float) * np.float16(b)):
        assert sum(2.0**x for x, y, digit in places if (y, digit) == (row, "1")) == abs(product)


@pytest.mark.parametrize("a, b", [([1], [1, 2]), ([1] * 17, [1] * 17), ([1e6], [1]), ([0], [1])])
def test_a_block_that_cannot_be_drawn_is_refused(a, b):
    with pytest.raises(ValueError, match="Give "):
        lesson.show_block(a, b)
