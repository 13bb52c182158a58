import warnings

import pytest

from autograd_lab.course.printing import show_error, show_warnings
from autograd_lab.course.scores import show_accuracies


def test_an_expected_error_is_printed(capsys):
    with show_error(LookupError):
        [][0]
    assert capsys.readouterr().out == "IndexError: list index out of range\n"


def test_a_missing_error_is_an_error():
    with pytest.raises(AssertionError, match="nothing was raised"), show_error(ValueError):
        pass


def test_another_error_gets_through():
    with pytest.raises(ZeroDivisionError), show_error(ValueError):
        _ = 1 / 0


def test_warnings_are_printed_each_time_and_without_a_file_name(capsys):
    for _ in range(2):
        with show_warnings():
            warnings.warn("mind the gap", stacklevel=1)
    assert capsys.readouterr().out == "Warning: mind the gap\n" * 2


def test_accuracies_are_described_by_bounds():
    picture = show_accuracies({"good": 0.97, "fair": 0.6, "poor": 0.1}, good=0.9)
    assert repr(picture) == "Test accuracy: good over 90%; fair under 90%; poor under 35%."
