import pytest

from tests.course.support import all_exercises, attempt

EXERCISES = all_exercises()
pytestmark = pytest.mark.parametrize("exercise", EXERCISES.values(), ids=EXERCISES)


def test_the_solution_passes(exercise):
    verdict = attempt(exercise, exercise.solution)
    assert verdict, verdict


def test_blanks_are_unanswered(exercise):
    assert exercise.check(*[...] * len(exercise.answers)).outcome == "unanswered"


@pytest.mark.parametrize("nonsense", [None, "text", -1.5, [], lambda *_, **__: None])
def test_nonsense_fails_without_raising(exercise, nonsense):
    assert not exercise.check(*[nonsense] * len(exercise.answers))


def test_there_are_hints(exercise):
    assert len(exercise.hints) >= 2
