"""What a trace records: ops, values, gradients and the user's source."""

import gc
import inspect
import linecache
import math
import weakref

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import nn, optimizers, precision
from tests.tracing import programs


def this_line():
    return inspect.currentframe().f_back.f_lineno


def test_nodes_are_the_forward_ops_with_values_and_gradients():
    trace = programs.diamond()
    a = math.tanh(0.5)
    at_h = a + 0.5 * (1 - a * a)
    assert [node.op for node in trace.nodes] == ["multiply", "add", "tanh", "multiply"]
    assert [node.value for node in trace.nodes] == pytest.approx([-1, 0.5, a, a / 2])
    assert [node.grad for node in trace.nodes] == pytest.approx([at_h, at_h, 0.5, 1])
    gradients = {leaf.name: leaf.grad for leaf in trace.leaves}
    assert gradients == pytest.approx({"x": -0.5 * at_h, "w": 2 * at_h, "b": at_h})
    assert trace["a"].inputs == (trace["h"],)
    assert {(node.shape, node.dtype) for node in trace.nodes} == {((), np.dtype("float32"))}
    assert trace.op_counts == {"multiply": 2, "add": 1, "tanh": 1}
    assert repr(trace) == (
        "Trace(4 ops, loss = 0.2311, grad x = -0.4277, grad w = 1.711, grad b = 0.8553)"
    )


def test_each_op_has_its_own_sub_expression_and_line():
    größe = al.Variable(2.0)
    with al.trace() as trace:
        first, _ = this_line(), größe * 3 + anp.exp(größe)
        anp.maximum(
            größe,
            1.0,
        )
    assert [(node.source, node.lineno - first) for node in trace.nodes] == [
        ("größe * 3", 0),
        ("anp.exp(größe)", 0),
        ("größe * 3 + anp.exp(größe)", 0),
        ("anp.maximum(größe, 1.0)", 1),
    ]


def test_code_without_source_is_still_traced():
    with al.trace() as trace:
        eval("x * x", {"x": al.constant(3.0)})
    assert trace["x"].grad == 6
    assert "multiply" in trace.to_svg()


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(KeyError, match=r"'y'.*loss"):
        programs.diamond()["y"]


@pytest.mark.parametrize("seed", range(20))
def test_the_automatic_pass_agrees_with_finite_differences(seed):
    def program(x, w):
        rng, values = np.random.default_rng(seed), [x, w, x[0]]
        for _ in range(10):
            a, b = (values[i] for i in rng.integers(len(values), size=2))
            values.append([a * b, anp.sin(a) - b, anp.tanh(a) / (1 + b * b)][rng.integers(3)])
        return sum(anp.sum(value) for value in values)

    point = np.random.default_rng(seed).uniform(-1, 1, 4)
    x, w = al.Variable(point[:3]), al.constant(point[3:])
    with al.trace() as trace:
        program(x, w)

    def at(p):
        return program(al.constant(p[:3]), al.constant(p[3:])).item()

    expected = [(at(point + step) - at(point - step)) / 2e-6 for step in 1e-6 * np.eye(4)]
    found = np.concatenate([leaf.grad for leaf in sorted(trace.leaves, key=lambda x: x.op)[::-1]])
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-7)


def test_a_tape_inside_gives_its_own_gradients_and_no_others():
    x, unwatched = al.Variable([1.0, 2.0]), al.constant([3.0, 4.0])
    with al.trace() as trace:
        with al.GradientTape() as tape:
            y = x * unwatched
        tape.gradient(y, x, output_gradients=al.constant([10.0, 100.0]))
    assert [node.op for node in trace.nodes] == ["multiply"]
    assert trace["x"].grad.tolist() == [30, 400]
    assert trace["unwatched"].grad is None


def test_an_argument_of_grad_is_apart_from_the_same_tensor_in_a_closure():
    a = al.constant(3.0)
    with al.trace() as trace:
        al.grad(lambda x: x * a)(a)
    assert [(node.op, node.grad) for node in trace.nodes] == [("identity", 3), ("multiply", 1)]


