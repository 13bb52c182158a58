"""Where the line lies between an underflow that matters and one that does not."""

import numpy as np
import pytest

import autograd_lab as al


def test_an_underflow_that_only_tips_a_near_tie_is_no_fault():
    tiny, halfway = al.constant(2.0**-13, "float16"), np.float32(2**-10 + 2**-21)

    def loss(w):
        rounded = ((tiny * tiny).astype("float32") + halfway).astype("float16")
        return w.sum() * al.numpy.where(rounded > 2.0**-10, 1.15, 1.0)

    report = al.diagnose(loss, np.ones(16, "f"))
    assert report.errors["w"] == pytest.approx(0.15 / 1.15)
    assert not report.findings


@pytest.mark.parametrize(
    ("gradient", "others", "kinds"),
    [(7.5, 3, ["underflow"]), (7.5, 120, []), (2.5, 120, ["underflow"])],
)
def test_one_gradient_among_many_may_be_off_by_a_tenth(gradient, others, kinds):
    def loss(w, rest):  # In float16 the gradient of `w` rounds to a multiple of 2**-24.
        return (w.astype("float32") * (gradient * 2**-24) + sum(rest)).sum()

    report = al.diagnose(loss, np.ones(16, "float16"), list(np.ones((others, 16), "f")))
    assert report.errors["w"] == pytest.approx(0.5 / gradient)
    assert [finding.kind for finding in report.findings] == kinds
