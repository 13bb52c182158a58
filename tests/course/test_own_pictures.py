"""What the widgets draw of a student's framework is that framework's own numbers."""

import numpy as np
import pytest

from autograd_lab import widgets
from autograd_lab.course.own.side_by_side import side_by_side
from autograd_lab.course.own.step import STEPS
from autograd_lab.course.own.tape_picture import tape_graph
from autograd_lab.course.own.training_pictures import ScaleLog, record_gradients
from tests.course.support import run_cell
from tests.course.test_own_checkers import RIGHT, SUM, notebook_with

PROGRAMS = """
def diamond():
    x = Tensor(1.0)
    h = x * 3
    a = h * h
    b = h + 2
    L = a * b
    return L

def biased():
    b = Tensor([1.0, 2.0, 3.0])
    return reduce_sum(Tensor(np.ones((2, 3))) + b)

layer = MixedDense(Dense(3, 2, np.random.default_rng(0)))
model = Sequential(layer)

def loss_of(factor):
    return reduce_sum(cast(model(Tensor(np.float32([[1, 2, 4]]))), np.float32)) * factor
"""


def framework(**changes):
    names = notebook_with(**dict.fromkeys(STEPS, ()) | changes)
    run_cell(PROGRAMS, names)
    return names


def story(program="diamond", **changes):
    graph = tape_graph(framework(**changes)[program])
    assert graph.to_svg() and graph.to_html()
    rows = [row for step in graph._scene.steps for row in step.rows]
    lines = [f"{x.label}{x.name}: {x.formula}{x.numbers}{x.result} {x.note}".strip() for x in rows]
    return graph, lines


@pytest.mark.parametrize("backward", [(), *RIGHT["backward"]], ids=range(4))
def test_a_right_tape_has_the_numbers_of_the_closed_form(backward):
    graph, lines = story(backward=backward)
    assert repr(graph) == "TapeGraph(4 ops, L = 45, grad x = 117)"
    assert "sum: ∂L/∂h = 9 + 15 + 15 = 39" in lines


def test_a_wrong_value_and_a_wrong_rule_are_drawn_as_they_are():
    graph, lines = story(multiply=("a * b,", "a * b + 1,", "(g * b, g * a)", "(g * a, g * b)"))
    # h = 4, a = 17, b = 6. L sends 17 to a and 6 to b, and h gets 6 + 2 * 17 * 4.
    assert repr(graph) == "TapeGraph(4 ops, L = 103, grad x = 142)"
    assert "value: multiply(17, 6) = 103" in lines and "to a: rule(g)[0] = 17" in lines
    assert not [line for line in lines if "rounding" in line or "≈" in line]


def test_a_total_that_is_no_sum_is_not_called_one():
    graph, lines = story(backward=(SUM, "gradients[x] = part"))
    assert repr(graph).endswith("grad x = 45)") and "kept: 15" in lines
    assert not [line for line in lines if line.startswith("sum")]
    assert {"kind": "sum", "text": "Kept at h: 15"} in graph.steps


def test_each_step_has_the_order_and_the_gradient_of_the_students_call():
    _, lines = story(
        backward=(
            "reversed(tape.entries)",
            "tape.entries",
            "continue ",
            "gradients[entry.output] = 7.0 ",
        )
    )
    arrivals = [line.partition("∂L/∂")[2] for line in lines if line.startswith("arrives")]
    assert arrivals == ["h = 7", "a = 7", "b = 7", "L = 1"]


def test_a_gradient_of_the_wrong_shape_keeps_it():
    graph, _ = story("biased", broadcast_to=("(g.sum(axis=stretched, keepdims=True),)", "(g[:2],)"))
    (b,) = [x for x in graph._scene.graph.leaves if x.name == "b"]
    assert b.grad.tolist() == [2, 2]


def test_what_was_not_recorded_or_not_kept_is_said():
    graph, _ = story(record=("Tape.current is not None", "False"))
    assert graph._scene.notes == ["The result is not the output of any entry on the tape."]
    graph, _ = story(backward=("return gradients", "return {loss: 1.0}"))
    assert "`backward` did not keep it" in graph._scene.notes[0]


