import pytest

from autograd_lab.course.exercise import Exercise, Mistake, close, filled
from tests.course.support import attempt


def judge(double):
    if not close(found := filled(double(3)), 6):
        raise Mistake(f"`double(3)` gave {found}.")
    return "Well doubled."


EXERCISE = Exercise(
    judge, answers=["double"], hints=["Add `x` to itself."], solution="double = lambda x: x << 1"
)


def test_only_a_right_answer_is_true():
    assert repr(EXERCISE.check(lambda x: 2 * x)) == "✓ Correct. Well doubled."
    assert repr(EXERCISE.check(lambda x: x)) == "✗ Not yet. `double(3)` gave 3."
    assert EXERCISE.check(lambda x: 2 * x) and not EXERCISE.check(lambda x: x)


@pytest.mark.parametrize("body", ["...", "(..., 1)", "{'a': [...]}", "x * ..."])
def test_a_blank_is_not_a_mistake(body):
    assert attempt(EXERCISE, f"def double(x): return {body}").outcome == "unanswered"


def test_a_fault_in_indexing_with_an_ellipsis_is_not_a_blank():
    verdict = attempt(EXERCISE, "def double(x): return np.ones(3)[1.5]")
    assert verdict.outcome == "wrong" and "IndexError" in verdict.message


def test_a_function_with_no_return_is_told_so():
    assert "`return`" in attempt(EXERCISE, "def double(x): 2 * x").message


def test_a_crash_names_the_students_line():
    verdict = attempt(EXERCISE, "def double(x):\n    y = anp.ones(2) + anp.ones(3)\n    return y")
    assert verdict.message.startswith("Your line `y = anp.ones(2) + anp.ones(3)` raised ValueError")
    assert verdict.message.count("anp.ones(2)") == 1
    assert isinstance(verdict.error, ValueError)


def test_an_endless_answer_can_be_interrupted():
    with pytest.raises(KeyboardInterrupt):
        attempt(EXERCISE, "def double(x): raise KeyboardInterrupt")


def test_the_wrong_number_of_answers_shows_the_call():
    assert "check(double)" in EXERCISE.check().message


def test_the_students_text_stays_text():
    page = EXERCISE.check(lambda x: "<img src=x> costs $1 or $2")._repr_html_()
    assert "<img" not in page and "&lt;img src=x&gt;" in page
    assert page.count("<span>$</span>") == 2
    assert "x &lt;&lt; 1" in page


def test_hints_and_solution_are_folded_and_absent_from_the_text():
    verdict = EXERCISE.check(...)
    assert verdict._repr_html_().count("<details>") == 2
    assert "Add" not in repr(verdict) and "lambda" not in repr(verdict)


@pytest.mark.parametrize("got", [None, "six", [6, 6], [[6], []], float("nan"), 6.01])
def test_close_accepts_only_the_same_shape_and_numbers(got):
    assert close(6.0001, 6) and not close(got, 6)
