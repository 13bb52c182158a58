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


@pytest.mark.parametrize("with_total", [False, True])
def test_adding_the_two_largest_exponents_gets_a_hint_of_its_own(with_total):
    def cut(x, last_bit):
        return np.trunc(x / 2.0**last_bit) * 2.0**last_bit

    def add_block(total, a, b):
        largest = lesson.exponent(a).max() + lesson.exponent(b).max()
        largest = max(largest, lesson.exponent(total)) if with_total else largest
        total = cut(a * b, largest - 13).sum() + cut(total, largest - 13)
        return cut(total, lesson.exponent(total) - 13)

    verdict = repr(lesson.exercise.check(add_block))
    assert "may belong to different products" in verdict
    assert ("Let it take part" in verdict) != with_total