def snapshot(names, factor, rate=1.0):
    flow, model = widgets.GradientFlow(), names["model"]
    before = [w.value for w in model.weights]
    optimizer = names["SGD"](model.weights, rate)
    record_gradients(flow, model, names["loss_of"], optimizer, factor)
    assert all(w.value is value for w, value in zip(model.weights, before, strict=True))
    return flow.snapshots[0]["layers"][0]


def test_the_flow_has_the_students_gradients_and_so_has_its_twin():
    size = np.sqrt(np.mean(np.square([1, 1, 2, 2, 4, 4, 1, 1])))
    layer = snapshot(framework(), 1.0)
    assert layer["size"] == layer["twin_size"] == pytest.approx(size)
    layer = snapshot(framework(reduce_sum=("(lined_up,", "(3 * lined_up,")), 1.0)
    assert layer["size"] == layer["twin_size"] == pytest.approx(3 * size)


def test_the_flow_counts_what_float16_flushes_and_the_updates_that_are_lost():
    layer = snapshot(framework(), 2.0**-30)
    assert layer["weights"]["flushed"] == layer["weights"]["count"] == 8
    assert layer["outputs"]["twin"] == {-30: 2}
    assert snapshot(framework(), 1.0, rate=1e-3)["updates"]["lost"] == 0
    assert (
        snapshot(framework(), 1.0, rate=1e-12)["updates"]["lost"] == 6
    )  # The bias is 0, and moves.


@pytest.mark.parametrize(
    ("changes", "scales", "skipped"),
    [
        ({}, [16, 15, 14, 13, 13, 14], 4),
        ({"LossScale": ("/ 2,", "/ 4,")}, [16, 14, 12, 12, 13, 13], 2),
        (
            {"scaled_train_step": ("update(gradients)", "update(gradients) and False")},
            [16, 15, 14, 13, 13, 14],
            6,
        ),
    ],
)
def test_the_timeline_has_what_the_students_scale_and_weights_did(changes, scales, skipped):
    # The largest gradient is 4 times the scale, and float16 ends just under 2**16.
    names = framework(**changes)
    weights, loss_scale = names["model"].weights, names["LossScale"](2.0**16, 2)
    log, optimizer = ScaleLog(loss_scale, weights), names["SGD"](weights, 0.01)
    for _ in scales:
        with np.errstate(all="ignore"):
            log.add(names["scaled_train_step"](names["loss_of"], optimizer, loss_scale, 1.0))
    timeline = log.timeline()
    assert [np.log2(span.lowest) for span in timeline.spans] == scales
    assert timeline.counts["skipped"] == skipped


def test_a_step_that_should_have_been_skipped_is_not_drawn_as_fine():
    names = framework(scaled_train_step=("update(gradients)", "update(gradients) or True"))
    weights, loss_scale = names["model"].weights, names["LossScale"](2.0**16, 2)
    log, optimizer = ScaleLog(loss_scale, weights), names["SGD"](weights, 0.01)
    with np.errstate(all="ignore"), pytest.raises(ValueError, match="Skip each step"):
        log.add(names["scaled_train_step"](names["loss_of"], optimizer, loss_scale, 1.0))


def test_the_guided_read_says_whose_code_it_shows():
    ours = "engine/tape.py", "Tape.record"
    own = side_by_side(notebook_with(record=("output", "made_by_me")), "record", *ours)
    assert own.panes[0][0] == "Your record" and "made_by_me" in own.panes[0][1]
    assert own.panes[1][1].startswith("def record(\n    self, op: Op")
    blank = side_by_side(notebook_with(), "record", *ours)
    assert blank.panes[0] == ("The reference's record", STEPS["record"].solution)


def test_the_twin_is_drawn_for_a_layer_that_holds_on_to_cast():
    held = "from functools import partial\nhalf = partial(cast, dtype=np.float16)\nclass MixedDense"
    changes = "cast(master, np.float16)", "half(master)", "class MixedDense", held
    layer = snapshot(framework(cast=(), MixedDense=changes), 2.0**-30)
    assert layer == snapshot(framework(), 2.0**-30)
