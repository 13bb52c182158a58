"""Past its limits a trace says so, keeps summaries and stops growing."""

import json
import tracemalloc

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import nn, precision
from autograd_lab.views.tape.view import MOST_BOXES, View
from autograd_lab.widgets import TapeGraph
from tests.tracing import programs


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_ops_past_the_limit_are_counted():
    trace = programs.recurrence(100, max_ops=30)
    assert len(trace.nodes) == 30
    assert trace.op_counts == {"multiply": 100, "add": 100, "tanh": 100}
    assert "limit of 30 ops. Another 270" in trace.notes[-1]
    assert "limit of 30 ops" in trace.to_svg()


def test_the_first_inf_past_the_limit_is_still_named():
    x = al.constant(2.0)
    with al.trace(max_ops=2) as trace:
        for _ in range(10):
            x = anp.square(x)
    assert "first inf or NaN came from square" in trace.notes[-1]
    assert "x = anp.square(x)" in trace.notes[-1]


def test_the_kept_ops_have_right_gradients_though_later_ones_are_dropped():
    def power(x):
        y = x * 1
        for _ in range(9):
            y = y * x
        return y

    w = al.Variable(2.0)
    with al.trace(max_ops=3) as trace:
        al.implicit_grad(lambda: power(w))()
    assert [node.grad for node in trace.nodes] == [2**9, 2**8, 2**7]
    assert trace.leaves[0].grad == 10 * 2**9
    assert "Sum at x: 512 + 512 + 512 + … = 5120" in [x["text"] for x in TapeGraph(trace).steps]


def test_arrays_past_the_limit_of_bytes_keep_their_statistics():
    x = al.Variable(np.arange(1000, dtype=np.float32))
    with al.trace(max_bytes=10_000) as trace, al.GradientTape() as tape:
        tape.gradient((((x + 1) + 1) + 1).sum(), x)
    # Two arrays of 4,000 bytes fit, since x itself does not count.
    assert [node.value is None for node in trace.nodes] == [False, False, True, False]
    assert trace.nodes[2].shape == (1000,)
    assert "limit of 10,000 bytes" in trace.notes[0]
    scene = json.loads(View.of(trace).traits()["_data"])
    details = scene["details"][str(scene["tables"]["nodes"]["value"][3])]
    assert details == [
        ["3 to 1002", "mean 502.5", "The values were past the limit of bytes."],
        None,
    ]


def test_memory_stays_near_the_limit_of_bytes():
    peak = peak_bytes(lambda: programs.recurrence(60, size=50_000, max_bytes=2_000_000))
    assert peak < 6_000_000  # All its values would take 72 MB.


def network():
    al.random.seed(0)
    with precision.policy_scope("mixed_float16"):
        blocks = [nn.Sequential([nn.Dense(200, "tanh", name="up")], name=name) for name in "ab"]
        return nn.Sequential([nn.Input((200,)), *blocks])


@pytest.mark.parametrize("with_tape", [False, True])
def test_weights_and_their_casts_and_gradients_do_not_count(with_tape):
    model, x = network(), np.ones((1, 200), np.float32)
    with al.GradientTape() as tape:
        loss = model(x).sum()
    wanted = tape.gradient(loss, model.weights)
    with al.trace(max_bytes=20_000) as trace, al.GradientTape() as tape:  # A kernel has 160,000.
        loss = model(x).sum()
        if with_tape:
            tape.gradient(loss, model.weights)
    assert not [note for note in trace.notes if "limit" in note]
    assert all(node.value is not None for node in trace.nodes)
    weights = [leaf for leaf in trace.leaves if leaf.op == "variable"]
    for leaf, gradient in zip(weights, wanted, strict=True):
        np.testing.assert_array_equal(leaf.grad, gradient)


def test_the_casts_of_a_long_loop_do_not_pile_up():
    w = al.Variable(np.ones(50_000, np.float32))

    def loop():
        with al.trace(max_bytes=0):
            for _ in range(100):
                w.astype("float16").sum()

    assert peak_bytes(loop) < 4_000_000  # All the casts would take 20 MB.


@al.custom_gradient
def halved_gradient(x):
    return x * 1, lambda g: g / 2


TROUBLES = {
    "overflow": (lambda x: anp.exp(20 * x), "inf"),
    "NaN": (lambda x: anp.sqrt(x - 2), "NaN"),
    "underflow": (lambda x: x * 1e-4 * 1e-4, "→ 0"),
    "backward underflow": (lambda x: (x * 1e4).astype("float32") * 1e-9, "→ 0"),
    "backward inf": (lambda x: anp.sqrt(x - x), "inf"),
    "a mask": (lambda x: nn.softmax(x + np.float16([0] * 7 + [-np.inf])) * x, None),
    "a custom rule": (lambda x: halved_gradient(x * x), None),
    "remat": (lambda x: al.remat(anp.sin)(x * x), None),
    "a scan": (lambda x: al.scan(lambda c, y: (c * y, c), x, anp.stack([x, x]))[0], None),
    "indexing": (lambda x: (x * x)[1:7] * (x * x)[np.arange(6)], None),
}