def test_tracing_never_makes_leaving_the_tape_an_error():
    x = al.Variable(2.0)
    with al.trace() as trace:
        y = x * x
        assert (float(y), math.sqrt(y), np.asarray(y)) == (4, 2, 4)
    assert trace["x"].grad == 4


def test_a_trace_keeps_the_values_of_its_own_time():
    w = al.Variable(2.0)
    with al.trace() as trace:
        first = w * w
        w.assign(5.0)
        first + 3 * w
    w.assign(100.0)
    assert [(leaf.value, leaf.grad) for leaf in trace.leaves] == [(2, 4), (5, 3)]


def test_a_custom_rule_runs_at_once_and_assigns_nothing():
    factor, calls = al.Variable(7.0, trainable=False), al.Variable(0)

    @al.custom_gradient
    def stretched(x):
        def backward(g):
            calls.assign_add(1)
            return g * factor

        return x + 1, backward

    x = al.Variable(1.0)
    with al.trace() as trace:
        stretched(x)
    factor.assign(0.0)
    assert trace["x"].grad == 7
    assert calls.item() == 0


def test_a_failing_custom_rule_leaves_the_forward_pass():
    @al.custom_gradient
    def broken(x):
        return x * 2, lambda g: 1 / 0

    with al.trace() as trace:
        broken(al.constant(1.0))
    assert trace.nodes[0].value == 2
    assert "ZeroDivisionError" in trace.notes[0]


@pytest.mark.parametrize(
    "wrap",
    [
        al.jit,
        al.remat,
        lambda f: lambda x: al.vmap(f)(x[None])[0],
        lambda f: lambda x: al.jvp(f, (x,), (1.0,))[0],
        lambda f: lambda x: al.cond(x > 0, f, anp.cos, x),
        lambda f: lambda x: al.scan(lambda carry, _: (f(carry), None), x, None, length=1)[0],
    ],
    ids=["jit", "remat", "vmap", "jvp", "cond", "scan"],
)
def test_ops_show_through_transforms(wrap):
    def f(x):
        return anp.sin(x) * x

    wrapped, start = wrap(f), al.Variable(2.0, name="start")
    wrapped(start)  # A function that is compiled already must show too.
    with al.trace() as trace:
        wrapped(start * 1) * 1
    assert ("sin", "anp.sin(x)") in [(node.op, node.source) for node in trace.nodes]
    assert trace["start"].grad == pytest.approx(2 * math.cos(2) + math.sin(2))


def test_the_comparison_that_ends_a_loop_is_not_the_result():
    start = al.Variable(1.0, name="start")
    with al.trace() as trace:
        al.while_loop(lambda x: x < 10, lambda x: x * 2, start)
    assert trace["start"].grad == 16


def test_a_promotion_shows_as_a_cast():
    with al.trace() as trace:
        al.constant(1.0, "float16") + al.constant(1.0, "bfloat16")
    assert [(x.op, x.dtype.name) for x in trace.nodes] == [("cast", "float32")] * 2 + [
        ("add", "float32")
    ]


def test_sparse_gradients_are_given_dense():
    table = al.Variable(np.ones((5, 2), np.float32))
    with al.trace() as trace:
        with al.GradientTape() as tape:
            total = al.gather(table, [1, 1, 3]).sum()
        assert isinstance(tape.gradient(total, table), al.IndexedSlices)
    assert trace["table"].grad[:, 0].tolist() == [0, 2, 0, 1, 0]


def test_gradients_of_a_scaled_tape_are_those_of_its_last_attempt_unscaled():
    trace = programs.two_replicas()
    assert [(leaf.replica, leaf.grad) for leaf in trace.leaves if leaf.name == "w"] == [
        (0, 1),
        (1, 6),
    ]
    assert [node.replica for node in trace.nodes] == [0, 0, 0, 1, 1, 1]
    assert "4 backward passes" in repr(trace)


def test_nested_tapes_give_the_second_derivative():
    trace = programs.second_derivative()
    assert len(trace.nodes) == 2
    assert trace["x"].grad == 18


