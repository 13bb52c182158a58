"""Each mystery has the fault that it claims, and only a real repair is accepted."""

import pytest

import autograd_lab as al
from autograd_lab.course import mystery_runs as lesson
from tests.course.support import IMPORTS, assert_names_the_mistake, attempt

STABLE = "scores - scores.max(axis=-1, keepdims=True)"
STRAIGHT_THROUGH = "code + al.stop_gradient(rounded - code)"
SCALED = "optimizers.LossScaleOptimizer(optimizers.Adam(0.003, epsilon=1e-12))"
UNSCALED = "optimizers.Adam(0.003, epsilon=1e-12)"
NARROW_WEIGHT = '"he_normal"', '"he_normal", dtype=self.compute_dtype'

FAULTS = {
    "overflow": (lesson.case_1, STABLE, "scores", "anp.exp"),
    "disconnected": (lesson.case_2, STRAIGHT_THROUGH, "rounded", "anp.round"),
    "underflow": (lesson.case_3, SCALED, UNSCALED, "FastDense(10"),
    "nan": (lesson.case_4, " + 1e-8", "", "anp.sqrt"),
    "lost_update": (lesson.case_5, *NARROW_WEIGHT, "self.w"),
}


def edited(case, *replacements):
    source = case.solution
    for old, new in replacements:
        assert old in source
        source = source.replace(old, new)
    return source


@pytest.mark.parametrize("kind", FAULTS)
def test_the_broken_run_fails_for_its_own_reason(kind, tmp_path):
    case, old, new, culprit = FAULTS[kind]
    source, script, names = edited(case, (old, new)), tmp_path / "run.py", {"lesson": lesson}
    script.write_text(IMPORTS + source)
    exec(compile(IMPORTS + source, script, "exec"), names)
    run = names[case.answers[0]]
    (finding,) = al.diagnose(run(), *lesson.first_batch()).findings
    assert finding.kind == kind
    assert culprit in finding.source
    assert "misses" in lesson.train(run()).description
    assert attempt(case, source).outcome == "unanswered"


@pytest.mark.parametrize(
    ("case", "old", "new", "words"),
    [
        (lesson.case_1, "16 * pixels", "pixels", "different computation"),
        (lesson.case_1, "scores - anp.log", "scores + anp.log", "different computation"),
        (lesson.case_1, '"mixed_float16"', '"float32"', "gives up on 16 bits"),
        (lesson.case_2, STRAIGHT_THROUGH, "code", "different computation"),
        (lesson.case_2, "al.stop_gradient", "", "paths to it cancel"),
        (lesson.case_2, 'name="encoder"', "trainable=False", "weights trainable"),
        (lesson.case_3, "5e-7", "1.0", "different loss"),
        (lesson.case_3, SCALED, f"{SCALED[:-1]}, 2**60)", "another fault"),
        (lesson.case_3, SCALED, f"{SCALED[:-1]}, 8)", "8 is too small"),
        (lesson.case_3, ", epsilon=1e-12", ", epsilon=1e-5", "accuracy ends at"),
        (lesson.case_4, "anp.sqrt", "", "different computation"),
        (lesson.case_5, "Adam(0.0001)", "Adam(0.01)", "Keep the learning rate"),
        (lesson.case_5, "return lesson.classifier(layers,", "return (layers,", "compiled model"),
    ],
)
def test_a_way_round_the_problem_is_not_a_repair(case, old, new, words):
    assert_names_the_mistake(case, old, new, words)


def test_a_loss_scale_is_not_the_cure_for_a_forward_overflow():
    verdict = attempt(lesson.case_1, edited(lesson.case_1, (STABLE, "scores"), ("1024", "8")))
    assert verdict.outcome == "wrong"
    assert "You changed the loss scale" in verdict.message