@pytest.mark.parametrize("with_tape", [False, True])
@pytest.mark.parametrize("name", TROUBLES)
def test_with_no_bytes_at_all_the_backward_pass_and_its_marks_are_the_same(name, with_tape):
    f, badge = TROUBLES[name]
    x = al.Variable(np.linspace(0.5, 1, 8), "float16")

    def told(**limits):
        with al.trace(**limits) as trace, al.GradientTape() as tape:
            loss = f(x).sum()
            if with_tape:
                tape.gradient(loss, x)
        scene = trace._scene
        steps = [(step.kind, step.heading, step.alert, step.results) for step in scene.steps]
        return trace, steps, [value.full for value in scene.values.entries]

    (_, wanted, values), (trace, steps, summaries) = told(), told(max_bytes=0)
    assert any(node.value is None for node in trace.nodes)
    assert steps == wanted
    assert set(summaries) == set(values)
    assert "rule" in [kind for kind, *_ in steps]
    assert next((alert.badge for _, _, alert, _ in steps if alert), None) == badge


def test_inputs_that_are_too_large_to_keep_leave_a_note_in_place_of_the_pass():
    with al.trace(max_bytes=0) as trace:
        anp.sum(al.constant(np.ones(2**22 + 1, np.float32)))
    assert "No backward pass: the trace is past its limits" in trace.notes[0]


def test_nested_layers_go_by_their_dotted_paths():
    model = network()
    with al.trace() as trace:
        model(np.ones((1, 200), np.float32))
    assert [node.owner for node in trace.nodes if node.op == "tanh"] == ["a.up", "b.up"]


def test_layers_with_dotted_names_fold_by_them():
    names = [f"encoder.block.{i}.{part}" for i in range(30) for part in ("up", "down")]
    model = nn.Sequential([nn.Input((8,)), *[nn.Dense(8, name=x) for x in [*names, "head"]]])
    with al.trace() as trace:
        model(np.ones((1, 8), np.float32))
    scene = trace._scene
    (layer,) = [x for x in scene.groups if x.title == "encoder.block.7.down"]
    around = [x.title for x in scene.enclosing(layer.index)]
    assert around == ["encoder.block.7", "encoder.block", model.name, ""]


def test_memory_stops_growing_past_the_limit_of_ops():
    short, long = (peak_bytes(lambda n=n: programs.recurrence(n, max_ops=50)) for n in (200, 4000))
    assert long < short + 50_000


def test_endless_backward_passes_are_cut_off():
    x = al.Variable(2.0)
    with al.trace(max_ops=5) as trace:
        with al.GradientTape(persistent=True) as tape:
            y = x * x
        for _ in range(200):
            tape.gradient(y, x)
    assert "later ones are left out" in trace.notes[0]
    assert len(trace._scene.steps) < 100
    assert trace["x"].grad == 4


def test_a_loop_over_rows_takes_memory_for_the_rows_and_not_the_array():
    table = al.Variable(np.ones((400, 500), np.float32))

    def look():
        with al.trace() as trace:
            al.add_n([table[i].sum() for i in range(400)])
        assert (trace["table"].grad == 1).all()
        trace.to_svg()

    look()
    assert peak_bytes(look) < 30_000_000  # A dense gradient for each row would take 320 MB.


def test_a_still_of_a_wide_open_graph_is_folded_around_its_step():
    svg = TapeGraph(programs.recurrence(190), step=300, unfold=9).to_svg()
    assert "folded further" in svg
    assert svg.count(">h * w<") == 1


def many_constants():
    with al.trace() as trace:
        anp.stack([al.constant(float(i)) for i in range(2000)]).sum()
    return trace


def deep_recursion():
    def descend(x, depth):
        return descend(anp.sin(x) + 1, depth - 1) * 2 if depth else x

    with al.trace() as trace:
        descend(al.constant(1.0), 400)
    return trace


@pytest.mark.parametrize(
    "make", [lambda: programs.recurrence(1000), many_constants, deep_recursion]
)
def test_a_large_trace_opens_folded_and_never_unfolds_past_what_can_be_drawn(make):
    trace = make()
    assert 2 < len(View.of(trace).picture().cards) <= 60
    assert len(View.of(trace, unfold=100).picture().cards) <= MOST_BOXES