@pytest.mark.parametrize("policy", ["float32", "mixed_float16", "mixed_float8"])
def test_tracing_changes_nothing_about_training(policy):
    def train():
        al.random.seed(1)
        with precision.policy_scope(policy):
            model = nn.Sequential([nn.Input((3,)), nn.Dense(4), nn.Dropout(0.3), nn.Dense(1)])
        model.compile(optimizers.Adam(), "mse", run_eagerly=True)
        model.fit(np.arange(24.0).reshape(8, 3) / 24, np.ones((8, 1)), batch_size=4, verbose=0)
        return model.get_weights()

    with al.trace() as trace:
        traced = train()
    for got, expected in zip(traced, train(), strict=True):
        np.testing.assert_array_equal(got, expected)
    assert trace.op_counts["matmul"] == 4
    assert "<svg" in trace.to_svg()


def before_the_trace():
    x = al.Variable(1.0)
    with al.GradientTape() as tape:
        y = x * x
    return lambda: tape.gradient(y, x)


@pytest.mark.parametrize(
    ("make", "note"),
    [
        (lambda: lambda: np.ones(3) * 2, "No op ran"),
        (lambda: lambda: anp.ones(3) * 2, "not a scalar"),
        (lambda: lambda: al.jacobian(anp.sin)(anp.ones(2)), "many directions"),
        (before_the_trace, "before the trace began"),
    ],
)
def test_a_note_says_why_there_is_no_backward_pass(make, note):
    run = make()
    with al.trace() as trace:
        run()
    assert [note in sentence for sentence in trace.notes] == [True]
    assert note.split()[0] in trace.to_svg()


def test_an_error_leaves_the_ops_before_it_and_stops_the_listening():
    x = al.Variable(2.0)
    with pytest.raises(ZeroDivisionError), al.trace() as trace:
        _ = x * 3, 1 / 0
    x * 4
    assert [(node.value, node.grad) for node in trace.nodes] == [(6, None)]
    assert "raised" in trace.notes[0]


def test_traces_nest():
    x = al.Variable(2.0)
    with al.trace() as outer:
        with al.trace() as inner:
            y = x * x
        assert inner["x"].grad == 4
        y * 3
    assert [node.op for node in outer.nodes] == ["multiply", "multiply"]
    assert outer["x"].grad == 12


def test_misuse_names_the_fix():
    with al.trace() as trace, pytest.raises(RuntimeError, match="after its `with` block"):
        _ = trace.nodes
    with pytest.raises(RuntimeError, match="Make a new one"), trace:
        pass
    with pytest.raises(RuntimeError, match="around the call"):
        al.vmap(lambda x: al.trace().__enter__())(anp.ones(2))
    with pytest.raises(ValueError, match="max_ops"):
        al.trace(max_ops=0)


def test_a_trace_does_not_keep_the_users_locals_alive():
    class Big:
        pass

    def work():
        big = Big()
        al.constant(1.0) * 2
        return weakref.ref(big)

    with al.trace() as trace:
        reference = work()
    gc.collect()
    assert reference() is None
    assert len(trace.nodes) == 1
    assert gc.isenabled()


def test_statements_that_share_a_line_keep_their_own_names():
    code = "first = np.ones(2); second = np.ones(2); y = x * second; y = y + first; z = y.sum()"
    lines = ["with al.trace() as trace:\n", f"    {code}\n"]
    linecache.cache["<one line>"] = (1, None, lines, "<one line>")
    names = {"al": al, "np": np, "x": al.Variable([1, 2], "float64")}
    exec(compile("".join(lines), "<one line>", "exec"), names)
    trace = names["trace"]
    made = [(node.name, node.source) for node in trace.nodes]
    assert made == [("y", "x * second"), ("y", "y + first"), ("z", "y.sum()")]
    assert [leaf.name for leaf in trace.leaves] == ["x", "second", "first"]
    assert trace["second"].grad.tolist() == [1, 2]
