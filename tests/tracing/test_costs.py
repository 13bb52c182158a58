"""The arithmetic of each op, and the bytes that the tape keeps."""

import tracemalloc

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import nn
from autograd_lab.analysis.trace.costs import arithmetic, kept_bytes
from autograd_lab.widgets import TapeGraph
from tests.storage.support import packing_from
from tests.tracing import programs


def badges(trace, colouring, **options):
    still = TapeGraph(trace, color_by=colouring, **options)._view().picture()
    return {x.title: x.badge for x in still.cards.values() if x.badge}, still.total


def test_arithmetic_counts_operations_on_single_numbers():
    x, w = anp.ones((5, 4, 3)), al.Variable(np.ones((3, 2), np.float32))
    with al.trace() as trace:
        anp.tanh(x @ w + 1).reshape(-1).astype("float16").sum()
    assert [arithmetic(node) for node in trace.nodes] == [2 * 5 * 4 * 3 * 2, 40, 40, 0, 0, 40]


def test_a_folded_layer_has_the_sum_of_its_ops():
    product, bias_and_relu = 2 * 32 * 64 * 64, 2 * 32 * 64
    expected = f"{(product + bias_and_relu) / 1000:.0f} kFLOP"
    assert badges(programs.network(1), "arithmetic")[0]["one"] == expected


def test_an_op_of_unknown_cost_is_not_taken_for_free():
    a = al.Variable(np.eye(2))
    with al.trace() as trace:
        anp.linalg.inv(a).sum()
    shown, total = badges(trace, "arithmetic")
    assert shown["linalg.inv(a)"] == "not counted"
    assert total == "over 4 FLOP without the backward pass"


def test_bytes_are_on_the_value_that_is_kept_and_count_once():
    x, w = al.constant(np.ones((10, 20)), "float16"), al.Variable(np.ones((20, 30)), "float16")
    with al.trace() as trace:
        with al.GradientTape() as tape:
            product = x @ w  # Only w needs a gradient, so only x is kept.
            h = anp.tanh(product)
            loss = (h.T[:3] * h.T[3:6]).sum() + (h * h).sum()
        tape.gradient(loss, w)
    assert badges(trace, "memory") == (
        {"x": "400 B", "h = tanh(product)": "600 B"},
        "the tape keeps 1 kB",
    )


def deep(x, weights):
    for w in weights:
        x = anp.tanh(x @ w) * x
    return x


@pytest.mark.parametrize(
    "forward",
    [
        deep,
        al.remat(deep),
        lambda x, weights: anp.sin(deep(x, weights)[:1]),
        lambda x, weights: [anp.exp(x @ weights[0]), nn.softmax(x @ weights[1])][1],
        lambda x, weights: deep(al.stop_gradient(deep(x, weights)), weights[:1]),
    ],
    ids=["plain", "remat", "a slice", "an unused op", "stop_gradient"],
)
@pytest.mark.parametrize("max_bytes", [2**28, 0])
def test_the_bytes_are_those_that_the_allocator_still_holds(forward, max_bytes):
    weights = [al.Variable(np.full((64, 64), 0.01, np.float32)) for _ in range(3)]
    x = anp.ones((2000, 64)) * 1

    def record():
        with al.GradientTape() as tape:
            return tape, forward(x, weights).sum()

    record()
    tracemalloc.start()
    try:
        held = record(), tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    with al.trace(max_bytes=max_bytes) as trace:
        record()
    made = sum(size for node, size in kept_bytes(trace._graph).items() if node.applied)
    assert made == pytest.approx(held[1], abs=x.nbytes / 8)


def test_the_automatic_pass_and_a_tape_around_the_trace_count_too():
    x = al.Variable([1.0, 2.0])
    with al.trace() as automatic:
        anp.exp(x).sum()
    with al.GradientTape(), al.trace() as inside:
        anp.exp(x)
    assert badges(automatic, "memory") == badges(inside, "memory")
    assert badges(inside, "memory") == ({"exp(x)": "8 B"}, "the tape keeps 8 B")


def test_the_automatic_pass_keeps_nothing_inside_remat():
    x, w = al.constant(np.ones((10, 4))), al.Variable(np.ones((4, 4)))
    with al.trace() as trace:
        al.remat(deep)(x, [w, w]).sum()
    assert badges(trace, "memory")[1] == f"the tape keeps {x.nbytes + w.nbytes} B"


def test_the_legend_says_what_a_total_is_of():
    assert badges(programs.fitted(3), "memory")[1].startswith("3 tapes keep")
    assert badges(programs.recurrence(0), "memory")[1] == "no tape kept anything"
    with packing_from(2**15):  # With --pack-all, the tape would keep the logits in 16 bits.
        svg = TapeGraph(programs.network(1), color_by="memory").to_svg()
    assert all(f">{text}<" in svg for text in ("1 kB", "10 kB", "the tape keeps 16.5 kB"))
