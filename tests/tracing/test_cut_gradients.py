"""Where no gradient flows, the trace says so, and why."""

import math

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from tests.tracing.test_steps import titles, told
from tests.tracing.test_trace import this_line


def boxes(trace):
    return {x.title: (x.value, x.gradient) for x in trace._view().picture().cards.values()}


@pytest.mark.parametrize("use", [lambda n: n * n + 1, anp.sin, lambda n: n * al.Variable(2.0)])
def test_an_integer_variable_has_a_note(use):
    count = al.Variable(3, name="count")
    with al.trace() as trace:
        use(count)
    (note,) = trace.notes
    assert note.startswith("count holds int64, and integers have no gradient")


def test_a_tape_on_integers_has_the_same_note():
    n = al.Variable(3)
    with al.trace() as trace:
        with al.GradientTape() as tape:
            y = n * n
        tape.gradient(y, n)
    (note,) = trace.notes
    assert "integers have no gradient" in note


def test_labels_counters_and_random_numbers_need_no_note():
    logits, steps, labels = al.Variable([[1.0, 2.0]]), al.Variable(0), al.constant([1])
    with al.trace() as trace:
        steps.assign_add(1)
        (logits + al.random.normal((1, 2)))[0, labels].sum()
    assert trace.notes == []


def test_plain_values_are_boxes_with_no_gradient():
    x, rate = al.Variable([1.0, 2.0]), 0.5
    with al.trace() as trace:
        (rate * x * [3, 4] + x * rate + math.pi * x + x * 2).sum()
    shown = boxes(trace)
    assert shown["rate"] == ("0.5", "no gradient")
    assert shown["[3, 4]"] == ("[3, 4]", "no gradient")
    assert shown["math.pi"] == ("3.142", "no gradient")
    assert titles(trace).count("rate") == 1
    assert "2" not in shown
    assert trace.notes[0].startswith("rate and math.pi are plain numbers, and so get no gradient")
    assert [leaf.name for leaf in trace.leaves] == ["x"]


def test_an_array_is_a_constant_to_a_tape_and_the_automatic_pass_says_so():
    x, data = al.Variable([1.0, 2.0]), np.float32([3, 4])
    with al.trace() as taped:
        al.implicit_grad(lambda: (x * data).sum())()
    assert boxes(taped)["data"] == ("[3, 4]", "no gradient")
    with al.trace() as automatic:
        (x * data).sum()
    assert "gets no gradient from a tape. For data," in automatic.notes[0]


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (lambda x: math.sin(x) * x, "math.sin(x)"),
        (lambda x: float(x * 2) * x, "float(x * 2)"),
        (lambda x: x ** x.item(), "x.item()"),
        (lambda x: x * x.numpy(), "x.numpy()"),
        (lambda x: x * x.tolist(), "x.tolist()"),
        (lambda x: anp.sin(np.asarray(x)), "np.asarray(x)"),
        (lambda x: math.exp(x * x), "math.exp(x * x)"),
    ],
)
def test_a_value_that_leaves_the_tape_has_a_note_on_its_line(function, text):
    x = al.Variable(2.0)
    with al.trace() as trace:
        function(x)
    line = function.__code__.co_firstlineno
    assert trace.notes[0].startswith(f"Line {line}: The value left the tape in {text}.")
    assert trace._scene.steps[1].remarks == [f"The value left the tape in {text}."]


def test_a_value_that_leaves_a_real_tape_has_the_note_too():
    x = al.Variable(2.0)
    with al.trace() as trace:
        with al.GradientTape() as tape:
            y, line = x.item() * x, this_line()
        tape.gradient(y, x).item()
    assert [note.split(":")[0] for note in trace.notes] == [f"Line {line}"]


def test_a_function_that_first_served_a_print_still_has_the_note():
    def number(value):
        return float(value)

    x = al.Variable(3.0)
    with al.trace() as trace:
        for _ in range(5):
            print(number(x))
            x * number(x)
    (note,) = trace.notes
    assert "The value left the tape in float(value)." in note
    assert len(trace._scene.graph.recording.exits) == 2


@pytest.mark.parametrize("make", [al.Variable, al.constant])
@pytest.mark.parametrize("dtype", [None, "float16"])
def test_a_variable_that_is_made_from_a_result_has_a_note_on_its_line(make, dtype):
    a, b = make(2.0), make(3.0)
    with al.trace() as trace:
        c, line = al.Variable(a * b, dtype), this_line()
        c * c
    assert (trace["a"].grad, trace["c"].grad) == (None, 12)
    (note,) = trace.notes
    assert note.startswith(f"Line {line}: al.Variable(a * b, dtype) is a new input")
    assert "is a new input" in trace._scene.steps[1].remarks[0]


def test_a_variable_that_cuts_a_real_tape_has_the_note_too():
    a = al.Variable(2.0)
    with al.trace() as trace:
        with al.GradientTape() as tape:
            y = al.Variable(a * a) * a
        assert tape.gradient(y, a) == 4
    (note,) = trace.notes
    assert "al.Variable(a * a) is a new input" in note


def test_starting_updating_and_saving_a_variable_lose_nothing():
    with al.trace() as trace:
        w = al.Variable(al.random.normal((2,)) * 0.1 + anp.ones(2))
        for _ in range(3):
            al.Variable(w * 1)
            with al.GradientTape() as tape:
                loss = (w * w).sum()
            w = al.Variable(w - 0.1 * tape.gradient(loss, w))
            w.assign(w * 0.99)
    assert trace.notes == []


def test_logging_and_a_custom_gradient_lose_nothing():
    @al.custom_gradient
    def sine(x):
        return al.constant(math.sin((x * 1).item())), lambda g: g * anp.cos(x)

    w, losses = al.Variable(2.0), []
    with al.trace() as trace:
        for _ in range(2):
            with al.GradientTape() as tape:
                loss = sine(w * 1)
            print(f"{w.item():.2f}", float(tape.gradient(loss, w)))
            losses.append(loss.item())
    assert trace.notes == []


@pytest.mark.parametrize(
    ("choose", "slope"),
    [
        (lambda y: max(y, 0), None),
        (lambda y: max(0, y), None),
        (lambda y: min(-y, 0), None),
        (lambda y: min(y, 0), 2),
        (lambda y: max(-7, y), 2),
    ],
)
def test_pythons_max_is_a_comparison_and_a_plain_winner_has_no_gradient(choose, slope):
    w = al.Variable(-3.0, name="w")
    with al.trace() as trace:
        choose(w * 2)
    assert trace["w"].grad == slope
    assert "is no op" in trace.notes[-1]
    assert ("chose the plain number" in trace.notes[0]) == (slope is None)
    assert not [title for title in titles(trace) if "max" in title or "min" in title]


def test_the_comparison_of_pythons_max_does_not_take_its_name():
    w, x = al.Variable(-3.0), al.Variable(2.0)
    with al.trace() as trace:
        y = max(w * x, 0)  # noqa: F841
    assert told(trace, "forward")[-1] == "w * x < 0 = (-6 < 0) = True"
    assert repr(trace) == "Trace(2 ops, 0 backward passes)"


def test_what_is_computed_only_to_be_printed_is_not_the_result():
    x = al.Variable(2.0)
    with al.trace() as trace:
        y = x * x
        print(anp.sqrt(y), f"{y * 100}")
    assert trace["x"].grad == 4
    assert f"y = x * x, on line {this_line() - 3}." in trace._view().picture().caption[-1]


@pytest.mark.parametrize(
    "last",
    [
        lambda x: (x > 0).mean(),
        lambda x: al.stop_gradient(x * x).sum(),
        lambda x: al.Variable(2.0, trainable=False) * 3,
    ],
)
def test_a_backward_pass_that_reaches_no_input_says_so(last):
    x = al.Variable([1.0, -2.0])
    with al.trace() as trace:
        (x * x).sum()
        last(x)
    assert trace["x"].grad is None
    (note,) = trace.notes
    assert "reaches no input" in note


def test_a_gradient_for_an_unrelated_source_says_so():
    x, other = al.Variable(2.0), al.Variable(3.0)
    with al.trace() as trace:
        with al.GradientTape() as tape:
            y = x * x
        assert tape.gradient(y, other) is None
    (note,) = trace.notes
    assert note.startswith("No gradient flows from y to the sources")
